//! Tells whether names that differ only in letter case are one table.
//!
//! With `lower_case_table_names` set, row events and exports have a table's stored name, and statements have it as it
//! was typed. No event states the setting, so it is inferred from how the names were used.

use std::collections::BTreeMap;
use std::sync::Arc;

use snapflight_core::ddl::{Action, Ddl, EVERY_TABLE};
use snapflight_core::{Instant, TableName};

use super::view::{View, gives_name, has_rows_before, log_mut};
use crate::log::{State, TableLog};

#[derive(Clone, Copy)]
struct Spelling<'a> {
    name: &'a TableName,
    log: &'a TableLog,
}

/// Names that differ only in letter case. The first is the one under which the server would store their table.
struct Spellings<'a>(Vec<Spelling<'a>>);

/// The stored name for each other spelling, where the server does not or may not tell them apart.
#[derive(Default)]
pub struct FoldedNames {
    pub stored: BTreeMap<TableName, TableName>,
    pub is_proven: bool,
}

pub fn folded_names(state: &State) -> FoldedNames {
    let groups = Spellings::of(state);
    if groups.iter().any(Spellings::were_separate_tables) {
        return FoldedNames::default();
    }
    let mut stored = BTreeMap::new();
    for Spellings(group) in &groups {
        stored.extend(group[1..].iter().map(|other| (other.name.clone(), group[0].name.clone())));
    }
    FoldedNames { stored, is_proven: groups.iter().any(|group| group.were_one_table(state)) }
}

/// Moves what was logged under another spelling to the stored name. Without proof, it counts against that table.
pub fn fold_names(view: &mut View<'_>) {
    let FoldedNames { stored, is_proven } = folded_names(view);
    for (typed, name) in &stored {
        let Some(other) = view.tables.get(typed).cloned() else { continue };
        if !is_proven {
            log_mut(view, name).ddl.extend(doubts(&other, name));
            continue;
        }
        view.to_mut().tables.remove(typed);
        let log = log_mut(view, name);
        other.segments.iter().for_each(|segment| log.segments.push(segment));
        log.ddl.extend(other.ddl.iter().map(|ddl| Arc::new(Ddl { table: name.clone(), ..Ddl::clone(ddl) })));
    }
    if is_proven {
        fold_rename_sources(view, &stored);
    }
}

fn fold_rename_sources(view: &mut View<'_>, stored: &BTreeMap<TableName, TableName>) {
    let has_typed_source =
        |ddl: &Arc<Ddl>| matches!(&ddl.action, Action::RenamedFrom(old, _) if stored.contains_key(old));
    let renamed = view.tables.iter().filter(|(_, log)| log.ddl.iter().any(has_typed_source));
    for name in Vec::from_iter(renamed.map(|(name, _)| name.clone())) {
        for ddl in log_mut(view, &name).ddl.iter_mut().filter(|ddl| has_typed_source(ddl)) {
            if let Action::RenamedFrom(old, _) = &mut Arc::make_mut(ddl).action {
                *old = stored[&*old].clone();
            }
        }
    }
}

/// A change that is not understood for each statement and truncate that may have meant `table`.
fn doubts(other: &TableLog, table: &TableName) -> Vec<Arc<Ddl>> {
    let statements = other.ddl.iter().map(|ddl| (ddl.coordinate, ddl.time));
    let spans = other.segments.iter().flat_map(|segment| &segment.spans);
    let truncates = spans.flat_map(|span| [(span.first, span.earliest), (span.last, span.latest)]);
    let action = Action::NotUnderstood("a statement that spells the table in another letter case".into());
    let doubt = |(coordinate, time)| Arc::new(Ddl { table: table.clone(), coordinate, time, action: action.clone() });
    statements.chain(truncates).map(doubt).collect()
}

impl Spelling<'_> {
    /// Whether the name comes from the server's own catalog. A truncate event has no fields, and is spelled as typed.
    fn is_stored(self) -> bool {
        let log = self.log;
        !log.exports.is_empty()
            || !log.unfinished.is_empty()
            || log.segments.iter().any(|segment| !segment.fields.is_empty())
            || log.ddl.iter().any(|ddl| matches!(ddl.action, Action::Found(_)))
    }

    /// Whether the statements under this very spelling leave a table there at `instant`.
    fn exists_at(self, instant: Instant) -> bool {
        let changes = self.log.ddl.iter().filter(|ddl| ddl.time <= instant && begins_or_ends(ddl));
        changes.max_by_key(|ddl| order(ddl)).is_some_and(|last| last.action != Action::Drop)
    }

    /// Instants at which a table had to answer to this spelling.
    fn uses(self, state: &State) -> Vec<Instant> {
        let needs_table =
            |ddl: &&Arc<Ddl>| matches!(ddl.action, Action::Alter(_) | Action::Truncate | Action::Replace(_));
        let mut uses: Vec<Instant> = self.log.ddl.iter().filter(needs_table).map(|ddl| ddl.time).collect();
        uses.extend(self.log.segments.iter().map(|segment| segment.latest()));
        uses.extend(self.log.exports.iter().map(|exported| exported.export.started));
        for ddl in state.tables.values().flat_map(|log| &log.ddl) {
            if matches!(&ddl.action, Action::RenamedFrom(old, _) if old == self.name) {
                uses.push(ddl.time.plus(-1));
            }
        }
        uses
    }
}

fn begins_or_ends(ddl: &Ddl) -> bool {
    gives_name(&ddl.action) || ddl.action == Action::Drop
}

/// Orders the statements on one table. Within one statement, a name is given up before it is taken.
fn order(ddl: &Ddl) -> impl Ord + use<> {
    (ddl.time, ddl.coordinate, ddl.action != Action::Drop)
}

impl<'a> Spellings<'a> {
    fn of(state: &'a State) -> Vec<Self> {
        let has_upper_case = |name: &TableName| name.database.chars().chain(name.table.chars()).any(char::is_uppercase);
        let mut groups: BTreeMap<TableName, Vec<Spelling<'a>>> = BTreeMap::new();
        for (name, log) in state.tables.iter().filter(|(name, _)| has_upper_case(name) && name.table != EVERY_TABLE) {
            let lower = TableName::new(name.database.to_lowercase(), name.table.to_lowercase());
            let in_lower_case = state.tables.get_key_value(&lower).map(|(name, log)| Spelling { name, log });
            groups.entry(lower).or_insert_with(|| Vec::from_iter(in_lower_case)).push(Spelling { name, log });
        }
        let mut groups: Vec<Self> = groups.into_values().filter(|group| group.len() > 1).map(Self).collect();
        for Self(group) in &mut groups {
            group.sort_by_key(|spelling| !spelling.is_stored());
        }
        groups
    }

    /// Whether two of the names are stored, or one was given to a table while another had one.
    fn were_separate_tables(&self) -> bool {
        if self.0.iter().filter(|spelling| spelling.is_stored()).count() > 1 {
            return true;
        }
        let all = self.0.iter().flat_map(|spelling| &spelling.log.ddl).filter(|ddl| begins_or_ends(ddl));
        let mut changes: Vec<&Arc<Ddl>> = all.collect();
        changes.sort_by_key(|ddl| order(ddl));
        changes.iter().enumerate().any(|(index, ddl)| {
            let mut others = self.0.iter().filter(|other| *other.name != ddl.table);
            match (&ddl.action, changes[..index].last()) {
                (Action::Create(created), _) if created.is_conditional => false,
                (Action::Found(_) | Action::Drop, _) => false,
                (Action::RenamedFrom(old, _), _) if others.clone().any(|other| other.name == old) => true,
                (_, Some(last)) => last.action != Action::Drop && last.table != ddl.table,
                (_, None) => others.any(|other| has_rows_before(other.log, ddl.time)),
            }
        })
    }

    /// Whether a spelling was used when only another one had a table.
    fn were_one_table(&self, state: &State) -> bool {
        self.0.iter().any(|used| {
            let mut uses = used.uses(state).into_iter().filter(|instant| !used.exists_at(*instant));
            uses.any(|instant| self.0.iter().any(|other| other.exists_at(instant)))
        })
    }
}

//! Keeps a resolution from one version of the log to the next, for as long as commits only bring more rows.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use snapflight_core::TableName;
use snapflight_core::ddl::Action;

use super::letter_case::folded_names;
use super::resolve::resolve_ddl;
use crate::log::{ChangedTable, Segment, State, TableLog};
use crate::runtime::Digest;
use crate::source::Source;

/// Tables' names by `db.table` and by bare table name, in lower case.
type NamesBySpelling = HashMap<String, Vec<TableName>>;

/// One version of a log, made ready for building tables.
pub struct Resolution {
    /// The state in which each table has the schema changes that bear on it.
    pub state: Arc<State>,
    /// A digest of the names of that state's tables.
    pub table_names: Digest,
    /// The state as the log has it.
    logged: Arc<State>,
    /// Whether some names may be one table's. What follows from that depends on every segment.
    has_folded_names: bool,
    names: Arc<OnceLock<NamesBySpelling>>,
}

impl Resolution {
    /// `earlier` may be of any version of the log. It saves work, and changes nothing in the result.
    pub fn new(source: &Source, logged: &Arc<State>, earlier: Option<&Self>) -> Self {
        if let Some(reused) = earlier.and_then(|earlier| earlier.reused_for(logged)) {
            return reused;
        }
        let state = if source.is_managed {
            Arc::clone(logged)
        } else {
            resolve_ddl(logged, logged.spans.generations(), source)
        };
        let has_folded_names = !source.is_managed && !source.follows_binlog && !folded_names(logged).stored.is_empty();
        let table_names = Digest::of(Vec::from_iter(state.tables.keys()));
        Self { state, table_names, logged: Arc::clone(logged), has_folded_names, names: Arc::default() }
    }

    /// The tables whose full or bare name is `spelling`, in any letter case.
    pub fn tables_spelled(&self, spelling: &str) -> &[TableName] {
        let names = self.names.get_or_init(|| names_by_spelling(&self.state));
        names.get(&spelling.to_lowercase()).map_or(&[], Vec::as_slice)
    }

    /// `None` if the schema changes of `logged` may resolve otherwise.
    fn reused_for(&self, logged: &Arc<State>) -> Option<Self> {
        let has_same_generations = self.logged.spans.generations() == logged.spans.generations();
        if self.has_folded_names || !has_same_generations || self.logged.tables.len() != logged.tables.len() {
            return None;
        }
        let mut tables = self.state.tables.clone();
        for changed in logged.tables_changed_since(&self.logged) {
            if !resolves_alike(&changed) {
                return None;
            }
            let ddl = tables.get(changed.name)?.ddl.clone();
            tables.insert(changed.name.clone(), Arc::new(TableLog { ddl, ..changed.log.clone() }));
        }
        let state = Arc::new(State { tables, ..State::clone(logged) });
        Some(Self {
            state,
            table_names: self.table_names,
            logged: Arc::clone(logged),
            has_folded_names: false,
            names: Arc::clone(&self.names),
        })
    }
}

/// Of a table's events, the steps of the resolution ask only when they begin, which fields all of them have, and
/// whether any follows a `CREATE TABLE`. A step that asks more must add it here.
fn resolves_alike(changed: &ChangedTable<'_>) -> bool {
    let (log, Some(earlier)) = (changed.log, changed.earlier) else { return false };
    let has_same_statements_and_exports = log.ddl.is_same(&earlier.ddl)
        && log.exports.is_same(&earlier.exports)
        && log.unfinished.is_same(&earlier.unfinished);
    if !has_same_statements_and_exports || log.segments.earliest() != earlier.segments.earliest() {
        return false;
    }
    let mut creations = log.ddl.iter().filter(|ddl| matches!(ddl.action, Action::Create(_)));
    let has_events_from = |log: &TableLog, time| log.segments.latest() >= Some(time);
    if creations.any(|creation| has_events_from(log, creation.time) != has_events_from(earlier, creation.time)) {
        return false;
    }
    // Both directions count, as the earlier version may be one that a transaction made up, or a later one.
    let mut differing = changed.new_segments().chain(earlier.segments.beyond_shared_start(&log.segments));
    let Some(model) = earlier.segments.iter().next_back() else { return log.segments.is_empty() };
    let is_model_in_both = log.segments.iter().next_back().is_some_and(|last| has_same_fields(last, model));
    is_model_in_both && differing.all(|segment| has_same_fields(segment, model))
}

fn has_same_fields(left: &Segment, right: &Segment) -> bool {
    let mut pairs = left.fields.iter().zip(&right.fields);
    left.fields.len() == right.fields.len()
        && pairs.all(|(left, right)| left.name == right.name && left.present.is_none() == right.present.is_none())
}

fn names_by_spelling(state: &State) -> NamesBySpelling {
    let mut names = NamesBySpelling::new();
    for name in state.tables.keys() {
        for spelling in [name.to_string().to_lowercase(), name.table.to_lowercase()] {
            names.entry(spelling).or_default().push(name.clone());
        }
    }
    names
}

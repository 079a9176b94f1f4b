//! Decides which of a table's schema changes its log cannot be replayed across, and which put its values in doubt.

use snapflight_core::column_type::ColumnType;
use snapflight_core::conversion::{OldColumn, TypeChange};
use snapflight_core::ddl::{Action, Column, Ddl, Definition, has_name, same_columns};
use snapflight_core::declaration::Declaration;
use snapflight_core::name::same_name;
use snapflight_core::timeline::Discontinuity;
use snapflight_core::{Instant, TableName};

use super::caveats::Caveat;
use super::constraints::ConstraintLog;
use super::positioned::PositionedDdl;
use super::premises::Premise;
use super::summaries::TableSummaries;

/// The schema changes that may have altered rows in a way that is not computed.
///
/// A column whose own new values are not known needs no caveat, as the file slice's schema marks it.
pub fn caveats(table: TableSummaries<'_>) -> Vec<Caveat> {
    let mut caveats = Vec::new();
    for change in table.ddl {
        if let Action::NotUnderstood(statement) = &change.ddl.action {
            let reason = format!("{statement} may have changed its rows without events");
            caveats.push(caveat(change, Premise::UnbrokenLog, &reason));
        }
    }
    for alteration in alterations(table) {
        caveats.extend(alteration.rewritten_key());
        caveats.extend(alteration.stale_generated_column());
        caveats.extend(alteration.mislabelled_columns());
        caveats.extend(alteration.ambiguous_exported_keys());
    }
    caveats.extend(unmatched_foreign_key_drops(table));
    caveats.extend(engines_that_store_no_rows(table));
    caveats
}

/// The schema changes past which the log alone does not give the table's rows, in no order.
pub fn discontinuities(table: TableSummaries<'_>) -> Vec<Discontinuity> {
    let at = |change: &PositionedDdl, reason: &str| {
        let time = change.ddl.time;
        Discontinuity { at: time, until: time, reason: reason.into() }
    };
    let mut discontinuities = Vec::new();
    for (index, change) in table.ddl.iter().enumerate() {
        let is_swap = table
            .ddl
            .get(index + 1)
            .is_some_and(|next| next.position == change.position && matches!(next.ddl.action, Action::RenamedFrom(..)));
        let reason = match change.ddl.action {
            Action::Drop if is_swap => continue,
            Action::Drop => "it was dropped or renamed",
            Action::Replace(_) => "a statement moved its rows without row events",
            Action::RenamedFrom(..) => "a table whose rows are not known took its name",
            _ => continue,
        };
        discontinuities.push(at(change, reason));
    }
    let rekeyings = alterations(table).filter(|alteration| alteration.changes_key() && alteration.meets_rows());
    discontinuities.extend(rekeyings.map(|alteration| at(alteration.change(), "its primary key changed")));
    discontinuities
}

/// A caveat that lasts until a base that is read after the change.
fn caveat(change: &PositionedDdl, premise: Premise, what: &str) -> Caveat {
    let at = change.ddl.time;
    // The statement may also be the one that created the table or gave it its name, and so made a base.
    Caveat {
        at,
        until: at.plus(1),
        premise,
        reason: format!("at {at}, {what}; the next export or snapshot settles it"),
    }
}

/// A caveat that lasts for as long as the table is described by what the log says up to change `index`.
fn lasting_caveat(table: TableSummaries<'_>, index: usize, premise: Premise, what: &str) -> Caveat {
    let at = table.ddl[index].ddl.time;
    let mut later = table.ddl[index + 1..].iter().map(|change| &change.ddl);
    let end = later.find(|ddl| matches!(ddl.action, Action::Found(_) | Action::Drop));
    let until = end.map_or(Instant::MAX, |ddl| ddl.time.plus(-1));
    Caveat { at, until, premise, reason: format!("at {at}, {what}; have the connector take a new snapshot") }
}

/// The events of such a table are not its rows, so no base helps while it has that engine.
fn engines_that_store_no_rows(table: TableSummaries<'_>) -> Vec<Caveat> {
    let stores_rows = |ddl: &Ddl| ddl.definition().and_then(|definition| definition.engine_stores_rows);
    let mut caveats = Vec::new();
    for (index, change) in table.ddl.iter().enumerate().filter(|(_, change)| stores_rows(&change.ddl) == Some(false)) {
        let mut later = table.ddl[index + 1..].iter().map(|change| &change.ddl);
        let end = later.find(|ddl| ddl.action == Action::Drop || stores_rows(ddl) == Some(true));
        caveats.push(Caveat {
            at: change.ddl.time,
            until: end.map_or(Instant::MAX, |ddl| ddl.time),
            premise: Premise::UnbrokenLog,
            reason: "its engine is not known to store the rows that it logs; use InnoDB".to_owned(),
        });
    }
    caveats
}

fn unmatched_foreign_key_drops(table: TableSummaries<'_>) -> Vec<Caveat> {
    let mut caveats = Vec::new();
    let drops_key = |change: &PositionedDdl| {
        change.ddl.constraint_changes().is_some_and(|changes| !changes.dropped_foreign_keys.is_empty())
    };
    if !table.ddl.iter().any(drops_key) {
        return caveats;
    }
    let steps = ConstraintLog::new(table.state, table.generations).steps(table.name);
    for (index, change) in table.ddl.iter().enumerate().filter(|(_, change)| drops_key(change)) {
        if steps.iter().any(|step| step.change.position == change.position && step.constraints.may_list_dropped_key) {
            let what = "a foreign key was dropped under a name that does not tell which";
            caveats.push(lasting_caveat(table, index, Premise::UnbrokenLog, what));
        }
    }
    caveats
}

/// A definition that follows another of the same table, or that is the first and comes from an `ALTER`.
struct Alteration<'a> {
    table: TableSummaries<'a>,
    /// The index of the change in `table.ddl`.
    index: usize,
    old: Option<&'a Definition>,
    new: &'a Definition,
}

fn alterations(table: TableSummaries<'_>) -> impl Iterator<Item = Alteration<'_>> {
    let mut in_force = None;
    table.ddl.iter().enumerate().filter_map(move |(index, change)| {
        let old = match &change.ddl.action {
            Action::RenamedFrom(old_name, _) => definition_before(table, old_name, change),
            _ => in_force,
        };
        in_force = if change.ddl.action == Action::Drop { None } else { change.ddl.definition().or(old) };
        let new = change.ddl.definition()?;
        let is_beginning = matches!(change.ddl.action, Action::Create(_));
        (!is_beginning).then_some(Alteration { table, index, old, new })
    })
}

/// The last definition of another table ahead of a change.
fn definition_before<'a>(
    table: TableSummaries<'a>,
    name: &TableName,
    change: &PositionedDdl,
) -> Option<&'a Definition> {
    let position = |ddl: &Ddl| table.generations.position(ddl.coordinate, ddl.time);
    let earlier = table.state.tables.get(name)?.ddl.iter().filter(|ddl| position(ddl) < change.position);
    earlier.filter(|ddl| ddl.definition().is_some()).max_by_key(|ddl| position(ddl))?.definition()
}

/// What a statement did to the values of a column of the key.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum KeyValues {
    Kept,
    /// Some may have changed.
    InDoubt,
    /// Old and new values cannot be compared.
    Replaced,
}

impl<'a> Alteration<'a> {
    fn change(&self) -> &'a PositionedDdl {
        &self.table.ddl[self.index]
    }

    fn meets_rows(&self) -> bool {
        !self.table.is_empty_at(self.index)
    }

    fn configured_key(&self) -> Option<&'a [String]> {
        self.table.source.settings.primary_key(self.table.name).map(Vec::as_slice)
    }

    fn key(&self) -> &'a [String] {
        self.configured_key().unwrap_or(&self.new.key)
    }

    fn changes_key(&self) -> bool {
        self.has_other_key_columns() || self.key_values() == KeyValues::Replaced
    }

    fn has_other_key_columns(&self) -> bool {
        let is_added = |name: &String| has_name(&self.new.added, name) && has_name(&self.new.dropped, name);
        if self.key().iter().any(is_added) {
            return true;
        }
        match self.old {
            _ if self.configured_key().is_some() => false,
            Some(old) => {
                let kept: Vec<String> =
                    old.key.iter().filter_map(|name| self.new.name_after(name)).map(str::to_owned).collect();
                kept.len() < old.key.len() || !same_columns(&kept, &self.new.key)
            }
            None if matches!(self.change().ddl.action, Action::Found(_)) => false,
            // Nothing says which key the rows from before had.
            None => self.new.constraints.drops_primary_key || self.new.constraints.adds_primary_key,
        }
    }

    fn key_values(&self) -> KeyValues {
        let columns = self.key().iter().filter_map(|name| self.new.column(name));
        columns.map(|column| self.values_of_key_column(column)).max().unwrap_or(KeyValues::Kept)
    }

    fn values_of_key_column(&self, column: &Column) -> KeyValues {
        let is_modified = has_name(&self.new.modified, &column.name);
        let Some(old) = self.old_column(column) else {
            return if is_modified { KeyValues::InDoubt } else { KeyValues::Kept };
        };
        let is_comparable = old.column_type.widen(column.column_type).is_some();
        // A key had no nulls to fill.
        let change = match column.declared.as_deref() {
            Some(declared) if is_modified && self.new.constraints.generated.is_empty() => {
                Some(TypeChange::of(old, &Declaration { not_null: false, ..declared.clone() }))
            }
            _ => self.new.type_change(old, column),
        };
        match change {
            _ if !is_comparable => KeyValues::Replaced,
            None | Some(TypeChange::Keeps(_)) => KeyValues::Kept,
            Some(TypeChange::Rewrites(_)) if only_loses_sign(old, column) => KeyValues::Kept,
            Some(TypeChange::Unknown) if old.column_type != column.column_type => KeyValues::Replaced,
            Some(TypeChange::Rewrites(_) | TypeChange::Unknown) => KeyValues::InDoubt,
        }
    }

    /// What a column was by the definition before, or else by the last export before.
    fn old_column(&self, column: &Column) -> Option<OldColumn<'a>> {
        let name = self.new.name_before(&column.name)?;
        if let Some(old) = self.old {
            let old = old.column(name)?;
            return Some(OldColumn { column_type: old.column_type, declared: old.declared.as_deref() });
        }
        if !has_name(&self.new.modified, &column.name) {
            return None;
        }
        let earlier = self.table.log.exports.iter().filter(|export| export.usable_from < self.change().ddl.time);
        let layout = &earlier.max_by_key(|export| export.usable_from)?.layout;
        let exported = layout.columns.iter().find(|exported| same_name(&exported.name, name))?;
        Some(OldColumn { column_type: ColumnType::of_mysql(&exported.mysql_type, None, None)?, declared: None })
    }

    fn rewritten_key(&self) -> Option<Caveat> {
        let is_renamed_too = matches!(self.change().ddl.action, Action::RenamedFrom(..));
        // A rename makes a base that is clear of any discontinuity at its instant.
        let is_in_doubt = self.key_values() == KeyValues::InDoubt || (is_renamed_too && self.changes_key());
        let what = "ALTER TABLE may have changed values of its key";
        (is_in_doubt && self.meets_rows()).then(|| caveat(self.change(), Premise::Key, what))
    }

    /// MySQL computes a generated column anew when one that it is computed from changes.
    fn stale_generated_column(&self) -> Option<Caveat> {
        let may_differ = |column: &&Column| match self.old_column(column) {
            Some(old) => match self.new.type_change(old, column) {
                Some(TypeChange::Keeps(_)) if old.column_type.is_integer() && column.column_type.is_integer() => false,
                Some(TypeChange::Keeps(_)) => old.column_type != column.column_type || has_other_digits(old, column),
                change => change.is_some(),
            },
            None => false,
        };
        let changed: Vec<&Column> =
            self.new.modified.iter().filter_map(|name| self.new.column(name)).filter(may_differ).collect();
        if changed.is_empty() || !self.meets_rows() {
            return None;
        }
        let name = match &self.change().ddl.action {
            Action::RenamedFrom(old_name, _) => old_name,
            _ => self.table.name,
        };
        let constraints =
            ConstraintLog::new(self.table.state, self.table.generations).before(name, self.change().position);
        let stale = constraints.generated.iter().find(|generated| {
            !has_name(&self.new.dropped, &generated.name)
                && changed.iter().any(|column| has_name(&generated.inputs, &column.name))
        })?;
        let what = format!("ALTER TABLE changed a column from which {:?} is generated", stale.name);
        Some(caveat(self.change(), Premise::ColumnValues, &what))
    }

    /// Debezium applies renames one after another, where MySQL applies them at once. It can so lose a column.
    fn mislabelled_columns(&self) -> Option<Caveat> {
        let has_lost_column = self.new.renamed.iter().any(|rename| self.new.column(&rename.new).is_none());
        let what = "ALTER TABLE renamed columns in a way that Debezium did not follow";
        (has_lost_column && self.passes_on_a_name())
            .then(|| lasting_caveat(self.table, self.index, Premise::ColumnValues, what))
    }

    /// Whether a column took the name that another one had.
    fn passes_on_a_name(&self) -> bool {
        let moves = self.new.renamed.iter().filter(|rename| !same_name(&rename.old, &rename.new));
        moves.clone().any(|rename| moves.clone().any(|other| same_name(&other.old, &rename.new)))
    }

    /// A caveat for each export that may have another column under the name of one of the key's.
    fn ambiguous_exported_keys(&self) -> Vec<Caveat> {
        let time = self.change().ddl.time;
        let is_key_renamed = |name: &String| self.new.name_before(name).is_some_and(|before| !same_name(before, name));
        let mut caveats = Vec::new();
        for name in self.key().iter().filter(|name| is_key_renamed(name)) {
            for base in
                self.table.stored_bases.iter().filter(|base| (base.replay_from()..=base.usable_from()).contains(&time))
            {
                let exported = base.column_names();
                let has = |name: &str| exported.iter().any(|exported| same_name(exported, name));
                if has(name) && self.new.name_before(name).is_some_and(has) {
                    let what = "a column of its key took another column's name while it was being exported";
                    caveats.push(Caveat { at: base.usable_from(), ..caveat(self.change(), Premise::Key, what) });
                }
            }
        }
        caveats
    }
}

/// Whether an integer becomes unsigned with room for all its positive values. The index looks for any others.
fn only_loses_sign(old: OldColumn<'_>, new: &Column) -> bool {
    let Some(new_range) = new.declared.as_ref().and_then(|declared| declared.integer_range()) else { return false };
    let greatest = match (old.declared.and_then(Declaration::integer_range), old.column_type) {
        (Some(range), _) => *range.end(),
        (None, ColumnType::Int32) => i32::MAX.into(),
        (None, ColumnType::Int64) => i64::MAX.into(),
        _ => return false,
    };
    greatest <= *new_range.end()
}

/// Whether a time is printed with another number of digits.
fn has_other_digits(old: OldColumn<'_>, new: &Column) -> bool {
    let length = |declared: Option<&Declaration>| declared.and_then(|declared| declared.length);
    matches!(new.column_type, ColumnType::Timestamp | ColumnType::Time)
        && length(old.declared) != length(new.declared.as_deref())
}

//! Adds up a table's keys, foreign keys and generated columns over its schema changes. Only their statements have them.

use std::collections::HashSet;
use std::sync::Arc;

use snapflight_core::TableName;
use snapflight_core::ddl::{
    Action, ConstraintChanges, Definition, ForeignKey, GeneratedColumn, UniqueKey, has_name, same_columns,
};
use snapflight_core::generation::Generations;
use snapflight_core::name::same_name;
use snapflight_core::position::Position;

use super::positioned::PositionedDdl;
use crate::log::{State, TableLog};

/// Constraints are followed back through at most this many renames and copies.
const LONGEST_LINEAGE: usize = 128;
/// MySQL names a foreign key by its table, this, and a number.
const GENERATED_NAME_INFIX: &str = "_ibfk_";

/// A table's schema changes in log order, without redeliveries.
pub(super) fn ddl_in_order(log: &TableLog, generations: &Generations) -> Vec<PositionedDdl> {
    let mut distinct = HashSet::new();
    let mut changes = Vec::new();
    for ddl in log.ddl.iter().filter(|ddl| distinct.insert(*ddl)) {
        changes.push(PositionedDdl { position: generations.position(ddl.coordinate, ddl.time), ddl: Arc::clone(ddl) });
    }
    // In a swap, the name is given up before it is taken.
    changes.sort_by_key(|change| (change.position, change.ddl.time, change.ddl.action != Action::Drop));
    changes
}

/// A table's constraints between two schema changes.
#[derive(Clone, Debug, Default)]
pub(super) struct Constraints {
    /// The primary key, or else a unique key of `NOT NULL` columns.
    pub key: Vec<String>,
    pub foreign_keys: Vec<ForeignKey>,
    pub generated: Vec<GeneratedColumn>,
    /// Whether a foreign key was dropped under a name that none was known to have, and so may still be listed.
    pub may_list_dropped_key: bool,
    has_primary_key: bool,
    /// Whether Debezium reports a unique key as the primary one. It goes on doing so after that is dropped.
    reports_unique_key: bool,
    unique_keys: Vec<UniqueKey>,
    nullable: Vec<String>,
}

/// The constraints from one point of the log on.
pub(super) struct Step {
    pub change: PositionedDdl,
    pub constraints: Constraints,
}

#[derive(Clone, Copy)]
pub(super) struct ConstraintLog<'a> {
    state: &'a State,
    generations: &'a Generations,
    /// How many renames and copies were followed to get here.
    depth: usize,
}

impl<'a> ConstraintLog<'a> {
    pub fn new(state: &'a State, generations: &'a Generations) -> Self {
        Self { state, generations, depth: 0 }
    }

    /// A step for each of the table's schema changes, and for each one of a parent that renames what it refers to.
    pub fn steps(self, name: &TableName) -> Vec<Step> {
        self.replay(&self.changes_of(name), Position::MAX)
    }

    /// The constraints just ahead of `end`.
    pub fn before(self, name: &TableName, end: Position) -> Constraints {
        let mut changes = self.changes_of(self.stored_name(name));
        changes.retain(|change| change.position < end);
        let start = changes.iter().rposition(|change| starts_afresh(&change.ddl.action)).unwrap_or(0);
        self.replay(&changes[start..], end).pop().map(|step| step.constraints).unwrap_or_default()
    }

    fn changes_of(self, name: &TableName) -> Vec<PositionedDdl> {
        self.state.tables.get(name).map(|log| ddl_in_order(log, self.generations)).unwrap_or_default()
    }

    /// A server that folds names accepts any letter case in a statement.
    fn stored_name<'name>(self, name: &'name TableName) -> &'name TableName
    where
        'a: 'name,
    {
        if self.state.tables.contains_key(name) {
            return name;
        }
        let is_alike =
            |other: &&TableName| same_name(&other.table, &name.table) && same_name(&other.database, &name.database);
        self.state.tables.keys().find(is_alike).unwrap_or(name)
    }

    fn inherited(self, from: &TableName, end: Position) -> Constraints {
        if self.depth >= LONGEST_LINEAGE {
            return Constraints::default();
        }
        Self { depth: self.depth + 1, ..self }.before(from, end)
    }

    fn replay(self, changes: &[PositionedDdl], end: Position) -> Vec<Step> {
        let mut steps: Vec<Step> = Vec::new();
        for change in changes {
            self.follow_parents(&mut steps, change.position);
            let constraints = self.apply(steps.last(), change);
            steps.push(Step { change: change.clone(), constraints });
        }
        self.follow_parents(&mut steps, end);
        steps
    }

    /// The constraints after one of the table's own changes.
    fn apply(self, last: Option<&Step>, change: &PositionedDdl) -> Constraints {
        let ddl = &change.ddl;
        let like = ddl.constraint_changes().and_then(|changes| changes.like.as_ref());
        let mut constraints = match (&ddl.action, like, last) {
            (Action::RenamedFrom(old, _), ..) => {
                let mut constraints = self.inherited(old, change.position);
                constraints.rename_table(old, &ddl.table);
                self.apply_parent_renames(&mut constraints, change.position);
                constraints
            }
            (_, Some(model), _) => {
                let copied = self.inherited(model, change.position);
                Constraints { foreign_keys: Vec::new(), may_list_dropped_key: false, ..copied }
            }
            (action, _, Some(last)) if !starts_afresh(action) => {
                let mut constraints = last.constraints.clone();
                if last.change.position < change.position {
                    self.apply_parent_renames(&mut constraints, change.position);
                }
                constraints
            }
            _ => Constraints::default(),
        };
        if let Some(definition) = ddl.definition() {
            constraints.follow_columns(definition);
        }
        if let Some(changes) = ddl.constraint_changes() {
            constraints.change_unique_keys(changes);
            constraints.change_foreign_keys(changes, &ddl.table);
            constraints.generated.extend_from_slice(&changes.generated);
            constraints.choose_key(ddl.definition(), changes);
        }
        for key in &mut constraints.foreign_keys {
            key.parent = self.stored_name(&key.parent).clone();
        }
        constraints
    }

    /// Adds a step for each change after the last step and ahead of `end` that may rename a parent or its columns.
    fn follow_parents(self, steps: &mut Vec<Step>, end: Position) {
        while let Some(last) = steps.last() {
            let changes = last.constraints.foreign_keys.iter().flat_map(|key| self.renames_of(&key.parent));
            let later = changes.filter(|change| last.change.position < change.position && change.position < end);
            let Some(change) = later.min_by_key(|change| change.position) else { return };
            let mut constraints = last.constraints.clone();
            self.apply_parent_renames(&mut constraints, change.position);
            steps.push(Step { change, constraints });
        }
    }

    /// The changes by which a table may have lost its name, or a column its own, in no order.
    fn renames_of(self, name: &TableName) -> impl Iterator<Item = PositionedDdl> + use<'a> {
        let all = self.state.tables.get(name).into_iter().flat_map(|log| &log.ddl);
        all.filter(|ddl| ddl.action == Action::Drop || ddl.definition().is_some_and(|def| !def.renamed.is_empty())).map(
            move |ddl| PositionedDdl {
                position: self.generations.position(ddl.coordinate, ddl.time),
                ddl: Arc::clone(ddl),
            },
        )
    }

    /// A foreign key goes with its parent to a new name. It keeps the name of one that is dropped.
    fn apply_parent_renames(self, constraints: &mut Constraints, position: Position) {
        for key in &mut constraints.foreign_keys {
            let own: Vec<_> = self.renames_of(&key.parent).filter(|change| change.position == position).collect();
            let ddl = match own.iter().find(|change| change.ddl.action == Action::Drop) {
                Some(drop) => self.state.tables.values().flat_map(|log| &log.ddl).find(|ddl| {
                    let is_at_drop = ddl.coordinate == drop.ddl.coordinate && ddl.time == drop.ddl.time;
                    is_at_drop && matches!(&ddl.action, Action::RenamedFrom(old, _) if *old == key.parent)
                }),
                None => own.first().map(|change| &change.ddl),
            };
            let Some(ddl) = ddl else { continue };
            key.parent = ddl.table.clone();
            if let Some(definition) = ddl.definition() {
                rename_columns(&mut key.parent_columns, definition);
            }
        }
    }
}

/// Whether the table's earlier changes have no bearing on its constraints after this action.
fn starts_afresh(action: &Action) -> bool {
    matches!(action, Action::Found(_) | Action::Create(_) | Action::RenamedFrom(..) | Action::Drop)
}

/// Gives the columns their names after a statement, and leaves out those that it dropped.
fn rename_columns(columns: &mut Vec<String>, definition: &Definition) {
    *columns = columns.iter().filter_map(|name| definition.name_after(name)).map(str::to_owned).collect();
}

/// The number in a foreign key's name, if MySQL may have made the name up.
fn generated_number(key: &ForeignKey, table: &TableName) -> Option<u64> {
    let (prefix, number) = key.name.rsplit_once(GENERATED_NAME_INFIX)?;
    if !same_name(prefix, &table.table) {
        return None;
    }
    number.parse().ok()
}

impl Constraints {
    fn rename_table(&mut self, old: &TableName, new: &TableName) {
        for key in &mut self.foreign_keys {
            if let Some(number) = generated_number(key, old) {
                key.name = format!("{}{GENERATED_NAME_INFIX}{number}", new.table);
            }
        }
    }

    fn follow_columns(&mut self, definition: &Definition) {
        rename_columns(&mut self.key, definition);
        self.foreign_keys.iter_mut().for_each(|key| rename_columns(&mut key.columns, definition));
        self.unique_keys.iter_mut().for_each(|key| rename_columns(&mut key.columns, definition));
        self.unique_keys.retain(|key| !key.columns.is_empty());
        self.generated.retain_mut(|column| {
            let Some(name) = definition.name_after(&column.name).map(str::to_owned) else { return false };
            column.name = name;
            !has_name(&definition.modified, &column.name)
        });

        // Only a statement that declares a column is trusted to make it `NOT NULL`.
        rename_columns(&mut self.nullable, definition);
        self.nullable.retain(|name| !has_name(&definition.modified, name));
        for column in &definition.columns {
            let is_nullable = column.declared.as_ref().is_some_and(|declared| !declared.not_null);
            if is_nullable && !has_name(&self.nullable, &column.name) {
                self.nullable.push(column.name.clone());
            }
        }
    }

    fn change_unique_keys(&mut self, changes: &ConstraintChanges) {
        self.unique_keys.retain(|key| !has_name(&changes.dropped_indexes, &key.name));
        for key in &mut self.unique_keys {
            if let Some(rename) = changes.renamed_indexes.iter().find(|rename| same_name(&rename.old, &key.name)) {
                key.name.clone_from(&rename.new);
            }
        }
        for added in &changes.unique_keys {
            let name = if added.name.is_empty() { self.free_index_name(added) } else { added.name.clone() };
            self.unique_keys.push(UniqueKey { name, columns: added.columns.clone() });
        }
        // A key that MySQL named may have had a suffix that is not known here, as other indexes are not followed.
        let is_suffixed = |dropped: &String, name: &str| {
            dropped.rsplit_once('_').is_some_and(|(stem, number)| same_name(stem, name) && number.parse::<u8>().is_ok())
        };
        self.unique_keys.retain(|key| !changes.dropped_indexes.iter().any(|dropped| is_suffixed(dropped, &key.name)));
    }

    /// MySQL names an index by its first column, with a number after it if that name is taken.
    fn free_index_name(&self, key: &UniqueKey) -> String {
        let first = key.columns.first().cloned().unwrap_or_default();
        let mut names = std::iter::once(first.clone()).chain((2..).map(|number| format!("{first}_{number}")));
        names.find(|name| !self.unique_keys.iter().any(|key| same_name(&key.name, name))).unwrap_or_default()
    }

    fn change_foreign_keys(&mut self, changes: &ConstraintChanges, table: &TableName) {
        let mut number = self.foreign_keys.iter().filter_map(|key| generated_number(key, table)).max().unwrap_or(0);
        // `DROP CONSTRAINT` may mean an index or a check instead.
        let mut surely_dropped =
            changes.dropped_foreign_keys.iter().filter(|name| !has_name(&changes.dropped_indexes, name));
        let drops_unknown = surely_dropped.any(|name| !self.foreign_keys.iter().any(|key| same_name(&key.name, name)));
        self.foreign_keys.retain(|key| !has_name(&changes.dropped_foreign_keys, &key.name));

        let has_guessed_name = |key: &ForeignKey| key.changes_children() && generated_number(key, table).is_some();
        self.may_list_dropped_key =
            (self.may_list_dropped_key || drops_unknown) && self.foreign_keys.iter().any(has_guessed_name);
        for added in &changes.foreign_keys {
            let mut key = added.clone();
            if key.name.is_empty() {
                number = number.saturating_add(1);
                key.name = format!("{}{GENERATED_NAME_INFIX}{number}", table.table);
            }
            self.foreign_keys.push(key);
        }
    }

    fn choose_key(&mut self, definition: Option<&Definition>, changes: &ConstraintChanges) {
        self.has_primary_key = changes.adds_primary_key || (self.has_primary_key && !changes.drops_primary_key);
        if let Some(reported) = definition.map(|definition| &definition.key) {
            let is_unique_key = self.unique_keys.iter().any(|key| same_columns(&key.columns, reported));
            let stands_in = !self.has_primary_key && (is_unique_key || self.reports_unique_key);
            self.reports_unique_key = !reported.is_empty() && stands_in;
            self.has_primary_key = !reported.is_empty() && !stands_in;
            if self.has_primary_key {
                self.key.clone_from(reported);
                self.nullable.retain(|name| !has_name(reported, name));
            }
        }
        if self.has_primary_key {
            return;
        }
        let columns = self.unique_keys.iter().map(|key| &key.columns);
        let mut usable = columns.filter(|columns| !columns.iter().any(|name| has_name(&self.nullable, name)));
        if !usable.clone().any(|columns| same_columns(columns, &self.key)) {
            self.key = usable.next().cloned().unwrap_or_default();
        }
    }
}

//! Follows a table's foreign keys through its own schema changes and those of its parents.

use snapflight_core::ddl::{Action, Ddl, ForeignKey, has_name};
use snapflight_core::generation::Generations;
use snapflight_core::position::Position;
use snapflight_core::{Instant, TableName};

use super::constraints::{ConstraintLog, Constraints, Step};
use super::positioned::PositionedDdl;
use super::table::Table;
use crate::log::State;

/// A foreign key over a range of the log in which none of the names in it changes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ForeignKeyPeriod {
    pub key: ForeignKey,
    /// Whether a generated column of the child is computed from one of the key's columns.
    pub feeds_generated_column: bool,
    /// The key acts on the parent's events in `from..until`.
    pub from: Position,
    pub until: Position,
    /// The source times of the schema changes at `from` and `until`.
    pub from_time: Instant,
    pub until_time: Instant,
}

/// The foreign keys that the table of this name has had as a child, in the order of their `from`.
pub fn foreign_keys(state: &State, generations: &Generations, child: &TableName) -> Vec<ForeignKeyPeriod> {
    let mut periods: Vec<ForeignKeyPeriod> = Vec::new();
    if !state.tables.get(child).is_some_and(|log| log.ddl.iter().any(|ddl| may_bring_foreign_keys(ddl))) {
        return periods;
    }
    for (index, Step { change, constraints }) in ConstraintLog::new(state, generations).steps(child).iter().enumerate()
    {
        let in_force = constraints.foreign_keys.iter().map(|key| ForeignKeyPeriod::starting(key, constraints, change));
        let mut beginning: Vec<ForeignKeyPeriod> = in_force.collect();
        for open in periods.iter_mut().filter(|period| period.until == Position::MAX) {
            let is_continued = |next: &ForeignKeyPeriod| {
                next.key == open.key && next.feeds_generated_column == open.feeds_generated_column
            };
            if let Some(same) = beginning.iter().position(is_continued) {
                beginning.remove(same);
            } else {
                open.until = change.position;
                open.until_time = change.ddl.time;
            }
        }
        if index == 0 && (matches!(change.ddl.action, Action::Found(_)) || change.ddl.coordinate.is_blank()) {
            // The first description of a table also stands for the time before it.
            for period in &mut beginning {
                period.from = Position::default();
                period.from_time = Instant::MIN;
            }
        }
        periods.append(&mut beginning);
    }
    periods.retain(|period| period.from < period.until);
    periods
}

fn may_bring_foreign_keys(ddl: &Ddl) -> bool {
    matches!(ddl.action, Action::RenamedFrom(..))
        || ddl.constraint_changes().is_some_and(|changes| !changes.foreign_keys.is_empty())
}

impl ForeignKeyPeriod {
    fn starting(key: &ForeignKey, constraints: &Constraints, change: &PositionedDdl) -> Self {
        let mut inputs = constraints.generated.iter().flat_map(|column| &column.inputs);
        Self {
            key: key.clone(),
            feeds_generated_column: inputs.any(|input| has_name(&key.columns, input)),
            from: change.position,
            until: Position::MAX,
            from_time: change.ddl.time,
            until_time: Instant::MAX,
        }
    }
}

/// What a table's statements have declared by an instant, beyond its columns and its key.
pub struct DeclaredConstraints {
    pub foreign_keys: Vec<ForeignKey>,
    pub generated_columns: Vec<String>,
}

/// The first description of a table also stands for the time before it.
pub fn constraints_at(table: &Table, instant: Instant) -> DeclaredConstraints {
    let steps = ConstraintLog::new(&table.state, &table.generations).steps(&table.name);
    let in_force = steps.iter().rfind(|step| step.change.ddl.time <= instant).or(steps.first());
    let Constraints { foreign_keys, generated, .. } = in_force.map(|step| step.constraints.clone()).unwrap_or_default();
    DeclaredConstraints { foreign_keys, generated_columns: generated.into_iter().map(|column| column.name).collect() }
}

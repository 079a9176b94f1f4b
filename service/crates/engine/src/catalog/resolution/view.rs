//! A state that is copied only if something in it has to change.

use std::borrow::Cow;
use std::sync::Arc;

use snapflight_core::ddl::{Action, Ddl};
use snapflight_core::{Instant, TableName};

use crate::log::{State, TableLog};

pub type View<'a> = Cow<'a, State>;

pub fn log_mut<'a>(view: &'a mut View<'_>, name: &TableName) -> &'a mut TableLog {
    Arc::make_mut(view.to_mut().tables.entry(name.clone()).or_default())
}

/// Another change at the point of the log at which `ddl` stands.
pub fn beside(ddl: &Ddl, table: &TableName, action: Action) -> Arc<Ddl> {
    Arc::new(Ddl { table: table.clone(), coordinate: ddl.coordinate, time: ddl.time, action })
}

pub fn is_same_statement(left: &Ddl, right: &Ddl) -> bool {
    left.coordinate == right.coordinate && left.time == right.time
}

/// Whether the action shows that the table exists after it, whatever came before.
pub fn gives_name(action: &Action) -> bool {
    matches!(action, Action::Found(_) | Action::Create(_) | Action::RenamedFrom(..))
}

/// Whether a row event or an export shows the table before `instant`.
pub fn has_rows_before(log: &TableLog, instant: Instant) -> bool {
    log.segments.earliest().is_some_and(|earliest| earliest < instant)
        || log.exports.iter().any(|exported| exported.usable_from < instant)
}

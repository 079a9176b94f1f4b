//! `information_schema`, as of the session's instant and under its ceiling.

mod copy_history;
mod tables;
mod task_history;

use arrow::array::RecordBatch;
use snapflight_core::name::unknown;
use snapflight_core::{ErrorKind, Result};
use strum::{EnumString, VariantNames};

use self::tables::ColumnChoice;
use crate::query::constants;
use crate::query::scope::QueryScope;
use crate::syntax::name::Name;
use crate::syntax::options::Options;
use crate::syntax::table_references::Argument;

#[derive(Clone, Copy, EnumString, VariantNames)]
#[strum(serialize_all = "snake_case")]
enum SystemView {
    Schemata,
    Tables,
    Columns,
    KeyColumnUsage,
    TaskHistory,
    CurrentTaskGraphs,
    CopyHistory,
}

/// The last part of a name, if the name is within `information_schema`.
pub fn view_name(name: &Name) -> Option<&str> {
    match name.parts() {
        [.., schema, view] if schema.eq_ignore_ascii_case("information_schema") => Some(view),
        _ => None,
    }
}

pub async fn read(scope: &QueryScope<'_>, name: &str, arguments: &[Argument<'_>]) -> Result<RecordBatch> {
    let mut options = Options::default();
    for argument in arguments {
        let value = constants::text(scope, argument.value)?.unwrap_or_default();
        options.set_text(argument.name.as_deref().unwrap_or_default(), value);
    }
    let name = name.to_lowercase();
    let view = name.parse::<SystemView>();
    let takes_arguments = matches!(view, Ok(SystemView::TaskHistory | SystemView::CopyHistory));
    if !takes_arguments {
        options.check_known(&[])?;
    }
    let Ok(view) = view else {
        let known = SystemView::VARIANTS.iter().copied();
        return Err(unknown(ErrorKind::NotFound, "view of information_schema", &name, known));
    };
    let session = &scope.session;
    match view {
        SystemView::Schemata => tables::schemata(session),
        SystemView::Tables => tables::tables(session),
        SystemView::Columns => tables::columns(session, ColumnChoice::All).await,
        SystemView::KeyColumnUsage => tables::columns(session, ColumnChoice::Key).await,
        SystemView::TaskHistory => task_history::task_history(session, &options),
        SystemView::CurrentTaskGraphs => task_history::current_task_graphs(session),
        SystemView::CopyHistory => copy_history::copy_history(session, &options),
    }
}

//! What must hold of a task before it is stored or resumed.

use snapflight_core::name::unknown;
use snapflight_core::{Error, ErrorKind, Result};

use crate::catalog::task::Task;
use crate::catalog::task_graph::TaskGraphs;
use crate::catalog::task_runs::GraphState;
use crate::catalog::warehouse::StoredWarehouse;
use crate::query::task_condition;
use crate::statements::context::StatementContext;

/// Checks a task, and the graph as it would be with it.
pub async fn check_task(context: &mut StatementContext<'_>, task: &Task) -> Result<()> {
    let settings = task.settings()?;
    if let Some(name) = &settings.warehouse {
        check_warehouse(context, name)?;
    }
    if let Err(error) = task_condition::holds(task, context.transaction.base(), context.inputs.state).await {
        // Its streams may be created after it, but must be there when it is resumed.
        let may_mend_later = error.kind != ErrorKind::Invalid && !task.is_resumed();
        if !may_mend_later {
            return Err(error);
        }
    }
    if task.is_resumed() && starts_only_on_command(task)? {
        let name = &task.name;
        return Err(Error::invalid(format!(
            "nothing would start task {name}; give it SCHEDULE, WHEN or AFTER, or use EXECUTE TASK"
        )));
    }
    TaskGraphs::read_for_edit(&mut context.transaction)?.check_with(task)
}

/// Marks a task as resumed, and checks it. The caller stores it.
pub async fn resume_task(context: &mut StatementContext<'_>, task: &mut Task) -> Result<()> {
    if task.is_root() && !task.is_resumed() {
        let key = task.key();
        let graph = GraphState::read_for_edit(&mut context.transaction, &key)?;
        context.transaction.put(&key, &GraphState { ticked: None, failures: 0, ..graph })?;
    }
    task.resumed.get_or_insert(context.now);
    task.is_auto_suspended = false;
    check_task(context, task).await
}

/// Whether nothing but EXECUTE TASK would start a task.
pub fn starts_only_on_command(task: &Task) -> Result<bool> {
    Ok(task.is_root() && task.condition.is_none() && task.settings()?.schedule.is_none())
}

/// `name` is in lower case.
fn check_warehouse(context: &mut StatementContext<'_>, name: &str) -> Result<()> {
    let configured = context.inputs.environment.warehouses.iter().map(|warehouse| warehouse.name.as_str());
    let is_configured = configured.clone().any(|other| other.to_lowercase() == name);
    if is_configured || context.transaction.get::<StoredWarehouse>(name)?.is_some() {
        return Ok(());
    }
    let stored = context.transaction.base().documents().names::<StoredWarehouse>("");
    let error = unknown(ErrorKind::NotFound, "warehouse", name, configured.chain(stored));
    Err(error.kind.error(format!("{error}. Use CREATE WAREHOUSE, add it to the server's config, or remove WAREHOUSE")))
}

//! Plans a repeated query once.
//!
//! A backtest sends the same few queries at thousands of instants, with other values each time. What they have in
//! common is their [shape](shape), and the operators that DataFusion chose for one of them are kept as a
//! [template](template) for the others. Only the scans are made anew, from each request's own tables, so a template
//! holds no rows, no instant and nobody's rights.

mod shape;
mod template;

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use moka::sync::Cache;

use self::shape::{Arguments, Shape};
use self::template::Template;
use super::snapshot_exec::is_large;

const MOST_SHAPES: u64 = 256;

/// The templates of one DataFusion state. A shape that can have none is noted as `None`, and is not tried again.
pub struct PlanCache(Cache<Arc<Shape>, Option<Arc<Template>>>);

/// A plan that is ready to run, once.
pub struct Planned {
    pub plan: Arc<dyn ExecutionPlan>,
    pub was_reused: bool,
}

impl PlanCache {
    pub fn new() -> Self {
        Self(Cache::new(MOST_SHAPES))
    }

    /// Gives `None` for a query that must be planned in the ordinary way. That includes every query that fails here,
    /// so that its error speaks of what was written, and not of a shape.
    pub async fn plan(&self, state: &SessionState, query: &LogicalPlan) -> Option<Planned> {
        let (shape, arguments) = Shape::of(query).ok()??;
        self.plan_shape(state, shape, arguments).await.ok()?
    }

    async fn plan_shape(&self, state: &SessionState, shape: Shape, arguments: Arguments) -> Result<Option<Planned>> {
        match self.0.get(&shape) {
            Some(None) => return Ok(None),
            Some(Some(template)) => {
                let scans = template.scans(state, &arguments).await?;
                if template.suits(&scans) {
                    return Ok(Some(Planned { plan: template.around(state, scans)?, was_reused: true }));
                }
            }
            None => {}
        }
        // A small query is fastest in one partition, and only its plan shows whether it is small.
        let mut made = make(state, &shape, &arguments, 1).await?;
        if made.as_ref().is_some_and(|made| is_large(&*made.plan)) {
            made = make(state, &shape, &arguments, state.config().target_partitions()).await?;
        }
        self.0.insert(Arc::new(shape), made.as_ref().map(|made| Arc::clone(&made.template)));
        Ok(made.map(|made| Planned { plan: made.plan, was_reused: false }))
    }
}

/// A new template, and its copy for the request that it was made for.
struct Made {
    template: Arc<Template>,
    plan: Arc<dyn ExecutionPlan>,
}

async fn make(state: &SessionState, shape: &Shape, arguments: &Arguments, partitions: usize) -> Result<Option<Made>> {
    let Some(template) = Template::plan(state, shape, arguments, partitions).await? else { return Ok(None) };
    let plan = template.around(state, template.scans(state, arguments).await?)?;
    Ok(Some(Made { template: Arc::new(template), plan }))
}

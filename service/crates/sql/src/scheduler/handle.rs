//! What a server holds in order to run tasks and pipes.

use std::sync::Arc;

use futures::future::BoxFuture;
use snapflight_core::Result;

use super::background::background_session;
use super::compute::Compute;
use super::dispatcher::Dispatcher;
use super::graph_runner::{Failure, GraphRunner};
use super::pipes;
use super::task_runner::TaskRunner;
use crate::api::Sql;
use crate::catalog::pipe::Pipe;

pub struct Scheduler {
    sql: Arc<Sql>,

    compute: Arc<Compute>,
    graphs: Arc<GraphRunner>,
}

impl Scheduler {
    /// `on_failure` is called for each run of a graph that fails and has no attempt left.
    pub fn new(sql: Arc<Sql>, on_failure: impl Fn(Failure) + Send + Sync + 'static) -> Result<Arc<Self>> {
        let compute = Arc::new(Compute::new(&sql)?);
        let tasks = TaskRunner::new(Arc::clone(&sql), Arc::clone(&compute));
        let graphs = Arc::new(GraphRunner::new(Arc::clone(sql.engine()), tasks, Box::new(on_failure)));
        Ok(Arc::new(Self { sql, compute, graphs }))
    }

    /// Runs tasks until the future is dropped.
    pub fn run_tasks(self: Arc<Self>) -> BoxFuture<'static, ()> {
        Box::pin(Dispatcher::new(Arc::clone(&self.sql), Arc::clone(&self.graphs)).run())
    }

    /// Gives each running pipe a turn, and says whether any may have more to load.
    pub fn run_pipes<'a>(self: &'a Arc<Self>) -> BoxFuture<'a, Result<bool>> {
        Box::pin(async move {
            let all_pipes: Vec<Pipe> = background_session(self.sql.engine()).await?.documents().list("")?;
            let mut may_have_more = false;
            for pipe in all_pipes.into_iter().filter(Pipe::is_running) {
                // A pipe has no record of the memory that it needs, and gets the smallest grant.
                let expected_bytes = 0;
                let grant = self.compute.grant_shared(expected_bytes, 1..=1).await?;
                let sql = Arc::clone(&self.sql);

                let turn = async move { pipes::take_turn(&pipe, sql.environment(), &grant.state).await };
                may_have_more |= self.compute.spawn(Box::pin(turn)).await?;
            }
            Ok(may_have_more)
        })
    }
}

//! The work that only the writer does: maintenance, pipes, tasks, and following Kafka and SQS.

use std::sync::Arc;

use anyhow::Result;
use futures::FutureExt;
use snapflight_engine::Engine;
use snapflight_sql::{Failure, Scheduler, Sql};
use tokio::sync::Notify;
use tokio::task::JoinSet;

use crate::config::Config;
use crate::live::polling::{self, Maintenance};
use crate::live::{Kafka, Queue, Webhook};
use crate::observe::Recorder;

/// The writer's clients of other services. They are made first, so that a wrong setting does not wait for the first
/// sync.
pub struct Writer {
    kafka: Vec<Kafka>,
    queue: Option<Queue>,
    webhook: Option<Arc<Webhook>>,
}

impl Writer {
    pub fn new(config: &Config) -> Result<Self> {
        Ok(Self {
            kafka: config.kafka.iter().cloned().map(Kafka::new).collect::<Result<_>>()?,
            queue: config.sqs_queue.as_deref().map(Queue::new).transpose()?,
            webhook: config.task_webhook.as_deref().map(Webhook::new).transpose()?,
        })
    }

    /// Spawns the writer's loops in `tasks`. Each is boxed, so that tokio's task is compiled once for all of them.
    pub fn start(
        self,
        tasks: &mut JoinSet<()>,
        engine: &Arc<Engine>,
        sql: Arc<Sql>,
        config: &Config,
        recorder: &Recorder,
    ) -> Result<()> {
        let interval = config.poll_interval;
        for maintenance in [Maintenance::Log, Maintenance::Verification] {
            tasks.spawn(polling::maintain(Arc::clone(engine), interval, maintenance).boxed());
        }
        let new_files = Arc::new(Notify::new());
        // Under a ceiling of the server's own, nothing can be written.
        if config.engine.ceiling.is_none() {
            let on_failure = failure_reporter(recorder, self.webhook);
            let scheduler = Scheduler::new(sql, on_failure)?;
            tasks.spawn(polling::run_pipes(Arc::clone(&scheduler), interval, Arc::clone(&new_files)).boxed());
            tasks.spawn(scheduler.run_tasks().boxed());
        }
        for task in engine.intake().spool_tasks() {
            tasks.spawn(task);
        }
        for kafka in self.kafka {
            tasks.spawn(kafka.follow(Arc::clone(engine)).boxed());
        }
        if let Some(queue) = self.queue {
            tasks.spawn(queue.follow(Arc::clone(engine), new_files).boxed());
        }
        Ok(())
    }
}

/// Counts each failed run of a task graph, and tells the webhook of it.
fn failure_reporter(recorder: &Recorder, webhook: Option<Arc<Webhook>>) -> impl Fn(Failure) + Send + Sync + use<> {
    let failures = recorder.metrics.task_failures.clone();
    move |failure| {
        failures.inc();
        if let Some(webhook) = &webhook {
            tokio::spawn(Arc::clone(webhook).tell(failure).boxed());
        }
    }
}

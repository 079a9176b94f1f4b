//! Keeps a follower of MySQL running: after any failure, a new one goes on from what the log holds.

use std::sync::Arc;
use std::time::Duration;

use snapflight_core::Result;
use snapflight_engine::{Engine, Follower, Progress};

use crate::support::failure_log::{FailureLog, PAUSE_AFTER_FAILURE};
use crate::support::progress;

pub struct Mysql {
    engine: Arc<Engine>,
    source: String,
    quiet_interval: Duration,
    follower: Option<Follower>,
}

impl Mysql {
    /// A quiet source moves its watermark once in each `quiet_interval`.
    pub fn new(engine: Arc<Engine>, source: String, quiet_interval: Duration) -> Self {
        Self { engine, source, quiet_interval, follower: None }
    }

    /// Reads the tables that have not been read, and the binlog up to its end.
    pub async fn catch_up(&mut self) -> Result<()> {
        let rows = Progress::default();
        let mut follower = self.connect(rows.clone()).await?;
        progress::while_reading_tables(&rows, follower.catch_up()).await?;
        self.follower = Some(follower);
        Ok(())
    }

    async fn connect(&mut self, rows: Progress) -> Result<Follower> {
        self.engine.intake().follow_mysql(&self.source, self.quiet_interval, rows).await
    }

    /// Commits the source's changes as they come, for good.
    pub async fn follow(mut self) {
        let mut failures = FailureLog::new("following MySQL");
        loop {
            let follower = match self.follower.take() {
                Some(follower) => Ok(follower),
                None => self.connect(Progress::default()).await,
            };
            match follower {
                Ok(follower) => failures.note(&follower.follow().await),
                Err(error) => failures.note(&Err::<(), _>(error)),
            }
            tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
        }
    }
}

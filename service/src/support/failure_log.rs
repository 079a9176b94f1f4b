//! Logs the failures of work that is tried again and again, without flooding the log.

use std::fmt::Display;
use std::time::Duration;

/// How long a loop waits before it tries failed work again.
pub const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

/// Logs a failure once, for as long as it repeats with the same message.
#[derive(Debug)]
pub struct FailureLog {
    /// What is being tried, such as "reading Kafka".
    work: &'static str,
    last_failure: Option<String>,
}

impl FailureLog {
    pub fn new(work: &'static str) -> Self {
        Self { work, last_failure: None }
    }

    /// Notes the outcome of one try.
    pub fn note<T>(&mut self, outcome: &Result<T, impl Display>) {
        match outcome {
            Ok(_) => self.last_failure = None,
            Err(error) => self.note_failure(format!("{error:#}")),
        }
    }

    fn note_failure(&mut self, failure: String) {
        if self.last_failure.as_ref() != Some(&failure) {
            tracing::warn!("{} failed, and will be tried again: {failure}", self.work);
        }
        self.last_failure = Some(failure);
    }
}

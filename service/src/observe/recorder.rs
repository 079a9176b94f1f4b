//! Where the records of all calls go.

use std::fs::File;
use std::io::Write;
use std::sync::Arc;

use anyhow::{Context, Result};
use parking_lot::Mutex;

use super::metrics::Metrics;
use super::traces::Traces;

pub struct Recorder {
    pub metrics: Metrics,
    pub traces: Option<Traces>,
    access_log: Option<Mutex<Box<dyn Write + Send>>>,
}

fn open_access_log(path: &str) -> Result<Box<dyn Write + Send>> {
    if path == "-" {
        return Ok(Box::new(std::io::stderr()));
    }
    let file = File::options().create(true).append(true).open(path).with_context(|| format!("access_log {path}"))?;
    Ok(Box::new(file))
}

impl Recorder {
    /// `access_log` is a file to add to, or `-` for stderr.
    pub fn new(access_log: Option<&str>, traces: Option<Traces>) -> Result<Arc<Self>> {
        let access_log = access_log.map(open_access_log).transpose()?.map(Mutex::new);
        Ok(Arc::new(Self { metrics: Metrics::default(), traces, access_log }))
    }

    pub(super) fn has_access_log(&self) -> bool {
        self.access_log.is_some()
    }

    /// Adds a line to the access log. One that cannot be written is counted, and does not fail its call.
    pub(super) fn write_access_line(&self, line: &serde_json::Value) {
        let Some(access_log) = &self.access_log else { return };
        if let Err(error) = access_log.lock().write_all(format!("{line}\n").as_bytes()) {
            self.metrics.lost_lines.inc();
            tracing::debug!("the access log cannot be written: {error}");
        }
    }
}

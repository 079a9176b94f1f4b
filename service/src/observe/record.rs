//! One call from its start to its end. Its metrics, its span and its lines in the access log all come from here.

use std::io::Write;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result};
use http::{HeaderMap, Response};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Value, json};
use snapflight_core::ErrorKind;
use snapflight_engine::read::{AuditRecord, TableRead};

use super::metrics::Metrics;
use super::traces::{Span, Traces};
use crate::api::status;

const OK: &str = "ok";
const UNKNOWN_METHOD: &str = "unknown";

pub struct Recorder {
    pub metrics: Metrics,
    pub traces: Option<Traces>,
    access_log: Option<Mutex<Box<dyn Write + Send>>>,
}

impl Recorder {
    /// `access_log` is a file to add to, or `-` for stderr.
    pub fn new(access_log: Option<&str>, traces: Option<Traces>) -> Result<Arc<Self>> {
        let open = |path: &str| -> Result<Box<dyn Write + Send>> {
            let file = || std::fs::File::options().create(true).append(true).open(path);
            Ok(if path == "-" {
                Box::new(std::io::stderr())
            } else {
                Box::new(file().with_context(|| format!("access_log {path}"))?)
            })
        };
        Ok(Arc::new(Self {
            metrics: Metrics::default(),
            traces,
            access_log: access_log.map(open).transpose()?.map(Mutex::new),
        }))
    }
}

pub struct Record {
    recorder: Arc<Recorder>,
    method: String,
    address: Option<SocketAddr>,
    /// The principal, and its subject.
    pub caller: Option<(String, Option<String>)>,
    /// `ok`, or a kind of error.
    pub outcome: &'static str,
    began: Instant,
    audit: Option<Arc<AuditRecord>>,
    span: Option<Span>,
    has_line: bool,
    is_end_logged: bool,
}

impl Record {
    pub fn begin(recorder: &Arc<Recorder>, method: &str, address: Option<SocketAddr>, headers: &HeaderMap) -> Self {
        recorder.metrics.under_way.inc();
        let span = recorder.traces.as_ref().and_then(|_| Span::begin(headers));
        Self {
            recorder: Arc::clone(recorder),
            method: method[..method.floor_char_boundary(64)].to_owned(),
            address,
            caller: None,
            outcome: "cancelled",
            began: Instant::now(),
            audit: (span.is_some() || recorder.access_log.is_some()).then(Arc::default),
            span,
            has_line: false,
            is_end_logged: false,
        }
    }

    pub fn audit(&self) -> Option<Arc<AuditRecord>> {
        self.audit.clone()
    }

    /// A call that was not routed may name any method, and each would be a series of the metrics.
    pub fn refuse(&mut self, kind: ErrorKind) {
        self.outcome = kind.name();
        self.log(Vec::new(), None, true);
        self.method = UNKNOWN_METHOD.to_owned();
    }

    pub fn note_status(&mut self, headers: &HeaderMap) {
        self.outcome = match (status::kind_in(headers), headers.get("grpc-status").map(|code| code.as_bytes())) {
            (Some(kind), _) => kind,
            (None, Some(b"0")) => OK,
            (None, Some(b"12")) => {
                self.method = UNKNOWN_METHOD.to_owned();
                "unimplemented"
            }
            (None, Some(_)) => "malformed",
            (None, None) => self.outcome,
        };
    }

    pub fn note_response<B>(&mut self, response: &Response<B>, is_grpc: bool) {
        self.outcome = if is_grpc { self.outcome } else { OK };
        self.note_status(response.headers());
        self.log_reads();
    }

    /// Call it before any row is sent, so that a crash cannot leave a read out of the log.
    pub fn log_reads(&mut self) {
        let Some((seen, action)) = self.audit.as_ref().map(|audit| audit.take()) else { return };
        if !seen.is_empty() || action.is_some() {
            self.span.iter_mut().for_each(|span| span.note(&seen));
            self.log(seen, action, false);
        }
    }

    fn log(&mut self, seen: Vec<TableRead>, action: Option<String>, is_end: bool) {
        let Some(out) = &self.recorder.access_log else { return };
        let read = |seen: TableRead| json!({"table": seen.table, "from": seen.first.to_string(), "to": seen.last.to_string(), "instants": seen.instants});
        let (principal, subject) = self.caller.clone().unzip();
        let mut line = json!({
            "access": self.method,
            "time": Timestamp::now().to_string(),
            "principal": principal,
            "subject": subject.flatten(),
            "peer": self.address,
            "reads": (!seen.is_empty()).then(|| seen.into_iter().map(read).collect::<Vec<_>>()),
            "action": action,
            "outcome": is_end.then_some(self.outcome),
        });
        line.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| *value != Value::Null));
        if let Err(error) = out.lock().write_all(format!("{line}\n").as_bytes()) {
            self.recorder.metrics.lost_lines.inc();
            tracing::debug!("the access log cannot be written: {error}");
        }
        (self.has_line, self.is_end_logged) = (true, is_end);
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        self.log_reads();
        let goes_without_saying = self.outcome == OK && (self.has_line || self.method == "metrics");
        if !self.is_end_logged && !goes_without_saying {
            self.log(Vec::new(), None, true);
        }
        self.recorder.metrics.note(&self.method, self.outcome, self.began.elapsed());
        if let Some((traces, span)) = self.recorder.traces.as_ref().zip(self.span.take()) {
            traces.add(span.end(&self.method, self.outcome, self.caller.as_ref().map(|(principal, _)| &**principal)));
        }
    }
}

//! One call from its start to its end. Its metrics, its span and its lines in the access log all come from here.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use http::HeaderMap;
use jiff::Timestamp;
use serde_json::{Value, json};
use snapflight_core::ErrorKind;
use snapflight_engine::request::{AuditEntry, AuditRecord, TableRead};

use super::outcome::{Outcome, UNKNOWN_METHOD};
use super::recorder::Recorder;
use super::traces::CallSpan;
use crate::protocol::status;

/// A caller chooses the method's name, so only this many bytes of it are kept.
const LONGEST_METHOD: usize = 64;
const GRPC_OK: &[u8] = b"0";
const GRPC_UNIMPLEMENTED: &[u8] = b"12";

/// Tells one caller from another.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct CallerName {
    pub principal: String,
    /// A JWT's subject, or a certificate's first name.
    pub subject: Option<String>,
}

/// The last line that a call has written to the access log.
#[derive(Clone, Copy, PartialEq, Eq)]
enum LastLine {
    None,
    /// The line says what the call read or did.
    Activity,
    /// The line says how the call ended.
    Outcome,
}

/// The record of a call that is under way. Dropping it records the call's end.
pub struct CallRecord {
    recorder: Arc<Recorder>,
    method: String,
    address: Option<SocketAddr>,
    caller: Option<CallerName>,
    outcome: Outcome,
    began: Instant,
    /// Where the engine notes what the call reads. There is none if neither a span nor the access log needs it.
    audit: Option<Arc<AuditRecord>>,
    span: Option<CallSpan>,
    last_line: LastLine,
}

impl CallRecord {
    pub fn begin(recorder: &Arc<Recorder>, method: &str, address: Option<SocketAddr>, headers: &HeaderMap) -> Self {
        recorder.metrics.begin_call();
        let span = recorder.traces.as_ref().and_then(|traces| traces.begin_span(headers));
        let needs_audit = span.is_some() || recorder.has_access_log();
        Self {
            recorder: Arc::clone(recorder),
            method: method[..method.floor_char_boundary(LONGEST_METHOD)].to_owned(),
            address,
            caller: None,
            outcome: Outcome::Cancelled,
            began: Instant::now(),
            audit: needs_audit.then(Arc::default),
            span,
            last_line: LastLine::None,
        }
    }

    pub fn audit(&self) -> Option<Arc<AuditRecord>> {
        self.audit.clone()
    }

    pub fn note_caller(&mut self, caller: CallerName) {
        self.caller = Some(caller);
    }

    /// Notes a plain HTTP response, which is a success unless its headers name an error.
    pub fn note_http_response(&mut self) {
        self.outcome = Outcome::Ok;
    }

    pub fn note_failure(&mut self, kind: ErrorKind) {
        self.outcome = Outcome::Failed(kind);
    }

    /// Notes that the edge turned the call away.
    pub fn note_refusal(&mut self, kind: ErrorKind) {
        self.note_failure(kind);
        self.log_outcome();
        // A call that was not routed may name any method, and each would be a series of the metrics.
        self.method = UNKNOWN_METHOD.to_owned();
    }

    /// Notes the status in a response's headers or trailers, if they have one.
    pub fn note_status(&mut self, headers: &HeaderMap) {
        if let Some(kind) = status::kind_in(headers) {
            return self.note_failure(kind);
        }
        let Some(code) = headers.get("grpc-status") else { return };
        self.outcome = match code.as_bytes() {
            GRPC_OK => Outcome::Ok,
            GRPC_UNIMPLEMENTED => Outcome::Unimplemented,
            _ => Outcome::Malformed,
        };
        if self.outcome == Outcome::Unimplemented {
            self.method = UNKNOWN_METHOD.to_owned();
        }
    }

    /// Logs what the call has read or done since the last time. Call it before any row is sent, so that a crash
    /// cannot leave a read out of the log.
    pub fn log_activity(&mut self) {
        let Some(audit) = &self.audit else { return };
        let AuditEntry { reads, action } = audit.take();
        if reads.is_empty() && action.is_none() {
            return;
        }
        if let Some(span) = &mut self.span {
            span.note_reads(&reads);
        }
        self.write_line(&reads, action, None);
        self.last_line = LastLine::Activity;
    }

    fn log_outcome(&mut self) {
        self.write_line(&[], None, Some(self.outcome));
        self.last_line = LastLine::Outcome;
    }

    fn write_line(&self, reads: &[TableRead], action: Option<String>, outcome: Option<Outcome>) {
        if !self.recorder.has_access_log() {
            return;
        }
        let mut line = json!({
            "access": self.method,
            "time": Timestamp::now().to_string(),
            "principal": self.caller.as_ref().map(|caller| &caller.principal),
            "subject": self.caller.as_ref().and_then(|caller| caller.subject.as_ref()),
            "peer": self.address,
            "reads": (!reads.is_empty()).then(|| reads.iter().map(read_as_json).collect::<Vec<_>>()),
            "action": action,
            "outcome": outcome.map(Outcome::name),
        });
        if let Some(fields) = line.as_object_mut() {
            fields.retain(|_, value| !value.is_null());
        }
        self.recorder.write_access_line(&line);
    }

    /// A success gets no line of its own if the call already has one, or is a scrape of the metrics.
    fn needs_outcome_line(&self) -> bool {
        match self.last_line {
            LastLine::Outcome => false,
            LastLine::Activity => self.outcome != Outcome::Ok,
            LastLine::None => self.outcome != Outcome::Ok || self.method != "metrics",
        }
    }
}

fn read_as_json(read: &TableRead) -> Value {
    json!({"table": read.table, "from": read.first.to_string(), "to": read.last.to_string(), "instants": read.instants})
}

impl Drop for CallRecord {
    fn drop(&mut self) {
        self.log_activity();
        if self.needs_outcome_line() {
            self.log_outcome();
        }
        self.recorder.metrics.end_call(&self.method, self.outcome, self.began.elapsed());
        if let Some(span) = self.span.take() {
            span.end(&self.method, self.outcome, self.caller.as_ref().map(|caller| caller.principal.as_str()));
        }
    }
}

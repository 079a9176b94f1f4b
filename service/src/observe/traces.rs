//! One OpenTelemetry span for each call, sent as OTLP over HTTP.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use http::HeaderMap;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Value, json};
use snapflight_engine::read::TableRead;
use url::Url;

use crate::live::Http;

/// Spans beyond these are dropped while they wait to be sent.
const MOST_WAITING: usize = 8192;
const MOST_TABLES: usize = 32;
/// OTLP's numbers.
const SERVER_KIND: u8 = 2;
const ERROR_STATUS: u8 = 2;

pub struct Span {
    trace: u128,
    parent: Option<u64>,
    began: Timestamp,
    tables: BTreeSet<String>,
}

/// The trace, the parent and whether it is sampled, from a W3C `traceparent`.
fn parent(text: &str) -> Option<(u128, u64, bool)> {
    let [_, trace, span, flags] = text.split('-').take(4).collect::<Vec<_>>()[..] else { return None };
    let trace = u128::from_str_radix(trace, 16).ok().filter(|id| *id != 0 && trace.len() == 32)?;
    let span = u64::from_str_radix(span, 16).ok().filter(|id| *id != 0 && span.len() == 16)?;
    Some((trace, span, u8::from_str_radix(flags, 16).ok()? & 1 == 1))
}

fn attribute((key, value): (&str, &str)) -> Value {
    json!({"key": key, "value": {"stringValue": value}})
}

impl Span {
    /// `None` within a trace that its caller does not sample.
    pub fn begin(headers: &HeaderMap) -> Option<Self> {
        let given = headers.get("traceparent").and_then(|text| parent(text.to_str().ok()?));
        let (trace, parent) = given.map_or_else(|| (rand::random(), None), |(trace, span, _)| (trace, Some(span)));
        given.is_none_or(|(.., is_sampled)| is_sampled).then(|| Self {
            trace,
            parent,
            began: Timestamp::now(),
            tables: BTreeSet::new(),
        })
    }

    pub fn note(&mut self, seen: &[TableRead]) {
        self.tables
            .extend(seen.iter().take(MOST_TABLES.saturating_sub(self.tables.len())).map(|seen| seen.table.clone()));
    }

    pub fn end(self, method: &str, outcome: &str, principal: Option<&str>) -> Value {
        let tables = Vec::from_iter(self.tables).join(",");
        let attributes = [
            ("rpc.method", method),
            ("snapflight.outcome", outcome),
            ("snapflight.tables", &tables),
            ("enduser.id", principal.unwrap_or("")),
        ];
        json!({
            "traceId": format!("{:032x}", self.trace),
            "spanId": format!("{:016x}", rand::random::<u64>()),
            "parentSpanId": self.parent.map(|parent| format!("{parent:016x}")).unwrap_or_default(),
            "name": method,
            "kind": SERVER_KIND,
            "startTimeUnixNano": self.began.as_nanosecond().to_string(),
            "endTimeUnixNano": Timestamp::now().as_nanosecond().to_string(),
            "attributes": attributes.into_iter().filter(|(_, value)| !value.is_empty()).map(attribute).collect::<Vec<_>>(),
            "status": {"code": if outcome == "ok" { 0 } else { ERROR_STATUS }},
        })
    }
}

pub struct Traces {
    url: String,
    http: Http,
    waiting: Mutex<Vec<Value>>,
}

impl Traces {
    pub fn new(endpoint: &str) -> Result<Self> {
        let url = Url::parse(endpoint).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.context("otlp_endpoint is not a URL like http://collector:4318")?;
        let url = format!("{}/v1/traces", url.as_str().trim_end_matches('/').trim_end_matches("/v1/traces"));
        Ok(Self { url, http: Http::new()?, waiting: Mutex::default() })
    }

    pub fn add(&self, span: Value) {
        let mut waiting = self.waiting.lock();
        if waiting.len() < MOST_WAITING {
            waiting.push(span);
        }
    }

    /// Spans that cannot be sent are lost.
    pub async fn flush(&self) -> Result<()> {
        let spans = std::mem::take(&mut *self.waiting.lock());
        if spans.is_empty() {
            return Ok(());
        }
        let service = [("service.name", "snapflight"), ("service.version", env!("CARGO_PKG_VERSION"))].map(attribute);
        let scoped = json!([{"scope": {"name": "snapflight"}, "spans": spans}]);
        let body = json!({"resourceSpans": [{"resource": {"attributes": service}, "scopeSpans": scoped}]});
        let request =
            http::Request::post(&self.url).header("content-type", "application/json").body(body.to_string().into())?;
        let (status, _) = self.http.send(request).await.ok().context("the collector does not answer")?;
        ensure!(status.is_success(), "the collector answered {status}");
        Ok(())
    }
}

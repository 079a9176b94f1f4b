//! One OpenTelemetry span for each call, sent as OTLP/HTTP JSON.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context as _, Result};
use http::HeaderMap;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{Span as _, SpanKind, Status, Tracer, TracerProvider};
use opentelemetry::{Context, KeyValue};
use opentelemetry_http::HeaderExtractor;
use opentelemetry_otlp::{Protocol, RetryPolicy, WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::{
    BatchConfigBuilder, BatchSpanProcessor, Sampler, SdkTracer, SdkTracerProvider, Span, SpanData, SpanExporter,
};
use parking_lot::Mutex;
use snapflight_engine::request::TableRead;

use super::outcome::{Outcome, UNKNOWN_METHOD};
use crate::support::failure_log::FailureLog;
use crate::support::http_client;

/// Spans beyond these are dropped while they wait to be sent.
const MOST_WAITING: usize = 8192;
const SEND_INTERVAL: Duration = Duration::from_millis(500);
/// How long a server that stops waits for the collector to take its last spans.
const LONGEST_SHUTDOWN: Duration = Duration::from_secs(2);
/// A span names no more tables than this.
const MOST_TABLES: usize = 32;

/// Makes spans, and sends them from a thread of its own. Spans that cannot be sent are lost.
pub struct Traces {
    provider: SdkTracerProvider,
    tracer: SdkTracer,
}

impl Traces {
    /// `endpoint` is the collector's URL, with or without `/v1/traces`.
    pub fn new(endpoint: &str) -> Result<Self> {
        let batching =
            BatchConfigBuilder::default().with_max_queue_size(MOST_WAITING).with_scheduled_delay(SEND_INTERVAL).build();
        let processor = BatchSpanProcessor::builder(LoggingExporter::new(endpoint)?).with_batch_config(batching);
        let resource = Resource::builder_empty()
            .with_service_name("snapflight")
            .with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")));
        let provider = SdkTracerProvider::builder()
            .with_span_processor(processor.build())
            .with_sampler(Sampler::ParentBased(Box::new(Sampler::AlwaysOn)))
            .with_resource(resource.build())
            .build();
        Ok(Self { tracer: provider.tracer("snapflight"), provider })
    }

    /// Begins a span within the trace that a call's `traceparent` names, or within a new one. There is none if the
    /// caller does not sample its trace.
    pub(super) fn begin_span(&self, headers: &HeaderMap) -> Option<CallSpan> {
        let parent = TraceContextPropagator::new().extract_with_context(&Context::new(), &HeaderExtractor(headers));
        // The span gets its name at its end, when it is known whether the method exists.
        let builder = self.tracer.span_builder(UNKNOWN_METHOD).with_kind(SpanKind::Server);
        let span = builder.start_with_context(&self.tracer, &parent);
        span.is_recording().then(|| CallSpan { span: Box::new(span), tables: BTreeSet::new() })
    }

    /// Sends the spans that wait. No later span is sent.
    pub async fn shut_down(&self) {
        let provider = self.provider.clone();
        let sending = tokio::task::spawn_blocking(move || provider.shutdown_with_timeout(LONGEST_SHUTDOWN));
        tokio::time::timeout(LONGEST_SHUTDOWN, sending).await.ok();
    }
}

/// The span of a call that is under way.
pub struct CallSpan {
    /// The span is large, and is boxed so that calls without one stay small.
    span: Box<Span>,
    tables: BTreeSet<String>,
}

impl CallSpan {
    pub fn note_reads(&mut self, reads: &[TableRead]) {
        let room = MOST_TABLES.saturating_sub(self.tables.len());
        self.tables.extend(reads.iter().take(room).map(|read| read.table.clone()));
    }

    pub fn end(self, method: &str, outcome: Outcome, principal: Option<&str>) {
        let Self { mut span, tables } = self;
        let tables = Vec::from_iter(tables).join(",");
        let attributes = [
            ("rpc.method", method),
            ("snapflight.outcome", outcome.name()),
            ("snapflight.tables", &tables),
            ("enduser.id", principal.unwrap_or("")),
        ];
        for (key, value) in attributes {
            if !value.is_empty() {
                span.set_attribute(KeyValue::new(key, value.to_owned()));
            }
        }
        if outcome != Outcome::Ok {
            span.set_status(Status::error(""));
        }
        span.update_name(method.to_owned());
        span.end();
    }
}

/// The OTLP exporter, with its failures in the server's log.
#[derive(Debug)]
struct LoggingExporter {
    otlp: opentelemetry_otlp::SpanExporter,
    failures: Mutex<FailureLog>,
}

impl LoggingExporter {
    fn new(endpoint: &str) -> Result<Self> {
        let url = http_client::parse_url(endpoint).context("otlp_endpoint is not a URL like http://collector:4318")?;
        let collector = url.as_str().trim_end_matches('/').trim_end_matches("/v1/traces");
        let otlp = opentelemetry_otlp::SpanExporter::builder()
            .with_http()
            .with_protocol(Protocol::HttpJson)
            .with_endpoint(format!("{collector}/v1/traces"))
            .with_timeout(http_client::TIMEOUT)
            .with_retry_policy(RetryPolicy::disabled())
            .build()?;
        Ok(Self { otlp, failures: Mutex::new(FailureLog::new("sending traces")) })
    }
}

impl SpanExporter for LoggingExporter {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let outcome = self.otlp.export(batch).await;
        self.failures.lock().note(&outcome);
        outcome
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.otlp.set_resource(resource);
    }
}

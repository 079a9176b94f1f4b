//! The metrics, in the OpenMetrics text that Prometheus scrapes.

use std::sync::atomic::AtomicU64;
use std::time::Duration;

use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use snapflight_core::{Error, Instant, Result};
use snapflight_engine::health::{EngineMetrics, LogMetrics};

use super::outcome::{Outcome, UNKNOWN_METHOD};

/// Labels as (name, value). The values are our own words and sources' names, none of which needs escaping.
type Labels<const N: usize> = [(&'static str, String); N];
type GaugeBySource = Family<Labels<1>, Gauge<f64, AtomicU64>>;

/// The metrics that the service counts itself. The engine's are read at each scrape.
pub struct Metrics {
    requests: Family<Labels<2>, Counter>,
    latency: Family<Labels<1>, Histogram>,
    under_way: Gauge,
    pub task_failures: Counter,
    pub lost_lines: Counter,
}

/// Fifteen buckets, from half a millisecond to about three minutes.
fn latency_histogram() -> Histogram {
    Histogram::new(exponential_buckets(0.0005, 2.5, 15))
}

impl Default for Metrics {
    fn default() -> Self {
        Self {
            requests: Family::default(),
            latency: Family::new_with_constructor(latency_histogram as fn() -> Histogram),
            under_way: Gauge::default(),
            task_failures: Counter::default(),
            lost_lines: Counter::default(),
        }
    }
}

impl Metrics {
    pub fn begin_call(&self) {
        self.under_way.inc();
    }

    pub fn end_call(&self, method: &str, outcome: Outcome, took: Duration) {
        self.under_way.dec();
        let is_word = method.bytes().all(|byte| byte.is_ascii_alphabetic());
        let labels = [("method", method.to_owned())];
        // A call that its client gave up at once may name any method, so it cannot start a series.
        let is_known = is_word && (outcome != Outcome::Cancelled || self.latency.get(&labels).is_some());
        let [method] = if is_known { labels } else { [("method", UNKNOWN_METHOD.to_owned())] };
        self.requests.get_or_create(&[method.clone(), ("outcome", outcome.name().to_owned())]).inc();
        self.latency.get_or_create(&[method]).observe(took.as_secs_f64());
    }

    /// The answer to a scrape. While the server starts, it has no engine.
    pub fn text(&self, engine: Option<EngineMetrics>) -> Result<String> {
        let mut registry = Registry::with_prefix("snapflight");
        registry.register("requests", "Calls that have ended", self.requests.clone());
        registry.register(
            "request_duration_seconds",
            "From the start of a call to its last byte",
            self.latency.clone(),
        );
        registry.register("requests_under_way", "Calls that are running or queued", self.under_way.clone());
        registry.register("task_failures", "Graph runs that failed their last attempt", self.task_failures.clone());
        registry.register("access_log_lost_lines", "Lines that could not be written", self.lost_lines.clone());
        if let Some(engine) = engine {
            register_cache_and_storage(&mut registry, &engine);
            register_logs(&mut registry, &engine.logs);
        }
        let mut text = String::new();
        encode(&mut text, &registry).map_err(Error::internal)?;
        Ok(text)
    }
}

fn register_cache_and_storage(registry: &mut Registry, engine: &EngineMetrics) {
    let counters = [
        ("cache_hits", "Entries that were found in the cache", engine.cache.hits),
        ("cache_loads", "Entries that had to be loaded", engine.cache.loads),
        ("s3_requests", "Operations on S3, without their retries and further pages", engine.storage_operations),
        ("s3_failures", "Operations on S3 that failed for good", engine.storage_failures),
        ("s3_read_bytes", "Bytes read from S3", engine.storage_bytes_read),
    ];
    for (name, help, value) in counters {
        registry.register(name, help, ConstCounter::new(value));
    }
    let gauges = [
        ("cache_bytes", "What the cache holds", engine.cache.held),
        ("cache_hot_bytes", "What the hot tier holds of that", engine.cache.pinned),
        ("cache_capacity_bytes", "What the cache may hold", engine.cache.capacity),
    ];
    for (name, help, value) in gauges {
        registry.register(name, help, ConstGauge::new(value as i64));
    }
}

fn register_logs(registry: &mut Registry, logs: &[LogMetrics]) {
    let now = Instant::floor(jiff::Timestamp::now());
    let lags = GaugeBySource::default();
    let versions = GaugeBySource::default();
    let rejects = GaugeBySource::default();
    for log in logs {
        let labels = [("source", log.source.clone())];
        if let Some(watermark) = log.watermark {
            lags.get_or_create(&labels).set(now.0.saturating_sub(watermark.0) as f64 / 1e6);
        }
        versions.get_or_create(&labels).set(log.version.0 as f64);
        rejects.get_or_create(&labels).set(log.rejects as f64);
    }
    registry.register("lag_seconds", "From the watermark to now", lags);
    registry.register("log_version", "The last commit that this server knows", versions);
    registry.register("rejects", "Events that could not be read", rejects);
}

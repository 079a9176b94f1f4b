//! The metrics, in the OpenMetrics text that Prometheus scrapes.

use std::time::Duration;

use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use snapflight_core::{Error, Instant, Result};
use snapflight_engine::health::{EngineMetrics, LogMetrics};

/// Their values are our own words, and sources' names, none of which needs escaping.
type Labels<const N: usize> = [(&'static str, String); N];

pub struct Metrics {
    requests: Family<Labels<2>, Counter>,
    latency: Family<Labels<1>, Histogram>,
    pub under_way: Gauge,
    pub task_failures: Counter,
    pub lost_lines: Counter,
}

impl Default for Metrics {
    fn default() -> Self {
        let (requests, under_way, task_failures, lost_lines) = Default::default();
        let latency =
            Family::new_with_constructor((|| Histogram::new(exponential_buckets(0.0005, 2.5, 15))) as fn() -> _);
        Self { requests, latency, under_way, task_failures, lost_lines }
    }
}

fn add_engine(
    registry: &mut Registry,
    EngineMetrics { cache, logs, storage_operations, storage_failures, storage_bytes_read }: EngineMetrics,
) {
    let counters = [
        ("cache_hits", "Entries that were found in the cache", cache.hits),
        ("cache_loads", "Entries that had to be loaded", cache.loads),
        ("s3_requests", "Operations on S3, without their retries and further pages", storage_operations),
        ("s3_failures", "Operations on S3 that failed for good", storage_failures),
        ("s3_read_bytes", "Bytes read from S3", storage_bytes_read),
    ];
    counters.into_iter().for_each(|(name, help, value)| registry.register(name, help, ConstCounter::new(value)));
    let gauges = [
        ("cache_bytes", "What the cache holds", cache.held),
        ("cache_hot_bytes", "What the hot tier holds of that", cache.pinned),
        ("cache_capacity_bytes", "What the cache may hold", cache.capacity),
    ];
    gauges.into_iter().for_each(|(name, help, value)| registry.register(name, help, ConstGauge::new(value as i64)));
    let now = Instant::floor(jiff::Timestamp::now());
    let mut by_source = |name: &str, help: &str, value: &dyn Fn(&LogMetrics) -> Option<f64>| {
        let family = Family::<Labels<1>, Gauge<f64, std::sync::atomic::AtomicU64>>::default();
        for (log, value) in logs.iter().filter_map(|log| Some((log, value(log)?))) {
            family.get_or_create(&[("source", log.source.clone())]).set(value);
        }
        registry.register(name, help, family);
    };
    by_source("lag_seconds", "From the watermark to now", &|log| {
        Some(now.0.saturating_sub(log.watermark?.0) as f64 / 1e6)
    });
    by_source("log_version", "The last commit that this server knows", &|log| Some(log.version.0 as f64));
    by_source("rejects", "Events that could not be read", &|log| Some(log.rejects as f64));
}

impl Metrics {
    pub fn note(&self, method: &str, outcome: &str, took: Duration) {
        self.under_way.dec();
        // A call that its client gave up at once may name any method.
        let is_word = method.bytes().all(|byte| byte.is_ascii_alphabetic());
        let key = [("method", method.to_owned())];
        let is_known = is_word && (outcome != "cancelled" || self.latency.get(&key).is_some());
        let [method] = if is_known { key } else { [("method", "unknown".to_owned())] };
        self.requests.get_or_create(&[method.clone(), ("outcome", outcome.to_owned())]).inc();
        self.latency.get_or_create(&[method]).observe(took.as_secs_f64());
    }

    /// While the server starts there are no `figures`.
    pub fn text(&self, figures: Option<EngineMetrics>) -> Result<String> {
        let (mut registry, mut text) = (Registry::with_prefix("snapflight"), String::new());
        registry.register("requests", "Calls that have ended", self.requests.clone());
        registry.register(
            "request_duration_seconds",
            "From the start of a call to its last byte",
            self.latency.clone(),
        );
        registry.register("requests_under_way", "Calls that are running or queued", self.under_way.clone());
        registry.register("task_failures", "Graph runs that failed their last attempt", self.task_failures.clone());
        registry.register("access_log_lost_lines", "Lines that could not be written", self.lost_lines.clone());
        figures.into_iter().for_each(|figures| add_engine(&mut registry, figures));
        encode(&mut text, &registry).map(|()| text).map_err(Error::internal)
    }
}

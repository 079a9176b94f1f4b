//! A task as it is stored, and what its options mean.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};
use snapflight_core::instant::{DAY, HOUR, SECOND, parse_zone};
use snapflight_core::schedule::Schedule;
use snapflight_core::{Error, Instant, Result, TableName};
use snapflight_engine::managed::Document;

use super::lookup::object_key;
use super::warehouse::{MEMORY_PARTS, memory_parts};
use crate::syntax::options::Options;

/// The options that hold for a whole graph, so that only its root may have them.
pub const ROOT_OPTIONS: &[&str] = &[
    "SCHEDULE",
    "ALLOW_OVERLAPPING_EXECUTION",
    "TASK_AUTO_RETRY_ATTEMPTS",
    "SUSPEND_TASK_AFTER_NUM_FAILURES",
    "USER_TASK_MINIMUM_TRIGGER_INTERVAL_IN_SECONDS",
];
/// The options that any task may have.
pub const COMMON_OPTIONS: &[&str] = &[
    "WAREHOUSE",
    "USER_TASK_MANAGED_INITIAL_WAREHOUSE_SIZE",
    "SERVERLESS_TASK_MIN_STATEMENT_SIZE",
    "SERVERLESS_TASK_MAX_STATEMENT_SIZE",
    "TARGET_COMPLETION_INTERVAL",
    "USER_TASK_TIMEOUT_MS",
    "FINALIZE",
    "TIMEZONE",
    "ERROR_INTEGRATION",
    "SUCCESS_INTEGRATION",
    "LOG_LEVEL",
    "QUERY_TAG",
    "COMMENT",
];

const MILLISECOND: i64 = SECOND / 1000;
const DEFAULT_TIMEOUT: i64 = HOUR;
const MAX_TIMEOUT: i64 = 7 * DAY;
const MAX_TRIGGER_INTERVAL: i64 = 7 * DAY;
const MAX_RETRIES: u64 = 30;
const DEFAULT_FAILURE_LIMIT: u64 = 10;
const MAX_FAILURE_LIMIT: u64 = 1 << 30;

#[derive(Clone, Serialize, Deserialize)]
pub struct Task {
    pub name: TableName,
    /// The database of the bare names in its body and its condition.
    pub database: Option<String>,
    pub body: String,
    /// The text of its WHEN.
    pub condition: Option<String>,
    /// The keys of its parents.
    pub after: Vec<String>,
    /// The key of the root whose graph it finalizes.
    pub finalizes: Option<String>,
    pub options: Options,
    /// When it was resumed, or `None` while it is suspended.
    pub resumed: Option<Instant>,
    /// Whether the scheduler suspended it, after too many failures in a row.
    pub is_auto_suspended: bool,
    pub created: Instant,
}

impl Document for Task {
    const KIND: &'static str = "task";
}

/// A task's options, checked and with their defaults. Lengths of time are in microseconds.
pub struct TaskSettings {
    pub schedule: Option<Schedule>,
    /// The warehouse's name, in lower case.
    pub warehouse: Option<String>,
    /// How many parts of the shared memory a run with no warehouse may have.
    pub memory_parts: RangeInclusive<usize>,
    pub time_zone: Option<String>,
    pub timeout: i64,
    /// Whether a run of the graph may begin while the children of an earlier one still run.
    pub may_overlap: bool,
    pub retries: u32,
    /// The number of failed runs in a row that suspends the task. With zero, none does.
    pub failure_limit: u32,
    pub min_trigger_interval: Option<i64>,
}

impl Task {
    pub fn key(&self) -> String {
        object_key(&self.name)
    }

    pub fn is_root(&self) -> bool {
        self.after.is_empty() && !self.is_finalizer()
    }

    pub fn is_finalizer(&self) -> bool {
        self.finalizes.is_some()
    }

    pub fn is_resumed(&self) -> bool {
        self.resumed.is_some()
    }

    /// The keys of the tasks that it names in AFTER or FINALIZE.
    pub fn dependencies(&self) -> impl Iterator<Item = &str> {
        self.after.iter().chain(&self.finalizes).map(String::as_str)
    }

    pub fn settings(&self) -> Result<TaskSettings> {
        let options = &self.options;
        let timeout = match options.number("USER_TASK_TIMEOUT_MS", (MAX_TIMEOUT / MILLISECOND) as u64)? {
            None => DEFAULT_TIMEOUT,
            Some(0) => MAX_TIMEOUT,
            Some(millis) => millis as i64 * MILLISECOND,
        };
        let min_trigger_seconds =
            options.number("USER_TASK_MINIMUM_TRIGGER_INTERVAL_IN_SECONDS", (MAX_TRIGGER_INTERVAL / SECOND) as u64)?;
        let time_zone = options.text("TIMEZONE")?;
        if let Some(name) = time_zone {
            parse_zone(name)?;
        }
        let least_parts = memory_parts(options, "SERVERLESS_TASK_MIN_STATEMENT_SIZE")?.unwrap_or(1);
        let most_parts = memory_parts(options, "SERVERLESS_TASK_MAX_STATEMENT_SIZE")?.unwrap_or(MEMORY_PARTS);
        if least_parts > most_parts {
            return Err(Error::invalid(
                "SERVERLESS_TASK_MIN_STATEMENT_SIZE is above SERVERLESS_TASK_MAX_STATEMENT_SIZE",
            ));
        }
        Ok(TaskSettings {
            memory_parts: least_parts..=most_parts,
            schedule: options.text("SCHEDULE")?.map(Schedule::parse).transpose()?,
            warehouse: options.text("WAREHOUSE")?.map(str::to_lowercase),
            time_zone: time_zone.map(str::to_owned),
            timeout,
            may_overlap: options.is_on("ALLOW_OVERLAPPING_EXECUTION")?,
            retries: options.number("TASK_AUTO_RETRY_ATTEMPTS", MAX_RETRIES)?.unwrap_or(0) as u32,
            failure_limit: options
                .number("SUSPEND_TASK_AFTER_NUM_FAILURES", MAX_FAILURE_LIMIT)?
                .unwrap_or(DEFAULT_FAILURE_LIMIT) as u32,
            min_trigger_interval: min_trigger_seconds.map(|seconds| seconds as i64 * SECOND),
        })
    }
}

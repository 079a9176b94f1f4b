//! Task graphs with their last runs, built from two queries, as the command line and the status page show them.

use std::collections::BTreeMap;

use arrow::array::RecordBatch;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use snapflight_core::render::json_rows;
use snapflight_core::{Error, Instant, Result};

/// The query whose answer is the first argument of [`nodes`].
pub const TASKS_SQL: &str = "show tasks";
/// The query whose answer is the second argument of [`nodes`].
pub const HISTORY_SQL: &str = "select * except (query_text) from information_schema.task_history";

/// Tasks by their qualified names in lower case.
pub type Nodes = BTreeMap<String, Node>;

/// One task of a graph.
pub struct Node {
    pub name: String,
    /// The task's state and what starts it, in words.
    pub description: String,
    pub is_root: bool,
    /// The keys of the task's children, and then that of its finalizer.
    pub dependents: Vec<String>,
    /// The task's runs, newest first.
    pub runs: Vec<Run>,
}

/// One run of a task, as a line of text.
pub struct Run {
    pub text: String,
    pub has_failed: bool,
}

/// A row of [`TASKS_SQL`].
#[derive(Deserialize)]
struct TaskRow {
    name: String,
    database_name: String,
    state: String,
    schedule: Option<String>,
    /// A JSON list of qualified names.
    predecessors: String,
    finalizes: Option<String>,
    condition: Option<String>,
    last_suspended_reason: Option<String>,
}

impl TaskRow {
    fn description(&self) -> String {
        let state = if self.last_suspended_reason.is_some() { "suspended after failures" } else { &self.state };
        let mut parts = vec![state.to_owned()];
        if self.finalizes.is_some() {
            parts.push("finalizer".to_owned());
        }
        if let Some(schedule) = &self.schedule {
            parts.push(format!("schedule {schedule}"));
        }
        if let Some(condition) = &self.condition {
            let words: Vec<&str> = condition.split_whitespace().collect();
            parts.push(format!("when {}", words.join(" ")));
        }
        parts.join(", ")
    }

    /// The task's predecessors, and the root that it finalizes.
    fn parents(&self) -> Result<Vec<String>> {
        let mut parents: Vec<String> = serde_json::from_str(&self.predecessors).map_err(Error::internal)?;
        parents.extend(self.finalizes.clone());
        Ok(parents)
    }
}

/// A row of [`HISTORY_SQL`].
#[derive(Deserialize)]
struct HistoryRow {
    name: String,
    database_name: String,
    state: String,
    attempt_number: u32,
    scheduled_time: String,
    query_start_time: Option<String>,
    completed_time: Option<String>,
    error_message: Option<String>,
}

impl HistoryRow {
    fn seconds_taken(&self) -> Option<f64> {
        let started = Instant::parse(self.query_start_time.as_ref()?, &jiff::tz::TimeZone::UTC).ok()?;
        let completed = Instant::parse(self.completed_time.as_ref()?, &jiff::tz::TimeZone::UTC).ok()?;
        Some((completed.0 - started.0) as f64 / 1e6)
    }

    fn to_run(&self) -> Run {
        let in_whole_seconds = self.scheduled_time.get(.."2025-10-21T09:00:00".len()).unwrap_or(&self.scheduled_time);
        let mut parts = vec![format!("{in_whole_seconds}Z"), self.state.clone()];
        if let Some(seconds) = self.seconds_taken() {
            parts.push(format!("{seconds:.2}s"));
        }
        if self.attempt_number > 1 {
            parts.push(format!("attempt {}", self.attempt_number));
        }
        parts.extend(self.error_message.clone());
        Run { text: parts.join("  "), has_failed: self.state.starts_with("FAILED") }
    }
}

fn rows<T: DeserializeOwned>(batch: &RecordBatch) -> Result<Vec<T>> {
    let names = batch.schema_ref().fields().iter().map(|field| field.name().as_str());
    let rows = json_rows(names, batch.columns(), batch.num_rows())?;
    rows.iter().map(|row| serde_json::from_str(row).map_err(Error::internal)).collect()
}

/// Joins the answers of [`TASKS_SQL`] and [`HISTORY_SQL`].
pub fn nodes(tasks: &RecordBatch, history: &RecordBatch) -> Result<Nodes> {
    let mut tasks = rows::<TaskRow>(tasks)?;
    // Finalizers go last, so that each comes after its root's children.
    tasks.sort_by_key(|task| task.finalizes.is_some());
    let mut nodes = Nodes::new();
    let mut dependents: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for task in tasks {
        let name = format!("{}.{}", task.database_name, task.name);
        let key = name.to_lowercase();
        let parents = task.parents()?;
        let is_root = parents.is_empty();
        for parent in parents {
            dependents.entry(parent).or_default().push(key.clone());
        }
        let description = task.description();
        nodes.insert(key, Node { name, description, is_root, dependents: Vec::new(), runs: Vec::new() });
    }
    for (key, node) in &mut nodes {
        node.dependents = dependents.remove(key).unwrap_or_default();
    }
    for row in rows::<HistoryRow>(history)? {
        if let Some(node) = nodes.get_mut(&format!("{}.{}", row.database_name, row.name).to_lowercase()) {
            node.runs.push(row.to_run());
        }
    }
    Ok(nodes)
}

//! The status page. It has no script, and changes nothing.

use std::collections::HashSet;
use std::time::Duration;

use arrow::array::RecordBatch;
use futures::TryStreamExt;
use indicatif::{HumanBytes, HumanDuration};
use maud::{DOCTYPE, Markup, PreEscaped, html};
use snapflight_core::access::Right;
use snapflight_core::{Instant, Result};
use snapflight_engine::HotStatus;
use snapflight_engine::read::{self, CoverageRange, Session, Table, TableSummary};
use snapflight_engine::request::{Headers, Operation, Request, SqlRequest};

use crate::api::Api;
use crate::protocol::task_graphs::{self, HISTORY_SQL, Nodes, TASKS_SQL};

const MOST_TABLES: usize = 200;
const RUNS_SHOWN: usize = 3;

/// An instant in whole seconds of UTC, such as `2025-10-21 09:00:00`.
fn to_seconds(instant: Instant) -> String {
    instant.to_string().chars().take(19).collect::<String>().replace('T', " ")
}

/// The time that the timelines of all tables span.
#[derive(Clone, Copy)]
struct Axis {
    first: Instant,
    last: Instant,
}

impl Axis {
    fn spanning(rows: &[TableRow]) -> Option<Self> {
        let ranges = rows.iter().flat_map(|row| &row.coverage);
        let first = ranges.clone().map(|range| range.from).min()?;
        let last = ranges.map(|range| range.to).max()?;
        Some(Self { first, last })
    }

    fn percent(self, at: Instant) -> f64 {
        100.0 * (at.0 as f64 - self.first.0 as f64) / (self.last.0 as f64 - self.first.0 as f64).max(1.0)
    }
}

/// What the page shows of one table.
struct TableRow {
    summary: TableSummary,
    coverage: Vec<CoverageRange>,
    is_managed: bool,
}

impl TableRow {
    fn new(session: &Session, table: &Table) -> Self {
        let is_managed = table.managed_definition().is_some();
        Self { summary: TableSummary::of(session, table), coverage: read::coverage(session, table), is_managed }
    }

    fn lag(&self, now: Instant) -> String {
        let Some(watermark) = self.summary.watermark else { return "no changes".to_owned() };
        if self.is_managed {
            return "managed".to_owned();
        }
        let micros = now.0.saturating_sub(watermark.0).max(0);
        HumanDuration(Duration::from_micros(micros as u64)).to_string()
    }

    fn hot_bytes(&self, hot: &HotStatus) -> u64 {
        hot.held.iter().filter(|held| held.table == self.summary.table).map(|held| held.bytes).sum()
    }
}

/// The CSS class of a coverage range, which is also the word for it.
fn state_of(range: &CoverageRange) -> &'static str {
    if !range.servable {
        "gap"
    } else if range.reasons.is_empty() {
        "complete"
    } else {
        "incomplete"
    }
}

fn timeline(ranges: &[CoverageRange], axis: Axis) -> Markup {
    html! {
        div.timeline {
            @for range in ranges {
                @let state = state_of(range);
                @let reasons = range.reasons.join("; ");
                @let label = format!("{} to {}: {state}. {reasons}", to_seconds(range.from), to_seconds(range.to));
                @let left = axis.percent(range.from);
                @let style = format!("left:{left:.2}%;width:{:.2}%", axis.percent(range.to) - left);
                span class=(state) role="img" aria-label=(label) title=(label) style=(style) {}
            }
        }
    }
}

/// How far later bases have confirmed the table, and what its latest state assumes.
fn trust(summary: &TableSummary) -> Markup {
    html! {
        @match summary.verified_until {
            Some(until) => { "up to " (to_seconds(until)) }
            None => { span.quiet { "not yet" } }
        }
        @if summary.differences > 0 { div.problem { (summary.differences) " rows differed" } }
        @if !summary.assumes.is_empty() {
            details.quiet {
                summary { "Assumes " (summary.assumes.len()) }
                ul { @for assumption in &summary.assumes { li { (assumption) } } }
            }
        }
    }
}

fn tables(session: &Session, name_filter: &str, hot: &HotStatus) -> Markup {
    let now = session.clock().now();
    let mut matching = session.tables();
    matching.retain(|table| table.label.to_lowercase().contains(&name_filter.to_lowercase()));
    let rows: Vec<_> = matching.iter().take(MOST_TABLES).map(|table| TableRow::new(session, table)).collect();
    let axis = Axis::spanning(&rows);
    html! {
        form {
            input type="search" name="table" value=(name_filter) aria-label="Table" placeholder="Part of a name";
            " " button { "Filter" }
        }
        p.key.quiet {
            @if let Some(axis) = axis { "From " (to_seconds(axis.first)) " to " (to_seconds(axis.last)) " UTC." }
            span.complete {} "complete" span.incomplete {} "incomplete" span.gap {} "not served"
        }
        table #tables {
            thead { tr { th { "Table" } th { "Coverage" } th { "Lag" } th { "Exports" } th { "Hot" } th { "Verified" } } }
            tbody {
                @for row in &rows {
                    @let hot_bytes = row.hot_bytes(hot);
                    tr {
                        th scope="row" { (row.summary.table) }
                        td.coverage {
                            @if let Some(axis) = axis { (timeline(&row.coverage, axis)) }
                            @for problem in &row.summary.problems { div.problem { (problem) } }
                        }
                        td.number { (row.lag(now)) }
                        td.number { (row.summary.exports) }
                        td.number { @if hot_bytes > 0 { (HumanBytes(hot_bytes)) } }
                        td { @if !row.is_managed { (trust(&row.summary)) } }
                    }
                }
            }
        }
        @if matching.len() > MOST_TABLES { p { "These are the first " (MOST_TABLES) " of " (matching.len()) " tables." } }
        @if matching.is_empty() { p { "There are no such tables." } }
    }
}

fn hot_tier(hot: &HotStatus) -> Markup {
    html! {
        p {
            meter value=(hot.cached_bytes) max=(hot.capacity_bytes.max(1)) aria-label="Cache" {}
            " The cache holds " (HumanBytes(hot.cached_bytes)) " of " (HumanBytes(hot.capacity_bytes))
            ", of which " (HumanBytes(hot.hot_bytes)) " is hot."
        }
        ul #hot {
            @for held in &hot.held { li { (held.table) ", export " (held.export) ": " (HumanBytes(held.bytes)) } }
            @for problem in &hot.problems { li.problem { (problem) } }
        }
    }
}

/// A task with all that depend on it. One that has several parents is shown in full only under the first.
fn task<'a>(nodes: &'a Nodes, key: &'a str, seen: &mut HashSet<&'a str>) -> Markup {
    let Some(node) = nodes.get(key) else { return html! {} };
    if !seen.insert(key) {
        return html! { li.quiet { (node.name) " (see above)" } };
    }
    html! {
        li {
            b { (node.name) } " " span.quiet { (node.description) }
            @for run in node.runs.iter().take(RUNS_SHOWN) { div.failed[run.has_failed] { (run.text) } }
            ul { @for dependent in &node.dependents { (task(nodes, dependent, seen)) } }
        }
    }
}

/// The whole answer to a query, as one batch.
async fn query(api: &Api, sql: &str, headers: &Headers) -> Result<RecordBatch> {
    let request = Request::from(Operation::Sql(SqlRequest::new(sql)));
    let answer = api.answer(&request, headers).await?.answer;
    let batches: Vec<RecordBatch> = answer.batches.try_collect().await?;
    Ok(arrow::compute::concat_batches(&answer.schema, &batches)?)
}

/// The page as HTML, with only the tables whose names hold `name_filter`.
pub async fn render(api: &Api, headers: &Headers, name_filter: &str) -> Result<String> {
    headers.access.require(Right::Admin, "see the status page")?;
    let session = api.plain_session(headers).await?;
    let hot = api.engine.hot_tier().status(&session).await?;
    let tasks = query(api, TASKS_SQL, headers).await?;
    let history = query(api, HISTORY_SQL, headers).await?;
    let nodes = task_graphs::nodes(&tasks, &history)?;
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "snapflight" }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                h1 { "snapflight " small { (env!("CARGO_PKG_VERSION")) ", at " (to_seconds(api.engine.clock().now())) " UTC" } }
                @for problem in session.problems() { p.problem { (problem) } }
                h2 { "Tables" }
                (tables(&session, name_filter, &hot))
                h2 { "Hot tier" }
                (hot_tier(&hot))
                h2 { "Tasks" }
                @for (root, _) in nodes.iter().filter(|(_, node)| node.is_root) { ul.graph { (task(&nodes, root, &mut HashSet::new())) } }
                @if nodes.is_empty() { p { "There are no tasks." } }
            }
        }
    };
    Ok(page.into_string())
}

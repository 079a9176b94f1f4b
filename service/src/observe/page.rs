//! The status page. It has no script, and changes nothing.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use arrow::array::RecordBatch;
use futures::TryStreamExt;
use indicatif::{HumanBytes, HumanDuration};
use maud::{DOCTYPE, Markup, PreEscaped, html};
use snapflight_core::{Instant, Result};
use snapflight_engine::HotStatus;
use snapflight_engine::read::{CoverageRange, Session, Table};
use snapflight_engine::request::{Headers, Request};

use crate::api::Api;
use crate::api::graphs::{self, Node};

const MOST_TABLES: usize = 200;
const RUNS_SHOWN: usize = 3;

fn shown(instant: Instant) -> String {
    instant.to_string().chars().take(19).collect::<String>().replace('T', " ")
}

fn timeline(stretches: &[CoverageRange], (first, last): (Instant, Instant)) -> Markup {
    let percent = |at: Instant| 100.0 * (at.0 as f64 - first.0 as f64) / (last.0 as f64 - first.0 as f64).max(1.0);
    html! {
        div.timeline {
            @for stretch in stretches {
                @let state = if !stretch.servable { "gap" } else if stretch.reasons.is_empty() { "complete" } else { "incomplete" };
                @let about = format!("{} to {}: {state}. {}", shown(stretch.from), shown(stretch.to), stretch.reasons.join("; "));
                @let (left, right) = (percent(stretch.from), percent(stretch.to));
                span class=(state) role="img" aria-label=(about) title=(about) style=(format!("left:{left:.2}%;width:{:.2}%", right - left)) {}
            }
        }
    }
}

fn tables(session: &Session, wanted: &str, hot: &HotStatus) -> Markup {
    let (now, mut all) = (session.engine().clock().now(), session.tables());
    all.retain(|table| table.label.to_lowercase().contains(&wanted.to_lowercase()));
    let rows: Vec<_> =
        all.iter().take(MOST_TABLES).map(|table| (table, session.summary(table), session.coverage(table))).collect();
    let stretches = || rows.iter().flat_map(|(.., stretches)| stretches);
    let range = stretches().map(|stretch| stretch.from).min().zip(stretches().map(|stretch| stretch.to).max());
    let lag = |table: &Table, watermark: Option<Instant>| match watermark {
        Some(_) if table.managed_definition().is_some() => "managed".to_owned(),
        Some(watermark) => {
            HumanDuration(Duration::from_micros(now.0.saturating_sub(watermark.0).max(0) as u64)).to_string()
        }
        None => "no changes".to_owned(),
    };
    html! {
        form { input type="search" name="table" value=(wanted) aria-label="Table" placeholder="Part of a name"; " " button { "Filter" } }
        p.key.quiet {
            @if let Some((first, last)) = range { "From " (shown(first)) " to " (shown(last)) " UTC." }
            span.complete {} "complete" span.incomplete {} "incomplete" span.gap {} "not served"
        }
        table #tables {
            thead { tr { th { "Table" } th { "Coverage" } th { "Lag" } th { "Exports" } th { "Hot" } } }
            tbody {
                @for (table, summary, stretches) in &rows {
                    @let held: u64 = hot.held.iter().filter(|held| held.table == summary.table).map(|held| held.bytes).sum();
                    tr {
                        th scope="row" { (summary.table) }
                        td.coverage {
                            @if let Some(range) = range { (timeline(stretches, range)) }
                            @for problem in &summary.problems { div.problem { (problem) } }
                        }
                        td.number { (lag(table, summary.watermark)) }
                        td.number { (summary.exports) }
                        td.number { @if held > 0 { (HumanBytes(held)) } }
                    }
                }
            }
        }
        @if all.len() > MOST_TABLES { p { "These are the first " (MOST_TABLES) " of " (all.len()) " tables." } }
        @if all.is_empty() { p { "There are no such tables." } }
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

fn task<'a>(nodes: &'a BTreeMap<String, Node>, key: &'a str, seen: &mut HashSet<&'a str>) -> Markup {
    let Some(node) = nodes.get(key) else { return html! {} };
    if !seen.insert(key) {
        return html! { li.quiet { (node.name) " (see above)" } };
    }
    html! {
        li {
            b { (node.name) } " " span.quiet { (node.about) }
            @for run in node.runs.iter().take(RUNS_SHOWN) { div.failed[run.has_failed] { (run.text) } }
            ul { @for dependent in &node.dependents { (task(nodes, dependent, seen)) } }
        }
    }
}

async fn whole(api: &Api, request: &Request, headers: &Headers) -> Result<RecordBatch> {
    let answer = api.answer(request, headers).await?.1;
    Ok(arrow::compute::concat_batches(&answer.schema, &answer.batches.try_collect::<Vec<_>>().await?)?)
}

/// `wanted` is text that the tables' names must hold.
pub async fn render(api: &Api, headers: &Headers, wanted: &str) -> Result<String> {
    headers.access.require(snapflight_core::access::Right::Admin, "see the status page")?;
    let (session, [tasks, history]) = (api.session(&Request::default(), headers).await?, graphs::requests());
    let hot = api.engine.hot_status(&session).await?;
    let nodes = graphs::nodes(&whole(api, &tasks, headers).await?, &whole(api, &history, headers).await?)?;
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
                h1 { "snapflight " small { (env!("CARGO_PKG_VERSION")) ", at " (shown(api.engine.clock().now())) " UTC" } }
                @for problem in session.problems() { p.problem { (problem) } }
                h2 { "Tables" }
                (tables(&session, wanted, &hot))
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

//! Holds the lists in `docs/functions.md` to the code. With `SNAPFLIGHT_WRITE_DOCS=1` the test rewrites them.

use std::fs;

use datafusion::execution::SessionStateDefaults;

use super::aggregates::planning;
use super::library::index::{self, TOPICS};
use super::usage::Usage;
use super::{built_ins, forms};
use crate::types::Dialect;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../../docs/functions.md");
const MARKER: &str = "<!-- What follows is generated: SNAPFLIGHT_WRITE_DOCS=1 cargo test manual -->\n";

fn row(title: &str, usages: impl IntoIterator<Item = Usage>) -> String {
    let entry = |usage: Usage| {
        let others: Vec<String> = usage.names().skip(1).map(|name| format!("`{name}`")).collect();
        let others = if others.is_empty() { String::new() } else { format!(" (also {})", others.join(", ")) };
        format!("`{}({})`{others}", usage.name(), usage.parameters())
    };
    format!("| {title} | {} |\n", usages.into_iter().map(entry).collect::<Vec<_>>().join(", "))
}

fn row_of_names(title: &str, names: &[&str]) -> String {
    format!("| {title} | `{}` |\n", names.join("`, `"))
}

fn section(title: &str, rows: impl IntoIterator<Item = String>) -> String {
    format!("\n## {title}\n\n| Topic | Functions |\n|---|---|\n{}", rows.into_iter().collect::<String>())
}

fn topics(dialect: Dialect) -> impl Iterator<Item = String> {
    TOPICS.iter().filter(move |topic| topic.dialect == dialect).filter_map(|topic| {
        Some(row(topic.title?, topic.tables.iter().copied().flatten().map(|definition| definition.usage)))
    })
}

fn lists() -> String {
    let usages = |lines: &'static [&'static str]| lines.iter().copied().map(Usage);
    let shared = [
        row("The clock, and adding time", usages(forms::dates::USAGES)),
        row("Conditions and others", usages(forms::named_calls::USAGES)),
        row("Aggregates", planning::USAGES.iter().copied()),
    ];
    let from_datafusion = [
        row_of_names("As in MySQL or Snowflake", built_ins::SAME_MEANING),
        row_of_names("As in Snowflake, on managed tables", built_ins::SNOWFLAKES_MEANING),
        row_of_names("Aggregates", built_ins::AGGREGATES),
        row_of_names("Window functions", built_ins::WINDOW_FUNCTIONS),
        row_of_names("Its own", built_ins::OWN),
    ];
    [
        section("MySQL's functions", topics(Dialect::MySql)),
        section(
            "Snowflake's functions",
            topics(Dialect::Snowflake).chain([row("Casts", usages(forms::casts::USAGES))]),
        ),
        section("From both", shared),
        section("DataFusion's functions", from_datafusion),
    ]
    .concat()
}

#[test]
fn the_manual_lists_every_function() {
    let page = fs::read_to_string(PAGE).unwrap();
    let (written, generated) = page.split_once(MARKER).unwrap();
    if std::env::var_os("SNAPFLIGHT_WRITE_DOCS").is_some() {
        fs::write(PAGE, [written, MARKER, &lists()].concat()).unwrap();
    } else {
        assert_eq!(generated, lists(), "run this test with SNAPFLIGHT_WRITE_DOCS=1");
    }
}

/// A new release of DataFusion may bring functions, each of which needs a decision.
#[test]
fn each_of_datafusions_functions_is_offered_or_has_one_of_ours_in_its_place() {
    let mut names = Vec::new();
    for function in SessionStateDefaults::default_scalar_functions() {
        names.extend(function.aliases().iter().cloned().chain([function.name().to_owned()]));
    }
    for function in SessionStateDefaults::default_aggregate_functions() {
        names.extend(function.aliases().iter().cloned().chain([function.name().to_owned()]));
    }
    let rewritten = [forms::dates::USAGES, forms::named_calls::USAGES].concat();
    names.retain(|name| {
        !built_ins::has(name)
            && index::named(name, Dialect::MySql).next().is_none()
            && planning::usage_of(name).is_none()
            && !rewritten.iter().any(|line| Usage(line).names().any(|own| own == name))
    });
    assert_eq!(names, Vec::<String>::new());
}

//! The date functions that read the clock, or take an `INTERVAL` or a unit as a bare word.

use datafusion::sql::sqlparser::ast::{DateTimeField, Expr, Function};
use snapflight_core::Instant;

use crate::functions::library::dates::intervals::Unit;
use crate::functions::library::snowflake::dates::unit_name;
use crate::syntax::expressions::{arguments, call, number, text, timestamp};
use crate::syntax::walk::copy;
use crate::types::Dialect;

pub const ADD: &str = "add_interval";
pub const SUBTRACT: &str = "subtract_interval";

/// The functions that only this file knows, as the manual lists them.
pub const USAGES: &[&str] = &[
    "now|current_timestamp|localtime|localtimestamp|sysdate([digits])",
    "curdate|current_date|today()",
    "curtime|current_time([digits])",
    "utc_timestamp([digits])",
    "utc_date()",
    "utc_time([digits])",
    "unix_timestamp()",
    "date_add|adddate(date, interval)",
    "date_sub|subdate(date, interval)",
    "timestampadd|dateadd|timeadd(unit, count, date)",
];

/// What a call stands for, if it is one of these. `name` is in lower case.
pub fn replacement(name: &str, arguments: &[&Expr], dialect: Dialect, now: Instant) -> Option<Expr> {
    // Snowflake's clock keeps its fraction, and MySQL's as many digits as are asked for.
    let clock = |function: &str| match dialect {
        Dialect::Snowflake => timestamp(now),
        Dialect::MySql => {
            call(function, [number(now.0)].into_iter().chain(arguments.iter().copied().map(copy)).collect())
        }
    };
    Some(match (name, arguments) {
        ("now" | "current_timestamp" | "localtime" | "localtimestamp" | "sysdate", [] | [_]) => clock("clock_at"),
        ("curdate" | "current_date" | "today", []) => call("date", vec![clock("clock_at")]),
        ("curtime" | "current_time", [] | [_]) => call("time", vec![clock("clock_at")]),
        ("utc_timestamp", [] | [_]) => clock("utc_clock_at"),
        ("utc_date", []) => call("date", vec![call("utc_clock_at", vec![number(now.0)])]),
        ("utc_time", [] | [_]) => call("time", vec![clock("utc_clock_at")]),
        ("unix_timestamp", []) => call("seconds_at", vec![number(now.0)]),
        ("date_add" | "adddate", [date, amount]) => sum_or_days(ADD, date, amount),
        ("date_sub" | "subdate", [date, amount]) => sum_or_days(SUBTRACT, date, amount),
        ("timestampadd" | "dateadd" | "timeadd", [unit, count, date]) => {
            call(ADD, vec![copy(date), copy(count), text(&unit_word(unit))])
        }
        ("timestampdiff" | "datediff" | "timediff", [unit, from, to]) => {
            call(name, vec![text(&unit_word(unit)), copy(from), copy(to)])
        }
        ("date_part" | "datepart", [unit, date]) => part(&unit_word(unit), date),
        ("date_trunc" | "datetrunc", [unit, date]) => {
            let unit = unit_word(unit);
            call(if Unit::named(&unit).is_some() { "date_trunc" } else { "$date_trunc" }, vec![text(&unit), copy(date)])
        }
        _ => return None,
    })
}

/// What `now()` stands for in a query that reads no table. A program asks that in order to travel back to the instant
/// later, and MySQL's whole second would lie before what it has just written.
pub fn exact_clock(name: &str, function: &Function, now: Instant) -> Option<Expr> {
    let is_clock = matches!(name, "now" | "current_timestamp" | "localtimestamp" | "sysdate");
    (is_clock && arguments(function).is_empty()).then(|| call("exact_clock_at", vec![number(now.0)]))
}

/// A unit that was given as a word or a string, by the name that functions know it by.
fn unit_word(unit: &impl ToString) -> String {
    let spelling = unit.to_string().trim_matches('\'').to_ascii_lowercase();
    let spelling = spelling.strip_prefix("sql_tsi_").unwrap_or(&spelling);
    unit_name(spelling).unwrap_or(spelling).to_owned()
}

/// The call of [`ADD`] or [`SUBTRACT`], if `interval` has the form `INTERVAL amount unit`.
pub fn sum(function: &str, date: &Expr, interval: &Expr) -> Option<Expr> {
    let Expr::Interval(interval) = interval else { return None };
    if interval.last_field.is_some() || matches!(date, Expr::Interval(_)) {
        return None;
    }
    Some(call(function, vec![copy(date), copy(&interval.value), text(&unit_word(interval.leading_field.as_ref()?))]))
}

fn sum_or_days(function: &str, date: &Expr, amount: &Expr) -> Expr {
    sum(function, date, amount).unwrap_or_else(|| call(function, vec![copy(date), copy(amount), text("day")]))
}

/// What `EXTRACT(field FROM value)` stands for.
pub fn extraction(field: &DateTimeField, value: &Expr, dialect: Dialect) -> Expr {
    let unit = unit_word(field);
    let is_mysqls = Unit::named(&unit).is_some() && unit != "millisecond";
    if is_mysqls && (dialect == Dialect::MySql || unit.contains('_')) {
        return call("extract_unit", vec![copy(value), text(&unit)]);
    }
    part(&unit, value)
}

fn part(unit: &str, value: &Expr) -> Expr {
    let is_snowflakes = unit_name(unit).is_some() && !matches!(unit, "millisecond" | "microsecond");
    call(if is_snowflakes { "date_part" } else { "$date_part" }, vec![text(unit), copy(value)])
}

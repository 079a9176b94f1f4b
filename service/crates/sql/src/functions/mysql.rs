//! MySQL's functions and date arithmetic, in terms of functions that are registered with DataFusion.

use datafusion::sql::sqlparser::ast::{BinaryOperator, DataType, Expr, UnaryOperator};
use snapflight_core::Instant;

use crate::syntax::expressions::{binary, boolean, call, cast, text, timestamp};
use crate::syntax::walk::copy;

/// Whether an amount of time is added or subtracted.
#[derive(Clone, Copy)]
pub enum Direction {
    Forward,
    Back,
}

/// What a call stands for, if it is not to reach DataFusion as it is. `name` is in lower case.
pub fn function(name: &str, arguments: &[&Expr], now: Instant) -> Option<Expr> {
    Some(match (name, arguments) {
        ("now" | "current_timestamp" | "localtime" | "localtimestamp" | "sysdate" | "utc_timestamp", [] | [_]) => {
            timestamp(now)
        }
        ("curdate" | "current_date" | "utc_date" | "today", []) => call("date", vec![timestamp(now)]),
        ("curtime" | "current_time" | "utc_time", [] | [_]) => call("time", vec![timestamp(now)]),
        ("unix_timestamp", []) => call("unix_timestamp", vec![timestamp(now)]),
        ("from_unixtime", [seconds, format]) => {
            call("date_format", vec![call("from_unixtime", vec![copy(seconds)]), copy(format)])
        }
        ("date_add" | "adddate", [date, amount]) => add_interval_or_days(date, amount, Direction::Forward),
        ("date_sub" | "subdate", [date, amount]) => add_interval_or_days(date, amount, Direction::Back),
        ("timestampadd" | "dateadd", [unit, amount, date]) => {
            add_units(date, amount, &unit_name(unit), Direction::Forward)
        }
        ("timestampdiff", [unit, from, to]) => {
            call("timestampdiff", vec![text(&unit_name(unit)), copy(from), copy(to)])
        }
        ("if" | "iff", [condition, if_true, if_false]) => {
            let null_unless_true = call("nullif", vec![cast(copy(condition), DataType::Boolean), boolean(false)]);
            call("nvl2", vec![null_unless_true, copy(if_true), copy(if_false)])
        }
        ("length", [value]) => call("octet_length", vec![copy(value)]),
        // Unlike DataFusion's, MySQL's is null if any part is.
        ("concat", parts) => {
            let texts = parts.iter().map(|part| cast(copy(part), DataType::Text));
            texts.reduce(|left, right| binary(left, BinaryOperator::StringConcat, right))?
        }
        _ => return None,
    })
}

/// What `left DIV right` stands for.
pub fn integer_division(left: &Expr, right: &Expr) -> Expr {
    let quotient = binary(copy(left), BinaryOperator::Divide, copy(right));
    cast(call("trunc", vec![quotient]), DataType::BigInt(None))
}

/// A unit of time that was given as a word or a string, in the singular and in lower case.
pub fn unit_name(unit: &Expr) -> String {
    unit.to_string().trim_matches('\'').trim_end_matches(['s', 'S']).to_ascii_lowercase()
}

/// What `date + interval` or `date - interval` stands for, if `interval` has the form `INTERVAL amount unit`.
pub fn add_interval(date: &Expr, interval: &Expr, direction: Direction) -> Option<Expr> {
    let Expr::Interval(interval) = interval else { return None };
    if interval.last_field.is_some() {
        return None;
    }
    let unit = interval.leading_field.as_ref()?.to_string().to_ascii_lowercase();
    Some(add_units(date, &interval.value, unit.trim_end_matches('s'), direction))
}

fn add_interval_or_days(date: &Expr, amount: &Expr, direction: Direction) -> Expr {
    add_interval(date, amount, direction).unwrap_or_else(|| add_units(date, amount, "day", direction))
}

fn add_units(date: &Expr, amount: &Expr, unit: &str, direction: Direction) -> Expr {
    let amount = cast(copy(amount), DataType::BigInt(None));
    let signed_amount = match direction {
        Direction::Forward => amount,
        Direction::Back => Expr::UnaryOp { op: UnaryOperator::Minus, expr: Box::new(amount) },
    };
    let date_stays_date = matches!(unit, "day" | "week" | "month" | "quarter" | "year");
    let function = if date_stays_date { "add_to_date" } else { "add_to_time" };
    call(function, vec![copy(date), signed_amount, text(unit)])
}

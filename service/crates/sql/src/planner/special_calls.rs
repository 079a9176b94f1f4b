//! The functions whose meaning in MySQL depends on how their arguments are written, and not on their values alone.

use datafusion::logical_expr::Expr;
use snapflight_core::{Error, Result};

use crate::functions::calls::{self, CallContext};
use crate::functions::values::calendar::MAX_DIGITS;
use crate::functions::values::numbers::MAX_PRECISION;
use crate::operators::constant::{as_text, folded, integer};
use crate::operators::conversion::{self, Class, as_shown, cast_with};
use crate::operators::own_values::{of_extreme, of_strcmp, own};
use crate::types::{Kind, Reading, Typed};

/// Calls one of our functions. It is `None` for any other.
pub fn call(name: &str, arguments: &[Typed], context: &CallContext) -> Result<Option<Typed>> {
    let call_of = |name: &str, arguments: &[Typed]| conversion::call_of(name, arguments, context);
    require_clear_collation(name, arguments)?;
    // A time that is made of a quotient holds six digits, and is cut to those that the quotient shows.
    if let ("from_unixtime" | "sec_to_time", [seconds]) = (name, arguments)
        && let &Kind::Decimal { scale } = seconds.kind()
        && as_shown(seconds.clone()).sql_type != seconds.sql_type
    {
        let held = cast_with("cast_decimal", seconds.clone(), &[MAX_PRECISION.into(), MAX_DIGITS.into()], context)?;
        let shown = call_of(name, &[call_of("truncate", &[held.clone(), integer(scale.into())])?])?;
        return Ok(Some(shown.with_own_values(vec![own(call_of(name, &[held])?, &[Reading::Time])])));
    }
    let Some(value) = calls::scalar(name, arguments, context)?.map(folded) else { return Ok(None) };
    let own_values = match (name, arguments) {
        ("greatest" | "least", _) => of_extreme(&value, arguments, context)?,
        ("strcmp", _) => vec![of_strcmp(&value)],
        // Other doubles are rounded where an integer is wanted.
        ("cast_double" | "cast_float", _) => {
            vec![own(call_of("truncate", &[value.clone(), integer(0)])?, &[Reading::Integer])]
        }
        ("convert_tz", [date, ..]) if Class::of(date) == Class::Date => {
            vec![own(call_of("unconverted_date", arguments)?, &[Reading::Number, Reading::Time])]
        }
        // MySQL gives a text, which has a fraction only if it needs one.
        ("add_interval" | "subtract_interval", [start, ..])
            if as_text(start).is_some() && Class::of(&value) == Class::DateTime =>
        {
            vec![own(call_of("shortest_text", std::slice::from_ref(&value))?, &[Reading::Text])]
        }
        _ => Vec::new(),
    };
    Ok(Some(value.with_own_values(own_values)))
}

/// Refuses the comparisons of a number with a text in which MySQL takes a collation that neither seems to have.
fn require_clear_collation(name: &str, arguments: &[Typed]) -> Result<()> {
    let is_unclear = match name {
        "strcmp" => arguments.iter().any(|argument| Class::of(argument).is_number()),
        // The number that `FIELD` gives has the collation of its arguments.
        "greatest" | "least" => {
            let is_field =
                |argument: &Typed| matches!(&argument.expr, Expr::ScalarFunction(call) if call.name() == "field");
            arguments.iter().any(is_field) && arguments.iter().any(|argument| Class::of(argument) == Class::Text)
        }
        _ => false,
    };
    if is_unclear {
        return Err(Error::invalid(format!("{name} compares a number as a text here; cast the number to CHAR")));
    }
    Ok(())
}

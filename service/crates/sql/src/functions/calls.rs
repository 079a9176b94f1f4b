//! Binds a call to one of our functions, given the types of its arguments.

use std::sync::Arc;

use datafusion::logical_expr::expr::{AggregateFunction, NullTreatment, ScalarFunction};
use datafusion::logical_expr::{Expr, ScalarUDF, SortExpr};
use jiff::tz::TimeZone;
use snapflight_core::{Error, Instant, Result};

use super::aggregates::joining::WINDOW_PREFIX;
use super::aggregates::planning::{self, Aggregate};
use super::arguments::{Arguments, Operands};
use super::built_ins;
use super::call::{CallSite, OwnArgument};
use super::definition::Definition;
use super::library::index;
use super::scalar_udf::BoundFunction;
use super::usage::Usage;
use super::values::calendar::{from_micros, to_wall_clock};
use crate::types::{Collation, Dialect, Kind, Reading, Typed};

/// What a function needs to know of the query that calls it.
#[derive(Clone)]
pub struct CallContext {
    pub dialect: Dialect,
    pub zone: TimeZone,
    pub now: Instant,
    /// The collation of literals.
    pub collation: Collation,
}

pub struct AggregateCall {
    pub arguments: Vec<Typed>,
    pub distinct: bool,
    /// These are sort keys already, so their bytes are compared.
    pub order_by: Vec<SortExpr>,
}

/// The function that a name in lower case stands for, unless it is none of ours.
pub fn find_scalar(name: &str, arguments: usize, dialect: Dialect) -> Result<Option<&'static Definition>> {
    if built_ins::is_preferred(name, dialect) {
        return Ok(None);
    }
    let fitting = index::named(name, dialect).find(|definition| definition.usage.accepts(arguments));
    match index::named(name, dialect).next() {
        Some(other) if fitting.is_none() && !built_ins::has_scalar(name) => Err(wrong_count(name, other.usage)),
        _ => Ok(fitting),
    }
}

fn wrong_count(name: &str, usage: Usage) -> Error {
    Error::invalid(format!("{name} has the wrong number of arguments; write {name}({})", usage.parameters()))
}

/// It is `None` if the function is none of ours. The arguments may have any types.
pub fn scalar(name: &str, arguments: &[Typed], context: &CallContext) -> Result<Option<Typed>> {
    let Some(definition) = find_scalar(name, arguments.len(), context.dialect)? else { return Ok(None) };
    if let ("rounded_for_cast", [argument]) = (name, arguments)
        && !matches!(argument.kind(), Kind::Decimal { .. } | Kind::Float | Kind::Double | Kind::Text(_))
    {
        return Ok(Some(argument.clone()));
    }
    let known = Arguments::new(arguments, definition.operands, context.dialect, context.collation);
    let known = known.map_err(|error| error.within(name))?;
    let result_type = (definition.returns)(&known).map_err(|error| error.within(name))?;
    // Without a TIME the day does not matter, and equal calls are then equal on every day.
    let has_time = arguments.iter().any(|argument| matches!(argument.kind(), Kind::Time { .. } | Kind::Other));
    let today = from_micros(if has_time { to_wall_clock(context.now.0, &context.zone) } else { 0 });
    let mut values: Vec<Expr> = arguments.iter().map(|argument| argument.expr.clone()).collect();
    let mut own_arguments = Vec::new();
    for (index, argument) in arguments.iter().enumerate() {
        for own in argument.own_values() {
            if own.readings.iter().any(|reading| may_read_as(name, *reading)) {
                values.push(own.expr.clone());
                own_arguments.push(OwnArgument { index, sql_type: own.sql_type.clone(), readings: own.readings });
            }
        }
    }
    let site = CallSite {
        own_arguments,
        name: definition.usage.name(),
        argument_types: arguments.iter().map(|argument| argument.sql_type.clone()).collect(),
        result_type: result_type.clone(),
        dialect: context.dialect,
        zone: context.zone.clone(),
        today: today.unwrap_or_default().date(),
        collation: known.collated.collation,
        is_binary: known.is_binary,
    };
    let function = Arc::new(ScalarUDF::new_from_impl(BoundFunction::new(definition, site)));
    Ok(Some(Typed::new(Expr::ScalarFunction(ScalarFunction::new_udf(function, values)), result_type)))
}

/// Whether a function puts its arguments into documents, or compares them with documents.
pub fn takes_json_values(name: &str) -> bool {
    name.starts_with("json_") || matches!(name, "cast_json" | "member_of")
}

/// A call computes no own value that its function has no use for.
fn may_read_as(name: &str, reading: Reading) -> bool {
    match reading {
        Reading::Json => takes_json_values(name),
        Reading::Integer => matches!(name, "cast_signed" | "cast_unsigned" | "cast_bits"),
        Reading::Text | Reading::Number | Reading::Time => true,
    }
}

pub fn is_aggregate(name: &str) -> bool {
    planning::usage_of(name).is_some()
}

/// It is `None` if the aggregate is none of ours.
pub fn aggregate(name: &str, call: AggregateCall, context: &CallContext) -> Result<Option<Typed>> {
    let Some(usage) = planning::usage_of(name) else { return Ok(None) };
    if !usage.accepts(call.arguments.len()) {
        return Err(wrong_count(name, usage));
    }
    let known = Arguments::new(&call.arguments, Operands::From(0), context.dialect, context.collation)?;
    let Aggregate { function, conversion, result_type } =
        planning::choose(usage, name.starts_with(WINDOW_PREFIX), &known)?;
    let mut values = Vec::new();
    for argument in call.arguments {
        let converted = conversion.map(|name| scalar(name, std::slice::from_ref(&argument), context)).transpose()?;
        values.push(converted.flatten().unwrap_or(argument).expr);
    }
    let nulls = (name == "array_agg").then_some(NullTreatment::IgnoreNulls);
    let call = AggregateFunction::new_udf(function, values, call.distinct, None, call.order_by, nulls);
    Ok(Some(Typed::new(Expr::AggregateFunction(call), result_type)))
}

//! Binds calls of our functions where DataFusion's own planner reads the query, as it does for Snowflake's meaning.
//!
//! That planner knows functions only by their registered names, and has no session. So each call is wrapped in one
//! registered function, whose first arguments say the rest. It is unwrapped as soon as its arguments have types.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::{DFSchema, internal_err};
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawScalarExpr};
use datafusion::logical_expr::{Expr, ExprSchemable, ScalarUDF, Volatility, create_udf};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::scalar::ScalarValue;
use datafusion::sql::sqlparser::ast::{Expr as SqlExpr, FunctionArg, FunctionArgExpr, FunctionArguments, Ident};
use snapflight_core::instant::parse_zone;
use snapflight_core::{Error, Instant, Result};

use super::calls::{self, CallContext};
use crate::errors::{from_datafusion, to_datafusion};
use crate::syntax::expressions::{number, text};
use crate::types::{Collation, Dialect, SqlType, Typed};

const WRAPPER: &str = "$call";

/// Wraps an expression if it is a call of one of our scalar functions.
pub fn wrap(expr: &mut SqlExpr, context: &CallContext) -> Result<()> {
    let SqlExpr::Function(function) = expr else { return Ok(()) };
    let FunctionArguments::List(list) = &mut function.args else { return Ok(()) };
    let name = function.name.to_string().to_ascii_lowercase();
    if calls::find_scalar(&name, list.args.len(), context.dialect)?.is_none() {
        return Ok(());
    }
    let zone = match context.zone.iana_name() {
        Some(name) => name.to_owned(),
        None => context.zone.to_fixed_offset().map_err(Error::internal)?.to_string(),
    };
    let leading = [text(&name), text(&zone), number(context.now.0)];
    list.args.splice(..0, leading.map(|value| FunctionArg::Unnamed(FunctionArgExpr::Expr(value))));
    function.name = vec![Ident::new(WRAPPER)].into();
    Ok(())
}

pub fn wrapper() -> ScalarUDF {
    let unbound = Arc::new(|_: &[_]| internal_err!("a call was not bound"));
    create_udf(WRAPPER, Vec::new(), DataType::Null, Volatility::Immutable, unbound)
}

#[derive(Debug)]
pub struct Unwrapper;

impl ExprPlanner for Unwrapper {
    fn plan_scalar(
        &self,
        call: RawScalarExpr,
        schema: &DFSchema,
    ) -> datafusion::error::Result<PlannerResult<RawScalarExpr>> {
        if call.func.name() != WRAPPER {
            return Ok(PlannerResult::Original(call));
        }
        unwrap(&call.args, schema).map(PlannerResult::Planned).map_err(to_datafusion)
    }
}

fn unwrap(all: &[Expr], schema: &DFSchema) -> Result<Expr> {
    let [
        Expr::Literal(ScalarValue::Utf8(Some(name)), _),
        Expr::Literal(ScalarValue::Utf8(Some(zone)), _),
        Expr::Literal(ScalarValue::Int64(Some(now)), _),
        arguments @ ..,
    ] = all
    else {
        return Err(Error::invalid(format!("{WRAPPER} cannot be called")));
    };
    let context = CallContext {
        dialect: Dialect::Snowflake,
        zone: parse_zone(zone)?,
        now: Instant(*now),
        collation: Collation::BYTES,
    };
    let arguments = arguments.iter().map(|argument| typed(argument, schema)).collect::<Result<Vec<_>>>()?;
    let bound = calls::scalar(name, &arguments, &context)?;
    bound.map(|call| call.expr).ok_or_else(|| Error::invalid(format!("{WRAPPER} cannot call {name}")))
}

/// The type is the one that the argument will have after DataFusion's coercions, which may widen that of a CASE.
fn typed(argument: &Expr, schema: &DFSchema) -> Result<Typed> {
    let coerced = ExprSimplifier::new(Default::default()).coerce(argument.clone(), schema);
    let data_type = coerced.as_ref().unwrap_or(argument).get_type(schema).map_err(from_datafusion)?;
    Ok(Typed::new(argument.clone(), SqlType::of(data_type)))
}

//! The aggregates and window functions of one `SELECT`. Each stands for a column that a later step computes.

use datafusion::common::Column;
use datafusion::logical_expr::expr::{AggregateFunction, NullTreatment};
use datafusion::logical_expr::{Expr, SortExpr, cast, lit};
use snapflight_core::{Error, ErrorKind, Result};

use super::context::Context;
use super::foreign::with_operands;
use super::nodes::{Computed, replace, unsupported};
use super::windows::Window;
use crate::functions::calls::{self, AggregateCall};
use crate::operators::aggregates;
use crate::operators::choice::first_that_holds;
use crate::operators::constant::integer;
use crate::operators::conversion::{as_shown, cast_with, to_text, to_wall_clock};
use crate::operators::own_values::for_document;
use crate::types::{Kind, SqlType, Typed};

/// A call of an aggregate function, with its parts bound.
pub struct BoundAggregate {
    pub arguments: Vec<Typed>,
    pub distinct: bool,
    pub order_by: Vec<SortExpr>,
    pub filter: Option<Expr>,
}

#[derive(Default)]
pub struct LaterColumns {
    pub aggregates: Vec<Computed>,
    pub windows: Vec<Computed>,
    /// The arguments of `GROUPING`, each with the column that says whether a row is a total over it.
    pub groupings: Vec<Computed>,
    /// The columns within `ANY_VALUE`, which may differ within a group.
    pub arbitrary: Vec<Column>,
}

pub fn is_aggregate(context: &Context<'_>, name: &str) -> bool {
    aggregates::is_aggregate(name)
        || calls::is_aggregate(name)
        || (name != "any_value" && name != "grouping" && context.inputs.state.aggregate_functions().contains_key(name))
}

impl LaterColumns {
    pub fn aggregate(
        &mut self,
        context: &Context<'_>,
        name: &str,
        call: BoundAggregate,
        window: Option<&Window>,
    ) -> Result<Typed> {
        let BoundAggregate { arguments, distinct, order_by, filter } = call;
        let is_of_outer_query = arguments.iter().any(|argument| argument.expr.contains_outer())
            && arguments.iter().all(|argument| !argument.expr.any_column_refs());
        if is_of_outer_query && window.is_none() {
            return Err(unsupported("an aggregate of only the outer query's columns"));
        }
        let mut value = if aggregates::is_aggregate(name) {
            aggregates::aggregate(
                name,
                AggregateCall { arguments, distinct, order_by },
                // A running sum that takes a large value out again would lose the small ones beside it.
                context.inputs.is_repeatable || window.is_some(),
                context.calls(),
            )?
        } else {
            library_aggregate(context, name, AggregateCall { arguments, distinct, order_by })?
        };
        replace(&mut value.expr, &mut |part| {
            let Expr::AggregateFunction(call) = part else { return None };
            let mut call = call.clone();
            call.params.filter = filter.clone().map(Box::new).or(call.params.filter);
            Some(match window {
                Some(window) => column_for(&mut self.windows, context, name, over(call, window)),
                None => column_for(&mut self.aggregates, context, name, Expr::AggregateFunction(call)),
            })
        })?;
        Ok(if window.is_some() { as_shown(value) } else { value })
    }

    pub fn window_function(
        &mut self,
        context: &Context<'_>,
        name: &str,
        mut arguments: Vec<Typed>,
        null_treatment: Option<NullTreatment>,
        window: &Window,
    ) -> Result<Typed> {
        let Some(function) = context.inputs.state.window_functions().get(name) else {
            return Err(ErrorKind::Invalid.error(format!("{name} is no window function")));
        };
        let mut column_of = |arguments: Vec<Expr>| {
            let call = window.call(std::sync::Arc::clone(function).into(), arguments, null_treatment);
            column_for(&mut self.windows, context, name, call.into())
        };
        let gives_value = matches!(name, "lag" | "lead" | "first_value" | "last_value" | "nth_value");
        if !gives_value {
            let column = column_of(arguments.into_iter().map(|argument| argument.expr).collect());
            let is_fraction = matches!(name, "percent_rank" | "cume_dist");
            // A difference of two positions is often negative, and is not refused.
            let position = SqlType { kind: Kind::Integer { unsigned: false }, ..SqlType::unsigned() };
            return Ok(Typed::new(column, if is_fraction { SqlType::double() } else { position }));
        }
        let default = if arguments.len() == 3 { arguments.pop() } else { None };
        let mut arguments = arguments.into_iter();
        let value = as_shown(arguments.next().ok_or_else(|| Error::invalid(format!("{name} takes a value")))?);
        let has_labels = matches!(value.kind(), Kind::Enum(_) | Kind::Set(_));
        let value = if has_labels { to_text(value, context.calls())? } else { value };
        let offset: Vec<Expr> = arguments.map(|argument| argument.expr).collect();
        let found = Typed::new(column_of([vec![value.expr], offset.clone()].concat()), value.sql_type);
        let Some(default) = default else { return Ok(found) };
        // DataFusion takes only a constant for the default, and only in the type of the value.
        let is_beyond_partition = column_of([vec![lit(1_i64)], offset].concat()).is_null();
        first_that_holds(vec![is_beyond_partition], vec![default, found], context.calls())
    }

    /// `GROUPING(a, b)` has a bit for each argument, with that of the last as the lowest.
    pub fn grouping(&mut self, context: &Context<'_>, arguments: Vec<Typed>) -> Typed {
        let flags =
            arguments.into_iter().map(|argument| column_for(&mut self.groupings, context, "grouping", argument.expr));
        let bits =
            flags.map(|flag| cast(flag, SqlType::signed().data_type)).reduce(|higher, bit| higher * lit(2_i64) + bit);
        bits.map_or_else(|| integer(0), |bits| Typed::new(bits, SqlType::signed()))
    }
}

/// The same call always gets the same column, so that it is known again in `HAVING` and `ORDER BY`.
fn column_for(known: &mut Vec<Computed>, context: &Context<'_>, hint: &str, expr: Expr) -> Expr {
    if let Some(same) = known.iter().find(|computed| computed.expr == expr) {
        return Expr::Column(same.column.clone());
    }
    let column = context.new_column(hint);
    known.push(Computed { expr, column: column.clone() });
    Expr::Column(column)
}

fn over(call: AggregateFunction, window: &Window) -> Expr {
    let mut over = window.call(call.func.into(), call.params.args, None);
    over.params.filter = call.params.filter;
    over.params.distinct = call.params.distinct;
    over.into()
}

fn library_aggregate(context: &Context<'_>, name: &str, mut call: AggregateCall) -> Result<Typed> {
    let calls = context.calls();
    let last = call.arguments.len().saturating_sub(1);
    let prepared = |(index, argument): (usize, Typed)| match argument.kind() {
        Kind::Decimal { .. } | Kind::Boolean | Kind::Integer { .. }
            if calls::takes_json_values(name) && index == last =>
        {
            cast_with("cast_json", for_document(argument, calls)?, &[], calls)
        }
        _ => Ok(to_wall_clock(as_shown(argument), calls)),
    };
    call.arguments =
        std::mem::take(&mut call.arguments).into_iter().enumerate().map(prepared).collect::<Result<_>>()?;
    let unknown = || Error::invalid(format!("{name} is no aggregate function"));
    if calls::is_aggregate(name) {
        return calls::aggregate(name, call, calls)?.ok_or_else(unknown);
    }
    let function = context.inputs.state.aggregate_functions().get(name).ok_or_else(unknown)?;
    with_operands(context, call.arguments, |arguments, _| {
        let function = std::sync::Arc::clone(function);
        Ok(Expr::AggregateFunction(AggregateFunction::new_udf(
            function,
            arguments,
            call.distinct,
            None,
            Vec::new(),
            None,
        )))
    })
    .map(|mut value| {
        if let Expr::AggregateFunction(made) = &mut value.expr {
            made.params.order_by = call.order_by;
        }
        value
    })
}

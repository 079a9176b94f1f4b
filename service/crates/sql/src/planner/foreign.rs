//! Has DataFusion plan what MySQL has no form for, such as `ILIKE` and `x::int`, and the functions that it offers.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::Field;
use datafusion::common::{Column, DFSchema};
use datafusion::logical_expr::{Expr, ExprSchemable};
use datafusion::sql::sqlparser::ast::{self, ExprWithAlias, Ident};
use snapflight_core::Result;

use super::context::Context;
use super::nodes::replace;
use crate::errors::from_datafusion;
use crate::operators::constant::folded;
use crate::operators::conversion::{as_shown, to_wall_clock};
use crate::types::{Collated, Kind, SqlType, Typed};

/// The name that stands for an operand in a syntax tree that [`plan_form`] is given.
pub fn operand(index: usize) -> Box<ast::Expr> {
    Box::new(ast::Expr::Identifier(Ident::with_quote('`', index.to_string())))
}

pub fn plan_form(context: &Context<'_>, form: ast::Expr, operands: Vec<Typed>) -> Result<Typed> {
    let form = ExprWithAlias { expr: form, alias: None };
    with_operands(context, operands, |_, schema| context.inputs.state.create_logical_expr_from_sql_expr(form, schema))
}

/// Builds an expression over stand-ins for some operands, so that DataFusion can work out its type.
pub fn with_operands(
    context: &Context<'_>,
    operands: Vec<Typed>,
    build: impl FnOnce(Vec<Expr>, &DFSchema) -> datafusion::error::Result<Expr>,
) -> Result<Typed> {
    let calls = context.calls();
    let operands: Vec<Typed> = operands.into_iter().map(|operand| to_wall_clock(as_shown(operand), calls)).collect();
    let fields = operands.iter().enumerate();
    let fields =
        fields.map(|(index, operand)| Arc::new(Field::new(index.to_string(), operand.data_type().clone(), true)));
    let schema = DFSchema::from_unqualified_fields(fields.collect(), HashMap::new()).map_err(from_datafusion)?;
    let stand_in = |(index, operand): (usize, &Typed)| match operand.expr {
        // The type of a call may depend on the value of a constant.
        Expr::Literal(..) => operand.expr.clone(),
        _ => Expr::Column(Column::new_unqualified(index.to_string())),
    };
    let mut expr = build(operands.iter().enumerate().map(stand_in).collect(), &schema).map_err(from_datafusion)?;
    let mut sql_type = SqlType::of(expr.get_type(&schema).map_err(from_datafusion)?);
    if let Kind::Text(collated) = &mut sql_type.kind {
        *collated = Collated::of_all(operands.iter().map(|operand| &operand.sql_type), calls.collation)?;
    }
    replace(&mut expr, &mut |part| match part {
        Expr::Column(column) => Some(operands.get(column.name.parse::<usize>().ok()?)?.expr.clone()),
        _ => None,
    })?;
    let is_cast = matches!(expr, Expr::Cast(_));
    let value = Typed::new(expr, sql_type);
    Ok(if is_cast { folded(value) } else { value })
}

//! Turns DataFusion's filters into the engine's. The engine evaluates all of a filter. The parts that name values or
//! bounds also let it look up keys and skip row groups.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Fields, Schema, SchemaRef};
use datafusion::catalog::Session;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::logical_expr::expr::InList;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use datafusion::physical_expr::expressions::{Column as PhysicalColumn, InListExpr, Literal as PhysicalLiteral};
use datafusion::physical_expr::split_conjunction as physical_conjuncts;
use datafusion::physical_plan::PhysicalExpr;
use snapflight_core::Error;
use snapflight_core::literal::Literal;
use snapflight_engine::read::{Condition, Filter, RowTest, SNAPSHOT_TIMESTAMP, Test};

use crate::errors::from_datafusion;

/// Whether an expression's value follows from the columns of one row, with no subquery, outer row or chance.
pub fn depends_only_on_row(expr: &Expr) -> bool {
    let looks_elsewhere = expr.exists(|node| {
        let is_subquery = matches!(node, Expr::ScalarSubquery(_) | Expr::InSubquery(_) | Expr::Exists(_));
        Ok(is_subquery || matches!(node, Expr::OuterReferenceColumn(..)) || node.is_volatile_node())
    });
    matches!(looks_elsewhere, Ok(false))
}

pub fn uses_snapshot_timestamp(expr: &Expr) -> bool {
    expr.column_refs().iter().any(|column| column.name == SNAPSHOT_TIMESTAMP)
}

/// The engine's filter for the rows that pass all of `filters`.
pub fn to_engine_filter(state: &dyn Session, schema: &Schema, filters: &[Expr]) -> Result<Filter> {
    let Some(predicate) = conjunction(filters.iter().cloned().map(unnormalize_col)) else {
        return Ok(Filter::default());
    };
    let conditions = split_conjunction(&predicate).into_iter().filter_map(|part| to_condition(schema, part)).collect();
    Ok(Filter { conditions, row_test: Some(to_row_test(state, schema, predicate)?) })
}

fn to_row_test(state: &dyn Session, schema: &Schema, predicate: Expr) -> Result<RowTest> {
    let used = predicate.column_refs();
    let fields = schema.fields().iter().filter(|field| used.iter().any(|column| column.name == *field.name()));
    let input = Arc::new(Schema::new(fields.cloned().collect::<Fields>()));
    let columns = input.fields().iter().map(|field| field.name().clone()).collect();
    let physical = state.create_physical_expr(predicate, &DFSchema::try_from(Arc::clone(&input))?)?;
    Ok(RowTest { columns, evaluate: Arc::new(move |arrays, rows| evaluate(&*physical, &input, arrays, rows)) })
}

fn evaluate(
    predicate: &dyn PhysicalExpr,
    input: &SchemaRef,
    arrays: Vec<ArrayRef>,
    rows: usize,
) -> Result<BooleanArray, Error> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    let batch = RecordBatch::try_new_with_options(Arc::clone(input), arrays, &options)?;
    let passes = predicate.evaluate(&batch).and_then(|passes| passes.into_array(rows)).map_err(from_datafusion)?;
    passes.as_boolean_opt().cloned().ok_or_else(|| Error::invalid("a WHERE clause must be true or false"))
}

/// A condition that every row meets for which `expr` is true. Other rows may meet it too.
fn to_condition(schema: &Schema, expr: &Expr) -> Option<Condition> {
    match expr {
        Expr::InList(list) if !list.negated => in_list(schema, list),
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => {
            either(to_condition(schema, left)?, to_condition(schema, right)?)
        }
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => {
            comparison(schema, left, *op, right).or_else(|| comparison(schema, right, op.swap()?, left))
        }
        _ => None,
    }
}

fn in_list(schema: &Schema, list: &InList) -> Option<Condition> {
    let Expr::Column(column) = &*list.expr else { return None };
    if list.list.is_empty() {
        return None;
    }
    let values =
        list.list.iter().map(|value| comparable_literal(schema, &column.name, value)).collect::<Option<_>>()?;
    Some(Condition { column: column.name.clone(), test: Test::OneOf(values) })
}

/// The conditions that follow from the filter which a join has made of the keys of its other side.
pub fn join_key_conditions(schema: &Schema, filter: &Arc<dyn PhysicalExpr>) -> Vec<Condition> {
    let lists = physical_conjuncts(filter).into_iter().filter_map(|part| part.downcast_ref::<InListExpr>());
    lists.filter(|list| !list.negated()).filter_map(|list| listed_keys(schema, list)).collect()
}

fn listed_keys(schema: &Schema, list: &InListExpr) -> Option<Condition> {
    let field = schema.fields().get(list.expr().downcast_ref::<PhysicalColumn>()?.index())?;
    if field.name() == SNAPSHOT_TIMESTAMP || field.data_type().is_floating() {
        return None;
    }
    let constants = list.list().iter().map(|key| key.downcast_ref::<PhysicalLiteral>().map(PhysicalLiteral::value));
    // A null in the list makes no row pass.
    let keys = constants.collect::<Option<Vec<_>>>()?.into_iter().filter(|key| !key.is_null()).cloned();
    let keys = ScalarValue::iter_to_array(keys).ok().filter(|keys| keys.data_type() == field.data_type())?;
    Some(Condition { column: field.name().clone(), test: Test::OneOf(Literal::from_array(&keys).ok()?) })
}

/// Joins two conditions under OR, if both list values of the same column.
fn either(one: Condition, other: Condition) -> Option<Condition> {
    if one.column != other.column {
        return None;
    }
    let (Test::OneOf(mut values), Test::OneOf(more)) = (one.test, other.test) else { return None };
    values.extend(more);
    Some(Condition { column: one.column, test: Test::OneOf(values) })
}

fn comparison(schema: &Schema, column: &Expr, operator: Operator, value: &Expr) -> Option<Condition> {
    let Expr::Column(column) = column else { return None };
    let value = comparable_literal(schema, &column.name, value)?;
    let test = match operator {
        Operator::Eq => Test::OneOf(vec![value]),
        Operator::Gt | Operator::GtEq => Test::Within(Some(value), None),
        Operator::Lt | Operator::LtEq => Test::Within(None, Some(value)),
        _ => return None,
    };
    Some(Condition { column: column.name.clone(), test })
}

/// The value of a constant, if SQL compares it with the column just as the engine compares keys.
fn comparable_literal(schema: &Schema, column: &str, value: &Expr) -> Option<Literal> {
    let Expr::Literal(value, _) = value else { return None };
    let column_type = schema.field_with_name(column).ok()?.data_type();
    if value.is_null() || value.data_type() != *column_type || column_type.is_floating() {
        return None;
    }
    Literal::from_array(&value.to_array().ok()?).ok()?.pop()
}

//! From DataFusion's filters to the engine's. The engine evaluates all of a filter. The parts that name values or
//! bounds also let it look up keys and skip row groups.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch, RecordBatchOptions};
use arrow::datatypes::Schema;
use datafusion::catalog::Session;
use datafusion::common::DFSchema;
use datafusion::common::tree_node::TreeNode;
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use snapflight_core::Error;
use snapflight_core::literal::Literal;
use snapflight_engine::read::{Condition, Filter, RowTest, SNAPSHOT_TIMESTAMP, Test};

use crate::errors::from_datafusion;

/// Whether a filter says the same of a row at every instant.
pub fn is_on_row_alone(filter: &Expr, stamped: bool) -> bool {
    let looks_elsewhere = |expr: &Expr| {
        Ok(match expr {
            Expr::Column(column) => stamped && column.name == SNAPSHOT_TIMESTAMP,
            other => matches!(
                other,
                Expr::ScalarSubquery(_) | Expr::InSubquery(_) | Expr::Exists(_) | Expr::OuterReferenceColumn(..)
            ),
        })
    };
    !filter.is_volatile() && !filter.exists(looks_elsewhere).unwrap_or(true)
}

pub fn filter(state: &dyn Session, schema: &Schema, filters: &[Expr]) -> Result<Filter> {
    let Some(whole) = conjunction(filters.iter().cloned().map(unnormalize_col)) else { return Ok(Filter::default()) };
    let conditions = split_conjunction(&whole).into_iter().filter_map(|part| condition(schema, part)).collect();
    let used = whole.column_refs();
    let fields: Vec<_> = schema
        .fields()
        .iter()
        .filter(|field| used.iter().any(|column| column.name == *field.name()))
        .cloned()
        .collect();
    let input = Arc::new(Schema::new(fields));
    let physical = state.create_physical_expr(whole.clone(), &DFSchema::try_from(Arc::clone(&input))?)?;
    let columns = input.fields().iter().map(|field| field.name().clone()).collect();
    let evaluate = move |arrays, rows| {
        let batch = RecordBatch::try_new_with_options(
            Arc::clone(&input),
            arrays,
            &RecordBatchOptions::new().with_row_count(Some(rows)),
        )?;
        let verdicts =
            physical.evaluate(&batch).and_then(|verdicts| verdicts.into_array(rows)).map_err(from_datafusion)?;
        verdicts.as_boolean_opt().cloned().ok_or_else(|| Error::invalid("a WHERE clause must be true or false"))
    };
    Ok(Filter { conditions, row_test: Some(RowTest { columns, evaluate: Arc::new(evaluate) }) })
}

/// A constant that compares with the column as the engine's keys do.
fn literal(schema: &Schema, column: &Expr, value: &Expr) -> Option<(String, Literal)> {
    let (Expr::Column(column), Expr::Literal(value, _)) = (column, value) else { return None };
    let data_type = schema.field_with_name(&column.name).ok()?.data_type();
    (value.data_type() == *data_type && !data_type.is_floating() && !value.is_null()).then_some(())?;
    Some((column.name.clone(), Literal::from_array(&value.to_array().ok()?).ok()?.pop()?))
}

fn condition(schema: &Schema, expr: &Expr) -> Option<Condition> {
    let (column, test) = match expr {
        Expr::InList(list) if !list.negated => {
            let values: Vec<_> =
                list.list.iter().map(|value| literal(schema, &list.expr, value)).collect::<Option<_>>()?;
            (values.first()?.0.clone(), Test::OneOf(values.into_iter().map(|(_, value)| value).collect()))
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => {
            match (condition(schema, left)?, condition(schema, right)?) {
                (
                    Condition { column, test: Test::OneOf(some) },
                    Condition { column: other, test: Test::OneOf(more) },
                ) if column == other => (column, Test::OneOf([some, more].concat())),
                _ => return None,
            }
        }
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => {
            let ((column, value), op) =
                literal(schema, left, right).zip(Some(*op)).or_else(|| literal(schema, right, left).zip(op.swap()))?;
            match op {
                Operator::Eq => (column, Test::OneOf(vec![value])),
                Operator::Gt | Operator::GtEq => (column, Test::Within(Some(value), None)),
                Operator::Lt | Operator::LtEq => (column, Test::Within(None, Some(value))),
                _ => return None,
            }
        }
        _ => return None,
    };
    Some(Condition { column, test })
}

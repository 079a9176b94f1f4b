//! The operators whose meaning in MySQL depends on the types of their operands.

use arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::error::Result;
use datafusion::functions::core::expr_fn::nullif;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{ExprSchemable, cast, lit};
use datafusion::sql::sqlparser::ast::BinaryOperator;

/// Under it, `/` is never integer division and gives null for zero, and TRUE equals both 1 and `'TRUE'`.
#[derive(Debug)]
pub struct MySqlOperators;

impl ExprPlanner for MySqlOperators {
    fn plan_binary_op(&self, mut raw: RawBinaryExpr, schema: &DFSchema) -> Result<PlannerResult<RawBinaryExpr>> {
        if !matches!(raw.op, BinaryOperator::Divide | BinaryOperator::Eq | BinaryOperator::NotEq) {
            return Ok(PlannerResult::Original(raw));
        }
        let (Ok(left_type), Ok(right_type)) = (raw.left.get_type(schema), raw.right.get_type(schema)) else {
            return Ok(PlannerResult::Original(raw));
        };
        if matches!(raw.op, BinaryOperator::Divide) {
            if left_type.is_integer() && right_type.is_integer() {
                raw.left = cast(raw.left, DataType::Float64);
            }
            raw.right = nullif(raw.right, lit(0));
        } else if is_compared_as_left(&left_type, &right_type) {
            raw.right = cast(raw.right, left_type);
        }
        Ok(PlannerResult::Original(raw))
    }
}

/// Whether the right operand of a comparison is to be cast to the type of the left.
fn is_compared_as_left(left: &DataType, right: &DataType) -> bool {
    (left.is_integer() && *right == DataType::Boolean) || (*left == DataType::Boolean && *right == DataType::Utf8)
}

//! Refuses a plan that is small in memory, as it shares its parts, and would not be once it is optimized.

use std::collections::HashMap;

use datafusion::common::Column;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan};
use snapflight_core::Result;

use crate::errors::{from_datafusion, to_datafusion};
use crate::syntax::expansion::plan_too_large;

const MOST_NODES: usize = 4000;
const MOST_EXPRESSIONS: usize = 200_000;

/// For each column that is computed, the size of its expression with those of all columns in it written out.
type ColumnSizes = HashMap<Column, usize>;

/// The work is bounded too, as the count stops at the limit.
pub fn check(plan: &LogicalPlan) -> Result<()> {
    Count::default().add(plan).map(drop).map_err(from_datafusion)
}

#[derive(Default)]
struct Count {
    nodes: usize,
    expressions: usize,
}

impl Count {
    fn add(&mut self, plan: &LogicalPlan) -> datafusion::error::Result<ColumnSizes> {
        self.nodes += 1;
        self.check_limits()?;
        let mut below = ColumnSizes::new();
        let mut by_position: Vec<usize> = Vec::new();
        let renames_by_position = matches!(plan, LogicalPlan::SubqueryAlias(_) | LogicalPlan::Union(_));
        for input in plan.inputs() {
            let sizes = self.add(input)?;
            if renames_by_position && !sizes.is_empty() {
                by_position.resize(input.schema().fields().len(), 1);
                for (largest, column) in by_position.iter_mut().zip(input.schema().columns()) {
                    *largest = sizes.get(&column).map_or(*largest, |size| *size.max(largest));
                }
            }
            below.extend(sizes);
        }
        plan.apply_subqueries(|subquery| self.add(subquery).map(|_| TreeNodeRecursion::Continue))?;

        // A condition is pushed down through projections, and takes in the expression of each column that it names.
        let is_pushed_down = matches!(plan, LogicalPlan::Filter(_) | LogicalPlan::Join(_));
        let none = ColumnSizes::new();
        plan.apply_expressions(|expr| {
            self.expressions =
                self.expressions.saturating_add(size_of(expr, if is_pushed_down { &below } else { &none }));
            self.check_limits().map(|()| TreeNodeRecursion::Continue)
        })?;

        let sizes = match plan {
            LogicalPlan::Projection(projection) => projection.expr.iter().map(|expr| size_of(expr, &below)).collect(),
            _ if renames_by_position => by_position,
            _ => return Ok(below),
        };
        let computed = plan.schema().iter().zip(sizes).filter(|(_, size)| *size > 1);
        Ok(computed.map(|(field, size)| (Column::from(field), size)).collect())
    }

    fn check_limits(&self) -> datafusion::error::Result<()> {
        if self.nodes > MOST_NODES || self.expressions > MOST_EXPRESSIONS {
            return Err(to_datafusion(plan_too_large()));
        }
        Ok(())
    }
}

/// Constants do not count, so that a list may be as long as the text of a query allows.
fn size_of(expr: &Expr, columns: &ColumnSizes) -> usize {
    let copies_of_operands = match expr {
        Expr::Column(column) => return columns.get(column).copied().unwrap_or(1),
        Expr::Literal(..) => return 0,
        Expr::Alias(alias) => return size_of(&alias.expr, columns),
        // The optimizer rewrites these into forms that hold an operand twice.
        Expr::Between(_) => 2,
        Expr::ScalarFunction(call) if matches!(call.name(), "coalesce" | "nvl") => 2,
        _ => 1,
    };
    let mut operands = 0_usize;
    let counted = expr.apply_children(|operand| {
        operands = operands.saturating_add(size_of(operand, columns));
        Ok(TreeNodeRecursion::Continue)
    });
    counted.map_or(usize::MAX, |_| operands.saturating_mul(copies_of_operands).saturating_add(1))
}

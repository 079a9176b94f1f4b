//! Takes a query apart: into what stays the same from one request to the next, and what changes.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::datasource::empty::EmptyTable;
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::error::Result;
use datafusion::logical_expr::expr::Placeholder;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, Volatility};

use crate::query::providers::{SnapshotKind, SnapshotTable};

/// A query whose expressions take more than about this many bytes has no shape. This bounds the cache's memory.
const MOST_BYTES: usize = 128 << 10;

/// A logical plan whose tables have columns and no rows, with a placeholder for each constant that a filter compares
/// with. Two queries of equal shape can run on the same operators.
#[derive(PartialEq, Eq, Hash)]
pub struct Shape(LogicalPlan);

/// What a shape leaves out.
#[derive(Clone, Default)]
pub struct Arguments {
    /// The tables, in the order in which [`Shape::over`] numbers them.
    pub tables: Vec<Arc<dyn TableProvider>>,
    /// The constants. A placeholder's id is its index here.
    constants: Vec<Expr>,
}

impl Shape {
    /// Gives `None` for a query whose plan may depend on more than its shape.
    pub fn of(query: &LogicalPlan) -> Result<Option<(Self, Arguments)>> {
        if !has_shape(query)? {
            return Ok(None);
        }
        let mut arguments = Arguments::default();
        let plan = query.clone().transform_up_with_subqueries(|node| match node {
            LogicalPlan::TableScan(mut scan) => {
                arguments.tables.push(source_as_provider(&scan.source)?);
                scan.source = provider_as_source(Arc::new(EmptyTable::new(scan.source.schema())));
                Ok(Transformed::yes(LogicalPlan::TableScan(scan)))
            }
            // A HAVING clause never reaches a scan, which is the only place where a placeholder can be filled in.
            LogicalPlan::Filter(ref filter) if !matches!(*filter.input, LogicalPlan::Aggregate(_)) => {
                node.map_expressions(|predicate| predicate.transform_down(|expr| Ok(arguments.take_operands(expr))))
            }
            other => Ok(Transformed::no(other)),
        });
        Ok(Some((Self(plan.data()?), arguments)))
    }

    /// The plan over other tables. `table` is given the index of each in [`Arguments::tables`].
    pub fn over(&self, table: impl Fn(usize) -> Arc<dyn TableProvider>) -> Result<LogicalPlan> {
        let mut index = 0;
        let plan = self.0.clone().transform_up_with_subqueries(|node| {
            let LogicalPlan::TableScan(mut scan) = node else { return Ok(Transformed::no(node)) };
            scan.source = provider_as_source(table(index));
            index += 1;
            Ok(Transformed::yes(LogicalPlan::TableScan(scan)))
        });
        plan.data()
    }
}

impl Arguments {
    /// Puts the constants back into an expression of the shape.
    pub fn fill_in(&self, expr: Expr) -> Result<Expr> {
        let filled = expr.transform_up(|expr| {
            let constant = match &expr {
                Expr::Placeholder(Placeholder { id, .. }) => {
                    id.parse().ok().and_then(|id: usize| self.constants.get(id))
                }
                _ => None,
            };
            Ok(constant.map_or(Transformed::no(expr), |constant| Transformed::yes(constant.clone())))
        });
        filled.data()
    }

    /// Takes the constant operands of a comparison. The type of a comparison never depends on their values, as that of
    /// a function may.
    fn take_operands(&mut self, mut expr: Expr) -> Transformed<Expr> {
        let mut operands: Vec<&mut Expr> = match &mut expr {
            Expr::BinaryExpr(binary) if binary.op.supports_propagation() => vec![&mut binary.left, &mut binary.right],
            Expr::Between(between) => vec![&mut between.expr, &mut between.low, &mut between.high],
            Expr::Like(like) => vec![&mut like.expr, &mut like.pattern],
            Expr::InList(list) => std::iter::once(&mut *list.expr).chain(&mut list.list).collect(),
            _ => Vec::new(),
        };
        // A comparison of constants alone, such as `1 = 0`, is left for the optimizer to decide.
        if operands.iter().all(|operand| is_constant(operand)) {
            return Transformed::no(expr);
        }
        for operand in operands.iter_mut().filter(|operand| is_constant(operand)) {
            self.take(operand);
        }
        Transformed::yes(expr)
    }

    fn take(&mut self, constant: &mut Expr) {
        let Ok((_, field)) = constant.to_field(&DFSchema::empty()) else { return };
        if field.data_type().is_null() {
            return;
        }
        // The field is named after the constant's value, which must not stay in the shape.
        let field = Arc::new(field.as_ref().clone().with_name("constant").with_nullable(true));
        let placeholder = Placeholder::new_with_field(self.constants.len().to_string(), Some(field));
        self.constants.push(std::mem::replace(constant, Expr::Placeholder(placeholder)));
    }
}

fn is_constant(expr: &Expr) -> bool {
    match expr {
        Expr::Literal(..) => true,
        Expr::Cast(cast) => is_constant(&cast.expr),
        Expr::Negative(operand) => is_constant(operand),
        Expr::ScalarFunction(call) => call.args.iter().all(is_constant),
        _ => false,
    }
}

/// Whether a query reads only single snapshots, has no function of the clock or of chance, and is small.
fn has_shape(query: &LogicalPlan) -> Result<bool> {
    let mut bytes = 0;
    let outcome = query.apply_with_subqueries(|node| {
        bytes += size_of::<LogicalPlan>() + node.schema().fields().size();
        if !is_plain_operator(node) {
            return Ok(TreeNodeRecursion::Stop);
        }
        node.apply_expressions(|root| {
            root.apply(|expr| {
                bytes += size_of::<Expr>() + if let Expr::Literal(value, _) = expr { value.size() } else { 0 };
                let goes_on = bytes <= MOST_BYTES && is_immutable(expr);
                Ok(if goes_on { TreeNodeRecursion::Continue } else { TreeNodeRecursion::Stop })
            })
        })
    })?;
    Ok(outcome != TreeNodeRecursion::Stop && bytes <= MOST_BYTES)
}

fn is_plain_operator(node: &LogicalPlan) -> bool {
    match node {
        LogicalPlan::TableScan(scan) => source_as_provider(&scan.source).is_ok_and(|table| {
            table.downcast_ref::<SnapshotTable>().is_some_and(|table| table.kind() != SnapshotKind::Series)
        }),
        LogicalPlan::Projection(_)
        | LogicalPlan::Filter(_)
        | LogicalPlan::Window(_)
        | LogicalPlan::Aggregate(_)
        | LogicalPlan::Sort(_)
        | LogicalPlan::Join(_)
        | LogicalPlan::Union(_)
        | LogicalPlan::Subquery(_)
        | LogicalPlan::SubqueryAlias(_)
        | LogicalPlan::Limit(_)
        | LogicalPlan::Distinct(_) => true,
        _ => false,
    }
}

fn is_immutable(expr: &Expr) -> bool {
    match expr {
        Expr::ScalarFunction(call) => call.func.signature().volatility == Volatility::Immutable,
        Expr::Placeholder(_) | Expr::ScalarVariable(..) => false,
        _ => true,
    }
}

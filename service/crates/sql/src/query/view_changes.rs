//! Plans the changes of a view, from those of its tables.
//!
//! The view's plan is built anew over other rows of its tables, with one more column: the identities of the rows that
//! each of its own rows comes from. A standard stream takes the view's rows that come from a changed one, at both
//! offsets, and pairs them by that identity.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::catalog::TableProvider;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::error::Result;
use datafusion::functions::expr_fn::concat;
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::functions_aggregate::expr_fn::{max, min};
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::{
    Expr, ExprFunctionExt, Join, JoinType, LogicalPlan, LogicalPlanBuilder, TableScan, cast, ident, lit, when,
};
use snapflight_core::{Error, ErrorKind};
use snapflight_engine::read::{ACTION, Delta, IS_UPDATE, ROW_ID, Table};

use super::providers::{SnapshotKind, SnapshotTable};
use crate::errors::{from_datafusion, to_datafusion};

/// The column that joins the ids of the tables' rows that a row comes from.
const IDENTITY: &str = "#identity";
const LEFT_IDENTITY: &str = "#left";
const RIGHT_IDENTITY: &str = "#right";
/// The column that says at which offset a row stands, as the number of a [`Side`].
const SIDE: &str = "#side";
const FIRST_SIDE: &str = "#least";
const LAST_SIDE: &str = "#most";
/// The column that says on how many sides a row's identity is found.
const SIDE_COUNT: &str = "#sides";
/// A join multiplies the terms of its inputs.
const MAX_TERMS: usize = 256;

/// The rows of one of the view's tables, each with its METADATA$ columns.
pub struct TableChanges {
    pub table: Arc<Table>,
    /// All rows at the stream's offset.
    pub rows_before: Arc<dyn TableProvider>,
    /// All rows at the offset that the stream moves to.
    pub rows_after: Arc<dyn TableProvider>,
    pub changes: Arc<dyn TableProvider>,
}

/// One of the two offsets between which the changes lie.
#[derive(Clone, Copy)]
enum Side {
    Before = 0,
    After = 1,
}

impl Side {
    /// The METADATA$ACTION of a changed row that stands on this side.
    fn action(self) -> Expr {
        match self {
            Self::Before => lit("DELETE"),
            Self::After => lit("INSERT"),
        }
    }

    fn number(self) -> Expr {
        lit(self as i32)
    }
}

/// Which of a plan's rows are wanted.
#[derive(Clone, Copy)]
enum Rows {
    All(Side),
    /// Those on one side that come from a changed row. Some may come twice.
    Changed(Side),
    /// Those that inserts have brought.
    Appended,
}

/// Whether a plan uses only projection, filters, inner joins and UNION ALL, on tables that follow the present.
pub fn can_follow(plan: &LogicalPlan) -> Result<bool, Error> {
    let is_supported = match plan {
        LogicalPlan::Projection(_) | LogicalPlan::Filter(_) | LogicalPlan::SubqueryAlias(_) | LogicalPlan::Union(_) => {
            true
        }
        LogicalPlan::Join(join) => join.join_type == JoinType::Inner,
        LogicalPlan::TableScan(scan) => present_table(scan).is_some(),
        _ => false,
    };
    if !is_supported {
        return Ok(false);
    }
    for expr in plan.expressions() {
        if expr.exists(|node| Ok(may_change_by_itself(node))).map_err(from_datafusion)? {
            return Ok(false);
        }
    }
    for input in plan.inputs() {
        if !can_follow(input)? {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Whether a node's value may change while the row that it is computed for does not.
fn may_change_by_itself(node: &Expr) -> bool {
    node.is_volatile_node() || matches!(node, Expr::Exists(_) | Expr::InSubquery(_) | Expr::ScalarSubquery(_))
}

/// The tables that a plan reads as they are now, each once and in the order of the plan.
pub fn scanned_tables(plan: &LogicalPlan) -> Vec<Arc<Table>> {
    if let LogicalPlan::TableScan(scan) = plan {
        return present_table(scan).into_iter().collect();
    }
    let mut tables: Vec<Arc<Table>> = Vec::new();
    for table in plan.inputs().into_iter().flat_map(scanned_tables) {
        if tables.iter().all(|known| known.label != table.label) {
            tables.push(table);
        }
    }
    tables
}

/// The table of a scan, if the scan follows the present.
fn present_table(scan: &TableScan) -> Option<Arc<Table>> {
    let provider = source_as_provider(&scan.source).ok()?;
    let snapshots = provider.downcast_ref::<SnapshotTable>()?;
    (snapshots.kind() == SnapshotKind::Present).then(|| Arc::clone(snapshots.plan().table()))
}

/// The rows of a stream on a view, with their METADATA$ columns. [`can_follow`] must hold for the view's plan.
pub fn plan_changes(view: &LogicalPlan, tables: &[TableChanges], delta: Delta) -> Result<LogicalPlan, Error> {
    let plan = match delta {
        Delta::Net => net_changes(view, tables),
        Delta::Inserts => as_inserts(view, tables, Rows::Appended),
        Delta::Whole => as_inserts(view, tables, Rows::All(Side::Before)),
    };
    plan.map_err(from_datafusion)
}

fn net_changes(view: &LogicalPlan, tables: &[TableChanges]) -> Result<LogicalPlan> {
    let mut both_sides = terms_on_side(view, tables, Rows::Changed(Side::Before), Side::Before)?;
    both_sides.extend(terms_on_side(view, tables, Rows::Changed(Side::After), Side::After)?);
    // A row that is the same on both sides has not changed.
    let sides = [min(ident(SIDE)).alias(FIRST_SIDE), max(ident(SIDE)).alias(LAST_SIDE)];
    let changed = union_all(both_sides)?
        .aggregate(columns_and_identity(view), sides)?
        .filter(ident(FIRST_SIDE).eq(ident(LAST_SIDE)))?;
    // A row whose identity is still on both sides was updated.
    let count = Expr::from(WindowFunction::new(count_udaf(), vec![ident(LAST_SIDE)]));
    let counted = changed.window([count.partition_by(vec![ident(IDENTITY)]).build()?.alias(SIDE_COUNT)])?;
    with_metadata(counted, view, ident(LAST_SIDE), ident(SIDE_COUNT).eq(lit(2)))
}

fn as_inserts(view: &LogicalPlan, tables: &[TableChanges], rows: Rows) -> Result<LogicalPlan> {
    let inserted = union_all(terms_on_side(view, tables, rows, Side::After)?)?;
    let is_update = lit(false);
    with_metadata(inserted, view, ident(SIDE), is_update)
}

/// Keeps the view's columns, and adds the METADATA$ ones.
fn with_metadata(rows: LogicalPlanBuilder, view: &LogicalPlan, side: Expr, is_update: Expr) -> Result<LogicalPlan> {
    let action = when(side.eq(Side::Before.number()), Side::Before.action()).otherwise(Side::After.action())?;
    let mut columns = bare_columns(view);
    columns.push(action.alias(ACTION.to_lowercase()));
    columns.push(is_update.alias(IS_UPDATE.to_lowercase()));
    columns.push(cast(ident(IDENTITY), DataType::Utf8).alias(ROW_ID.to_lowercase()));
    rows.project(columns)?.build()
}

fn union_all(plans: Vec<LogicalPlan>) -> Result<LogicalPlanBuilder> {
    let mut plans = plans.into_iter();
    let Some(first) = plans.next() else { return Ok(LogicalPlanBuilder::empty(false)) };
    plans.try_fold(LogicalPlanBuilder::from(first), LogicalPlanBuilder::union)
}

/// The view's terms for some rows, each with a column that puts it on `side`.
fn terms_on_side(view: &LogicalPlan, tables: &[TableChanges], rows: Rows, side: Side) -> Result<Vec<LogicalPlan>> {
    let mut columns = columns_and_identity(view);
    columns.push(side.number().alias(SIDE));
    project_each(terms(view, tables, rows)?, &columns)
}

/// Plans whose rows together are the wanted `rows` of `node`. Each has the node's columns, and then its identity.
fn terms(node: &LogicalPlan, tables: &[TableChanges], rows: Rows) -> Result<Vec<LogicalPlan>> {
    let terms = match node {
        LogicalPlan::TableScan(scan) => vec![scan_term(scan, tables, rows)?],
        LogicalPlan::Join(join) => join_terms(join, tables, rows)?,
        _ => row_by_row_terms(node, tables, rows)?,
    };
    if terms.len() > MAX_TERMS {
        return Err(to_datafusion(ErrorKind::TooLarge.error("the view joins too many tables for a stream; split it")));
    }
    Ok(terms)
}

fn scan_term(scan: &TableScan, tables: &[TableChanges], rows: Rows) -> Result<LogicalPlan> {
    let followed = present_table(scan).and_then(|table| tables.iter().find(|known| known.table.label == table.label));
    let Some(followed) = followed else {
        return Err(to_datafusion(ErrorKind::OutOfRange.error("it is stale, as its view now reads another table")));
    };
    let provider = match rows {
        Rows::All(Side::Before) => &followed.rows_before,
        Rows::All(Side::After) => &followed.rows_after,
        Rows::Changed(_) | Rows::Appended => &followed.changes,
    };
    let mut plan = LogicalPlanBuilder::scan("#rows", provider_as_source(Arc::clone(provider)), None)?;
    if let Rows::Changed(side) = rows {
        plan = plan.filter(ident(ACTION.to_lowercase()).eq(side.action()))?;
    }
    let mut values = Vec::new();
    for field in scan.projected_schema.fields() {
        // A column may have been added since the earlier offset.
        let has_column = provider.schema().column_with_name(field.name()).is_some();
        let value = if has_column { ident(field.name()) } else { lit(ScalarValue::Null) };
        values.push(cast(value, field.data_type().clone()));
    }
    to_term(plan, &scan.projected_schema, values, ident(ROW_ID.to_lowercase()))
}

fn join_terms(join: &Join, tables: &[TableChanges], rows: Rows) -> Result<Vec<LogicalPlan>> {
    // Each pair says which rows of the left input are joined with which of the right.
    let pairs = match rows {
        Rows::All(_) => vec![(rows, rows)],
        Rows::Changed(side) => vec![(rows, Rows::All(side)), (Rows::All(side), rows)],
        Rows::Appended => vec![(rows, Rows::All(Side::Before)), (Rows::All(Side::Before), rows), (rows, rows)],
    };
    let equalities = join.on.iter().map(|(left, right)| left.clone().eq(right.clone()));
    let conditions: Vec<Expr> = equalities.chain(join.filter.clone()).collect();
    let mut terms = Vec::new();
    for (left_rows, right_rows) in pairs {
        let lefts = join_input_terms(&join.left, tables, left_rows, LEFT_IDENTITY)?;
        let rights = join_input_terms(&join.right, tables, right_rows, RIGHT_IDENTITY)?;
        for left in &lefts {
            for right in &rights {
                // A join holds its first input in memory, so that one is the changes where there is a choice.
                let (first, second) = if let Rows::All(_) = left_rows { (right, left) } else { (left, right) };
                let joined = LogicalPlanBuilder::from(first.clone()).join_on(
                    second.clone(),
                    JoinType::Inner,
                    conditions.clone(),
                )?;
                let identity = concat(vec![ident(LEFT_IDENTITY), ident(RIGHT_IDENTITY)]);
                terms.push(to_term(joined, &join.schema, qualified_columns(&join.schema), identity)?);
            }
        }
    }
    Ok(terms)
}

/// The terms of one input of a join, with their identity under a name that the other input does not use.
fn join_input_terms(
    input: &LogicalPlan,
    tables: &[TableChanges],
    rows: Rows,
    identity_name: &str,
) -> Result<Vec<LogicalPlan>> {
    let mut columns = qualified_columns(input.schema());
    columns.push(ident(IDENTITY).alias(identity_name));
    project_each(terms(input, tables, rows)?, &columns)
}

/// The terms of a node that treats each row of its inputs by itself: a filter, a projection, an alias or a union.
fn row_by_row_terms(node: &LogicalPlan, tables: &[TableChanges], rows: Rows) -> Result<Vec<LogicalPlan>> {
    let schema = node.schema();
    let mut node_terms = Vec::new();
    for (branch, input) in node.inputs().into_iter().enumerate() {
        for term in terms(input, tables, rows)? {
            let term = LogicalPlanBuilder::from(term);
            let columns = qualified_columns(input.schema());
            node_terms.push(match node {
                LogicalPlan::Filter(filter) => term.filter(filter.predicate.clone())?.build()?,
                LogicalPlan::Projection(projection) => {
                    let values = projection.expr.iter().cloned().map(Expr::unalias).collect();
                    to_term(term, schema, values, ident(IDENTITY))?
                }
                LogicalPlan::Union(_) => {
                    let values = columns.into_iter().zip(schema.fields());
                    let values = values.map(|(column, field)| cast(column, field.data_type().clone())).collect();
                    // The same row of a table is another row of the view in each branch.
                    to_term(term, schema, values, concat(vec![lit(format!("{branch}:")), ident(IDENTITY)]))?
                }
                _ => to_term(term, schema, columns, ident(IDENTITY))?,
            });
        }
    }
    Ok(node_terms)
}

/// Gives a plan the columns of `schema`, from `values` in order, and then its identity.
fn to_term(plan: LogicalPlanBuilder, schema: &DFSchema, values: Vec<Expr>, identity: Expr) -> Result<LogicalPlan> {
    let mut columns = Vec::new();
    for (value, (table, field)) in values.into_iter().zip(schema.iter()) {
        let has_its_name =
            matches!(&value, Expr::Column(column) if column.relation.as_ref() == table && column.name == *field.name());
        columns.push(if has_its_name { value } else { value.alias_qualified(table.cloned(), field.name()) });
    }
    columns.push(identity.alias(IDENTITY));
    plan.project(columns)?.build()
}

fn project_each(plans: Vec<LogicalPlan>, columns: &[Expr]) -> Result<Vec<LogicalPlan>> {
    plans.into_iter().map(|plan| LogicalPlanBuilder::from(plan).project(columns.to_vec())?.build()).collect()
}

fn qualified_columns(schema: &DFSchema) -> Vec<Expr> {
    schema.columns().into_iter().map(Expr::Column).collect()
}

fn bare_columns(view: &LogicalPlan) -> Vec<Expr> {
    view.schema().fields().iter().map(|field| ident(field.name())).collect()
}

fn columns_and_identity(view: &LogicalPlan) -> Vec<Expr> {
    let mut columns = bare_columns(view);
    columns.push(ident(IDENTITY));
    columns
}

//! Works out which columns of which tables each column of a query is computed from.
//!
//! Only values count. A column that merely filters, joins or sorts the rows is no origin of the others.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{Expr, LogicalPlan, Subquery, TableScan};
use snapflight_core::{Instant, Result};
use snapflight_engine::read::{ColumnLineage, Origins, Session, Table};

use super::column_flow::through_step;

#[derive(Clone)]
struct TracedTable {
    provider: Arc<dyn TableProvider>,
    /// The origins of each column of the provider.
    columns: Vec<Origins>,
}

/// The tables that a statement reads, with the origins of their columns. Any other table has none.
#[derive(Clone, Default)]
pub struct Lineage {
    tables: Vec<TracedTable>,
    /// The origins of the variables whose values stand in the statement's text. Any column may be made of those.
    of_variables: Origins,
}

impl Lineage {
    pub fn with_variables(origins: Origins) -> Self {
        Self { tables: Vec::new(), of_variables: origins }
    }

    /// Gives the origins of each column of a query's answer.
    pub fn of_answer(&self, plan: &LogicalPlan) -> Vec<Origins> {
        self.of_plan(plan).iter().map(|origins| origins | &self.of_variables).collect()
    }

    /// Notes a provider that gives rows of `table` at `since` or later.
    pub fn note_table(
        &mut self,
        session: &Session,
        provider: &Arc<dyn TableProvider>,
        table: &Table,
        since: Instant,
    ) -> Result<()> {
        let stored = ColumnLineage::of(session, table)?;
        let schema = provider.schema();
        let columns = schema.fields().iter().map(|field| stored.origins(table, field.name(), since));
        let mut columns: Vec<Origins> = columns.collect();
        // `_raw` holds the values of all the others.
        if let Ok(raw) = schema.index_of("_raw") {
            columns[raw] = columns.iter().flatten().cloned().collect();
        }
        self.note_rows(provider, columns);
        Ok(())
    }

    /// Notes a provider that holds the rows of an earlier query.
    pub fn note_rows(&mut self, provider: &Arc<dyn TableProvider>, columns: Vec<Origins>) {
        self.tables.push(TracedTable { provider: Arc::clone(provider), columns });
    }

    /// Gives the origins of each column of a plan. Where a step is not understood, each of its columns has those of
    /// all the step's inputs.
    fn of_plan(&self, plan: &LogicalPlan) -> Vec<Origins> {
        let inputs: Vec<Vec<Origins>> = plan.inputs().into_iter().map(|input| self.of_plan(input)).collect();
        let width = plan.schema().fields().len();
        if let Some(columns) = self.of_step(plan, &inputs)
            && columns.len() == width
        {
            return columns;
        }
        let mut all: Origins = inputs.into_iter().flatten().flatten().collect();
        for expression in plan.expressions() {
            all.extend(self.of_expression(&expression, plan, &[]));
        }
        vec![all; width]
    }

    fn of_step(&self, plan: &LogicalPlan, inputs: &[Vec<Origins>]) -> Option<Vec<Origins>> {
        match plan {
            LogicalPlan::TableScan(scan) => Some(self.of_scan(scan)),
            _ => {
                through_step(plan, inputs, |expression, input, columns| self.of_expression(expression, input, columns))
            }
        }
    }

    fn of_scan(&self, scan: &TableScan) -> Vec<Origins> {
        let provider = source_as_provider(&scan.source).ok();
        let traced =
            provider.and_then(|provider| self.tables.iter().find(|table| Arc::ptr_eq(&table.provider, &provider)));
        let columns = match (traced, scan.source.get_logical_plan()) {
            (Some(table), _) => table.columns.clone(),
            (None, Some(view)) => self.of_plan(&view),
            (None, None) => vec![Origins::new(); scan.source.schema().fields().len()],
        };
        match &scan.projection {
            Some(positions) => positions.iter().filter_map(|position| columns.get(*position).cloned()).collect(),
            None => columns,
        }
    }

    /// `columns` has the origins of each column of `input`.
    fn of_expression(&self, expression: &Expr, input: &LogicalPlan, columns: &[Origins]) -> Origins {
        let mut origins = Origins::new();
        let visit = |part: &Expr| {
            match part {
                Expr::Column(column) | Expr::OuterReferenceColumn(_, column) => {
                    let position = input.schema().maybe_index_of_column(column);
                    origins.extend(position.and_then(|position| columns.get(position)).into_iter().flatten().cloned());
                }
                Expr::ScalarSubquery(subquery) => origins.extend(self.of_subquery(subquery, input, columns)),
                Expr::InSubquery(test) => origins.extend(self.of_subquery(&test.subquery, input, columns)),
                _ => {}
            }
            Ok(TreeNodeRecursion::Continue)
        };
        // The visit has no way to fail.
        expression.apply(visit).ok();
        origins
    }

    fn of_subquery(&self, subquery: &Subquery, outer: &LogicalPlan, outer_columns: &[Origins]) -> Origins {
        let mut origins: Origins = self.of_plan(&subquery.subquery).into_iter().flatten().collect();
        for reference in &subquery.outer_ref_columns {
            origins.extend(self.of_expression(reference, outer, outer_columns));
        }
        origins
    }
}

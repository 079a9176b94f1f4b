//! What MySQL knows of the columns of a view on sources' tables, so that a query on the view compares as one on them.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::JoinType;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{Distinct, Expr, ExprSchemable, LogicalPlan, TableScan};
use snapflight_core::column_type::ColumnType;
use snapflight_core::declaration::Declaration;
use snapflight_core::name::same_name;
use snapflight_engine::read::{ColumnCollation, ColumnDetails, TableDetails};

use super::column_flow::through_step;
use super::resolved_table::ResolvedTable;
use crate::types::Collation;

/// For each column of a plan, the details of the tables' columns that it is made of.
type Ingredients<'a> = Vec<Vec<Ingredient<'a>>>;

#[derive(Clone, Copy)]
struct Ingredient<'a> {
    column: &'a ColumnDetails,
    is_unchanged: bool,
}

/// The sources' tables that a statement has read so far, directly or through views.
#[derive(Default)]
pub struct SourceReads {
    tables: Vec<(Arc<dyn TableProvider>, TableDetails)>,
    /// How many of its reads were of anything else.
    pub other_reads: usize,
}

impl SourceReads {
    pub fn note(&mut self, tables: &[ResolvedTable]) {
        for table in tables {
            match table.details() {
                Some(details) => self.tables.push((Arc::clone(&table.provider), details.clone())),
                None => self.other_reads += 1,
            }
        }
    }

    pub fn has_tables(&self) -> bool {
        !self.tables.is_empty()
    }

    /// Whether a plan may compare by its bytes a text that MySQL would compare by a collation.
    pub fn may_ignore_collation(&self, plan: &LogicalPlan) -> bool {
        let has_collations = self.tables.iter().any(|(_, details)| {
            !details.compares_bytes && details.columns.iter().any(|column| column.collation.is_some())
        });
        let stop_if = |is_found| Ok(if is_found { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue });
        has_collations
            && matches!(plan.apply_with_subqueries(|node| stop_if(works_on_text(node))), Ok(TreeNodeRecursion::Stop))
    }

    /// The details of a view whose tables have all been noted.
    pub fn details_of_view(&self, plan: &LogicalPlan) -> TableDetails {
        let compares_bytes = self.tables.iter().any(|(_, details)| details.compares_bytes);
        let mut columns = Vec::new();
        for (field, ingredients) in plan.schema().fields().iter().zip(self.ingredients(plan)) {
            let name = field.name().clone();
            if let [Ingredient { column, .. }, ..] = ingredients[..]
                && ingredients.iter().all(|other| other.is_unchanged && is_same_type(column, other.column))
            {
                columns.push(ColumnDetails { name, ..column.clone() });
            } else if field.data_type().is_string() {
                let collation = common_collation(&ingredients, compares_bytes);
                let declared = Some(Arc::new(Declaration::of_type("text")));
                columns.push(ColumnDetails { name, column_type: ColumnType::Text, digits: None, declared, collation });
            }
        }
        TableDetails { columns, key: Vec::new(), compares_bytes }
    }

    fn ingredients(&self, plan: &LogicalPlan) -> Ingredients<'_> {
        let inputs: Vec<Ingredients<'_>> = plan.inputs().into_iter().map(|input| self.ingredients(input)).collect();
        let computed = |exprs: &[Expr], input: &LogicalPlan| -> Ingredients<'_> {
            exprs.iter().map(|expr| ingredients_of(expr, input, &inputs[0])).collect()
        };
        let mut columns = match plan {
            LogicalPlan::TableScan(scan) => self.of_scan(scan),
            LogicalPlan::Aggregate(step) if matches!(step.group_expr[..], [Expr::GroupingSet(_)]) => {
                let keys = step.schema.columns().into_iter().map(Expr::Column);
                computed(&keys.collect::<Vec<_>>(), &step.input)
            }
            LogicalPlan::Distinct(Distinct::On(step)) => computed(&step.select_expr, &step.input),
            LogicalPlan::Join(join) if matches!(join.join_type, JoinType::RightSemi | JoinType::RightAnti) => {
                inputs[1].clone()
            }
            _ => through_step(plan, &inputs, ingredients_of).unwrap_or_default(),
        };
        columns.resize(plan.schema().fields().len(), Vec::new());
        columns
    }

    fn of_scan(&self, scan: &TableScan) -> Ingredients<'_> {
        let Ok(provider) = source_as_provider(&scan.source) else { return Vec::new() };
        let Some((_, details)) = self.tables.iter().find(|(known, _)| Arc::ptr_eq(known, &provider)) else {
            return Vec::new();
        };
        let of_field = |name: &str| {
            let column = details.columns.iter().find(|column| same_name(&column.name, name));
            column.map(|column| Ingredient { column, is_unchanged: true }).into_iter().collect()
        };
        scan.projected_schema.fields().iter().map(|field| of_field(field.name())).collect()
    }
}

/// `columns` has the ingredients of each column of `input`.
fn ingredients_of<'a>(expr: &Expr, input: &LogicalPlan, columns: &[Vec<Ingredient<'a>>]) -> Vec<Ingredient<'a>> {
    if let Expr::Alias(alias) = expr {
        return ingredients_of(&alias.expr, input, columns);
    }
    let is_bare = matches!(expr, Expr::Column(_));
    let positions = expr.column_refs().into_iter().filter_map(|column| input.schema().maybe_index_of_column(column));
    let used = positions.flat_map(|position| &columns[position]);
    used.map(|used| Ingredient { is_unchanged: is_bare && used.is_unchanged, ..*used }).collect()
}

fn is_same_type(one: &ColumnDetails, other: &ColumnDetails) -> bool {
    one.column_type == other.column_type && one.declared == other.declared && one.collation == other.collation
}

/// A text that is made of several collations gets a name that is none's, so that it is refused where it is compared.
fn common_collation(ingredients: &[Ingredient<'_>], compares_bytes: bool) -> Option<ColumnCollation> {
    let named = |name: &str| Some(ColumnCollation { name: name.to_owned(), is_assumed: false });
    if compares_bytes {
        return named(Collation::BYTES.name());
    }
    let mut collations = ingredients.iter().filter_map(|ingredient| ingredient.column.collation.as_ref());
    let first = collations.next()?;
    if collations.all(|other| other.name == first.name) { Some(first.clone()) } else { named("mixed") }
}

/// Whether a step does anything with a text but pass it on.
fn works_on_text(node: &LogicalPlan) -> bool {
    let inputs = node.inputs();
    let uses_text = |expr: &Expr| {
        expr.column_refs().into_iter().any(|column| {
            let column = Expr::Column(column.clone());
            inputs.iter().any(|input| column.get_type(input.schema()).is_ok_and(|data_type| data_type.is_string()))
        })
    };
    match node {
        LogicalPlan::Projection(step) => {
            step.expr.iter().any(|expr| !matches!(expr.clone().unalias(), Expr::Column(_)) && uses_text(expr))
        }
        LogicalPlan::Distinct(_) => node.schema().fields().iter().any(|field| field.data_type().is_string()),
        _ => node.expressions().iter().any(uses_text),
    }
}

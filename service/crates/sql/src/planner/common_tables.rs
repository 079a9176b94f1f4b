//! The tables of `WITH` clauses. Each is planned anew wherever it is read.

use std::sync::Arc;

use arrow::datatypes::{Field, Schema};
use datafusion::common::Column;
use datafusion::common::TableReference;
use datafusion::datasource::cte_worktable::CteWorkTable;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, lit};
use datafusion::sql::sqlparser::ast::{Cte, Query, SetExpr, SetOperator, SetQuantifier};
use snapflight_core::{Error, Result};

use super::nodes::{self, unsupported};
use super::relation::{NamedValue, Relation, RowOrder};
use super::scope::{CommonTables, LastRound, Scope};
use crate::errors::from_datafusion;
use crate::operators::choice::convert;
use crate::operators::conversion::{Class, as_shown, cast_with, to_text, widened};
use crate::operators::kernel::checked;
use crate::syntax::table_references::reads_table;
use crate::syntax::walk::copy_query;
use crate::types::{SqlType, Typed};

/// It is MySQL's `cte_max_recursion_depth`.
const MOST_ROUNDS: i64 = 1000;

/// The rows of the nearest common table of this name, if there is one.
pub fn find(scope: Scope<'_>, name: &str) -> Result<Option<Relation>> {
    if let Some(last_round) = scope.last_round.filter(|round| round.name == name) {
        return Ok(Some(last_round.rows.clone()));
    }
    for clause in std::iter::successors(scope.common_tables, |clause| clause.scope.common_tables) {
        let Some(index) = clause.definitions.iter().rposition(|table| table.alias.name.value == name) else { continue };
        let table = &clause.definitions[index];
        let earlier = CommonTables { definitions: &clause.definitions[..index], ..*clause };
        let scope = Scope { common_tables: Some(&earlier), ..clause.scope };
        let rows = if clause.is_recursive && reads_table(&table.query, name) {
            plan_recursive(scope, table)?
        } else {
            (scope.plan_query)(scope, &table.query)?.into_columns(scope.context)?
        };
        return rows.aliased(&table.alias).map(Some);
    }
    Ok(None)
}

/// The first part gives the columns their types. The second is run on the rows of its last round until it gives none.
fn plan_recursive(scope: Scope<'_>, table: &Cte) -> Result<Relation> {
    let context = scope.context;
    let name = &table.alias.name.value;
    let Query { body, order_by: None, limit_clause: None, with: None, .. } = &*table.query else {
        return Err(unsupported("ORDER BY, LIMIT or WITH in a recursive query"));
    };
    let SetExpr::SetOperation { left, op: SetOperator::Union, set_quantifier, right } = &**body else {
        return Err(Error::invalid(format!("{name} reads itself, and so must be a UNION")));
    };
    let is_distinct = *set_quantifier != SetQuantifier::All;
    let part = |body: &SetExpr| Query { body: Box::new(body.clone()), ..copy_query(&table.query) };
    let first = (scope.plan_query)(scope, &part(left))?.aliased(&table.alias)?;

    let mut starts = Vec::new();
    for NamedValue { value, .. } in &first.values {
        starts.push(stored(as_shown(value.clone()), is_distinct, scope)?);
    }
    // Counting the rounds would make every row distinct. Such a query ends by itself unless its values grow.
    starts.extend((!is_distinct).then(|| Typed::new(lit(0_i64), SqlType::signed())));
    let names: Vec<String> = starts.iter().map(|_| context.new_name("value")).collect();
    let fields = names.iter().zip(&starts).map(|(name, start)| Field::new(name, start.data_type().clone(), true));

    let work_name = context.new_name(name);
    let work_table = CteWorkTable::new(&work_name, Arc::new(Schema::new(fields.collect::<Vec<_>>())));
    let scan = LogicalPlanBuilder::scan(
        TableReference::bare(work_name.as_str()),
        provider_as_source(Arc::new(work_table)),
        None,
    );
    let scan = scan.and_then(LogicalPlanBuilder::build).map_err(from_datafusion)?;
    let over = |plan: LogicalPlan| {
        let columns = plan.schema().columns().into_iter().map(Expr::Column);
        let named = first.values.iter().zip(&starts).zip(columns.clone());
        let named = named.map(|((old, start), column)| {
            NamedValue::new(old.name.clone(), Typed::new(column, start.sql_type.clone()))
        });
        // The rows of one round come before those of the next.
        let round = columns.clone().skip(first.values.len());
        Relation::new(plan, named.collect(), RowOrder::open(round.chain(columns)))
    };
    let round: Option<Column> = scan.schema().columns().into_iter().nth(first.values.len());
    let last_round = LastRound { name, rows: over(scan) };
    let next = (scope.plan_query)(Scope { last_round: Some(&last_round), ..scope }, &part(right))?;
    if next.values.len() != first.values.len() {
        return Err(Error::invalid(format!("the parts of {name} have different numbers of columns")));
    }

    let mut steps = Vec::new();
    for (NamedValue { value, .. }, start) in next.values.into_iter().zip(&starts) {
        if Class::of(start) == Class::Integer && !matches!(Class::of(&value), Class::Integer | Class::Null) {
            return Err(Error::invalid(format!(
                "a column of {name} starts as an integer and goes on as none; cast its start"
            )));
        }
        let value =
            if Class::of(start) == Class::Date { cast_with("cast_date", value, &[], scope.calls())? } else { value };
        steps.push(convert(value, &start.sql_type, scope.calls())?);
    }
    if let Some(round) = round {
        if !next.plan.schema().has_column(&round) {
            return Err(Error::invalid(format!(
                "the recursive part of {name} must read it directly, and cannot group"
            )));
        }
        let round = Expr::Column(round);
        let complaint = "a recursive query has not ended after 1000 rounds";
        steps.push(checked(round.clone() + lit(1_i64), round.gt_eq(lit(MOST_ROUNDS - 1)), complaint));
    }
    let named = |exprs: Vec<Expr>| exprs.into_iter().zip(&names).map(|(expr, name)| expr.alias(name)).collect();
    let start = nodes::project(first.plan.clone(), named(starts.iter().map(|start| start.expr.clone()).collect()))?;
    let step = nodes::project(next.plan, named(steps))?;
    let recursive = LogicalPlanBuilder::from(start).to_recursive_query(work_name, step, is_distinct);
    Ok(over(recursive.and_then(LogicalPlanBuilder::build).map_err(from_datafusion)?))
}

/// A starting value in a type that has room for the later ones.
fn stored(value: Typed, is_distinct: bool, scope: Scope<'_>) -> Result<Typed> {
    match Class::of(&value) {
        Class::Text if is_distinct => Err(unsupported("a recursive UNION of texts without ALL")),
        Class::Text => to_text(value, scope.calls()),
        Class::Integer if value.data_type().is_unsigned_integer() => Ok(value),
        Class::Integer => Ok(widened(value, SqlType::signed())),
        Class::Null => Err(Error::invalid("a column of a recursive query starts as NULL; cast that to its type")),
        _ => Ok(value),
    }
}

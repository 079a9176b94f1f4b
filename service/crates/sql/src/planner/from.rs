//! The tables of a `FROM` clause.

use std::sync::Arc;

use datafusion::catalog::{TableFunctionArgs, TableProvider};
use datafusion::common::Column;
use datafusion::common::TableReference;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, lit};
use datafusion::sql::sqlparser::ast::{FunctionArg, TableAlias, TableFactor, TableWithJoins};
use snapflight_core::name::same_name;
use snapflight_core::{Error, ErrorKind, Result};

use super::binder::Binder;
use super::common_tables;
use super::joins::{JoinClause, join};
use super::json_table::join_json_table;
use super::nodes::{self, unsupported};
use super::relation::{NamedValue, Relation, RowOrder};
use super::scope::Scope;
use super::source_table::{SourceColumn, SourceTable};
use crate::errors::from_datafusion;
use crate::operators::constant::value_of;
use crate::operators::conversion::is_utc;
use crate::operators::keys::sort_key;
use crate::syntax::expressions::positional;
use crate::syntax::table_references::last_part;
use crate::types::{SqlType, Typed};

pub fn plan_tables(scope: Scope<'_>, tables: &[TableWithJoins]) -> Result<Relation> {
    let mut rows: Option<Relation> = None;
    for table in tables {
        rows = Some(match rows {
            None => plan_joins(scope, None, table)?,
            // A comma binds less tightly than JOIN. That matters only to outer joins, and a lateral table needs all.
            Some(left) if has_lateral_table(table) => plan_joins(scope, Some(left), table)?,
            Some(left) => join(scope, left, JoinClause::CROSS, plan_joins(scope, None, table)?, false)?,
        });
    }
    rows.map_or_else(no_table, Ok)
}

fn no_table() -> Result<Relation> {
    Ok(Relation { has_one_row_at_most: true, ..Relation::new(nodes::one_row()?, Vec::new(), RowOrder::default()) })
}

fn has_lateral_table(table: &TableWithJoins) -> bool {
    let mut factors = std::iter::once(&table.relation).chain(table.joins.iter().map(|joined| &joined.relation));
    factors.any(|factor| matches!(factor, TableFactor::Derived { lateral: true, .. } | TableFactor::JsonTable { .. }))
}

fn plan_joins(scope: Scope<'_>, before_comma: Option<Relation>, table: &TableWithJoins) -> Result<Relation> {
    let mut rows = match (before_comma, &table.relation) {
        (Some(left), first) => join_factor(scope, left, JoinClause::CROSS, first)?,
        (None, first @ TableFactor::JsonTable { .. }) => join_factor(scope, no_table()?, JoinClause::CROSS, first)?,
        (None, first) => plan_factor(scope, first)?,
    };
    for joined in &table.joins {
        rows = join_factor(scope, rows, JoinClause::of(&joined.join_operator)?, &joined.relation)?;
    }
    Ok(rows)
}

fn join_factor(scope: Scope<'_>, left: Relation, clause: JoinClause<'_>, factor: &TableFactor) -> Result<Relation> {
    match factor {
        TableFactor::JsonTable { .. } => join_json_table(scope, left, clause, factor),
        TableFactor::Derived { lateral: true, subquery, alias, .. } => {
            let right = scope.plan_subquery(subquery, &left.values)?.into_columns(scope.context)?;
            join(scope, left, clause, aliased(right, alias.as_ref())?, true)
        }
        _ => join(scope, left, clause, plan_factor(scope, factor)?, false),
    }
}

fn plan_factor(scope: Scope<'_>, factor: &TableFactor) -> Result<Relation> {
    match factor {
        TableFactor::Table { name, alias, args, .. } => {
            let name = last_part(name);
            let rows = match args {
                Some(arguments) => table_function(scope, name, &arguments.args)?,
                None => named_table(scope, name, alias.as_ref().map_or(name, |alias| &alias.name.value))?,
            };
            aliased(rows.of_table(name), alias.as_ref())
        }
        TableFactor::Derived { subquery, alias, sample: None, .. } => {
            aliased((scope.plan_query)(scope, subquery)?.into_columns(scope.context)?, alias.as_ref())
        }
        TableFactor::NestedJoin { table_with_joins, alias } => {
            aliased(plan_joins(scope, None, table_with_joins)?, alias.as_ref())
        }
        other => Err(unsupported(format_args!("the table {other}"))),
    }
}

fn aliased(rows: Relation, alias: Option<&TableAlias>) -> Result<Relation> {
    match alias {
        Some(alias) => rows.aliased(alias),
        None => Ok(rows),
    }
}

fn named_table(scope: Scope<'_>, name: &str, alias: &str) -> Result<Relation> {
    if let Some(rows) = common_tables::find(scope, name)? {
        return Ok(rows);
    }
    match scope.context.inputs.tables.iter().find(|table| table.name == name) {
        Some(table) => source_table(scope, table, alias),
        None => Err(ErrorKind::NotFound.error(format!("no table is named {name}"))),
    }
}

fn scan(scope: Scope<'_>, provider: Arc<dyn TableProvider>, alias: &str) -> Result<LogicalPlan> {
    let name = TableReference::bare(scope.context.new_name(alias));
    let scan = LogicalPlanBuilder::scan(name, provider_as_source(provider), None);
    scan.and_then(LogicalPlanBuilder::build).map_err(from_datafusion)
}

fn source_table(scope: Scope<'_>, table: &SourceTable, alias: &str) -> Result<Relation> {
    let plan = scan(scope, Arc::clone(&table.provider), alias)?;
    let mut values: Vec<NamedValue> = Vec::with_capacity(plan.schema().fields().len());
    for (qualifier, field) in plan.schema().iter() {
        let column = table.column(field);
        let assumption = assumption_of(scope, &table.label, &column).map(Arc::from);
        let name = Column::from((qualifier, field));
        if column.may_have_labels {
            scope.context.note_undeclared_text(name.clone(), &table.label);
        }
        let value = Typed::new(Expr::Column(name), column.sql_type);
        values.push(NamedValue { assumption, ..NamedValue::new(field.name().clone(), value) });
    }
    let key_values = table.details.key.iter().map(|name| values.iter().find(|value| same_name(&value.name, name)));
    let identity: Vec<&NamedValue> = match key_values.collect::<Option<Vec<_>>>() {
        Some(key) if !key.is_empty() => values.first().filter(|_| table.is_series).into_iter().chain(key).collect(),
        _ => values.iter().collect(),
    };
    // A key is unique in its collation. Whole rows are told apart by their bytes.
    let key_of = |named: &NamedValue| match table.details.key.is_empty() {
        true => named.value.expr.clone(),
        false => sort_key(named.value.clone(), scope.calls()).unwrap_or_else(|_| named.value.expr.clone()),
    };
    let order = RowOrder { is_over_series: table.is_series, ..RowOrder::open(identity.into_iter().map(key_of)) };
    Ok(Relation::new(plan, values, order))
}

/// What the receipt must say if the answer rests on how a column compares.
fn assumption_of(scope: Scope<'_>, table: &str, column: &SourceColumn<'_>) -> Option<String> {
    if let Some(collation) = column.assumed_collation {
        return Some(format!(
            "{table}: text with no declared collation is {collation}; give the DDL with --schema, or set --collation"
        ));
    }
    if column.may_lack_zone && !is_utc(&scope.calls().zone) {
        return Some(format!(
            "{table}: a DATETIME is in UTC, and is read in time_zone; set time_zone to UTC to have it read as it is stored"
        ));
    }
    None
}

/// One of DataFusion's, such as `generate_series`.
fn table_function(scope: Scope<'_>, name: &str, arguments: &[FunctionArg]) -> Result<Relation> {
    let state = scope.context.inputs.state;
    let function = state.table_functions().get(name).ok_or_else(|| unsupported(format_args!("the function {name}")))?;
    let no_order = RowOrder::default();
    let mut constants = Vec::new();
    for argument in arguments {
        let not_constant = || Error::invalid(format!("{name} takes constants, and not {argument}"));
        let value = Binder::new(scope, &[], &no_order).bind(positional(argument).ok_or_else(not_constant)?)?;
        constants.push(lit(value_of(&value.expr).ok_or_else(not_constant)?));
    }
    let provider = function.create_table_provider_with_args(TableFunctionArgs::new(&constants, state));
    let plan = scan(scope, provider.map_err(from_datafusion)?, name)?;
    let named = |column: Column, data_type| {
        NamedValue::new(column.name.clone(), Typed::new(Expr::Column(column), SqlType::of(data_type)))
    };
    let values = plan.schema().iter().map(|field| named(Column::from(field), field.1.data_type().clone())).collect();
    let order = RowOrder::open(plan.schema().columns().into_iter().map(Expr::Column));
    Ok(Relation::new(plan, values, order))
}

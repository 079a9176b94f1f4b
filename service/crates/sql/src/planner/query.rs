//! A whole query: its `WITH` clause, its body, and the `ORDER BY` and `LIMIT` after that.

use datafusion::logical_expr::JoinType;
use datafusion::sql::sqlparser::ast::{OrderByKind, Query, SetExpr, SetOperator, SetQuantifier};
use snapflight_core::Result;

use super::clauses::{limit_rows, order_results};
use super::nodes::unsupported;
use super::relation::Relation;
use super::scope::{CommonTables, Scope};
use super::select::plan_select;
use super::set_operations::{compare_parts, distinct_rows, plan_values, union_all};

pub fn plan_query(scope: Scope<'_>, query: &Query) -> Result<Relation> {
    if query.for_clause.is_some()
        || query.settings.is_some()
        || query.format_clause.is_some()
        || !query.pipe_operators.is_empty()
    {
        return Err(unsupported("FOR XML, FOR JSON, SETTINGS, FORMAT or |>"));
    }
    let clause = query.with.as_ref().map(|with| CommonTables {
        definitions: &with.cte_tables,
        is_recursive: with.recursive,
        scope,
    });
    let scope = Scope { common_tables: clause.as_ref().or(scope.common_tables), ..scope };
    let order_by = match query.order_by.as_ref().map(|clause| &clause.kind) {
        None => &[][..],
        Some(OrderByKind::Expressions(keys)) => keys,
        Some(OrderByKind::All(_)) => return Err(unsupported("ORDER BY ALL")),
    };
    let rows = match &*query.body {
        SetExpr::Select(select) => plan_select(scope, select, order_by)?,
        body => order_results(scope, plan_body(scope, body)?, order_by)?,
    };
    limit_rows(scope, rows, query)
}

fn plan_body(scope: Scope<'_>, body: &SetExpr) -> Result<Relation> {
    let context = scope.context;
    let (left, operator, quantifier, right) = match body {
        SetExpr::Select(select) => return plan_select(scope, select, &[]),
        SetExpr::Query(query) => return plan_query(scope, query),
        SetExpr::Values(values) => return plan_values(scope, values),
        SetExpr::SetOperation { left, op, set_quantifier, right } => (left, op, set_quantifier, right),
        _ => return Err(unsupported("a statement within a query")),
    };
    let keeps_repeats = match quantifier {
        SetQuantifier::All => true,
        SetQuantifier::Distinct | SetQuantifier::None => false,
        other => return Err(unsupported(format_args!("{operator} {other}"))),
    };
    let join_type = match operator {
        SetOperator::Intersect => JoinType::LeftSemi,
        SetOperator::Except | SetOperator::Minus => JoinType::LeftAnti,
        SetOperator::Union => {
            let parts = parts_of_union(body, keeps_repeats).into_iter().map(|part| plan_body(scope, part));
            let rows = union_all(context, parts.collect::<Result<_>>()?)?;
            return if keeps_repeats { Ok(rows) } else { distinct_rows(context, rows) };
        }
    };
    compare_parts(context, [plan_body(scope, left)?, plan_body(scope, right)?], join_type, keeps_repeats)
}

/// The parts of a chain of unions that can be taken as one. A last `UNION` without `ALL` takes in all before it.
fn parts_of_union(mut body: &SetExpr, keeps_repeats: bool) -> Vec<&SetExpr> {
    let mut parts = Vec::new();
    while let SetExpr::SetOperation { left, op: SetOperator::Union, set_quantifier, right } = body
        && (*set_quantifier == SetQuantifier::All
            || (!keeps_repeats && matches!(set_quantifier, SetQuantifier::Distinct | SetQuantifier::None)))
    {
        parts.push(&**right);
        body = left;
    }
    parts.push(body);
    parts.reverse();
    parts
}

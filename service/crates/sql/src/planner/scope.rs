//! What the names in a part of a query refer to, apart from the columns of its own tables.

use std::sync::Arc;

use datafusion::logical_expr::Expr;
use datafusion::sql::sqlparser::ast::{Cte, Query};
use snapflight_core::{Error, Result};

use super::context::Context;
use super::nodes::replace;
use super::relation::{NamedValue, Relation};
use crate::functions::calls::CallContext;

/// Queries lie within expressions and tables, and those within queries. Passing this down keeps imports one-way.
pub type PlanQuery = fn(Scope<'_>, &Query) -> Result<Relation>;

#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub context: &'a Context<'a>,
    pub plan_query: PlanQuery,
    pub common_tables: Option<&'a CommonTables<'a>>,
    /// The columns of the query that this one is a subquery of.
    pub outer: Option<&'a OuterValues<'a>>,
    /// While the recursive part of a common table is planned, the rows of its last round.
    pub last_round: Option<&'a LastRound<'a>>,
}

/// The definitions of one `WITH` clause that are in sight.
pub struct CommonTables<'a> {
    pub definitions: &'a [Cte],
    pub is_recursive: bool,
    /// The scope in which the clause stands.
    pub scope: Scope<'a>,
}

pub struct OuterValues<'a> {
    pub values: &'a [NamedValue],
    pub outer: Option<&'a OuterValues<'a>>,
}

pub struct LastRound<'a> {
    pub name: &'a str,
    pub rows: Relation,
}

impl<'a> Scope<'a> {
    pub fn calls(&self) -> &'a CallContext {
        self.context.calls()
    }

    /// Plans a query that may refer to `values`.
    pub fn plan_subquery(self, query: &Query, values: &[NamedValue]) -> Result<Relation> {
        let outer = OuterValues { values, outer: self.outer };
        (self.plan_query)(Scope { outer: Some(&outer), ..self }, query)
    }

    /// The column of the nearest enclosing query that has it.
    pub fn find_outer(&self, table: Option<&str>, name: &str) -> Result<Option<NamedValue>> {
        for level in std::iter::successors(self.outer, |level| level.outer) {
            if let Some(found) = find(level.values, table, name)? {
                let mut found = found.clone();
                let field = Arc::new(arrow::datatypes::Field::new(name, found.value.data_type().clone(), true));
                replace(&mut found.value.expr, &mut |part| match part {
                    Expr::Column(column) => Some(Expr::OuterReferenceColumn(Arc::clone(&field), column.clone())),
                    _ => None,
                })?;
                return Ok(Some(found));
            }
        }
        Ok(None)
    }
}

/// It is an error if several different values have the name.
pub fn find<'v>(values: &'v [NamedValue], table: Option<&str>, name: &str) -> Result<Option<&'v NamedValue>> {
    let is_meant = |value: &&NamedValue| {
        value.name == name && if table.is_some() { value.table.as_deref() == table } else { !value.needs_table }
    };
    let mut found = values.iter().filter(is_meant);
    let Some(first) = found.next() else { return Ok(None) };
    if found.any(|other| other.value.expr != first.value.expr) {
        return Err(Error::invalid(format!("column {name} is ambiguous; put its table before it")));
    }
    Ok(Some(first))
}

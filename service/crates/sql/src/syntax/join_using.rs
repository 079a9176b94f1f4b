//! Qualifies the columns of `JOIN ... USING` that WHERE names alone. DataFusion takes those for ambiguous, and MySQL
//! does not.

use datafusion::sql::sqlparser::ast::{
    Expr, Ident, JoinConstraint, JoinOperator, Query, Select, Statement, TableWithJoins,
};
use snapflight_core::Result;

use super::table_references::exposed_name;
use super::walk::{Tree, Visitor};

/// Gives each such name the table whose value the join keeps. Names must be in lower case already.
pub fn qualify_join_columns(statement: &mut Statement) -> Result<()> {
    statement.walk(&mut SelectFinder)
}

/// A column of USING, with the table whose value the join keeps.
struct JoinColumn {
    table: Ident,
    column: Ident,
}

fn join_columns(from: &TableWithJoins) -> Vec<JoinColumn> {
    use JoinOperator::{Inner, Join, Left, LeftOuter, Right, RightOuter};
    let mut found = Vec::new();
    for (index, join) in from.joins.iter().enumerate() {
        let (constraint, kept_table) = match &join.join_operator {
            Join(constraint) | Inner(constraint) | Right(constraint) | RightOuter(constraint) => {
                (constraint, &join.relation)
            }
            // The left side of a later join is not one table.
            Left(constraint) | LeftOuter(constraint) if index == 0 => (constraint, &from.relation),
            _ => continue,
        };
        let JoinConstraint::Using(columns) = constraint else { continue };
        let Some(table) = exposed_name(kept_table) else { continue };
        for column in columns.iter().filter_map(|name| name.0.last()?.as_ident()) {
            found.push(JoinColumn { table: table.clone(), column: column.clone() });
        }
    }
    found
}

struct SelectFinder;

impl Visitor for SelectFinder {
    fn enter_select(&mut self, select: &mut Select) -> Result<()> {
        let Some(condition) = &mut select.selection else { return Ok(()) };
        let columns = select.from.iter().flat_map(join_columns).collect();
        condition.walk(&mut Qualifier { columns, subquery_depth: 0 })
    }
}

/// Qualifies the names of one WHERE clause. It leaves subqueries alone, as they have tables of their own.
struct Qualifier {
    /// The columns in the order of the joins. The last join that has a name decides its table.
    columns: Vec<JoinColumn>,
    subquery_depth: usize,
}

impl Visitor for Qualifier {
    fn enter_query(&mut self, _: &mut Query) {
        self.subquery_depth += 1;
    }

    fn leave_query(&mut self) {
        self.subquery_depth -= 1;
    }

    fn enter_expression(&mut self, expr: &mut Expr) {
        if self.subquery_depth == 0
            && let Expr::Identifier(name) = expr
            && let Some(joined) = self.columns.iter().rfind(|joined| joined.column.value == name.value)
        {
            *expr = Expr::CompoundIdentifier(vec![joined.table.clone(), joined.column.clone()]);
        }
    }
}

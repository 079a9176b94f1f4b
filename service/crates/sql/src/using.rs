//! DataFusion takes a column of `JOIN ... USING` for ambiguous where WHERE names it alone. MySQL does not.

use std::convert::Infallible;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    Expr, Ident, JoinConstraint, JoinOperator, Query, Select, Statement, TableFactor, VisitMut, VisitorMut,
};

/// Gives each such name the table whose value the join keeps. Names must be in lower case already.
pub fn qualify(statement: &mut Statement) {
    let ControlFlow::Continue(()) = statement.visit(&mut Selects);
}

fn alias(factor: &TableFactor) -> Option<&Ident> {
    match factor {
        TableFactor::Table { alias: Some(alias), .. } | TableFactor::Derived { alias: Some(alias), .. } => {
            Some(&alias.name)
        }
        TableFactor::Table { name, .. } => name.0.last()?.as_ident(),
        _ => None,
    }
}

struct Selects;

impl VisitorMut for Selects {
    type Break = Infallible;

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Infallible> {
        use JoinOperator::{Inner, Join, Left, LeftOuter, Right, RightOuter};
        let mut owners = Vec::new();
        for (from, (index, join)) in
            select.from.iter().flat_map(|from| std::iter::repeat(from).zip(from.joins.iter().enumerate()))
        {
            let (constraint, kept) = match &join.join_operator {
                Join(on) | Inner(on) | Right(on) | RightOuter(on) => (on, &join.relation),
                Left(on) | LeftOuter(on) if index == 0 => (on, &from.relation),
                _ => continue,
            };
            if let (JoinConstraint::Using(columns), Some(table)) = (constraint, alias(kept)) {
                owners.extend(
                    columns.iter().filter_map(|name| Some([table.clone(), name.0.last()?.as_ident()?.clone()])),
                );
            }
        }
        select.selection.visit(&mut Condition { owners, subqueries: 0 })
    }
}

struct Condition {
    /// (table, column), in the order of the joins.
    owners: Vec<[Ident; 2]>,
    subqueries: usize,
}

impl VisitorMut for Condition {
    type Break = Infallible;

    fn pre_visit_query(&mut self, _: &mut Query) -> ControlFlow<Infallible> {
        self.subqueries += 1;
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<Infallible> {
        self.subqueries -= 1;
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Infallible> {
        if let (Expr::Identifier(name), 0) = (&expr, self.subqueries)
            && let Some(owner) = self.owners.iter().rfind(|[_, column]| column.value == name.value)
        {
            *expr = Expr::CompoundIdentifier(owner.to_vec());
        }
        ControlFlow::Continue(())
    }
}

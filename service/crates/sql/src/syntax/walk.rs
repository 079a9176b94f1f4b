//! Walks and copies syntax trees.
//!
//! sqlparser's visitors are generic, so each one would be compiled over all of its node types, and its derived `Clone`
//! would be compiled again in each module that calls it. Going through this module compiles each of them once.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{Expr, Ident, Query, Select, Statement, TableFactor, VisitMut, VisitorMut};
use snapflight_core::{Error, Result};

/// Is called for the nodes of a tree: `enter` before a node's children, and `leave` after them. An error ends the walk.
pub trait Visitor {
    fn enter_query(&mut self, _query: &mut Query) {}

    fn leave_query(&mut self) {}

    fn enter_select(&mut self, _select: &mut Select) -> Result<()> {
        Ok(())
    }

    fn enter_table(&mut self, _table: &mut TableFactor) -> Result<()> {
        Ok(())
    }

    fn enter_expression(&mut self, _expr: &mut Expr) {}

    fn leave_expression(&mut self, _expr: &mut Expr) -> Result<()> {
        Ok(())
    }

    fn enter_identifier(&mut self, _identifier: &mut Ident) {}
}

/// A statement or an expression.
pub trait Tree: Send {
    fn walk(&mut self, visitor: &mut dyn Visitor) -> Result<()>;

    /// Calls `edit` for each expression, innermost first.
    fn edit_expressions(&mut self, edit: &mut dyn FnMut(&mut Expr) -> Result<()>) -> Result<()> {
        self.walk(&mut ExpressionEditor(edit))
    }
}

impl Tree for Statement {
    fn walk(&mut self, visitor: &mut dyn Visitor) -> Result<()> {
        let mut adapter = Adapter { visitor, error: None };
        let _ = self.visit(&mut adapter);
        adapter.error.map_or(Ok(()), Err)
    }
}

impl Tree for Expr {
    fn walk(&mut self, visitor: &mut dyn Visitor) -> Result<()> {
        let mut adapter = Adapter { visitor, error: None };
        let _ = self.visit(&mut adapter);
        adapter.error.map_or(Ok(()), Err)
    }
}

/// Use this in place of `Expr::clone`.
#[inline(never)]
pub fn copy(expr: &Expr) -> Expr {
    expr.clone()
}

/// Use this in place of `Statement::clone`.
#[inline(never)]
pub fn copy_statement(statement: &Statement) -> Statement {
    statement.clone()
}

/// Use this in place of `Query::clone`.
#[inline(never)]
pub fn copy_query(query: &Query) -> Query {
    query.clone()
}

struct ExpressionEditor<'a>(&'a mut dyn FnMut(&mut Expr) -> Result<()>);

impl Visitor for ExpressionEditor<'_> {
    fn leave_expression(&mut self, expr: &mut Expr) -> Result<()> {
        (self.0)(expr)
    }
}

/// The crate's only implementation of sqlparser's visitor.
struct Adapter<'a> {
    visitor: &'a mut dyn Visitor,
    /// The error that ended the walk.
    error: Option<Error>,
}

impl Adapter<'_> {
    fn stop_on_error(&mut self, outcome: Result<()>) -> ControlFlow<()> {
        let Err(error) = outcome else { return ControlFlow::Continue(()) };
        self.error = Some(error);
        ControlFlow::Break(())
    }
}

impl VisitorMut for Adapter<'_> {
    type Break = ();

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<()> {
        self.visitor.enter_query(query);
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<()> {
        self.visitor.leave_query();
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<()> {
        let outcome = self.visitor.enter_select(select);
        self.stop_on_error(outcome)
    }

    fn pre_visit_table_factor(&mut self, table: &mut TableFactor) -> ControlFlow<()> {
        let outcome = self.visitor.enter_table(table);
        self.stop_on_error(outcome)
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        self.visitor.enter_expression(expr);
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        let outcome = self.visitor.leave_expression(expr);
        self.stop_on_error(outcome)
    }

    fn pre_visit_ident(&mut self, identifier: &mut Ident) -> ControlFlow<()> {
        self.visitor.enter_identifier(identifier);
        ControlFlow::Continue(())
    }
}

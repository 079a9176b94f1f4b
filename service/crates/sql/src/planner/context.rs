//! What all parts of one statement's planning share.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, HashMap};

use datafusion::common::Column;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::execution::SessionState;
use datafusion::logical_expr::Expr;
use snapflight_core::Result;

use super::source_table::SourceTable;
use crate::errors::from_datafusion;
use crate::functions::calls::CallContext;
use crate::syntax::expansion::plan_too_large;
use crate::types::Typed;

/// How many expressions a statement may come to in the forms that repeat an operand, as `BETWEEN` does.
const MOST_REPEATED_EXPRESSIONS: usize = 400_000;

/// What a statement is planned from, besides its syntax tree.
pub struct Inputs<'a> {
    pub state: &'a SessionState,
    pub tables: &'a [SourceTable],
    pub calls: CallContext,
    /// Whether each run must give the same rows in the same order, even where the query leaves that open.
    pub is_repeatable: bool,
}

pub struct Context<'a> {
    pub inputs: &'a Inputs<'a>,
    /// Whether a `LIMIT` with no `ORDER BY` takes the first rows by key, and not any.
    pub orders_every_limit: bool,
    /// Whether a part of the plan that runs twice has a `LIMIT` that takes any rows.
    pub repeats_unordered_limit: Cell<bool>,
    names_made: Cell<usize>,
    repeated_expressions: Cell<usize>,
    /// What the receipt has to say about the collations that the answer rests on.
    assumptions: RefCell<BTreeSet<String>>,
    /// The text columns that no DDL declares, each with the label of its table.
    undeclared_texts: RefCell<HashMap<Column, String>>,
}

impl<'a> Context<'a> {
    pub fn new(inputs: &'a Inputs<'a>, orders_every_limit: bool) -> Self {
        Self {
            inputs,
            orders_every_limit,
            repeats_unordered_limit: Cell::new(false),
            names_made: Cell::new(0),
            repeated_expressions: Cell::new(0),
            assumptions: RefCell::default(),
            undeclared_texts: RefCell::default(),
        }
    }

    pub fn calls(&self) -> &'a CallContext {
        &self.inputs.calls
    }

    /// A name that nothing else in the plan has. `EXPLAIN` shows the hint.
    pub fn new_name(&self, hint: &str) -> String {
        self.names_made.set(self.names_made.get() + 1);
        format!("{hint}@{}", self.names_made.get())
    }

    pub fn new_column(&self, hint: &str) -> Column {
        Column::new_unqualified(self.new_name(hint))
    }

    /// Counts an expression that holds copies of its operands, since nesting such forms doubles the size each time.
    pub fn count_repeated(&self, expr: &Expr) -> Result<()> {
        let mut count = self.repeated_expressions.get();
        let outcome = expr.apply(|part| {
            count += usize::from(!matches!(part, Expr::Literal(..)));
            Ok(if count > MOST_REPEATED_EXPRESSIONS { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
        });
        self.repeated_expressions.set(count);
        if outcome.map_err(from_datafusion)? == TreeNodeRecursion::Stop { Err(plan_too_large()) } else { Ok(()) }
    }

    /// Counts a value's own values, which are copies of its parts.
    pub fn counting_own_values(&self, value: Typed) -> Result<Typed> {
        value.own_values().iter().try_for_each(|own| self.count_repeated(&own.expr))?;
        Ok(value)
    }

    pub fn assume(&self, assumption: &str) {
        if !self.assumptions.borrow().contains(assumption) {
            self.assumptions.borrow_mut().insert(assumption.to_owned());
        }
    }

    pub fn note_undeclared_text(&self, column: Column, table: &str) {
        self.undeclared_texts.borrow_mut().insert(column, table.to_owned());
    }

    /// Notes that the query asks for the order of a value.
    pub fn note_sorted(&self, value: &Expr) {
        if let Expr::Column(column) = value
            && let Some(table) = self.undeclared_texts.borrow().get(column)
        {
            let name = &column.name;
            self.assume(&format!("{table}: {name} sorts as a text, and is no ENUM or SET; give the DDL with --schema"));
        }
    }

    pub fn into_assumptions(self) -> BTreeSet<String> {
        self.assumptions.into_inner()
    }
}

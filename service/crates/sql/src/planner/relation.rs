//! Rows as a part of a query gives them: a plan, the values that names stand for, and the order of the rows.

use std::sync::Arc;

use datafusion::logical_expr::{Expr, LogicalPlan, SortExpr};
use datafusion::sql::sqlparser::ast::TableAlias;
use snapflight_core::{Error, Result};

use super::context::Context;
use super::nodes::{self, Computed};
use crate::operators::conversion::as_shown;
use crate::types::Typed;

#[derive(Clone)]
pub struct NamedValue {
    /// The name or the alias of its table.
    pub table: Option<Arc<str>>,
    pub name: String,
    /// An expression over the columns of the relation's plan.
    pub value: Typed,
    /// Whether a column of `JOIN ... USING` has taken its bare name.
    pub needs_table: bool,
    /// What the receipt must say if the answer rests on the value's collation.
    pub assumption: Option<Arc<str>>,
}

impl NamedValue {
    pub fn new(name: String, value: Typed) -> Self {
        Self { table: None, name, value, needs_table: false, assumption: None }
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Sorting {
    /// The query leaves the order open.
    #[default]
    Open,
    Wanted,
    /// The plan gives its rows in the order.
    Done,
}

/// The order of `ORDER BY`, followed by what decides ties: a table's key, or a group's. Rows that are equal in all of
/// it are equal.
#[derive(Clone, Default)]
pub struct RowOrder {
    pub keys: Vec<SortExpr>,
    pub sorting: Sorting,
    /// Whether the rows are those of a series, where an aggregate is much faster if it does not ask for their order.
    pub is_over_series: bool,
}

impl RowOrder {
    pub fn open(keys: impl IntoIterator<Item = Expr>) -> Self {
        Self { keys: keys.into_iter().map(ascending).collect(), ..Self::default() }
    }

    /// Some keys, and then this order for their ties. A key that can decide nothing is left out.
    pub fn after(&self, first: Vec<SortExpr>) -> Vec<SortExpr> {
        let mut keys: Vec<SortExpr> = Vec::new();
        for key in first.into_iter().chain(self.keys.iter().cloned()) {
            if !matches!(key.expr, Expr::Literal(..)) && keys.iter().all(|earlier| earlier.expr != key.expr) {
                keys.push(key);
            }
        }
        keys
    }
}

/// Null is the least value, as in MySQL.
pub fn ascending(key: Expr) -> SortExpr {
    key.sort(true, true)
}

#[derive(Clone)]
pub struct Relation {
    pub plan: LogicalPlan,
    pub values: Vec<NamedValue>,
    pub order: RowOrder,
    pub has_one_row_at_most: bool,
    /// Whether MySQL would store the rows before another query reads them, which rounds a quotient to what it shows.
    pub is_stored: bool,
}

impl Relation {
    pub fn new(plan: LogicalPlan, values: Vec<NamedValue>, order: RowOrder) -> Self {
        Self { plan, values, order, has_one_row_at_most: false, is_stored: false }
    }

    /// Has the values known as columns of one table.
    pub fn of_table(mut self, name: &str) -> Self {
        let table: Arc<str> = name.into();
        self.values.retain(|value| !value.needs_table);
        self.values.iter_mut().for_each(|value| value.table = Some(Arc::clone(&table)));
        self
    }

    /// Gives the table a name, and its columns theirs if the alias lists any.
    pub fn aliased(self, alias: &TableAlias) -> Result<Self> {
        let mut rows = self.of_table(&alias.name.value);
        let (listed, present) = (alias.columns.len(), rows.values.len());
        if listed > 0 && listed != present {
            return Err(Error::invalid(format!("{} names {listed} columns, and has {present}", alias.name.value)));
        }
        rows.values
            .iter_mut()
            .zip(&alias.columns)
            .for_each(|(value, column)| value.name.clone_from(&column.name.value));
        Ok(rows)
    }

    pub fn sorted(mut self) -> Self {
        if self.order.sorting != Sorting::Done && !self.has_one_row_at_most {
            self.plan = nodes::sort(self.plan, self.order.after(Vec::new()));
        }
        self.order.sorting = Sorting::Done;
        self
    }

    /// Computes each value and each key of the order into a column, so that an outer join can make it null.
    pub fn into_columns(mut self, context: &Context<'_>) -> Result<Self> {
        let mut computed: Vec<Computed> = Vec::new();
        let mut to_column = |expr: &mut Expr, hint: &str| {
            let column = match &*expr {
                Expr::Column(column) => column.clone(),
                _ => context.new_column(hint),
            };
            let expr = std::mem::replace(expr, Expr::Column(column.clone()));
            if computed.iter().all(|known| known.column != column) {
                computed.push(Computed { expr, column });
            }
        };
        for named in &mut self.values {
            if self.is_stored {
                named.value = as_shown(named.value.clone());
            }
            to_column(&mut named.value.expr, "value");
        }
        self.order.keys.iter_mut().for_each(|key| to_column(&mut key.expr, "order"));
        self.plan = nodes::project(self.plan, computed.into_iter().map(Computed::aliased).collect())?;
        if self.order.sorting == Sorting::Done {
            self.order.sorting = Sorting::Wanted;
        }
        Ok(self)
    }
}

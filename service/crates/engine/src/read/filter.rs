//! Filters on a row's values, as callers give them.
//!
//! A filter runs on stored versions, each of which is visible or not on its own account. It can therefore never bring
//! back a row that a change superseded.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray};
use snapflight_core::Result;
use snapflight_core::literal::Literal;

use crate::request::{Conditions, literals};

#[derive(Clone, Debug)]
pub enum Test {
    /// A null among the values matches null.
    OneOf(Vec<Literal>),
    /// A range with both ends included. It only rules out row groups, so a [`RowTest`] has to rule out the rows.
    Within(Option<Literal>, Option<Literal>),
}

#[derive(Clone, Debug)]
pub struct Condition {
    pub column: String,
    pub test: Test,
}

/// Takes the tested columns and their number of rows, and says which rows pass.
type Evaluate = dyn Fn(Vec<ArrayRef>, usize) -> Result<BooleanArray> + Send + Sync;

/// Any function of some columns, which it is given in the types of the answer.
#[derive(Clone)]
pub struct RowTest {
    pub columns: Vec<String>,
    pub evaluate: Arc<Evaluate>,
}

/// A row passes if it meets every condition and the row test.
#[derive(Clone, Default)]
pub struct Filter {
    pub conditions: Vec<Condition>,
    pub row_test: Option<RowTest>,
}

impl Filter {
    pub fn of(given: Option<&Conditions>) -> Self {
        let conditions = given.into_iter().flatten();
        let conditions = conditions
            .map(|(column, values)| Condition { column: column.clone(), test: Test::OneOf(literals(values)) });
        Self { conditions: conditions.collect(), row_test: None }
    }
}

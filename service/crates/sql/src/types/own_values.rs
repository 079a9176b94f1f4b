//! The values that MySQL hands to a function in the place of what an expression gives when it is stored.
//!
//! `IF(paid, 1, price)` is a decimal, and is stored as `1.00`. Yet `CONCAT` asks the chosen branch itself, and gets `1`.

use datafusion::logical_expr::Expr;

use super::sql_type::SqlType;

/// What a function takes an argument for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reading {
    Text,
    Number,
    /// The operand of a cast to an integer, or of a bit operator.
    Integer,
    Time,
    /// A value that goes into a document, or is compared with one.
    Json,
}

#[derive(Clone, Debug, PartialEq)]
pub struct OwnValue {
    /// It is null in the rows in which the stored value holds.
    pub expr: Expr,
    pub sql_type: SqlType,
    /// The readings that get this value.
    pub readings: &'static [Reading],
}

#[derive(Debug, PartialEq)]
pub(super) struct OwnValues {
    /// The expression that they belong to. They do not hold for one that has been rewritten since.
    pub of: Expr,
    pub values: Vec<OwnValue>,
}

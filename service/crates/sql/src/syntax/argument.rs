//! An argument that may have a name, as in `name => value`.

use datafusion::sql::sqlparser::ast::{Expr, FunctionArg, FunctionArgExpr};
use snapflight_core::{Error, Result};

/// An argument of a table function or of a time travel clause.
pub struct Argument<'a> {
    /// The name before `=>`, in lower case.
    pub name: Option<String>,
    pub value: &'a Expr,
}

impl<'a> Argument<'a> {
    pub fn parse(argument: &'a FunctionArg) -> Result<Self> {
        match argument {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => Ok(Self { name: None, value }),
            FunctionArg::Named { name, arg: FunctionArgExpr::Expr(value), .. } => {
                Ok(Self { name: Some(name.value.to_lowercase()), value })
            }
            other => Err(Error::invalid(format!("{other} is no argument for a table"))),
        }
    }
}

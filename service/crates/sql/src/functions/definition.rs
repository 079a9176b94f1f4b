//! What is known of a scalar function before it is called: its names, the type of its result, and its work.

use snapflight_core::Result;

use super::arguments::{Arguments, Operands};
use super::call::Call;
use super::outcome::Outcome;
use super::usage::Usage;
use super::values::value::Value;
use crate::types::SqlType;

pub type Returns = fn(&Arguments<'_>) -> Result<SqlType>;
pub type Evaluate = for<'a> fn(&Call<'a>) -> Outcome<Value<'a>>;

pub struct Definition {
    pub usage: Usage,
    pub returns: Returns,
    pub evaluate: Evaluate,
    pub operands: Operands,
    /// Otherwise the result is null wherever an argument is, and `evaluate` is not called.
    pub takes_nulls: bool,
}

pub const fn define(usage: &'static str, returns: Returns, evaluate: Evaluate) -> Definition {
    Definition { usage: Usage(usage), returns, evaluate, operands: Operands::None, takes_nulls: false }
}

impl Definition {
    pub const fn on(self, operands: Operands) -> Self {
        Self { operands, ..self }
    }

    pub const fn taking_nulls(self) -> Self {
        Self { takes_nulls: true, ..self }
    }
}

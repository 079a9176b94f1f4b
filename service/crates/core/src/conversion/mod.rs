//! What MySQL does to a column's values when `ALTER TABLE` gives it another type. It logs none of the results.
//!
//! A statement that would alter a value fails in strict mode, and so is not in the log. One that is in the log either
//! altered nothing or ran without strict mode. The rules of that mode therefore give the right values in both cases.

mod plan;
mod rule;

pub use plan::{OldColumn, TypeChange};
pub use rule::{Conversion, round_decimal};

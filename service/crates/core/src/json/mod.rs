//! Walks JSON that has been validated already, without building a tree or passing numbers through `f64`.
//!
//! A token is the text of one whole JSON value, with its quotes or brackets.

mod mysql;
mod scalar;
mod tokens;

pub use mysql::mysql_spelling;
pub use scalar::{significant_digits, unquote, write_quoted};
pub use tokens::{elements, members};

pub(crate) use scalar::F64_DIGITS;

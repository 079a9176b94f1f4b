//! Walks JSON that has been validated already, without building a tree or passing numbers through `f64`.
//!
//! A token is the text of one whole JSON value, with its quotes or brackets.

mod mysql;
mod numbers;
mod scalar;
mod times;
mod tokens;

pub use mysql::{Respelled, StreamedTimes, mysql_spelling, printed_spelling, streamed_spelling};
pub use numbers::spell_double;
pub use scalar::{significant_digits, unquote, write_quoted};
pub use tokens::{elements, members};

pub(crate) use scalar::F64_DIGITS;

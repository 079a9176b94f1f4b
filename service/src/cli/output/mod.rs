//! Writes answers and messages to the terminal or a file.

mod flags;
mod sink;
pub mod terminal;

pub use self::flags::Output;

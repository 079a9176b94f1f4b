//! Writes answers and messages to the terminal or a file.

pub mod diff;
mod flags;
mod sink;
pub mod terminal;
mod workbook;

pub use self::flags::Output;

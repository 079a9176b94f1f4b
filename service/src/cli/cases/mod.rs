//! Files of cases: a key and an instant in each row. A value that could mean two things is refused with its line.

mod file;
mod spreadsheet;
mod values;

pub use self::file::{CaseFlags, Cases, KeyColumn};

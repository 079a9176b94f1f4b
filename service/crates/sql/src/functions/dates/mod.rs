//! MySQL's date functions, on microseconds in UTC, over the whole range of DATETIME.

mod calendar;
mod definitions;
mod format;
mod udf;

pub use self::udf::functions;

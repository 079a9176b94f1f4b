//! Single values as MySQL sees them: its conversions between types, and the way from Arrow's arrays and back.

pub mod calendar;
pub mod numbers;
pub mod reader;
pub mod time_input;
pub mod value;
pub mod writer;

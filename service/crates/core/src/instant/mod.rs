//! Source time, and the spellings of it that people type.

mod scanner;
mod source_time;
mod units;
mod written;
mod zoned;

pub use source_time::Instant;
pub use units::{DAY, HOUR, MINUTE, SECOND, days_since_1970};
pub use written::Written;
pub use zoned::{parse_zone, parse_zoned};

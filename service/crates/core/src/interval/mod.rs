//! The interval grammar, and the series of instants that an interval yields.

mod part;
mod period;
mod series;
mod unit;

pub use series::{Interval, MOST_INSTANTS, check_count};

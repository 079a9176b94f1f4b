//! MySQL's functions of dates and times. Each works on what the clocks of the session's zone show.

pub mod arithmetic;
pub mod formatting;
pub mod intervals;
pub mod parsing;
pub mod parts;
pub mod zones;

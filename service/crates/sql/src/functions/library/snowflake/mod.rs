//! Snowflake's functions, where MySQL has none of the name or means something else by it.

pub mod conversions;
pub mod dates;
mod number_format;
pub mod regexp;
pub mod text;
mod time_format;

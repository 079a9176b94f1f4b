//! Our own scalar functions, by topic. Each topic's file starts with a table of its functions.

mod casts;
mod comparison;
pub mod dates;
mod encodings;
pub mod index;
mod json_building;
mod json_reading;
mod numbers;
mod patterns;
mod regexp;
pub mod snowflake;
mod text;

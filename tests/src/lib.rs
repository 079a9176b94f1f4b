//! Tests that run the engine in process. The tests of the binary are in `python/`.
//!
//! - `properties` compares reads and streams with `model`, on seeded random databases.
//! - `faults` writes through a store that fails, and counts the events that it ends up with.
//! - `schedules` runs tasks on a clock that the test moves.
//! - `sql_files` runs the sqllogictest files.
#![cfg(test)]

mod faults;
mod harness;
mod inputs;
mod model;
mod properties;
mod schedules;
mod seeds;
mod sql_files;

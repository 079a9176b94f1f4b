//! Holds the engine to a naive model, on seeded random databases, and tasks to their schedules. The tests of the
//! binary are in `python/`.
#![cfg(test)]

mod delivery;
mod model;
mod properties;
mod schedules;
mod sql_files;

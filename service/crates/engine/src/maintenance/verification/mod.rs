//! Verifies stored bases in the background, and builds the version store from what is verified.
//!
//! The outcomes go into the log, where a difference flags the range before it. Readers come first: large work waits for
//! a pause in the reads, and all of it keeps to the memory budget as any read does.

mod comparison;
mod pace;
mod queue;
mod run_builder;
mod run_choice;
mod verifier;

pub(crate) use verifier::Verifier;

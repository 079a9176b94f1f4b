//! The aggregates that DataFusion lacks, or that mean something else there.

mod bits;
mod collector;
pub mod joining;
pub mod planning;

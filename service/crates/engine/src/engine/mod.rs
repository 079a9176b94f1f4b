//! The running engine, which opens the layers below it and hands them to its callers.

pub mod health;
mod running;
mod startup;

pub use running::Engine;

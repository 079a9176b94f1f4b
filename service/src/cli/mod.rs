//! The command line.

mod cases;
mod commands;
mod output;
mod route;
mod run;

pub use self::run::run;

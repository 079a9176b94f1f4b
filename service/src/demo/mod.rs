//! `snapflight demo`: real files in the real formats, served by the real server.

mod command;
pub mod lake;
mod shop;

pub use self::command::{Flags, serve};

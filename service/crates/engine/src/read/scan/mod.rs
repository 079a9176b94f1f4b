//! Streams snapshots. Each part of a file slice is filtered once, and then masked for each instant.

mod by_key;
mod by_parts;
mod by_values;
mod chunk;
mod epoch_scan;
mod loader;
mod table_scan;
mod versions;

pub use table_scan::Scan;
pub use versions::{COPIES, EqualRows, VISIBLE};

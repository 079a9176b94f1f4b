//! The warehouses that SQL has created, and the sizes that they and serverless tasks are given.

use serde::{Deserialize, Serialize};
use snapflight_core::error::quoted;
use snapflight_core::{Error, Instant, Result};
use snapflight_engine::managed::Document;

use crate::syntax::options::Options;

/// Tasks' memory is shared out in this many equal parts.
pub const MEMORY_PARTS: usize = 8;
const MAX_CONCURRENCY: u64 = 1000;

/// A pool that takes its memory from what all tasks share. It is stored under its name in lower case.
#[derive(Clone, Serialize, Deserialize)]
pub struct StoredWarehouse {
    pub name: String,
    pub options: Options,
    pub created: Instant,
}

impl Document for StoredWarehouse {
    const KIND: &'static str = "warehouse";
}

impl StoredWarehouse {
    /// The parts of the memory that each of its runs has at least.
    pub fn memory_parts(&self) -> Result<usize> {
        Ok(memory_parts(&self.options, "WAREHOUSE_SIZE")?.unwrap_or(1))
    }

    /// How many of its runs may go on at once.
    pub fn concurrency(&self) -> Result<usize> {
        let level = self.options.number("MAX_CONCURRENCY_LEVEL", MAX_CONCURRENCY)?;
        Ok(level.map_or(MEMORY_PARTS, |level| level.max(1) as usize))
    }
}

/// The parts of the memory that an option with a size such as `'X-SMALL'` stands for.
pub fn memory_parts(options: &Options, name: &str) -> Result<Option<usize>> {
    let Some(size) = options.text(name)? else { return Ok(None) };
    let plain = size.to_ascii_uppercase().replace('-', "");
    let is_large = |times: &str| times.chars().all(|character| matches!(character, 'X' | '2'..='6'));
    Ok(Some(match plain.as_str() {
        "XSMALL" => 1,
        "SMALL" => 2,
        "MEDIUM" => 4,
        _ if plain.strip_suffix("LARGE").is_some_and(is_large) => MEMORY_PARTS,
        _ => return Err(Error::invalid(format!("{name} is a size from XSMALL to X6LARGE, not {}", quoted(size)))),
    }))
}

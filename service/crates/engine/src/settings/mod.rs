//! What the engine is told at start.

mod engine;
mod hot_rules;
mod modes;
mod names;
mod source;

pub use engine::{DiskCacheSettings, Settings};
pub use hot_rules::HotRules;
pub use modes::{BinaryHandling, DecimalHandling, Modes, TimePrecision};
pub(crate) use names::is_plain_name;
pub use source::SourceSettings;

pub use crate::runtime::Memory;

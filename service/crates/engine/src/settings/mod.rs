//! What the engine is told at start.

mod connector;
mod engine;
mod hot_rules;
mod modes;
mod mysql;
mod names;
mod source;

pub(crate) use connector::{Alteration, ColumnAlteration};
pub use connector::{Concern, Connector, Severity};
pub use engine::{DiskCacheSettings, Settings};
pub use hot_rules::HotRules;
pub use modes::{BinaryHandling, DecimalHandling, JsonTimes, Modes, StandIn, TimePrecision};
pub use mysql::{MysqlAddress, MysqlSettings, SslMode};
pub(crate) use names::is_plain_name;
pub use source::SourceSettings;

pub use crate::runtime::Memory;

//! Where restored tables go.

use anyhow::Result;
use futures::future::LocalBoxFuture;
use snapflight_core::TableName;
use snapflight_engine::read::system_tables::TableDefinition;

use super::inserts::Insert;

/// The session in which the statements mean what they meant. The mode is not strict, as the source's rows and defaults
/// may be ones that only such a mode takes. A zero in an `AUTO_INCREMENT` column stays a zero.
pub const SESSION: &str = "SET sql_mode = 'NO_AUTO_VALUE_ON_ZERO', time_zone = '+00:00', foreign_key_checks = OFF, \
    explicit_defaults_for_timestamp = ON, autocommit = ON";

/// A new name for a database in which tables are built.
pub fn staging_name() -> String {
    format!("_snapflight_restore_{:016x}", rand::random::<u64>())
}

/// Nothing shows of the tables until `finish` has succeeded.
pub trait Target {
    fn create<'a>(&'a mut self, table: &'a TableDefinition) -> LocalBoxFuture<'a, Result<()>>;

    fn insert<'a>(&'a mut self, table: &'a TableName, insert: &'a Insert) -> LocalBoxFuture<'a, Result<()>>;

    fn finish(&mut self) -> LocalBoxFuture<'_, Result<()>>;

    /// Removes all that has been made. Any other call may have been cut off halfway.
    fn abandon(&mut self) -> LocalBoxFuture<'_, Result<()>>;
}

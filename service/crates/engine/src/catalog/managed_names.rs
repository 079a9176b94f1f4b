//! Names that are reserved for the tables that SQL writes.

/// The name of the managed tables' log among the sources' logs. No source can be given it.
pub const MANAGED_SOURCE: &str = "$managed";

/// The database of a managed table that is named without one, where the session has none either.
pub const DEFAULT_DATABASE: &str = "public";

/// A session's temporary tables are in a database whose name starts with this. No other session sees them.
pub const TEMPORARY_DATABASE_PREFIX: &str = "$temporary";

/// The key column of a managed table that declares no key.
pub const ROW_NUMBER: &str = "METADATA$ROW_NUMBER";

//! Names that are reserved for the tables that SQL writes.

/// The name of the managed tables' log among the sources' logs. No source can be given it.
pub const MANAGED_SOURCE: &str = "$managed";

/// The database of a managed table that is named without one, where the session has none either.
pub const DEFAULT_DATABASE: &str = "public";

/// The key column of a managed table that declares no key.
pub const ROW_NUMBER: &str = "METADATA$ROW_NUMBER";

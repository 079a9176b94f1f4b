//! Describes tables at one version of a source's log: their bases, keys and gaps, and how complete they are.
//!
//! All of it comes from the log's summaries, and no row or event is read. This is the last layer that asks which kind
//! a base is.

mod arrival;
mod bases;
mod caveats;
mod completeness;
mod connector;
mod connector_starts;
mod constraints;
mod findings;
mod foreign_keys;
mod gaps;
mod input_owner;
mod key_evidence;
mod logs;
mod lost_input;
mod managed_names;
mod managed_numbers;
mod manifest;
mod ordered_segments;
mod positioned;
mod premises;
mod rename_lineage;
mod renames;
mod resolution;
mod runs;
mod schema_changes;
mod shadow_tables;
mod snapshots;
mod source_log;
mod summaries;
mod table;
mod table_builder;
mod table_parts;
mod tables;
mod verified;

pub use completeness::{CallerLimits, completeness};
pub use connector_starts::connector_starts;
pub use findings::{DefectiveEvent, KeyBasis, SliceFindings};
pub use foreign_keys::{ForeignKeyPeriod, constraints_at, foreign_keys};
pub use key_evidence::KeyEvidence;
pub use logs::Logs;
pub use managed_names::{DEFAULT_DATABASE, MANAGED_SOURCE, ROW_NUMBER, TEMPORARY_DATABASE_PREFIX};
pub use manifest::SliceManifest;
pub use positioned::{PositionedDdl, PositionedSegment};
pub use premises::{Assumption, Completeness, IncompletenessReason, Premise, PremiseStatus};
pub use rename_lineage::RenameLineage;
pub use runs::{BASES_PER_BLOCK, SHORTEST_RUN};
pub use source_log::SourceLog;
pub use table::{GUESSED_KEY, Table};
pub use tables::{Candidate, Catalog, NameMatch};

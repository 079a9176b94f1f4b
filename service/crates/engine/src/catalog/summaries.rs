//! Gathers what the log's summaries say of one table, from which its bases, losses and manifests are worked out.

use std::sync::Arc;

use snapflight_core::generation::Generations;
use snapflight_core::{Instant, TableName};

use super::positioned::{PositionedDdl, PositionedSegment};
use crate::log::{State, TableLog};
use crate::source::{Source, StoredBase};

/// A borrowed view of one table in the log. It exists before the table is built.
#[derive(Clone, Copy)]
pub struct TableSummaries<'a> {
    pub name: &'a TableName,
    pub source: &'a Source,
    pub state: &'a State,
    pub log: &'a TableLog,
    pub generations: &'a Generations,
    /// The segments and the schema changes are each in log order.
    pub segments: &'a [PositionedSegment],
    pub ddl: &'a [PositionedDdl],
    pub stored_bases: &'a [Arc<dyn StoredBase>],
}

impl<'a> TableSummaries<'a> {
    /// The key's columns at `instant`, as the settings, a schema change or the records' keys declare them, in that
    /// order of precedence.
    pub fn declared_key(self, instant: Instant) -> Option<&'a [String]> {
        if let Some(configured) = self.source.settings.primary_key(self.name) {
            return Some(configured);
        }
        if let Some(defined) = self.defined_key(instant)
            && !defined.is_empty()
        {
            return Some(defined);
        }
        self.log.segments.iter().map(|segment| &segment.key[..]).find(|key| !key.is_empty())
    }

    /// The key of the definition in force at `instant`. The first definition also stands for the time before it.
    fn defined_key(self, instant: Instant) -> Option<&'a [String]> {
        let mut changes = self.ddl.iter().map(|change| &change.ddl);
        let in_force = changes.clone().rev().filter(|ddl| ddl.time <= instant).find_map(|ddl| ddl.definition());
        let definition = in_force.or_else(|| changes.find_map(|ddl| ddl.definition()))?;
        Some(&definition.key)
    }

    /// The earliest source time of any of the table's events.
    pub fn first_event(self) -> Option<Instant> {
        self.segments.iter().map(|segment| segment.earliest).min()
    }
}

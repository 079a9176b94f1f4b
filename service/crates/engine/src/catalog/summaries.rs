//! Gathers what the log's summaries say of one table, from which its bases, losses and manifests are worked out.

use std::sync::Arc;

use snapflight_core::ddl::{Action, same_columns};
use snapflight_core::generation::Generations;
use snapflight_core::{Instant, TableName};

use super::gaps::TableGaps;
use super::ordered_segments::OrderedSegments;
use super::positioned::PositionedDdl;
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
    pub segments: &'a OrderedSegments,
    pub ddl: &'a [PositionedDdl],
    pub stored_bases: &'a [Arc<dyn StoredBase>],
    pub gaps: &'a TableGaps,
}

impl<'a> TableSummaries<'a> {
    /// The key's columns at `instant`, as the settings, a schema change or the records' keys declare them, in that
    /// order of precedence.
    pub fn declared_key(self, instant: Instant) -> Option<&'a [String]> {
        if let Some(configured) = self.source.settings.primary_key(self.name) {
            return Some(configured);
        }
        let definition = self.key_change(instant).and_then(|change| change.ddl.definition());
        if let Some(definition) = definition
            && !definition.key.is_empty()
        {
            return Some(&definition.key);
        }
        let recorded = self.log.segments.record_key()?;
        // Debezium also keys its records by a unique key that allows nulls, or that was dropped.
        if self.is_keyless(instant) && self.has_had_key(recorded) {
            return None;
        }
        Some(recorded)
    }

    /// Whether a schema change shows that the table has no key at `instant`, so that none may be guessed.
    pub fn is_keyless(self, instant: Instant) -> bool {
        self.key_change(instant)
            .and_then(|change| change.ddl.definition())
            .is_some_and(|definition| definition.is_keyless)
    }

    fn has_had_key(self, columns: &[String]) -> bool {
        self.ddl.iter().any(|change| {
            let mut unique_keys = change.ddl.constraint_changes().into_iter().flat_map(|changes| &changes.unique_keys);
            unique_keys.any(|key| same_columns(&key.columns, columns))
                || change.ddl.definition().is_some_and(|definition| same_columns(&definition.key, columns))
        })
    }

    /// The change whose definition gives the key from `instant` on. That is the one in force, or a later one that the
    /// table got before its first row. The first definition also stands for the time before it.
    pub fn key_change(self, instant: Instant) -> Option<&'a PositionedDdl> {
        let defines = |change: &PositionedDdl| change.ddl.definition().is_some();
        let in_force = self.ddl.iter().rposition(|change| change.ddl.time <= instant && defines(change));
        let in_force = in_force.or_else(|| self.ddl.iter().position(defines))?;
        let while_empty = (in_force + 1..self.ddl.len()).take_while(|index| self.is_empty_at(*index));
        Some(
            while_empty
                .map(|index| &self.ddl[index])
                .filter(|change| defines(change))
                .last()
                .unwrap_or(&self.ddl[in_force]),
        )
    }

    /// Whether change `index` altered a table that was created in the log and had had no row.
    pub fn is_empty_at(self, index: usize) -> bool {
        let adds_no_rows =
            |change: &PositionedDdl| matches!(change.ddl.action, Action::Alter(_) | Action::Constrain(_));
        let change = &self.ddl[index];
        let Some(start) = self.ddl[..index].iter().rfind(|earlier| !adds_no_rows(earlier)) else { return false };
        if !adds_no_rows(change) || !matches!(start.ddl.action, Action::Create(_)) {
            return false;
        }
        let has_events = self.segments.overlapping(start.position, change.position).next().is_some();
        !has_events
            && !self.stored_bases.iter().any(|base| (start.ddl.time..=change.ddl.time).contains(&base.usable_from()))
    }

    /// The earliest source time of any of the table's events.
    pub fn first_event(self) -> Option<Instant> {
        self.segments.earliest()
    }
}

//! What can be asked: the tables, their columns, and the instants at which they are served and complete.

use std::sync::Arc;

use arrow::datatypes::Schema;
use snapflight_core::name::same_name;
use snapflight_core::position::ReadBound;
use snapflight_core::{ErrorKind, Instant, Result};

use super::projection::Projection;
use super::{Receipt, Session};
use crate::file_slice::no_key;
use crate::table::Table;

#[derive(Clone, Debug)]
pub struct TableSummary {
    pub table: String,
    /// Empty for a table that is served at its exports only.
    pub key: Vec<String>,
    pub exports: usize,
    /// `None` for a table that cannot be served at all.
    pub first: Option<Instant>,
    pub latest: Option<Instant>,
    pub watermark: Option<Instant>,
    /// Without GTIDs, MySQL logs whole seconds, and a change shows from the start of its second.
    pub whole_seconds: bool,
    /// Why the latest state is incomplete or cannot be served.
    pub problems: Vec<String>,
}

pub struct Description {
    pub summary: TableSummary,
    pub schema: Schema,
}

/// Instants that are alike in whether they can be trusted. Both ends are inclusive.
#[derive(Clone, Debug)]
pub struct CoverageRange {
    pub table: String,
    pub from: Instant,
    pub to: Instant,
    pub servable: bool,
    /// Empty if the stretch is complete.
    pub reasons: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct Checked {
    pub table: String,
    pub instant: Instant,
    pub servable: bool,
    /// Empty if the answer would be complete.
    pub reasons: Vec<String>,
}

impl Session {
    fn latest(&self, table: &Table) -> Instant {
        table.latest().min(self.scope().ceiling)
    }

    /// From the log's summaries, with no read of any data.
    fn key(&self, table: &Table, instant: Instant) -> Vec<String> {
        let exported = table.exports().iter().flat_map(|export| &export.layout.columns).map(|column| &column.name);
        let id = || exported.chain(table.seen.keys()).find(|name| same_name(name, "id")).cloned();
        table.declared_key(instant).unwrap_or_else(|| id().into_iter().collect())
    }

    fn doubts(&self, table: &Table, instant: Instant) -> Result<Vec<String>> {
        let base = self.base(table, instant.into())?;
        let mut doubts = table.doubts(base, instant, self.scope());
        doubts.extend(self.key(table, instant).is_empty().then(|| no_key(table)));
        Ok(doubts)
    }

    pub fn summary(&self, table: &Table) -> TableSummary {
        let (latest, ceiling) = (self.latest(table), self.scope().ceiling);
        let ranges = table.timeline.ranges(latest);
        TableSummary {
            table: table.label.clone(),
            key: self.key(table, latest),
            exports: table.exports().iter().filter(|export| export.usable_from <= ceiling).count(),
            first: ranges.first().map(|(first, _)| if *first == Instant::MIN { table.first_sign() } else { *first }),
            latest: ranges.last().map(|(_, last)| *last),
            watermark: self.watermark(table),
            whole_seconds: table.state.watermark.is_some() && !table.state.has_fractions && !table.source.is_managed,
            problems: self.doubts(table, latest).unwrap_or_else(|refusal| vec![refusal.message]),
        }
    }

    /// With no instant, the table as it was last.
    pub async fn describe(&self, table: &Arc<Table>, at: Option<Instant>) -> Result<Description> {
        let summary = self.summary(table);
        let at = at.or(self.scope().as_of).or(summary.latest).unwrap_or_else(|| self.latest(table));
        self.base(table, at.into())?;
        let output_schema = self.output_schema(table, at, at).await?;
        let schema = Schema::new(Projection::shown(&output_schema).arrow_fields().collect::<Vec<_>>());
        Ok(Description { summary: TableSummary { key: output_schema.key, ..summary }, schema })
    }

    /// The stretches from the first instant that can be served up to the latest state, with the gaps among them.
    pub fn coverage(&self, table: &Table) -> Vec<CoverageRange> {
        let bases = table.timeline.bases().iter().map(|base| base.usable_from);
        let watermarks =
            [table.watermark(), table.state.watermark].into_iter().flatten().map(|watermark| watermark.plus(1));
        let mut turns: Vec<Instant> = bases.chain(watermarks).chain(table.changes_since).collect();
        turns.sort_unstable();
        turns.dedup();
        let mut stretches: Vec<CoverageRange> = Vec::new();
        for (first, last) in table.timeline.ranges(self.latest(table)) {
            let first = if first == Instant::MIN { table.first_sign().min(last) } else { first };
            stretches.extend(self.gap(table, stretches.last(), first.plus(-1)));
            let starts: Vec<Instant> = [first]
                .into_iter()
                .chain(turns.iter().copied().filter(|turn| first < *turn && *turn <= last))
                .collect();
            for (index, from) in starts.iter().copied().enumerate() {
                let to = starts.get(index + 1).map_or(last, |next| next.plus(-1));
                let reasons = self.doubts(table, from).unwrap_or_else(|refusal| vec![refusal.message]);
                match stretches.last_mut() {
                    Some(previous) if previous.to.plus(1) == from && previous.reasons == reasons => previous.to = to,
                    _ => {
                        stretches.push(CoverageRange { table: table.label.clone(), from, to, servable: true, reasons })
                    }
                }
            }
        }
        stretches.extend(self.gap(table, stretches.last(), self.latest(table)));
        stretches
    }

    fn gap(&self, table: &Table, previous: Option<&CoverageRange>, to: Instant) -> Option<CoverageRange> {
        let from = Some(previous?.to.plus(1)).filter(|from| *from <= to)?;
        let reasons = vec![self.base(table, from.into()).err()?.message];
        Some(CoverageRange { table: table.label.clone(), from, to, servable: false, reasons })
    }

    /// Says of each instant what a read would say. Unlike [`Self::coverage`], it decodes the events that are needed.
    pub async fn check(&self, table: &Arc<Table>, instants: &[Instant]) -> Result<Vec<Checked>> {
        let mut order: Vec<usize> = (0..instants.len()).collect();
        order.sort_by_key(|index| instants[*index]);
        let mut checked = Vec::with_capacity(instants.len());
        for index in order {
            let (instant, mut receipt) = (instants[index], Receipt::new(self));
            let epochs = self.epochs(table, &[ReadBound::from(instant)], Some(&mut receipt)).await;
            let readable = epochs.and_then(|epochs| {
                let fields = |epoch: &super::plan::SchemaEpoch| {
                    epoch
                        .columns
                        .iter()
                        .map(|column| crate::file_slice::ReadField::Stored(column.field_id))
                        .collect::<Vec<_>>()
                };
                epochs.iter().try_for_each(|epoch| epoch.file_slice.check_settled(&fields(epoch)))
            });
            let (servable, reasons) = match readable {
                Ok(()) => (true, receipt.reasons),
                Err(error) if matches!(error.kind, ErrorKind::Unavailable | ErrorKind::Internal) => return Err(error),
                // It may quote a value.
                Err(error) if error.kind == ErrorKind::Damaged && self.scope().access.is_restricted() => {
                    return Err(error);
                }
                Err(refusal) => (false, vec![refusal.message]),
            };
            checked.push((index, Checked { table: table.label.clone(), instant, servable, reasons }));
            tokio::task::coop::consume_budget().await;
        }
        checked.sort_by_key(|(index, _)| *index);
        Ok(checked.into_iter().map(|(_, checked)| checked).collect())
    }
}

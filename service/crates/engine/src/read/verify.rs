//! Checks that an export, with the changes after it, equals the next export.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use futures::TryStreamExt;
use snapflight_core::literal::Literal;
use snapflight_core::render::Renderer;
use snapflight_core::{ErrorKind, Instant, Result};

use super::projection::LOADER;
use super::{Answer, ChangesQuery, Selection, Session, Table, When};
use crate::Engine;
use crate::file_slice::EXPORTED;
use crate::log::format::{Commit, Verification};
use crate::request::{ChangeMode, Headers, Request};

/// For each export. The rest are only counted.
const LISTED_DIFFERENCES: usize = 1000;

pub struct Difference {
    /// As `METADATA$ROW_ID` spells it.
    pub key: String,
    /// The row that the changes left, and the row in the export.
    pub replayed: Option<Vec<Option<String>>>,
    pub exported: Option<Vec<Option<String>>>,
}

/// What one export shows of the changes before it.
#[derive(Default)]
pub struct Verified {
    pub table: String,
    pub export: String,
    pub columns: Vec<String>,
    pub total: u64,
    pub listed: Vec<Difference>,
    /// The likely cause of the differences, or why nothing was compared.
    pub remark: Option<String>,
    pub is_compared: bool,
}

impl Verified {
    pub fn differing<'a>(&'a self, difference: &'a Difference) -> impl Iterator<Item = &'a str> {
        let pairs = difference.replayed.iter().flatten().zip(difference.exported.iter().flatten());
        pairs.zip(&self.columns).filter(|((old, new), _)| old != new).map(|(_, name)| name.as_str())
    }
}

/// Calls `visit` with each change: its row id, and its values before and after.
async fn for_each_change(mut answer: Answer, width: usize, mut visit: impl FnMut(Difference)) -> Result<()> {
    let mut deleted = None;
    while let Some(batch) = answer.batches.try_next().await? {
        let (columns, is_update) = (Renderer::all(batch.columns())?, batch.column(width + 1).as_boolean());
        for row in 0..batch.num_rows() {
            let values = Some(columns[..width].iter().map(|column| column.text(row)).collect());
            let key = columns[width + 2].text(row).unwrap_or_default();
            match columns[width].text(row).as_deref() {
                Some("DELETE") if is_update.value(row) => deleted = values,
                Some("DELETE") => visit(Difference { key, replayed: values, exported: None }),
                _ => visit(Difference { key, replayed: deleted.take(), exported: values }),
            }
        }
    }
    Ok(())
}

impl Session {
    /// The bases of the exports that take over within a range. With no range, that of the newest.
    fn exports_to_verify(&self, table: &Table, from: Option<Instant>, to: Option<Instant>) -> Vec<usize> {
        let (bases, range) = (
            table.timeline.bases(),
            from.unwrap_or(Instant::MIN)..=to.unwrap_or(Instant::MAX).min(self.scope().ceiling),
        );
        let chosen = (1..bases.len())
            .filter(|base| table.export_of(&bases[*base]).is_some() && range.contains(&bases[*base].usable_from));
        if from.is_some() { chosen.collect() } else { chosen.max().into_iter().collect() }
    }

    pub async fn verify(
        &self,
        table: &Arc<Table>,
        from: Option<Instant>,
        to: Option<Instant>,
    ) -> Result<Vec<Verified>> {
        let mut all = Vec::new();
        for base in self.exports_to_verify(table, from, to) {
            all.push(self.verify_export(table, base).await?);
        }
        Ok(all)
    }

    async fn verify_export(&self, table: &Arc<Table>, base: usize) -> Result<Verified> {
        let export =
            table.export_of(&table.timeline.bases()[base]).map(|table| table.export.task.clone()).unwrap_or_default();
        let mut verified = Verified { table: table.label.clone(), export, ..Verified::default() };
        match self.compare(table, base, &mut verified).await {
            Err(error) if matches!(error.kind, ErrorKind::Unavailable | ErrorKind::Internal) => Err(error),
            Err(refusal) => Ok(Verified { remark: Some(refusal.message), total: 0, listed: Vec::new(), ..verified }),
            Ok(()) => Ok(Verified { is_compared: true, ..verified }),
        }
    }

    async fn changes_between(
        &self,
        table: &Arc<Table>,
        from: Instant,
        to: Instant,
        mode: ChangeMode,
    ) -> Result<(Answer, usize)> {
        let (from, to, filters) = (from.into(), to.into(), Default::default());
        let answer =
            self.changes(table, ChangesQuery { from, to, mode, columns: None, filters, changed: Vec::new() }).await?;
        let width = answer.schema.fields().len() - if mode == ChangeMode::Net { 3 } else { 6 };
        Ok((answer, width))
    }

    /// The two exports serve neighbouring microseconds. Whatever differs between those, and has no event, is lost.
    async fn compare(&self, table: &Arc<Table>, base: usize, verified: &mut Verified) -> Result<()> {
        let at = table.timeline.bases()[base].usable_from;
        if table.state.watermark.is_none_or(|watermark| watermark < at) {
            return Err(ErrorKind::Incomplete.error("the changes have not reached the export yet"));
        }
        let (mut explained, (events, width)) =
            (HashSet::<String>::new(), self.changes_between(table, at.plus(-1), at, ChangeMode::All).await?);
        for_each_change(events, width, |change| explained.extend([change.key])).await?;
        let ((net, width), mut removed) = (self.changes_between(table, at.plus(-1), at, ChangeMode::Net).await?, 0);
        verified.columns = net.schema.fields()[..width].iter().map(|field| field.name().clone()).collect();
        let note = |difference: Difference| {
            if !explained.contains(&difference.key) {
                (verified.total, removed) = (verified.total + 1, removed + usize::from(difference.exported.is_none()));
                verified.listed.extend(Some(difference).filter(|_| verified.total <= LISTED_DIFFERENCES as u64));
            }
        };
        for_each_change(net, width, note).await?;
        if verified.total == 0 {
            return Ok(());
        }
        let since = table.timeline.bases()[base - 1].usable_from;
        verified.remark = Some(match self.parent_of(table, verified, since, at).await? {
            Some((column, parent)) => format!("cascade: {column} refers to rows that were deleted from {parent}"),
            None if (1..=removed).contains(&self.untouched_rows(table, at.plus(-1)).await?) => {
                "truncate: every row that no event touched is gone".to_owned()
            }
            None => "lost events, or writes that were kept out of the binlog".to_owned(),
        });
        Ok(())
    }

    async fn untouched_rows(&self, table: &Arc<Table>, at: Instant) -> Result<usize> {
        let selection = Selection { columns: Some(vec![LOADER.to_owned()]), ..Selection::default() };
        let count = async |rows, batch: RecordBatch| {
            Ok(rows + batch.column(0).as_string::<i32>().iter().filter(|loader| *loader == Some(EXPORTED)).count())
        };
        self.plan(table, When::One(at.into())).await?.scan(&selection)?.batches().try_fold(0, count).await
    }

    /// A column that is named after another table, and in every differing row held a key that was deleted from it.
    async fn parent_of(
        &self,
        table: &Table,
        verified: &Verified,
        since: Instant,
        until: Instant,
    ) -> Result<Option<(String, String)>> {
        let siblings: Vec<_> =
            self.tables().into_iter().filter(|other| other.name.database == table.name.database).collect();
        for (index, column) in verified.columns.iter().enumerate() {
            let lower = column.to_lowercase();
            let Some(stem) =
                lower.strip_suffix("id").map(|stem| stem.trim_end_matches(['_', 'y'])).filter(|stem| !stem.is_empty())
            else {
                continue;
            };
            for parent in siblings.iter().filter(|other| other.name.table.to_lowercase().contains(stem)) {
                let first = parent.timeline.ranges(until).last().map_or(since, |(first, _)| since.max(*first));
                let Ok((events, width)) = self.changes_between(parent, first, until, ChangeMode::All).await else {
                    continue;
                };
                let mut deleted = Vec::new();
                for_each_change(events, width, |change| {
                    deleted.extend(Some(change.key).filter(|_| change.exported.is_none()))
                })
                .await?;
                let text = |id: &String| match Literal::from_json(&id[1..id.len() - 1]) {
                    Literal::Text(text) => Some(text),
                    _ => None,
                };
                let deleted: HashSet<String> = deleted.iter().filter_map(text).collect();
                let refers = |row: &Difference| {
                    row.replayed.as_ref().and_then(|row| row[index].as_ref()).is_some_and(|key| deleted.contains(key))
                };
                if verified.listed.iter().all(refers) {
                    return Ok(Some((column.clone(), parent.label.clone())));
                }
            }
        }
        Ok(None)
    }
}

impl Engine {
    /// For the sources that ask for it: verifies each table's newest export, and any that more events have reached
    /// since it was found to differ. The verdicts go into the log, and flag the instants that they put in doubt.
    pub async fn verify_new_exports(self: &Arc<Self>) -> Result<()> {
        for source in self.sources.iter().filter(|source| source.catalog().source.settings.verify) {
            let session = self.session(&Request::default(), &Headers::default()).await?;
            for table in source.catalog().tables().filter_map(|table| session.table(&table.label).ok()) {
                let (bases, newest) = (table.timeline.bases(), session.exports_to_verify(&table, None, None));
                for (base, exported) in (1..bases.len()).filter_map(|base| Some((base, table.export_of(&bases[base])?)))
                {
                    let events = || table.manifest(base - 1).events();
                    let is_due = match table.log.verdicts.get(&exported.export.folder) {
                        Some(verdict) => verdict.differences > 0 && verdict.events != events(),
                        None => newest.contains(&base),
                    };
                    let verified = if is_due { session.verify_export(&table, base).await? } else { continue };
                    if let (true, Some(cause)) = (verified.is_compared, &verified.remark) {
                        tracing::warn!(
                            "{}: {} rows differ in export {}; likely {cause}",
                            table.label,
                            verified.total,
                            verified.export
                        );
                    }
                    let (name, export) = (table.name.clone(), exported.export.folder.clone());
                    let verdicts =
                        vec![Verification { table: name, export, events: events(), differences: verified.total }];
                    source
                        .commit(|_| {
                            verified.is_compared.then(|| Commit { verdicts: verdicts.clone(), ..Commit::default() })
                        })
                        .await?;
                }
            }
        }
        Ok(())
    }
}

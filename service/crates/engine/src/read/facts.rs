//! Answers about tables and inputs, as opposed to their rows.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, StringArray, UInt64Array};
use snapflight_core::{Error, Result};

use super::projection::timestamps;
use super::verify::Difference;
use super::{Checked, CoverageRange, Session, Table, TableSummary, When};
use crate::request::Request;

impl Session {
    /// One table, or all for `*`.
    fn named(&self, name: &str) -> Result<Vec<Arc<Table>>> {
        Ok(if name == "*" { self.tables() } else { vec![self.table(name)?] })
    }

    /// The stretches of one table, or of all for `*`.
    pub fn coverage_of(&self, name: &str) -> Result<Vec<CoverageRange>> {
        Ok(self.named(name)?.iter().flat_map(|table| self.coverage(table)).collect())
    }

    /// Checks the request's instants in each of some tables, or in all for `*`.
    pub async fn check_all(&self, names: &[String], request: &Request) -> Result<Vec<Checked>> {
        let tables = if names == ["*"] {
            self.tables()
        } else {
            names.iter().map(|name| self.table(name)).collect::<Result<_>>()?
        };
        let (when, mut checked) = (self.when(request).await?, Vec::new());
        for table in &tables {
            let instants = match &when {
                When::Now => &[self.now(table)][..],
                When::One(bound) => &[bound.at],
                When::Several(instants) => instants,
            };
            checked.extend(self.check(table, instants).await?);
        }
        Ok(checked)
    }

    /// One row for each difference, and one for an export that has none.
    async fn differences(&self, name: &str, request: &Request) -> Result<RecordBatch> {
        let (from, to, mut all) =
            (self.instant(request.from.as_ref())?, self.instant(request.to.as_ref())?, Vec::new());
        for table in self.named(name)? {
            all.extend(self.verify(&table, from, to).await?);
        }
        let mut rows = Vec::new();
        for verified in &all {
            rows.extend(
                verified
                    .listed
                    .iter()
                    .map(Some)
                    .chain(verified.listed.is_empty().then_some(None))
                    .map(|row| (verified, row)),
            );
        }
        let outcome = |is_compared: bool, difference: Option<&Difference>| match difference {
            None if is_compared => "equal",
            None => "not compared",
            Some(Difference { exported: None, .. }) => "missing delete",
            Some(Difference { replayed: None, .. }) => "missing insert",
            Some(_) => "missing update",
        };
        table([
            ("table", texts(rows.iter().map(|(of, _)| Some(of.table.clone())))),
            ("export", texts(rows.iter().map(|(of, _)| Some(of.export.clone())))),
            ("differences", numbers(rows.iter().map(|(of, _)| of.total))),
            ("outcome", texts(rows.iter().map(|(of, row)| Some(outcome(of.is_compared, *row).to_owned())))),
            ("key", texts(rows.iter().map(|(_, row)| Some((*row)?.key.clone())))),
            (
                "columns",
                texts(
                    rows.iter().map(|(of, row)| joined(&Vec::from_iter(of.differing((*row)?).map(str::to_owned)), ",")),
                ),
            ),
            ("cause", texts(rows.iter().map(|(of, _)| of.remark.clone()))),
        ])
    }

    /// Each change file, the one read last first.
    async fn ingested(&self) -> Result<RecordBatch> {
        self.scope().require_admin("see what was ingested")?;
        let mut rows = Vec::new();
        for source in &self.engine().sources {
            let (log, folder) =
                (source.log.lock().await, source.catalog().source.changes.as_ref().map(|folder| folder.url()));
            rows.extend(log.files.values().map(|file| {
                let rejects = log.state.rejects.iter().filter(|reject| reject.file == file.path).count() as u64;
                (
                    std::cmp::Reverse(file.committed),
                    format!("{}/{}", folder.as_deref().unwrap_or(""), file.path),
                    file.events,
                    rejects,
                )
            }));
        }
        rows.sort();
        table([
            ("file", texts(rows.iter().map(|row| Some(row.1.clone())))),
            ("read_at", timestamps(rows.iter().map(|row| Some(row.0.0)))),
            ("events", numbers(rows.iter().map(|row| row.2))),
            ("rejects", numbers(rows.iter().map(|row| row.3))),
        ])
    }

    fn rejects(&self) -> Result<RecordBatch> {
        self.scope().require_admin("see rejected events")?;
        let catalogs: Vec<_> = self.engine().sources.iter().map(|source| source.catalog()).collect();
        let rows: Vec<_> =
            catalogs.iter().flat_map(|of| of.state.rejects.iter().map(|reject| (&of.source, reject))).collect();
        table([
            ("file", texts(rows.iter().map(|(source, reject)| Some(source.locate(reject))))),
            ("line", numbers(rows.iter().map(|(_, reject)| reject.line.into()))),
            ("table", texts(rows.iter().map(|(source, reject)| Some(source.label(reject.table.as_ref()?))))),
            ("reason", texts(rows.iter().map(|(_, reject)| Some(reject.reason.clone())))),
            ("text", texts(rows.iter().map(|(_, reject)| Some(reject.text.clone())))),
        ])
    }

    pub(super) async fn facts(&self, request: &Request) -> Result<RecordBatch> {
        if let Some(name) = &request.describe {
            let at = self.instant(request.at.as_ref().and_then(|at| at.as_slice().first()))?;
            let description = self.describe(&self.table(name)?, at).await?;
            let fields = || description.schema.fields().iter();
            return table([
                ("column", texts(fields().map(|field| Some(field.name().clone())))),
                ("type", texts(fields().map(|field| Some(field.data_type().to_string())))),
                ("key", flags(fields().map(|field| description.summary.key.contains(field.name())))),
            ]);
        }
        if let Some(name) = &request.coverage {
            let stretches = self.coverage_of(name)?;
            return table([
                ("table", texts(stretches.iter().map(|stretch| Some(stretch.table.clone())))),
                ("from", timestamps(stretches.iter().map(|stretch| Some(stretch.from)))),
                ("to", timestamps(stretches.iter().map(|stretch| Some(stretch.to)))),
                ("complete", flags(stretches.iter().map(|stretch| stretch.reasons.is_empty()))),
                ("servable", flags(stretches.iter().map(|stretch| stretch.servable))),
                (
                    "watermark",
                    timestamps(stretches.iter().map(|stretch| self.watermark(&*self.table(&stretch.table).ok()?))),
                ),
                ("reason", texts(stretches.iter().map(|stretch| joined(&stretch.reasons, "; ")))),
            ]);
        }
        if let Some(names) = &request.check {
            let checked = self.check_all(names.as_slice(), request).await?;
            return table([
                ("table", texts(checked.iter().map(|checked| Some(checked.table.clone())))),
                ("instant", timestamps(checked.iter().map(|checked| Some(checked.instant)))),
                ("servable", flags(checked.iter().map(|checked| checked.servable))),
                ("complete", flags(checked.iter().map(|checked| checked.reasons.is_empty()))),
                ("reason", texts(checked.iter().map(|checked| joined(&checked.reasons, "; ")))),
            ]);
        }
        if let Some(name) = &request.verify {
            self.scope().access.require(snapflight_core::access::Right::Admin, "verify")?;
            return self.differences(name, request).await;
        }
        if request.ingested.is_some() {
            return self.ingested().await;
        }
        if request.erasures.is_some() {
            return self.erasures().await;
        }
        if request.rejects.is_some() {
            return self.rejects();
        }
        if request.lookup.is_some() {
            return Err(Error::invalid("a lookup takes a stream of keys; send it with DoExchange"));
        }
        let all: Vec<TableSummary> = self.tables().iter().map(|table| self.summary(table)).collect();
        table([
            ("table", texts(all.iter().map(|summary| Some(summary.table.clone())))),
            ("key", texts(all.iter().map(|summary| joined(&summary.key, ",")))),
            ("exports", numbers(all.iter().map(|summary| summary.exports as u64))),
            ("first", timestamps(all.iter().map(|summary| summary.first))),
            ("latest", timestamps(all.iter().map(|summary| summary.latest))),
            ("watermark", timestamps(all.iter().map(|summary| summary.watermark))),
            ("whole_seconds", flags(all.iter().map(|summary| summary.whole_seconds))),
            ("problem", texts(all.iter().map(|summary| joined(&summary.problems, "; ")))),
        ])
    }
}

pub fn table<const N: usize>(columns: [(&str, ArrayRef); N]) -> Result<RecordBatch> {
    Ok(RecordBatch::try_from_iter_with_nullable(columns.map(|(name, column)| (name, column, true)))?)
}

pub fn texts(values: impl Iterator<Item = Option<String>>) -> ArrayRef {
    Arc::new(values.collect::<StringArray>())
}

pub fn flags(values: impl Iterator<Item = bool>) -> ArrayRef {
    Arc::new(values.map(Some).collect::<BooleanArray>())
}

fn joined(parts: &[String], separator: &str) -> Option<String> {
    (!parts.is_empty()).then(|| parts.join(separator))
}

pub fn numbers(values: impl Iterator<Item = u64>) -> ArrayRef {
    Arc::new(UInt64Array::from_iter_values(values))
}

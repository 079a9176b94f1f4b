//! Answers a [`Request`] with a stream of Arrow batches.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, StringArray, UInt64Array};
use arrow::datatypes::{Schema, SchemaRef};
use futures::stream::BoxStream;
use futures::{StreamExt, stream};
use snapflight_core::{Error, Instant, Result};

use super::projection::timestamps;
use super::{ChangesQuery, Checked, Filter, GivenKey, Receipt, Selection, Session, Stretch, TableSummary, When};
use crate::request::{Conditions, Request};

pub type Batches = BoxStream<'static, Result<RecordBatch>>;

pub struct Answer {
    /// Its metadata holds the receipt. The batches have the same fields, without it.
    pub schema: SchemaRef,
    pub receipt: Receipt,
    /// No work is done until these are polled, and dropping them stops it.
    pub batches: Batches,
}

impl Answer {
    pub fn new(schema: &Schema, receipt: Receipt, batches: Batches) -> Self {
        Self {
            schema: Arc::new(Schema::new_with_metadata(schema.fields().clone(), receipt.metadata())),
            receipt,
            batches,
        }
    }

    pub fn of_batch(batch: RecordBatch, receipt: Receipt) -> Self {
        Self::new(&batch.schema(), receipt, stream::iter([Ok(batch)]).boxed())
    }

    /// Stops after `limit` rows.
    pub fn limited(self, limit: Option<u64>) -> Self {
        let Some(limit) = limit else { return self };
        let next = async |(mut batches, left): (Batches, u64)| {
            let batch = if left == 0 { None } else { batches.next().await }?;
            let batch = batch.map(|batch| batch.slice(0, (batch.num_rows() as u64).min(left) as usize));
            let taken = batch.as_ref().map_or(0, |batch| batch.num_rows() as u64);
            Some((batch, (batches, left - taken)))
        };
        Self { batches: stream::unfold((self.batches, limit), next).boxed(), ..self }
    }
}

impl Session {
    pub fn instant(&self, text: Option<&String>) -> Result<Option<Instant>> {
        text.map(|text| Instant::parse(text, &self.scope().zone)).transpose()
    }

    /// Answers every kind of request but `sql` and `lookup`.
    pub async fn answer(&self, request: &Request) -> Result<Answer> {
        let answer = if let Some(name) = &request.table {
            self.snapshots(name, request).await?
        } else if let Some(name) = &request.changes {
            let table = self.table(name)?;
            let from =
                self.instant(request.from.as_ref())?.ok_or_else(|| Error::invalid("changes need the field from"))?;
            let query = ChangesQuery {
                from: from.into(),
                to: self.instant(request.to.as_ref())?.unwrap_or_else(|| self.now(&table).max(from)).into(),
                mode: request.mode.unwrap_or_default(),
                columns: request.columns.clone(),
                filters: [&request.filter, &request.where_before, &request.where_after]
                    .map(|given| Filter::of(given.as_ref())),
                changed: request.changed.clone().unwrap_or_default(),
            };
            self.changes(&table, query).await?
        } else if let Some(name) = &request.history {
            let key = GivenKey::of(request.key.as_ref().ok_or_else(|| Error::invalid("history needs the field key"))?);
            let (from, to) = (self.instant(request.from.as_ref())?, self.instant(request.to.as_ref())?);
            self.history(&self.table(name)?, &key, from, to, request.columns.as_deref()).await?
        } else {
            Answer::of_batch(self.facts(request).await?, Receipt::new(self))
        };
        Ok(answer.limited(request.limit))
    }

    async fn snapshots(&self, name: &str, request: &Request) -> Result<Answer> {
        let mut plan = self.plan(&self.table(name)?, self.when(request).await?).await?;
        let columns = request.columns.clone().unwrap_or_else(|| plan.outline.names());
        plan.include(columns.iter().chain(request.filter.iter().flat_map(Conditions::keys))).await?;
        let scan = plan.scan(&Selection {
            columns: Some(columns),
            provenance: request.provenance == Some(true),
            stamped: true,
            filter: Filter::of(request.filter.as_ref()),
        })?;
        if request.explain == Some(true) {
            return Ok(Answer::of_batch(table([("step", texts(scan.explain().into_iter().map(Some)))])?, plan.receipt));
        }
        Ok(Answer::new(&scan.schema, plan.receipt, scan.batches()))
    }

    /// The stretches of one table, or of all for `*`.
    pub fn coverage_of(&self, name: &str) -> Result<Vec<Stretch>> {
        let tables = if name == "*" { self.tables() } else { vec![self.table(name)?] };
        Ok(tables.iter().flat_map(|table| self.coverage(table)).collect())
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
                When::One(moment) => &[moment.at],
                When::Several(instants) => instants,
            };
            checked.extend(self.check(table, instants).await?);
        }
        Ok(checked)
    }

    async fn facts(&self, request: &Request) -> Result<RecordBatch> {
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
        if request.lookup.is_some() {
            return Err(Error::invalid("a lookup takes a stream of keys; send it with DoExchange"));
        }
        let all: Vec<TableSummary> = self.tables().iter().map(|table| self.summary(table)).collect();
        table([
            ("table", texts(all.iter().map(|summary| Some(summary.table.clone())))),
            ("key", texts(all.iter().map(|summary| joined(&summary.key, ",")))),
            ("exports", Arc::new(UInt64Array::from_iter_values(all.iter().map(|summary| summary.exports as u64)))),
            ("first", timestamps(all.iter().map(|summary| summary.first))),
            ("latest", timestamps(all.iter().map(|summary| summary.latest))),
            ("watermark", timestamps(all.iter().map(|summary| summary.watermark))),
            ("whole_seconds", flags(all.iter().map(|summary| summary.whole_seconds))),
            ("problem", texts(all.iter().map(|summary| joined(&summary.problems, "; ")))),
        ])
    }
}

fn table<const N: usize>(columns: [(&str, ArrayRef); N]) -> Result<RecordBatch> {
    Ok(RecordBatch::try_from_iter_with_nullable(columns.map(|(name, column)| (name, column, true)))?)
}

fn texts(values: impl Iterator<Item = Option<String>>) -> ArrayRef {
    Arc::new(values.collect::<StringArray>())
}

fn flags(values: impl Iterator<Item = bool>) -> ArrayRef {
    Arc::new(values.map(Some).collect::<BooleanArray>())
}

fn joined(parts: &[String], separator: &str) -> Option<String> {
    (!parts.is_empty()).then(|| parts.join(separator))
}

//! Answers a [`Request`] with a stream of Arrow batches.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use futures::stream::BoxStream;
use futures::{StreamExt, stream};
use snapflight_core::{Error, Instant, Result};

use super::facts::{table, texts};
use super::{ChangesQuery, Filter, GivenKey, Receipt, Selection, Session};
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

    /// Answers every kind of request but `sql`, `stream` and `lookup`.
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

    /// The requests whose answers together are that of one with `split`.
    pub async fn split(&self, request: &Request, wanted: usize) -> Result<Vec<Request>> {
        if request.limit.is_some() || request.explain == Some(true) || request.share.is_some() {
            return Err(Error::invalid("split does not go with limit, explain or share"));
        }
        let table = self.table(request.table.as_deref().unwrap_or_default())?;
        let count = self.plan(&table, self.when(request).await?).await?.shares(wanted)?;
        Ok((0..count)
            .map(|index| Request { split: None, share: Some((index, count)), ..self.pinned(request) })
            .collect())
    }

    async fn snapshots(&self, name: &str, request: &Request) -> Result<Answer> {
        let mut plan = self.plan(&self.table(name)?, self.when(request).await?).await?;
        request.share.map_or(Ok(()), |(index, count)| plan.keep_share(index, count))?;
        let columns = request.columns.clone().unwrap_or_else(|| plan.output_schema.names());
        plan.include(columns.iter().chain(request.filter.iter().flat_map(Conditions::keys))).await?;
        let scan = plan.scan(&Selection {
            columns: Some(columns),
            provenance: request.provenance == Some(true),
            stamped: true,
            filter: Filter::of(request.filter.as_ref()),
        })?;
        if request.explain == Some(true) {
            // It says which row groups may hold a value.
            self.scope().access.require_unfiltered("explain a read")?;
            return Ok(Answer::of_batch(table([("step", texts(scan.explain().into_iter().map(Some)))])?, plan.receipt));
        }
        Ok(Answer::new(&scan.schema, plan.receipt, scan.batches()))
    }
}

//! GetRows and Lookup.

use arrow::array::RecordBatch;
use futures::{StreamExt, TryStreamExt, stream};
use snapflight_core::instant::parse_zoned;
use snapflight_core::{Error, ErrorKind, Instant, Result};
use snapflight_engine::read::{Lookup, Receipt, Session};
use snapflight_engine::request::Headers;
use snapflight_proto::v1::{self, probe::When};
use tonic::Streaming;

use super::{chunks, facts, requests};
use crate::api::{Api, Replies, status};

const MOST_ROWS: usize = 10_000;

struct Prober {
    session: Session,
    lookup: Lookup,
}

impl Prober {
    async fn open(
        api: &Api,
        headers: &Headers,
        scope: Option<v1::Scope>,
        table: &str,
        columns: Vec<String>,
    ) -> Result<Self> {
        let session = api.session(&requests::scoped(scope)?, headers).await?;
        let lookup = session.lookup(&session.table(table)?, requests::listed(columns).as_deref(), false).await?;
        Ok(Self { session, lookup })
    }

    async fn answer(&self, probes: Vec<v1::Probe>) -> Result<(RecordBatch, Receipt)> {
        let (mut keys, mut instants) = (Vec::new(), Vec::new());
        for probe in probes {
            keys.push(probe.key.iter().map(requests::literal).collect::<Result<Vec<_>>>()?);
            let parse = |instant| {
                parse_zoned(&requests::instant(instant)?, &self.session.scope().zone).map(|time| time.timestamp())
            };
            instants.push(match probe.when {
                Some(When::At(at)) => Instant::floor(parse(at)?),
                Some(When::Before(before)) => Instant::just_before(parse(before)?),
                None => self.lookup.now(),
            });
        }
        self.lookup.answer_at(&self.lookup.key_columns(&keys)?, &instants).await
    }
}

pub async fn get_rows(api: &Api, headers: &Headers, asked: v1::GetRowsRequest) -> Result<v1::GetRowsResponse> {
    if asked.probes.len() > MOST_ROWS {
        return Err(
            ErrorKind::TooLarge.error(format!("GetRows takes up to {MOST_ROWS} probes; stream more through Lookup"))
        );
    }
    let prober = Prober::open(api, headers, asked.scope, &asked.table, asked.columns).await?;
    let (rows, receipt) = prober.answer(asked.probes).await?;
    let chunk = chunks::chunk(&rows, chunks::encoding(asked.encoding)?)?;
    Ok(v1::GetRowsResponse { chunk: Some(chunks::headed(chunk, rows.schema_ref(), receipt)) })
}

pub async fn lookup(
    api: &Api,
    headers: &Headers,
    mut sent: Streaming<v1::LookupRequest>,
) -> Result<Replies<v1::LookupResponse>> {
    let first =
        sent.message().await.map_err(status::from_caller)?.ok_or_else(|| Error::invalid("the stream is empty"))?;
    let encoding = chunks::encoding(first.encoding)?;
    let prober = Prober::open(api, headers, first.scope, &first.table, first.columns).await?;
    let mut probes =
        stream::iter([Ok(first.probes)]).chain(sent.map_ok(|next| next.probes).map_err(status::from_caller));
    let mut columns = chunks::columns(&prober.lookup.schema);
    let answers = async_stream::try_stream! {
        while let Some(probes) = probes.try_next().await? {
            let (rows, receipt) = prober.answer(probes).await?;
            let receipt = Some(facts::receipt(receipt));
            for chunk in chunks::chunks(&rows, encoding)? {
                let chunk = v1::Chunk { columns: std::mem::take(&mut columns), receipt: receipt.clone(), ..chunk };
                yield v1::LookupResponse { chunk: Some(chunk) };
            }
        }
    };
    Ok(answers.map_err(status::of).boxed())
}

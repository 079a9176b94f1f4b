//! GetRows and Lookup: one row for each probe, which is a key with an instant.

use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use snapflight_core::instant::parse_zoned;
use snapflight_core::{ErrorKind, Instant, Result};
use snapflight_engine::read::{Lookup, LookupRows, Session};
use snapflight_engine::request::{Headers, LookupRequest};
use snapflight_proto::v1;
use snapflight_proto::v1::probe::When;
use tonic::Streaming;

use super::{chunks, messages, requests};
use crate::api::{Api, Replies, first_message};
use crate::protocol::status;

/// GetRows answers in one message, so it takes no more probes than this.
const MOST_PROBES: usize = 10_000;

/// Answers probes of one table.
struct Prober {
    session: Session,
    lookup: Lookup,
}

impl Prober {
    async fn open(
        api: &Api,
        headers: &Headers,
        scope: Option<v1::Scope>,
        table: String,
        columns: Vec<String>,
    ) -> Result<Self> {
        let session = api.session(&requests::session_options(scope)?, headers).await?;
        let request = LookupRequest { table, columns: requests::listed(columns), provenance: false };
        let lookup = Lookup::new(&session, &request).await?;
        Ok(Self { session, lookup })
    }

    async fn answer(&self, probes: Vec<v1::Probe>) -> Result<LookupRows> {
        let mut keys = Vec::new();
        let mut bounds = Vec::new();
        for probe in probes {
            keys.push(probe.key.iter().map(requests::literal).collect::<Result<Vec<_>>>()?);
            bounds.push(match probe.when {
                Some(When::At(at)) => Instant::floor(self.timestamp(at)?).into(),
                Some(When::Before(before)) => Instant::just_before(self.timestamp(before)?).into(),
                None => self.lookup.present(),
            });
        }
        self.lookup.answer_within(&self.lookup.key_columns(&keys)?, bounds).await
    }

    fn timestamp(&self, instant: v1::Instant) -> Result<Timestamp> {
        Ok(parse_zoned(&requests::instant(instant)?, &self.session.scope().zone)?.timestamp())
    }
}

pub async fn get_rows(api: &Api, headers: &Headers, asked: v1::GetRowsRequest) -> Result<v1::GetRowsResponse> {
    if asked.probes.len() > MOST_PROBES {
        let message = format!("GetRows takes up to {MOST_PROBES} probes; stream more through Lookup");
        return Err(ErrorKind::TooLarge.error(message));
    }
    let prober = Prober::open(api, headers, asked.scope, asked.table, asked.columns).await?;
    let LookupRows { batch, receipt } = prober.answer(asked.probes).await?;
    let chunk = chunks::chunk(&batch, chunks::encoding(asked.encoding)?)?;
    Ok(v1::GetRowsResponse { chunk: Some(chunks::with_header(chunk, batch.schema_ref(), receipt)) })
}

/// The first message names the table. The first chunk has the columns, and every chunk has a receipt.
pub async fn lookup(
    api: &Api,
    headers: &Headers,
    mut sent: Streaming<v1::LookupRequest>,
) -> Result<Replies<v1::LookupResponse>> {
    let first = first_message(&mut sent).await?;
    let encoding = chunks::encoding(first.encoding)?;
    let prober = Prober::open(api, headers, first.scope, first.table, first.columns).await?;
    let later_probes = sent.map_ok(|next| next.probes).map_err(status::unreadable_stream);
    let mut probes = stream::iter([Ok(first.probes)]).chain(later_probes);
    let mut columns = messages::columns(&prober.lookup.schema);
    let answers = async_stream::try_stream! {
        while let Some(probes) = probes.try_next().await? {
            let LookupRows { batch, receipt } = prober.answer(probes).await?;
            let receipt = Some(messages::receipt(receipt));
            for chunk in chunks::chunks(&batch, encoding)? {
                let chunk = v1::Chunk { columns: std::mem::take(&mut columns), receipt: receipt.clone(), ..chunk };
                yield v1::LookupResponse { chunk: Some(chunk) };
            }
        }
    };
    Ok(answers.map_err(status::of).boxed())
}

//! The instants of a read, once their text has been parsed.

use snapflight_core::instant::parse_zoned;
use snapflight_core::interval::check_count;
use snapflight_core::position::ReadBound;
use snapflight_core::{Instant, Result};

use super::session::Session;
use super::transaction::find_transaction;
use crate::request::Instants;

#[derive(Clone, Debug)]
pub enum When {
    /// The session's `as_of`, or else the table's latest state.
    Now,
    One(ReadBound),
    /// Instants that cannot be served are left out of the read, and listed in its receipt.
    Several(Vec<Instant>),
}

impl When {
    pub async fn resolve(session: &Session, instants: &Instants) -> Result<Self> {
        let zone = &session.scope().zone;
        Ok(match instants {
            Instants::Now => Self::Now,
            Instants::At(text) => Self::One(Instant::parse(text, zone)?.into()),
            Instants::Listed(texts) => {
                check_count(texts.len())?;
                Self::Several(texts.iter().map(|text| Instant::parse(text, zone)).collect::<Result<_>>()?)
            }
            Instants::Series { from, to, interval } => Self::Several(session.scope().series(from, to, interval)?),
            Instants::Before(text) => Self::One(Instant::just_before(parse_zoned(text, zone)?.timestamp()).into()),
            Instants::BeforeTransaction(id) => Self::One(Box::pin(find_transaction(session, id)).await?.before),
        })
    }
}

//! The ways in which a request names its instants.

use snapflight_core::{Error, Result};

use super::fields::{FieldWriter, Fields};
use super::values::OneOrMany;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Instants {
    /// The session's `as_of`, or else the latest state.
    #[default]
    Now,
    At(String),
    Listed(Vec<String>),
    Series {
        from: String,
        to: String,
        interval: String,
    },
    /// The last microsecond before an instant.
    Before(String),
    /// The state that a transaction found, given by the transaction's id.
    BeforeTransaction(String),
}

/// The fields or flags that name instants, before it is checked that they go together.
#[derive(Clone, Debug, Default)]
pub struct InstantFields {
    pub at: Option<OneOrMany>,
    pub from: Option<String>,
    pub to: Option<String>,
    pub interval: Option<String>,
    pub before: Option<String>,
    pub before_transaction: Option<String>,
}

impl TryFrom<InstantFields> for Instants {
    type Error = Error;

    fn try_from(fields: InstantFields) -> Result<Self> {
        let InstantFields { at, from, to, interval, before, before_transaction } = fields;
        let ways_given = [at.is_some(), from.is_some(), before.is_some(), before_transaction.is_some()];
        if ways_given.into_iter().filter(|is_given| *is_given).count() > 1 {
            return Err(Error::invalid("give only one of at, from, before and before_transaction"));
        }
        match (from, to, interval) {
            (Some(from), Some(to), Some(interval)) => return Ok(Self::Series { from, to, interval }),
            (Some(from), None, None) => return Ok(Self::At(from)),
            (None, None, None) => {}
            _ => {
                let rule = "a series needs all of from, to and interval; for one instant, give only from";
                return Err(Error::invalid(rule));
            }
        }
        Ok(match (at, before, before_transaction) {
            (Some(OneOrMany::One(instant)), _, _) => Self::At(instant),
            (Some(OneOrMany::Many(instants)), _, _) => Self::Listed(instants),
            (None, Some(instant), _) => Self::Before(instant),
            (None, None, Some(id)) => Self::BeforeTransaction(id),
            (None, None, None) => Self::Now,
        })
    }
}

impl Instants {
    pub(super) fn read(fields: &Fields<'_>) -> Result<Self> {
        Self::try_from(InstantFields {
            at: fields.get("at")?,
            from: fields.get("from")?,
            to: fields.get("to")?,
            interval: fields.get("interval")?,
            before: fields.get("before")?,
            before_transaction: fields.get("before_transaction")?,
        })
    }

    pub(super) fn write(&self, out: &mut FieldWriter) -> Result<()> {
        match self {
            Self::Now => Ok(()),
            Self::At(instant) => out.put("at", instant),
            Self::Listed(instants) => out.put("at", instants),
            Self::Series { from, to, interval } => {
                out.put("from", from)?;
                out.put("to", to)?;
                out.put("interval", interval)
            }
            Self::Before(instant) => out.put("before", instant),
            Self::BeforeTransaction(id) => out.put("before_transaction", id),
        }
    }
}

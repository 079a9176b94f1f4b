//! USE and ALTER SESSION, and what they set for the statements after them.

use serde::{Deserialize, Serialize};
use snapflight_core::Result;
use snapflight_core::instant::parse_zone;

use crate::catalog::schema::without_schema;
use crate::syntax::name::Name;
use crate::syntax::options::OptionsChange;
use crate::syntax::parser::TokenParser;

/// All but the time zone are accepted, and have no effect.
const SESSION_PARAMETERS: &[&str] = &["TIMEZONE", "QUERY_TAG", "USE_CACHED_RESULT"];

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct SessionSettings {
    /// The database of bare names, with its schema if it has one.
    pub database: Option<String>,
    /// With none, the time zone is that of the request.
    pub time_zone: Option<String>,
}

pub enum SessionChange {
    Database(Name),
    Schema(Name),
    TimeZone(Option<String>),
    /// USE WAREHOUSE and the like, which are accepted.
    Nothing,
}

impl SessionChange {
    /// Reads such a statement, if one comes next.
    pub fn parse(parser: &mut TokenParser<'_>) -> Result<Option<Self>> {
        Ok(Some(if parser.consume_any(&["use warehouse", "use role", "use secondary roles"]) {
            parser.name()?;
            Self::Nothing
        } else if parser.consume("use schema") {
            Self::Schema(parser.name()?)
        } else if parser.consume_any(&["use database", "use"]) {
            Self::Database(parser.name()?)
        } else if parser.consume("alter session") {
            Self::of_parameters(&OptionsChange::parse(parser, SESSION_PARAMETERS)?)?
        } else {
            return Ok(None);
        }))
    }

    fn of_parameters(change: &OptionsChange) -> Result<Self> {
        if let Some(zone) = change.set.text("TIMEZONE")? {
            parse_zone(zone)?;
            return Ok(Self::TimeZone(Some(zone.to_owned())));
        }
        Ok(if change.unsets("TIMEZONE") { Self::TimeZone(None) } else { Self::Nothing })
    }

    pub fn apply_to(&self, settings: &mut SessionSettings) {
        match self {
            Self::Schema(name) if let ([schema], Some(current)) = (name.parts(), &settings.database) => {
                settings.database = Some(format!("{}.{schema}", without_schema(current)));
            }
            Self::Database(name) | Self::Schema(name) => settings.database = Some(name.to_string()),
            Self::TimeZone(zone) => settings.time_zone.clone_from(zone),
            Self::Nothing => {}
        }
    }
}

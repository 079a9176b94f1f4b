//! The values that a request's fields hold.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use snapflight_core::literal::Literal;
use snapflight_core::name::same_name;
use snapflight_core::{Error, Result, json};

/// A JSON value kept as its text, so that a long number loses no digit.
pub type Json = Box<RawValue>;

/// Column names, each with a value or a list of values.
pub type Conditions = BTreeMap<String, Json>;

/// A test such as `amount > 3000`. Text compares by its bytes, and null passes no test.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Comparison {
    pub column: String,
    pub is: Comparator,
    pub value: Json,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Comparator {
    #[serde(rename = "<")]
    Less,
    #[serde(rename = "<=")]
    AtMost,
    #[serde(rename = ">")]
    Greater,
    #[serde(rename = ">=")]
    AtLeast,
    #[serde(rename = "!=", alias = "<>")]
    Unequal,
}

pub fn to_json(value: &impl Serialize) -> Result<Json> {
    serde_json::value::to_raw_value(value).map_err(Error::internal)
}

/// Reads a JSON value as one literal, or a JSON list as one literal for each element.
pub fn literals(value: &RawValue) -> Vec<Literal> {
    let text = value.get();
    if text.starts_with('[') {
        return json::elements(text).map(Literal::from_json).collect();
    }
    vec![Literal::from_json(text)]
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged, expecting = "expected a text, or a list of texts")]
pub enum OneOrMany {
    One(String),
    Many(Vec<String>),
}

impl OneOrMany {
    pub fn into_vec(self) -> Vec<String> {
        match self {
            Self::One(one) => vec![one],
            Self::Many(many) => many,
        }
    }
}

/// The primary key of one row, as a caller gives it.
#[derive(Clone, Debug)]
pub enum GivenKey {
    InOrder(Vec<Literal>),
    /// Column names with their values.
    ByName(Vec<(String, Literal)>),
}

impl GivenKey {
    /// Reads a JSON value, list or object.
    pub fn of(value: &RawValue) -> Self {
        if !value.get().starts_with('{') {
            return Self::InOrder(literals(value));
        }
        let mut named = Vec::new();
        for (name, value) in json::members(value.get()) {
            named.push((json::unquote(name).unwrap_or_default().into_owned(), Literal::from_json(value)));
        }
        Self::ByName(named)
    }

    /// Gives one value for each of `key_columns`, or an error that names the table `label`.
    pub fn in_order(&self, label: &str, key_columns: &[String]) -> Result<Vec<Literal>> {
        let values = match self {
            Self::InOrder(values) => values.clone(),
            Self::ByName(named) => key_columns
                .iter()
                .filter_map(|column| named.iter().find(|(name, _)| same_name(name, column)))
                .map(|(_, value)| value.clone())
                .collect(),
        };
        if values.len() != key_columns.len() || self.value_count() != key_columns.len() {
            let names = key_columns.join(", ");
            return Err(Error::invalid(format!("{label}: give one value for each column of its key ({names})")));
        }
        Ok(values)
    }

    fn value_count(&self) -> usize {
        match self {
            Self::InOrder(values) => values.len(),
            Self::ByName(named) => named.len(),
        }
    }
}

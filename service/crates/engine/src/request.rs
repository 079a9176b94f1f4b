//! The request, as JSON spells it. Every API builds one of these.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use snapflight_core::access::Access;
use snapflight_core::literal::Literal;
use snapflight_core::name::unknown;
use snapflight_core::position::Sequence;
use snapflight_core::{Error, ErrorKind, Result, json};

use crate::read::AuditRecord;

/// A JSON value kept as its text, so that a long number loses no digit.
pub type Json = Box<RawValue>;

/// Column names, each with a value or a list of values.
pub type Conditions = BTreeMap<String, Json>;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged, expecting = "expected a text, or a list of texts")]
pub enum OneOrMany {
    One(String),
    Many(Vec<String>),
}

impl OneOrMany {
    pub fn as_slice(&self) -> &[String] {
        match self {
            Self::One(one) => std::slice::from_ref(one),
            Self::Many(many) => many,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ChangeMode {
    #[default]
    Net,
    AppendOnly,
    All,
}

macro_rules! request {
    ($($(#[$attribute:meta])* $field:ident as $name:literal: $type:ty,)*) => {
        #[derive(Clone, Debug, Default, Serialize, Deserialize)]
        pub struct Request {
            $($(#[$attribute])* #[serde(rename = $name, default, skip_serializing_if = "Option::is_none")] pub $field: Option<$type>,)*
        }

        impl Request {
            const FIELDS: &[&str] = &[$($name),*];

            fn given(&self) -> impl Iterator<Item = &'static str> {
                [$(self.$field.is_some().then_some($name)),*].into_iter().flatten()
            }

            fn set(&mut self, name: &str, value: &str) -> Option<serde_json::Result<()>> {
                match name {
                    $($name => Some(serde_json::from_str(value).map(|value| self.$field = value)),)*
                    _ => None,
                }
            }
        }
    };
}

request! {
    table as "table": String,
    changes as "changes": String,
    history as "history": String,
    lookup as "lookup": String,
    sql as "sql": String,
    stream as "stream": String,
    tables as "tables": bool,
    describe as "describe": String,
    /// A table, or `*`.
    coverage as "coverage": String,
    check as "check": OneOrMany,

    /// A table, or `*`.
    verify as "verify": String,
    ingested as "ingested": bool,
    rejects as "rejects": bool,
    erasures as "erasures": bool,
    at as "at": OneOrMany,
    from as "from": String,
    to as "to": String,
    interval as "interval": String,
    before as "before": String,
    before_transaction as "before_transaction": String,

    columns as "columns": Vec<String>,
    filter as "where": Conditions,
    where_before as "where_before": Conditions,
    where_after as "where_after": Conditions,
    changed as "changed": Vec<String>,
    mode as "mode": ChangeMode,
    key as "key": Json,
    parameters as "parameters": Vec<Json>,
    provenance as "provenance": bool,
    limit as "limit": u64,
    explain as "explain": bool,
    /// How many endpoints GetFlightInfo may give, and which of how many a ticket is.
    split as "split": usize,
    share as "share": (usize, usize),
    follow as "follow": bool,
    read_only as "read_only": bool,
    /// An open transaction. An empty text asks for one to be kept open, if the statements begin it.
    transaction as "transaction": String,

    /// In seconds.
    wait as "wait": f64,
    as_of as "as_of": String,
    ceiling as "ceiling": String,
    pin as "pin": String,
    time_zone as "time_zone": String,
    database as "database": String,
    require_complete as "require_complete": bool,
    statistics as "statistics": bool,
    /// By source. This is what pins a ticket.
    log_versions as "log_versions": BTreeMap<String, Sequence>,
}

/// Each kind of request, with the fields that it takes besides those that all take.
const KINDS: [(&str, &str); 14] = [
    ("table", "at from to interval before before_transaction columns where provenance limit explain wait split share"),
    ("changes", "from to mode columns where where_before where_after changed limit wait"),
    ("history", "key from to columns limit wait"),
    ("lookup", "columns provenance"),
    ("sql", "parameters before_transaction limit wait read_only transaction"),
    ("stream", "follow wait"),
    ("tables", ""),
    ("describe", "at"),
    ("coverage", ""),
    ("check", "at from to interval wait"),
    ("verify", "from to"),
    ("ingested", "limit"),
    ("rejects", "limit"),
    ("erasures", "limit"),
];
const COMMON: &str = "as_of ceiling pin time_zone database require_complete statistics log_versions";

impl Request {
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let example = r#"a request is a JSON object, such as {"table": "shop.invoices", "at": "2025-10-21 09:00"}"#;
        let object: &RawValue =
            serde_json::from_slice(bytes).map_err(|error| Error::invalid(format!("{example} ({error})")))?;
        if !object.get().starts_with('{') {
            return Err(Error::invalid(example));
        }
        let mut request = Self::default();
        for (name, value) in json::members(object.get()) {
            let name = json::unquote(name).unwrap_or_default();
            let known = Self::FIELDS.iter().copied();
            let outcome =
                request.set(&name, value).ok_or_else(|| unknown(ErrorKind::Invalid, "field", &name, known))?;
            let without_place =
                |error: serde_json::Error| error.to_string().split(" at line ").next().unwrap_or("").to_owned();
            outcome.map_err(|error| Error::invalid(format!("field {name:?}: {}", without_place(error))))?;
        }
        request.validate()?;
        Ok(request)
    }

    /// Checks that the request is of one kind, and that no field would be ignored.
    pub fn validate(&self) -> Result<()> {
        let Some((kind, allowed)) = self.given().find_map(|name| KINDS.into_iter().find(|(kind, _)| *kind == name))
        else {
            let kinds = KINDS.map(|(kind, _)| kind).join(", ");
            return Err(Error::invalid(format!("the request asks for nothing; give one of the fields {kinds}")));
        };
        let fits =
            |name: &&str| *name == kind || allowed.split(' ').chain(COMMON.split(' ')).any(|field| field == *name);
        match self.given().find(|name| !fits(name)) {
            Some(name) => {
                Err(Error::invalid(format!("field {name:?} has no meaning in a {kind:?} request; remove it")))
            }
            None => Ok(()),
        }
    }

    pub fn to_json(&self) -> Result<String> {
        serde_json::to_string(self).map_err(Error::internal)
    }
}

pub fn to_json(value: &impl Serialize) -> Result<Json> {
    serde_json::value::to_raw_value(value).map_err(Error::internal)
}

/// A value, or each value of a list.
pub fn literals(value: &RawValue) -> Vec<Literal> {
    match value.get() {
        list if list.starts_with('[') => json::elements(list).map(Literal::from_json).collect(),
        one => vec![Literal::from_json(one)],
    }
}

/// What a caller sets for all requests of a connection.
#[derive(Clone, Debug, Default)]
pub struct Headers {
    /// The lowest of these holds.
    pub ceilings: Vec<String>,
    pub as_of: Option<String>,
    pub pin: Option<String>,
    pub time_zone: Option<String>,
    pub database: Option<String>,
    pub require_complete: bool,
    /// For the server's own tasks and pipes, which get only some of the cores.
    pub is_background: bool,
    pub access: Arc<Access>,
    pub audit: Option<Arc<AuditRecord>>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_request_is_told_which_field_is_wrong() {
        for (request, expected) in [
            (r#"{"table": "t", "intervall": "1 day"}"#, r#"unknown field "intervall"; the nearest is "interval""#),
            (r#"{"table": "t", "columns": "a"}"#, r#"field "columns": invalid type: string "a", expected a sequence"#),
            (r#"{"table": "t", "at": 5}"#, r#"field "at": expected a text, or a list of texts"#),
            (r#"{"table": "t", "mode": "all"}"#, r#"field "mode" has no meaning in a "table" request; remove it"#),
            (r#"{"table": "t", "sql": "q"}"#, r#"field "sql" has no meaning in a "table" request; remove it"#),
        ] {
            assert_eq!(Request::parse(request.as_bytes()).unwrap_err().message, expected);
        }
    }

    #[test]
    fn a_long_number_survives_a_ticket() {
        let text = r#"{"table":"t","where":{"a":[12345678901234567890.123456789]}}"#;
        assert_eq!(Request::parse(text.as_bytes()).unwrap().to_json().unwrap(), text);
    }
}

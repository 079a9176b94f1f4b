//! Flight's SetSessionOptions. The server keeps no session, so the only option that it takes is one that needs none.

use std::collections::BTreeMap;

use bytes::Bytes;
use prost::Message;
use snapflight_core::{Error, Result};

/// JDBC sets this as it connects. A table is found in whichever source has it.
const CATALOG: &str = "catalog";
const INVALID_NAME: i32 = 1;

// arrow-flight has no types for these messages. They have only the fields that are used.

#[derive(Message)]
struct SetSessionOptionsRequest {
    #[prost(btree_map = "string, bytes", tag = "1")]
    session_options: BTreeMap<String, Vec<u8>>,
}

#[derive(Message)]
struct SetSessionOptionsResult {
    #[prost(btree_map = "string, message", tag = "1")]
    errors: BTreeMap<String, OptionError>,
}

#[derive(PartialEq, Message)]
struct OptionError {
    #[prost(int32, tag = "1")]
    value: i32,
}

pub fn set(body: &[u8]) -> Result<Bytes> {
    let asked = SetSessionOptionsRequest::decode(body);
    let asked = asked.map_err(|_| Error::invalid("the action's body is no SetSessionOptionsRequest"))?;
    let unknown = asked.session_options.into_keys().filter(|name| name != CATALOG);
    let errors = unknown.map(|name| (name, OptionError { value: INVALID_NAME })).collect();
    Ok(SetSessionOptionsResult { errors }.encode_to_vec().into())
}

//! Reads who a caller is, and the `snapflight-*` headers that it has set.

use snapflight_core::name::unknown;
use snapflight_core::{Error, ErrorKind, Result};
use snapflight_engine::request::Headers;
use tonic::metadata::{KeyAndValueRef, MetadataMap};

use crate::edge::Caller;
use crate::protocol::headers::{ALL, AS_OF, CEILING, DATABASE, PIN, REQUIRE_COMPLETE, TIME_ZONE, TYPED_PARAMETERS};

/// Who the caller is, and nothing that it has set. A call that has not passed the edge is refused.
pub fn of_caller(extensions: &http::Extensions) -> Result<Headers> {
    let Caller { access, audit } = extensions.get().cloned().ok_or_else(|| Error::internal("a call has no caller"))?;
    Ok(Headers { access, audit, ..Headers::default() })
}

/// The caller of a gRPC call, with its headers. A misspelled header is an error, as a harness that meant to set a
/// ceiling must not run without one.
pub fn read<T>(call: &tonic::Request<T>) -> Result<Headers> {
    read_parts(call.extensions(), call.metadata())
}

fn read_parts(extensions: &http::Extensions, metadata: &MetadataMap) -> Result<Headers> {
    let mut headers = of_caller(extensions)?;
    for entry in metadata.iter() {
        let (name, value) = match entry {
            KeyAndValueRef::Ascii(name, value) => (name.as_str(), value.as_encoded_bytes()),
            KeyAndValueRef::Binary(name, value) => (name.as_str(), value.as_encoded_bytes()),
        };
        if !name.starts_with("snapflight") {
            continue;
        }
        let value = std::str::from_utf8(value).map_err(|_| Error::invalid(format!("header {name} is not UTF-8")))?;
        match name {
            CEILING => headers.ceilings.push(value.to_owned()),
            REQUIRE_COMPLETE => headers.require_complete |= parse_bool(name, value)?,
            TYPED_PARAMETERS => headers.has_typed_parameters |= parse_bool(name, value)?,
            AS_OF => set_once(&mut headers.as_of, name, value)?,
            PIN => set_once(&mut headers.pin, name, value)?,
            TIME_ZONE => set_once(&mut headers.time_zone, name, value)?,
            DATABASE => set_once(&mut headers.database, name, value)?,
            _ => return Err(unknown(ErrorKind::Invalid, "header", name, ALL)),
        }
    }
    Ok(headers)
}

fn parse_bool(name: &str, value: &str) -> Result<bool> {
    value.to_ascii_lowercase().parse().map_err(|_| Error::invalid(format!("header {name} is true or false")))
}

/// A header may be repeated, but only with the same value.
fn set_once(field: &mut Option<String>, name: &str, value: &str) -> Result<()> {
    if field.as_ref().is_some_and(|earlier| earlier != value) {
        return Err(Error::invalid(format!("header {name} has two values; send one")));
    }
    *field = Some(value.to_owned());
    Ok(())
}

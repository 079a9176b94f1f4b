//! The `snapflight-*` headers.

use snapflight_core::name::unknown;
use snapflight_core::{Error, ErrorKind, Result};
use snapflight_engine::request::Headers;
use tonic::metadata::KeyAndValueRef;

use crate::edge::Caller;

pub const AS_OF: &str = "snapflight-as-of";
pub const CEILING: &str = "snapflight-ceiling";
pub const PIN: &str = "snapflight-pin";
pub const TIME_ZONE: &str = "snapflight-time-zone";
pub const DATABASE: &str = "snapflight-database";
pub const REQUIRE_COMPLETE: &str = "snapflight-require-complete";

/// Who the caller is, and nothing that it has set. A call that has not passed the edge is refused.
pub fn of_caller(extensions: &http::Extensions) -> Result<Headers> {
    let Caller { access, audit } = extensions.get().cloned().ok_or_else(|| Error::internal("a call has no caller"))?;
    Ok(Headers { access, audit, ..Headers::default() })
}

/// A misspelled header is an error: a harness that meant a ceiling must not run without one.
pub fn read<T>(call: &tonic::Request<T>) -> Result<Headers> {
    let mut headers = of_caller(call.extensions())?;
    for entry in call.metadata().iter() {
        let (name, value) = match entry {
            KeyAndValueRef::Ascii(name, value) => (name.as_str(), value.as_encoded_bytes()),
            KeyAndValueRef::Binary(name, value) => (name.as_str(), value.as_encoded_bytes()),
        };
        if !name.starts_with("snapflight") {
            continue;
        }
        let value = std::str::from_utf8(value).map_err(|_| Error::invalid(format!("header {name} is not UTF-8")))?;
        let single = match name {
            CEILING => {
                headers.ceilings.push(value.to_owned());
                continue;
            }
            REQUIRE_COMPLETE => {
                let wanted = value.to_ascii_lowercase().parse::<bool>();
                headers.require_complete |=
                    wanted.map_err(|_| Error::invalid(format!("header {name} is true or false")))?;
                continue;
            }
            AS_OF => &mut headers.as_of,
            PIN => &mut headers.pin,
            TIME_ZONE => &mut headers.time_zone,
            DATABASE => &mut headers.database,
            _ => {
                let known = [AS_OF, CEILING, PIN, TIME_ZONE, DATABASE, REQUIRE_COMPLETE];
                return Err(unknown(ErrorKind::Invalid, "header", name, known));
            }
        };
        if single.replace(value.to_owned()).is_some_and(|earlier| earlier != value) {
            return Err(Error::invalid(format!("header {name} has two values; send one")));
        }
    }
    Ok(headers)
}

/// The headers of a call, and its message.
pub fn open<T>(call: tonic::Request<T>) -> (Result<Headers>, T) {
    (read(&call), call.into_inner())
}

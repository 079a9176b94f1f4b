//! The names of the `snapflight-*` headers, and the token in an `authorization` header.

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD};

pub const AS_OF: &str = "snapflight-as-of";
pub const CEILING: &str = "snapflight-ceiling";
pub const PIN: &str = "snapflight-pin";
pub const TIME_ZONE: &str = "snapflight-time-zone";
pub const DATABASE: &str = "snapflight-database";
pub const REQUIRE_COMPLETE: &str = "snapflight-require-complete";
pub const TYPED_PARAMETERS: &str = "snapflight-typed-parameters";

/// Every header that a caller may set.
pub const ALL: [&str; 7] = [AS_OF, CEILING, PIN, TIME_ZONE, DATABASE, REQUIRE_COMPLETE, TYPED_PARAMETERS];

/// A bearer token, or the password of basic authentication, which is what browsers and JDBC can send.
pub fn presented_token(authorization: &[u8]) -> Option<String> {
    let (scheme, value) = std::str::from_utf8(authorization).ok()?.split_once(' ')?;
    let value = value.trim();
    if scheme.eq_ignore_ascii_case("bearer") {
        return Some(value.to_owned());
    }
    if !scheme.eq_ignore_ascii_case("basic") {
        return None;
    }
    let decoded = BASE64_STANDARD.decode(value).or_else(|_| BASE64_STANDARD_NO_PAD.decode(value)).ok()?;
    let (_user, password) = std::str::from_utf8(&decoded).ok()?.split_once(':')?;
    Some(password.to_owned())
}

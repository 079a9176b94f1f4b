//! Finds the object that a name refers to in a session.

use snapflight_core::name::unknown;
use snapflight_core::{Error, ErrorKind, Result, TableName};
use snapflight_engine::managed::{DEFAULT_DATABASE, Document};
use snapflight_engine::read::Session;

use crate::syntax::name::Name;

/// The key that an object is stored under.
pub fn object_key(name: &TableName) -> String {
    name.to_string().to_lowercase()
}

/// A name with its database, which is all parts but the last. A bare name is in the session's database.
pub fn full_name(session: &Session, name: &Name) -> TableName {
    match name.parts() {
        [database @ .., last] if !database.is_empty() => TableName::new(database.join("."), last),
        _ => TableName::new(session.scope().database.as_deref().unwrap_or(DEFAULT_DATABASE), name.to_string()),
    }
}

/// The key that an object of this name is stored under, or would be.
pub fn key_of(session: &Session, name: &Name) -> String {
    object_key(&full_name(session, name))
}

/// The object of a name, if there is one that the principal may know of.
pub fn find<T: Document>(session: &Session, name: &Name) -> Result<Option<T>> {
    let key = key_of(session, name);
    if !session.scope().access.sees_name(&key) {
        return Ok(None);
    }
    session.documents().get(&key)
}

/// The object of a name. One that the principal may not know of gives the same error as one that does not exist.
pub fn require<T: Document>(session: &Session, name: &Name) -> Result<T> {
    find(session, name)?.ok_or_else(|| not_found::<T>(session, name))
}

/// The error for an unknown name. It suggests only names that the principal may know of.
pub fn not_found<T: Document>(session: &Session, name: &Name) -> Error {
    let known: Vec<&str> =
        session.documents().names::<T>("").filter(|key| session.scope().access.sees_name(key)).collect();
    unknown(ErrorKind::NotFound, T::KIND, &full_name(session, name).to_string(), known)
}

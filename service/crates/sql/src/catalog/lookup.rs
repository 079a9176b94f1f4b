//! Finds the object that a name refers to in a session.

use snapflight_core::name::{same_name, unknown};
use snapflight_core::{Error, ErrorKind, Result, TableName};
use snapflight_engine::managed::{DEFAULT_DATABASE, Document};
use snapflight_engine::read::{Session, twin_in_default_schema};

use super::schema::{Schema, without_schema};
use crate::syntax::name::Name;

/// The key that an object is stored under.
pub fn object_key(name: &TableName) -> String {
    name.to_string().to_lowercase()
}

/// A name with its database, which is all parts but the last. A bare name is in the session's database, and so is
/// `schema.name` if that has such a schema.
pub fn full_name(session: &Session, name: &Name) -> TableName {
    match name.parts() {
        [schema, last] if let Some(qualified) = own_schema(session, schema) => TableName::new(qualified, last),
        [database @ .., last] if !database.is_empty() => TableName::new(database.join("."), last),
        _ => TableName::new(session.scope().database.as_deref().unwrap_or(DEFAULT_DATABASE), name.to_string()),
    }
}

/// `database.schema`, if the session's database has that schema.
fn own_schema(session: &Session, schema: &str) -> Option<String> {
    let current = session.scope().database.as_deref()?;
    let qualified = format!("{}.{schema}", without_schema(current));
    let is_created = session.documents().raw(Schema::KIND, &qualified.to_lowercase()).is_some();
    (is_created || same_name(current, &qualified)).then_some(qualified)
}

/// The name of a temporary table, if the session has a space for those.
pub fn temporary_name(session: &Session, name: &Name) -> Option<TableName> {
    let space = session.temporary_database()?;
    let TableName { database, table } = full_name(session, name);
    Some(TableName::new(format!("{space}.{database}"), table))
}

/// The full names under which an object of this name is looked for, in order.
pub fn possible_names(session: &Session, name: &Name) -> impl Iterator<Item = TableName> + use<> {
    let full = full_name(session, name);
    let twin = twin_in_default_schema(&full.to_string());
    let twin = twin.and_then(|twin| twin.rsplit_once('.').map(|(database, last)| TableName::new(database, last)));
    [full].into_iter().chain(twin)
}

/// The key that an object of this name is stored under, or would be.
pub fn key_of(session: &Session, name: &Name) -> String {
    object_key(&full_name(session, name))
}

/// The key of the object of a kind that a name refers to. With none, it is the key that a new one would have.
pub fn key_of_existing<T: Document>(session: &Session, name: &Name) -> String {
    let mut keys = possible_names(session, name).map(|name| object_key(&name));
    keys.find(|key| session.documents().raw(T::KIND, key).is_some()).unwrap_or_else(|| key_of(session, name))
}

/// The object of a name, if there is one that the principal may know of.
pub fn find<T: Document>(session: &Session, name: &Name) -> Result<Option<T>> {
    if !session.documents().has_kind::<T>() {
        return Ok(None);
    }
    let key = key_of_existing::<T>(session, name);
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

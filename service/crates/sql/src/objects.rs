//! The names of tables, views, streams and the rest, and what creating, finding and dropping them have in common.

use std::fmt;
use std::marker::PhantomData;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use snapflight_core::name::unknown;
use snapflight_core::{ErrorKind, Result, TableName};
use snapflight_engine::managed::{DEFAULT_DATABASE, Document, Stream};
use snapflight_engine::read::Session;

use crate::cursor::Cursor;
use crate::views::View;
use crate::work::{Change, Work, status};

/// As it was typed, part by part.
#[derive(Clone, Debug)]
pub struct Name(pub Vec<String>);

impl Name {
    /// From a text such as `'core.orders'`.
    pub fn spelled(text: &str) -> Self {
        Self(text.split('.').map(|part| part.trim().trim_matches(['"', '`']).to_owned()).collect())
    }

    /// All parts but the last are the database.
    pub fn full(&self, session: &Session) -> TableName {
        match &self.0[..] {
            [path @ .., last] if !path.is_empty() => TableName::new(path.join("."), last),
            _ => TableName::new(session.scope().database.as_deref().unwrap_or(DEFAULT_DATABASE), self.to_string()),
        }
    }

    pub fn key(&self, session: &Session) -> String {
        key(&self.full(session))
    }

    pub fn find<T: Document>(&self, session: &Session) -> Result<T> {
        self.seen(session)?.ok_or_else(|| self.unknown::<T>(session))
    }

    /// The object, if there is one that the principal may know of.
    pub fn seen<T: Document>(&self, session: &Session) -> Result<Option<T>> {
        let key = self.key(session);
        if session.scope().access.sees_name(&key) { session.object(&key) } else { Ok(None) }
    }

    pub fn unknown<T: Document>(&self, session: &Session) -> snapflight_core::Error {
        let known = session.object_names::<T>("").filter(|name| session.scope().access.sees_name(name));
        unknown(ErrorKind::NotFound, T::KIND, &self.full(session).to_string(), known)
    }
}

impl fmt::Display for Name {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0.join("."))
    }
}

/// What an object is stored under.
pub fn key(name: &TableName) -> String {
    name.to_string().to_lowercase()
}

/// The start of a CREATE statement.
pub struct Creation {
    pub name: Name,
    replaces: bool,
    only_if_new: bool,
}

impl Creation {
    pub fn parse(cursor: &mut Cursor<'_>, replaces: bool) -> Result<Self> {
        Ok(Self { only_if_new: cursor.takes("if not exists"), name: cursor.name()?, replaces })
    }

    /// Says whether to go on, given whether the name is taken by one of the same kind.
    pub fn goes_on(&self, kind: &str, exists: bool) -> Result<bool> {
        if exists && !self.replaces && !self.only_if_new {
            let name = &self.name;
            return Err(ErrorKind::Exists.error(format!("{kind} {name} exists; use OR REPLACE or IF NOT EXISTS")));
        }
        Ok(!(exists && self.only_if_new))
    }

    /// Stores an object, unless one that is there is to stay.
    pub fn store<T: Document>(&self, work: &mut Work<'_>, object: &T) -> Result<RecordBatch> {
        let key = self.name.key(&work.session()?);
        if !self.goes_on(T::KIND, work.transaction.get::<T>(&key)?.is_some())? {
            return self.kept();
        }
        work.transaction.put(&key, object)?;
        status(format!("created {} {}", T::KIND, self.name))
    }

    pub fn kept(&self) -> Result<RecordBatch> {
        status(format!("{} exists already", self.name))
    }

    /// Tables, views and streams are all read by their names, so no two of them may share one.
    pub fn check_readable_name(&self, work: &mut Work<'_>, kind: &str) -> Result<()> {
        let session = work.session()?;
        let (name, key) = (self.name.full(&session), self.name.key(&session));
        let holders = [
            ("source table", session.is_source_table(&name)),
            ("table", session.managed_table(&name).is_some()),
            (View::KIND, work.transaction.get::<View>(&key)?.is_some()),
            (Stream::KIND, work.transaction.get::<Stream>(&key)?.is_some()),
        ];
        match holders.into_iter().find(|(other, holds)| *holds && *other != kind) {
            Some((other, _)) => Err(ErrorKind::Exists.error(format!("{name} is a {other}; pick another name"))),
            None => Ok(()),
        }
    }
}

/// The start of an ALTER or a DROP statement.
pub struct Existing {
    pub name: Name,
    pub may_be_missing: bool,
}

impl Existing {
    pub fn parse(cursor: &mut Cursor<'_>) -> Result<Self> {
        Ok(Self { may_be_missing: cursor.takes("if exists"), name: cursor.name()? })
    }

    /// The object, and what it is stored under.
    pub fn get<T: Document>(&self, work: &mut Work<'_>) -> Result<Option<(String, T)>> {
        let session = work.session()?;
        let key = self.name.key(&session);
        match work.transaction.get(&key)? {
            None if !self.may_be_missing => Err(self.name.unknown::<T>(&session)),
            found => Ok(found.map(|object| (key, object))),
        }
    }

    pub fn missing(&self) -> Result<RecordBatch> {
        status(format!("{} does not exist", self.name))
    }
}

/// DROP, for what nothing else has to follow.
pub struct Removal<T>(pub Existing, pub PhantomData<fn() -> T>);

#[async_trait]
impl<T: Document> Change for Removal<T> {
    async fn apply(&self, work: &mut Work<'_>) -> Result<RecordBatch> {
        let Some((key, _)) = self.0.get::<T>(work)? else { return self.0.missing() };
        work.transaction.remove::<T>(&key);
        status(format!("dropped {} {}", T::KIND, self.0.name))
    }
}

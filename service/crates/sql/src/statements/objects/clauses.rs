//! What creating, altering and dropping have in common for all kinds of object.

use std::marker::PhantomData;

use arrow::array::RecordBatch;
use snapflight_core::{ErrorKind, Result, TableName};
use snapflight_engine::managed::{Document, Stream};

use crate::catalog::lookup::{full_name, key_of, key_of_existing, not_found, object_key};
use crate::catalog::view::View;
use crate::statements::change::{Change, Report, status};
use crate::statements::context::StatementContext;
use crate::syntax::name::Name;
use crate::syntax::parser::TokenParser;

/// What messages call a managed table, where they call other objects by the kind of their document.
pub const TABLE_KIND: &str = "table";

/// What CREATE does if an object of the same kind has the name.
enum IfExists {
    Fail,
    Keep,
    Replace,
}

/// The `[OR REPLACE] ... [IF NOT EXISTS] name` of a CREATE statement.
pub struct CreateClause {
    pub name: Name,
    if_exists: IfExists,
}

impl CreateClause {
    /// Reads what follows the kind of object. `or_replace` says whether OR REPLACE came before that.
    pub fn parse(parser: &mut TokenParser<'_>, or_replace: bool) -> Result<Self> {
        let if_exists = if parser.consume("if not exists") {
            IfExists::Keep
        } else if or_replace {
            IfExists::Replace
        } else {
            IfExists::Fail
        };
        Ok(Self { name: parser.name()?, if_exists })
    }

    pub fn full_name(&self, context: &mut StatementContext<'_>) -> Result<TableName> {
        Ok(full_name(&context.session()?, &self.name))
    }

    /// Whether the object that has the name already is to stay. It is an error if the statement does not say.
    pub fn keeps_existing(&self, kind: &str) -> Result<bool> {
        match self.if_exists {
            IfExists::Keep => Ok(true),
            IfExists::Replace => Ok(false),
            IfExists::Fail => {
                Err(ErrorKind::Exists.error(format!("{kind} {} exists; use OR REPLACE or IF NOT EXISTS", self.name)))
            }
        }
    }

    pub fn replaces(&self) -> bool {
        matches!(self.if_exists, IfExists::Replace)
    }

    pub fn report_kept(&self) -> Result<RecordBatch> {
        status(format!("{} exists already", self.name))
    }

    /// Stores an object, unless one that is there is to stay.
    pub fn store<T: Document>(&self, context: &mut StatementContext<'_>, object: &T) -> Result<RecordBatch> {
        let key = key_of(&context.session()?, &self.name);
        let exists = context.transaction.get::<T>(&key)?.is_some();
        if exists && self.keeps_existing(T::KIND)? {
            return self.report_kept();
        }
        context.transaction.put(&key, object)?;
        status(format!("created {} {}", T::KIND, self.name))
    }

    pub fn check_no_other_kind_has_name(&self, context: &mut StatementContext<'_>, kind: &str) -> Result<()> {
        check_no_other_kind_has_name(context, &self.name, kind)
    }
}

/// Tables, views and streams are all read by their names, so none may take the name of one of another kind.
pub fn check_no_other_kind_has_name(context: &mut StatementContext<'_>, name: &Name, kind: &str) -> Result<()> {
    let session = context.session()?;
    let name = full_name(&session, name);
    let key = object_key(&name);
    let kinds = [
        ("source table", session.is_source_table(&name)),
        (TABLE_KIND, session.managed_table(&name).is_some()),
        (View::KIND, context.transaction.get::<View>(&key)?.is_some()),
        (Stream::KIND, context.transaction.get::<Stream>(&key)?.is_some()),
    ];
    for (other_kind, has_name) in kinds {
        if has_name && other_kind != kind {
            return Err(ErrorKind::Exists.error(format!("{name} is a {other_kind}; pick another name")));
        }
    }
    Ok(())
}

/// An object, with the key that it is stored under.
pub struct Stored<T> {
    pub key: String,
    pub object: T,
}

/// The `[IF EXISTS] name` of an ALTER, DROP or TRUNCATE statement.
pub struct ExistingName {
    pub name: Name,
    may_be_missing: bool,
}

impl ExistingName {
    pub fn parse(parser: &mut TokenParser<'_>) -> Result<Self> {
        Ok(Self { may_be_missing: parser.consume("if exists"), name: parser.name()? })
    }

    /// The object of this name. If there is none, that is `None` under IF EXISTS, and otherwise an error.
    pub fn get<T: Document>(&self, context: &mut StatementContext<'_>) -> Result<Option<Stored<T>>> {
        let session = context.session()?;
        let key = key_of_existing::<T>(&session, &self.name);
        match context.transaction.get(&key)? {
            Some(object) => Ok(Some(Stored { key, object })),
            None if self.may_be_missing => Ok(None),
            None => Err(not_found::<T>(&session, &self.name)),
        }
    }

    /// Under IF EXISTS, turns the error of a lookup that found nothing into `None`.
    pub fn allow_missing<T>(&self, lookup: Result<T>) -> Result<Option<T>> {
        match lookup {
            Err(error) if error.kind == ErrorKind::NotFound && self.may_be_missing => Ok(None),
            other => other.map(Some),
        }
    }

    pub fn report_missing(&self) -> Result<RecordBatch> {
        status(format!("{} does not exist", self.name))
    }
}

/// DROP, for a kind of object that leaves nothing else to be removed or changed.
pub struct DropObject<T> {
    name: ExistingName,
    kind: PhantomData<fn() -> T>,
}

impl<T: Document> DropObject<T> {
    pub fn parse(parser: &mut TokenParser<'_>) -> Result<Self> {
        Ok(Self { name: ExistingName::parse(parser)?, kind: PhantomData })
    }

    fn remove(&self, context: &mut StatementContext<'_>) -> Result<RecordBatch> {
        let Some(stored) = self.name.get::<T>(context)? else { return self.name.report_missing() };
        context.transaction.remove::<T>(&stored.key);
        status(format!("dropped {} {}", T::KIND, self.name.name))
    }
}

impl<T: Document> Change for DropObject<T> {
    fn apply<'a>(&'a self, context: &'a mut StatementContext<'_>) -> Report<'a> {
        Box::pin(std::future::ready(self.remove(context)))
    }
}

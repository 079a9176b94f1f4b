//! Stored procedures, whose bodies are blocks of Snowflake Scripting.

use serde::{Deserialize, Serialize};
use snapflight_core::column_type::ColumnType;
use snapflight_core::name::unknown;
use snapflight_core::{ErrorKind, Instant, Result, TableName};
use snapflight_engine::managed::{DEFAULT_DATABASE, Document};
use snapflight_engine::read::Session;

use super::lookup::{full_name, object_key, possible_names};
use crate::syntax::name::Name;

#[derive(Clone, Serialize, Deserialize)]
pub struct Parameter {
    /// The name is in lower case.
    pub name: String,
    pub column_type: ColumnType,
    /// The text of its DEFAULT expression.
    pub default: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Procedure {
    pub name: TableName,
    pub parameters: Vec<Parameter>,
    /// It is `None` for one that returns a table.
    pub returns: Option<ColumnType>,
    pub body: String,
    /// Whether the bare names in its body are in the caller's database, and not in its own.
    pub executes_as_caller: bool,
    /// The database of the session that created it.
    pub database: Option<String>,
    pub created: Instant,
    pub comment: Option<String>,
}

impl Document for Procedure {
    const KIND: &'static str = "procedure";
}

impl Procedure {
    /// Procedures of one name are told apart by how many parameters they have.
    pub fn key(&self) -> String {
        format!("{}{}", key_prefix(&self.name), self.parameters.len())
    }

    /// The database of the bare names in its body, for a caller whose own is `callers_database`.
    pub fn database_of_body(&self, callers_database: Option<String>) -> Option<String> {
        if self.executes_as_caller {
            return callers_database;
        }
        let is_in_default_database = self.database.is_none() && self.name.database == DEFAULT_DATABASE;
        if is_in_default_database { None } else { Some(self.name.database.clone()) }
    }

    /// The procedures that have a name. It is an error if there is none.
    pub fn named(session: &Session, name: &Name) -> Result<Vec<Self>> {
        for name in possible_names(session, name) {
            let procedures: Vec<Self> = session.documents().list(&key_prefix(&name))?;
            if !procedures.is_empty() && session.scope().access.sees_name(&object_key(&name)) {
                return Ok(procedures);
            }
        }
        let known = session.documents().names::<Self>("").filter_map(|key| key.split('\0').next());
        let known = known.filter(|name| session.scope().access.sees_name(name));
        Err(unknown(ErrorKind::NotFound, Self::KIND, &full_name(session, name).to_string(), known))
    }
}

fn key_prefix(name: &TableName) -> String {
    format!("{}\0", object_key(name))
}

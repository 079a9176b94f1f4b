//! Reads a statement of the binlog as the session that ran it meant it.

use mysql_common::binlog::events::{StatusVarVal, StatusVars};
use mysql_common::constants::SqlMode;
use snapflight_core::ddl::StatementText;

use super::charsets::{Charsets, MissingCharset, charset_of};
use super::server::ServerFacts;
use crate::source::ddl::{Statement, TokenCursor};

pub struct LoggedStatement {
    pub statement: Statement,
    pub text: StatementText,
    /// The collation of a database that is created without one.
    pub server_collation: Option<String>,
    /// Whether a setting of the session gives its columns other types or defaults than the text shows.
    pub means_other_columns: bool,
}

impl LoggedStatement {
    pub fn read(
        bytes: &[u8],
        database: &str,
        variables: &StatusVars<'_>,
        facts: &ServerFacts,
        charsets: &Charsets,
    ) -> Result<Self, MissingCharset> {
        let session = Session::of(variables, facts);
        let charset = charsets.get(charset_of(session.client_collation.unwrap_or("binary")))?;
        // A literal can hold any bytes. A default that has lost some is not taken for known.
        let mut text = charset.decode(bytes).unwrap_or_else(|| String::from_utf8_lossy(bytes)).into_owned();
        if session.mode.contains(SqlMode::MODE_NO_BACKSLASH_ESCAPES) {
            text = text.replace('\\', "\\\\");
        }
        let database = facts.folded(database);
        let statement = Statement::read(TokenCursor::new(&text), &database);
        let declares = |type_name| {
            statement
                .clauses
                .added
                .iter()
                .chain(&statement.clauses.modified)
                .any(|column| column.declared.is(type_name))
        };
        let means_other_columns = (session.has_implicit_timestamp_defaults && declares("timestamp"))
            || (session.mode.contains(SqlMode::MODE_REAL_AS_FLOAT) && declares("double"));
        Ok(Self {
            text: StatementText {
                text,
                database,
                has_ansi_quotes: session.mode.contains(SqlMode::MODE_ANSI_QUOTES),
                time_zone: session.time_zone,
            },
            statement,
            server_collation: session.server_collation.map(str::to_owned),
            means_other_columns,
        })
    }
}

struct Session<'a> {
    mode: SqlMode,
    client_collation: Option<&'a str>,
    server_collation: Option<&'a str>,
    has_implicit_timestamp_defaults: bool,
    time_zone: Option<String>,
}

impl<'a> Session<'a> {
    fn of(variables: &StatusVars<'_>, facts: &'a ServerFacts) -> Self {
        let mut session = Self {
            mode: SqlMode::empty(),
            client_collation: None,
            server_collation: None,
            has_implicit_timestamp_defaults: false,
            time_zone: None,
        };
        let collation = |number| facts.collations.get(&number).map(String::as_str);
        for variable in variables.iter() {
            match variable.get_value() {
                Ok(StatusVarVal::SqlMode(mode)) => session.mode = mode.get(),
                Ok(StatusVarVal::Charset { charset_client, collation_server, .. }) => {
                    session.client_collation = collation(charset_client);
                    session.server_collation = collation(collation_server);
                }
                Ok(StatusVarVal::ExplicitDefaultsForTimestamp(is_on)) => {
                    session.has_implicit_timestamp_defaults = !is_on;
                }
                Ok(StatusVarVal::TimeZone(zone)) => session.time_zone = Some(zone.as_str().into_owned()),
                _ => {}
            }
        }
        session
    }
}

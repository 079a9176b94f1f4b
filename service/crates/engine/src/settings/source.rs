//! The settings of one source database.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use snapflight_core::column_type::ColumnType;
use snapflight_core::error::quoted;
use snapflight_core::instant::HOUR;
use snapflight_core::name::position_of;
use snapflight_core::{Error, Instant, Result, TableName};

use super::connector::{Connector, Severity};
use super::modes::Modes;
use super::mysql::MysqlSettings;
use super::names::is_plain_name;

/// Where a source's exports and events come from, and what they do not say about themselves.
#[derive(Clone, Debug)]
pub struct SourceSettings {
    /// The source's name, which also names its log under the state folder.
    pub name: String,
    /// Other names for the source.
    pub aliases: Vec<String>,
    /// The real names of databases, by their aliases.
    pub database_aliases: BTreeMap<String, String>,
    /// The URL of the folder of exports.
    pub exports: Option<String>,
    /// The clusters whose exports count, as their ARNs name them. With none, all count.
    pub export_clusters: Vec<String>,
    /// The URL of the folder of change files.
    pub changes: Option<String>,
    /// The MySQL server whose tables and binlog are read.
    pub mysql: Option<MysqlSettings>,
    /// Whether callers may push events.
    pub push: bool,
    /// A local folder from which pushes over HTTP are acknowledged, ahead of their commit.
    pub push_spool: Option<PathBuf>,
    /// Whether a Kafka consumer appends events.
    pub streamed: bool,
    /// Whether each new export is compared with the one before it.
    pub verify: bool,
    /// How long before its task started an export's rows may have been read, in microseconds.
    pub export_margin: i64,
    /// The instant from which the user says that no change is missing.
    pub changes_since: Option<Instant>,
    /// The columns of primary keys, by `db.table`.
    pub primary_keys: BTreeMap<String, Vec<String>>,
    /// MySQL types by `db.table.column`, for what no input declares.
    pub column_types: BTreeMap<String, String>,
    /// The text of a `mysqldump --no-data`, for tables that have no schema-change events.
    pub schema_dump: Option<Arc<str>>,
    /// The collation of the text columns for which no DDL gives one, or [`Self::BYTES`].
    pub collation: Option<String>,
    pub modes: Modes,
    /// What Debezium was told, if the user has said. [`Self::set_connector`] sets it.
    pub connector: Option<Arc<Connector>>,
}

impl SourceSettings {
    pub const DEFAULT_NAME: &str = "main";
    /// As the collation, it has SQL compare all text by its bytes, whatever the DDL says.
    pub const BYTES: &str = "bytes";

    pub fn new(exports: Option<String>, changes: Option<String>) -> Self {
        Self {
            name: Self::DEFAULT_NAME.into(),
            aliases: Vec::new(),
            database_aliases: BTreeMap::new(),
            exports,
            export_clusters: Vec::new(),
            changes,
            mysql: None,
            push: false,
            push_spool: None,
            streamed: false,
            verify: true,
            export_margin: 3 * HOUR,
            changes_since: None,
            primary_keys: BTreeMap::new(),
            column_types: BTreeMap::new(),
            schema_dump: None,
            collation: None,
            modes: Modes::default(),
            connector: None,
        }
    }

    /// Takes a connector's settings. A mode that is set already wins over the connector's.
    pub fn set_connector(&mut self, connector: Connector) {
        self.modes = self.modes.or(connector.modes());
        self.connector = Some(Arc::new(connector));
    }

    /// What the connector's settings leave to be assumed, each as a clause with its remedy.
    pub fn assumptions(&self) -> impl Iterator<Item = &str> {
        let concerns = self.connector.iter().flat_map(|connector| connector.concerns());
        concerns.filter(|concern| concern.severity == Severity::Assumed).map(|concern| &*concern.text)
    }

    /// The key that is set for a table, whose name may be written in any case.
    pub(crate) fn primary_key(&self, table: &TableName) -> Option<&Vec<String>> {
        get_in_any_case(&self.primary_keys, &table.to_string())
    }

    /// The MySQL type that is set for a column, whose name may be written in any case.
    pub(crate) fn column_type(&self, table: &TableName, column: &str) -> Option<&String> {
        get_in_any_case(&self.column_types, &format!("{table}.{column}"))
    }

    pub(super) fn validate(&self) -> Result<()> {
        let name = quoted(&self.name);
        if !is_plain_name(&self.name) || self.name.contains('.') {
            let rule = "use letters, digits, hyphens and underscores";
            return Err(Error::invalid(format!("{name} cannot name a source; {rule}")));
        }
        if self.push_spool.is_some() && !self.push {
            return Err(Error::invalid("--push-spool is for pushed events; add --push"));
        }
        if !self.has_input() {
            let remedy = "give --mysql, --exports, --changes, --kafka-brokers or --push";
            return Err(Error::invalid(format!("source {name} has no input; {remedy}")));
        }
        for (column, declaration) in &self.column_types {
            if ColumnType::of_declaration(declaration).is_none() {
                let given = quoted(declaration);
                return Err(Error::invalid(format!("{given} for {column} is not a MySQL type, such as decimal(12,2)")));
            }
        }
        for (table, key) in &self.primary_keys {
            if key.is_empty() || repeats_a_column(key) {
                return Err(Error::invalid(format!("the primary key of {table} must name each of its columns once")));
            }
        }
        Ok(())
    }

    pub fn has_input(&self) -> bool {
        self.exports.is_some() || self.mysql.is_some() || self.takes_debezium_events()
    }

    pub(crate) fn takes_debezium_events(&self) -> bool {
        self.changes.is_some() || self.push || self.streamed
    }
}

fn repeats_a_column(key: &[String]) -> bool {
    let distinct: HashSet<String> = key.iter().map(|column| column.to_lowercase()).collect();
    distinct.len() < key.len()
}

fn get_in_any_case<'a, T>(map: &'a BTreeMap<String, T>, name: &str) -> Option<&'a T> {
    let position = position_of(name, map.keys().map(String::as_str))?;
    map.values().nth(position)
}

//! How a MySQL can be given the tables of an instant, with the definitions that they had then.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::DataType;
use serde::{Deserialize, Serialize};
use snapflight_core::ddl::{Action, Ddl, ForeignKey, has_name};
use snapflight_core::error::quoted;
use snapflight_core::name::{backticked, same_name, unknown};
use snapflight_core::position::ReadBound;
use snapflight_core::{Error, ErrorKind, Result, TableName, sql_text};

use super::declared::{DeclaredColumn, DeclaredTable};
use crate::catalog::{Table, constraints_at};
use crate::read::answer::Answer;
use crate::read::batches::{listing, texts};
use crate::read::definition_history::DefinitionHistory;
use crate::read::plan::Plan;
use crate::read::receipt::Receipt;
use crate::read::session::Session;
use crate::read::when::When;
use crate::request::DefinitionRequest;
use crate::source::ddl::Restatement;
use crate::source::mysql::Cursor;

/// The longest text or bytes that a column of a key is given where no DDL declares it.
const ASSUMED_KEY_LENGTH: u32 = 255;

/// One table at one instant. The answer has it as JSON, in the column [`Self::COLUMN`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TableDefinition {
    /// The name by which it is read.
    pub label: String,
    pub name: TableName,
    /// They make the empty table in the session's database, under an empty `sql_mode` and with no foreign-key checks.
    pub statements: Vec<String>,
    /// If not, the log has no DDL for the table, and the statement has only its columns and keys.
    pub is_from_ddl: bool,
    pub columns: Vec<DefinedColumn>,
    /// It is empty if the table has no key.
    pub key: Vec<String>,
    pub unique_keys: Vec<Vec<String>>,
    pub foreign_keys: Vec<ForeignKey>,
    /// Whether masks or scopes may keep rows or values from the caller.
    pub is_restricted: bool,
    /// The `server_uuid` of each server that the table's changes are known to have come from.
    pub source_servers: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DefinedColumn {
    pub name: String,
    pub is_generated: bool,
    pub is_nullable: bool,
    pub is_auto_increment: bool,
    /// Whether it is a `DATETIME` or a `TIMESTAMP`, which MySQL may set at each update.
    pub is_timestamp: bool,
    /// Whether it is an `ENUM` with no empty label. It holds the empty text where it was given none of its labels.
    pub lacks_empty_label: bool,
}

impl TableDefinition {
    pub const COLUMN: &str = "details";

    /// The columns that MySQL does not compute.
    pub fn stored_columns(&self) -> Vec<&DefinedColumn> {
        self.columns.iter().filter(|column| !column.is_generated).collect()
    }

    /// The columns of the key, in its order.
    pub fn key_columns(&self) -> Vec<&DefinedColumn> {
        self.key.iter().filter_map(|name| self.position_of(name)).map(|position| &self.columns[position]).collect()
    }

    pub fn position_of(&self, column: &str) -> Option<usize> {
        self.columns.iter().position(|own| same_name(&own.name, column))
    }
}

/// The receipt is that of a read of all of the tables.
pub(crate) async fn definitions(session: &Session, request: &DefinitionRequest) -> Result<Answer> {
    let when = When::resolve(session, &request.instants).await?;
    let mut receipt = Receipt::new(session);
    let mut rows = Vec::new();
    for table in tables_of(session, &request.name, &when)? {
        let plan = Plan::new(session, &table, when.clone()).await?;
        receipt.merge(&plan.receipt);
        rows.push(definition(session, &table, bound_of(session, &table, &when)?).await?);
    }
    Ok(Answer::of_batch(as_listing(&rows)?, receipt))
}

fn as_listing(rows: &[TableDefinition]) -> Result<RecordBatch> {
    listing([
        ("table", texts(rows.iter().map(|row| Some(row.label.clone())))),
        ("sql", texts(rows.iter().map(|row| Some(row.statements.join(";\n"))))),
        (TableDefinition::COLUMN, texts(rows.iter().map(|row| serde_json::to_string(row).ok()))),
    ])
}

fn bound_of(session: &Session, table: &Table, when: &When) -> Result<ReadBound> {
    match when {
        When::Now => Ok(session.present(table)),
        When::One(bound) => Ok(*bound),
        When::Several(_) => Err(Error::invalid("a definition is that of one instant")),
    }
}

/// The table of this name, or else those that the database of this name had.
fn tables_of(session: &Session, name: &str, when: &When) -> Result<Vec<Arc<Table>>> {
    let database = name.strip_suffix(".*").unwrap_or(name);
    let mut all = session.tables();
    all.retain(|table| !table.source.is_managed);
    let database_of =
        |table: &Table| table.label.strip_suffix(&format!(".{}", table.name.table)).unwrap_or("").to_owned();
    let databases: Vec<String> = all.iter().map(|table| database_of(table)).collect();
    let exact = databases.iter().find(|known| *known == database);
    let Some(found) = exact.or_else(|| databases.iter().find(|known| same_name(known, database))) else {
        if database.contains('.') {
            return Ok(vec![session.table(name)?]);
        }
        return Err(unknown(ErrorKind::NotFound, "database", database, databases.iter().map(String::as_str)));
    };
    let mut tables = Vec::new();
    for table in all.iter().filter(|table| database_of(table) == *found) {
        if !table.is_known_absent(bound_of(session, table, when)?) {
            tables.push(Arc::clone(table));
        }
    }
    if tables.is_empty() {
        return Err(ErrorKind::OutOfRange.error(format!("database {} had no tables then", quoted(found))));
    }
    Ok(tables)
}

async fn definition(session: &Session, table: &Arc<Table>, bound: ReadBound) -> Result<TableDefinition> {
    let instant = bound.base_instant();
    let declared = DeclaredTable::of(session, table, Some(instant)).await?;
    let history = DefinitionHistory::new(table, instant);
    let constraints = constraints_at(table, instant);
    let defined = history.definition().map_or(&[][..], |definition| &definition.columns);
    // The first definition of a log may be later than the instant, and then says nothing sure of it.
    let describes_rows =
        defined.iter().map(|column| &column.name).eq(declared.columns.iter().map(|column| &column.name));
    let restated =
        if describes_rows { restate(&table.name, history.statements(), &constraints.foreign_keys) } else { None };
    let column = |column: &DeclaredColumn| DefinedColumn {
        name: column.name.clone(),
        is_generated: restated.is_some() && has_name(&constraints.generated_columns, &column.name),
        is_nullable: column.is_nullable,
        is_auto_increment: column.is_auto_increment,
        is_timestamp: matches!(column.data_type, DataType::Timestamp(..)),
        lacks_empty_label: defined
            .iter()
            .filter(|own| own.name == column.name)
            .filter_map(|own| own.declared.as_deref())
            .any(|own| own.is("enum") && !own.labels.contains(&String::new())),
    };
    Ok(TableDefinition {
        label: table.label.clone(),
        name: table.name.clone(),
        columns: declared.columns.iter().map(column).collect(),
        is_from_ddl: restated.is_some(),
        statements: restated.unwrap_or_else(|| vec![plain_create(&table.name, &declared)]),
        key: declared.key,
        unique_keys: declared.unique_keys,
        foreign_keys: constraints.foreign_keys,
        is_restricted: session.scope().access.require_unfiltered("see every value").is_err(),
        source_servers: source_servers(table)?,
    })
}

/// `history` has the newest statement first. `None` if one of them was not kept, or none created the table.
fn restate(name: &TableName, history: &[Arc<Ddl>], foreign_keys: &[ForeignKey]) -> Option<Vec<String>> {
    let mut restatement = Restatement::new(&name.table);
    for ddl in history.iter().rev() {
        match ddl.definition() {
            Some(definition) => restatement.add(definition.statement.0.as_ref()?, definition.collation.as_deref())?,
            None if matches!(ddl.action, Action::Constrain(_)) => return None,
            None => {}
        }
    }
    if !restatement.statements.iter().find(|statement| !statement.starts_with("SET "))?.starts_with("CREATE TABLE") {
        return None;
    }
    let stated: Vec<&ForeignKey> =
        history.iter().filter_map(|ddl| ddl.constraint_changes()).flat_map(|changes| &changes.foreign_keys).collect();
    for key in foreign_keys {
        let is_as_stated = |own: &&ForeignKey| own.parent == key.parent && own.parent_columns == key.parent_columns;
        if !stated.iter().any(is_as_stated) {
            restatement.redeclare(key);
        }
    }
    Some(restatement.statements)
}

fn plain_create(name: &TableName, table: &DeclaredTable) -> String {
    let mut elements = Vec::new();
    for column in &table.columns {
        let is_in_key = table.unique_keys.iter().chain([&table.key]).any(|key| has_name(key, &column.name));
        let mysql_type = match column.mysql_type.as_str() {
            declared if column.is_declared => declared.to_owned(),
            "text" if is_in_key => format!("varchar({ASSUMED_KEY_LENGTH})"),
            "blob" if is_in_key => format!("varbinary({ASSUMED_KEY_LENGTH})"),
            family @ ("text" | "blob") => format!("long{family}"),
            family @ ("datetime" | "time") => format!("{family}(6)"),
            other => other.to_owned(),
        };
        let collation = column.collation.as_deref().filter(|collation| collation.contains('_'));
        let collation = collation.map(|collation| format!(" COLLATE {}", backticked(collation))).unwrap_or_default();
        let nulls = if column.is_nullable { "NULL" } else { "NOT NULL" };
        elements.push(format!("{} {mysql_type}{collation} {nulls}", backticked(&column.name)));
    }
    if !table.key.is_empty() {
        elements.push(format!("PRIMARY KEY ({})", sql_text::names(&table.key)));
    }
    elements.extend(table.unique_keys.iter().map(|key| format!("UNIQUE ({})", sql_text::names(key))));
    format!("CREATE TABLE {} ({})", backticked(&name.table), elements.join(", "))
}

/// The server that is followed, and those that the newest GTIDs name.
fn source_servers(table: &Table) -> Result<Vec<String>> {
    let newest_segments = table.state.tables.values().filter_map(|log| log.segments.iter().next_back());
    let prefixes = newest_segments.filter_map(|segment| segment.transactions.as_ref()).flat_map(|ids| ids.prefixes());
    let mut servers: Vec<String> = prefixes.filter_map(|prefix| Some(prefix.split_once(':')?.0.to_owned())).collect();
    servers.retain(|server| uuid::Uuid::try_parse(server).is_ok());
    servers.extend(Cursor::stored_in(&table.state)?.map(|cursor| cursor.server));
    servers.sort();
    servers.dedup();
    Ok(servers)
}

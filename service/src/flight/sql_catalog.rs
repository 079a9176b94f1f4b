//! Flight SQL's commands about the catalog. A source is a catalog, and a database is a schema.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::{ArrayRef, Int32Builder, RecordBatch, StringBuilder};
use arrow::datatypes::{DataType, Field, Schema};
use arrow_flight::error::FlightError;
use arrow_flight::sql::{Command, CommandGetPrimaryKeys, CommandGetTables};
use futures::{StreamExt, TryStreamExt, stream};
use snapflight_core::{Error, Result};
use snapflight_engine::managed::MANAGED_SOURCE;
use snapflight_engine::read::{Session, TableSummary};
use snapflight_sql::{Sql, columns_of, view_names};

use super::sql_info;
use super::tables::{TABLES_AT_ONCE, columns};

const TABLE_TYPE: &str = "TABLE";
const VIEW_TYPE: &str = "VIEW";
const NULLABLE: bool = true;
const NOT_NULL: bool = false;

/// A builder fails on what the caller gave it, such as a bad pattern.
fn built(batch: Result<RecordBatch, FlightError>) -> Result<RecordBatch> {
    batch.map_err(|error| Error::invalid(error.to_string()))
}

pub async fn answer(sql: &Sql, session: &Session, command: Command) -> Result<RecordBatch> {
    match command {
        Command::CommandGetCatalogs(command) => {
            let mut builder = command.into_builder();
            for source in databases_by_source(session)?.into_keys() {
                builder.append(source);
            }
            built(builder.build())
        }
        Command::CommandGetDbSchemas(command) => {
            let mut builder = command.into_builder();
            for (source, databases) in databases_by_source(session)? {
                databases.into_iter().for_each(|database| builder.append(&source, database));
            }
            built(builder.build())
        }
        Command::CommandGetTableTypes(command) => {
            let mut builder = command.into_builder();
            builder.append(TABLE_TYPE);
            builder.append(VIEW_TYPE);
            built(builder.build())
        }
        Command::CommandGetTables(command) => tables(sql, session, command).await,
        Command::CommandGetPrimaryKeys(command) => primary_keys(session, &command),
        Command::CommandGetExportedKeys(_)
        | Command::CommandGetImportedKeys(_)
        | Command::CommandGetCrossReference(_) => Ok(no_foreign_keys()),
        Command::CommandGetSqlInfo(command) => {
            built(sql_info::server().and_then(|all| command.into_builder(&all).build()))
        }
        Command::CommandGetXdbcTypeInfo(command) => {
            built(sql_info::types().and_then(|all| command.into_builder(&all).build()))
        }
        other => Err(Error::invalid(format!("{} is not supported", other.type_url()))),
    }
}

fn databases_by_source(session: &Session) -> Result<BTreeMap<String, BTreeSet<String>>> {
    let mut databases: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
    for table in session.tables_now() {
        databases.entry(table.source_name().to_owned()).or_default().insert(table.name.database.clone());
    }
    for view in view_names(session)? {
        databases.entry(MANAGED_SOURCE.to_owned()).or_default().insert(view.database);
    }
    Ok(databases)
}

async fn tables(sql: &Sql, session: &Session, command: CommandGetTables) -> Result<RecordBatch> {
    let mut builder = command.into_builder();
    let tables = session.tables_now();
    let with_schemas = builder.include_schema();
    let schema = async |index: usize| if with_schemas { columns(session, &tables[index]).await } else { Ok(None) };
    let schemas: Vec<_> =
        stream::iter(0..tables.len()).map(schema).buffered(TABLES_AT_ONCE).boxed().try_collect().await?;
    for (table, schema) in tables.iter().zip(schemas) {
        let schema = schema.unwrap_or_else(Schema::empty);
        builder
            .append(table.source_name(), &table.name.database, &table.name.table, TABLE_TYPE, &schema)
            .map_err(Error::internal)?;
    }
    for view in view_names(session)? {
        let schema = if with_schemas { columns_of(sql, session, &view.backticked()).await? } else { None };
        let schema = schema.unwrap_or_else(|| Arc::new(Schema::empty()));
        builder.append(MANAGED_SOURCE, &view.database, &view.table, VIEW_TYPE, &schema).map_err(Error::internal)?;
    }
    built(builder.build())
}

/// One row for each column of the key, of each table that the command names.
fn primary_keys(session: &Session, command: &CommandGetPrimaryKeys) -> Result<RecordBatch> {
    let mut sources = StringBuilder::new();
    let mut databases = StringBuilder::new();
    let mut tables = StringBuilder::new();
    let mut columns = StringBuilder::new();
    let mut key_names = StringBuilder::new();
    let mut positions = Int32Builder::new();
    for table in session.tables_now() {
        let is_named = table.name.table == command.table
            && command.db_schema.as_ref().is_none_or(|database| *database == table.name.database)
            && command.catalog.as_ref().is_none_or(|source| source == table.source_name());
        if !is_named {
            continue;
        }
        for (column, position) in TableSummary::of(session, &table).key.into_iter().zip(1..) {
            sources.append_value(table.source_name());
            databases.append_value(&table.name.database);
            tables.append_value(&table.name.table);
            columns.append_value(column);
            key_names.append_value("PRIMARY");
            positions.append_value(position);
        }
    }
    Ok(RecordBatch::try_from_iter_with_nullable([
        ("catalog_name", Arc::new(sources.finish()) as ArrayRef, NULLABLE),
        ("db_schema_name", Arc::new(databases.finish()), NULLABLE),
        ("table_name", Arc::new(tables.finish()), NOT_NULL),
        ("column_name", Arc::new(columns.finish()), NOT_NULL),
        ("key_name", Arc::new(key_names.finish()), NULLABLE),
        ("key_sequence", Arc::new(positions.finish()), NOT_NULL),
    ])?)
}

/// Neither exports nor events say anything of foreign keys.
fn no_foreign_keys() -> RecordBatch {
    let mut fields = Vec::new();
    for side in ["pk", "fk"] {
        fields.extend([
            Field::new(format!("{side}_catalog_name"), DataType::Utf8, NULLABLE),
            Field::new(format!("{side}_db_schema_name"), DataType::Utf8, NULLABLE),
            Field::new(format!("{side}_table_name"), DataType::Utf8, NOT_NULL),
            Field::new(format!("{side}_column_name"), DataType::Utf8, NOT_NULL),
        ]);
    }
    fields.extend([
        Field::new("key_sequence", DataType::Int32, NOT_NULL),
        Field::new("fk_key_name", DataType::Utf8, NULLABLE),
        Field::new("pk_key_name", DataType::Utf8, NULLABLE),
        Field::new("update_rule", DataType::UInt8, NOT_NULL),
        Field::new("delete_rule", DataType::UInt8, NOT_NULL),
    ]);
    RecordBatch::new_empty(Arc::new(Schema::new(fields)))
}

//! A table's columns in MySQL's words. Where no DDL declares a column, its type is the widest that fits its values.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use snapflight_core::column_type::ColumnType;
use snapflight_core::ddl::{Column, Fill, has_name};
use snapflight_core::declaration::Declaration;
use snapflight_core::{Instant, Result};

use crate::catalog::Table;
use crate::read::coverage::Description;
use crate::read::definition_history::DefinitionHistory;
use crate::read::session::Session;

/// It has only what the caller may see.
pub struct DeclaredTable {
    pub columns: Vec<DeclaredColumn>,
    pub key: Vec<String>,
    /// The columns of each unique key other than `key`.
    pub unique_keys: Vec<Vec<String>>,
}

pub struct DeclaredColumn {
    pub name: String,
    pub data_type: DataType,
    /// The type as `SHOW COLUMNS` gives it, such as `int unsigned`.
    pub mysql_type: String,
    /// If not, no DDL tells the type, and `mysql_type` is only its family.
    pub is_declared: bool,
    /// Only a text column of a source's table has one.
    pub collation: Option<String>,
    pub is_nullable: bool,
    /// A default that MySQL computes is not known.
    pub default: Option<String>,
    pub is_auto_increment: bool,
}

impl DeclaredTable {
    /// With no instant here or in the session, it describes the table as it was last.
    pub async fn of(session: &Session, table: &Arc<Table>, at: Option<Instant>) -> Result<Self> {
        let Description { summary, schema } = Description::of(session, table, at).await?;
        let at = at.or(session.scope().as_of).or(summary.latest).unwrap_or_else(|| session.latest(table));
        let history = DefinitionHistory::new(table, at);
        let key = summary.key;

        let mut columns = Vec::new();
        for field in schema.fields() {
            // A mask may have given the column another type.
            let defined = history.definition().and_then(|definition| definition.column(field.name()));
            let defined = defined.filter(|column| column.column_type.data_type() == *field.data_type());
            let mut column = DeclaredColumn::new(field, defined);
            column.is_nullable &= !has_name(&key, field.name());
            if table.managed_definition().is_none()
                && *field.data_type() == DataType::Utf8
                && column.mysql_type != "json"
            {
                column.collation = Some(history.collation_of(field.name()).name);
            }
            columns.push(column);
        }
        let names: Vec<String> = columns.iter().map(|column| column.name.clone()).collect();
        let mut unique_keys = history.unique_keys();
        unique_keys.retain(|unique| *unique != key && unique.iter().all(|name| has_name(&names, name)));
        Ok(Self { columns, key, unique_keys })
    }

    /// What `SHOW COLUMNS` says of a column's keys, as far as they are unique ones.
    pub fn key_mark(&self, column: &str) -> &'static str {
        let mut started =
            self.unique_keys.iter().filter(|key| key.get(..1).is_some_and(|first| has_name(first, column)));
        if has_name(&self.key, column) {
            "PRI"
        } else if started.clone().any(|key| key.len() == 1) {
            "UNI"
        } else if started.next().is_some() {
            "MUL"
        } else {
            ""
        }
    }
}

impl DeclaredColumn {
    fn new(field: &Field, defined: Option<&Column>) -> Self {
        let declared = defined.and_then(|column| column.declared.as_deref());
        let mysql_type = match (declared, defined) {
            (Some(declared), _) => declared_type(declared),
            (None, Some(Column { column_type: ColumnType::Json, .. })) => "json".to_owned(),
            (None, _) => widest_type(field.data_type()),
        };
        Self {
            name: field.name().clone(),
            data_type: field.data_type().clone(),
            mysql_type,
            is_declared: declared.is_some(),
            collation: None,
            is_nullable: !declared.is_some_and(|declared| declared.not_null),
            default: defined.and_then(known_default),
            is_auto_increment: declared.is_some_and(|declared| declared.auto_increment),
        }
    }
}

/// For a `NOT NULL` column, the log does not tell a default such as 0 from the same value standing in for none.
fn known_default(column: &Column) -> Option<String> {
    let declared = column.declared.as_ref()?;
    let Fill::Value(value) = &column.fill else { return None };
    let is_first_label = declared.is("enum") && declared.labels.first() == Some(value);
    let may_be_implicit = is_first_label || matches!(value.trim_end_matches('\0'), "" | "0" | "0:00" | "null");
    if declared.not_null && may_be_implicit {
        return None;
    }
    Some(value.clone())
}

fn declared_type(declared: &Declaration) -> String {
    let name = declared.type_name.as_str();
    let arguments = match (name, declared.length, declared.scale) {
        ("enum" | "set", ..) => {
            declared.labels.iter().map(|label| format!("'{}'", label.replace('\'', "''"))).collect::<Vec<_>>().join(",")
        }
        ("decimal", length, scale) => format!("{},{}", length.unwrap_or(10), scale.unwrap_or(0)),
        ("float" | "double", Some(length), Some(scale)) => format!("{length},{scale}"),
        ("char" | "binary" | "bit", length, _) => length.unwrap_or(1).to_string(),
        ("varchar" | "varbinary", Some(length), _) | ("datetime" | "timestamp" | "time", Some(length @ 1..), _) => {
            length.to_string()
        }
        ("tinyint", Some(1), _) if !declared.unsigned => "1".to_owned(),
        (_, Some(length), _) if declared.zerofill => length.to_string(),
        _ => String::new(),
    };
    let arguments = if arguments.is_empty() { arguments } else { format!("({arguments})") };
    let unsigned = if declared.unsigned { " unsigned" } else { "" };
    let zerofill = if declared.zerofill { " zerofill" } else { "" };
    format!("{name}{arguments}{unsigned}{zerofill}")
}

pub fn widest_type(data_type: &DataType) -> String {
    let name = match data_type {
        DataType::Decimal128(precision, scale) | DataType::Decimal256(precision, scale) => {
            return format!("decimal({precision},{scale})");
        }
        DataType::Int32 => "int",
        DataType::Int64 => "bigint",
        DataType::UInt64 => "bigint unsigned",
        DataType::Float32 => "float",
        DataType::Float64 => "double",
        DataType::Date32 => "date",
        DataType::Timestamp(..) => "datetime",
        DataType::Duration(_) => "time",
        DataType::Binary => "blob",
        DataType::Boolean => "boolean",
        _ => "text",
    };
    name.to_owned()
}

//! A table's columns, as CREATE TABLE declares them or as a query gives them.

use std::collections::BTreeMap;

use arrow::datatypes::{DataType, Field};
use datafusion::sql::sqlparser::tokenizer::Token;
use serde::{Deserialize, Serialize};
use snapflight_core::column_type::ColumnType;
use snapflight_core::ddl::{Column, Definition, Fill};
use snapflight_core::name::{position_of, same_name, unknown};
use snapflight_core::{Error, ErrorKind, Result};
use snapflight_engine::managed::{Document, ROW_NUMBER};
use snapflight_engine::read::is_added;

use crate::cursor::Cursor;

/// What the log's own definition does not say, by column.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Rules {
    pub required: Vec<String>,
    pub defaults: BTreeMap<String, String>,
    /// The next value, and the step.
    pub counters: BTreeMap<String, (i64, i64)>,
}

impl Document for Rules {
    const KIND: &'static str = "column rules of table";
}

#[derive(Clone, Default)]
pub struct Declared {
    /// One with no kind takes that of the query's column.
    columns: Vec<(String, Option<ColumnType>)>,
    key: Vec<String>,
    pub rules: Rules,
}

fn kind(cursor: &mut Cursor<'_>) -> Result<ColumnType> {
    let name = cursor.word()?.to_ascii_lowercase();
    cursor.takes_any(&["precision", "varying"]);
    let numbers: Vec<u32> = if *cursor.peek(0) == Token::LParen { cursor.listed(Cursor::number)? } else { Vec::new() };
    cursor.takes_any(&["with time zone", "with local time zone", "without time zone"]);
    let (length, scale, unsigned) = (numbers.first().copied(), numbers.get(1).copied(), cursor.takes("unsigned"));
    Ok(match name.as_str() {
        "number" | "numeric" | "decimal" | "dec" => match (length.unwrap_or(38), scale.unwrap_or(0)) {
            (precision @ 1..=76, scale) if scale <= precision => ColumnType::decimal(precision, scale),
            _ => {
                return Err(Error::invalid("a decimal has from 1 to 76 digits, and no more than that after the point"));
            }
        },
        "bigint" if unsigned => ColumnType::Unsigned,
        "int" | "integer" | "bigint" | "mediumint" | "smallint" | "tinyint" | "byteint" => ColumnType::Int64,
        "float" | "float4" | "float8" | "double" | "real" => ColumnType::Double,
        "boolean" | "bool" => ColumnType::Boolean,
        "string" => ColumnType::Text,
        "variant" | "object" | "array" => ColumnType::Json,
        _ if name.starts_with("timestamp") => ColumnType::Timestamp,
        _ => match ColumnType::of_mysql(&name, length, scale) {
            Some(ColumnType::Bits | ColumnType::Geometry) | None => {
                return Err(Error::invalid(format!("{name:?} is not a type that a table can hold")));
            }
            Some(kind) => kind,
        },
    })
}

fn kind_of(field: &Field) -> Result<ColumnType> {
    Ok(match field.data_type() {
        DataType::Boolean => ColumnType::Boolean,
        DataType::UInt64 => ColumnType::Unsigned,
        DataType::Int64 | DataType::UInt32 => ColumnType::Int64,
        small if small.is_integer() => ColumnType::Int32,
        DataType::Float32 => ColumnType::Float,
        DataType::Float64 => ColumnType::Double,
        DataType::Decimal128(precision, scale) | DataType::Decimal256(precision, scale) => ColumnType::decimal(
            u32::from(*precision) + u32::from(scale.min(&0).unsigned_abs()),
            u32::try_from(*scale).unwrap_or(0),
        ),
        DataType::Date32 => ColumnType::Date,
        DataType::Timestamp(..) => ColumnType::Timestamp,
        DataType::Duration(_) | DataType::Time32(_) | DataType::Time64(_) => ColumnType::Time,
        DataType::Binary | DataType::FixedSizeBinary(_) => ColumnType::Binary,
        DataType::Utf8 | DataType::Null => ColumnType::Text,
        DataType::List(_) | DataType::Struct(_) => ColumnType::Json,
        other => {
            return Err(Error::invalid(format!(
                "column {:?} is of type {other}, which a table cannot hold; cast it",
                field.name()
            )));
        }
    })
}

impl Declared {
    /// The list in parentheses, if there is one.
    pub fn parse(cursor: &mut Cursor<'_>) -> Result<Self> {
        let mut declared = Self::default();
        if *cursor.peek(0) == Token::LParen {
            cursor.listed(|cursor| declared.element(cursor))?;
        }
        Ok(declared)
    }

    fn set_key(&mut self, key: Vec<String>) -> Result<()> {
        match std::mem::replace(&mut self.key, key)[..] {
            [] => Ok(()),
            _ => Err(Error::invalid("a table has one primary key; for several columns, write PRIMARY KEY (a, b)")),
        }
    }

    fn element(&mut self, cursor: &mut Cursor<'_>) -> Result<()> {
        if cursor.takes("constraint") {
            cursor.word()?;
        }
        if cursor.takes("primary key") {
            return self.set_key(cursor.listed(Cursor::word)?);
        }
        let name = cursor.word()?;
        let has_kind = !matches!(cursor.peek(0), Token::Comma | Token::RParen) && !cursor.sees("primary");
        self.columns.push((name.clone(), has_kind.then(|| kind(cursor)).transpose()?));
        loop {
            match () {
                () if cursor.takes("not null") => self.rules.required.push(name.clone()),
                () if cursor.takes("null") => {}
                () if cursor.takes("primary key") => self.set_key(vec![name.clone()])?,
                () if cursor.takes("comment") => drop(cursor.string()?),
                () if cursor.takes("default") => {
                    // Higher than that of NOT, so that a NOT NULL after it is not taken for a test.
                    let value = |cursor: &mut Cursor<'_>| cursor.parsed(|parser| parser.parse_subexpr(22));
                    self.rules.defaults.insert(name.clone(), cursor.with_text(value)?.1);
                }
                () if cursor.takes_any(&["autoincrement", "auto_increment", "identity"]) => {
                    self.rules.counters.insert(name.clone(), counter(cursor)?);
                }
                () => return Ok(()),
            }
        }
    }

    /// `queried` has the columns of the query, if the table is made from one.
    pub fn definition(&self, queried: Option<&[Field]>) -> Result<Definition> {
        let mut named = self.columns.clone();
        match queried {
            Some(fields) if named.is_empty() => named.extend(fields.iter().map(|field| (field.name().clone(), None))),
            Some(fields) if fields.len() != named.len() => {
                return Err(Error::invalid(format!(
                    "the table has {} columns, and its query {}",
                    named.len(),
                    fields.len()
                )));
            }
            None if named.is_empty() => return Err(Error::invalid("give the table columns, or a query after AS")),
            _ => {}
        }
        let mut columns: Vec<Column> = Vec::new();
        for (index, (name, kind)) in named.into_iter().enumerate() {
            if is_added(&name)
                || same_name(&name, ROW_NUMBER)
                || columns.iter().any(|other| same_name(&other.name, &name))
            {
                return Err(Error::invalid(format!("the column name {name:?} is repeated or reserved; pick another")));
            }
            let kind = match (kind, queried) {
                (Some(kind), _) => kind,
                (None, Some(fields)) => kind_of(&fields[index])?,
                (None, None) => return Err(Error::invalid(format!("column {name:?} has no type"))),
            };
            columns.push(Column { name, column_type: kind, digits: kind.declared_digits(Some(6)), fill: Fill::Null });
        }
        let mut key = Vec::new();
        for name in &self.key {
            let names = columns.iter().map(|column| column.name.as_str());
            let index = position_of(name, names.clone())
                .ok_or_else(|| unknown(ErrorKind::Invalid, "key column", name, names))?;
            key.extend(Some(columns[index].name.clone()).filter(|name| !key.contains(name)));
        }
        if key.is_empty() {
            key.push(ROW_NUMBER.to_owned());
            columns.push(Column {
                name: ROW_NUMBER.to_owned(),
                column_type: ColumnType::Int64,
                digits: None,
                fill: Fill::Null,
            });
        }
        Ok(Definition { columns, key, renamed: Vec::new(), dropped: Vec::new() })
    }
}

/// `(start, step)`, `START start INCREMENT step`, or nothing.
fn counter(cursor: &mut Cursor<'_>) -> Result<(i64, i64)> {
    let mut numbers = if *cursor.peek(0) == Token::LParen { cursor.listed(Cursor::number)? } else { Vec::new() };
    for words in [["start with", "start"], ["increment by", "increment"]] {
        numbers.push(if cursor.takes_any(&words) { cursor.number()? } else { 1 });
    }
    cursor.takes_any(&["order", "noorder"]);
    Ok((numbers[0], numbers[1].max(1)))
}

//! One table at one point in time: its columns, its key and its rows.

use std::collections::BTreeMap;

/// A row as text, by column name. Nulls are left out, so a column that a table lacks equals one that is null.
pub type Record = BTreeMap<String, String>;

/// A row's values, in the order of its table's columns.
pub type Row = Vec<Value>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Value {
    Null,
    Int(i64),
    Text(String),
    /// A decimal with two places, in hundredths.
    Cents(i64),
}

impl Value {
    /// The value as MySQL prints it.
    pub fn printed(&self) -> Option<String> {
        match self {
            Self::Null => None,
            Self::Int(number) => Some(number.to_string()),
            Self::Text(text) => Some(text.clone()),
            Self::Cents(cents) => {
                let sign = if *cents < 0 { "-" } else { "" };
                Some(format!("{sign}{}.{:02}", cents.abs() / 100, cents.abs() % 100))
            }
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ColumnType {
    Int,
    BigInt,
    Varchar,
    Decimal,
}

impl ColumnType {
    /// The type's name in MySQL.
    pub fn name(self) -> &'static str {
        match self {
            Self::Int => "int",
            Self::BigInt => "bigint",
            Self::Varchar => "varchar",
            Self::Decimal => "decimal",
        }
    }

    /// The most characters of a text, or the digits of a decimal.
    pub fn length(self) -> Option<u8> {
        match self {
            Self::Int | Self::BigInt => None,
            Self::Varchar => Some(20),
            Self::Decimal => Some(12),
        }
    }

    /// The digits of a decimal that follow the point.
    pub fn scale(self) -> Option<i8> {
        (self == Self::Decimal).then_some(2)
    }
}

#[derive(Clone, Debug)]
pub struct Column {
    pub name: String,
    pub column_type: ColumnType,
    pub default: Value,
}

impl Column {
    pub fn new(name: &str, column_type: ColumnType) -> Self {
        Self { name: name.to_owned(), column_type, default: Value::Null }
    }
}

#[derive(Clone, Debug)]
pub struct Table {
    pub columns: Vec<Column>,
    /// How many of the first columns make up the primary key.
    pub key_length: usize,
    /// The rows by key.
    pub rows: BTreeMap<Row, Row>,
}

impl Table {
    pub fn new(key: Vec<Column>, other_columns: Vec<Column>) -> Self {
        Self { key_length: key.len(), columns: [key, other_columns].concat(), rows: BTreeMap::new() }
    }

    pub fn column_names(&self) -> Vec<String> {
        self.columns.iter().map(|column| column.name.clone()).collect()
    }

    pub fn has_column(&self, name: &str) -> bool {
        self.columns.iter().any(|column| column.name == name)
    }

    pub fn key_names(&self) -> Vec<String> {
        self.column_names()[..self.key_length].to_vec()
    }

    pub fn key_of<'a>(&self, row: &'a Row) -> &'a [Value] {
        &row[..self.key_length]
    }

    /// Takes a row, or only its key.
    pub fn record(&self, row: &[Value]) -> Record {
        let field = |(column, value): (&Column, &Value)| Some((column.name.clone(), value.printed()?));
        self.columns.iter().zip(row).filter_map(field).collect()
    }

    pub fn records(&self) -> Vec<Record> {
        self.rows.values().map(|row| self.record(row)).collect()
    }

    /// Inserts a row, in place of any that has its key.
    pub fn put(&mut self, row: &Row) {
        self.rows.insert(self.key_of(row).to_vec(), row.clone());
    }

    pub fn remove(&mut self, row: &Row) {
        self.rows.remove(self.key_of(row));
    }

    pub fn add_column(&mut self, column: &Column) {
        self.columns.push(column.clone());
        for row in self.rows.values_mut() {
            row.push(column.default.clone());
        }
    }

    pub fn drop_column(&mut self, name: &str) {
        let index = self.index_of(name);
        self.columns.remove(index);
        for row in self.rows.values_mut() {
            row.remove(index);
        }
    }

    pub fn column_mut(&mut self, name: &str) -> &mut Column {
        let index = self.index_of(name);
        &mut self.columns[index]
    }

    fn index_of(&self, name: &str) -> usize {
        self.columns.iter().position(|column| column.name == name).unwrap()
    }
}

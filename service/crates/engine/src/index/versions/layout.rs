//! The columns of a run's files: the table's own, and then those that say when and how each version came about.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use serde::{Deserialize, Serialize};
use snapflight_core::column_type::{ColumnType, timestamp_type};
use snapflight_core::name::same_name;

use crate::index::file_slice::FileSlice;
use crate::index::values::ReadField;

/// The operation of a version that a run starts with, in place of that of an event.
pub const INITIAL: &str = "initial";

/// The columns that follow the table's own, in their order.
#[derive(Clone, Copy)]
pub enum Added {
    ValidFrom,
    /// The first instant at which the version no longer holds. That of a delete is its [`Self::ValidFrom`].
    ValidTo,
    Operation,
    Transaction,
    /// Whether a foreign key made the change.
    Derived,
}

impl Added {
    const ALL: [Self; 5] = [Self::ValidFrom, Self::ValidTo, Self::Operation, Self::Transaction, Self::Derived];

    /// The column's index among `columns` of them in all.
    pub fn index(self, columns: usize) -> usize {
        columns - Self::ALL.len() + self as usize
    }

    pub fn field(self) -> Field {
        match self {
            Self::ValidFrom => Field::new("_valid_from", timestamp_type(), false),
            Self::ValidTo => Field::new("_valid_to", timestamp_type(), false),
            Self::Operation => Field::new("_operation", DataType::Utf8, false),
            Self::Transaction => Field::new("_transaction", DataType::Utf8, true),
            Self::Derived => Field::new("_derived", DataType::Boolean, false),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct LayoutColumn {
    name: String,
    column_type: ColumnType,
}

/// The fields that all file slices of a run have. A field's id is the index of its column in the files.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout {
    columns: Vec<LayoutColumn>,
    /// The field ids of the primary key.
    pub key: Vec<usize>,
}

impl Layout {
    /// `None` unless the file slice has a key, and the columns of its base from start to end.
    pub fn of(file_slice: &FileSlice) -> Option<Self> {
        let schema = file_slice.schema();
        let [version] = &schema.versions[..] else { return None };
        if file_slice.key().is_empty() {
            return None;
        }
        let mut columns = Vec::with_capacity(schema.fields.len());
        for (field_id, field) in schema.fields.iter().enumerate() {
            // Verification compares columns, so it says nothing of a field that is none.
            let is_column = version.column_of_field(field_id).is_some() && field.appears.is_none();
            let is_in_base = field.exported.is_some() && field.derived.is_none();
            let has_free_name = !Added::ALL.iter().any(|added| same_name(added.field().name(), &field.name));
            if !(is_column && is_in_base && has_free_name) {
                return None;
            }
            columns.push(LayoutColumn { name: field.name.clone(), column_type: field.column_type });
        }
        let layout = Self { columns, key: file_slice.key().to_vec() };
        file_slice.check_settled(&layout.fields()).is_ok().then_some(layout)
    }

    pub fn field_id(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| column.name == name)
    }

    pub fn name_of(&self, field_id: usize) -> Option<&str> {
        self.columns.get(field_id).map(|column| column.name.as_str())
    }

    pub(super) fn fields(&self) -> Vec<ReadField> {
        (0..self.columns.len()).map(ReadField::Stored).collect()
    }

    pub(super) fn file_schema(&self) -> SchemaRef {
        let own = self.columns.iter().map(|column| Field::new(&column.name, column.column_type.data_type(), true));
        Arc::new(Schema::new(own.chain(Added::ALL.map(Added::field)).collect::<Vec<_>>()))
    }
}

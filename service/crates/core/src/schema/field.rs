//! The storage of one column for a whole file slice.

use crate::column_type::ColumnType;
use crate::conversion::Conversion;
use crate::ddl::Fill;
use crate::instant::Instant;

/// One column's values, for as long as no schema change rewrites them.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SchemaField {
    /// The column's last name in the file slice.
    pub name: String,
    /// A type that holds the column's values under every version.
    pub column_type: ColumnType,
    /// The index of the export's column that holds the field.
    pub exported: Option<usize>,
    /// The value in rows that were written before the field existed, unless it is derived.
    pub fill: Fill,
    /// How those rows get their values from the field that the column had before its type changed.
    pub derived: Option<Derivation>,
    /// When the column first appears, if only events reveal it and it may not have been there from the start.
    pub appears: Option<Instant>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Derivation {
    /// The id of the earlier field, which is lower than the derived field's.
    pub from: usize,
    pub conversion: Conversion,
}

impl SchemaField {
    pub(super) fn new(name: &str, column_type: ColumnType, fill: Fill) -> Self {
        Self { name: name.to_owned(), column_type, exported: None, fill, derived: None, appears: None }
    }
}

/// The field whose exported column or fill gives the base's values, and the conversions to apply to them in order.
pub struct BaseLineage<'a> {
    pub origin: usize,
    pub conversions: Vec<&'a Conversion>,
}

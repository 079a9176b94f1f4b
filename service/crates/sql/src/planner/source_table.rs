//! A source's table as the planner sees it: its rows, and MySQL's type for each column.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use snapflight_core::column_type::ColumnType;
use snapflight_core::name::same_name;
use snapflight_engine::read::{ColumnDetails, TableDetails};

use crate::types::{Collated, Collation, Kind, Labels, SqlType};

pub struct SourceTable {
    /// The name that stands for it in the syntax tree.
    pub name: String,
    /// The name that answers and errors use.
    pub label: String,
    pub provider: Arc<dyn TableProvider>,
    pub details: TableDetails,
    /// Whether it has a snapshot for each instant of a series, with `snapshot_timestamp` as its first column.
    pub is_series: bool,
}

/// What the planner needs of one column of a provider.
pub struct SourceColumn<'a> {
    pub sql_type: SqlType,
    /// The name of the column's collation, if nothing says that it has that one.
    pub assumed_collation: Option<&'a str>,
    /// Whether it is a text that no DDL declares, and so may be an `ENUM` or a `SET`.
    pub may_have_labels: bool,
    /// Whether it has a date and a time, and is not known to be a `TIMESTAMP`.
    pub may_lack_zone: bool,
}

impl SourceTable {
    /// The columns that a read adds to the table's own have no details.
    pub fn column(&self, field: &arrow::datatypes::Field) -> SourceColumn<'_> {
        let mut sql_type = SqlType::of(field.data_type().clone());
        let details = self.details.columns.iter().find(|column| same_name(&column.name, field.name()));
        sql_type.kind = refined(sql_type.kind, details);
        let collation = details.and_then(|details| details.collation.as_ref());
        let assumed = collation.filter(|collation| collation.is_assumed);
        let declared = details.and_then(|details| details.declared.as_deref());
        let has_time = details.is_some() && matches!(sql_type.kind, Kind::DateTime { .. });
        SourceColumn {
            assumed_collation: assumed.map(|collation| collation.name.as_str()),
            may_have_labels: collation.is_some() && declared.is_none(),
            may_lack_zone: has_time && !declared.is_some_and(|declared| declared.is("timestamp")),
            sql_type,
        }
    }
}

fn refined(kind: Kind, details: Option<&ColumnDetails>) -> Kind {
    let digits = details.and_then(|details| details.digits);
    let declared = details.and_then(|details| details.declared.as_deref());
    let column_type = details.map(|details| details.column_type);
    match kind {
        Kind::DateTime { digits: most, .. } => Kind::DateTime { digits: digits.unwrap_or(most), is_instant: true },
        Kind::Time { digits: most } => Kind::Time { digits: digits.unwrap_or(most) },
        Kind::Integer { .. } if column_type == Some(ColumnType::Bits) => Kind::Bits,
        Kind::Integer { .. } if declared.is_some_and(|declared| declared.is("year")) => Kind::Year,
        Kind::Integer { unsigned } => {
            Kind::Integer { unsigned: unsigned || declared.is_some_and(|declared| declared.unsigned) }
        }
        Kind::Text(_) if column_type == Some(ColumnType::Json) => Kind::Json,
        Kind::Text(_) => {
            let collation = details.and_then(collation_of).unwrap_or(Collation::DEFAULT);
            let Some(declared) = declared.filter(|declared| !declared.labels.is_empty()) else {
                return Kind::Text(Collated::implicit(collation));
            };
            let labels = Labels { names: declared.labels.as_slice().into(), is_set: declared.is("set"), collation };
            if labels.is_set { Kind::Set(labels) } else { Kind::Enum(labels) }
        }
        other => other,
    }
}

/// Only a text column has a collation.
pub fn collation_of(column: &ColumnDetails) -> Option<Collation> {
    Some(Collation::named(&column.collation.as_ref()?.name).unwrap_or(Collation::UNKNOWN))
}

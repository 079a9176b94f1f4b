//! What is known of a table's columns beyond their Arrow types, which SQL needs in order to treat them as MySQL does.

use std::sync::Arc;

use snapflight_core::Instant;
use snapflight_core::column_type::ColumnType;
use snapflight_core::declaration::Declaration;

use super::definition_history::{ColumnCollation, DefinitionHistory};
use super::plan::Plan;
use crate::catalog::Table;
use crate::settings::SourceSettings;

#[derive(Clone, Debug)]
pub struct ColumnDetails {
    pub name: String,
    pub column_type: ColumnType,
    /// The number of digits after the point of a decimal or a time, where it is known.
    pub digits: Option<u8>,
    pub declared: Option<Arc<Declaration>>,
    /// Only a text column has one.
    pub collation: Option<ColumnCollation>,
}

#[derive(Clone, Debug, Default)]
pub struct TableDetails {
    pub columns: Vec<ColumnDetails>,
    /// The names of the key's columns. It is empty if the table has no key.
    pub key: Vec<String>,
    /// Whether the table's source is set to have SQL compare all text by its bytes.
    pub compares_bytes: bool,
}

impl TableDetails {
    /// The columns of a read, as they are at the last of its instants that has them.
    pub fn of_plan(plan: &Plan) -> Self {
        let history = DefinitionHistory::new(&plan.table, last_instant(plan));
        let mut columns = Vec::with_capacity(plan.output_schema.columns.len());
        for output in &plan.output_schema.columns {
            let in_epoch = plan.epochs.iter().rev().find_map(|epoch| epoch.column(&output.name));
            let defined = || history.definition()?.column(&output.name)?.declared.clone();
            columns.push(ColumnDetails {
                name: output.name.clone(),
                column_type: output.column_type,
                digits: in_epoch.and_then(|column| column.digits),
                declared: in_epoch.and_then(|column| column.declared.clone()).or_else(defined),
                collation: (output.column_type == ColumnType::Text).then(|| history.collation_of(&output.name)),
            });
        }
        Self { columns, key: plan.output_schema.key.clone(), compares_bytes: Self::compares_bytes(&plan.table) }
    }

    /// The columns of a read of changes, in which a key may come many times. Only the DDL is asked about them.
    pub fn of_changes<'a>(table: &Table, instant: Instant, texts: impl Iterator<Item = &'a str>) -> Self {
        let history = DefinitionHistory::new(table, instant);
        let defined = history.definition().into_iter().flat_map(|definition| &definition.columns);
        let mut columns: Vec<ColumnDetails> = Vec::new();
        for column in defined {
            columns.push(ColumnDetails {
                name: column.name.clone(),
                column_type: column.column_type,
                digits: column.digits,
                declared: column.declared.clone(),
                collation: (column.column_type == ColumnType::Text).then(|| history.collation_of(&column.name)),
            });
        }
        let is_defined = |name: &str| history.definition().is_some_and(|definition| definition.column(name).is_some());
        columns.extend(texts.filter(|name| !is_defined(name)).map(|name| ColumnDetails {
            name: name.to_owned(),
            column_type: ColumnType::Text,
            digits: None,
            declared: None,
            collation: Some(history.collation_of(name)),
        }));
        Self { columns, key: Vec::new(), compares_bytes: Self::compares_bytes(table) }
    }

    pub fn compares_bytes(table: &Table) -> bool {
        table.source.settings.collation.as_deref() == Some(SourceSettings::BYTES)
    }
}

/// The columns of the table's key and of each of its unique keys, at the last instant of a read.
pub fn unique_keys(plan: &Plan) -> Vec<Vec<String>> {
    let mut keys = vec![plan.output_schema.key.clone()];
    keys.extend(DefinitionHistory::new(&plan.table, last_instant(plan)).unique_keys());
    keys.retain(|columns| !columns.is_empty());
    keys
}

fn last_instant(plan: &Plan) -> Instant {
    plan.instants().max().unwrap_or(Instant::MAX)
}

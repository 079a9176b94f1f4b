//! Hides what a caller may not see of a table: rows outside its row scope, masked columns, and erased keys.
//!
//! Every row leaves the engine through a schema epoch, and every epoch has its policy from here. A version of a row is
//! judged by its own values, so a row that moves to another tenant is deleted for the first and inserted for the second.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::buffer::BooleanBuffer;
use snapflight_core::access::Patterns;
use snapflight_core::column_type::ColumnType;
use snapflight_core::name::position_of;
use snapflight_core::schema::VersionColumn;
use snapflight_core::{ErrorKind, Result};

use super::batches::Columns;
use super::erased::ErasedKeys;
use super::lineage::ColumnLineage;
use super::session::Session;
use super::value_set::ValueSet;
use crate::catalog::{RenameLineage, Table};
use crate::index::{FileSlice, FoundRows, ReadField};

#[derive(Default)]
pub(super) struct AccessPolicy {
    masked_field_ids: Vec<usize>,
    /// The fields that the policy needs of each row: one for each set of `row_scope`, then those of the erased keys.
    pub fields: Vec<ReadField>,
    row_scope: Vec<ValueSet>,
    erased: Option<Arc<ErasedKeys>>,
    /// A column of the row scope that the epoch does not have. No row can then be seen.
    missing_scope_column: Option<String>,
}

impl AccessPolicy {
    /// Makes the policy for rows of `file_slice` that are read with `columns`.
    pub async fn new(
        session: &Session,
        table: &Table,
        file_slice: &Arc<FileSlice>,
        columns: &[VersionColumn],
    ) -> Result<Self> {
        let mut policy = Self { masked_field_ids: masked_field_ids(session, table, file_slice)?, ..Self::default() };
        policy.add_row_scope(session, table, file_slice, columns)?;
        policy.erased = ErasedKeys::of(session.context(), session.live_logs(), table, file_slice).await?;
        policy.fields.extend(policy.erased.iter().flat_map(|erased| erased.field_ids()).map(ReadField::Stored));
        if file_slice.has_moved_rows() {
            // A cascade copies a row's values to another key, and those of an erased key must stay hidden there.
            policy.fields.extend(policy.erased.iter().flat_map(|erased| erased.field_ids()).map(ReadField::Original));
        }
        if !policy.fields.is_empty() {
            file_slice.check_settled(&policy.fields)?;
        }
        Ok(policy)
    }

    fn add_row_scope(
        &mut self,
        session: &Session,
        table: &Table,
        file_slice: &FileSlice,
        columns: &[VersionColumn],
    ) -> Result<()> {
        let access = &session.scope().access;
        if access.rows.is_empty() || access.unscoped.has_table(table.source_name(), &table.name) {
            return Ok(());
        }
        for (name, values) in &access.rows {
            let position = position_of(name, columns.iter().map(|column| column.name.as_str()));
            let field_id = position.map(|position| columns[position].field_id);
            let column_type = field_id.map_or(ColumnType::Text, |id| file_slice.schema().fields[id].column_type);
            let Ok(allowed) = ValueSet::new(values, column_type, &session.settings().time_zone) else {
                let message = format!("{}: the row scope does not fit column {name:?}", table.label);
                return Err(ErrorKind::Denied.error(message));
            };
            self.row_scope.push(allowed);
            self.fields.push(field_id.map_or(ReadField::Absent(column_type), ReadField::Stored));
            if field_id.is_none() {
                self.missing_scope_column.get_or_insert_with(|| name.clone());
            }
        }
        Ok(())
    }

    /// Says where the caller gets a column's values. A masked column reads as null.
    pub fn field(&self, column: &VersionColumn) -> ReadField {
        if self.masked_field_ids.contains(&column.field_id) {
            return ReadField::Absent(column.column_type);
        }
        ReadField::Stored(column.field_id)
    }

    /// Refuses a read whose row scope cannot be applied, as its empty answer would pass for a table with no rows.
    pub fn check_row_scope(&self, table: &Table) -> Result<()> {
        let Some(column) = &self.missing_scope_column else { return Ok(()) };
        let message = format!("{} has no column {column:?} at that instant, which the row scope needs", table.label);
        Err(ErrorKind::Denied.error(message))
    }

    /// Says which rows the caller may see. `columns` ends with the values of [`Self::fields`].
    pub fn admits(&self, columns: &[ArrayRef], rows: usize) -> Result<BooleanBuffer> {
        if self.missing_scope_column.is_some() {
            return Ok(BooleanBuffer::new_unset(rows));
        }
        let own_columns = &columns[columns.len() - self.fields.len()..];
        let (scope_columns, key_columns) = own_columns.split_at(self.row_scope.len());
        let mut admitted = BooleanBuffer::new_set(rows);
        if let Some(erased) = &self.erased {
            for key in key_columns.chunks(erased.field_ids().count().max(1)) {
                admitted = &admitted & &!&erased.matches(key, rows)?;
            }
        }
        for (allowed, column) in self.row_scope.iter().zip(scope_columns) {
            admitted = &admitted & &allowed.matches(column)?;
        }
        Ok(admitted)
    }

    /// Keeps the rows that the caller may see, and drops the policy's own fields from their end.
    pub fn narrow(&self, mut found: FoundRows) -> Result<FoundRows> {
        if self.fields.is_empty() {
            return Ok(found);
        }
        let admitted = self.admits(&found.columns, found.answers.len())?;
        found.columns.truncate(found.columns.len() - self.fields.len());
        let answers = admitted.set_indices().map(|row| found.answers[row]).collect();
        Ok(FoundRows { answers, columns: Columns::filtered(&found.columns, admitted)?.arrays })
    }
}

/// Whether a mask names a column under any name that it or its table has had.
fn is_masked(masks: &Patterns, source: &str, renames: &RenameLineage, column: &str) -> bool {
    let names = renames.names_of(column);
    names.iter().any(|name| renames.tables.iter().any(|table| masks.has_column(source, table, name)))
}

/// Lists the fields that are masked, or whose values were computed from a column that is.
fn masked_field_ids(session: &Session, table: &Table, file_slice: &FileSlice) -> Result<Vec<usize>> {
    let masks = &session.scope().access.masked;
    if masks.0.is_empty() {
        return Ok(Vec::new());
    }
    let lineage = ColumnLineage::of(session, table)?;
    let mut renames_by_table = BTreeMap::new();
    let mut masked = Vec::new();
    for column in file_slice.schema().versions.iter().flat_map(|version| &version.columns) {
        for origin in lineage.origins(table, &column.name, file_slice.manifest.base.usable_from) {
            let renames = renames_by_table
                .entry((origin.source.clone(), origin.table))
                .or_insert_with_key(|(source, table)| session.live_logs().rename_lineage_of(source, table));
            if is_masked(masks, &origin.source, renames, &origin.column) {
                masked.push(column.field_id);
            }
        }
    }
    if file_slice.key().iter().any(|field_id| masked.contains(field_id)) {
        let message = format!("{}: a column of its key is masked, so it cannot be read", table.label);
        return Err(ErrorKind::Denied.error(message));
    }
    Ok(masked)
}

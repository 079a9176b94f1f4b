//! Hides what a caller may not see of a table: rows outside its scope, masked columns, and erased keys.
//!
//! Every row leaves the engine through a [`SchemaEpoch`], and every step has its guard from here. A version of a row is judged
//! by its own values, so one that moves to another tenant is deleted for the first and inserted for the second.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::buffer::BooleanBuffer;
use snapflight_core::name::position_of;
use snapflight_core::schema::VersionColumn;
use snapflight_core::{ErrorKind, Result};

use super::Session;
use super::filter::ValueSet;
use super::plan::SchemaEpoch;
use super::scan::filtered;
use crate::erasure::Erased;
use crate::file_slice::{FileSlice, FoundRows, ReadField};
use crate::table::Table;

#[derive(Default)]
pub(crate) struct AccessPolicy {
    masked: Vec<usize>,
    /// What it needs of each row: one for each set of the scope, and then those of the erased keys.
    pub fields: Vec<ReadField>,
    scope: Vec<ValueSet>,
    erased: Option<Arc<Erased>>,
    /// A column of the scope that the step does not have. No row can then be seen.
    lacking: Option<String>,
}

impl AccessPolicy {
    /// Where a caller gets a column's values.
    pub fn field(&self, column: &VersionColumn) -> ReadField {
        if self.masked.contains(&column.field_id) {
            ReadField::Absent(column.column_type)
        } else {
            ReadField::Stored(column.field_id)
        }
    }

    /// An empty answer would pass for a table with no rows.
    pub fn check_scope(&self, table: &Table) -> Result<()> {
        let Some(column) = &self.lacking else { return Ok(()) };
        let label = &table.label;
        Err(ErrorKind::Denied
            .error(format!("{label} has no column {column:?} at that instant, which the row scope needs")))
    }

    /// Which rows can be seen. `columns` ends with those of [`Self::fields`].
    pub fn admits(&self, columns: &[ArrayRef], rows: usize) -> Result<BooleanBuffer> {
        let (scoped, keys) = columns[columns.len() - self.fields.len()..].split_at(self.scope.len());
        let mut seen = match &self.erased {
            _ if self.lacking.is_some() => BooleanBuffer::new_unset(rows),
            Some(erased) => !&erased.matches(keys, rows)?,
            None => BooleanBuffer::new_set(rows),
        };
        for (set, column) in self.scope.iter().zip(scoped) {
            seen = &seen & &set.matches(column)?;
        }
        Ok(seen)
    }

    /// Keeps the rows that can be seen, without the guard's own fields at their end.
    pub fn narrow(&self, mut part: FoundRows) -> Result<FoundRows> {
        if self.fields.is_empty() {
            return Ok(part);
        }
        let seen = self.admits(&part.columns, part.answers.len())?;
        part.columns.truncate(part.columns.len() - self.fields.len());
        let answers = seen.set_indices().map(|row| part.answers[row]).collect();
        Ok(FoundRows { answers, columns: filtered(&part.columns, seen)?.0 })
    }
}

impl Session {
    /// The slots that are masked under any name that they or their table have had.
    fn masked(&self, table: &Table, file_slice: &FileSlice) -> Result<Vec<usize>> {
        let patterns = &self.scope().access.masked;
        if patterns.0.is_empty() {
            return Ok(Vec::new());
        }
        let (rename_lineage, mut masked) = (self.engine().rename_lineage(table), Vec::new());
        for column in file_slice.schema().versions.iter().flat_map(|version| &version.columns) {
            let is_masked = |name: &String| {
                rename_lineage.tables.iter().any(|own| patterns.has_column(table.source_name(), own, name))
            };
            masked.extend(rename_lineage.names_of(&column.name).iter().any(is_masked).then_some(column.field_id));
        }
        if file_slice.key().iter().any(|field_id| masked.contains(field_id)) {
            return Err(ErrorKind::Denied
                .error(format!("{}: a column of its key is masked, so it cannot be read", table.label)));
        }
        Ok(masked)
    }

    pub(crate) async fn epoch(
        &self,
        table: &Table,
        file_slice: &Arc<FileSlice>,
        columns: Arc<[VersionColumn]>,
        members: Vec<u32>,
    ) -> Result<SchemaEpoch> {
        let access = &self.scope().access;
        let mut policy = AccessPolicy { masked: self.masked(table, file_slice)?, ..AccessPolicy::default() };
        for (name, values) in
            access.rows.iter().filter(|_| !access.unscoped.has_table(table.source_name(), &table.name))
        {
            let found = position_of(name, columns.iter().map(|column| column.name.as_str()))
                .map(|index| columns[index].field_id);
            let column_type = found.map_or(snapflight_core::column_type::ColumnType::Text, |field_id| {
                file_slice.schema().fields[field_id].column_type
            });
            let misfit =
                |_| ErrorKind::Denied.error(format!("{}: the row scope does not fit column {name:?}", table.label));
            policy.scope.push(ValueSet::new(values, column_type, &self.engine().settings.time_zone).map_err(misfit)?);
            policy.fields.push(found.map_or(ReadField::Absent(column_type), ReadField::Stored));
            policy.lacking = policy.lacking.or(found.is_none().then(|| name.clone()));
        }
        policy.erased = self.engine().erased(self.context(), table, file_slice).await?;
        policy.fields.extend(policy.erased.iter().flat_map(|erased| erased.field_ids()).map(ReadField::Stored));
        if !policy.fields.is_empty() {
            file_slice.check_settled(&policy.fields)?;
        }
        Ok(SchemaEpoch { file_slice: Arc::clone(file_slice), columns, members, policy: Arc::new(policy) })
    }
}

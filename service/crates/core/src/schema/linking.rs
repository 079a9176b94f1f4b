//! Says which of an export's columns holds each field, when the export may have been cut under several versions.
//!
//! Every row that was written within the window is replayed. So a link has to be right only for the other rows.

use super::export::ExportSchema;
use super::field::SchemaField;
use super::version::SchemaVersion;
use crate::ddl::Fill;

/// Links `fields` to an export that shows one of the `candidates`, which are in log order. `at_window_start` is the
/// version that was in force when the export's window began.
pub(super) fn link_to_export(
    fields: &mut [SchemaField],
    export: &ExportSchema<'_>,
    candidates: &[&SchemaVersion],
    at_window_start: &SchemaVersion,
    key: &[usize],
) {
    let Some(earliest) = candidates.first() else { return };
    let mut in_doubt = Vec::new();
    for column in &earliest.columns {
        let Some(index) = export.column_index(&column.name) else { continue };
        let holders: Vec<usize> =
            candidates.iter().filter_map(|version| Some(version.find(&column.name)?.field_id)).collect();
        // A conversion leaves converted values as they are, so it does no harm if the export has those already.
        let is_certain = holders.iter().all(|holder| descends_from(fields, *holder, column.field_id));
        if is_certain || key.contains(&column.field_id) {
            fields[column.field_id].exported = Some(index);
        } else {
            in_doubt.extend(holders);
        }
    }
    // A field that began within the window has its fill in the rows that are not replayed, and needs no export.
    in_doubt.retain(|field_id| at_window_start.columns.iter().any(|column| column.field_id == *field_id));
    for field_id in in_doubt {
        if fields[field_id].exported.is_none() {
            fields[field_id].fill = Fill::Unknown;
        }
    }
}

fn descends_from(fields: &[SchemaField], field_id: usize, ancestor: usize) -> bool {
    let mut lineage = std::iter::successors(Some(field_id), |id| Some(fields[*id].derived.as_ref()?.from));
    lineage.any(|id| id == ancestor)
}

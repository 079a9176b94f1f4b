//! The JSON files that describe an export task. Only `status` is relied on to be there.

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use snapflight_core::instant::{MINUTE, Written};
use snapflight_core::{Instant, TableName};

use crate::log::format::{Layout, ManifestColumn};

const COMPLETE: &str = "COMPLETE";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TaskInfo {
    pub export_task_identifier: Option<String>,
    pub status: Option<String>,
    source_arn: Option<String>,
    snapshot_time: Option<String>,
    task_start_time: Option<String>,
    task_end_time: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TablesInfo {
    pub per_table_status: Vec<TableInfo>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TableInfo {
    target: Option<String>,
    status: Option<String>,
    table_statistics: Option<TableStatistics>,
    schema_metadata: Option<SchemaMetadata>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct TableStatistics {
    extraction_start_time: Option<String>,
    extraction_end_time: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SchemaMetadata {
    original_type_mappings: Option<Vec<TypeMapping>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct TypeMapping {
    column_name: String,
    original_type: Option<String>,
    original_num_precision: Value,
    original_date_time_precision: Value,
}

pub fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, String> {
    serde_json::from_slice(bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes)).map_err(|error| error.to_string())
}

fn time(text: &Option<String>) -> Result<Option<Instant>, String> {
    let written = text.as_deref().filter(|text| !text.is_empty()).map(Written::parse).transpose();
    Ok(written.map_err(|error| error.message)?.map(|written| Instant(written.micros_in_utc())))
}

impl TaskInfo {
    pub fn is_complete(&self) -> bool {
        self.status.as_deref() == Some(COMPLETE)
    }

    pub fn started(&self) -> Result<Instant, String> {
        let started = time(&self.snapshot_time)?.or(time(&self.task_start_time)?);
        started.ok_or_else(|| "it has neither snapshotTime nor taskStartTime".to_owned())
    }

    /// The latest instant that a table of this task may show.
    pub fn window_end(&self, table: &TableInfo) -> Result<Instant, String> {
        let of_live_cluster = self.source_arn.as_deref().is_some_and(|arn| arn.contains(":cluster:"));
        if let Some(snapshot) = time(&self.snapshot_time)?.filter(|_| !of_live_cluster) {
            return Ok(snapshot.plus(5 * MINUTE));
        }
        let extraction =
            table.table_statistics.iter().flat_map(|at| [&at.extraction_start_time, &at.extraction_end_time]);
        let first_known = extraction.chain([&self.task_end_time]).find_map(|text| time(text).transpose());
        first_known.unwrap_or_else(|| Err("it has neither extractionStartTime nor taskEndTime".to_owned()))
    }
}

impl TableInfo {
    pub fn is_complete(&self) -> bool {
        self.status.as_deref() == Some(COMPLETE)
    }

    /// `target` is `<db>.<db>.<table>`, and either name may hold dots.
    pub fn name(&self) -> Option<TableName> {
        let target = self.target.as_deref()?;
        let doubled = target.match_indices('.').find_map(|(dot, _)| {
            let database = &target[..dot];
            Some((database, target[dot + 1..].strip_prefix(database)?.strip_prefix('.')?))
        });
        doubled.or_else(|| target.split_once('.')).map(|(database, table)| TableName::new(database, table))
    }

    pub fn layout(self, table: TableName) -> Layout {
        let number = |value: &Value| value.as_u64().or_else(|| value.as_str()?.parse().ok());
        let column = |mapping: TypeMapping| ManifestColumn {
            name: mapping.column_name,
            mysql_type: mapping.original_type.unwrap_or_default(),
            precision: number(&mapping.original_num_precision).and_then(|n| n.try_into().ok()).filter(|n| *n > 0),
            time_digits: number(&mapping.original_date_time_precision).and_then(|n| n.try_into().ok()),
        };
        let mappings = self.schema_metadata.and_then(|metadata| metadata.original_type_mappings).unwrap_or_default();
        Layout { table, columns: mappings.into_iter().map(column).collect() }
    }
}

/// Where a table's files are, within its task's folder.
pub fn table_folder(name: &TableName) -> String {
    format!("{}/{name}", name.database).replace(['\\', '`', '"', ' '], "_")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dots_in_names_are_literal() {
        let name = |target: &str| TableInfo { target: Some(target.into()), ..TableInfo::default() }.name();
        assert_eq!(name("a.b.a.b.c.d"), Some(TableName::new("a.b", "c.d")));
        assert_eq!(name("shop.shop.shop.x"), Some(TableName::new("shop", "shop.x")));
        assert_eq!(table_folder(&TableName::new("my db", "50%`")), "my_db/my_db.50%_");
    }
}

//! The JSON files that describe an export task. Only `status` is relied on to be there.

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use snapflight_core::instant::{MINUTE, Written};
use snapflight_core::{Instant, TableName};

use crate::log::{Layout, ManifestColumn};

const COMPLETE: &str = "COMPLETE";
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";
/// An export of a snapshot may show changes up to this long after its `snapshotTime`.
const SNAPSHOT_WINDOW_MICROS: i64 = 5 * MINUTE;
/// A table that is stated to be larger than this is not an empty one.
const LARGEST_EMPTY_GB: f64 = 0.001;
/// An automated snapshot is named `rds:<cluster>` and then this, with digits.
const SNAPSHOT_DATE_SUFFIX: &str = "-YYYY-MM-DD-hh-mm";

/// The content of a task's `export_info_*.json`.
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

/// The content of one of a task's `export_tables_info_*.json`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TablesInfo {
    pub per_table_status: Vec<TableInfo>,
}

/// What a task says of one table.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TableInfo {
    target: Option<String>,
    status: Option<String>,
    #[serde(rename = "sizeGB")]
    size_gb: Value,
    table_statistics: Option<TableStatistics>,
    schema_metadata: Option<SchemaMetadata>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct TableStatistics {
    extraction_start_time: Option<String>,
    extraction_end_time: Option<String>,
    partitioning_info: Value,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SchemaMetadata {
    original_type_mappings: Option<Vec<TypeMapping>>,
}

/// A column's type in MySQL. Its precisions come as numbers or as text.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct TypeMapping {
    column_name: String,
    original_type: Option<String>,
    original_num_precision: Value,
    original_date_time_precision: Value,
}

/// Parses either kind of manifest.
pub fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, String> {
    let json = bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(bytes);
    serde_json::from_slice(json).map_err(|error| error.to_string())
}

/// Where a table's files are, within its task's folder.
pub fn table_folder(name: &TableName) -> String {
    format!("{}/{name}", name.database).replace(['\\', '`', '"', ' '], "_")
}

impl TaskInfo {
    pub fn is_complete(&self) -> bool {
        self.status.as_deref() == Some(COMPLETE)
    }

    /// The time of the snapshot, or else the start of the task.
    pub fn started(&self) -> Result<Instant, String> {
        let snapshot_time = parse_time(&self.snapshot_time)?;
        let task_start_time = parse_time(&self.task_start_time)?;
        snapshot_time.or(task_start_time).ok_or_else(|| "it has neither snapshotTime nor taskStartTime".to_owned())
    }

    /// The latest instant that a table of this task may show.
    pub fn window_end(&self, table: &TableInfo) -> Result<Instant, String> {
        if let Some(snapshot_time) = parse_time(&self.snapshot_time)?
            && !self.is_of_live_cluster()
        {
            return Ok(snapshot_time.plus(SNAPSHOT_WINDOW_MICROS));
        }
        let extraction_times = (table.table_statistics.iter())
            .flat_map(|statistics| [&statistics.extraction_start_time, &statistics.extraction_end_time]);
        for text in extraction_times.chain([&self.task_end_time]) {
            if let Some(time) = parse_time(text)? {
                return Ok(time);
            }
        }
        Err("it has neither extractionStartTime nor taskEndTime".to_owned())
    }

    /// The name of the cluster. The ARN of a snapshot tells it only if the snapshot was an automated one.
    pub fn cluster(&self) -> Option<&str> {
        let arn = self.source_arn.as_deref()?;
        if let Some((_, name)) = arn.split_once(":cluster:") {
            return Some(name);
        }
        let (_, dated_name) = arn.split_once("snapshot:rds:")?;
        let (name, date) = dated_name.split_at_checked(dated_name.len().checked_sub(SNAPSHOT_DATE_SUFFIX.len())?)?;
        date.bytes().all(|byte| byte == b'-' || byte.is_ascii_digit()).then_some(name)
    }

    /// Whether the task read a running cluster, and not a snapshot of one.
    fn is_of_live_cluster(&self) -> bool {
        self.source_arn.as_deref().is_some_and(|arn| arn.contains(":cluster:"))
    }
}

impl TableInfo {
    pub fn is_complete(&self) -> bool {
        self.status.as_deref() == Some(COMPLETE)
    }

    /// The table that `target` names. That is `<db>.<db>.<table>`, in which either name may hold dots, or else
    /// `<db>.<table>`.
    pub fn name(&self) -> Option<TableName> {
        let target = self.target.as_deref()?;
        let with_database_twice = target.match_indices('.').find_map(|(dot, _)| {
            let database = &target[..dot];
            let table = target[dot + 1..].strip_prefix(database)?.strip_prefix('.')?;
            Some(TableName::new(database, table))
        });
        with_database_twice.or_else(|| target.split_once('.').map(|(database, table)| TableName::new(database, table)))
    }

    /// How many data files the table has at least. Each of several partitions has one, and an empty table needs none.
    pub fn least_files(&self) -> u32 {
        let partitioning = self.table_statistics.as_ref().map(|statistics| &statistics.partitioning_info);
        match partitioning.and_then(|info| parse_number(&info["numberOfPartitions"])) {
            Some(partitions @ 2..) => partitions,
            _ => u32::from(self.size_gb.as_f64().is_some_and(|size| size > LARGEST_EMPTY_GB)),
        }
    }

    pub fn into_layout(self, table: TableName) -> Layout {
        let mappings = self.schema_metadata.and_then(|metadata| metadata.original_type_mappings).unwrap_or_default();
        Layout { table, columns: mappings.into_iter().map(TypeMapping::into_column).collect() }
    }
}

impl TypeMapping {
    fn into_column(self) -> ManifestColumn {
        ManifestColumn {
            name: self.column_name,
            mysql_type: self.original_type.unwrap_or_default(),
            precision: parse_number(&self.original_num_precision).filter(|precision| *precision > 0),
            time_digits: parse_number(&self.original_date_time_precision),
        }
    }
}

/// A time that is missing or empty gives `None`.
fn parse_time(text: &Option<String>) -> Result<Option<Instant>, String> {
    match text.as_deref() {
        None | Some("") => Ok(None),
        Some(text) => {
            let written = Written::parse(text).map_err(|error| error.message)?;
            Ok(Some(Instant(written.micros_in_utc())))
        }
    }
}

fn parse_number<T: TryFrom<u64>>(value: &Value) -> Option<T> {
    let number = value.as_u64().or_else(|| value.as_str()?.parse().ok())?;
    number.try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cluster_is_named_by_its_own_arn_or_by_an_automated_snapshot() {
        let cluster = |resource: &str| {
            let source_arn = Some(format!("arn:aws:rds:us-east-1:1:{resource}"));
            TaskInfo { source_arn, ..TaskInfo::default() }.cluster().map(str::to_owned)
        };
        assert_eq!(cluster("cluster:shop-2").as_deref(), Some("shop-2"));
        assert_eq!(cluster("cluster-snapshot:rds:shop-2-2025-10-01-04-10").as_deref(), Some("shop-2"));
        assert_eq!(cluster("cluster-snapshot:before-the-migration"), None);
    }

    #[test]
    fn dots_in_names_are_literal() {
        let name = |target: &str| TableInfo { target: Some(target.into()), ..TableInfo::default() }.name();
        assert_eq!(name("a.b.a.b.c.d"), Some(TableName::new("a.b", "c.d")));
        assert_eq!(name("shop.shop.shop.x"), Some(TableName::new("shop", "shop.x")));
        assert_eq!(table_folder(&TableName::new("my db", "50%`")), "my_db/my_db.50%_");
    }
}

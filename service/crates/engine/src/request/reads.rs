//! Requests for the rows of one table.

use serde::{Deserialize, Serialize};
use snapflight_core::{Error, Result};

use super::fields::{FieldWriter, Fields, RequestKind};
use super::instants::Instants;
use super::options::Wait;
use super::values::{Comparison, Conditions, Json};

/// One of `count` reads that together give all rows. JSON spells it `[index, count]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "(usize, usize)", into = "(usize, usize)")]
pub struct Partition {
    pub index: usize,
    pub count: usize,
}

impl Partition {
    pub const WHOLE: Self = Self { index: 0, count: 1 };
}

impl From<(usize, usize)> for Partition {
    fn from((index, count): (usize, usize)) -> Self {
        Self { index, count }
    }
}

impl From<Partition> for (usize, usize) {
    fn from(partition: Partition) -> Self {
        (partition.index, partition.count)
    }
}

/// Asks for a table as it was at one or more instants.
#[derive(Clone, Debug, Default)]
pub struct SnapshotRequest {
    pub table: String,
    pub instants: Instants,
    pub columns: Option<Vec<String>>,
    pub filter: Option<Conditions>,
    /// A row must pass these too. Their JSON field is `compare`.
    pub comparisons: Vec<Comparison>,
    /// Whether to add the columns that say where each row came from.
    pub provenance: bool,
    pub limit: Option<u64>,
    /// Whether to say what would be read, in place of reading it.
    pub explain: bool,
    pub wait: Option<Wait>,
    /// Into how many partitions GetFlightInfo may divide the read.
    pub split: Option<usize>,
    /// The partition that a ticket of a divided read stands for. Its JSON field is `share`.
    pub partition: Option<Partition>,
}

impl RequestKind for SnapshotRequest {
    const NAME: &str = "table";
    const FIELDS: &[&str] = &[
        "at",
        "from",
        "to",
        "interval",
        "before",
        "before_transaction",
        "columns",
        "where",
        "compare",
        "provenance",
        "limit",
        "explain",
        "wait",
        "split",
        "share",
    ];

    fn read(fields: &Fields<'_>) -> Result<Self> {
        Ok(Self {
            table: fields.get_or_default(Self::NAME)?,
            instants: Instants::read(fields)?,
            columns: fields.get("columns")?,
            filter: fields.get("where")?,
            comparisons: fields.get_or_default("compare")?,
            provenance: fields.get_or_default("provenance")?,
            limit: fields.get("limit")?,
            explain: fields.get_or_default("explain")?,
            wait: Wait::read(fields)?,
            split: fields.get("split")?,
            partition: fields.get("share")?,
        })
    }

    fn write(&self, out: &mut FieldWriter) -> Result<()> {
        out.put(Self::NAME, &self.table)?;
        self.instants.write(out)?;
        out.put_if_given("columns", &self.columns)?;
        out.put_if_given("where", &self.filter)?;
        out.put_if_given("compare", &Some(&self.comparisons).filter(|all| !all.is_empty()))?;
        out.put_if_true("provenance", self.provenance)?;
        out.put_if_given("limit", &self.limit)?;
        out.put_if_true("explain", self.explain)?;
        out.put_if_given("wait", &self.wait)?;
        out.put_if_given("split", &self.split)?;
        out.put_if_given("share", &self.partition)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ChangeMode {
    /// The difference between the two snapshots.
    #[default]
    Net,
    /// Every insert.
    AppendOnly,
    /// Every event.
    All,
}

/// Asks for a table's changes after `from`, up to and including `to`.
#[derive(Clone, Debug, Default)]
pub struct ChangesRequest {
    pub table: String,
    pub from: String,
    /// The latest state, if it is not given.
    pub to: Option<String>,
    pub mode: ChangeMode,
    pub columns: Option<Vec<String>>,
    /// A change is kept if the row matches before it or after it.
    pub filter: Option<Conditions>,
    pub filter_before: Option<Conditions>,
    pub filter_after: Option<Conditions>,
    /// A change is kept if one of these columns differs.
    pub changed: Option<Vec<String>>,
    pub limit: Option<u64>,
    pub wait: Option<Wait>,
}

impl ChangesRequest {
    /// Checks that the caller gave `from`.
    pub fn require_from(from: Option<String>) -> Result<String> {
        from.ok_or_else(|| Error::invalid("changes need the field from"))
    }
}

impl RequestKind for ChangesRequest {
    const NAME: &str = "changes";
    const FIELDS: &[&str] =
        &["from", "to", "mode", "columns", "where", "where_before", "where_after", "changed", "limit", "wait"];

    fn read(fields: &Fields<'_>) -> Result<Self> {
        Ok(Self {
            table: fields.get_or_default(Self::NAME)?,
            to: fields.get("to")?,
            mode: fields.get_or_default("mode")?,
            columns: fields.get("columns")?,
            filter: fields.get("where")?,
            filter_before: fields.get("where_before")?,
            filter_after: fields.get("where_after")?,
            changed: fields.get("changed")?,
            limit: fields.get("limit")?,
            wait: Wait::read(fields)?,
            from: Self::require_from(fields.get("from")?)?,
        })
    }

    fn write(&self, out: &mut FieldWriter) -> Result<()> {
        out.put(Self::NAME, &self.table)?;
        out.put("from", &self.from)?;
        out.put_if_given("to", &self.to)?;
        out.put("mode", &self.mode)?;
        out.put_if_given("columns", &self.columns)?;
        out.put_if_given("where", &self.filter)?;
        out.put_if_given("where_before", &self.filter_before)?;
        out.put_if_given("where_after", &self.filter_after)?;
        out.put_if_given("changed", &self.changed)?;
        out.put_if_given("limit", &self.limit)?;
        out.put_if_given("wait", &self.wait)
    }
}

/// Asks for the versions of one row.
#[derive(Clone, Debug, Default)]
pub struct HistoryRequest {
    pub table: String,
    /// A value, a list of values, or an object with a value for each column of the key.
    pub key: Json,
    pub from: Option<String>,
    pub to: Option<String>,
    pub columns: Option<Vec<String>>,
    pub limit: Option<u64>,
    pub wait: Option<Wait>,
}

impl RequestKind for HistoryRequest {
    const NAME: &str = "history";
    const FIELDS: &[&str] = &["key", "from", "to", "columns", "limit", "wait"];

    fn read(fields: &Fields<'_>) -> Result<Self> {
        Ok(Self {
            table: fields.get_or_default(Self::NAME)?,
            from: fields.get("from")?,
            to: fields.get("to")?,
            columns: fields.get("columns")?,
            limit: fields.get("limit")?,
            wait: Wait::read(fields)?,
            key: fields.get("key")?.ok_or_else(|| Error::invalid("history needs the field key"))?,
        })
    }

    fn write(&self, out: &mut FieldWriter) -> Result<()> {
        out.put(Self::NAME, &self.table)?;
        out.put("key", &self.key)?;
        out.put_if_given("from", &self.from)?;
        out.put_if_given("to", &self.to)?;
        out.put_if_given("columns", &self.columns)?;
        out.put_if_given("limit", &self.limit)?;
        out.put_if_given("wait", &self.wait)
    }
}

/// Opens an exchange in which the caller sends keys with instants, and gets a row for each.
#[derive(Clone, Debug, Default)]
pub struct LookupRequest {
    pub table: String,
    pub columns: Option<Vec<String>>,
    /// Whether to add the columns that say where each row came from.
    pub provenance: bool,
}

impl RequestKind for LookupRequest {
    const NAME: &str = "lookup";
    const FIELDS: &[&str] = &["columns", "provenance"];

    fn read(fields: &Fields<'_>) -> Result<Self> {
        Ok(Self {
            table: fields.get_or_default(Self::NAME)?,
            columns: fields.get("columns")?,
            provenance: fields.get_or_default("provenance")?,
        })
    }

    fn write(&self, out: &mut FieldWriter) -> Result<()> {
        out.put(Self::NAME, &self.table)?;
        out.put_if_given("columns", &self.columns)?;
        out.put_if_true("provenance", self.provenance)
    }
}

//! A schema epoch: the part of a read that has one file slice and one set of columns.

use std::sync::Arc;

use arrow::array::ArrayRef;
use snapflight_core::name::position_of;
use snapflight_core::position::ReadBound;
use snapflight_core::schema::VersionColumn;
use snapflight_core::spelling::Spelling;
use snapflight_core::{Instant, Result};

use super::access_policy::AccessPolicy;
use super::session::Session;
use crate::catalog::Table;
use crate::index::versions::SliceVersions;
use crate::index::{FileSlice, FoundRows, Probe, ReadField, find_rows, spelling_in_parts};
use crate::runtime::Context;

#[derive(Clone)]
pub(super) struct SchemaEpoch {
    pub file_slice: Arc<FileSlice>,
    pub columns: Arc<[VersionColumn]>,
    /// The read bounds that the epoch serves, as ascending indexes into those of the read.
    pub members: Vec<u32>,
    pub policy: Arc<AccessPolicy>,
    /// What the version store has for the file slice. `None` if the read is not to use it.
    pub versions: Option<SliceVersions>,
}

impl SchemaEpoch {
    /// Makes the epoch of one version of the file slice's schema, with the columns that had appeared by `instant`.
    /// It has no members yet.
    pub async fn new(
        session: &Session,
        table: &Table,
        file_slice: &Arc<FileSlice>,
        schema_version: usize,
        instant: Instant,
    ) -> Result<Self> {
        // A segment may reach past the file slice, and bring a column that none of the file slice's own events has.
        let instant = instant.min(file_slice.manifest.last);
        let columns: Arc<[VersionColumn]> = file_slice.schema().columns_at(schema_version, instant).cloned().collect();
        let policy = Arc::new(AccessPolicy::new(session, table, file_slice, &columns).await?);
        Ok(Self { file_slice: Arc::clone(file_slice), columns, members: Vec::new(), policy, versions: None })
    }

    pub fn with_members(&self, members: Vec<u32>) -> Self {
        Self {
            file_slice: Arc::clone(&self.file_slice),
            columns: Arc::clone(&self.columns),
            members,
            policy: Arc::clone(&self.policy),
            versions: self.versions.clone(),
        }
    }

    /// Whether two epochs of one read take the same columns from the same run, and hide the same of them.
    pub fn shares_run_with(&self, other: &Self) -> bool {
        let both = self.versions.as_ref().zip(other.versions.as_ref());
        both.is_some_and(|(own, other)| own.is_in_run_of(other))
            && self.columns == other.columns
            && self.columns.iter().all(|column| self.policy.field(column) == other.policy.field(column))
            && self.policy.fields == other.policy.fields
    }

    /// Loads `fields` of the rows that exist for `probes`, through the version store where it helps. The columns of
    /// `key` have the types of the key's fields, and the answers are indexes into `probes`.
    pub async fn find_few_rows(
        &self,
        context: &Context,
        key: &[ArrayRef],
        probes: &[Probe],
        fields: &[ReadField],
    ) -> Result<Vec<FoundRows>> {
        match &self.versions {
            Some(versions) => versions.find_rows(context, key, probes, fields).await,
            None => find_rows(context, &self.file_slice, key, probes, fields).await,
        }
    }

    /// How a column's texts are spelled at `bounds`. The answer may take in the rows of other instants too.
    pub async fn spelling_of(&self, context: &Context, column: &str, bounds: &[ReadBound]) -> Result<Spelling> {
        let Some(field_id) = self.column(column).and_then(|column| self.policy.field(column).field_id()) else {
            return Ok(Spelling::default());
        };
        // A run holds the rows of instants, and not those just before a transaction.
        if bounds.iter().all(|bound| bound.before.is_none())
            && let Some(run) = self.versions.as_ref().and_then(SliceVersions::run)
            && let Some(spelling) = run.description.by_key.spellings.get(field_id)
        {
            return Ok(*spelling);
        }
        spelling_in_parts(context, &self.file_slice, field_id).await
    }

    pub fn column(&self, name: &str) -> Option<&VersionColumn> {
        let position = position_of(name, self.columns.iter().map(|column| column.name.as_str()))?;
        Some(&self.columns[position])
    }

    /// The names that the key's columns have in this epoch.
    pub fn key_names(&self) -> Vec<String> {
        let key = self.file_slice.key().iter();
        let columns = key.filter_map(|field_id| self.columns.iter().find(|column| column.field_id == *field_id));
        columns.map(|column| column.name.clone()).collect()
    }
}

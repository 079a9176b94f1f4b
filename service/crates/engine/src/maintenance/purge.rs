//! Blanks the events of erased keys in the log's files, and drops the runs of the version store that may have them.
//!
//! A file is replaced where it lies, so that no version of the log is left with the old one. An event keeps its key,
//! its time and its position, which the order of the others rests on, and every other value becomes null.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::StringArray;
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use snapflight_core::position::Sequence;
use snapflight_core::{ErrorKind, Result, json};

use crate::catalog::{Logs, Table};
use crate::index::versions::VersionStore;
use crate::index::{FileSlice, open_file_slice};
use crate::log::{
    Documents, Event, Events, LogStore, Segment, SegmentWriter, read_segment, read_versioned, replacement_file,
    write_versioned,
};
use crate::read::{ErasedKeys, Erasures};
use crate::runtime::Context;
use crate::storage::Folder;

const PROGRESS_FILE: &str = "purged.json";
/// Rewriting a segment takes about this many times the bytes of its images.
const MEMORY_PER_IMAGE_BYTE: u64 = 3;

/// Says that the first `keys` of a table's erasures are gone from the segments of all commits up to `version`.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Purged {
    pub keys: usize,
    version: Sequence,
}

pub(crate) struct Purger {
    state: Folder,
    logs: Arc<Logs>,
    versions: Arc<VersionStore>,
}

impl Purger {
    pub fn new(state: Folder, logs: Arc<Logs>, versions: Arc<VersionStore>) -> Self {
        Self { state, logs, versions }
    }

    /// Says how far each table has been purged, by the name of its list of erasures.
    pub(super) async fn progress(&self) -> Result<BTreeMap<String, Purged>> {
        Ok(read_versioned(&self.state, PROGRESS_FILE).await?.unwrap_or_default())
    }

    /// Goes through all of a table's segments after a new erasure, and otherwise through those that have come since.
    pub async fn purge(&self, context: &Context) -> Result<()> {
        let all_erasures = Documents::of(&self.logs.managed.catalog().state).list::<Erasures>("")?;
        if all_erasures.is_empty() {
            return Ok(());
        }
        let mut progress = self.progress().await?;
        let mut outcome = Ok(());
        for erasures in all_erasures {
            let name = Erasures::document_name(&erasures.source, &erasures.table);
            let with_every_key = progress.get(&name).filter(|purged| purged.keys == erasures.keys.len());
            let purged_until = with_every_key.map(|purged| purged.version);
            match self.purge_table(context, &erasures, purged_until).await {
                Ok(Some(version)) => {
                    progress.insert(name, Purged { keys: erasures.keys.len(), version });
                    write_versioned(&self.state, PROGRESS_FILE, &progress).await?;
                }
                Ok(None) => {}
                // One table's damaged segment does not hold up the others.
                Err(error) => outcome = Err(error),
            }
        }
        outcome
    }

    /// Returns the version up to which the table is now purged, or `None` if there was nothing to do.
    async fn purge_table(
        &self,
        context: &Context,
        erasures: &Erasures,
        purged_until: Option<Sequence>,
    ) -> Result<Option<Sequence>> {
        let Some(catalog) = self.logs.named(&erasures.source).map(|log| log.catalog()) else { return Ok(None) };
        let Some(table) = catalog.table(&erasures.table) else { return Ok(None) };
        let version = catalog.state.sequence;
        if purged_until >= Some(version) {
            return Ok(None);
        }
        let names = self.logs.rename_lineage(&table).tables;
        let has_new_key = purged_until.is_none();
        if has_new_key && !catalog.source.is_managed {
            // This waits for a run that is being built. One that is begun later leaves the key out.
            for name in &names {
                self.versions.table(&catalog.source, name)?.writer().await?.publish(Vec::new()).await?;
            }
        }
        for segment in LogStore::new(catalog.source.log.clone()).segments_of(&names, purged_until, version).await? {
            // A segment is decoded as one of its own table, unless that table has no base to give it a schema.
            let own_table = catalog.table(&segment.table).filter(|own| !own.timeline.bases().is_empty());
            self.purge_segment(context, own_table.as_ref().unwrap_or(&table), segment).await?;
        }
        Ok(Some(version))
    }

    async fn purge_segment(&self, context: &Context, table: &Arc<Table>, segment: Arc<Segment>) -> Result<()> {
        let base = table.timeline.bases().iter().rposition(|base| base.usable_from <= segment.latest()).unwrap_or(0);
        let file_slice = open_file_slice(context, table, base).await?;
        let Some(erased) = ErasedKeys::of(context, &self.logs, table, &file_slice).await? else { return Ok(()) };
        let _memory = context.resources.loads.reserve(MEMORY_PER_IMAGE_BYTE * segment.image_bytes).await;
        let blanker = Blanker::new(erased, file_slice, Arc::clone(&segment));
        let folder = &table.source.log;
        match read_segment(context, folder, &segment, move |events| blanker.rewrite(&events)).await {
            Ok(Some(file)) => folder.write(&segment.path(), file).await,
            Ok(None) => Ok(()),
            // Cleanup has deleted the segment.
            Err(error) if error.kind == ErrorKind::NotFound => Ok(()),
            Err(error) => Err(error),
        }
    }
}

/// Blanks the images of erased keys in one segment.
struct Blanker {
    erased: Arc<ErasedKeys>,
    file_slice: Arc<FileSlice>,
    segment: Arc<Segment>,
    erased_field_ids: Vec<usize>,
    /// The names, in lower case, of the columns whose values stay.
    key_columns: Vec<String>,
}

impl Blanker {
    fn new(erased: Arc<ErasedKeys>, file_slice: Arc<FileSlice>, segment: Arc<Segment>) -> Self {
        let erased_field_ids: Vec<usize> = erased.field_ids().collect();
        let columns = file_slice.schema().versions.iter().flat_map(|version| &version.columns);
        let key_columns = columns
            .filter(|column| erased_field_ids.contains(&column.field_id) || file_slice.key().contains(&column.field_id))
            .map(|column| column.name.to_lowercase())
            .collect();
        Self { erased, file_slice, segment, erased_field_ids, key_columns }
    }

    /// Gives the segment's file without the values of erased keys, or `None` if it has none. Any statement may hold such
    /// a value, so all go.
    fn rewrite(&self, events: &Events) -> Result<Option<Bytes>> {
        let blank_befores = self.replacements(events, &events.before)?;
        let blank_afters = self.replacements(events, &events.after)?;
        let has_statements = events.statement.iter().flatten().any(|statement| statement.is_some());
        if blank_befores.is_empty() && blank_afters.is_empty() && !has_statements {
            return Ok(None);
        }
        let mut writer = SegmentWriter::default();
        for (row, origin) in events.headers.origin.iter().enumerate() {
            let event = events.event(row);
            let before = blank_befores.get(&row).map(String::as_str).or(event.before);
            let after = blank_afters.get(&row).map(String::as_str).or(event.after);
            writer.push(&Event { before, after, statement: None, ..event }, *origin);
        }
        Ok(Some(replacement_file(&self.segment, &writer.finish()?)))
    }

    /// Gives, by row, a blank image for each image of an erased key that is not blank yet.
    fn replacements(&self, events: &Events, images: &StringArray) -> Result<BTreeMap<usize, String>> {
        let keys = self.file_slice.decode(&self.segment, &events.headers, images, &self.erased_field_ids)?;
        let mut replacements = BTreeMap::new();
        for row in self.erased.matches(&keys, self.segment.rows as usize)?.set_indices() {
            let blank = self.blanked(images.value(row));
            if blank != images.value(row) {
                replacements.insert(row, blank);
            }
        }
        Ok(replacements)
    }

    fn blanked(&self, image: &str) -> String {
        let mut members = Vec::new();
        for (quoted_name, value) in json::members(image) {
            let is_key = json::unquote(quoted_name).is_some_and(|name| self.key_columns.contains(&name.to_lowercase()));
            members.push(format!("{quoted_name}:{}", if is_key { value } else { "null" }));
        }
        format!("{{{}}}", members.join(","))
    }
}

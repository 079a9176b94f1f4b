//! Blanks the events of erased keys in the log's files.
//!
//! A file is replaced where it lies, so that no version of the log is left with the old one. An event keeps its key,
//! time and place, which the order of the others rests on, and every other value becomes null.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::StringArray;
use serde::{Deserialize, Serialize};
use snapflight_core::position::Sequence;
use snapflight_core::{ErrorKind, Result, json};

use super::{Erased, Erasures, stored_name};
use crate::Engine;
use crate::context::Context;
use crate::file_slice::FileSlice;
use crate::log::LogStore;
use crate::log::format::{self, Segment};
use crate::log::segment::{self, Event, Events, SegmentWriter};
use crate::table::Table;

const PROGRESS_FILE: &str = "purged.json";

/// The first `keys` of a table's erasures are gone from the segments of all commits up to `version`.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Purged {
    pub keys: usize,
    version: Sequence,
}

fn blanked(image: &str, kept: &[String]) -> String {
    let member = |(name, value): (&str, &str)| {
        let is_kept = json::unquote(name).is_some_and(|name| kept.contains(&name.to_lowercase()));
        format!("{name}:{}", if is_kept { value } else { "null" })
    };
    format!("{{{}}}", json::members(image).map(member).collect::<Vec<_>>().join(","))
}

/// The segment's file without the values of erased keys. `None` if it has none.
fn without(
    erased: &Erased,
    file_slice: &FileSlice,
    segment: &Segment,
    events: &Events,
) -> Result<Option<bytes::Bytes>> {
    let field_ids: Vec<usize> = erased.field_ids().collect();
    let columns = file_slice.schema().versions.iter().flat_map(|version| &version.columns);
    let kept =
        columns.filter(|column| field_ids.contains(&column.field_id) || file_slice.key().contains(&column.field_id));
    let kept: Vec<String> = kept.map(|column| column.name.to_lowercase()).collect();
    let replacements = |images: &StringArray| -> Result<BTreeMap<usize, String>> {
        let found =
            erased.matches(&file_slice.decode(segment, &events.headers, images, &field_ids)?, segment.rows as usize)?;
        let blank =
            |row| Some((row, blanked(images.value(row), &kept))).filter(|(_, blank)| blank != images.value(row));
        Ok(found.set_indices().filter_map(blank).collect())
    };
    let (befores, afters) = (replacements(&events.before)?, replacements(&events.after)?);
    if befores.is_empty() && afters.is_empty() {
        return Ok(None);
    }
    let mut writer = SegmentWriter::default();
    for (row, origin) in events.headers.origin.iter().enumerate() {
        let event = events.event(row);
        let [before, after] = [(&befores, event.before), (&afters, event.after)]
            .map(|(blanks, own)| blanks.get(&row).map(String::as_str).or(own));
        writer.push(&Event { before, after, ..event }, *origin);
    }
    writer.finish().map(|file| Some(segment::in_place_of(segment, &file)))
}

impl Engine {
    pub(super) async fn purge_progress(&self) -> Result<BTreeMap<String, Purged>> {
        let stored = self.state.read_if_there(PROGRESS_FILE).await?;
        stored.map_or_else(
            || Ok(BTreeMap::new()),
            |bytes| format::decode(&bytes, &format!("{}/{PROGRESS_FILE}", self.state.url())),
        )
    }

    async fn purge_segment(&self, context: &Context, table: &Arc<Table>, segment: Arc<Segment>) -> Result<()> {
        let (bases, log) = (table.timeline.bases(), &table.source.log);
        let base = bases.iter().rposition(|base| base.usable_from <= segment.latest()).unwrap_or(0);
        let file_slice = FileSlice::open(context, table, base).await?;
        let Some(erased) = self.erased(context, table, &file_slice).await? else { return Ok(()) };
        let (_memory, summary) = (context.resources.loads.reserve(3 * segment.image_bytes).await, Arc::clone(&segment));
        match segment::read(context, log, &segment, move |events| without(&erased, &file_slice, &summary, &events))
            .await
        {
            Ok(Some(file)) => log.write(&segment.path(), file).await,
            Err(error) if error.kind != ErrorKind::NotFound => Err(error),
            _ => Ok(()),
        }
    }

    /// Goes through every segment after a new erasure, and otherwise through those that have come since.
    pub(crate) async fn purge(&self) -> Result<()> {
        let all = self.managed.log.catalog().state.objects::<Erasures>("")?;
        if all.is_empty() {
            return Ok(());
        }
        let (context, mut progress) =
            (Context { is_background: true, ..Context::new(&self.resources) }, self.purge_progress().await?);
        for Erasures { source, table, keys } in all {
            let catalog = self.logs().map(|log| log.catalog()).find(|catalog| catalog.source.settings.name == source);
            let Some((erased_in, catalog)) = catalog.and_then(|catalog| Some((catalog.table(&table)?, catalog))) else {
                continue;
            };
            let (name, version) = (stored_name(&source, &table), catalog.state.sequence);
            let since = progress.get(&name).filter(|done| done.keys == keys.len()).map(|done| done.version);
            if since >= Some(version) {
                continue;
            }
            let rename_lineage = self.rename_lineage(&erased_in).tables;
            for segment in LogStore(catalog.source.log.clone()).segments_of(&rename_lineage, since, version).await? {
                let own = catalog.table(&segment.table).filter(|own| !own.timeline.bases().is_empty());
                self.purge_segment(&context, own.as_ref().unwrap_or(&erased_in), segment).await?;
            }
            progress.insert(name, Purged { keys: keys.len(), version });
            self.state.write(PROGRESS_FILE, format::encode(&progress)?.into()).await?;
        }
        Ok(())
    }
}

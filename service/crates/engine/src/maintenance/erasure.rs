//! Erases keys. A key is hidden from every answer at once, and the purge then blanks its events.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use snapflight_core::access::Right;
use snapflight_core::cell::{Cell, ColumnBuilder};
use snapflight_core::render::Renderer;
use snapflight_core::{Error, ErrorKind, Instant, Result};

use super::purge::Purger;
use crate::catalog::{ROW_NUMBER, Table};
use crate::managed::Transaction;
use crate::read::{Erasure, Erasures, Session, flags, listing, output_schema_between, texts, timestamps};
use crate::request::GivenKey;

/// Returns once no new read on this server shows the key. Erasing a key again changes nothing.
pub async fn erase(session: &Session, table_name: &str, key: &GivenKey) -> Result<()> {
    session.scope().access.require(Right::Admin, "erase a key")?;
    let table = table_even_if_dropped(session, table_name)?;
    let key = key_as_text(session, &table, key).await?;
    loop {
        match add_erasure(session.renewed(), &table, &key).await {
            Err(error) if error.kind == ErrorKind::Conflict => continue,
            outcome => return outcome,
        }
    }
}

/// A managed table that was dropped has no name for reads, and its rows are still in the log.
fn table_even_if_dropped(session: &Session, name: &str) -> Result<Arc<Table>> {
    match session.table(name) {
        Err(error) if error.kind == ErrorKind::NotFound => {
            let managed = session.managed_catalog();
            managed.candidates(name).first().and_then(|candidate| managed.table(candidate.name)).ok_or(error)
        }
        found => found,
    }
}

/// Spells a key in the columns and types that the table had last, so that one key has one spelling.
async fn key_as_text(session: &Session, table: &Arc<Table>, key: &GivenKey) -> Result<BTreeMap<String, String>> {
    let last_served = table.timeline.ranges(table.latest()).last().map_or(table.latest(), |range| range.last);
    let schema = output_schema_between(session, table, last_served, last_served).await?;
    schema.require_key(table)?;
    if schema.key == [ROW_NUMBER] {
        return Err(Error::invalid(format!("{} has no primary key to erase by", table.label)));
    }
    let values = key.in_order(&table.label, &schema.key)?;
    let mut texts = BTreeMap::new();
    for ((name, column_type), value) in schema.key.iter().zip(schema.key_types(table)?).zip(values) {
        let cell = value.cell(column_type, &session.scope().zone)?.unwrap_or(Cell::Null);
        let column = ColumnBuilder::collect(column_type, [cell])?;
        let Some(text) = Renderer::new(&column)?.text(0) else {
            return Err(Error::invalid(format!("key column {name:?} cannot have that value")));
        };
        texts.insert(name.clone(), text);
    }
    Ok(texts)
}

async fn add_erasure(session: Session, table: &Table, key: &BTreeMap<String, String>) -> Result<()> {
    let now = session.clock().now();
    let mut transaction = Transaction::begin(session)?;
    let name = Erasures::document_name(table.source_name(), &table.name);
    let mut erasures = transaction.get(&name)?.unwrap_or_else(|| Erasures {
        source: table.source_name().to_owned(),
        table: table.name.clone(),
        keys: Vec::new(),
    });
    if erasures.keys.iter().any(|erasure| erasure.key == *key) {
        return Ok(());
    }
    erasures.keys.push(Erasure { key: key.clone(), at: now });
    transaction.put(&name, &erasures)?;
    transaction.commit().await
}

struct ErasureRow {
    /// A source that the server no longer has gives its tables no label.
    table: Option<String>,
    key: Option<String>,
    erased_at: Instant,
    is_purged: bool,
}

pub(crate) async fn list_erasures(session: &Session, purger: &Purger) -> Result<RecordBatch> {
    session.scope().require_admin("list erasures")?;
    let progress = purger.progress().await?;
    let mut rows = Vec::new();
    for erasures in session.documents().list::<Erasures>("")? {
        let table = session.catalog(&erasures.source).map(|catalog| catalog.source.label(&erasures.table));
        let purged = progress.get(&Erasures::document_name(&erasures.source, &erasures.table));
        rows.extend(erasures.keys.iter().enumerate().map(|(index, erasure)| ErasureRow {
            table: table.clone(),
            key: serde_json::to_string(&erasure.key).ok(),
            erased_at: erasure.at,
            is_purged: purged.is_some_and(|purged| index < purged.keys),
        }));
    }
    listing([
        ("table", texts(rows.iter().map(|row| row.table.clone()))),
        ("key", texts(rows.iter().map(|row| row.key.clone()))),
        ("erased_at", timestamps(rows.iter().map(|row| Some(row.erased_at)))),
        ("purged", flags(rows.iter().map(|row| row.is_purged))),
    ])
}

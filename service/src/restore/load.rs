//! Creates the tables of a past in a target, and fills them.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail};
use indicatif::ProgressBar;
use snapflight_core::TableName;
use snapflight_engine::read::system_tables::TableDefinition;
use tokio::sync::mpsc;

use super::inserts::{Insert, InsertWriter};
use super::past::Past;
use super::target::Target;
use super::tenant::TenantRows;
use crate::support::progress;

/// This many statements are made ahead of the one that the target is running.
const STATEMENTS_AHEAD: usize = 2;

/// Returns how many rows were written. A failure or Ctrl-C leaves nothing in the target.
pub async fn load(past: &Past, tenant_rows: Option<&TenantRows>, target: &mut dyn Target) -> Result<u64> {
    let outcome = tokio::select! {
        written = write_tables(past, tenant_rows, target) => written,
        _ = tokio::signal::ctrl_c() => Err(anyhow::anyhow!("interrupted")),
    };
    let Err(error) = outcome else { return outcome };
    match target.abandon().await {
        Ok(()) => Err(error.context("nothing was restored")),
        Err(cleanup) => bail!("{error:#}; {cleanup:#}"),
    }
}

async fn write_tables(past: &Past, tenant_rows: Option<&TenantRows>, target: &mut dyn Target) -> Result<u64> {
    let tables = children_first(&past.tables);
    for table in &tables {
        target.create(table).await.with_context(|| format!("cannot create {}", table.label))?;
    }
    let bar = progress::rows(None);
    for table in &tables {
        let (sender, receiver) = mpsc::channel(STATEMENTS_AHEAD);
        let making = make_inserts(past, tenant_rows, table, sender);
        let running = run_inserts(target, table, receiver, &bar);
        tokio::try_join!(making, running).with_context(|| format!("cannot load {}", table.label))?;
    }
    target.finish().await?;
    Ok(bar.position())
}

/// A child's older statements may not fit its parent's last definition, so the parent is created after it.
fn children_first(tables: &[TableDefinition]) -> Vec<&TableDefinition> {
    let mut ordered = Vec::new();
    let mut waiting: Vec<&TableDefinition> = tables.iter().collect();
    while !waiting.is_empty() {
        let parents_of = |child: &&'_ TableDefinition| -> Vec<TableName> {
            child.foreign_keys.iter().map(|key| key.parent.clone()).filter(|parent| *parent != child.name).collect()
        };
        let parents: BTreeSet<TableName> = waiting.iter().flat_map(parents_of).collect();
        let is_cycle = waiting.iter().all(|table| parents.contains(&table.name));
        ordered.extend(waiting.extract_if(.., |table| is_cycle || !parents.contains(&table.name)));
    }
    ordered
}

async fn make_inserts(
    past: &Past,
    tenant_rows: Option<&TenantRows>,
    table: &TableDefinition,
    inserts: mpsc::Sender<Insert>,
) -> Result<()> {
    let mut writer = InsertWriter::new(table);
    let mut send = async |batch| {
        for insert in writer.write(&batch)? {
            inserts.send(insert).await?;
        }
        anyhow::Ok(())
    };
    if let Some(tenant_rows) = tenant_rows {
        for batch in tenant_rows.of(&table.name) {
            send(batch.clone()).await?;
        }
    } else {
        let mut rows = past.rows(table, None).await?;
        while let Some(batch) = rows.next().await? {
            send(batch).await?;
        }
    }
    if let Some(last) = writer.finish() {
        inserts.send(last).await?;
    }
    Ok(())
}

async fn run_inserts(
    target: &mut dyn Target,
    table: &TableDefinition,
    mut inserts: mpsc::Receiver<Insert>,
    bar: &ProgressBar,
) -> Result<()> {
    while let Some(insert) = inserts.recv().await {
        target.insert(&table.name, &insert).await?;
        bar.inc(insert.rows);
    }
    Ok(())
}

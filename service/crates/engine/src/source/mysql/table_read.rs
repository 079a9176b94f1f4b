//! Reads all rows of a table, in chunks by its key. It takes no lock, and holds no snapshot for longer than a chunk.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use async_stream::try_stream;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use mysql_async::Value;
use mysql_async::prelude::Queryable;
use parking_lot::Mutex;
use snapflight_core::column_type::ColumnType;
use snapflight_core::ddl::Column;
use snapflight_core::name::backticked;
use snapflight_core::{Error, ErrorKind, Result, TableName};

use super::base_rows::push_base_row;
use super::connection::mysql_failure;
use super::cursor::Anchor;
use super::followed_tables::ReadProgress;
use super::images::ImageWriter;
use super::server::{Probe, Server};
use super::shown_table::ShownTable;
use crate::log::{MAX_SEGMENT_ROWS, Segment, SegmentBuilder, store_segments};
use crate::runtime::{Context, Progress, Task};
use crate::storage::Folder;

const ORIGIN: &str = "a read of the table";
/// One statement asks for this many rows at most.
const CHUNK_ROWS: u32 = 4 * MAX_SEGMENT_ROWS as u32;
/// A block of rows becomes one segment. It ends once its values take this much memory.
const BLOCK_BYTES: usize = 12 << 20;
const BLOCKS_AT_ONCE: usize = 2;

/// What the reads of one source share.
pub struct ReadBudget {
    rows_per_second: Option<NonZeroU32>,
    /// When the rows that have been read so far will have been paid for.
    free_from: Mutex<tokio::time::Instant>,
    progress: Progress,
}

impl ReadBudget {
    pub fn new(rows_per_second: Option<NonZeroU32>, progress: Progress) -> Self {
        Self { rows_per_second, free_from: Mutex::new(tokio::time::Instant::now()), progress }
    }

    fn chunk_rows(&self) -> u32 {
        self.rows_per_second.map_or(CHUNK_ROWS, |rate| rate.get().min(CHUNK_ROWS))
    }

    /// Counts rows that have been read, and waits for as long as they should have taken.
    async fn spend(&self, rows: usize) {
        self.progress.advance(rows as u64);
        let Some(rate) = self.rows_per_second else { return };
        let cost = Duration::from_secs_f64(rows as f64 / f64::from(rate.get()));
        let paid_at = {
            let mut free_from = self.free_from.lock();
            *free_from = (*free_from + cost).max(tokio::time::Instant::now());
            *free_from
        };
        tokio::time::sleep_until(paid_at).await;
    }
}

/// What a read has come to.
pub enum ReadStep {
    /// The rows of a bag are those of a moment ahead of the probe.
    BagTaken(Probe),
    /// One more segment is stored, and the read could go on after it.
    Part(Arc<Segment>, ReadProgress),
    /// These are all rows. They show no change beyond the probe.
    Whole(Vec<Arc<Segment>>, Probe),
}

#[derive(Clone)]
pub struct TableRead {
    pub table: TableName,
    pub anchor: Anchor,
    pub shown: Arc<ShownTable>,
    progress: Option<ReadProgress>,
    segments: Vec<Arc<Segment>>,
}

/// Rows in the order of the key, one value after another.
#[derive(Default)]
struct Block {
    values: Vec<Value>,
    bytes: usize,
    rows: u32,
    /// How many rows came before the block.
    first_row: u32,
    /// It is `None` if the table is read by a single statement.
    last_key: Option<Vec<String>>,
}

impl TableRead {
    pub(super) fn new(table: TableName, anchor: Anchor, shown: ShownTable) -> Self {
        Self { table, anchor, shown: Arc::new(shown), progress: None, segments: Vec::new() }
    }

    pub(super) fn go_on_from(&mut self, progress: ReadProgress, segments: Vec<Arc<Segment>>) {
        self.progress = Some(progress);
        self.segments = segments;
    }

    /// Reads the rows, and stores them in `log`. Nothing refers to them until a step is committed.
    pub async fn run(
        self,
        server: &mut Server,
        context: &Context,
        log: &Folder,
        budget: &ReadBudget,
        report: impl Fn(ReadStep),
    ) -> Result<()> {
        server.await_commits().await?;
        let takes_snapshot = self.shown.is_bag() && self.shown.has_snapshots;
        if takes_snapshot {
            server.connection.query_drop("START TRANSACTION WITH CONSISTENT SNAPSHOT").await.map_err(mysql_failure)?;
            report(ReadStep::BagTaken(server.probe().await?));
        }
        let chunk_key = self.chunk_key(server).await?;
        let mut segments = self.segments.clone();
        let read = Arc::new(self);
        let store = |block| Task::spawn(Arc::clone(&read).store(block, context.clone(), log.clone()));
        let mut stored = read.blocks(server, chunk_key, budget).map_ok(store).try_buffered(BLOCKS_AT_ONCE).boxed();
        while let Some((segment, progress)) = stored.try_next().await? {
            segments.push(Arc::clone(&segment));
            if let Some(progress) = progress {
                report(ReadStep::Part(segment, progress));
            }
        }
        drop(stored);
        if takes_snapshot {
            server.connection.query_drop("COMMIT").await.map_err(mysql_failure)?;
        }
        let probe = server.probe().await?;
        if read.shown.is_bag() && !takes_snapshot {
            report(ReadStep::BagTaken(probe.clone()));
        }
        report(ReadStep::Whole(segments, probe));
        Ok(())
    }

    /// The indexes of the columns by which the table is read in chunks. It is `None` if MySQL would sort the table for
    /// each chunk, or might compare a value in another order than it sorts it.
    async fn chunk_key(&self, server: &mut Server) -> Result<Option<Vec<usize>>> {
        if self.shown.is_bag() || !self.shown.key.iter().all(can_bound_chunks) {
            return Ok(None);
        }
        let indexes =
            format!("SHOW INDEX FROM {} WHERE Non_unique = 0 AND Sub_part IS NOT NULL", self.table.backticked());
        if !server.all::<mysql_async::Row>(&indexes).await?.is_empty() {
            return Ok(None);
        }
        let columns = &self.shown.shape.columns;
        Ok(self.shown.key.iter().map(|part| columns.iter().position(|column| column.name == part.name)).collect())
    }

    fn blocks<'a>(
        &'a self,
        server: &'a mut Server,
        chunk_key: Option<Vec<usize>>,
        budget: &'a ReadBudget,
    ) -> BoxStream<'a, Result<Block>> {
        let limit = chunk_key.as_ref().map(|_| budget.chunk_rows());
        let block_rows = budget.chunk_rows().min(MAX_SEGMENT_ROWS as u32);
        let mut last_key = self.progress.as_ref().map(|progress| progress.last_key.clone());
        let mut rows_read = self.progress.as_ref().map_or(0, |progress| progress.rows);
        let blocks = try_stream! {
            loop {
                let rows_before_chunk = rows_read;
                let statement = self.select(last_key.as_deref(), limit);
                let mut chunk = server.connection.exec_iter(statement, ()).await.map_err(mysql_failure)?;
                loop {
                    let mut block = Block { first_row: rows_read, ..Block::default() };
                    while block.rows < block_rows && block.bytes < BLOCK_BYTES {
                        let Some(row) = chunk.next().await.map_err(mysql_failure)? else { break };
                        block.push(row.unwrap_raw());
                    }
                    if block.rows == 0 {
                        break;
                    }
                    rows_read = rows_read.checked_add(block.rows).ok_or_else(too_many_rows)?;
                    block.last_key = chunk_key.as_ref().and_then(|key| self.last_key_of(&block, key));
                    last_key.clone_from(&block.last_key);
                    budget.spend(block.rows as usize).await;
                    yield block;
                }
                if limit.is_none_or(|limit| rows_read - rows_before_chunk < limit) {
                    break;
                }
                if last_key.is_none() {
                    Err(Error::internal("the key of a chunk's last row has no literal"))?;
                }
            }
        };
        blocks.boxed()
    }

    /// MySQL makes no range of `(a, b) > (1, 2)`, so the condition is spelled out.
    fn select(&self, after_key: Option<&[String]>, limit: Option<u32>) -> String {
        let names = |columns: &[Column]| columns.iter().map(|column| backticked(&column.name)).collect::<Vec<_>>();
        let all_rows =
            format!("SELECT {} FROM {}", names(&self.shown.shape.columns).join(", "), self.table.backticked());
        let Some(limit) = limit else { return all_rows };
        let key = names(&self.shown.key);
        let parts = key.iter().zip(after_key.unwrap_or_default()).rev();
        let is_later = parts.fold(None, |rest: Option<String>, (name, value)| match rest {
            Some(rest) => Some(format!("{name} > {value} OR {name} = {value} AND ({rest})")),
            None => Some(format!("{name} > {value}")),
        });
        format!("{all_rows} WHERE {} ORDER BY {} LIMIT {limit}", is_later.as_deref().unwrap_or("TRUE"), key.join(", "))
    }

    fn last_key_of(&self, block: &Block, key: &[usize]) -> Option<Vec<String>> {
        let columns = &self.shown.shape.columns;
        let last_row = block.values.rchunks_exact(columns.len()).next()?;
        key.iter().map(|index| literal(columns[*index].column_type, &last_row[*index])).collect()
    }

    async fn store(
        self: Arc<Self>,
        mut block: Block,
        context: Context,
        log: Folder,
    ) -> Result<(Arc<Segment>, Option<ReadProgress>)> {
        let progress =
            block.last_key.take().map(|last_key| ReadProgress { last_key, rows: block.first_row + block.rows });
        let mut segment = Arc::new(context.compute(move || self.encode(&block)).await?);
        store_segments(&log, std::slice::from_mut(&mut segment)).await?;
        Ok((segment, progress))
    }

    /// The rows become inserts at the anchor, after the definition that was found there.
    fn encode(&self, block: &Block) -> Result<Segment> {
        let columns = &self.shown.shape.columns;
        let writer = ImageWriter::new(columns);
        let mut segment = SegmentBuilder::new(self.table.clone(), Arc::clone(&writer.hints));
        let mut image = String::new();
        for (values, row) in block.values.chunks_exact(columns.len()).zip(block.first_row..) {
            image.clear();
            for (index, value) in values.iter().enumerate() {
                let unreadable =
                    || Error::invalid(format!("column {:?} has a value that cannot be read", columns[index].name));
                writer.write(&mut image, index, value).ok_or_else(unreadable)?;
            }
            push_base_row(&mut segment, self.anchor, row + 1, &image, ORIGIN);
        }
        segment.finish()
    }
}

impl Block {
    fn push(&mut self, row: Vec<Option<Value>>) {
        self.rows += 1;
        for value in row.into_iter().flatten() {
            self.bytes += size_of::<Value>() + if let Value::Bytes(bytes) = &value { bytes.len() } else { 0 };
            self.values.push(value);
        }
    }
}

fn can_bound_chunks(column: &Column) -> bool {
    let Some(declared) = &column.declared else { return false };
    match column.column_type {
        ColumnType::Int32 | ColumnType::Int64 | ColumnType::Unsigned | ColumnType::Decimal(..) => true,
        ColumnType::Date | ColumnType::Timestamp | ColumnType::Binary => true,
        // In other character sets, two keys can read as the same text.
        ColumnType::Text => {
            !declared.has_labels() && matches!(declared.charset.as_deref(), Some("utf8mb4" | "utf8mb3" | "latin1"))
        }
        _ => false,
    }
}

/// A value as SQL. Text is spelled in hex, and is compared by its column's collation all the same.
fn literal(column_type: ColumnType, value: &Value) -> Option<String> {
    match (column_type, value) {
        (ColumnType::Text, Value::Bytes(bytes)) => Some(format!("_utf8mb4 X'{}'", hex::encode(bytes))),
        (ColumnType::Binary, Value::Bytes(bytes)) => Some(format!("X'{}'", hex::encode(bytes))),
        (ColumnType::Decimal(..), Value::Bytes(digits)) => {
            let is_number = digits.iter().all(|byte| byte.is_ascii_digit() || b"-.".contains(byte));
            is_number.then(|| String::from_utf8_lossy(digits).into_owned())
        }
        (_, Value::Int(_) | Value::UInt(_) | Value::Date(..)) => Some(value.as_sql(false)),
        _ => None,
    }
}

fn too_many_rows() -> Error {
    ErrorKind::TooLarge.error(format!("it has over {} rows", u32::MAX))
}

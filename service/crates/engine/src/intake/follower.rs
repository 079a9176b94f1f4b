//! Follows one MySQL server: it records the binlog, and commits in rounds.
//!
//! A round begins with a probe of the binlog's end, and commits once that has been reached. The watermark then moves to
//! the probe's time, whether or not anything was written.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt};
use mysql_async::BinlogStream;
use mysql_common::binlog::events::Event;
use snapflight_core::{Error, ErrorKind, Result};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until, timeout};

use super::table_reads::{Finding, TableReads};
use crate::catalog::SourceLog;
use crate::log::{Document, Documents, RawDocument, State, store_segments};
use crate::runtime::{Context, Progress, Task};
use crate::source::mysql::{
    Cursor, LONGEST_SILENCE, MissingCharset, Probe, ReadBudget, Recorder, Resumed, Server, mysql_failure, resume,
    silence,
};

/// The time between two commits while the source is being written.
const BUSY_INTERVAL: Duration = Duration::from_millis(200);
/// The same while a caller waits, or a table's definition or base has changed.
const URGENT_INTERVAL: Duration = Duration::from_millis(5);
/// A follower that is behind commits this often.
const CATCH_UP_INTERVAL: Duration = Duration::from_millis(500);
const EVENTS_PER_BATCH: usize = 1024;
const BATCHES_AHEAD: usize = 2;

/// After any error it must be dropped, and a new one goes on from what the log holds.
pub struct Follower {
    context: Context,
    source_log: Arc<SourceLog>,
    server: Server,
    /// It is away only while it works on another thread.
    recorder: Option<Recorder>,
    batches: mpsc::Receiver<Result<Vec<Event>>>,
    _receiving: Task<()>,
    unrecorded: VecDeque<Event>,
    reads: TableReads,
    new_findings: mpsc::UnboundedReceiver<Finding>,
    /// The findings that wait for their places in the binlog.
    findings: Vec<Finding>,
    /// The probe of the round that has begun.
    probe: Option<Probe>,
    quiet_interval: Duration,
    last_commit: Instant,
    is_wanted: bool,
    /// Whether the last round has reached its probe.
    has_caught_up: bool,
    /// The cursor that this follower last saw in the log. Any other is that of a second writer.
    stored_cursor: Option<RawDocument>,
}

impl Follower {
    pub(super) async fn connect(
        context: Context,
        source_log: Arc<SourceLog>,
        quiet_interval: Duration,
        progress: Progress,
    ) -> Result<Self> {
        let source = Arc::clone(source_log.source());
        let settings = source.settings.mysql.as_ref().ok_or_else(|| Error::internal("the source has no MySQL"))?;
        let mut server = Server::connect(&settings.address).await?;
        source_log.catch_up().await?;
        let state = Arc::clone(&source_log.catalog().state);
        let Resumed { mut recorder, stream, first_events, listing } = resume(&mut server, settings, &state).await?;
        let probe = server.probe().await?;
        for (table, _) in recorder.reads().take_unchecked() {
            progress.expect(listing.tables.get(&table).copied().unwrap_or(0));
            recorder.reads().retry(&table);
        }
        let (batch_sender, batches) = mpsc::channel(BATCHES_AHEAD);
        let (finding_sender, new_findings) = mpsc::unbounded_channel();
        let budget = ReadBudget::new(settings.read_rate, progress);
        Ok(Self {
            reads: TableReads::new(
                context.clone(),
                Arc::clone(&source),
                Arc::clone(&server.facts),
                budget,
                finding_sender,
            ),
            context,
            source_log,
            server,
            recorder: Some(recorder),
            batches,
            _receiving: Task::spawn(receive(stream, batch_sender)),
            unrecorded: first_events,
            new_findings,
            findings: vec![Finding::Listing(listing, probe.place)],
            probe: Some(probe),
            quiet_interval,
            last_commit: Instant::now(),
            is_wanted: false,
            has_caught_up: false,
            stored_cursor: cursor_in(&state).cloned(),
        })
    }

    /// Returns once the binlog has been read to its end, and every table has been read or has failed.
    pub fn catch_up(&mut self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            while !self.has_caught_up || !self.reads.is_idle() || self.recorder()?.has_changed_tables() {
                self.step().await?;
            }
            Ok(())
        })
    }

    pub fn follow(mut self) -> BoxFuture<'static, Result<Infallible>> {
        Box::pin(async move {
            loop {
                self.step().await?;
            }
        })
    }

    fn recorder(&mut self) -> Result<&mut Recorder> {
        self.recorder.as_mut().ok_or_else(recorder_lost)
    }

    /// Lends the recorder to `work`, off the I/O threads.
    async fn compute<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&mut Recorder) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let mut recorder = self.recorder.take().ok_or_else(recorder_lost)?;
        let (outcome, recorder) = self.context.compute(move || Ok((work(&mut recorder)?, recorder))).await?;
        self.recorder = Some(recorder);
        Ok(outcome)
    }

    fn step(&mut self) -> BoxFuture<'_, Result<()>> {
        async move {
            if self.unrecorded.is_empty() {
                self.wait_for_work().await?;
            }
            self.record().await?;
            if !self.recorder()?.is_at_boundary() {
                return Ok(());
            }
            self.judge_findings()?;
            self.advance_round().await
        }
        .boxed()
    }

    async fn wait_for_work(&mut self) -> Result<()> {
        let deadline = self.next_deadline()?;
        // The rest of a transaction is on its way, and nothing can be committed without it.
        let is_at_boundary = self.recorder()?.is_at_boundary();
        tokio::select! {
            batch = self.batches.recv() => self.unrecorded = batch.ok_or_else(silence)??.into(),
            Some(finding) = self.new_findings.recv() => self.findings.push(finding),
            () = self.source_log.source().usage.wanted.notified() => self.is_wanted = true,
            () = sleep_until(deadline), if is_at_boundary => {}
        }
        Ok(())
    }

    /// When the next round begins or, if one has begun, when it commits at the latest.
    fn next_deadline(&mut self) -> Result<Instant> {
        let watermark = self.source_log.catalog().state.watermark;
        let recorder = self.recorder.as_ref().ok_or_else(recorder_lost)?;
        let interval = if self.probe.is_some() {
            CATCH_UP_INTERVAL
        } else if self.is_wanted || recorder.has_changed_tables() {
            URGENT_INTERVAL
        } else if Some(recorder.last_change) > watermark || !self.has_caught_up {
            BUSY_INTERVAL
        } else {
            self.quiet_interval
        };
        Ok(self.last_commit + interval)
    }

    async fn record(&mut self) -> Result<()> {
        if self.unrecorded.is_empty() {
            return Ok(());
        }
        let is_due = self.next_deadline()? <= Instant::now();
        let mut events = std::mem::take(&mut self.unrecorded);
        let (missing, events) =
            self.compute(move |recorder| Ok((recorder.record(&mut events, is_due)?, events))).await?;
        self.unrecorded = events;
        if let Some(MissingCharset(name)) = missing {
            let characters = self.server.character_table(&name).await?;
            self.recorder()?.charsets.add(name, characters);
        }
        let log = self.source_log.source().log.clone();
        store_segments(&log, self.recorder()?.full_segments()).await
    }

    fn judge_findings(&mut self) -> Result<()> {
        let catalog = self.source_log.catalog();
        let recorder = self.recorder.as_mut().ok_or_else(recorder_lost)?;
        for table in std::mem::take(&mut *catalog.source.usage.doubted_tables.lock()) {
            recorder.reads().read_again(&table);
        }
        self.findings.extend(std::iter::from_fn(|| self.new_findings.try_recv().ok()));
        for finding in std::mem::take(&mut self.findings) {
            if recorder.has_reached(finding.place()) {
                self.reads.judge(finding, &mut recorder.reads(), &catalog)?;
                self.is_wanted = true;
            } else {
                self.findings.push(finding);
            }
        }
        Ok(())
    }

    async fn advance_round(&mut self) -> Result<()> {
        let is_due = self.next_deadline()? <= Instant::now();
        let is_behind = is_due && self.probe.is_some();
        if is_due && self.probe.is_none() {
            self.probe = Some(self.server.probe().await?);
        }
        let recorder = self.recorder.as_mut().ok_or_else(recorder_lost)?;
        if let Some(reached) = self.probe.take_if(|probe| recorder.has_reached(probe.place)) {
            recorder.note_reached(&reached);
            self.has_caught_up = true;
        } else if !is_behind {
            return Ok(());
        }
        self.commit().await?;
        let recorder = self.recorder.as_mut().ok_or_else(recorder_lost)?;
        self.reads.schedule(&mut recorder.reads(), &self.source_log.catalog());
        Ok(())
    }

    async fn commit(&mut self) -> Result<()> {
        self.is_wanted = false;
        self.last_commit = Instant::now();
        let has_changed_tables = self.recorder()?.has_changed_tables();
        let mut commit = self.compute(Recorder::take_commit).await?;
        let cursor = commit.documents.get(Cursor::KIND).and_then(|cursors| cursors.get(Cursor::NAME)?.clone());
        let has_moved = text_of(cursor.as_ref()) != text_of(self.stored_cursor.as_ref());
        if !has_moved && !has_changed_tables && commit.watermark <= self.source_log.catalog().state.watermark {
            return Ok(());
        }
        store_segments(&self.source_log.source().log, &mut commit.segments).await?;
        let mut log = self.source_log.lock().await;
        loop {
            if text_of(cursor_in(&log.state)) != text_of(self.stored_cursor.as_ref()) {
                let problem =
                    format!("another server writes to {}; run one writer for each --state", log.folder().url());
                return Err(ErrorKind::Conflict.error(problem));
            }
            if log.commit(commit.clone()).await? {
                break;
            }
        }
        self.source_log.publish(&log);
        self.stored_cursor = cursor;
        Ok(())
    }
}

fn cursor_in(state: &State) -> Option<&RawDocument> {
    Documents::of(state).raw(Cursor::KIND, Cursor::NAME)
}

fn text_of(document: Option<&RawDocument>) -> Option<&str> {
    document.map(|document| document.get())
}

fn recorder_lost() -> Error {
    Error::internal("a follower was used after it had failed")
}

/// Passes on the stream's events in batches, and ends after an error. Even a quiet server sends heartbeats.
async fn receive(stream: BinlogStream, batches: mpsc::Sender<Result<Vec<Event>>>) -> Result<()> {
    let mut chunks = stream.ready_chunks(EVENTS_PER_BATCH);
    loop {
        let batch = match timeout(LONGEST_SILENCE, chunks.next()).await {
            Ok(Some(events)) => events.into_iter().map(|event| event.map_err(mysql_failure)).collect(),
            Ok(None) => Err(ErrorKind::Unavailable.error("the server has ended the stream of its binlog")),
            Err(_) => Err(silence()),
        };
        let has_failed = batch.is_err();
        if batches.send(batch).await.is_err() || has_failed {
            return Ok(());
        }
    }
}

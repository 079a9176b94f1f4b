//! Writes that commit together or not at all.
//!
//! A transaction reads one version of every log, and takes no lock. It commits only if the documents that it relied on
//! are still as it found them. Each table has one document for its definition and one for its rows, so of two
//! transactions that rewrite a table, or consume a stream, the first to commit wins.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use snapflight_core::access::Right;
use snapflight_core::ddl::{Action, Ddl, Definition};
use snapflight_core::generation::Span;
use snapflight_core::position::{Coordinate, Sequence};
use snapflight_core::{Error, ErrorKind, Instant, Result, TableName};

use crate::log::{Commit, Document, Documents, Log, RawDocument, Segment, State, decode_document, store_segments};
use crate::read::Session;
use crate::request::to_json;

/// A transaction keeps about this much of its small segments in memory. Later statements store theirs at once.
const MAX_UNSTORED_BYTES: usize = 8 << 20;

/// The id of the last transaction that created or dropped a table.
#[derive(Serialize, Deserialize)]
struct LastDefined(i64);

impl Document for LastDefined {
    const KIND: &'static str = "definition of table";
}

/// The id of the last transaction whose changes to a table depended on the rows that it had.
#[derive(Serialize, Deserialize)]
struct LastRewritten(i64);

impl Document for LastRewritten {
    const KIND: &'static str = "content of table";
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct DocumentId {
    kind: &'static str,
    name: String,
}

/// Whether some events would be the same whatever rows their table has.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum WriteKind {
    /// They would, so they conflict with no other write of rows.
    Append,
    Rewrite,
}

/// A clone of a transaction is a savepoint.
#[derive(Clone)]
pub struct Transaction {
    base: Session,
    id: i64,
    began: Instant,
    /// The writes so far. Their events get positions and a time only when they are committed.
    pending: Commit,
    relied_on: BTreeSet<DocumentId>,
    tables_relied_on: BTreeSet<TableName>,
    /// The base session with the pending rows and tables, if that has been made since the last write.
    view: Option<Session>,
}

impl Transaction {
    pub fn begin(base: Session) -> Result<Self> {
        base.scope().access.require(Right::Admin, "change anything")?;
        Self::open(base)
    }

    /// Begins a transaction that is to move one stream and no more, which needs fewer rights.
    pub fn consuming(base: Session, stream: &str) -> Result<Self> {
        let access = &base.scope().access;
        let may_consume = access.consumes.has_name(stream) && access.sees_name(stream);
        if !may_consume {
            access.require(Right::Admin, "commit a stream that its consumes does not name")?;
        }
        Self::open(base)
    }

    fn open(base: Session) -> Result<Self> {
        let scope = base.scope();
        base.require_writer()?;
        scope.check_no_ceiling("change anything")?;
        if scope.pin.is_some() || scope.as_of.is_some() {
            return Err(ErrorKind::Denied.error("nothing can be changed under a pin or as_of; read the past with AT"));
        }
        let began = base.clock().now();
        let id = base.live_logs().managed_numbers.take(began, 1);
        Ok(Self {
            base,
            id,
            began,
            pending: Commit::default(),
            relied_on: BTreeSet::new(),
            tables_relied_on: BTreeSet::new(),
            view: None,
        })
    }

    /// Later transactions have higher ids.
    pub fn id(&self) -> i64 {
        self.id
    }

    /// The logs as they were when the transaction began.
    pub fn base(&self) -> &Session {
        &self.base
    }

    /// Gives the base session with the rows and tables that the transaction has written.
    pub fn view(&mut self) -> Result<Session> {
        if !self.has_events() {
            return Ok(self.base.clone());
        }
        if let Some(view) = &self.view {
            return Ok(view.clone());
        }
        let managed = self.base.managed_catalog();
        let events = Commit { documents: Default::default(), ..self.commit_after(&managed.state, self.began)? };
        let state = managed.state.after(&[events]).ok_or_else(|| Error::internal("a write has an export"))?;
        let catalog = Arc::new(managed.at_state(Arc::new(state)));
        Ok(self.view.insert(self.base.with_managed_catalog(catalog)).clone())
    }

    fn has_events(&self) -> bool {
        !self.pending.segments.is_empty() || !self.pending.ddl.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        self.pending.segments.is_empty() && self.pending.documents.is_empty()
    }

    /// Reads a document with this transaction's changes. The commit fails if another transaction changes it first.
    pub fn get<T: Document>(&mut self, name: &str) -> Result<Option<T>> {
        self.rely_on::<T>(name);
        self.peek(name)
    }

    /// Reads a document as [`Self::get`] does, where another transaction's change to it is of no account.
    pub fn peek<T: Document>(&self, name: &str) -> Result<Option<T>> {
        match self.pending.documents.get(T::KIND).and_then(|changed| changed.get(name)) {
            Some(Some(written)) => decode_document(name, written).map(Some),
            Some(None) => Ok(None),
            None => self.base.documents().get(name),
        }
    }

    pub fn put<T: Document>(&mut self, name: &str, document: &T) -> Result<()> {
        self.set::<T>(name, Some(to_json(document)?.into()));
        Ok(())
    }

    pub fn remove<T: Document>(&mut self, name: &str) {
        self.set::<T>(name, None);
    }

    /// Removes the documents whose names start with `prefix`.
    pub fn remove_all<T: Document>(&mut self, prefix: &str) {
        let mut names: Vec<String> = self.base.documents().names::<T>(prefix).map(str::to_owned).collect();
        if let Some(changed) = self.pending.documents.get(T::KIND) {
            names.extend(changed.keys().filter(|name| name.starts_with(prefix)).map(ToString::to_string));
        }
        for name in names {
            self.remove::<T>(&name);
        }
    }

    fn rely_on<T: Document>(&mut self, name: &str) {
        self.relied_on.insert(DocumentId { kind: T::KIND, name: name.to_owned() });
    }

    fn set<T: Document>(&mut self, name: &str, document: Option<RawDocument>) {
        self.rely_on::<T>(name);
        self.pending.documents.entry(T::KIND.to_owned()).or_default().insert(name.into(), document);
    }

    /// With a definition, creates an empty table. With none, drops the table. Its rows must be written after this.
    pub fn define(&mut self, table: &TableName, definition: Option<Definition>) -> Result<()> {
        self.add_schema_change(table, definition.map_or(Action::Drop, Action::Create))
    }

    /// Changes a table's columns, and keeps its rows.
    pub fn alter(&mut self, table: &TableName, definition: Definition) -> Result<()> {
        self.add_schema_change(table, Action::Alter(definition))
    }

    /// Makes the commit fail if another transaction first writes any row of the table, even by a plain insert.
    pub fn rely_on_rows_of(&mut self, table: &TableName) {
        self.tables_relied_on.insert(table.clone());
    }

    /// Gives the session that a commit would lead to, and commits nothing.
    pub fn as_if_committed(&self) -> Result<Session> {
        let managed = self.base.managed_catalog();
        let commit = self.commit_after(&managed.state, self.began)?;
        let state = managed.state.after(&[commit]).ok_or_else(|| Error::internal("a write has an export"))?;
        Ok(self.base.with_managed_catalog(Arc::new(managed.at_state(Arc::new(state)))))
    }

    fn add_schema_change(&mut self, table: &TableName, action: Action) -> Result<()> {
        self.pending.ddl.push(Arc::new(Ddl {
            table: table.clone(),
            coordinate: Coordinate::default(),
            time: Instant::default(),
            action,
        }));
        self.view = None;
        self.put(&document_name(table), &LastDefined(self.id))
    }

    pub(super) fn has_room_for_unstored_segments(&self) -> bool {
        let unstored = self.pending.segments.iter().filter_map(|segment| segment.unstored_file.as_ref());
        unstored.map(|file| file.len()).sum::<usize>() < MAX_UNSTORED_BYTES
    }

    pub(super) fn add_segments(
        &mut self,
        table: &TableName,
        segments: Vec<Arc<Segment>>,
        kind: WriteKind,
    ) -> Result<()> {
        let name = document_name(table);
        self.rely_on::<LastDefined>(&name);
        if segments.is_empty() {
            return Ok(());
        }
        self.pending.segments.extend(segments);
        self.view = None;
        if kind == WriteKind::Rewrite {
            self.put(&name, &LastRewritten(self.id))?;
        }
        Ok(())
    }

    /// Gives the commit that would follow `state`. All of its rows have one time, later than any before.
    fn commit_after(&self, state: &State, now: Instant) -> Result<Commit> {
        let mut commit = self.pending.clone();
        if !self.has_events() {
            return Ok(commit);
        }
        // A table that is replaced ends one microsecond before the new one begins, and that must be a new time too.
        let time = now.max(state.watermark.unwrap_or(Instant::MIN).plus(2));
        let mut positions = EventPositions { version: state.sequence.next(), used: 0 };
        for ddl in commit.ddl.iter_mut().map(Arc::make_mut) {
            let span = positions.take(1, if ddl.action == Action::Drop { time.plus(-1) } else { time })?;
            ddl.coordinate = span.first;
            ddl.time = span.earliest;
            commit.ddl_spans.push(span);
        }
        for segment in commit.segments.iter_mut().map(Arc::make_mut) {
            segment.spans = vec![positions.take(segment.rows, time)?];
            segment.dated_by_span = true;
        }
        commit.watermark = Some(time);
        Ok(commit)
    }

    fn check_can_follow(&self, state: &State) -> Result<()> {
        // Cleanup may have taken the segments of an old transaction for those of a writer that crashed.
        let age_micros = self.base.clock().now().0 - self.began.0;
        if !self.pending.segments.is_empty() && age_micros > self.base.settings().ticket_lifetime.as_micros() as i64 {
            return Err(ErrorKind::TooLarge.error("the transaction is older than ticket_lifetime, and was rolled back"));
        }
        for table in &self.tables_relied_on {
            let as_found = self.base.managed_catalog().state.sequence;
            if state.tables.get(table).is_some_and(|log| log.segments.last_arrival() > as_found) {
                return Err(
                    ErrorKind::Conflict.error(format!("another transaction wrote to {table} first; run it again"))
                );
            }
        }
        for DocumentId { kind, name } in &self.relied_on {
            let as_found = self.base.documents().raw(kind, name).map(|document| document.get());
            let as_it_is = Documents::of(state).raw(kind, name).map(|document| document.get());
            if as_found != as_it_is {
                let name = name.replace('\0', " ");
                return Err(ErrorKind::Conflict.error(format!(
                    "another transaction changed the {kind} {name:?} first, so this one was rolled back; run it again"
                )));
            }
        }
        Ok(())
    }

    /// Returns when the writes are durable and can be read. It goes on to its end even if the caller leaves.
    pub async fn commit(mut self) -> Result<()> {
        if self.base.is_dry_run() {
            return Err(Error::internal("a dry run was about to commit"));
        }
        if self.is_empty() {
            return Ok(());
        }
        let commit = async move {
            let managed_log = &self.base.live_logs().managed;
            store_segments(&managed_log.source().log, &mut self.pending.segments).await?;
            let mut log = managed_log.lock().await;
            let outcome = self.commit_to(&mut log).await;
            // Even a commit that fails may have caught up with another writer's.
            managed_log.publish(&log);
            outcome
        };
        tokio::spawn(commit).await.map_err(Error::internal)?
    }

    async fn commit_to(&self, log: &mut Log) -> Result<()> {
        loop {
            self.check_can_follow(&log.state)?;
            let commit = self.commit_after(&log.state, self.base.clock().now())?;
            let has_won = log.commit(commit).await?;
            if has_won {
                return Ok(());
            }
        }
    }
}

fn document_name(table: &TableName) -> String {
    table.to_string().to_lowercase()
}

/// Hands out the coordinates of one commit's events. The commit's version stands where a binlog position would.
struct EventPositions {
    version: Sequence,
    used: u32,
}

impl EventPositions {
    fn take(&mut self, events: u32, time: Instant) -> Result<Span> {
        let first = Coordinate { file: 1, pos: self.version.0, row: self.used };
        let too_many = || ErrorKind::TooLarge.error("a transaction may change four billion rows");
        self.used = self.used.checked_add(events).ok_or_else(too_many)?;
        Ok(Span { last: Coordinate { row: self.used - 1, ..first }, ..managed_span(first, time) })
    }
}

/// The span of one event of a managed table, which counts as a streamed one.
pub(super) fn managed_span(coordinate: Coordinate, time: Instant) -> Span {
    Span::of_event(0, coordinate, time, None, true)
}

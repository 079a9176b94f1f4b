//! Writes that commit together or not at all.
//!
//! A transaction reads one version of every log, and takes no lock. It commits only if the documents that it relied on
//! are still as it found them. Each table has one for its definition and one for its rows, so of two transactions that
//! rewrite a table, or consume a stream, the first to commit wins.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use snapflight_core::access::Right;
use snapflight_core::ddl::{Action, Ddl, Definition};
use snapflight_core::generation::Span;
use snapflight_core::position::Coordinate;
use snapflight_core::{Error, ErrorKind, Instant, Result, TableName};

use super::objects::{Document, decode};
use crate::catalog::Catalog;
use crate::log::State;
use crate::log::format::{Commit, Segment};
use crate::read::Session;
use crate::request::to_json;

/// The last transaction that created or dropped a table, and the last that may have changed rows that were there.
#[derive(Serialize, Deserialize)]
struct Defined(i64);
#[derive(Serialize, Deserialize)]
struct Rewritten(i64);

impl Document for Defined {
    const KIND: &'static str = "definition of table";
}

impl Document for Rewritten {
    const KIND: &'static str = "content of table";
}

/// A clone is a savepoint.
#[derive(Clone)]
pub struct Transaction {
    base: Session,
    id: i64,
    began: Instant,
    /// Nothing in it has its place or its time yet.
    pending: Commit,
    /// Documents by kind and name.
    relied_on: BTreeSet<(&'static str, String)>,
    /// The base, with the pending rows and tables.
    view: Option<Session>,
}

impl Transaction {
    pub fn begin(base: Session) -> Result<Self> {
        base.scope().access.require(Right::Admin, "change anything")?;
        Self::open(base)
    }

    /// One that is to move a stream, and no more.
    pub fn consuming(base: Session, stream: &str) -> Result<Self> {
        let access = &base.scope().access;
        if !(access.consumes.has_name(stream) && access.sees_name(stream)) {
            access.require(Right::Admin, "commit a stream that its consumes does not name")?;
        }
        Self::open(base)
    }

    fn open(base: Session) -> Result<Self> {
        let (scope, engine) = (base.scope(), base.engine());
        engine.check_writer()?;
        scope.check_no_ceiling("change anything")?;
        if scope.pin.is_some() || scope.as_of.is_some() {
            return Err(ErrorKind::Denied.error("nothing can be changed under a pin or as_of; read the past with AT"));
        }
        let began = engine.clock().now();
        let (id, (pending, relied_on, view)) = (engine.managed.numbers(began, 1), Default::default());
        Ok(Self { base, id, began, pending, relied_on, view })
    }

    /// Later transactions have higher ones.
    pub fn id(&self) -> i64 {
        self.id
    }

    /// The logs as they were when it began.
    pub fn base(&self) -> &Session {
        &self.base
    }

    /// The same, with the rows and tables that it has written.
    pub fn view(&mut self) -> Result<Session> {
        if self.view.is_none() && !(self.pending.segments.is_empty() && self.pending.ddl.is_empty()) {
            let managed = self.base.managed();
            let rows = Commit { objects: Default::default(), ..self.positioned(&managed.state, self.began)? };
            let state = managed.state.after(&[rows]).ok_or_else(|| Error::internal("a write has an export"))?;
            let catalog = Arc::new(Catalog::new(Arc::clone(&managed.source), Arc::new(state)));
            self.view = Some(self.base.derived(|_, catalogs| {
                catalogs.pop();
                catalogs.push(catalog);
            }));
        }
        Ok(self.view.as_ref().unwrap_or(&self.base).clone())
    }

    pub fn is_empty(&self) -> bool {
        self.pending.segments.is_empty() && self.pending.objects.is_empty()
    }

    /// A document with this transaction's changes. The commit relies on it.
    pub fn get<T: Document>(&mut self, name: &str) -> Result<Option<T>> {
        self.relied_on.insert((T::KIND, name.to_owned()));
        self.peek(name)
    }

    /// The same, where a later change to it is of no account.
    pub fn peek<T: Document>(&self, name: &str) -> Result<Option<T>> {
        match self.pending.objects.get(T::KIND).and_then(|changed| changed.get(name)) {
            Some(object) => object.as_ref().map(|object| decode(name, object)).transpose(),
            None => self.base.object(name),
        }
    }

    pub fn put<T: Document>(&mut self, name: &str, object: &T) -> Result<()> {
        self.set::<T>(name, Some(to_json(object)?.into()));
        Ok(())
    }

    pub fn remove<T: Document>(&mut self, name: &str) {
        self.set::<T>(name, None);
    }

    /// Removes all whose names start with `prefix`.
    pub fn remove_all<T: Document>(&mut self, prefix: &str) {
        let pending =
            self.pending.objects.get(T::KIND).into_iter().flat_map(|changed| changed.keys()).map(|name| &**name);
        let names = self.base.object_names::<T>(prefix).chain(pending.filter(|name| name.starts_with(prefix)));
        names.map(str::to_owned).collect::<Vec<_>>().iter().for_each(|name| self.remove::<T>(name));
    }

    fn set<T: Document>(&mut self, name: &str, object: Option<crate::log::format::RawDocument>) {
        self.relied_on.insert((T::KIND, name.to_owned()));
        self.pending.objects.entry(T::KIND.to_owned()).or_default().insert(name.into(), object);
    }

    /// With a definition, makes an empty table. With none, drops it. Rows must be written after this.
    pub fn define(&mut self, table: &TableName, definition: Option<Definition>) -> Result<()> {
        let (action, (coordinate, time)) = (definition.map_or(Action::Drop, Action::Create), Default::default());
        self.pending.ddl.push(Arc::new(Ddl { table: table.clone(), coordinate, time, action }));
        self.view = None;
        self.put(&table.to_string().to_lowercase(), &Defined(self.id))
    }

    /// `rewrites` says that the events hang on which rows the table has.
    pub(super) fn add(&mut self, table: &TableName, segments: Vec<Segment>, rewrites: bool) -> Result<()> {
        let name = table.to_string().to_lowercase();
        self.get::<Defined>(&name)?;
        if segments.is_empty() {
            return Ok(());
        }
        self.pending.segments.extend(segments.into_iter().map(Arc::new));
        self.view = None;
        if rewrites { self.put(&name, &Rewritten(self.id)) } else { Ok(()) }
    }

    /// The commit that follows `state`. All of its events have one time, later than any before.
    fn positioned(&self, state: &State, now: Instant) -> Result<Commit> {
        let mut commit = self.pending.clone();
        if commit.segments.is_empty() && commit.ddl.is_empty() {
            return Ok(commit);
        }
        let (time, mut used) = (now.max(state.watermark.unwrap_or(Instant::MIN).plus(2)), 0_u32);
        let mut place = |events: u32, time: Instant| -> Result<Span> {
            let at = |row| Coordinate { file: 1, pos: state.sequence.next().0, row };
            let (first, too_many) =
                (at(used), || ErrorKind::TooLarge.error("a transaction may change four billion rows"));
            used = used.checked_add(events).ok_or_else(too_many)?;
            Ok(Span { last: at(used - 1), ..Span::of_event(0, first, time, None, true) })
        };
        for ddl in commit.ddl.iter_mut().map(Arc::make_mut) {
            // A table that is replaced ends just before the new one begins.
            let span = place(1, time.plus(-i64::from(ddl.action == Action::Drop)))?;
            (ddl.coordinate, ddl.time) = (span.first, span.earliest);
            commit.ddl_spans.push(span);
        }
        for segment in commit.segments.iter_mut().map(Arc::make_mut) {
            (segment.spans, segment.dated_by_span) = (vec![place(segment.rows, time)?], true);
        }
        Ok(Commit { watermark: Some(time), ..commit })
    }

    fn check(&self, state: &State) -> Result<()> {
        let engine = self.base.engine();
        // Cleanup may have taken its segments for those of a writer that crashed.
        if !self.pending.segments.is_empty()
            && engine.clock().now().0 - self.began.0 > engine.settings.ticket_lifetime.as_micros() as i64
        {
            return Err(ErrorKind::TooLarge.error("the transaction is older than ticket_lifetime, and was rolled back"));
        }
        for (kind, name) in &self.relied_on {
            let [then, now] = [&self.base.managed().state, state]
                .map(|state| state.raw_object(kind, name).map(|object| object.get()));
            if then != now {
                let name = name.replace('\0', " ");
                return Err(ErrorKind::Conflict.error(format!(
                    "another transaction changed the {kind} {name:?} first, so this one was rolled back; run it again"
                )));
            }
        }
        Ok(())
    }

    /// Returns when the writes are durable and can be read. It goes on to its end even if the caller leaves.
    pub async fn commit(self) -> Result<()> {
        if self.is_empty() {
            return Ok(());
        }
        let commit = async move {
            let engine = self.base.engine();
            let mut log = engine.managed.log.log.lock().await;
            let outcome = async {
                loop {
                    self.check(&log.state)?;
                    let commit = self.positioned(&log.state, engine.clock().now())?;
                    if log.commit(commit).await? {
                        return Ok(());
                    }
                }
            };
            let outcome = outcome.await;
            engine.managed.log.publish(&log);
            outcome
        };
        tokio::spawn(commit).await.map_err(Error::internal)?
    }
}

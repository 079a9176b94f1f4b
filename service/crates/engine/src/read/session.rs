//! One request's view: a fixed version of every log, under a scope. Every read starts from one, so none can avoid it.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use snapflight_core::error::quoted;
use snapflight_core::name::{same_name, unknown};
use snapflight_core::position::{ReadBound, Sequence};
use snapflight_core::{Error, ErrorKind, Instant, Result, TableName};

use super::scope::Scope;
use super::spellings::spellings;
use crate::catalog::{Candidate, Catalog, DEFAULT_DATABASE, Logs, NameMatch, TEMPORARY_DATABASE_PREFIX, Table};
use crate::index::versions::VersionStore;
use crate::log::Documents;
use crate::request::{Request, SessionOptions};
use crate::runtime::{Clock, Context, Statistics};
use crate::settings::Settings;

/// An error mentions at most this many of the inputs that cannot be used.
const PROBLEMS_IN_ERROR: usize = 3;

#[derive(Clone)]
struct View {
    settings: Arc<Settings>,
    logs: Arc<Logs>,
    versions: Arc<VersionStore>,
    context: Context,
    /// One catalog for each source, and last that of the managed tables.
    catalogs: Vec<Arc<Catalog>>,
    scope: Scope,
    /// Whether the caller has left it to the server where the reads end.
    is_open_ended: bool,
    /// Where the caller's temporary tables lie, if it has any.
    temporary_database: Option<String>,
    /// Whether the managed tables are as a script would leave them, in a version that the log does not have.
    is_dry_run: bool,
    /// For each source, the latest instant that was asked for beyond its watermark.
    awaited_instants: Arc<Mutex<BTreeMap<String, Instant>>>,
}

/// A table that a name may mean.
struct TableMatch {
    fit: NameMatch,
    table: Arc<Table>,
}

#[derive(Clone)]
pub struct Session(Arc<View>);

impl Session {
    pub(super) fn new(
        settings: Arc<Settings>,
        logs: Arc<Logs>,
        versions: Arc<VersionStore>,
        context: Context,
        catalogs: Vec<Arc<Catalog>>,
        scope: Scope,
    ) -> Self {
        Self(Arc::new(View {
            settings,
            logs,
            versions,
            context,
            catalogs,
            scope,
            is_open_ended: false,
            temporary_database: None,
            is_dry_run: false,
            awaited_instants: Arc::default(),
        }))
    }

    pub fn scope(&self) -> &Scope {
        &self.0.scope
    }

    pub fn clock(&self) -> &Clock {
        &self.0.settings.clock
    }

    pub fn statistics(&self) -> &Arc<Statistics> {
        &self.0.context.statistics
    }

    pub(crate) fn context(&self) -> &Context {
        &self.0.context
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.0.settings
    }

    /// The logs as they move on, for what must hold whatever version is read: erasures, masks and commits.
    pub(crate) fn live_logs(&self) -> &Logs {
        &self.0.logs
    }

    pub(crate) fn version_store(&self) -> &VersionStore {
        &self.0.versions
    }

    pub(crate) fn require_writer(&self) -> Result<()> {
        if self.0.settings.is_reader {
            return Err(ErrorKind::Denied.error("this server is a reader; send that to the writer"));
        }
        Ok(())
    }

    pub(super) fn with_scope(&self, scope: Scope) -> Self {
        Self(Arc::new(View { scope, ..View::clone(&self.0) }))
    }

    /// Gives the same view, with another database for bare names.
    pub fn in_database(&self, database: Option<&str>) -> Self {
        let mut view = View::clone(&self.0);
        view.scope.database = database.map(str::to_owned);
        Self(Arc::new(view))
    }

    /// Gives the same view, in which the tables of a hidden database come before any others of their names.
    pub fn with_temporary_database(&self, database: Option<String>) -> Self {
        Self(Arc::new(View { temporary_database: database, ..View::clone(&self.0) }))
    }

    pub fn temporary_database(&self) -> Option<&str> {
        self.0.temporary_database.as_deref()
    }

    /// Gives the same view for statements that are only planned. No transaction that begins in it can commit.
    pub fn for_dry_run(&self) -> Self {
        Self(Arc::new(View { is_dry_run: true, ..View::clone(&self.0) }))
    }

    pub fn is_dry_run(&self) -> bool {
        self.0.is_dry_run
    }

    /// Gives the same view for a read that names no instant to end at, and so shows all that has arrived.
    pub fn reading_latest(&self) -> Self {
        Self(Arc::new(View { is_open_ended: true, ..View::clone(&self.0) }))
    }

    /// Whether the reads end at the latest state, and not at an instant that the request or `as_of` names.
    pub(super) fn reads_latest(&self) -> bool {
        self.0.is_open_ended && self.scope().as_of.is_none()
    }

    /// Gives the same scope on the latest version of every log.
    pub fn renewed(&self) -> Self {
        Self(Arc::new(View { catalogs: self.0.logs.latest_catalogs(), ..View::clone(&self.0) }))
    }

    /// Gives the same view with other managed tables, such as those that an open transaction has written to.
    pub(crate) fn with_managed_catalog(&self, catalog: Arc<Catalog>) -> Self {
        let mut view = View::clone(&self.0);
        view.catalogs.pop();
        view.catalogs.push(catalog);
        Self(Arc::new(view))
    }

    pub(crate) fn catalog(&self, source: &str) -> Option<&Arc<Catalog>> {
        self.0.catalogs.iter().find(|catalog| catalog.source.settings.name == source)
    }

    pub(crate) fn managed_catalog(&self) -> &Arc<Catalog> {
        &self.0.catalogs[self.0.catalogs.len() - 1]
    }

    /// The definitions, offsets and runs that SQL has stored.
    pub fn documents(&self) -> Documents<'_> {
        Documents::of(&self.managed_catalog().state)
    }

    /// The version of each log, by source. The managed log is left out while it is empty.
    pub fn log_versions(&self) -> BTreeMap<String, Sequence> {
        let catalogs = self.0.catalogs.iter();
        let listed = catalogs.filter(|catalog| !catalog.source.is_managed || catalog.state.sequence.0 > 0);
        listed.map(|catalog| (catalog.source.settings.name.clone(), catalog.state.sequence)).collect()
    }

    /// Writes all that this session resolved into a request, which then gives the same rows whenever it is sent.
    pub fn pinned(&self, request: &Request) -> Request {
        let scope = self.scope();
        let options = SessionOptions {
            as_of: scope.as_of.map(|instant| instant.to_string()),
            ceiling: scope.ceiling_text(),
            pin: scope.pin.clone(),
            time_zone: scope.zone_name.clone(),
            database: scope.database.clone(),
            require_complete: scope.require_complete,
            statistics: request.options.statistics,
            log_versions: Some(self.log_versions()),
        };
        Request { operation: request.operation.clone().without_wait(), options }
    }

    /// Notes a read at `instant`, for [`Self::watermarks_reached`].
    pub(super) fn note_instant_read(&self, table: &Table, instant: Instant) {
        let has_arrived = table.source.is_managed || table.state.has_passed(instant);
        if has_arrived {
            return;
        }
        let mut awaited_instants = self.0.awaited_instants.lock();
        let awaited = awaited_instants.entry(table.source_name().to_owned()).or_insert(instant);
        *awaited = instant.max(*awaited);
    }

    /// Notes a refusal that the binlog up to `instant` may lift, as when the table has only just been created.
    pub fn note_refusal_at(&self, instant: Instant) {
        let followed = self.0.catalogs.iter().filter(|catalog| catalog.source.follows_binlog);
        for catalog in followed.filter(|catalog| !catalog.state.has_passed(instant)) {
            self.0.awaited_instants.lock().entry(catalog.source.settings.name.clone()).or_insert(instant);
        }
    }

    /// Waits until the watermarks have reached every instant that this session read beyond them. Returns whether there
    /// was any such instant, in which case a new session has more to show.
    pub async fn watermarks_reached(&self) -> bool {
        let awaited_instants = self.0.awaited_instants.lock().clone();
        for (source, instant) in &awaited_instants {
            if let Some(log) = self.0.logs.named(source) {
                let has_passed = |catalog: &Arc<Catalog>| {
                    let has_passed = catalog.state.has_passed(*instant);
                    if !has_passed {
                        catalog.source.usage.wanted.notify_one();
                    }
                    has_passed
                };
                log.subscribe().wait_for(has_passed).await.ok();
            }
        }
        !awaited_instants.is_empty()
    }

    fn is_visible(&self, table: &Table) -> bool {
        let scope = self.scope();
        if !scope.access.sees_table(table.source_name(), &table.name) {
            return false;
        }
        if table.source.is_managed {
            let database = &table.name.database;
            let is_of_another_session = database.starts_with(TEMPORARY_DATABASE_PREFIX)
                && database.split('.').next() != self.temporary_database();
            return !is_of_another_session && table.timeline.base_at(scope.ceiling).is_some();
        }
        !scope.has_ceiling() || table.first_sign() <= scope.ceiling
    }

    /// The tables of which anything was known by the ceiling.
    pub fn tables(&self) -> Vec<Arc<Table>> {
        self.0.catalogs.iter().flat_map(|catalog| catalog.tables()).filter(|table| self.is_visible(table)).collect()
    }

    /// The tables that can be read at the session's instant.
    pub fn tables_now(&self) -> Vec<Arc<Table>> {
        self.tables().into_iter().filter(|table| self.choose_base(table, self.now(table).into()).is_ok()).collect()
    }

    /// Finds the tables with these names, or all tables for a lone `*`.
    pub fn tables_named(&self, names: &[String]) -> Result<Vec<Arc<Table>>> {
        if names == ["*"] {
            return Ok(self.tables());
        }
        names.iter().map(|name| self.table(name)).collect()
    }

    /// Finds `source.db.table`, `db.table` or a bare table name, in any letter case. An exact match wins.
    pub fn table(&self, typed: &str) -> Result<Arc<Table>> {
        let database = self.scope().database.as_deref();
        for spelling in spellings(typed, database, self.temporary_database()) {
            match &self.best_matches(&spelling)[..] {
                [] => {}
                [only] => return Ok(Arc::clone(&only.table)),
                several => {
                    let labels: Vec<&str> = several.iter().map(|found| found.table.label.as_str()).collect();
                    let choices = labels.join(" or ");
                    return Err(Error::invalid(format!("{} may be {choices}; write it exactly", quoted(typed))));
                }
            }
        }
        let tables = self.tables();
        let labels = tables.iter().map(|table| table.label.as_str());
        Err(self.with_problems(unknown(ErrorKind::NotFound, "table", typed, labels)))
    }

    fn best_matches(&self, spelling: &str) -> Vec<TableMatch> {
        let mut matches = Vec::new();
        for catalog in self.0.catalogs.iter().filter(|catalog| !catalog.state.tables.is_empty()) {
            for candidate in catalog.candidates(spelling) {
                if self.may_mean(catalog, &candidate)
                    && let Some(table) = catalog.table(candidate.name)
                    && self.is_visible(&table)
                {
                    matches.push(TableMatch { fit: candidate.fit, table });
                }
            }
        }
        let best_fit = matches.iter().map(|found| found.fit).min();
        matches.retain(|found| Some(found.fit) == best_fit);
        matches.dedup_by(|a, b| Arc::ptr_eq(&a.table, &b.table));
        matches
    }

    /// A bare name means a managed table only in the database where a write with that name would go.
    fn may_mean(&self, catalog: &Catalog, candidate: &Candidate<'_>) -> bool {
        if !catalog.source.is_managed || candidate.fit.is_qualified() {
            return true;
        }
        self.scope().database.is_none() && same_name(&candidate.name.database, DEFAULT_DATABASE)
    }

    /// Whether any source has a table of this name now, even one that the caller may not see.
    pub fn is_source_table(&self, name: &TableName) -> bool {
        let name = name.to_string();
        let mut catalogs = self.0.logs.sources.iter().map(|log| log.catalog());
        catalogs.any(|catalog| catalog.candidates(&name).iter().any(|candidate| candidate.fit.is_qualified()))
    }

    /// Finds a managed table that has not been dropped, by its full name in any letter case.
    pub fn managed_table(&self, name: &TableName) -> Option<Arc<Table>> {
        let catalog = self.managed_catalog();
        let candidates = catalog.candidates(&name.to_string()).into_iter();
        candidates
            .filter(|candidate| candidate.fit.is_qualified())
            .filter_map(|candidate| catalog.table(candidate.name))
            .find(|table| table.timeline.base_at(Instant::MAX).is_some())
    }

    /// What is wrong with the inputs that cannot be used yet. A caller under a ceiling or with restricted access is
    /// told nothing, as those inputs may lie in its future or outside its rights.
    pub fn problems(&self) -> Vec<String> {
        if self.scope().has_ceiling() || self.scope().access.is_restricted() {
            return Vec::new();
        }
        self.0.logs.problems()
    }

    /// Adds the unusable inputs that may explain an error to its message.
    fn with_problems(&self, mut error: Error) -> Error {
        for problem in self.problems().iter().take(PROBLEMS_IN_ERROR) {
            error = error.kind.error(format!("{error}. Note that {problem}"));
        }
        error
    }

    /// The instant of a read that names none.
    pub fn now(&self, table: &Table) -> Instant {
        self.scope().as_of.unwrap_or_else(|| self.latest(table))
    }

    /// Where a read stops that names no instant.
    pub fn present(&self, table: &Table) -> ReadBound {
        self.scope().frozen_present().map_or_else(|| self.now(table).into(), |frozen| frozen.before)
    }

    /// The instant of the table's latest state that the caller may see.
    pub(super) fn latest(&self, table: &Table) -> Instant {
        table.latest().min(self.scope().ceiling)
    }

    /// The table's watermark, as far as the caller may learn of it.
    pub(super) fn watermark(&self, table: &Table) -> Option<Instant> {
        let watermark = table.watermark().filter(|watermark| *watermark != Instant::MIN)?;
        Some(watermark.min(self.scope().ceiling))
    }

    /// Gives the index of the base that serves `bound`, or says why none may or can.
    pub(super) fn choose_base(&self, table: &Table, bound: ReadBound) -> Result<usize> {
        self.scope().check_bound(bound)?;
        table.choose_base(bound, self.scope().ceiling.max(bound.at)).map_err(|refusal| self.with_problems(refusal))
    }
}

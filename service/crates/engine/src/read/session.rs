//! One request's view: a fixed version of every log, under a ceiling. Every read starts here, so none can avoid it.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::tz::TimeZone;
use snapflight_core::access::{Access, Right};
use snapflight_core::error::quoted;
use snapflight_core::name::{same_name, unknown};
use snapflight_core::position::Sequence;
use snapflight_core::{Error, ErrorKind, Instant, Result, TableName};

use super::AuditRecord;
use crate::catalog::{Catalog, NameMatch};
use crate::context::Context;
use crate::managed::DEFAULT_DATABASE;
use crate::request::Request;
use crate::table::Table;
use crate::{Engine, Statistics};

#[derive(Clone, Debug)]
pub struct Scope {
    /// Nothing later can be read or learned of. [`Instant::MAX`] is no ceiling.
    pub ceiling: Instant,
    /// Whether the caller is confined by more than the server's own ceiling.
    pub has_own_ceiling: bool,
    /// The instant of a read that names none.
    pub as_of: Option<Instant>,
    pub zone: TimeZone,
    /// The zone as the caller named it, if it did.
    pub zone_name: Option<String>,
    pub database: Option<String>,
    pub require_complete: bool,
    pub pin: Option<String>,
    pub access: Arc<Access>,
    pub audit: Option<Arc<AuditRecord>>,
}

impl Scope {
    pub fn has_ceiling(&self) -> bool {
        self.ceiling != Instant::MAX
    }

    pub fn check(&self, instant: Instant) -> Result<()> {
        if instant > self.ceiling {
            let ceiling = self.ceiling;
            return Err(
                ErrorKind::Denied.error(format!("{instant} is after the ceiling; ask for {ceiling} or earlier"))
            );
        }
        Ok(())
    }

    pub fn check_no_ceiling(&self, action: &str) -> Result<()> {
        if self.has_ceiling() {
            Err(ErrorKind::Denied.error(format!("a caller under a ceiling cannot {action}")))
        } else {
            Ok(())
        }
    }

    /// For what concerns the whole server, as it is now.
    pub fn require_admin(&self, action: &str) -> Result<()> {
        self.access.require(Right::Admin, action).and_then(|()| self.check_no_ceiling(action))
    }

    pub(crate) fn check_unconfined(&self, action: &str) -> Result<()> {
        if self.has_own_ceiling { self.check_no_ceiling(action) } else { Ok(()) }
    }
}

struct Inner {
    engine: Arc<Engine>,
    context: Context,
    /// The last is that of the managed tables.
    catalogs: Vec<Arc<Catalog>>,
    scope: Scope,
    /// By source: the latest instant that was asked for beyond its watermark.
    needs: Arc<parking_lot::Mutex<BTreeMap<String, Instant>>>,
}

#[derive(Clone)]
pub struct Session(Arc<Inner>);

impl Session {
    pub(crate) fn new(engine: Arc<Engine>, context: Context, catalogs: Vec<Arc<Catalog>>, scope: Scope) -> Self {
        Self(Arc::new(Inner { engine, context, catalogs, scope, needs: Default::default() }))
    }

    pub fn scope(&self) -> &Scope {
        &self.0.scope
    }

    pub(crate) fn context(&self) -> &Context {
        &self.0.context
    }

    pub fn statistics(&self) -> &Arc<Statistics> {
        &self.0.context.statistics
    }

    /// The same view with other limits or defaults.
    pub(crate) fn derived(&self, change: impl FnOnce(&mut Scope, &mut Vec<Arc<Catalog>>)) -> Self {
        let (mut scope, mut catalogs) = (self.0.scope.clone(), self.0.catalogs.clone());
        change(&mut scope, &mut catalogs);
        let (engine, context, needs) = (Arc::clone(&self.0.engine), self.0.context.clone(), Arc::clone(&self.0.needs));
        Self(Arc::new(Inner { engine, context, catalogs, scope, needs }))
    }

    /// The same view, with another database for bare names.
    pub fn in_database(&self, database: Option<&str>) -> Self {
        self.derived(|scope, _| scope.database = database.map(str::to_owned))
    }

    /// The same limits and defaults, on the latest version of every log.
    pub fn renewed(&self) -> Self {
        self.derived(|_, catalogs| *catalogs = self.0.engine.logs().map(|log| log.catalog()).collect())
    }

    pub(crate) fn catalog(&self, source: &str) -> Option<&Arc<Catalog>> {
        self.0.catalogs.iter().find(|catalog| catalog.source.settings.name == source)
    }

    pub(crate) fn managed(&self) -> &Arc<Catalog> {
        &self.0.catalogs[self.0.catalogs.len() - 1]
    }

    /// The managed log is left out while it is empty.
    pub fn log_versions(&self) -> BTreeMap<String, Sequence> {
        let is_listed = |catalog: &&Arc<Catalog>| !catalog.source.is_managed || catalog.state.sequence.0 > 0;
        self.0
            .catalogs
            .iter()
            .filter(is_listed)
            .map(|catalog| (catalog.source.settings.name.clone(), catalog.state.sequence))
            .collect()
    }

    /// The request with all that this session resolved written into it. It gives the same rows whenever it is sent.
    pub fn pinned(&self, request: &Request) -> Request {
        let scope = self.scope();
        Request {
            log_versions: Some(self.log_versions()),
            ceiling: scope.has_ceiling().then(|| scope.ceiling.to_string()),
            as_of: scope.as_of.map(|instant| instant.to_string()),
            pin: scope.pin.clone(),
            time_zone: scope.zone_name.clone(),
            database: scope.database.clone(),
            require_complete: scope.require_complete.then_some(true),
            wait: None,
            ..request.clone()
        }
    }

    pub(crate) fn note_need(&self, table: &Table, instant: Instant) {
        if table.state.watermark < Some(instant) && !table.source.is_managed {
            let mut needs = self.0.needs.lock();
            let need = needs.entry(table.source_name().to_owned()).or_insert(instant);
            *need = instant.max(*need);
        }
    }

    /// Waits until the watermarks have reached all that this session asked for beyond them, and says whether there was
    /// any such thing. A new session then has more.
    pub async fn watermarks_reached(&self) -> bool {
        let needs = self.0.needs.lock().clone();
        for source in &self.0.engine.sources {
            if let Some(need) = needs.get(&source.catalog().source.settings.name) {
                source.published.subscribe().wait_for(|catalog| catalog.state.watermark >= Some(*need)).await.ok();
            }
        }
        !needs.is_empty()
    }

    pub fn engine(&self) -> &Arc<Engine> {
        &self.0.engine
    }

    fn is_visible(&self, table: &Table) -> bool {
        let ceiling = self.scope().ceiling;
        match table.source.is_managed {
            _ if !self.scope().access.sees_table(table.source_name(), &table.name) => false,
            true => table.timeline.base_at(ceiling).is_some(),
            false => !self.scope().has_ceiling() || table.first_sign() <= ceiling,
        }
    }

    /// The tables of which anything was known by the ceiling.
    pub fn tables(&self) -> Vec<Arc<Table>> {
        self.0.catalogs.iter().flat_map(|catalog| catalog.tables()).filter(|table| self.is_visible(table)).collect()
    }

    /// The tables that can be read at the session's instant.
    pub fn tables_now(&self) -> Vec<Arc<Table>> {
        self.tables().into_iter().filter(|table| self.base(table, self.now(table).into()).is_ok()).collect()
    }

    /// Finds `source.db.table`, `db.table` or a bare table name, in any letter case. An exact match wins.
    pub fn table(&self, typed: &str) -> Result<Arc<Table>> {
        let in_database = self.scope().database.as_ref().map(|database| format!("{database}.{typed}"));
        for spelling in in_database.iter().map(String::as_str).chain([typed]) {
            let mut found = Vec::new();
            for catalog in &self.0.catalogs {
                if catalog.state.tables.is_empty() {
                    continue;
                }
                // A bare name must not mean one managed table to a read, and another to a write.
                let is_meant = |(fit, name): &(NameMatch, &TableName)| {
                    let is_default = self.scope().database.is_none() && same_name(&name.database, DEFAULT_DATABASE);
                    !catalog.source.is_managed || *fit <= NameMatch::OtherCase || is_default
                };
                let tables = catalog
                    .candidates(spelling)
                    .into_iter()
                    .filter(is_meant)
                    .filter_map(|(fit, name)| Some((fit, catalog.table(name)?)));
                found.extend(tables.filter(|(_, table)| self.is_visible(table)));
            }
            let best = found.iter().map(|(fit, _)| *fit).min();
            found.retain(|(fit, _)| Some(*fit) == best);
            found.dedup_by(|(_, a), (_, b)| Arc::ptr_eq(a, b));
            match &found[..] {
                [] => {}
                [(_, only)] => return Ok(Arc::clone(only)),
                several => {
                    let labels: Vec<&str> = several.iter().map(|(_, table)| table.label.as_str()).collect();
                    return Err(Error::invalid(format!(
                        "{} may be {}; write it exactly",
                        quoted(typed),
                        labels.join(" or ")
                    )));
                }
            }
        }
        let tables = self.tables();
        Err(self.with_problems(unknown(
            ErrorKind::NotFound,
            "table",
            typed,
            tables.iter().map(|table| table.label.as_str()),
        )))
    }

    /// What is wrong with inputs that are not used yet. They lie in a ceiling's future for all that anyone knows.
    pub fn problems(&self) -> Vec<String> {
        if self.scope().has_ceiling() || self.scope().access.is_restricted() {
            Vec::new()
        } else {
            self.0.engine.problems()
        }
    }

    /// Adds the unusable inputs that may explain an error.
    pub(crate) fn with_problems(&self, error: Error) -> Error {
        self.problems()
            .iter()
            .take(3)
            .fold(error, |error, problem| error.kind.error(format!("{error}. Note that {problem}")))
    }

    /// The instant of a read that names none.
    pub fn now(&self, table: &Table) -> Instant {
        self.scope().as_of.unwrap_or_else(|| table.latest().min(self.scope().ceiling))
    }
}

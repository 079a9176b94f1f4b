//! The running engine: its sources' logs, kept up to date, and the sessions that read them.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use snapflight_core::access::Right;
use snapflight_core::column_type::ColumnType;
use snapflight_core::error::quoted;
use snapflight_core::instant::parse_zone;
use snapflight_core::{Error, ErrorKind, Instant, Result};

use crate::Clock;
use crate::catalog::Source;
use crate::context::{Context, Resources};
use crate::followed::SourceLog;
use crate::hot::HotTier;
use crate::log::Log;
use crate::managed::Managed;
use crate::pins::{self, Pin, Pins};
use crate::read::{Scope, Session};
use crate::request::{Headers, Request};
use crate::settings::{Settings, SourceSettings};
use crate::storage::{DiskCache, Folder};

/// How many bytes of change files a sync has to read, and has read.
#[derive(Clone, Debug, Default)]
pub struct Progress(Arc<[AtomicU64; 2]>);

impl Progress {
    pub(crate) fn expect(&self, bytes: u64) {
        self.0[1].fetch_add(bytes, Ordering::Relaxed);
    }

    pub(crate) fn advance(&self, bytes: u64) {
        self.0[0].fetch_add(bytes, Ordering::Relaxed);
    }

    pub fn done_and_total(&self) -> (u64, u64) {
        (self.0[0].load(Ordering::Relaxed), self.0[1].load(Ordering::Relaxed))
    }
}

pub struct Engine {
    pub(crate) settings: Settings,
    pub(crate) resources: Arc<Resources>,
    pub(crate) hot: HotTier,
    pub(crate) sources: Vec<Arc<SourceLog>>,
    pub(crate) managed: Managed,
    pub(crate) state: Folder,
    pins: Pins,
}

fn check_source(source: &SourceSettings) -> Result<()> {
    let name = quoted(&source.name);
    if !pins::is_plain(&source.name) || source.name.contains('.') {
        return Err(Error::invalid(format!(
            "{name} cannot name a source; use letters, digits, hyphens and underscores"
        )));
    }
    if source.exports.is_none() && source.changes.is_none() && !source.push && !source.streamed {
        return Err(Error::invalid(format!(
            "source {name} has no input; give --exports, --changes, --kafka-brokers or --push"
        )));
    }
    if let Some((column, text)) =
        source.column_types.iter().find(|(_, text)| ColumnType::of_declaration(text).is_none())
    {
        return Err(Error::invalid(format!(
            "{} for {column} is not a MySQL type, such as decimal(12,2)",
            quoted(text)
        )));
    }
    let repeats = |key: &[String]| key.iter().map(|name| name.to_lowercase()).collect::<HashSet<_>>().len() < key.len();
    match source.primary_keys.iter().find(|(_, key)| key.is_empty() || repeats(key)) {
        Some((table, _)) => {
            Err(Error::invalid(format!("the primary key of {table} must name each of its columns once")))
        }
        None => Ok(()),
    }
}

impl Engine {
    /// Opens what the state folder holds. [`Self::sync`] then reads what is new.
    pub async fn open(settings: Settings) -> Result<Arc<Self>> {
        settings.sources.iter().try_for_each(check_source)?;
        let mut names = HashSet::new();
        if let Some(source) = settings.sources.iter().find(|source| !names.insert(source.name.to_lowercase())) {
            return Err(Error::invalid(format!("two sources are named {:?}; give each its own name", source.name)));
        }
        let input = |url: &Option<String>| url.as_deref().map(|url| Folder::open(url, false)).transpose();
        let inputs = settings.sources.iter().map(|source| Ok((input(&source.exports)?, input(&source.changes)?)));
        let inputs: Vec<_> = inputs.collect::<Result<_>>()?;
        let state = match &settings.state_store {
            Some(store) => Folder::of_store(Arc::clone(store), &settings.state),
            None => Folder::open(&settings.state, true)?,
        };
        let mut sources = Vec::new();
        for (source, (exports, changes)) in settings.sources.iter().zip(inputs) {
            if let Some(changes) =
                changes.as_ref().filter(|changes| (state.url() + "/").starts_with(&(changes.url() + "/")))
            {
                return Err(Error::invalid(format!(
                    "--state lies within the changes folder {}; move it out",
                    changes.url()
                )));
            }
            let log = Log::open(state.child(&format!("sources/{}", source.name))?).await?;
            let one_of_many = settings.sources.len() > 1;
            let source = Source {
                settings: source.clone(),
                exports,
                changes,
                log: log.folder().clone(),
                one_of_many,
                is_managed: false,
            };
            sources.push(Arc::new(SourceLog::new(source, log)));
        }
        let disk = settings.disk_cache.as_ref().map(|(folder, budget)| DiskCache::open(folder, *budget)).transpose()?;
        let scratch = match &settings.disk_cache {
            Some((folder, _)) => folder.clone(),
            None if state.is_local() && cfg!(unix) => state.url().into(),
            None => std::env::temp_dir(),
        };
        let resources = Arc::new(Resources::new(settings.memory, disk, scratch)?);
        let (hot, pins) = (HotTier::open(state.clone(), settings.hot.clone()).await?, Pins(state.child("pins")?));
        let managed = Managed::open(&state, &settings, &sources).await?;
        Ok(Arc::new(Self { settings, resources, hot, sources, managed, state, pins }))
    }

    /// The sources' logs, and last that of the managed tables.
    pub(crate) fn logs(&self) -> impl Iterator<Item = &Arc<SourceLog>> {
        self.sources.iter().chain([&self.managed.log])
    }

    pub fn clock(&self) -> &Clock {
        &self.settings.clock
    }

    /// Ends when any log has a commit that it did not have at this call.
    pub fn next_commit(&self) -> impl Future<Output = ()> + Send + use<> {
        let mut logs: Vec<_> = self.logs().map(|log| log.published.subscribe()).collect();
        async move {
            futures::future::select_all(logs.iter_mut().map(|log| Box::pin(log.changed()))).await.0.ok();
        }
    }

    pub(crate) fn check_writer(&self) -> Result<()> {
        match self.settings.is_reader {
            true => Err(ErrorKind::Denied.error("this server is a reader; send that to the writer")),
            false => Ok(()),
        }
    }

    /// Reads the change files and exports that have appeared. A source that fails does not hold up the others.
    /// A reader only takes up the writer's commits.
    pub async fn sync(&self, progress: &Progress) -> Result<()> {
        if self.settings.is_reader {
            return futures::future::join_all(self.logs().map(|log| log.catch_up())).await.into_iter().collect();
        }
        let context = Context::new(&self.resources);
        let outcomes = futures::future::join_all(self.logs().map(|source| source.sync(&context, progress, &[]))).await;
        outcomes.into_iter().collect()
    }

    /// Joins small segments, writes checkpoints, deletes what no version in use needs, and blanks what was erased.
    pub async fn upkeep(&self) -> Result<()> {
        for log in self.logs() {
            log.tidy(&Context::new(&self.resources)).await?;
            let name = log.catalog().source.settings.name.clone();
            let held = async {
                let pins = self.pins.list().await?;
                let pinned = pins.iter().filter_map(|pin| pin.log_versions.get(&name).copied());
                Ok(pinned.chain(self.held_by_streams(&name)?).collect())
            };
            log.clean(self.settings.ticket_lifetime, held).await?;
        }
        self.purge().await
    }

    /// What is wrong with the inputs that cannot be used yet.
    pub fn problems(&self) -> Vec<String> {
        self.sources.iter().flat_map(|source| source.problems.lock().clone()).collect()
    }

    /// Fixes the log versions and the limits under which a request is answered.
    pub async fn session(self: &Arc<Self>, request: &Request, headers: &Headers) -> Result<Session> {
        headers.access.require(Right::Read, "read")?;
        self.any_session(request, headers).await
    }

    /// For [`Self::push`] alone.
    pub async fn pushing_session(self: &Arc<Self>, headers: &Headers) -> Result<Session> {
        headers.access.require(Right::Ingest, "push events")?;
        self.any_session(&Request::default(), headers).await
    }

    async fn any_session(self: &Arc<Self>, request: &Request, headers: &Headers) -> Result<Session> {
        let context = Context { is_background: headers.is_background, ..Context::new(&self.resources) };
        let zone_of =
            |text: Option<&String>| text.map_or_else(|| Ok(self.settings.time_zone.clone()), |text| parse_zone(text));
        let zone_name = request.time_zone.as_ref().or(headers.time_zone.as_ref());
        let zone = zone_of(zone_name)?;
        if headers.pin.is_some() && request.pin.is_some() && headers.pin != request.pin {
            return Err(ErrorKind::Denied.error("the connection is under another pin; remove the request's"));
        }
        let pin = match headers.pin.as_ref().or(request.pin.as_ref()) {
            Some(name) => Some(self.pins.get(name, !headers.access.is_restricted()).await?),
            None => None,
        };
        // No zone that a caller can choose may move a ceiling that was set for it.
        let set_for_it = headers.ceilings.iter().map(|text| Instant::parse(text, &self.settings.time_zone));
        let ceilings = set_for_it.chain(request.ceiling.iter().map(|text| Instant::parse(text, &zone)));
        let ceilings = ceilings.collect::<Result<Vec<_>>>().map_err(|error| error.within("ceiling"))?;
        let own_ceiling =
            ceilings.into_iter().chain(pin.as_ref().and_then(|pin| pin.ceiling)).chain(headers.access.ceiling).min();

        let versions = pin.as_ref().map(|pin| &pin.log_versions).or(request.log_versions.as_ref());
        let mut catalogs = Vec::new();
        for source in self.logs() {
            let current = source.catalog();
            catalogs.push(match versions {
                Some(versions) => {
                    source
                        .at(&context, versions.get(&current.source.settings.name).copied().unwrap_or_default())
                        .await?
                }
                None => current,
            });
        }
        let as_of = request.as_of.as_ref().or(headers.as_of.as_ref()).map(|text| Instant::parse(text, &zone));
        let scope = Scope {
            ceiling: own_ceiling.into_iter().chain(self.settings.ceiling).min().unwrap_or(Instant::MAX),
            has_own_ceiling: own_ceiling.is_some(),
            as_of: as_of.transpose().map_err(|error| error.within("as_of"))?,
            zone,
            zone_name: zone_name.cloned(),
            database: request.database.clone().or_else(|| headers.database.clone()),
            require_complete: pin.is_some() || headers.require_complete || request.require_complete == Some(true),
            pin: pin.map(|pin| pin.name),
            access: Arc::clone(&headers.access),
            audit: headers.audit.clone(),
        };
        if request.statistics == Some(true) {
            // They count the versions of rows that were passed over, later ones included.
            scope.check_no_ceiling("see statistics")?;
            scope.access.require_unfiltered("see statistics")?;
        }
        Ok(Session::new(Arc::clone(self), context, catalogs, scope))
    }

    /// Stores the session's log versions and ceiling under `name`.
    pub async fn create_pin(&self, session: &Session, name: &str) -> Result<Pin> {
        let ceiling = Some(session.scope().ceiling).filter(|_| session.scope().has_own_ceiling);
        let log_versions: BTreeMap<_, _> = session.log_versions();
        let pin = Pin { name: name.to_owned(), log_versions, ceiling, created: Instant::floor(jiff::Timestamp::now()) };
        self.pins.create(&pin).await.map(|()| pin)
    }

    pub async fn list_pins(&self, session: &Session) -> Result<Vec<Pin>> {
        session.scope().access.require(Right::Admin, "list pins")?;
        session.scope().check_unconfined("list pins")?;
        self.pins.list().await
    }

    pub async fn drop_pin(&self, session: &Session, name: &str) -> Result<()> {
        session.scope().access.require(Right::Admin, "drop a pin")?;
        session.scope().check_unconfined("drop a pin")?;
        self.pins.remove(name).await
    }
}

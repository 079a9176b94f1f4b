//! The engine's entry points. Each hands its work to the layer that owns it.

use std::sync::Arc;

use futures::future::{BoxFuture, join_all};
use futures::{FutureExt, TryFutureExt};
use snapflight_core::access::Right;
use snapflight_core::{Error, Result};

use super::health::{self, EngineMetrics, KnownColumn};
use super::startup::{InputFolders, open_logs, open_resources, open_state_folder};
use crate::catalog::Logs;
use crate::index::versions::VersionStore;
use crate::intake::Intake;
use crate::log::Pins;
use crate::maintenance::{self, HotTier, PinRegistry, Purger, Verifier};
use crate::managed::Stages;
use crate::read::{self, Answer, Receipt, Session, SessionOpener, system_tables};
use crate::request::{Headers, Operation, SessionOptions};
use crate::runtime::{Clock, Context, Progress, Resources};
use crate::settings::Settings;

pub struct Engine {
    settings: Arc<Settings>,
    resources: Arc<Resources>,
    logs: Arc<Logs>,
    sessions: Arc<SessionOpener>,
    intake: Intake,
    stages: Stages,
    pins: PinRegistry,
    hot_tier: HotTier,
    purger: Purger,
    verifier: Verifier,
}

impl Engine {
    /// Opens what the state folder holds. [`Self::sync`] then reads what is new.
    pub fn open(settings: Settings) -> BoxFuture<'static, Result<Arc<Self>>> {
        Self::new(Arc::new(settings)).map_ok(Arc::new).boxed()
    }

    async fn new(settings: Arc<Settings>) -> Result<Self> {
        settings.validate()?;
        // The inputs are opened first, so that a mistyped path leaves no state folder behind.
        let inputs = settings.sources.iter().map(InputFolders::open).collect::<Result<_>>()?;
        let state = open_state_folder(&settings)?;
        let logs = Arc::new(open_logs(&settings, &state, inputs).await?);
        let resources = Arc::new(open_resources(&settings, &state)?);
        let stored_pins = Arc::new(Pins::new(state.child("pins")?));
        let versions = Arc::new(VersionStore::new(settings.is_reader));
        let sessions = Arc::new(SessionOpener {
            settings: Arc::clone(&settings),
            resources: Arc::clone(&resources),
            logs: Arc::clone(&logs),
            pins: Arc::clone(&stored_pins),
            versions: Arc::clone(&versions),
        });
        Ok(Self {
            intake: Intake::open(Arc::clone(&logs), Arc::clone(&resources), settings.is_reader)?,
            stages: Stages::open(&settings.stage_locations, &state, &logs)?,
            pins: PinRegistry::new(stored_pins),
            hot_tier: HotTier::open(state.clone(), Arc::clone(&sessions)).await?,
            purger: Purger::new(state, Arc::clone(&logs), versions),
            verifier: Verifier::default(),
            settings,
            resources,
            logs,
            sessions,
        })
    }

    pub fn clock(&self) -> &Clock {
        &self.settings.clock
    }

    pub fn intake(&self) -> &Intake {
        &self.intake
    }

    pub fn stages(&self) -> &Stages {
        &self.stages
    }

    pub fn pins(&self) -> &PinRegistry {
        &self.pins
    }

    pub fn hot_tier(&self) -> &HotTier {
        &self.hot_tier
    }

    /// Ends when any log has a commit that it did not have at this call.
    pub fn next_commit(&self) -> impl Future<Output = ()> + Send + use<> {
        self.logs.next_commit()
    }

    /// Fixes the log versions and the limits under which a request is answered.
    pub async fn session(&self, options: &SessionOptions, headers: &Headers) -> Result<Session> {
        headers.access.require(Right::Read, "read")?;
        self.sessions.open(options, headers).await
    }

    /// Opens a session for [`Intake::push`] alone, which needs no right to read.
    pub async fn pushing_session(&self, headers: &Headers) -> Result<Session> {
        headers.access.require(Right::Ingest, "push events")?;
        self.sessions.open(&SessionOptions::default(), headers).await
    }

    /// Answers any operation but SQL and streams, which the SQL crate answers, and lookups, which need their probes.
    pub fn answer<'a>(&'a self, session: &'a Session, operation: &'a Operation) -> BoxFuture<'a, Result<Answer>> {
        match operation {
            Operation::Snapshot(request) => read::answer_snapshots(session, request).boxed(),
            Operation::Changes(request) => read::answer_changes(session, request).boxed(),
            Operation::History(request) => read::answer_history(session, request).boxed(),
            Operation::Definition(request) => system_tables::definitions(session, request).boxed(),
            Operation::Transactions(request) => system_tables::transactions(session, request).boxed(),
            _ => self.answer_listing(session, operation).boxed(),
        }
    }

    async fn answer_listing(&self, session: &Session, operation: &Operation) -> Result<Answer> {
        let (batch, limit) = match operation {
            Operation::Tables(_) => (system_tables::tables(session)?, None),
            Operation::Describe(request) => (system_tables::describe(session, request).await?, None),
            Operation::Coverage(request) => (system_tables::coverage(session, request)?, None),
            Operation::Check(request) => (system_tables::check(session, request).await?, None),
            Operation::Verify(request) => (system_tables::verify(session, request).await?, None),
            Operation::Ingested(request) => (system_tables::ingested(session).await?, request.limit),
            Operation::Rejects(request) => (system_tables::rejects(session)?, request.limit),
            Operation::Erasures(request) => (maintenance::list_erasures(session, &self.purger).await?, request.limit),
            Operation::Lookup(_) => {
                return Err(Error::invalid("a lookup takes a stream of keys; send it with DoExchange"));
            }
            _ => return Err(Error::internal("the engine was asked for what the SQL crate answers")),
        };
        Ok(Answer::of_batch(batch, Receipt::new(session)).limited(limit))
    }

    /// Reads the change files and exports that have appeared. A reader only takes up the writer's commits.
    pub fn sync<'a>(&'a self, progress: &'a Progress) -> BoxFuture<'a, Result<()>> {
        Box::pin(async {
            let context = Context::new(&self.resources);
            for log in &self.logs.sources {
                log.source().usage.export_parts.look_again(&context).await;
            }
            if self.settings.is_reader {
                return join_all(self.logs.all().map(|log| log.catch_up())).await.into_iter().collect();
            }
            let mut outcome = self.intake.poll(progress).await;
            for log in &self.logs.sources {
                outcome = outcome.and(maintenance::date_outages(&context, log).await);
            }
            outcome
        })
    }

    /// Joins small segments, writes checkpoints, deletes what no version in use needs, and blanks what was erased.
    pub fn maintain(&self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async {
            let context = Context::new(&self.resources);
            let maintained = maintenance::maintain_logs(&context, &self.sessions).await;
            // An erasure is purged even if some log cannot be maintained.
            self.purger.purge(&Context::background(&self.resources)).await?;
            maintained
        })
    }

    /// Does one round of comparing exports with what the changes before them lead to, and of building the version
    /// store. It is meant to be called at each poll, beside it, and costs next to nothing when there is no work.
    pub fn verify_new_exports(&self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async {
            let mut outcome = Ok(());
            for log in self.logs.sources.iter().filter(|log| log.source().usage.verifies) {
                outcome = outcome.and(self.verifier.run(&self.sessions, log).await);
            }
            outcome
        })
    }

    /// What is wrong with the inputs that cannot be used yet.
    pub fn problems(&self) -> Vec<String> {
        self.logs.problems()
    }

    pub fn metrics(&self) -> EngineMetrics {
        EngineMetrics::gather(&self.resources, &self.logs)
    }

    /// Whether a read has been waiting a while for memory that others hold.
    pub fn is_short_of_memory(&self) -> bool {
        self.resources.loads.is_starved()
    }

    /// Lists every column that the logs' summaries name. One may come more than once.
    pub fn known_columns(&self) -> Vec<KnownColumn> {
        health::known_columns(&self.logs)
    }
}

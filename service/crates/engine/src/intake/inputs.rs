//! The ways into the sources' logs, and who may use each.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, join_all};
use snapflight_core::access::Right;
use snapflight_core::name::unknown;
use snapflight_core::position::Sequence;
use snapflight_core::{Error, ErrorKind, Instant, Result, TableName};

use super::follower::Follower;
use super::poll::poll_folders;
use super::push_queue::PushQueue;
use super::push_spool::PushSpool;
use super::rejects::{RejectAction, settle_rejects};
use crate::catalog::Logs;
use crate::read::Session;
use crate::runtime::{Context, Progress, Resources};
use crate::source::debezium::{Batch, Message, append_batch};

/// Where a source's log stands, for a consumer that is about to read on.
pub struct ConsumerPosition {
    /// The next offset to read, by topic and partition.
    pub offsets: BTreeMap<String, u64>,
    pub watermark: Option<Instant>,
    /// The latest source time of any event, whether or not all before it has arrived.
    pub newest: Option<Instant>,
}

pub struct Intake {
    logs: Arc<Logs>,
    resources: Arc<Resources>,
    /// One for each source, in the order of `logs.sources`.
    pushes: Vec<Pushes>,
}

struct Pushes {
    queue: Arc<PushQueue>,
    spool: Option<Arc<PushSpool>>,
}

impl Intake {
    /// A reader takes no pushes, and so leaves the spools alone.
    pub(crate) fn open(logs: Arc<Logs>, resources: Arc<Resources>, is_reader: bool) -> Result<Self> {
        let mut pushes = Vec::new();
        for log in &logs.sources {
            let folder = log.source().settings.push_spool.as_deref().filter(|_| !is_reader);
            let spool = folder.map(PushSpool::open).transpose()?.map(Arc::new);
            let queue = Arc::new(PushQueue::new(Arc::clone(log), spool.as_ref().map(|spool| spool.id)));
            pushes.push(Pushes { queue, spool });
        }
        Ok(Self { logs, resources, pushes })
    }

    /// Finds a source by its name. The name may be left out if there is only one.
    fn source_index(&self, name: Option<&str>) -> Result<usize> {
        let names = || self.logs.sources.iter().map(|log| log.source().settings.name.as_str());
        match name {
            Some(name) => {
                names().position(|own| own == name).ok_or_else(|| unknown(ErrorKind::NotFound, "source", name, names()))
            }
            None if self.logs.sources.len() == 1 => Ok(0),
            None => Err(Error::invalid(format!("name one of the sources {}", names().collect::<Vec<_>>().join(", ")))),
        }
    }

    /// Reads the change files and exports that have appeared. A source that fails does not hold up the others.
    pub(crate) async fn poll(&self, progress: &Progress) -> Result<()> {
        let context = Context::new(&self.resources);
        let outcomes = join_all(self.logs.all().map(|log| poll_folders(&context, log, progress, &[]))).await;
        outcomes.into_iter().collect()
    }

    /// Connects to a source's MySQL, to go on from where its log stands. A quiet source moves its watermark once in
    /// each `quiet_interval`. `progress` counts the rows of the tables that are read.
    pub fn follow_mysql(
        &self,
        source: &str,
        quiet_interval: Duration,
        progress: Progress,
    ) -> BoxFuture<'static, Result<Follower>> {
        let source_log = self.source_index(Some(source)).map(|index| Arc::clone(&self.logs.sources[index]));
        let context = Context::new(&self.resources).for_scan();
        Box::pin(async move { Follower::connect(context, source_log?, quiet_interval, progress).await })
    }

    pub fn consumer_position(&self, source: &str) -> Result<ConsumerPosition> {
        let catalog = self.logs.sources[self.source_index(Some(source))?].catalog();
        let state = &catalog.state;
        Ok(ConsumerPosition {
            offsets: state.offsets.clone().into_iter().collect(),
            watermark: state.watermark,
            newest: state.newest,
        })
    }

    /// Returns when the batch is durable and can be read.
    pub async fn append(&self, source: &str, batch: &Batch) -> Result<()> {
        let source_log = &self.logs.sources[self.source_index(Some(source))?];
        let mut log = source_log.lock().await;
        append_batch(&Context::new(&self.resources), &mut log, batch).await?;
        source_log.publish(&log);
        Ok(())
    }

    /// Queues a message at once. The future gives the version of the log that has it, when that is durable.
    pub fn push(
        &self,
        session: &Session,
        source: Option<&str>,
        message: Message,
    ) -> Result<impl Future<Output = Result<Sequence>> + use<>> {
        self.pushes_of(session, source)?.queue.push(Context::new(&self.resources), vec![message])
    }

    /// Returns when the message is durable, in the source's spool if it has one. The version of the log then lacks it.
    pub async fn push_through_spool(
        &self,
        session: &Session,
        source: Option<&str>,
        message: Message,
    ) -> Result<Sequence> {
        let Pushes { queue, spool } = self.pushes_of(session, source)?;
        match spool.as_ref().zip(queue.version_with_spool()) {
            Some((spool, version)) => spool.append(message).await.map(|()| version),
            None => queue.push(Context::new(&self.resources), vec![message])?.await,
        }
    }

    /// The tasks that move spooled messages into the logs.
    pub fn spool_tasks(&self) -> impl Iterator<Item = BoxFuture<'static, ()>> {
        self.pushes.iter().filter_map(|Pushes { queue, spool }| {
            Some(Arc::clone(spool.as_ref()?).keep_empty(Arc::clone(queue), Context::new(&self.resources)).boxed())
        })
    }

    /// Stores what the spools hold. They take nothing afterwards, and their folders may go.
    pub async fn close_spools(&self) -> Result<()> {
        let context = Context::new(&self.resources);
        let closing =
            self.pushes.iter().filter_map(|Pushes { queue, spool }| Some(spool.as_ref()?.close(queue, &context)));
        join_all(closing).await.into_iter().collect()
    }

    fn pushes_of(&self, session: &Session, source: Option<&str>) -> Result<&Pushes> {
        let scope = session.scope();
        scope.access.require(Right::Ingest, "push events")?;
        scope.check_no_own_ceiling("push events")?;
        session.require_writer()?;
        let index = self.source_index(source)?;
        let settings = &self.logs.sources[index].source().settings;
        // An event may be of any table.
        if !scope.access.sees_table(&settings.name, &TableName::new("*", "*")) {
            return Err(ErrorKind::Denied.error("a principal may push only to a source of which it has every table"));
        }
        if !settings.push {
            return Err(ErrorKind::Denied.error("the source takes no pushes; start the server with --push"));
        }
        Ok(&self.pushes[index])
    }

    /// Settles the rejects of every input, or only those of `file`. Returns how many inputs that was.
    pub async fn settle_rejects(&self, session: &Session, file: Option<&str>, action: RejectAction) -> Result<usize> {
        session.scope().require_admin("retry or dismiss rejects")?;
        session.require_writer()?;
        let context = Context::new(&self.resources);
        let mut input_count = 0;
        for source_log in &self.logs.sources {
            input_count += Box::pin(settle_rejects(&context, source_log, file, action)).await?;
        }
        if let Some(file) = file
            && input_count == 0
        {
            let message = format!("{file:?} has no rejects; name a file as the list of rejects does");
            return Err(ErrorKind::NotFound.error(message));
        }
        Ok(input_count)
    }
}

//! The engine's side of live inputs, and the record of what became of every input.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use snapflight_core::access::Right;
use snapflight_core::name::unknown;
use snapflight_core::position::Sequence;
use snapflight_core::{Error, ErrorKind, Instant, Result, TableName};

use crate::context::Context;
use crate::followed::SourceLog;
use crate::ingest::live::{Batch, Delivery, Message, WatermarkClaim};
use crate::log::format::{self, Commit};
use crate::read::Session;
use crate::{Engine, Progress};

/// Where a source's log stands, for a consumer that is about to read on.
pub struct ConsumerPosition {
    /// The next offset to read, by origin.
    pub offsets: BTreeMap<String, u64>,
    pub watermark: Option<Instant>,
    /// The latest source time of any event, whether or not all before it has arrived.
    pub newest: Option<Instant>,
}

impl Engine {
    /// With no name, the only source.
    fn followed(&self, name: Option<&str>) -> Result<&Arc<SourceLog>> {
        let names = || self.settings.sources.iter().map(|source| source.name.as_str());
        match (name, &self.sources[..]) {
            (None, [only]) => Ok(only),
            (None, _) => {
                Err(Error::invalid(format!("name one of the sources {}", names().collect::<Vec<_>>().join(", "))))
            }
            (Some(name), _) => match names().position(|own| own == name) {
                Some(index) => Ok(&self.sources[index]),
                None => Err(unknown(ErrorKind::NotFound, "source", name, names())),
            },
        }
    }

    pub fn consumer_position(&self, source: &str) -> Result<ConsumerPosition> {
        let state = Arc::clone(&self.followed(Some(source))?.catalog().state);
        Ok(ConsumerPosition { offsets: state.offsets.clone(), watermark: state.watermark, newest: state.newest })
    }

    /// Returns when the batch is durable and can be read.
    pub async fn append(&self, source: &str, batch: &Batch) -> Result<()> {
        self.followed(Some(source))?.append(&Context::new(&self.resources), batch).await
    }

    /// Queues a message at once. The future gives the log version that has it, when that is durable.
    pub fn push(
        &self,
        session: &Session,
        source: Option<&str>,
        message: Message,
    ) -> Result<impl Future<Output = Result<Sequence>> + use<>> {
        session.scope().access.require(Right::Ingest, "push events")?;
        session.scope().check_unconfined("push events")?;
        self.check_writer()?;
        let (source, access) = (self.followed(source)?, &session.scope().access);
        // An event may be of any table.
        if !access.sees_table(&source.catalog().source.settings.name, &TableName::new("*", "*")) {
            return Err(ErrorKind::Denied.error("a principal may push only to a source of which it has every table"));
        }
        if !source.catalog().source.settings.push {
            return Err(ErrorKind::Denied.error("the source takes no pushes; start the server with --push"));
        }
        source.push(Context::new(&self.resources), message)
    }

    /// Reads the inputs that have rejects again, or with `accept_loss` forgets their rejects. `file` picks one of them.
    /// Returns how many inputs that was.
    pub async fn settle_rejects(&self, session: &Session, file: Option<&str>, accept_loss: bool) -> Result<usize> {
        session.scope().require_admin("retry or dismiss rejects")?;
        self.check_writer()?;
        let (context, mut count) = (Context::new(&self.resources), 0);
        for source in &self.sources {
            let catalog = source.catalog();
            let is_chosen =
                |reject: &&Arc<format::Reject>| file.is_none_or(|file| file == catalog.source.locate(reject));
            let chosen: BTreeSet<_> = catalog
                .state
                .rejects
                .iter()
                .filter(is_chosen)
                .map(|reject| (reject.file.clone(), reject.stored))
                .collect();
            let files = |wanted: bool| {
                Vec::from_iter(chosen.iter().filter(|(_, stored)| *stored == wanted).map(|(file, _)| file.clone()))
            };
            count += chosen.len();
            if accept_loss {
                let cleared = [files(false), files(true)].concat();
                source
                    .commit(|_| (!cleared.is_empty()).then(|| Commit { cleared: cleared.clone(), ..Commit::default() }))
                    .await?;
                continue;
            }
            source.sync(&context, &Progress::default(), &files(false)).await?;
            for file in files(true) {
                let (log, path) = (&catalog.source.log, catalog.source.log.path(&file)?);
                let delivery: Delivery = format::decode(&log.read(&path).await?, &log.describe(&path))?;
                let batch = Batch {
                    deliveries: vec![delivery],
                    claim: WatermarkClaim::UpTo(None),
                    cleared: vec![file],
                    ..Batch::default()
                };
                source.append(&context, &batch).await?;
            }
        }
        match file {
            Some(file) if count == 0 => {
                Err(ErrorKind::NotFound
                    .error(format!("{file:?} has no rejects; name a file as the list of rejects does")))
            }
            _ => Ok(count),
        }
    }
}

//! Does the background work on each source in rounds.

use std::collections::HashMap;

use snapflight_core::Result;

use super::comparison::{Round, Takeovers};
use super::pace::Pace;
use super::queue::Queue;
use super::run_builder::RunBuilder;
use crate::catalog::SourceLog;
use crate::log::Commit;
use crate::read::SessionOpener;
use crate::request::{Headers, SessionOptions};

/// What is left to do for one source, and what has been learned so far.
#[derive(Default)]
struct SourceWork {
    queue: Queue,
    run_builder: RunBuilder,
    takeovers: Takeovers,
    pace: Pace,
}

#[derive(Default)]
pub(crate) struct Verifier {
    /// The work on each source, by its name.
    sources: tokio::sync::Mutex<HashMap<String, SourceWork>>,
}

impl Verifier {
    /// Does one round of work on a source. What is left over waits for the next round.
    pub async fn run(&self, sessions: &SessionOpener, source_log: &SourceLog) -> Result<()> {
        let source = source_log.source();
        let mut sources = self.sources.lock().await;
        let work = sources.entry(source.settings.name.clone()).or_default();
        work.pace.take_note_of_reads(source);
        let has_comparisons = work.queue.take_news(&source_log.catalog());
        let has_runs_to_build = work.run_builder.take_news(&sessions.versions, source);
        if !has_comparisons && !has_runs_to_build {
            return Ok(());
        }
        let headers = Headers { is_background: true, ..Headers::default() };
        let session = sessions.open(&SessionOptions::default(), &headers).await?;
        let Some(catalog) = session.catalog(&source.settings.name) else { return Ok(()) };

        let mut round = Round::new(&session, catalog, &mut work.takeovers, &mut work.pace);
        // Building goes first, as it compares day after day and so decodes each export once. The queue is left for a
        // round in which the log has those outcomes.
        let built = work.run_builder.work_off(&mut round).await;
        let is_turn_of_queue = has_comparisons && round.verifications.is_empty();
        let compared = if is_turn_of_queue { work.queue.work_off(&mut round).await } else { Ok(()) };
        let verifications = round.verifications;
        if !verifications.is_empty() {
            let commit = |_: &_| Some(Commit { verifications: verifications.clone(), ..Commit::default() });
            // Without the commit the outcomes are lost, so the work starts over.
            source_log.commit(commit).await.inspect_err(|_| *work = SourceWork::default())?;
        }
        compared.and(built)
    }
}

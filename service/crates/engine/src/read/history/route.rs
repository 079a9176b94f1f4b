//! What the histories of all rows of a table have in common over one range: the receipt, the columns, and where to read.

use std::ops::Range;
use std::sync::Arc;

use snapflight_cache::{Admission, Weigh};
use snapflight_core::{Instant, Result};

use crate::catalog::Table;
use crate::index::versions::Run;
use crate::read::epoch::SchemaEpoch;
use crate::read::output_schema::OutputSchema;
use crate::read::receipt::Receipt;
use crate::read::resolve::{epochs_with_receipt, file_slice_edges, output_schema_between, table_versions};
use crate::read::session::Session;
use crate::runtime::{CacheKey, Digest};

/// About how much memory a route takes for each export, column or stretch.
const BYTES_PER_ITEM: usize = 128;

/// Consecutive bases that are read at once: some members of one run, or else a single one.
pub struct Stretch {
    pub bases: Range<usize>,
    pub run: Option<Arc<Run>>,
}

pub struct Route {
    /// What the file slices add to the receipt.
    findings: Receipt,
    /// The instants at which they were assessed.
    assessed: Vec<Instant>,
    pub output_schema: OutputSchema,
    pub stretches: Vec<Stretch>,
}

impl Weigh for Route {
    fn bytes(&self) -> usize {
        let items = self.findings.exports.len() + self.output_schema.columns.len() + self.stretches.len();
        size_of::<Self>() + BYTES_PER_ITEM * items
    }
}

impl Route {
    /// Working out a route goes through every file slice in the range, so it is cached where callers can share it.
    pub async fn of(session: &Session, table: &Arc<Table>, from: Instant, to: Instant) -> Result<Arc<Self>> {
        let scope = session.scope();
        let versions = table_versions(session, table);
        let (Some(versions), false) = (versions, scope.access.is_restricted()) else {
            return Box::pin(Self::new(session.clone(), Arc::clone(table), from, to)).await.map(Arc::new);
        };
        versions.open().await;
        let key = CacheKey::Run(Digest::of((
            (table.source_name(), &table.name, table.state.sequence),
            (table.source.usage.export_parts.changes(), versions.generation()),
            (from, to, scope.ceiling, session.reads_latest()),
        )));
        let work_out = |_| Box::pin(Self::new(session.clone(), Arc::clone(table), from, to));
        let route = session.context().cached(key, Admission::Keep, work_out).await?;
        // Working it out notes the read, for the one session that does so.
        if let Some(audit) = &scope.audit {
            audit.note_read(&table.label, route.assessed.iter().copied());
        }
        session.note_instant_read(table, to);
        table.source.usage.reads.note_activity();
        Ok(route)
    }

    async fn new(session: Session, table: Arc<Table>, from: Instant, to: Instant) -> Result<Self> {
        // A log with no stored base is served from the beginning of time, and only its own instants can be complete.
        // Before those the table has no rows, and may have no columns.
        let from = if from == Instant::MIN { table.first_sign().min(to) } else { from };
        let edges = file_slice_edges(&table, from, to);
        let mut findings = Receipt::new(&session);
        let epochs = epochs_with_receipt(&session, &table, &edges, &mut findings).await?;
        let output_schema = output_schema_between(&session, &table, from, to).await?;
        let bases = session.choose_base(&table, from.into())?..session.choose_base(&table, to.into())? + 1;
        let assessed = edges.iter().map(|edge| edge.at).collect();
        Ok(Self { findings, assessed, output_schema, stretches: stretches(bases, &epochs) })
    }

    pub fn receipt(&self, session: &Session, table: &Table) -> Receipt {
        let mut receipt = Receipt::of_table(session, table);
        receipt.merge(&self.findings);
        receipt
    }
}

/// The epochs are in the order of time. A base that serves no instant has none.
fn stretches(bases: Range<usize>, epochs: &[SchemaEpoch]) -> Vec<Stretch> {
    let mut stretches = Vec::new();
    let mut next_base = bases.start;
    let singly = |bases: Range<usize>| bases.map(|base| Stretch { bases: base..base + 1, run: None });
    for sharing in epochs.chunk_by(SchemaEpoch::shares_run_with) {
        let [first, .., last] = sharing else { continue };
        let (Some(first), Some(last)) = (&first.versions, &last.versions) else { continue };
        stretches.extend(singly(next_base..first.base()));
        next_base = last.base() + 1;
        stretches.push(Stretch { bases: first.base()..next_base, run: first.run().cloned() });
    }
    stretches.extend(singly(next_base..bases.end));
    stretches
}

//! Decides whether all of a table's changes up to an instant are known to have arrived.

use snapflight_core::Instant;
use snapflight_core::instant::HOUR;

use super::summaries::TableSummaries;
use crate::log::{Shortfall, TableLog, TimeRange};

/// The latest state waits for a topic that is up to this far behind the watermark. Then it moves on, and the table that
/// lacks events is flagged.
const LONGEST_WAIT: i64 = HOUR;

/// How the arrival of the newest changes stands, for an instant that is not beyond the source's watermark.
pub enum Arrival {
    Whole,
    /// Nothing shows that the newest transaction is whole, and nothing shows that it is not.
    Unproven,
    /// Events are known to be missing, for this reason.
    Partial(String),
}

/// Events that are missing before the watermark are caveats of the table that lacks them, and do not show here.
pub fn arrival(table: TableSummaries<'_>, instant: Instant) -> Arrival {
    let Some(watermark) = table.state.watermark.filter(|watermark| *watermark <= instant) else {
        return Arrival::Whole;
    };
    let at_watermark = TimeRange { first: watermark, last: watermark };
    if shared_transactions(table, at_watermark).next().is_some() {
        return Arrival::Partial("its newest transaction has arrived only in part, going by the END marker".into());
    }
    if table.state.is_watermark_closed { Arrival::Whole } else { Arrival::Unproven }
}

/// The instant of the latest state that the table's changes lead to. It stops short of a transaction whose missing
/// events may still come.
pub fn changes_reach(table: TableSummaries<'_>) -> Option<Instant> {
    let Some(watermark) = table.state.watermark else {
        return table.segments.latest();
    };
    if table.state.arrival.shortfalls.is_empty() {
        return Some(watermark);
    }
    let recent = TimeRange { first: watermark.plus(-LONGEST_WAIT), last: watermark };
    let own = table.state.arrival.shortfalls_of(table.name).map(|(_, shortfall)| shortfall);
    let own = own.filter(|shortfall| shortfall.arrived > 0 || shortfall.times.overlaps(recent));
    let own = own.filter(|shortfall| is_awaited(shortfall, table.log));
    let exported = table.stored_bases.iter().map(|stored| stored.replay_from()).max().unwrap_or(Instant::MIN);
    let partial = own.chain(shared_transactions(table, recent)).map(|shortfall| shortfall.times);
    let starts = partial.filter(|times| times.last >= exported && times.first > Instant::MIN).map(|times| times.first);
    Some(starts.map(|start| start.plus(-1)).fold(watermark, Instant::min))
}

/// Whether the missing events may still come. They are lost if later ones of their table have passed them.
fn is_awaited(shortfall: &Shortfall, lacking: &TableLog) -> bool {
    lacking.segments.latest() <= Some(shortfall.times.last)
}

/// The transactions within `times` that have events of this table, and whose events of any table are awaited.
fn shared_transactions(table: TableSummaries<'_>, times: TimeRange) -> impl Iterator<Item = &Shortfall> {
    let by_table = table.state.arrival.shortfalls.iter();
    by_table.flat_map(move |(lacking, lists)| {
        let log = table.state.table_named(lacking);
        // A table of which no event has ever come may be one whose topic is not read, and is not worth waiting for.
        let is_followed = log.is_some_and(|log| !log.segments.is_empty());
        let times = if is_followed { times } else { TimeRange { first: times.last, ..times } };
        let shortfalls = lists.iter().flat_map(|(prefix, list)| list.iter().map(move |shortfall| (prefix, shortfall)));
        shortfalls.filter_map(move |(prefix, shortfall)| {
            let is_shared = shortfall.times.overlaps(times)
                && has_events_of(table, prefix, shortfall)
                && log.is_none_or(|log| is_awaited(shortfall, log));
            is_shared.then_some(shortfall)
        })
    })
}

/// Whether the table may have events of a shortfall's transactions, going by the ranges of its segments' ids.
fn has_events_of(table: TableSummaries<'_>, prefix: &str, shortfall: &Shortfall) -> bool {
    let reaching = table.log.segments.reaching_transaction(prefix, shortfall.first);
    reaching
        .iter()
        .filter_map(|segment| segment.transaction_numbers(prefix))
        .any(|numbers| *numbers.start() <= shortfall.last)
}

//! Makes up events, and keeps count of how often each was sent and acknowledged.

use std::collections::BTreeMap;

use snapflight_core::instant::SECOND;

use crate::inputs::debezium;
use crate::model::{Change, Column, ColumnType, Entry, START, Table, Value};
use crate::seeds::Tally;

pub const TABLE: &str = "items";
/// Some events are sent together with a copy for this table, so that their commits write packs.
pub const ECHO_TABLE: &str = "echoes";

/// Each event inserts one row, whose `id` this is. Ids count up from zero.
pub type EventId = usize;

#[derive(Clone, Copy, Debug, Default)]
struct Account {
    sent: u32,
    acknowledged: u32,
}

/// An event must be stored at least as often as it was acknowledged, and at most as often as it was sent. One that was
/// sent once is thus there exactly once if it was acknowledged, and at most once if it was not.
#[derive(Clone, Default)]
pub struct Ledger {
    accounts: Vec<Account>,
}

impl Ledger {
    pub fn new_events(&mut self, count: usize) -> Vec<EventId> {
        let first = self.accounts.len();
        self.accounts.resize(first + count, Account::default());
        (first..first + count).collect()
    }

    /// Notes that the events are being sent, and returns their JSON.
    pub fn send(&mut self, events: &[EventId]) -> Vec<String> {
        for event in events {
            self.accounts[*event].sent += 1;
        }
        let message = |event: &EventId| {
            let tables = if has_echo(*event) { &[TABLE, ECHO_TABLE][..] } else { &[TABLE] };
            let insert =
                |table: &&'static str| encode(table, 1 + event, Change::Insert(vec![Value::Int(*event as i64)]));
            Vec::from_iter(tables.iter().flat_map(insert)).join("\n")
        };
        events.iter().map(message).collect()
    }

    pub fn acknowledge(&mut self, events: &[EventId]) {
        for event in events {
            self.accounts[*event].acknowledged += 1;
        }
    }

    pub fn is_acknowledged(&self, event: EventId) -> bool {
        self.accounts[event].acknowledged > 0
    }

    /// Checks how often the log's files hold each event.
    pub fn check_stored(&self, counts: &BTreeMap<EventId, u32>, tally: &mut Tally) {
        for (event, account) in self.accounts.iter().enumerate() {
            let stored = counts.get(&event).copied().unwrap_or(0);
            assert!(stored >= account.acknowledged, "event {event} is lost: {account:?}, stored {stored} times");
            assert!(stored <= account.sent, "event {event} is doubled: {account:?}, stored {stored} times");
            tally.count(match (account.acknowledged, stored) {
                (0, 0) => "events unacknowledged and not stored",
                (0, _) => "events unacknowledged and stored",
                (_, 1) => "events acknowledged",
                _ => "events sent again and stored again",
            });
        }
    }

    /// Checks the events that a read gave. It must show each at most once, and all that are acknowledged.
    pub fn check_read(&self, shown: &[EventId]) {
        for (event, account) in self.accounts.iter().enumerate() {
            let count = shown.iter().filter(|other| **other == event).count() as u32;
            let allowed = account.acknowledged.min(1)..=account.sent.min(1);
            assert!(allowed.contains(&count), "a read shows event {event} {count} times: {account:?}");
        }
    }
}

pub fn has_echo(event: EventId) -> bool {
    event.is_multiple_of(2)
}

/// The schema change that precedes all events.
pub fn create_table() -> Vec<String> {
    encode(TABLE, 0, Change::Create(empty_table()))
}

fn empty_table() -> Table {
    Table::new(vec![Column::new("id", ColumnType::Int)], Vec::new())
}

/// Entries are a second apart, so that all segments are of one day and compaction can join them.
fn encode(table: &'static str, index: usize, change: Change) -> Vec<String> {
    let time = START.plus(index as i64 * SECOND);
    let tables = BTreeMap::from([(table, empty_table())]);
    debezium::events(index, &Entry { table, change, source_time: time, effective_time: time, tables })
}

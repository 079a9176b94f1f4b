//! A random database whose every past state is known, by replaying its binlog row by row.

use std::collections::BTreeMap;

use rand::RngExt;
use rand::rngs::StdRng;
use snapflight::demo::lake::{EXTRACTION_DELAY, Event, Row, Table, Value};
use snapflight_core::Instant;
use snapflight_core::instant::{DAY, HOUR, MINUTE, SECOND};

const BY_NUMBER: Table = Table {
    name: "items",
    columns: &[("id", "bigint"), ("shelf", "int"), ("note", "varchar(20)"), ("price", "decimal(12,2)")],
    key: 1,
};
const BY_TEXT: Table = Table {
    name: "items",
    columns: &[("code", "varchar(20)"), ("shelf", "int"), ("note", "varchar(20)"), ("price", "decimal(12,2)")],
    key: 1,
};
const BY_BOTH: Table = Table {
    name: "items",
    columns: &[("code", "varchar(20)"), ("line", "int"), ("shelf", "int"), ("price", "decimal(12,2)")],
    key: 2,
};

pub const START: Instant = Instant(1_759_276_800_000_000);
const DAYS: i64 = 3;

pub type Rows = BTreeMap<Row, Row>;

pub struct Export {
    pub started: Instant,
    /// How many events the export has in it.
    pub cut: usize,
}

pub struct Database {
    pub table: &'static Table,
    pub events: Vec<Event>,
    /// The running maximum of the events' times.
    pub effective: Vec<Instant>,
    pub exports: Vec<Export>,
    /// The rows after each number of events.
    pub states: Vec<Rows>,
}

impl Database {
    pub fn random(random: &mut StdRng) -> Self {
        let table = [&BY_NUMBER, &BY_TEXT, &BY_BOTH][random.random_range(0..3)];
        let (events, effective, exports, states) = Default::default();
        let mut database = Self { table, events, effective, exports, states };
        let first = (0..25).map(|_| database.any_row(random)).map(|row| (row[..table.key].to_vec(), row)).collect();
        database.states.push(first);
        let mut clock = START;
        while clock < START.plus(DAYS * DAY) {
            // Some events share an instant, and a transaction that began early can commit late.
            clock = clock.plus(if random.random_bool(0.2) { 0 } else { random.random_range(1..50 * MINUTE) });
            let lag = if random.random_bool(0.1) { random.random_range(0..30 * MINUTE) } else { 0 };
            database.change(random, clock.plus(-lag).max(START));
        }
        for day in 0..DAYS {
            let started = START.plus(day * DAY + 4 * HOUR + random.random_range(0..7200) * SECOND);
            let shown = started.plus(random.random_range(-3 * HOUR..=EXTRACTION_DELAY));
            database.exports.push(Export { started, cut: database.cut(shown) });
        }
        database
    }

    pub fn any_row(&self, random: &mut StdRng) -> Row {
        let value = |(name, _): &(&str, &str)| match *name {
            "id" => Value::Int(random.random_range(-20..20)),
            "code" => {
                Value::Text(format!("{}{}", ["", "é", "a\"b"][random.random_range(0..3)], random.random_range(0..9)))
            }
            "line" | "shelf" => Value::Int(random.random_range(0..3)),
            _ if random.random_bool(0.2) => Value::Null,
            "note" => Value::text(["", "new", "worn", "lost"][random.random_range(0..4)]),
            _ => Value::Cents(random.random_range(-2..3) * 12_345),
        };
        self.table.columns.iter().map(value).collect()
    }

    fn change(&mut self, random: &mut StdRng, at: Instant) {
        let (mut rows, key) = (self.states[self.events.len()].clone(), ..self.table.key);
        let row = self.any_row(random);
        let (before, after) = match rows.get(&row[key]).cloned() {
            _ if random.random_bool(0.004) => (None, None),
            Some(old) if random.random_bool(0.4) => (Some(old), None),
            Some(old) => (Some(old), Some(row)),
            None if random.random_bool(0.2) => (rows.values().next().cloned(), Some(row)),
            None => (None, Some(row)),
        };
        match &before {
            Some(old) => drop(rows.remove(&old[key])),
            None if after.is_none() => rows.clear(),
            None => {}
        }
        rows.extend(after.iter().map(|new| (new[key].to_vec(), new.clone())));
        // The places cross from one binlog file into the next.
        let place = 4900 + self.events.len() as u64;
        self.events.push(Event { table: self.table, at, place, transaction: place, before, after });
        self.effective.push(self.effective.last().map_or(at, |last| at.max(*last)));
        self.states.push(rows);
    }

    pub fn cut(&self, instant: Instant) -> usize {
        self.effective.partition_point(|time| *time <= instant)
    }

    pub fn at(&self, instant: Instant) -> &Rows {
        &self.states[self.cut(instant)]
    }

    /// An instant that can be served in full. Most lie on an edge: at an event, or where an export takes over.
    pub fn any_instant(&self, random: &mut StdRng) -> Instant {
        let takes_over = |export: usize| self.exports[export].started.plus(EXTRACTION_DELAY);
        let (first, last) = (takes_over(0), self.effective[self.effective.len() - 1]);
        let near = match random.random_range(0..4) {
            0 => Instant(random.random_range(first.0..=last.0)),
            1 => takes_over(random.random_range(0..self.exports.len())),
            _ => self.effective[random.random_range(0..self.effective.len())],
        };
        near.plus(random.random_range(-1..=1)).clamp(first, last)
    }
}

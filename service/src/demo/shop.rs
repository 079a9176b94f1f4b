//! The demo's database: a wholesaler whose staff approve or reject each invoice against the customer's credit.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::path::Path;

use anyhow::Result;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use snapflight_core::Instant;
use snapflight_core::instant::{DAY, HOUR, MINUTE};

use super::lake::{self, Event, Row, Table, Value};

const CUSTOMERS: Table = Table {
    name: "customers",
    columns: &[
        ("id", "int"),
        ("name", "varchar(80)"),
        ("country", "char(2)"),
        ("credit_limit", "decimal(12,2)"),
        ("outstanding", "decimal(12,2)"),
    ],
    key: 1,
};
const INVOICES: Table = Table {
    name: "invoices",
    columns: &[
        ("id", "bigint"),
        ("customer_id", "int"),
        ("status", "varchar(12)"),
        ("amount", "decimal(12,2)"),
        ("created_at", "timestamp(6)"),
        ("decided_at", "timestamp(6)"),
    ],
    key: 1,
};
const LINES: Table = Table {
    name: "invoice_lines",
    columns: &[
        ("invoice_id", "bigint"),
        ("line", "int"),
        ("product", "varchar(40)"),
        ("quantity", "int"),
        ("price", "decimal(12,2)"),
    ],
    key: 2,
};
const TABLES: [&Table; 3] = [&CUSTOMERS, &INVOICES, &LINES];

/// Each customer's name is a place and a trade.
const PLACES: [&str; 10] =
    ["Harbour", "Maple", "Summit", "Lakeside", "Juniper", "Granite", "Meadow", "Copper", "Willow", "Beacon"];
const TRADES: [&str; 6] = ["Bakery", "Hotel", "Market", "Canteen", "Roastery", "Bistro"];
/// Each product as (name, price in cents).
const PRODUCTS: [(&str, i64); 6] = [
    ("flour, 25 kg", 2140),
    ("coffee, 10 kg", 16_800),
    ("olive oil, 5 l", 4650),
    ("rice, 20 kg", 3890),
    ("tea, 2 kg", 7425),
    ("sugar, 25 kg", 2599),
];

/// The shop opens on 2025-07-01. Its binlog is followed from a month later, for three months and a day.
const OPENS: Instant = Instant(1_751_328_000_000_000);
const FOLLOWED_FROM: i64 = 30;
const DAYS: i64 = 124;
const ROWS_PER_GROUP: usize = 100_000;
const MOST_LINES: i64 = 3;

/// The positions of columns in the rows of `invoices` and `customers`.
const CUSTOMER_ID: usize = 1;
const STATUS: usize = 2;
const AMOUNT: usize = 3;
const DECIDED_AT: usize = 5;
const CREDIT_LIMIT: usize = 3;
const OUTSTANDING: usize = 4;

/// What happens in one transaction. A number is the id of an invoice.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Activity {
    Submit,
    Decide(i64),
    Pay(i64),
    Purge(i64),
    ReviewCredit,
}

struct Shop {
    random: StdRng,
    /// The present rows, by table and key.
    rows: BTreeMap<(&'static str, Row), Row>,
    /// What is still to happen, earliest first.
    agenda: BinaryHeap<Reverse<(Instant, Activity)>>,
    now: Instant,
    last_invoice_id: i64,
    transaction: u64,
    /// How many events there have been.
    binlog_position: u64,
    /// The events that have not been written yet.
    events: Vec<Event>,
}

fn number(value: &Value) -> i64 {
    if let Value::Int(number) | Value::Cents(number) = value { *number } else { 0 }
}

impl Shop {
    /// A shop on its first day, with its customers.
    fn open() -> Self {
        let mut shop = Self {
            random: StdRng::seed_from_u64(7),
            rows: BTreeMap::new(),
            agenda: BinaryHeap::from([Reverse((OPENS, Activity::Submit)), Reverse((OPENS, Activity::ReviewCredit))]),
            now: OPENS,
            last_invoice_id: 0,
            transaction: 0,
            binlog_position: 0,
            events: Vec::new(),
        };
        for (name, id) in TRADES.iter().flat_map(|trade| PLACES.map(|place| format!("{place} {trade}"))).zip(1..) {
            let country = Value::text(["JP", "DE", "US", "FR"][shop.random.random_range(0..4)]);
            let limit = Value::Cents(shop.random.random_range(3..=9) * 100_000);
            shop.put(&CUSTOMERS, vec![Value::Int(id), Value::Text(name), country, limit, Value::Cents(0)]);
        }
        shop
    }

    fn rows_of(&self, table: &Table) -> Vec<&Row> {
        self.rows.iter().filter(|((name, _), _)| *name == table.name).map(|(_, row)| row).collect()
    }

    fn get(&self, table: &Table, key: &[i64]) -> Option<Row> {
        self.rows.get(&(table.name, key.iter().copied().map(Value::Int).collect())).cloned()
    }

    fn record(&mut self, table: &'static Table, before: Option<Row>, after: Option<Row>) {
        self.binlog_position += 1;
        self.events.push(Event {
            table,
            at: self.now,
            place: self.binlog_position,
            transaction: self.transaction,
            before,
            after,
        });
    }

    fn put(&mut self, table: &'static Table, row: Row) {
        let before = self.rows.insert((table.name, row[..table.key].to_vec()), row.clone());
        self.record(table, before, Some(row));
    }

    fn delete(&mut self, table: &'static Table, key: &[i64]) {
        if let Some(row) = self.rows.remove(&(table.name, key.iter().copied().map(Value::Int).collect())) {
            self.record(table, Some(row), None);
        }
    }

    fn plan(&mut self, activity: Activity, within: std::ops::Range<i64>) {
        self.agenda.push(Reverse((self.now.plus(self.random.random_range(within)), activity)));
    }

    fn any_customer(&mut self) -> i64 {
        self.random.random_range(1..=(PLACES.len() * TRADES.len()) as i64)
    }

    fn submit(&mut self) {
        self.last_invoice_id += 1;
        let id = self.last_invoice_id;
        let customer = self.any_customer();
        let mut amount = 0;
        for line in 1..=self.random.random_range(1..=MOST_LINES) {
            let (product, price) = PRODUCTS[self.random.random_range(0..PRODUCTS.len())];
            let quantity = self.random.random_range(1..=20);
            amount += price * quantity;
            self.put(
                &LINES,
                vec![Value::Int(id), Value::Int(line), Value::text(product), Value::Int(quantity), Value::Cents(price)],
            );
        }
        self.put(
            &INVOICES,
            vec![
                Value::Int(id),
                Value::Int(customer),
                Value::text("submitted"),
                Value::Cents(amount),
                Value::Time(self.now),
                Value::Null,
            ],
        );
        self.plan(Activity::Decide(id), 10 * MINUTE..30 * HOUR);
        self.plan(Activity::Submit, MINUTE..150 * MINUTE);
    }

    /// An invoice is approved if the customer's credit covers it. Staff break that rule one time in twenty-five.
    fn decide(&mut self, id: i64) {
        let Some(mut invoice) = self.get(&INVOICES, &[id]) else { return };
        let Some(customer) = self.get(&CUSTOMERS, &[number(&invoice[CUSTOMER_ID])]) else { return };
        let amount = number(&invoice[AMOUNT]);
        let is_covered = number(&customer[OUTSTANDING]) + amount <= number(&customer[CREDIT_LIMIT]);
        let breaks_rule = self.random.random_bool(0.04);
        let is_approved = is_covered != breaks_rule;
        invoice[STATUS] = Value::text(if is_approved { "approved" } else { "rejected" });
        invoice[DECIDED_AT] = Value::Time(self.now);
        self.plan(if is_approved { Activity::Pay(id) } else { Activity::Purge(id) }, 5 * DAY..40 * DAY);
        self.put(&INVOICES, invoice);
        if is_approved {
            self.add_outstanding(customer, amount);
        }
    }

    fn pay(&mut self, id: i64) {
        let Some(mut invoice) = self.get(&INVOICES, &[id]) else { return };
        let Some(customer) = self.get(&CUSTOMERS, &[number(&invoice[CUSTOMER_ID])]) else { return };
        let amount = number(&invoice[AMOUNT]);
        invoice[STATUS] = Value::text("paid");
        self.put(&INVOICES, invoice);
        self.add_outstanding(customer, -amount);
    }

    fn add_outstanding(&mut self, mut customer: Row, cents: i64) {
        customer[OUTSTANDING] = Value::Cents(number(&customer[OUTSTANDING]) + cents);
        self.put(&CUSTOMERS, customer);
    }

    fn review_credit(&mut self) {
        self.plan(Activity::ReviewCredit, HOUR..DAY);
        let id = self.any_customer();
        let Some(mut customer) = self.get(&CUSTOMERS, &[id]) else { return };
        customer[CREDIT_LIMIT] =
            Value::Cents(number(&customer[CREDIT_LIMIT]) + self.random.random_range(1..=4) * 100_000);
        self.put(&CUSTOMERS, customer);
    }

    fn run_until(&mut self, end: Instant) {
        while self.agenda.peek().is_some_and(|Reverse((at, _))| *at < end) {
            let Some(Reverse((at, activity))) = self.agenda.pop() else { break };
            self.now = at;
            self.transaction += 1;
            match activity {
                Activity::Submit => self.submit(),
                Activity::Decide(id) => self.decide(id),
                Activity::Pay(id) => self.pay(id),
                Activity::ReviewCredit => self.review_credit(),
                Activity::Purge(id) => {
                    (1..=MOST_LINES).for_each(|line| self.delete(&LINES, &[id, line]));
                    self.delete(&INVOICES, &[id]);
                }
            }
        }
    }
}

/// Writes `exports/` and `changes/` under `folder`, the same every time.
pub fn write(folder: &Path) -> Result<()> {
    let mut shop = Shop::open();
    let topics = folder.join("changes/topics");
    let followed = OPENS.plus(FOLLOWED_FROM * DAY);
    shop.run_until(followed);
    shop.events.clear();
    lake::write_lines(
        &topics.join("main/main+0+0000000000.json.gz"),
        TABLES.map(|table| table.announcement(followed)),
    )?;
    for day in FOLLOWED_FROM..DAYS {
        let midnight = OPENS.plus(day * DAY);
        let first_position = shop.binlog_position;
        // As on Aurora, an export holds the rows of a little before its task started.
        let export_started = midnight.plus(18 * HOUR);
        shop.run_until(export_started.plus(-5 * MINUTE));
        let tables = TABLES.map(|table| (table, shop.rows_of(table)));
        lake::write_export(&folder.join("exports"), export_started, &tables, ROWS_PER_GROUP)?;
        shop.run_until(midnight.plus(DAY));
        for name in TABLES.map(|table| table.name) {
            let lines = shop.events.iter().filter(|event| event.table.name == name).map(Event::json);
            lake::write_lines(
                &topics.join(format!("main.shop.{name}/main.shop.{name}+0+{first_position:010}.json.gz")),
                lines,
            )?;
        }
        shop.events.clear();
    }
    Ok(())
}

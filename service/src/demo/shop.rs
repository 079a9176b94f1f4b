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

const PLACES: [&str; 10] =
    ["Harbour", "Maple", "Summit", "Lakeside", "Juniper", "Granite", "Meadow", "Copper", "Willow", "Beacon"];
const TRADES: [&str; 6] = ["Bakery", "Hotel", "Market", "Canteen", "Roastery", "Bistro"];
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

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Step {
    Submit,
    Decide(i64),
    Pay(i64),
    Purge(i64),
    ReviewCredit,
}

struct Shop {
    random: StdRng,
    rows: BTreeMap<(&'static str, Row), Row>,
    agenda: BinaryHeap<Reverse<(Instant, Step)>>,
    now: Instant,
    invoices: i64,
    transaction: u64,
    place: u64,
    /// Those of the day so far.
    events: Vec<Event>,
}

fn number(value: &Value) -> i64 {
    if let Value::Int(number) | Value::Cents(number) = value { *number } else { 0 }
}

impl Shop {
    fn get(&self, table: &Table, key: &[i64]) -> Option<Row> {
        self.rows.get(&(table.name, key.iter().copied().map(Value::Int).collect())).cloned()
    }

    fn record(&mut self, table: &'static Table, before: Option<Row>, after: Option<Row>) {
        self.place += 1;
        self.events.push(Event {
            table,
            at: self.now,
            place: self.place,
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

    fn plan(&mut self, step: Step, within: std::ops::Range<i64>) {
        self.agenda.push(Reverse((self.now.plus(self.random.random_range(within)), step)));
    }

    fn any_customer(&mut self) -> i64 {
        self.random.random_range(1..=(PLACES.len() * TRADES.len()) as i64)
    }

    fn submit(&mut self) {
        self.invoices += 1;
        let (id, customer, mut amount) = (self.invoices, self.any_customer(), 0);
        for line in 1..=self.random.random_range(1..=3) {
            let ((product, price), quantity) =
                (PRODUCTS[self.random.random_range(0..PRODUCTS.len())], self.random.random_range(1..=20));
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
        self.plan(Step::Decide(id), 10 * MINUTE..30 * HOUR);
        self.plan(Step::Submit, MINUTE..150 * MINUTE);
    }

    /// The invoice and the customer's balance change in one transaction.
    fn settle(&mut self, id: i64, is_payment: bool) -> Option<()> {
        let mut invoice = self.get(&INVOICES, &[id])?;
        let mut customer = self.get(&CUSTOMERS, &[number(&invoice[1])])?;
        let (amount, limit, outstanding) = (number(&invoice[3]), number(&customer[3]), number(&customer[4]));
        // Staff follow the rule, with one exception in twenty-five.
        let (status, change) = match is_payment {
            true => ("paid", -amount),
            false if (outstanding + amount <= limit) != self.random.random_bool(0.04) => ("approved", amount),
            false => ("rejected", 0),
        };
        invoice[2] = Value::text(status);
        if !is_payment {
            invoice[5] = Value::Time(self.now);
            self.plan(if change > 0 { Step::Pay(id) } else { Step::Purge(id) }, 5 * DAY..40 * DAY);
        }
        self.put(&INVOICES, invoice);
        if change != 0 {
            customer[4] = Value::Cents(outstanding + change);
            self.put(&CUSTOMERS, customer);
        }
        Some(())
    }

    fn review_credit(&mut self) -> Option<()> {
        self.plan(Step::ReviewCredit, HOUR..DAY);
        let id = self.any_customer();
        let mut customer = self.get(&CUSTOMERS, &[id])?;
        customer[3] = Value::Cents(number(&customer[3]) + self.random.random_range(1..=4) * 100_000);
        self.put(&CUSTOMERS, customer);
        Some(())
    }

    fn run_until(&mut self, end: Instant) {
        while self.agenda.peek().is_some_and(|Reverse((at, _))| *at < end) {
            let Some(Reverse((at, step))) = self.agenda.pop() else { break };
            (self.now, self.transaction) = (at, self.transaction + 1);
            match step {
                Step::Submit => self.submit(),
                Step::Decide(id) => drop(self.settle(id, false)),
                Step::Pay(id) => drop(self.settle(id, true)),
                Step::ReviewCredit => drop(self.review_credit()),
                Step::Purge(id) => {
                    (1..=3).for_each(|line| self.delete(&LINES, &[id, line]));
                    self.delete(&INVOICES, &[id]);
                }
            }
        }
    }
}

/// Writes `exports/` and `changes/` under `folder`, the same every time.
pub fn write(folder: &Path) -> Result<()> {
    let (random, agenda) = (
        StdRng::seed_from_u64(7),
        BinaryHeap::from([Reverse((OPENS, Step::Submit)), Reverse((OPENS, Step::ReviewCredit))]),
    );
    let mut shop = Shop {
        random,
        rows: BTreeMap::new(),
        agenda,
        now: OPENS,
        invoices: 0,
        transaction: 0,
        place: 0,
        events: Vec::new(),
    };
    for (name, id) in TRADES.iter().flat_map(|trade| PLACES.map(|place| format!("{place} {trade}"))).zip(1..) {
        let (country, limit) =
            (["JP", "DE", "US", "FR"][shop.random.random_range(0..4)], shop.random.random_range(3..=9) * 100_000);
        shop.put(
            &CUSTOMERS,
            vec![Value::Int(id), Value::Text(name), Value::text(country), Value::Cents(limit), Value::Cents(0)],
        );
    }
    let (topics, followed) = (folder.join("changes/topics"), OPENS.plus(FOLLOWED_FROM * DAY));
    shop.run_until(followed);
    shop.events.clear();
    lake::write_lines(
        &topics.join("main/main+0+0000000000.json.gz"),
        TABLES.map(|table| table.announcement(followed)),
    )?;
    for day in FOLLOWED_FROM..DAYS {
        let (midnight, first_place) = (OPENS.plus(day * DAY), shop.place);
        shop.run_until(midnight.plus(18 * HOUR - 5 * MINUTE));
        let rows = |table: &'static Table| {
            (table, shop.rows.iter().filter(|((name, _), _)| *name == table.name).map(|(_, row)| row).collect())
        };
        lake::write_export(&folder.join("exports"), midnight.plus(18 * HOUR), &TABLES.map(rows), 100_000)?;
        shop.run_until(midnight.plus(DAY));
        for name in TABLES.map(|table| table.name) {
            let lines = shop.events.iter().filter(|event| event.table.name == name).map(Event::json);
            lake::write_lines(
                &topics.join(format!("main.shop.{name}/main.shop.{name}+0+{first_place:010}.json.gz")),
                lines,
            )?;
        }
        shop.events.clear();
    }
    Ok(())
}

//! The source that the SQL files read: one export of a small shop, and the changes after it.
//! `tests/sql/README.md` shows the same rows.

use std::path::Path;

use snapflight::demo::lake::{Event, Row, Table, Value, write_export, write_lines};
use snapflight_core::Instant;
use snapflight_core::instant::parse_zone;

use super::staff;

const CONNECTOR_START: &str = "2025-09-30 00:00";
const EXPORT_START: &str = "2025-09-30 12:00";
/// So small that even these tables span row groups.
const ROWS_PER_GROUP: usize = 1;

static CUSTOMERS: Table = Table { name: "customers", columns: &[("id", "bigint"), ("name", "varchar(20)")], key: 1 };
static INVOICES: Table = Table {
    name: "invoices",
    columns: &[("id", "bigint"), ("customer_id", "bigint"), ("status", "varchar(20)"), ("amount", "decimal(10,2)")],
    key: 1,
};
static ITEMS: Table = Table {
    name: "items",
    columns: &[("invoice_id", "bigint"), ("line", "bigint"), ("product", "varchar(20)")],
    key: 2,
};

pub fn instant(text: &str) -> Instant {
    Instant::parse(text, &parse_zone("UTC").unwrap()).unwrap()
}

fn customer(id: i64, name: &str) -> Row {
    vec![Value::Int(id), Value::text(name)]
}

fn invoice(id: i64, customer_id: i64, status: &str, cents: i64) -> Row {
    vec![Value::Int(id), Value::Int(customer_id), Value::text(status), Value::Cents(cents)]
}

fn item(invoice_id: i64, line: i64, product: &str) -> Row {
    vec![Value::Int(invoice_id), Value::Int(line), Value::text(product)]
}

/// Writes the export, and the events with which the connector announces the tables.
pub fn write_start(folder: &Path, has_staff: bool) {
    let customers = [customer(1, "Ada"), customer(2, "Bo")];
    let invoices = [invoice(1, 1, "draft", 1000), invoice(2, 2, "sent", 2050)];
    let items = [item(1, 1, "pen"), item(1, 2, "ink")];
    let (staff, shifts) = (staff::rows(), staff::shifts());
    let mut tables: Vec<(&Table, Vec<&Row>)> = vec![
        (&CUSTOMERS, customers.iter().collect()),
        (&INVOICES, invoices.iter().collect()),
        (&ITEMS, items.iter().collect()),
    ];
    if has_staff {
        tables.push((&staff::STAFF, staff.iter().collect()));
        tables.push((&staff::SHIFTS, shifts.iter().collect()));
    }
    write_export(&folder.join("exports"), instant(EXPORT_START), &tables, ROWS_PER_GROUP).unwrap();
    let announcements = tables.iter().map(|(table, _)| table.announcement(instant(CONNECTOR_START)));
    write_lines(&folder.join("changes/schema.json"), announcements).unwrap();
}

/// Writes a file for each change up to `now` that has none yet.
pub fn write_changes(folder: &Path, now: Instant) {
    for event in binlog().events.iter().filter(|event| event.at <= now) {
        let file = folder.join(format!("changes/{}.json", event.transaction));
        if !file.exists() {
            write_lines(&file, [event.json()]).unwrap();
        }
    }
}

fn binlog() -> Binlog {
    let mut log = Binlog::default();
    log.update("2025-10-01 06:00", &INVOICES, invoice(1, 1, "draft", 1000), invoice(1, 1, "sent", 1000));
    log.insert("2025-10-01 08:00", &INVOICES, invoice(3, 1, "draft", 525));
    log.delete("2025-10-01 10:00", &INVOICES, invoice(2, 2, "sent", 2050));
    log.update("2025-10-02 06:00", &INVOICES, invoice(1, 1, "sent", 1000), invoice(1, 1, "paid", 1000));
    log.update("2025-10-02 09:00", &CUSTOMERS, customer(2, "Bo"), customer(2, "Bob"));
    log.insert("2025-10-02 12:00", &INVOICES, invoice(4, 2, "draft", 700));
    log.delete("2025-10-02 13:00", &INVOICES, invoice(4, 2, "draft", 700));
    log.update("2025-10-03 00:00", &ITEMS, item(1, 2, "ink"), item(1, 2, "nib"));
    log.update("2025-10-04 06:00", &INVOICES, invoice(3, 1, "draft", 525), invoice(3, 1, "sent", 525));
    log.insert("2025-10-04 07:00", &INVOICES, invoice(5, 2, "draft", 100));
    log.delete("2025-10-05 06:00", &INVOICES, invoice(1, 1, "paid", 1000));
    log
}

/// Changes in the order of their commits. Each is a transaction of its own, and those are numbered from 1.
#[derive(Default)]
struct Binlog {
    events: Vec<Event>,
}

impl Binlog {
    fn insert(&mut self, at: &str, table: &'static Table, row: Row) {
        self.push(at, table, None, Some(row));
    }

    fn update(&mut self, at: &str, table: &'static Table, before: Row, after: Row) {
        self.push(at, table, Some(before), Some(after));
    }

    fn delete(&mut self, at: &str, table: &'static Table, row: Row) {
        self.push(at, table, Some(row), None);
    }

    fn push(&mut self, at: &str, table: &'static Table, before: Option<Row>, after: Option<Row>) {
        let number = self.events.len() as u64 + 1;
        self.events.push(Event { table, at: instant(at), place: number, transaction: number, before, after });
    }
}

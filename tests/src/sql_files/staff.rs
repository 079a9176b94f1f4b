//! Two more tables of the shop, for the files on MySQL's meaning. `tests/sql/README.md` shows the same rows.

use snapflight::demo::lake::{Row, Table, Value};
use snapflight_core::Instant;
use snapflight_core::instant::parse_zone;

pub static STAFF: Table = Table {
    name: "staff",
    columns: &[
        ("id", "bigint"),
        ("name", "varchar(20) collate utf8mb4_0900_ai_ci"),
        ("city", "varchar(20) collate utf8mb4_general_ci"),
        ("badge", "varchar(20) collate utf8mb4_bin"),
        ("role", "enum('owner','manager','clerk')"),
        ("boss", "bigint"),
        ("pay", "decimal(10,2)"),
        ("hired", "timestamp"),
    ],
    key: 1,
};

pub fn rows() -> Vec<Row> {
    let person = |id, [name, city, badge, role]: [&str; 4], boss: Option<i64>, cents: Option<i64>, hired| {
        let hired = Instant::parse(hired, &parse_zone("UTC").unwrap()).unwrap();
        let mut row = vec![Value::Int(id)];
        row.extend([name, city, badge, role].map(Value::text));
        row.extend([boss.map_or(Value::Null, Value::Int), cents.map_or(Value::Null, Value::Cents), Value::Time(hired)]);
        row
    };
    vec![
        person(1, ["Zoë", "Köln", "a1", "owner"], None, Some(9000), "2025-08-31 14:00"),
        person(2, ["adam", "koln ", "A1", "manager"], Some(1), Some(5000), "2025-08-31 16:00"),
        person(3, ["ZOE", "Tokyo", "b2 ", "clerk"], Some(2), Some(2000), "2025-09-01 00:00"),
        person(4, ["Straße", "TOKYO", "b2", "clerk"], Some(2), None, "2025-09-30 10:00"),
        person(5, ["adam ", "Lyon", "10x", "manager"], Some(1), Some(3000), "2025-07-01 12:00"),
    ]
}

pub static SHIFTS: Table = Table {
    name: "shifts",
    columns: &[("id", "bigint"), ("days", "set('sat','sun','mon')"), ("since", "year")],
    key: 1,
};

pub fn shifts() -> Vec<Row> {
    let shift = |id, days, since| vec![Value::Int(id), Value::text(days), Value::Int(since)];
    vec![shift(1, "sat,mon", 1999), shift(2, "mon", 2024)]
}

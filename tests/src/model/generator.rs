//! Makes up some days in the life of one table: row changes, DDL, snapshots and daily exports.
//!
//! A column's name always has one type, widening aside. The key's columns and `shelf` are never dropped or renamed.

use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, IteratorRandom};
use snapflight_core::Instant;
use snapflight_core::instant::{DAY, HOUR, MINUTE, SECOND};

use super::database::{Change, Database, Export, START, TruncateLogging};
use super::table::{Column, ColumnType, Row, Table, Value};

/// The names that the table goes by. A rename takes it from one to the other.
pub const NAMES: [&str; 2] = ["items", "goods"];
const SHADOW_NAME: &str = "_items_new";
const OLD_NAME: &str = "_items_old";

const INITIAL_ROWS: usize = 25;
/// How long before its task started an export may have been cut. It is the product's default.
const EXPORT_MARGIN: i64 = 3 * HOUR;
const EXTRACTION_DELAY: i64 = 10 * MINUTE;

/// How long a database lives, and how likely it is that something else happens before a row change.
struct Pace {
    days: i64,
    discontinuity_rate: f64,
    statement_rate: f64,
}

/// Three days with many statements.
pub fn random_database(random: &mut StdRng) -> Database {
    // Without discontinuities every answer must be complete, so half of the databases have none.
    let discontinuity_rate = if random.random_bool(0.5) { 0.0 } else { 0.015 };
    generate(&Pace { days: 3, discontinuity_rate, statement_rate: 0.035 }, random)
}

/// Eight days with a statement now and then, so that most exports follow from the one before by row changes alone.
pub fn random_quiet_database(random: &mut StdRng) -> Database {
    generate(&Pace { days: 8, discontinuity_rate: 0.0005, statement_rate: 0.001 }, random)
}

fn generate(pace: &Pace, random: &mut StdRng) -> Database {
    let mut generator = Generator {
        random,
        days: pace.days,
        database: Database::default(),
        name: NAMES[0],
        clock: START,
        last_lock: START,
        dropped_columns: Vec::new(),
    };
    generator.begin();
    while generator.clock < START.plus(pace.days * DAY) {
        if generator.random.random_bool(pace.discontinuity_rate) {
            generator.make_discontinuity();
        } else if generator.random.random_bool(pace.statement_rate) {
            generator.run_statement();
        }
        generator.change_row();
    }
    generator.database
}

/// A row for the table. Values come from small sets, so that keys collide and filters match.
pub fn random_row(table: &Table, random: &mut StdRng) -> Row {
    table.columns.iter().map(|column| random_value(column, random)).collect()
}

fn random_value(column: &Column, random: &mut StdRng) -> Value {
    match column.name.as_str() {
        "id" => return Value::Int(random.random_range(-20..20)),
        "line" => return Value::Int(random.random_range(0..3)),
        "code" => {
            let prefix = ["", "é", "a\"b"].choose(random).unwrap();
            return Value::Text(format!("{prefix}{}", random.random_range(0..9)));
        }
        _ => {}
    }
    if random.random_bool(0.2) {
        return Value::Null;
    }
    match column.column_type {
        ColumnType::Int => Value::Int(random.random_range(0..3)),
        ColumnType::BigInt => Value::Int(*[0, 1, 1 << 40].choose(random).unwrap()),
        ColumnType::Varchar => Value::Text(["", "new", "worn", "lost"].choose(random).unwrap().to_string()),
        ColumnType::Decimal => Value::Cents(random.random_range(-2..3) * 12_345),
    }
}

fn random_empty_table(random: &mut StdRng) -> Table {
    let key = match random.random_range(0..3) {
        0 => vec![Column::new("id", ColumnType::BigInt)],
        1 => vec![Column::new("code", ColumnType::Varchar)],
        _ => vec![Column::new("code", ColumnType::Varchar), Column::new("line", ColumnType::Int)],
    };
    let other_columns = vec![
        Column::new("shelf", ColumnType::Int),
        Column::new("note", ColumnType::Varchar),
        Column::new("price", ColumnType::Decimal),
    ];
    Table::new(key, other_columns)
}

fn emptied(table: &Table) -> Table {
    Table { rows: Default::default(), ..table.clone() }
}

struct Generator<'a> {
    random: &'a mut StdRng,
    days: i64,
    database: Database,
    /// The table's present name.
    name: &'static str,
    clock: Instant,
    /// When the last statement that locked the table ended. No later transaction began before that.
    last_lock: Instant,
    /// Columns that may be added again.
    dropped_columns: Vec<Column>,
}

impl Generator<'_> {
    fn table(&self) -> Table {
        self.database.last().tables[self.name].clone()
    }

    fn random_rows(&mut self, table: &Table, count: usize) -> Vec<Row> {
        (0..count).map(|_| random_row(table, self.random)).collect()
    }

    /// The table's first rows are known from its creation, from a snapshot, or only from an export.
    fn begin(&mut self) {
        let mut table = random_empty_table(self.random);
        let rows = self.random_rows(&table, INITIAL_ROWS);
        match self.random.random_range(0..4) {
            0 => self.database.log(self.name, Change::Create(table), START),
            1 => {
                self.database.log(self.name, Change::Announce(table), START);
                self.log_locking(self.name, Change::Snapshot { unlogged: rows });
            }
            _ => {
                rows.iter().for_each(|row| table.put(row));
                self.database.log(self.name, Change::Announce(table), START);
                self.schedule_exports();
                self.database.known_from = self.database.exports[0].extracted;
                return;
            }
        }
        self.database.known_from = self.database.last().effective_time;
        if self.random.random_bool(0.5) {
            self.schedule_exports();
        }
    }

    fn schedule_exports(&mut self) {
        for day in 0..self.days {
            let started = START.plus(day * DAY + 4 * HOUR + self.random.random_range(0..7200) * SECOND);
            let shown = started.plus(self.random.random_range(-EXPORT_MARGIN..=EXTRACTION_DELAY));
            self.database.exports.push(Export { started, extracted: started.plus(EXTRACTION_DELAY), shown });
        }
    }

    /// Logs a statement that no transaction overlaps, and that has a second to itself.
    fn log_locking(&mut self, table: &'static str, change: Change) {
        self.clock = self.clock.plus(self.random.random_range(SECOND..20 * MINUTE));
        self.database.log(table, change, self.clock);
        self.clock = self.clock.plus(SECOND);
        self.last_lock = self.clock;
    }

    fn change_row(&mut self) {
        let shares_an_instant = self.random.random_bool(0.2);
        if !shares_an_instant {
            self.clock = self.clock.plus(self.random.random_range(1..50 * MINUTE));
        }
        let commits_late = self.random.random_bool(0.1);
        let lag = if commits_late { self.random.random_range(0..30 * MINUTE) } else { 0 };
        let change = self.random_row_change();
        self.database.log(self.name, change, self.clock.plus(-lag).max(self.last_lock));
    }

    fn random_row_change(&mut self) -> Change {
        let table = &self.database.last().tables[self.name];
        let after = random_row(table, self.random);
        if let Some(before) = table.rows.get(table.key_of(&after)).cloned() {
            return if self.random.random_bool(0.4) {
                Change::Delete(before)
            } else {
                Change::Update { before, after }
            };
        }
        match table.rows.values().choose(self.random).cloned() {
            Some(before) if self.random.random_bool(0.1) => Change::Update { before, after },
            Some(before) if self.random.random_bool(0.1) => Change::Rekey { before, after },
            _ => Change::Insert(after),
        }
    }

    /// Alters a column, truncates the table or takes another snapshot. The product must follow all of these.
    fn run_statement(&mut self) {
        let table = self.table();
        let after_shelf = &table.columns[table.key_length + 1..];
        let changeable = after_shelf.choose(self.random);
        let ints = table.columns[table.key_length..].iter().filter(|column| column.column_type == ColumnType::Int);
        let narrow = ints.choose(self.random).map(|column| column.name.clone());
        let change = match self.random.random_range(0..7) {
            0 if let Some(column) = changeable => return self.drop_column(column.clone()),
            1 if let Some(column) = changeable => {
                Change::RenameColumn { from: column.name.clone(), to: self.unused_column_name() }
            }
            2 if let Some(name) = narrow => Change::WidenColumn(name),
            3 => {
                let ways = [TruncateLogging::Event, TruncateLogging::Statement, TruncateLogging::Both];
                Change::Truncate(*ways.choose(self.random).unwrap())
            }
            4 => Change::Snapshot { unlogged: self.random_rows(&table, 5) },
            _ => Change::AddColumn(self.new_column()),
        };
        self.log_locking(self.name, change);
    }

    fn drop_column(&mut self, column: Column) {
        self.log_locking(self.name, Change::DropColumn(column.name.clone()));
        self.dropped_columns.push(column);
    }

    fn unused_column_name(&self) -> String {
        format!("c{}", self.database.entries.len())
    }

    fn new_column(&mut self) -> Column {
        let column_type = *[ColumnType::Int, ColumnType::Varchar, ColumnType::Decimal].choose(self.random).unwrap();
        let column = self.dropped_columns.pop().unwrap_or_else(|| Column::new(&self.unused_column_name(), column_type));
        Column { default: random_value(&column, self.random), ..column }
    }

    fn make_discontinuity(&mut self) {
        let table = self.table();
        match self.random.random_range(0..7) {
            0 | 1 => {
                self.log_locking(self.name, Change::Drop);
                self.log_locking(self.name, Change::Create(emptied(&table)));
            }
            2 | 3 => {
                let to = if self.name == NAMES[0] { NAMES[1] } else { NAMES[0] };
                self.log_locking(self.name, Change::Rename { to });
                self.name = to;
            }
            4 | 5 => self.swap_in_a_copy(table),
            _ => self.log_locking(self.name, Change::DropPartition(table.rows.into_values().step_by(3).collect())),
        }
    }

    /// Adds a column as gh-ost does.
    fn swap_in_a_copy(&mut self, mut copy: Table) {
        copy.add_column(&self.new_column());
        let connector_reports_shadow = self.random.random_bool(0.75);
        if connector_reports_shadow {
            self.log_locking(SHADOW_NAME, Change::Create(emptied(&copy)));
            for row in copy.rows.into_values() {
                self.database.log(SHADOW_NAME, Change::Insert(row), self.clock);
            }
        } else {
            self.log_locking(SHADOW_NAME, Change::Create(copy));
        }
        self.log_locking(self.name, Change::Swap { shadow: SHADOW_NAME, old: OLD_NAME });
        self.log_locking(OLD_NAME, Change::Drop);
    }
}

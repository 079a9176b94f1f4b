//! A MySQL database whose every past state is known. It takes only the type of an instant from the product.

mod database;
mod generator;
mod table;

pub use database::{Change, DATABASE, Database, Entry, Export, START, TruncateLogging};
pub use generator::{NAMES, random_database, random_quiet_database, random_row};
pub use table::{Column, ColumnType, Record, Row, Table, Value};

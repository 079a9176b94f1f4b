//! Moves a sandbox from one instant to another, and says what has been written since.

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use serde::Serialize;
use snapflight_core::Instant;
use snapflight_core::name::backticked;
use snapflight_engine::read::system_tables::TableDefinition;
use snapflight_engine::request::{Instants, Moment};
use snapflight_engine::settings::MysqlAddress;

use super::difference::{Direction, apply_changes, replace_rows};
use super::host::Host;
use super::witness::Witness;
use crate::client::Client;
use crate::restore::Past;

const TABLES_AT_ONCE: usize = 8;

pub struct Sandbox {
    source: Client,
    /// The database's name in the source.
    name: String,
    /// With none, the sandbox has all of the database's tables.
    tables: Vec<String>,
    host: Host,
    /// It is `None` before the first move, and after one that failed.
    loaded: Option<Loaded>,
}

/// A point of the source's past.
struct Stop {
    now: Instant,
    /// As the `from` or the `to` of a request for changes.
    moment: String,
    past: Past,
}

struct Loaded {
    stop: Stop,
    witness: Witness,
    /// The tables as the witness saw them when they had been loaded.
    witnessed_tables: Vec<TableDefinition>,
    /// The host's time at the end of the last move.
    moved_at: Instant,
}

/// Where and how to read what the application has written since the last move.
#[derive(Serialize)]
pub struct Writes {
    pub server: String,
    pub from: String,
    pub to: String,
    pub tables: Vec<WrittenTable>,
    #[serde(skip)]
    pub past: Past,
}

#[derive(Serialize)]
pub struct WrittenTable {
    /// The name by which `server` knows it.
    pub label: String,
    pub name_in_source: String,
    pub has_key: bool,
}

impl Sandbox {
    /// It is empty until its first move.
    pub fn new(source: Client, name: String, tables: Vec<String>, host: Host) -> Self {
        Self { source, name, tables, host, loaded: None }
    }

    pub fn url(&self) -> String {
        self.host.application.url_with_password()
    }

    /// Returns the instant at which `NOW()` then stands. A past that cannot be read leaves the sandbox as it is.
    pub async fn move_to(&mut self, instants: Instants) -> Result<Instant> {
        let stop = self.open_stop(instants).await?;
        let now = stop.now;
        self.host.shut_out_application().await?;
        let loaded = match self.loaded.take() {
            None => self.load(stop).await?,
            Some(loaded) => match self.apply_difference(&loaded, &stop).await {
                Ok(()) => Loaded { stop, moved_at: self.host.clock().await?, ..loaded },
                Err(cause) => {
                    tracing::info!("loading the sandbox again, as {cause:#}");
                    self.host.run("ROLLBACK").await?;
                    loaded.witness.stop().await?;
                    self.load(stop).await?
                }
            },
        };
        self.host.admit_application(now).await?;
        self.loaded = Some(loaded);
        Ok(now)
    }

    async fn open_stop(&self, instants: Instants) -> Result<Stop> {
        let now = self.source.instant_of(&instants).await?;
        let (moment, instants) = match &instants {
            Instants::BeforeTransaction(id) => (Moment::BeforeTransaction(id).to_string(), instants),
            _ => (now.to_string(), Instants::At(now.to_string())),
        };
        let mut names: Vec<String> = self.tables.iter().map(|table| format!("{}.{table}", self.name)).collect();
        if names.is_empty() {
            names.push(format!("{}.*", self.name));
        }
        let mut past = Past::open(self.source.clone(), &names, instants).await?;
        past.rename_database(&self.host.database);
        Ok(Stop { now, moment, past })
    }

    async fn load(&mut self, stop: Stop) -> Result<Loaded> {
        self.host.load(&stop.past).await?;
        self.host.run(&format!("USE {}", backticked(&self.host.database))).await?;
        let followed = MysqlAddress { database: Some(self.host.database.clone()), ..self.host.admin.clone() };
        let witness = Witness::start(&followed).await?;
        let moved_at = self.host.clock().await?;
        let witnessed_tables = self.witnessed(&witness, moved_at).await?.tables;
        Ok(Loaded { stop, witness, witnessed_tables, moved_at })
    }

    /// The sandbox's tables at an instant of the host's clock, once the witness has seen all up to then.
    async fn witnessed(&self, witness: &Witness, at: Instant) -> Result<Past> {
        Past::open(witness.client.clone(), &[format!("{}.*", self.host.database)], Instants::At(at.to_string())).await
    }

    async fn apply_difference(&mut self, loaded: &Loaded, stop: &Stop) -> Result<()> {
        ensure!(are_defined_alike(&loaded.stop.past.tables, &stop.past.tables), "the tables' definitions differ");
        let until = self.host.clock().await?;
        let written = self.witnessed(&loaded.witness, until).await?;
        ensure!(are_defined_alike(&loaded.witnessed_tables, &written.tables), "the application has run DDL");
        let route = Route { loaded, stop, written: &written, until };
        let per_table = stream::iter(&stop.past.tables).map(|table| route.statements(table));
        let statements: Vec<String> = per_table.buffered(TABLES_AT_ONCE).try_concat().await?;
        self.host.run("START TRANSACTION").await?;
        for statement in statements {
            self.host.run(&statement).await?;
        }
        self.host.run("COMMIT").await?;
        self.host.rewind_counters(&stop.past.tables).await
    }

    pub async fn writes(&mut self) -> Result<Writes> {
        let until = self.host.clock().await?;
        let loaded = self.loaded.as_ref().context("the sandbox is at no instant; move it first")?;
        let mut past = self.witnessed(&loaded.witness, until).await?;
        past.tables.retain(|table| loaded.witnessed_tables.iter().any(|own| own.name == table.name));
        let tables = past.tables.iter().map(|table| WrittenTable {
            label: table.label.clone(),
            name_in_source: format!("{}.{}", self.name, table.name.table),
            has_key: !table.key.is_empty(),
        });
        let (from, to) = (loaded.moved_at.to_string(), until.to_string());
        Ok(Writes { server: loaded.witness.server.clone(), from, to, tables: tables.collect(), past })
    }

    pub async fn close(self) -> Result<()> {
        if let Some(loaded) = self.loaded {
            loaded.witness.stop().await?;
        }
        self.host.close().await
    }
}

fn are_defined_alike(some: &[TableDefinition], others: &[TableDefinition]) -> bool {
    some.iter().map(|table| &table.statements).eq(others.iter().map(|table| &table.statements))
}

/// The way from what the application has left to the next stop, which leads through the last stop.
struct Route<'a> {
    loaded: &'a Loaded,
    stop: &'a Stop,
    written: &'a Past,
    until: Instant,
}

impl Route<'_> {
    async fn statements(&self, table: &TableDefinition) -> Result<Vec<String>> {
        let witnessed = self.written.tables.iter().find(|own| own.name == table.name).context("a table is missing")?;
        let (from, to) = (self.loaded.moved_at.to_string(), self.until.to_string());
        let direction = if self.stop.now < self.loaded.stop.now { Direction::Backward } else { Direction::Forward };
        let (earlier, later) = match direction {
            Direction::Forward => (&self.loaded.stop.moment, &self.stop.moment),
            Direction::Backward => (&self.stop.moment, &self.loaded.stop.moment),
        };
        let (mut writes, mut changes) = tokio::try_join!(
            self.written.changes(witnessed, &from, Some(&to)),
            self.stop.past.changes(table, earlier, Some(later)),
        )?;
        if table.key.is_empty() || witnessed.key.is_empty() {
            let is_unchanged = writes.rest().await?.num_rows() == 0 && changes.rest().await?.num_rows() == 0;
            return if is_unchanged {
                Ok(Vec::new())
            } else {
                replace_rows(table, self.stop.past.rows(table, None).await?).await
            };
        }
        let mut statements = apply_changes(table, writes, Direction::Backward).await?;
        statements.extend(apply_changes(table, changes, direction).await?);
        Ok(statements)
    }
}

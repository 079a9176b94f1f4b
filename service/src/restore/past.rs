//! The tables of one instant, all read from one version of the log.

use anyhow::{Context, Result, bail};
use arrow::array::AsArray;
use snapflight_core::name::backticked;
use snapflight_engine::read::system_tables::TableDefinition;
use snapflight_engine::request::{
    ChangeMode, ChangesRequest, Conditions, DefinitionRequest, Instants, Operation, Request, SessionOptions,
    SnapshotRequest, Wait,
};

use crate::client::{Client, Rows};

/// An instant of a moment ago is waited for, as its changes may be on their way.
const WAIT_SECONDS: f64 = 5.0;

pub struct Past {
    client: Client,
    instants: Instants,
    options: SessionOptions,
    pub tables: Vec<TableDefinition>,
}

impl Past {
    /// Fails unless every table can be read, and is complete.
    pub async fn open(client: Client, names: &[String], instants: Instants) -> Result<Self> {
        let options = SessionOptions { require_complete: true, ..SessionOptions::default() };
        let mut past = Self { client, instants, options, tables: Vec::new() };
        for name in names {
            past.add(name).await?;
        }
        Ok(past)
    }

    async fn add(&mut self, name: &str) -> Result<()> {
        let wait = Some(Wait::from_seconds(WAIT_SECONDS)?);
        let request = DefinitionRequest { name: name.to_owned(), instants: self.instants.clone(), wait };
        let mut answer = self.get(Operation::Definition(request)).await?;
        let listing = answer.rest().await?;
        self.options.log_versions = answer.receipt.map(|receipt| receipt.log_versions);
        let details = listing.column_by_name(TableDefinition::COLUMN).and_then(|column| column.as_string_opt::<i32>());
        for text in details.context("the server sent no definitions")?.iter().flatten() {
            let table: TableDefinition = serde_json::from_str(text)?;
            match self.tables.iter().find(|known| known.name == table.name) {
                Some(known) if known.label != table.label => {
                    bail!("{} and {} would get one name; restore them apart", known.label, table.label);
                }
                Some(_) => {}
                None => self.tables.push(table),
            }
        }
        Ok(())
    }

    /// The rows have the table's columns by name, among others.
    pub async fn rows(&self, table: &TableDefinition, filter: Option<Conditions>) -> Result<Rows> {
        let request = SnapshotRequest {
            table: table.label.clone(),
            instants: self.instants.clone(),
            filter,
            ..SnapshotRequest::default()
        };
        self.get(Operation::Snapshot(request)).await
    }

    /// The changes between two moments, at the same version of the log. They are net changes if the table has a key.
    pub async fn changes(&self, table: &TableDefinition, from: &str, to: Option<&str>) -> Result<Rows> {
        let request = ChangesRequest {
            table: table.label.clone(),
            from: from.to_owned(),
            to: to.map(str::to_owned),
            mode: if table.key.is_empty() { ChangeMode::All } else { ChangeMode::Net },
            ..ChangesRequest::default()
        };
        self.get(Operation::Changes(request)).await
    }

    /// Gives the tables another database to be written to. They are read by their labels, as before.
    pub fn rename_database(&mut self, database: &str) {
        for table in &mut self.tables {
            let old = std::mem::replace(&mut table.name.database, database.to_owned());
            let [old_parents, new_parents] =
                [old.as_str(), database].map(|name| format!("REFERENCES {}.", backticked(name)));
            for statement in &mut table.statements {
                *statement = statement.replace(&old_parents, &new_parents);
            }
            for key in table.foreign_keys.iter_mut().filter(|key| key.parent.database == old) {
                database.clone_into(&mut key.parent.database);
            }
        }
    }

    async fn get(&self, operation: Operation) -> Result<Rows> {
        self.client.get(&Request { operation, options: self.options.clone() }).await
    }
}

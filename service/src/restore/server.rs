//! A MySQL that is restored into. The tables are built in databases of their own, and one rename puts all in place.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use futures::FutureExt;
use futures::future::LocalBoxFuture;
use mysql_async::Conn;
use mysql_async::prelude::Queryable;
use snapflight_core::name::backticked;
use snapflight_core::{TableName, sql_text};
use snapflight_engine::read::system_tables::TableDefinition;
use snapflight_engine::settings::MysqlAddress;
use snapflight_engine::{connect_to_mysql, mysql_failure};

use super::inserts::Insert;
use super::target::{SESSION, Target, staging_name};

/// MySQL's code for a value that was cut or replaced to fit its column.
const DATA_TRUNCATED: u32 = 1265;

pub struct TargetServer {
    address: MysqlAddress,
    connection: Conn,
    /// The database in which the tables of each database are built.
    staging: BTreeMap<String, String>,
    /// The staging database that the session is in.
    current: Option<String>,
    tables: Vec<TableName>,
    /// Every database that may have been created, and is to go again if the restore fails.
    created: Vec<String>,
}

impl TargetServer {
    /// Refuses the source itself, and a server that has one of the tables.
    pub async fn connect(address: MysqlAddress, tables: &[TableDefinition]) -> Result<Self> {
        ensure!(
            address.database.is_none(),
            "tables keep the names of their databases; leave the database out of --into"
        );
        let connection = connect_to_mysql(&address).await?;
        let mut server = Self {
            address,
            connection,
            staging: BTreeMap::new(),
            current: None,
            tables: Vec::new(),
            created: Vec::new(),
        };
        server.run(SESSION).await?;
        let uuid: Option<String> =
            server.connection.query_first("SELECT @@server_uuid").await.map_err(mysql_failure)?;
        if tables.iter().flat_map(|table| &table.source_servers).any(|source| Some(source) == uuid.as_ref()) {
            bail!("{} is the source itself; restore into another server", server.address);
        }
        for TableDefinition { name, .. } in tables {
            let (database, table) = (sql_text::string(&name.database), sql_text::string(&name.table));
            let query = format!("information_schema.tables WHERE table_schema = {database} AND table_name = {table}");
            ensure!(
                !server.has_any(&query).await?,
                "{} has a table {name} already; drop or rename it first",
                server.address
            );
        }
        Ok(server)
    }

    pub async fn run(&mut self, statement: &str) -> Result<()> {
        Ok(self.connection.query_drop(statement).await.map_err(mysql_failure)?)
    }

    async fn has_any(&mut self, rows: &str) -> Result<bool> {
        let found: Option<u8> =
            self.connection.query_first(format!("SELECT 1 FROM {rows}")).await.map_err(mysql_failure)?;
        Ok(found.is_some())
    }

    async fn enter_staging_of(&mut self, database: &str) -> Result<()> {
        if !self.staging.contains_key(database) {
            let staging = staging_name();
            self.created.push(staging.clone());
            self.run(&format!("CREATE DATABASE {staging}")).await?;
            self.staging.insert(database.to_owned(), staging);
        }
        let staging = self.staging.get(database).cloned();
        if self.current != staging {
            self.run(&format!("USE {}", staging.as_deref().unwrap_or_default())).await?;
            self.current = staging;
        }
        Ok(())
    }

    async fn create_table(&mut self, table: &TableDefinition) -> Result<()> {
        self.enter_staging_of(&table.name.database).await?;
        for statement in &table.statements {
            self.run(statement).await?;
        }
        self.tables.push(table.name.clone());
        Ok(())
    }

    /// The session's mode turns errors into warnings, so a warning is a failure.
    async fn insert_rows(&mut self, table: &TableName, insert: &Insert) -> Result<()> {
        self.enter_staging_of(&table.database).await?;
        self.run(&insert.statement).await?;
        if u64::from(self.connection.get_warnings()) <= insert.unlabelled_enums {
            return Ok(());
        }
        let warnings: Vec<(String, u32, String)> =
            self.connection.query("SHOW WARNINGS").await.map_err(mysql_failure)?;
        let is_unexpected = |code: u32| code != DATA_TRUNCATED || insert.unlabelled_enums == 0;
        let warning = warnings.iter().find(|(_, code, _)| is_unexpected(*code)).or(warnings.first());
        bail!("MySQL did not take a value as it is: {}", warning.map_or("it gave no reason", |(_, _, message)| message))
    }

    async fn move_into_place(&mut self) -> Result<()> {
        for database in Vec::from_iter(self.staging.keys().cloned()) {
            let query = format!("information_schema.schemata WHERE schema_name = {}", sql_text::string(&database));
            if !self.has_any(&query).await? {
                self.run(&format!("CREATE DATABASE {}", backticked(&database))).await?;
                self.created.push(database);
            }
        }
        let rename = |table: &TableName| {
            let staged = TableName::new(&self.staging[&table.database], &table.table);
            format!("{} TO {}", staged.backticked(), table.backticked())
        };
        self.run(&format!("RENAME TABLE {}", self.tables.iter().map(rename).collect::<Vec<_>>().join(", "))).await?;
        self.created = self.staging.values().cloned().collect();
        self.drop_created().await
    }

    async fn drop_created(&mut self) -> Result<()> {
        while let Some(database) = self.created.last().cloned() {
            self.run(&format!("DROP DATABASE IF EXISTS {}", backticked(&database))).await?;
            self.created.pop();
        }
        Ok(())
    }

    /// The connection may be broken, or in the middle of a statement.
    async fn clean_up(&mut self) -> Result<()> {
        let left =
            format!("these databases are left on {}, and can be dropped: {}", self.address, self.created.join(", "));
        let cleaning = async {
            let interrupted = self.connection.id();
            self.connection = connect_to_mysql(&self.address).await?;
            // It is an error only if that session has ended already.
            self.run(&format!("KILL {interrupted}")).await.ok();
            self.run(SESSION).await?;
            // An interruption may have come just as the rename ran. It then leaves the tables whole.
            for database in Vec::from_iter(self.staging.keys().cloned()) {
                let query = format!("information_schema.tables WHERE table_schema = {}", sql_text::string(&database));
                if self.has_any(&query).await? {
                    self.created.retain(|created| *created != database);
                }
            }
            self.drop_created().await
        };
        cleaning.await.context(left)
    }
}

impl Target for TargetServer {
    fn create<'a>(&'a mut self, table: &'a TableDefinition) -> LocalBoxFuture<'a, Result<()>> {
        self.create_table(table).boxed_local()
    }

    fn insert<'a>(&'a mut self, table: &'a TableName, insert: &'a Insert) -> LocalBoxFuture<'a, Result<()>> {
        self.insert_rows(table, insert).boxed_local()
    }

    fn finish(&mut self) -> LocalBoxFuture<'_, Result<()>> {
        self.move_into_place().boxed_local()
    }

    fn abandon(&mut self) -> LocalBoxFuture<'_, Result<()>> {
        self.clean_up().boxed_local()
    }
}

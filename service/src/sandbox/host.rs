//! The MySQL that a sandbox is on, with the one database and the one account that the sandbox makes there.

use std::time::Duration;

use anyhow::{Result, ensure};
use mysql_async::Conn;
use mysql_async::prelude::{FromRow, Queryable};
use snapflight_core::instant::SECOND;
use snapflight_core::name::backticked;
use snapflight_core::{Instant, sql_text};
use snapflight_engine::read::system_tables::TableDefinition;
use snapflight_engine::settings::MysqlAddress;
use snapflight_engine::{connect_to_mysql, mysql_failure};

use super::mysqld::{Mysqld, MysqldFlags, new_password};
use crate::restore::{Past, SESSION, TargetServer, load};

/// Stops the clock of each new connection whose account has this attribute. For any other, 0 lets the clock run.
const INIT_CONNECT: &str = "SET timestamp = COALESCE((SELECT MAX(CAST(attribute->>'$.snapflight_now' AS DECIMAL(20, 6))) \
    FROM information_schema.user_attributes WHERE CONCAT(user, '@', host) = CURRENT_USER()), 0)";
/// With these an application can leave nothing behind but tables, which a move notices.
const PRIVILEGES: &str =
    "SELECT, INSERT, UPDATE, DELETE, CREATE, DROP, ALTER, INDEX, REFERENCES, CREATE TEMPORARY TABLES, LOCK TABLES";
/// MySQL's names have up to 64 characters.
const LONGEST_KEPT_NAME: usize = 40;
const PAUSE_BETWEEN_LOOKS: Duration = Duration::from_millis(2);

pub struct Host {
    /// It is `None` on a scratch server.
    mysqld: Option<Mysqld>,
    /// An account that may do anything. The address names no database.
    pub admin: MysqlAddress,
    /// The application's account and database.
    pub application: MysqlAddress,
    pub database: String,
    connection: Conn,
}

impl Host {
    /// The database has the name that it has in the source.
    pub async fn private(flags: &MysqldFlags, database: &str) -> Result<Self> {
        let mysqld = Mysqld::start(flags).await?;
        Self::open(mysqld.address.clone(), Some(mysqld), database.to_owned()).await
    }

    /// The database gets a name that no other has.
    pub async fn scratch(admin: MysqlAddress, database: &str) -> Result<Self> {
        ensure!(admin.database.is_none(), "a sandbox makes a database of its own; leave the database out of the URL");
        let kept: String = database.chars().take(LONGEST_KEPT_NAME).collect();
        Self::open(admin, None, format!("{kept}_sandbox_{:08x}", rand::random::<u32>())).await
    }

    async fn open(admin: MysqlAddress, mysqld: Option<Mysqld>, database: String) -> Result<Self> {
        let application = MysqlAddress {
            user: format!("sandbox_{:016x}", rand::random::<u64>()),
            password: Some(new_password()),
            database: Some(database.clone()),
            ..admin.clone()
        };
        let connection = connect_to_mysql(&admin).await?;
        let mut host = Self { mysqld, admin, application, database, connection };
        host.run(&format!("{SESSION}, information_schema_stats_expiry = 0")).await?;
        Ok(host)
    }

    pub async fn run(&mut self, statement: &str) -> Result<()> {
        Ok(self.connection.query_drop(statement).await.map_err(mysql_failure)?)
    }

    async fn all<Row: FromRow + Send + 'static>(&mut self, query: &str) -> Result<Vec<Row>> {
        Ok(self.connection.query(query).await.map_err(mysql_failure)?)
    }

    /// Runs a statement that the witness is not to see.
    async fn run_unlogged(&mut self, statement: &str) -> Result<()> {
        self.run("SET sql_log_bin = OFF").await?;
        let outcome = self.run(statement).await;
        self.run("SET sql_log_bin = ON").await?;
        outcome
    }

    /// The server's own time, which its commits have.
    pub async fn clock(&mut self) -> Result<Instant> {
        let micros = self.all("SELECT TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))").await?;
        Ok(Instant(micros.first().copied().unwrap_or_default()))
    }

    /// Makes the database anew, with the tables of `past`.
    pub async fn load(&mut self, past: &Past) -> Result<()> {
        self.run_unlogged(&format!("DROP DATABASE IF EXISTS {}", backticked(&self.database))).await?;
        let mut target = TargetServer::connect(self.admin.clone(), &past.tables).await?;
        target.run("SET sql_log_bin = OFF, unique_checks = OFF").await?;
        load(past, None, &mut target).await?;
        Ok(())
    }

    /// Lets the application connect, with `NOW()` standing at `now`.
    pub async fn admit_application(&mut self, now: Instant) -> Result<()> {
        let init_connect: String = self.all("SELECT @@global.init_connect").await?.pop().unwrap_or_default();
        let user = self.application.user.clone();
        if init_connect != INIT_CONNECT {
            ensure!(init_connect.is_empty(), "{} has an init_connect, which a sandbox needs for NOW()", self.admin);
            self.run(&format!("SET GLOBAL init_connect = {}", sql_text::string(INIT_CONNECT))).await?;
        }
        let password = sql_text::string(self.application.password.as_deref().unwrap_or_default());
        // In a grant, `_` and `%` match other databases too.
        let database = backticked(&self.database.replace('\\', r"\\").replace('_', r"\_").replace('%', r"\%"));
        let seconds = format!("{}.{:06}", now.0 / SECOND, now.0 % SECOND);
        let statements = [
            format!("CREATE USER IF NOT EXISTS {user} IDENTIFIED BY {password}"),
            format!("GRANT {PRIVILEGES} ON {database}.* TO {user}"),
            format!(r#"ALTER USER {user} ACCOUNT UNLOCK ATTRIBUTE '{{"snapflight_now": "{seconds}"}}'"#),
        ];
        self.run_unlogged(&statements.join(";")).await?;
        // After one login the server takes the password from drivers that have neither TLS nor RSA.
        Ok(connect_to_mysql(&self.application).await?.disconnect().await.map_err(mysql_failure)?)
    }

    /// Ends the application's connections, which rolls back what they have left open, and lets no new one in.
    pub async fn shut_out_application(&mut self) -> Result<()> {
        let user = self.application.user.clone();
        self.run_unlogged(&format!("ALTER USER IF EXISTS {user} ACCOUNT LOCK")).await?;
        loop {
            let open: Vec<u64> =
                self.all(&format!("SELECT id FROM information_schema.processlist WHERE user = '{user}'")).await?;
            if open.is_empty() {
                return Ok(());
            }
            for id in open {
                // It is an error only if that connection has ended already.
                self.run(&format!("KILL {id}")).await.ok();
            }
            tokio::time::sleep(PAUSE_BETWEEN_LOOKS).await;
        }
    }

    /// Sets each `AUTO_INCREMENT` back to just above the highest id. Even an insert that is rolled back moves it.
    pub async fn rewind_counters(&mut self, tables: &[TableDefinition]) -> Result<()> {
        for table in tables {
            let Some(column) = table.columns.iter().find(|column| column.is_auto_increment) else { continue };
            let name = table.name.backticked();
            let is_ahead = format!(
                "SELECT 1 FROM information_schema.tables WHERE table_schema = {} AND table_name = {} \
                 AND auto_increment - 1 > (SELECT GREATEST(COALESCE(MAX({}), 0), 0) FROM {name})",
                sql_text::string(&table.name.database),
                sql_text::string(&table.name.table),
                backticked(&column.name),
            );
            if !self.all::<u8>(&is_ahead).await?.is_empty() {
                self.run_unlogged(&format!("ALTER TABLE {name} AUTO_INCREMENT = 1")).await?;
            }
        }
        Ok(())
    }

    /// Removes all that the sandbox has made. The connection may be in the middle of a statement.
    pub async fn close(mut self) -> Result<()> {
        if let Some(mysqld) = self.mysqld.take() {
            return mysqld.stop().await;
        }
        let interrupted = self.connection.id();
        self.connection = connect_to_mysql(&self.admin).await?;
        self.run(&format!("KILL {interrupted}")).await.ok();
        self.shut_out_application().await?;
        let (user, database) = (&self.application.user, backticked(&self.database));
        self.run_unlogged(&format!("DROP USER IF EXISTS {user}; DROP DATABASE IF EXISTS {database}")).await
    }
}

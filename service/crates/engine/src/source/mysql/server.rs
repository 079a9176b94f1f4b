//! What is asked of the MySQL server, besides its binlog and its rows.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use mysql_async::prelude::{FromRow, FromValue, Queryable};
use mysql_async::{Conn, Row};
use snapflight_core::instant::SECOND;
use snapflight_core::name::backticked;
use snapflight_core::{Error, ErrorKind, Instant, Result, TableName};

use super::charsets::CharacterTable;
use super::connection::{connect_to_mysql, mysql_failure};
use super::cursor::Place;
use super::gtid_set::GtidSet;
use crate::settings::MysqlAddress;

/// Values and definitions are read the same way whatever the server's defaults are, and nothing can be written.
const SESSION: &str = "SET time_zone = '+00:00', sql_mode = '', sql_quote_show_create = ON, autocommit = ON, \
    max_execution_time = 0, net_write_timeout = 3600, sql_select_limit = DEFAULT, sql_big_selects = ON, \
    information_schema_stats_expiry = 0, transaction_isolation = 'REPEATABLE-READ', transaction_read_only = ON";
/// A server that takes longer than this over a simple question is taken to be gone.
pub const LONGEST_SILENCE: Duration = Duration::from_secs(30);
/// A replica that says that it has caught up is taken to be no further behind its source than this.
const REPLICA_LAG: i64 = SECOND;
/// Where other sessions cannot be seen, one that is committing is given this long.
const ASSUMED_COMMIT: Duration = Duration::from_secs(1);
const COMMIT_POLL: Duration = Duration::from_millis(2);

/// What does not change while a server runs.
#[derive(Debug)]
pub struct ServerFacts {
    pub address: MysqlAddress,
    pub uuid: String,
    pub id: u32,
    pub version: [u32; 3],
    /// Whether the names of tables and databases are the same in any letter case.
    pub folds_names: bool,
    /// The name of each collation, by its number.
    pub collations: HashMap<u16, String>,
}

impl ServerFacts {
    pub fn folded(&self, name: &str) -> String {
        if self.folds_names { name.to_lowercase() } else { name.to_owned() }
    }

    pub fn folded_table(&self, name: &TableName) -> TableName {
        TableName::new(self.folded(&name.database), self.folded(&name.table))
    }
}

/// Where the binlog ended at some moment. All that had happened by then lies ahead of that place.
#[derive(Clone, Debug)]
pub struct Probe {
    pub file_name: String,
    pub place: Place,
    /// Every transaction that is earlier than this lies ahead of the place. A replica that lags knows no such time.
    pub time: Option<Instant>,
    /// Transactions that lie ahead of the place. The very last may be missing.
    pub gtids: GtidSet,
}

/// The tables and databases that the account can see.
pub struct Listing {
    /// About how many rows each table has.
    pub tables: BTreeMap<TableName, u64>,
    /// The default collation of each database.
    pub databases: Vec<(String, String)>,
}

pub struct Server {
    pub(super) connection: Conn,
    pub facts: Arc<ServerFacts>,
}

impl Server {
    pub async fn connect(address: &MysqlAddress) -> Result<Self> {
        let mut connection = connect_to_mysql(address).await?;
        let version: String = one(&mut connection, "SELECT @@version").await?;
        let version = supported_version(&version)?;
        connection.query_drop(SESSION).await.map_err(mysql_failure)?;
        let (uuid, id, case_setting): (String, u32, u8) =
            one(&mut connection, "SELECT @@server_uuid, @@server_id, @@lower_case_table_names").await?;
        let collations = all(&mut connection, "SELECT id, collation_name FROM information_schema.collations").await?;
        let facts = ServerFacts {
            address: address.clone(),
            uuid,
            id,
            version,
            folds_names: case_setting != 0,
            collations: collations.into_iter().collect(),
        };
        Ok(Self { connection, facts: Arc::new(facts) })
    }

    /// One more connection to the server of `facts`. It is an error if another server has taken over the address.
    pub async fn connect_again(facts: Arc<ServerFacts>) -> Result<Self> {
        let mut connection = connect_to_mysql(&facts.address).await?;
        connection.query_drop(SESSION).await.map_err(mysql_failure)?;
        if one::<String>(&mut connection, "SELECT @@server_uuid").await? != facts.uuid {
            let remedy = "give the address of one server, and not of a group of readers";
            return Err(ErrorKind::Unavailable.error(format!("another server answers at {}; {remedy}", facts.address)));
        }
        Ok(Self { connection, facts })
    }

    pub(super) async fn one<T: FromRow>(&mut self, query: &str) -> Result<T> {
        one(&mut self.connection, query).await
    }

    pub(super) async fn all<T: FromRow>(&mut self, query: &str) -> Result<Vec<T>> {
        all(&mut self.connection, query).await
    }

    pub(super) async fn now(&mut self) -> Result<Instant> {
        self.one("SELECT CAST(UNIX_TIMESTAMP(NOW(6)) * 1000000 AS SIGNED)").await.map(Instant)
    }

    /// MySQL dates a transaction while it holds the lock on the binlog, which asking for the binlog's end takes too.
    /// So the time is asked for first.
    pub async fn probe(&mut self) -> Result<Probe> {
        let now = self.now().await?;
        let time = self.lag().await?.map(|lag| now.plus(-lag));
        let status = self.binlog_status().await?;
        let file_name: String = field(&status, "File")?;
        Ok(Probe {
            place: Place::new(&file_name, field(&status, "Position")?),
            file_name,
            time,
            gtids: field::<String>(&status, "Executed_Gtid_Set")?.into(),
        })
    }

    pub(super) async fn binlog_status(&mut self) -> Result<Row> {
        self.one(if self.facts.version >= [8, 2, 0] { "SHOW BINARY LOG STATUS" } else { "SHOW MASTER STATUS" }).await
    }

    /// By how much the server may lag behind those from which it replicates. `None` if that is not known.
    async fn lag(&mut self) -> Result<Option<i64>> {
        let channels: Vec<Row> = self.all("SHOW REPLICA STATUS").await?;
        let mut lag = 0;
        for channel in channels {
            match field::<Option<u64>>(&channel, "Seconds_Behind_Source")? {
                Some(0) => lag = REPLICA_LAG,
                // A replica that has been promoted may still list the source that it had.
                None if !self.one::<bool>("SELECT @@read_only").await? => {}
                Some(_) | None => return Ok(None),
            }
        }
        Ok(Some(lag))
    }

    pub async fn listing(&mut self) -> Result<Listing> {
        const TABLES: &str = "SELECT table_schema, table_name, COALESCE(table_rows, 0) FROM information_schema.tables \
            WHERE table_type = 'BASE TABLE'";
        let mut tables = BTreeMap::new();
        for (database, table, rows) in self.all::<(String, String, u64)>(TABLES).await? {
            tables.insert(self.facts.folded_table(&TableName::new(database, table)), rows);
        }
        Ok(Listing {
            tables,
            databases: self.all("SELECT schema_name, default_collation_name FROM information_schema.schemata").await?,
        })
    }

    /// Waits for the transactions that are in the binlog by now, and whose rows cannot be read yet.
    pub(super) async fn await_commits(&mut self) -> Result<()> {
        const COMMITTING: &str = "SELECT id FROM information_schema.processlist \
            WHERE state LIKE '%handler commit%' OR state LIKE '%semi-sync ACK%'";
        if !self.sees_other_sessions().await? {
            tokio::time::sleep(ASSUMED_COMMIT).await;
            return Ok(());
        }
        let mut awaited: Vec<u64> = self.all(COMMITTING).await?;
        while !awaited.is_empty() {
            tokio::time::sleep(COMMIT_POLL).await;
            let committing: Vec<u64> = self.all(COMMITTING).await?;
            awaited.retain(|session| committing.contains(session));
        }
        Ok(())
    }

    /// Whether the account has `PROCESS`, by a grant or by a role. Reading this table needs the same privilege.
    pub(super) async fn sees_other_sessions(&mut self) -> Result<bool> {
        match self.all::<u8>("SELECT 1 FROM information_schema.innodb_cmp LIMIT 1").await {
            Err(error) if error.kind == ErrorKind::Denied => Ok(false),
            outcome => outcome.map(|_| true),
        }
    }

    /// Has the server convert every character of up to three bytes. One of three starts with 0x8F, and is Japanese.
    pub async fn character_table(&mut self, charset: &str) -> Result<CharacterTable> {
        let text = format!("CONVERT(code USING {})", backticked(charset));
        let query = format!(
            "WITH RECURSIVE byte (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM byte WHERE n < 255), \
             codes (code) AS (SELECT CHAR(n) FROM byte \
                UNION ALL SELECT CHAR(high.n, low.n) FROM byte high, byte low WHERE high.n > 127 \
                UNION ALL SELECT CHAR(143, high.n, low.n) FROM byte high, byte low WHERE high.n > 160 AND low.n > 160) \
             SELECT code, CONVERT({text} USING utf8mb4) FROM codes \
             WHERE CHAR_LENGTH({text}) = 1 AND LENGTH({text}) = LENGTH(code)"
        );
        let characters: Vec<(Vec<u8>, String)> = self.all(&query).await?;
        Ok(characters.into_iter().filter_map(|(code, text)| Some((code, text.chars().next()?))).collect())
    }
}

/// Older servers and MariaDB do not log when a transaction committed.
fn supported_version(text: &str) -> Result<[u32; 3]> {
    let mut numbers = text.split(|character: char| !character.is_ascii_digit()).map(|part| part.parse().unwrap_or(0));
    let version = std::array::from_fn(|_| numbers.next().unwrap_or(0));
    if text.contains("MariaDB") || version < [8, 0, 22] {
        let problem = format!("the server is {text}, and --mysql needs MySQL 8.0.22 or later");
        return Err(Error::invalid(format!("{problem}; follow it with Debezium and --changes")));
    }
    Ok(version)
}

async fn all<T: FromRow>(connection: &mut Conn, query: &str) -> Result<Vec<T>> {
    let answer = tokio::time::timeout(LONGEST_SILENCE, connection.query::<Row, _>(query)).await;
    let rows = answer.map_err(|_| silence())?.map_err(mysql_failure)?;
    rows.into_iter().map(|row| T::from_row_opt(row).map_err(|_| unexpected_answer(query))).collect()
}

async fn one<T: FromRow>(connection: &mut Conn, query: &str) -> Result<T> {
    all(connection, query).await?.into_iter().next().ok_or_else(|| unexpected_answer(query))
}

pub(super) fn field<T: FromValue>(row: &Row, name: &str) -> Result<T> {
    row.get_opt(name).and_then(Result::ok).ok_or_else(|| unexpected_answer(name))
}

fn unexpected_answer(question: &str) -> Error {
    ErrorKind::Unavailable.error(format!("the server's answer for {question} is not what MySQL gives"))
}

pub fn silence() -> Error {
    ErrorKind::Unavailable.error(format!("the server has been silent for {} s", LONGEST_SILENCE.as_secs()))
}

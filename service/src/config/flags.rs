//! The flags and variables of `serve`. Each is a key of the config file, spelled with hyphens.

use std::path::PathBuf;

use anyhow::{Result, bail};
use serde::Serialize;
use toml::{Table, Value};

#[derive(clap::Args, Serialize, Default)]
pub struct ServeFlags {
    /// Read a server's tables and follow its binlog: mysql://USER@HOST:PORT. The password is taken from MYSQL_PWD
    #[arg(long, env = "SNAPFLIGHT_MYSQL", hide_env_values = true, value_name = "URL")]
    pub mysql: Option<String>,
    /// A file that holds the password for --mysql
    #[arg(long, env = "SNAPFLIGHT_MYSQL_PASSWORD_FILE", value_name = "FILE")]
    pub mysql_password_file: Option<String>,
    /// Follow only these tables, such as shop.*,billing.invoices
    #[arg(long, env = "SNAPFLIGHT_MYSQL_TABLES", value_name = "DB.TABLE", value_delimiter = ',')]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub mysql_tables: Vec<String>,
    /// Follow none of these tables
    #[arg(long, env = "SNAPFLIGHT_MYSQL_EXCLUDE_TABLES", value_name = "DB.TABLE", value_delimiter = ',')]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub mysql_exclude_tables: Vec<String>,
    /// Read at most this many rows a second from the tables [default: no limit]
    #[arg(long, env = "SNAPFLIGHT_MYSQL_READ_RATE", value_name = "ROWS")]
    pub mysql_read_rate: Option<u32>,
    /// A folder above Aurora export tasks: a path, file:// or s3://
    #[arg(long, env = "SNAPFLIGHT_EXPORTS", value_name = "URL")]
    pub exports: Option<String>,
    /// A folder above Debezium event files
    #[arg(long, env = "SNAPFLIGHT_CHANGES", value_name = "URL")]
    pub changes: Option<String>,
    /// Use only this cluster's exports, where several share the folder. Repeat it for more
    #[arg(long = "export-cluster", env = "SNAPFLIGHT_EXPORT_CLUSTERS", value_name = "NAME", value_delimiter = ';')]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub export_clusters: Vec<String>,
    /// Debezium's settings: a properties or JSON file, or a Kafka Connect REST address, which may hold USER:PASSWORD@
    #[arg(long, env = "SNAPFLIGHT_CONNECTOR", hide_env_values = true, value_name = "FILE|URL")]
    pub connector: Option<String>,
    /// The output of mysqldump --no-data, for a source with no schema-change events
    #[arg(long, env = "SNAPFLIGHT_SCHEMA", value_name = "FILE")]
    pub schema: Option<String>,
    /// Follow Debezium's topics on these brokers
    #[arg(long, env = "SNAPFLIGHT_KAFKA_BROKERS", value_name = "HOST:PORT,HOST:PORT")]
    pub kafka_brokers: Option<String>,
    /// A regular expression for the names of the topics. Repeat it for more
    #[arg(long, env = "SNAPFLIGHT_KAFKA_TOPICS", value_name = "PATTERN", value_delimiter = ';')]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub kafka_topics: Vec<String>,
    /// A setting of librdkafka, such as security.protocol=SASL_SSL
    #[arg(
        long,
        env = "SNAPFLIGHT_KAFKA_PROPERTY",
        hide_env_values = true,
        value_name = "NAME=VALUE",
        value_delimiter = ';'
    )]
    #[serde(skip)]
    pub kafka_property: Vec<String>,
    /// Sign in to MSK with the credentials that S3 is read with
    #[arg(long, env = "SNAPFLIGHT_KAFKA_IAM", num_args = 0..=1, default_missing_value = "true", value_name = "BOOL")]
    pub kafka_iam: Option<bool>,
    /// A Confluent-compatible registry, for Avro. It may hold USER:PASSWORD@
    #[arg(long, env = "SNAPFLIGHT_SCHEMA_REGISTRY", hide_env_values = true, value_name = "URL")]
    pub schema_registry: Option<String>,
    /// Take events over Flight DoPut, and at --http-listen
    #[arg(long, env = "SNAPFLIGHT_PUSH", num_args = 0..=1, default_missing_value = "true", value_name = "BOOL")]
    pub push: Option<bool>,
    /// A folder that outlasts the server. Pushes over HTTP are acknowledged from there, without waiting for --state
    #[arg(long, env = "SNAPFLIGHT_PUSH_SPOOL", value_name = "DIR")]
    pub push_spool: Option<PathBuf>,
    /// Where Debezium Server's HTTP sink can post events
    #[arg(long, env = "SNAPFLIGHT_HTTP_LISTEN", value_name = "ADDR")]
    pub http_listen: Option<String>,
    /// An SQS queue that gets the buckets' notifications
    #[arg(long, env = "SNAPFLIGHT_SQS_QUEUE", value_name = "URL")]
    pub sqs_queue: Option<String>,
    /// Compare each new export with the one before it, and flag the days that differ [default: true]
    #[arg(long, env = "SNAPFLIGHT_VERIFY", num_args = 0..=1, default_missing_value = "true", value_name = "BOOL")]
    pub verify: Option<bool>,
    /// The same as --verify=false
    #[arg(long)]
    #[serde(skip)]
    pub no_verify: bool,
    /// A folder under which SQL may load and unload files. Repeat it for more
    #[arg(long, env = "SNAPFLIGHT_STAGE_LOCATIONS", value_name = "URL", value_delimiter = ';')]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub stage_locations: Vec<String>,
    /// A pool for tasks to name, such as etl=2,1GiB. Its memory is taken from --memory
    #[arg(long, env = "SNAPFLIGHT_WAREHOUSE", value_name = "NAME=SLOTS,MEMORY", value_delimiter = ';')]
    #[serde(skip)]
    pub warehouse: Vec<String>,
    /// Where to post each failed run of a task graph, as JSON
    #[arg(long, env = "SNAPFLIGHT_TASK_WEBHOOK", hide_env_values = true, value_name = "URL")]
    pub task_webhook: Option<String>,
    /// How long a ticket stays usable once the log has moved on [default: 24h]
    #[arg(long, env = "SNAPFLIGHT_TICKET_LIFETIME", value_name = "DURATION")]
    pub ticket_lifetime: Option<String>,
    /// Where snapflight keeps its log [default with --mysql: a folder in your data directory]
    #[arg(long, env = "SNAPFLIGHT_STATE", value_name = "URL")]
    pub state: Option<String>,
    /// Port 0 picks a free one [default: 127.0.0.1:8815]
    #[arg(long, env = "SNAPFLIGHT_LISTEN", value_name = "ADDR")]
    pub listen: Option<String>,
    /// Only follow the log that another server writes under --state
    #[arg(long, env = "SNAPFLIGHT_READER", num_args = 0..=1, default_missing_value = "true", value_name = "BOOL")]
    pub reader: Option<bool>,
    /// A TOML file of principals, with their tokens and rights
    #[arg(long, env = "SNAPFLIGHT_ACCESS", value_name = "FILE")]
    pub access: Option<String>,
    /// Listen beyond loopback even with no authentication
    #[arg(long, env = "SNAPFLIGHT_ALLOW_UNAUTHENTICATED", num_args = 0..=1, default_missing_value = "true", value_name = "BOOL")]
    pub allow_unauthenticated: Option<bool>,
    /// The PEM certificate chain of every port
    #[arg(long, env = "SNAPFLIGHT_TLS_CERT", value_name = "FILE")]
    pub tls_cert: Option<String>,
    /// Its PEM key
    #[arg(long, env = "SNAPFLIGHT_TLS_KEY", value_name = "FILE")]
    pub tls_key: Option<String>,
    /// The PEM certificates that sign clients' certificates
    #[arg(long, env = "SNAPFLIGHT_TLS_CLIENT_CA", value_name = "FILE")]
    pub tls_client_ca: Option<String>,
    /// Where to add who read what, or - for stderr [default: stderr with authentication, else none]
    #[arg(long, env = "SNAPFLIGHT_ACCESS_LOG", value_name = "FILE")]
    pub access_log: Option<String>,
    /// Where to serve probes, metrics and the status page
    #[arg(long, env = "SNAPFLIGHT_STATUS_LISTEN", value_name = "ADDR")]
    pub status_listen: Option<String>,
    /// text or json [default: text]
    #[arg(long, env = "SNAPFLIGHT_LOG_FORMAT", value_name = "FORMAT")]
    pub log_format: Option<String>,
    /// An OTLP/HTTP collector for traces, such as http://collector:4318
    #[arg(long, env = "SNAPFLIGHT_OTLP_ENDPOINT", value_name = "URL")]
    pub otlp_endpoint: Option<String>,
    /// How many calls may run at once [default: one for each 2 MiB of --memory, and at least 256]
    #[arg(long, env = "SNAPFLIGHT_MAX_REQUESTS", value_name = "COUNT")]
    pub max_requests: Option<u32>,
    /// How long a caller may leave an answer unread [default: 1h]
    #[arg(long, env = "SNAPFLIGHT_IDLE_TIMEOUT", value_name = "DURATION")]
    pub idle_timeout: Option<String>,
    /// How long SQL may run, apart from tasks [default: 1h]
    #[arg(long, env = "SNAPFLIGHT_SQL_TIMEOUT", value_name = "DURATION")]
    pub sql_timeout: Option<String>,
    /// How long to go on taking calls after SIGTERM, while not ready [default: 0s]
    #[arg(long, env = "SNAPFLIGHT_DRAIN_DELAY", value_name = "DURATION")]
    pub drain_delay: Option<String>,
    /// How long running calls then have to end [default: 10s]
    #[arg(long, env = "SNAPFLIGHT_DRAIN_TIMEOUT", value_name = "DURATION")]
    pub drain_timeout: Option<String>,
    /// A TOML file with the same settings. Flags and variables win over it
    #[arg(long, env = "SNAPFLIGHT_CONFIG", value_name = "FILE")]
    #[serde(skip)]
    pub config: Option<PathBuf>,
    /// The key of a table whose events do not declare one
    #[arg(long, env = "SNAPFLIGHT_PRIMARY_KEY", value_name = "DB.TABLE=A,B", value_delimiter = ';')]
    #[serde(skip)]
    pub primary_key: Vec<String>,
    /// The MySQL type of a column that no input declares
    #[arg(long, env = "SNAPFLIGHT_COLUMN_TYPE", value_name = "DB.TABLE.COLUMN=TYPE", value_delimiter = ';')]
    #[serde(skip)]
    pub column_type: Vec<String>,
    /// For instants with no offset [default: UTC]
    #[arg(long, env = "SNAPFLIGHT_TIME_ZONE", value_name = "ZONE", allow_hyphen_values = true)]
    pub time_zone: Option<String>,
    /// No caller can read anything after this instant
    #[arg(long, env = "SNAPFLIGHT_CEILING", value_name = "INSTANT")]
    pub ceiling: Option<String>,
    /// The budget for the cache and all work, such as 4GiB [default: half of the machine's]
    #[arg(long, env = "SNAPFLIGHT_MEMORY", value_name = "SIZE")]
    pub memory: Option<String>,
    /// Keep a table's newest exports decoded in memory
    #[arg(long, env = "SNAPFLIGHT_HOT", value_name = "DB.TABLE=DAYS", value_delimiter = ';')]
    #[serde(skip)]
    pub hot: Vec<String>,
    /// Keep the exports that serve some dates decoded in memory
    #[arg(long, env = "SNAPFLIGHT_HOT_DATES", value_name = "DB.TABLE=DATE,DATE", value_delimiter = ';')]
    #[serde(skip)]
    pub hot_dates: Vec<String>,
    /// A local folder that keeps fetched Parquet ranges across restarts
    #[arg(long, env = "SNAPFLIGHT_DISK_CACHE", value_name = "FOLDER")]
    pub disk_cache: Option<String>,
    /// The budget of the disk cache [default: 20GiB]
    #[arg(long, env = "SNAPFLIGHT_DISK_CACHE_SIZE", value_name = "SIZE")]
    pub disk_cache_size: Option<String>,
    /// How often to look for new files [default: 2s]
    #[arg(long, env = "SNAPFLIGHT_POLL_INTERVAL", value_name = "DURATION")]
    pub poll_interval: Option<String>,
    /// How long before its task started an export may have been cut [default: 3h]
    #[arg(long, env = "SNAPFLIGHT_EXPORT_MARGIN", value_name = "DURATION")]
    pub export_margin: Option<String>,
    /// From when the changes are known to be whole [default: the earliest event]
    #[arg(long, env = "SNAPFLIGHT_CHANGES_SINCE", value_name = "INSTANT")]
    pub changes_since: Option<String>,
    /// Another name for the source, to go before db.table
    #[arg(long, env = "SNAPFLIGHT_SOURCE_ALIAS", value_name = "NAME", value_delimiter = ';')]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub source_alias: Vec<String>,
    /// Another name for a database
    #[arg(long, env = "SNAPFLIGHT_DATABASE_ALIAS", value_name = "ALIAS=DB", value_delimiter = ';')]
    #[serde(skip)]
    pub database_alias: Vec<String>,
    /// The connector's time.precision.mode, for events with no schema
    #[arg(long, env = "SNAPFLIGHT_TIME_PRECISION_MODE", value_name = "MODE")]
    pub time_precision_mode: Option<String>,
    /// The connector's decimal.handling.mode, for events with no schema
    #[arg(long, env = "SNAPFLIGHT_DECIMAL_HANDLING_MODE", value_name = "MODE")]
    pub decimal_handling_mode: Option<String>,
    /// The connector's binary.handling.mode, for events with no schema
    #[arg(long, env = "SNAPFLIGHT_BINARY_HANDLING_MODE", value_name = "MODE")]
    pub binary_handling_mode: Option<String>,
    /// What 1970-01-01 is in a NOT NULL date, where Debezium also writes it for a zero date: real or zero
    #[arg(long, env = "SNAPFLIGHT_EPOCH_DATES", value_name = "MEANING")]
    pub epoch_dates: Option<String>,
    /// What 2000 is in a YEAR that a snapshot has read, where Debezium also writes it for 0000: real or zero
    #[arg(long, env = "SNAPFLIGHT_YEAR_2000", value_name = "MEANING")]
    pub year_2000: Option<String>,
    /// What a string such as 2024-01-02 03:04:05 is inside JSON: text, or typed for a DATETIME or a TIME
    #[arg(long, env = "SNAPFLIGHT_JSON_TIMES", value_name = "MEANING")]
    pub json_times: Option<String>,
    /// The collation of text columns whose DDL gives none, or bytes to compare all text by its bytes in SQL
    #[arg(long, env = "SNAPFLIGHT_COLLATION", value_name = "NAME")]
    pub collation: Option<String>,
}

impl ServeFlags {
    /// Writes the flags over the keys of a config file. Entries of a map are added to the file's.
    pub fn apply(&self, file: &mut Table) -> Result<()> {
        file.extend(Table::try_from(self)?);
        if self.no_verify {
            file.insert("verify".to_owned(), false.into());
        }
        add_entries(file, "primary_key", &self.primary_key, list)?;
        add_entries(file, "column_type", &self.column_type, text)?;
        add_entries(file, "database_alias", &self.database_alias, text)?;
        add_entries(file, "kafka_property", &self.kafka_property, text)?;
        add_entries(file, "warehouse", &self.warehouse, warehouse)?;
        add_entries(file, "hot", &self.hot, number)?;
        add_entries(file, "hot_dates", &self.hot_dates, list)
    }
}

/// Adds `NAME=VALUE` pairs to the table under `key`.
fn add_entries(file: &mut Table, key: &str, pairs: &[String], parse: fn(&str) -> Value) -> Result<()> {
    for pair in pairs {
        let Some((name, value)) = pair.split_once('=') else {
            bail!("--{} {pair:?} is not NAME=VALUE", key.replace('_', "-"));
        };
        let Some(table) = file.entry(key).or_insert_with(|| Table::new().into()).as_table_mut() else {
            bail!("{key} must be a table");
        };
        table.insert(name.trim().to_owned(), parse(value.trim()));
    }
    Ok(())
}

fn text(given: &str) -> Value {
    given.into()
}

/// What is no number stays text, to be refused or parsed with the rest of the config.
fn number(given: &str) -> Value {
    given.parse::<i64>().map_or_else(|_| given.into(), Value::from)
}

/// Parses `A,B`.
fn list(given: &str) -> Value {
    given.split(',').map(str::trim).filter(|item| !item.is_empty()).collect::<Vec<_>>().into()
}

/// Parses `SLOTS,MEMORY`.
fn warehouse(given: &str) -> Value {
    let parts = ["slots", "memory"].into_iter().zip(given.split(','));
    Value::Table(parts.map(|(key, part)| (key.to_owned(), number(part.trim()))).collect())
}

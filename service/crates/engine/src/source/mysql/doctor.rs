//! Checks a server's settings and an account's grants, and gives the statements that fix them.

use snapflight_core::{Error, ErrorKind, Result};

use super::server::Server;
use crate::settings::MysqlSettings;

/// A binlog that is kept for less than this does not outlast a weekend's outage.
const ADVISED_RETENTION_HOURS: u64 = 72;
const SECONDS_PER_HOUR: u64 = 3600;

/// Something that is not as it should be.
#[derive(Debug)]
pub struct Advice {
    pub problem: String,
    /// The statement that fixes it, or else what to do.
    pub fix: String,
    /// Whether the server cannot be followed until then.
    pub is_blocking: bool,
}

impl Advice {
    fn blocking(problem: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { problem: problem.into(), fix: fix.into(), is_blocking: true }
    }

    fn optional(problem: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { is_blocking: false, ..Self::blocking(problem, fix) }
    }
}

/// Connects, and lists all that should be changed.
pub async fn check_mysql(settings: &MysqlSettings) -> Result<Vec<Advice>> {
    let mut server = Server::connect(&settings.address).await?;
    let mut advice = binlog_settings(&mut server).await?;
    advice.extend(grants(&mut server, settings).await?);
    advice.extend(retention(&mut server).await?);
    Ok(advice)
}

/// Fails with the first setting under which the binlog does not tell every change.
pub(super) async fn require_usable_binlog(server: &mut Server) -> Result<()> {
    match binlog_settings(server).await?.into_iter().find(|advice| advice.is_blocking) {
        Some(Advice { problem, fix, .. }) => Err(Error::invalid(format!("{problem}; {fix}"))),
        None => Ok(()),
    }
}

async fn binlog_settings(server: &mut Server) -> Result<Vec<Advice>> {
    let mut advice = Vec::new();
    if !server.one::<bool>("SELECT @@log_bin").await? {
        let fix = "start MySQL without --skip-log-bin; on RDS turn on backups, and on Aurora set binlog_format";
        return Ok(vec![Advice::blocking("the binlog is off", fix)]);
    }
    for (name, wanted) in [("binlog_format", "ROW"), ("binlog_row_image", "FULL")] {
        let value: String = server.one(&format!("SELECT @@global.{name}")).await?;
        if value != wanted {
            advice.push(Advice::blocking(format!("{name} is {value}"), format!("SET PERSIST {name} = '{wanted}';")));
        }
    }
    let logs_replicated = if server.facts.version >= [8, 0, 26] { "log_replica_updates" } else { "log_slave_updates" };
    let is_replica = match server.all::<mysql_async::Row>("SHOW REPLICA STATUS").await {
        Err(error) if error.kind == ErrorKind::Denied => false,
        channels => !channels?.is_empty(),
    };
    if is_replica && !server.one::<bool>(&format!("SELECT @@{logs_replicated}")).await? {
        let fix = format!("start it with --{logs_replicated}=ON");
        advice.push(Advice::blocking("the replica leaves its source's changes out of its binlog", fix));
    }
    advice.extend(database_filters(server).await?);
    if server.one::<String>("SELECT @@global.binlog_row_metadata").await? != "FULL" {
        let problem = "the binlog names no columns, so a label of an ENUM or SET that has a ? cannot be told";
        advice.push(Advice::optional(problem, "SET PERSIST binlog_row_metadata = 'FULL';"));
    }
    if server.one::<String>("SELECT @@gtid_mode").await? != "ON" {
        let fix = "set gtid_mode=ON and enforce_gtid_consistency=ON";
        advice.push(Advice::optional("GTIDs are off, so a failover leaves a gap and a new read of every table", fix));
    }
    Ok(advice)
}

async fn database_filters(server: &mut Server) -> Result<Option<Advice>> {
    let status = match server.binlog_status().await {
        Err(error) if error.kind == ErrorKind::Denied => return Ok(None),
        status => status?,
    };
    let has_filter =
        |name| status.get_opt::<String, _>(name).is_some_and(|list| list.is_ok_and(|list| !list.is_empty()));
    let is_filtered = has_filter("Binlog_Do_DB") || has_filter("Binlog_Ignore_DB");
    // Such a filter drops DDL by the session's default database, whichever table that names.
    let fix = "start MySQL without --binlog-do-db and --binlog-ignore-db";
    Ok(is_filtered.then(|| Advice::blocking("the binlog leaves out some databases", fix)))
}

async fn grants(server: &mut Server, settings: &MysqlSettings) -> Result<Vec<Advice>> {
    let account: String = server
        .one(
            "SELECT CONCAT(QUOTE(SUBSTRING_INDEX(CURRENT_USER(), '@', 1)), '@', \
        QUOTE(SUBSTRING_INDEX(CURRENT_USER(), '@', -1)))",
        )
        .await?;
    let grant = |privilege: &str| format!("GRANT {privilege} ON *.* TO {account};");
    let mut advice = Vec::new();
    for (privilege, needs_it) in [("REPLICATION CLIENT", "SHOW REPLICA STATUS"), ("REPLICATION SLAVE", "SHOW REPLICAS")]
    {
        if is_denied(server, needs_it).await? {
            advice.push(Advice::blocking(format!("the account lacks {privilege}"), grant(privilege)));
        }
    }
    let mut tables = server.listing().await?.tables;
    tables.retain(|table, _| settings.follows(table));
    if tables.is_empty() {
        advice.push(Advice::optional("the account sees no table that is to be followed", grant("SELECT")));
    }
    for table in tables.keys() {
        let name = table.backticked();
        if is_denied(server, &format!("SELECT * FROM {name} LIMIT 0")).await? {
            let fix = format!("GRANT SELECT ON {name} TO {account};");
            advice.push(Advice::blocking(format!("the account cannot read {table}"), fix));
        }
    }
    if !server.sees_other_sessions().await? {
        let problem = "the account sees no other session, so a read assumes that none takes over a second to commit";
        advice.push(Advice::optional(problem, grant("PROCESS")));
    }
    Ok(advice)
}

async fn is_denied(server: &mut Server, statement: &str) -> Result<bool> {
    match server.all::<mysql_async::Row>(statement).await {
        Err(error) if error.kind == ErrorKind::Denied => Ok(true),
        outcome => outcome.map(|_| false),
    }
}

/// RDS and Aurora purge by a setting of their own, and at once if that is not set.
async fn retention(server: &mut Server) -> Result<Option<Advice>> {
    let too_short = |hours| format!("the binlog is kept for {hours} hours, and a longer stop leaves a gap");
    if server.one::<String>("SELECT @@basedir").await?.starts_with("/rdsdbbin/") {
        let setting = "SELECT value FROM mysql.rds_configuration WHERE name = 'binlog retention hours'";
        let fix = format!("CALL mysql.rds_set_configuration('binlog retention hours', {ADVISED_RETENTION_HOURS});");
        let Ok(hours) = server.one::<Option<u64>>(setting).await else {
            return Ok(Some(Advice::optional("the account cannot see how long RDS keeps the binlog", fix)));
        };
        let hours = hours.unwrap_or(0);
        return Ok((hours < ADVISED_RETENTION_HOURS).then(|| Advice::optional(too_short(hours), fix)));
    }
    let advised = ADVISED_RETENTION_HOURS * SECONDS_PER_HOUR;
    let seconds: u64 = server.one("SELECT @@binlog_expire_logs_seconds").await?;
    let is_kept_for_good = seconds == 0;
    if is_kept_for_good || seconds >= advised {
        return Ok(None);
    }
    let fix = format!("SET PERSIST binlog_expire_logs_seconds = {advised};");
    Ok(Some(Advice::optional(too_short(seconds / SECONDS_PER_HOUR), fix)))
}

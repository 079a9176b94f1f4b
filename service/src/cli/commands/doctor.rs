//! `doctor`: tries what a config names, and says what to fix. It ingests nothing, and can run beside the server.

use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use futures::future::LocalBoxFuture;
use futures::{FutureExt, TryFutureExt};
use snapflight_core::access::Patterns;
use snapflight_engine::settings::{Concern, MysqlSettings, Settings, Severity};
use snapflight_engine::{Advice, Engine, check_mysql, health};

use crate::cli::output::terminal::print_line;
use crate::config::Config;
use crate::edge::{Gate, Listener, Port, Principals, Tls};
use crate::live::{Kafka, Queue};

const LONGEST_CHECK: Duration = Duration::from_secs(120);

/// Prints a line for each check, and counts those that fail.
#[derive(Default)]
struct Report {
    failures: usize,
}

impl Report {
    /// Runs a check, whose result says what it found.
    async fn check(&mut self, subject: &str, check: LocalBoxFuture<'_, Result<String>>) -> Result<()> {
        let outcome = tokio::time::timeout(LONGEST_CHECK, check).await;
        let timed_out = |_| Err(anyhow!("it gave no answer in two minutes; check the network path to it"));
        self.note(subject, outcome.unwrap_or_else(timed_out))
    }

    fn note(&mut self, subject: &str, outcome: Result<String>) -> Result<()> {
        match outcome {
            Ok(found) => print_line(&format!("ok    {subject}: {found}")),
            Err(error) => {
                self.failures += 1;
                print_line(&format!("FIX   {subject}: {error:#}"))
            }
        }
    }
}

pub async fn run(config: Config) -> Result<()> {
    let mut report = Report::default();
    check_folders(&config.engine, &mut report).await?;
    check_connectors(&config, &mut report).await?;
    for mysql in config.engine.sources.iter().filter_map(|source| source.mysql.as_ref()) {
        if !config.engine.is_reader {
            check_mysql_server(mysql, &mut report).await?;
        }
    }
    for kafka in &config.kafka {
        let check = async { Kafka::new(kafka.clone())?.check().await };
        report.check(&format!("Kafka {}", kafka.brokers), check.boxed_local()).await?;
    }
    if let Some(url) = &config.sqs_queue {
        let check = async { Queue::new(url)?.check().await };
        report.check(&format!("queue {url}"), check.boxed_local()).await?;
    }
    check_ports(&config, &mut report).await?;
    check_access(&config, &mut report).await?;
    ensure!(report.failures == 0, "{} of the checks failed", report.failures);
    Ok(())
}

/// A reader lists neither change files nor stages, so it needs no access to them.
async fn check_folders(settings: &Settings, report: &mut Report) -> Result<()> {
    let state = if settings.is_reader {
        health::check_listable(&settings.state).err_into().boxed_local()
    } else {
        health::check_writable_state(&settings.state).err_into().boxed_local()
    };
    report.check(&format!("state {}", settings.state), state).await?;
    for source in &settings.sources {
        if !source.has_input() {
            let problem = anyhow!("it has no input; give --mysql, --exports, --changes, --kafka-brokers or --push");
            report.note(&format!("source {}", source.name), Err(problem))?;
        }
        if let Some(url) = &source.exports {
            report.check(&format!("exports {url}"), health::check_exports(url).err_into().boxed_local()).await?;
        }
        if let Some(url) = &source.changes
            && !settings.is_reader
        {
            report.check(&format!("changes {url}"), health::check_changes(url).err_into().boxed_local()).await?;
        }
    }
    if !settings.is_reader {
        for url in &settings.stage_locations {
            report
                .check(&format!("stage location {url}"), health::check_listable(url).err_into().boxed_local())
                .await?;
        }
    }
    Ok(())
}

/// Only a setting under which no answer is complete fails the check. The others may be wanted.
async fn check_connectors(config: &Config, report: &mut Report) -> Result<()> {
    for location in &config.connectors {
        let subject = location.label();
        let connector = match location.read().boxed_local().await {
            Ok(connector) => connector,
            Err(error) => {
                report.note(&subject, Err(error))?;
                continue;
            }
        };
        if connector.concerns().is_empty() {
            report.note(&subject, Ok("no setting puts answers in doubt".to_owned()))?;
        }
        for Concern { severity, text } in connector.concerns() {
            match severity {
                Severity::FlagsAll => report.note(&subject, Err(anyhow!("no answer is complete, as {text}")))?,
                Severity::FlagsSome => print_line(&format!("doubt {subject}: some answers are flagged, as {text}"))?,
                Severity::Assumed => print_line(&format!("doubt {subject}: answers assume that {text}"))?,
                Severity::Delays => print_line(&format!("doubt {subject}: answers are complete late, as {text}"))?,
            }
        }
    }
    Ok(())
}

/// Each problem is followed by its fix, on a line of its own, from which a statement can be copied.
async fn check_mysql_server(settings: &MysqlSettings, report: &mut Report) -> Result<()> {
    let subject = settings.address.to_string();
    let advice = match check_mysql(settings).boxed_local().await {
        Ok(advice) => advice,
        Err(error) => return report.note(&subject, Err(error.into())),
    };
    if !advice.iter().any(|advice| advice.is_blocking) {
        report.note(&subject, Ok("its tables and its binlog can be read".to_owned()))?;
    }
    for Advice { problem, fix, is_blocking } in advice {
        if is_blocking {
            report.note(&subject, Err(anyhow!(problem)))?;
        } else {
            print_line(&format!("doubt {subject}: {problem}"))?;
        }
        print_line(&format!("      {fix}"))?;
    }
    Ok(())
}

/// The addresses are resolved but not bound, as the server may be running.
async fn check_ports(config: &Config, report: &mut Report) -> Result<()> {
    if let Some(files) = config.tls.clone() {
        report.note("TLS", Tls::open(files).map(|_| "the key fits the certificate".to_owned()))?;
    }
    for port in [Port::Grpc, Port::Push, Port::Status] {
        let Some(address) = config.address(port) else { continue };
        let check = Listener::resolve(address, port, config.exposure()).map_ok(|_| address.to_owned());
        report.check(port.flag(), check.boxed_local()).await?;
    }
    Ok(())
}

async fn check_access(config: &Config, report: &mut Report) -> Result<()> {
    let gate = match Gate::open(config.gate()) {
        Ok(gate) => gate,
        Err(error) => return report.note("access", Err(error)),
    };
    let Some(principals) = gate.principals() else { return Ok(()) };
    if let Some(issuer) = &principals.oidc {
        let check = issuer.refresh().map_ok(|count| format!("the issuer has {count} keys"));
        report.check("OIDC", check.boxed_local()).await?;
    }
    report.check("access", check_column_names(&principals, config.engine.clone()).boxed_local()).await
}

/// A mask or a row scope that is misspelled hides nothing, or everything.
async fn check_column_names(principals: &Principals, settings: Settings) -> Result<String> {
    let columns = Engine::open(Settings { is_reader: true, disk_cache: None, ..settings }).await?.known_columns();
    if columns.is_empty() {
        return Ok("no table has been read yet, so its names cannot be checked".to_owned());
    }
    for access in principals.all.iter().map(|principal| &principal.access) {
        for name in access.masked.0.iter().chain(access.rows.keys()) {
            let pattern = Patterns(vec![name.clone()]);
            let is_known = columns.iter().any(|column| pattern.has_column(&column.source, &column.table, &column.name));
            ensure!(is_known, "principal {:?} names {name:?}, which is no column; correct it", access.principal);
        }
    }
    Ok("each mask and row scope names a column".to_owned())
}

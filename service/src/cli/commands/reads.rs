//! `tables`, `describe`, `coverage`, `get` and `changes`, which are one request each.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use snapflight_engine::request::{
    ChangeMode, ChangesRequest, Comparison, Conditions, CoverageRequest, DescribeRequest, InstantFields, Instants,
    OneOrMany, Operation, Request, SessionOptions, SnapshotRequest, TablesRequest, Wait, to_json,
};
use snapflight_proto::v1::ListTablesRequest;

use crate::cli::output::terminal::printable;
use crate::cli::route::Route;
use crate::client::{bad_request, refusal};

/// Parses `COLUMN=VALUE` pairs. A column that is given twice may have either value.
fn conditions(pairs: &[String]) -> Result<Option<Conditions>> {
    let mut values: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for pair in pairs {
        let (column, value) = pair.split_once('=').with_context(|| format!("{pair:?} is not COLUMN=VALUE"))?;
        values.entry(column.trim()).or_default().push(value);
    }
    let all = values.into_iter().map(|(column, values)| Ok((column.to_owned(), to_json(&values)?)));
    Ok(Some(all.collect::<Result<_>>()?))
}

/// Sorts out the conditions whose first sign is that of a comparison.
fn conditions_and_comparisons(texts: &[String]) -> Result<(Option<Conditions>, Vec<Comparison>)> {
    let mut pairs = Vec::new();
    let mut comparisons = Vec::new();
    for text in texts {
        let (column, rest) = text.split_at(text.find(['=', '<', '>', '!']).unwrap_or(0));
        let sign = ["<=", ">=", "!=", "<>", "<", ">"].into_iter().find(|sign| rest.starts_with(sign));
        match sign {
            Some(sign) => comparisons.push(Comparison {
                column: column.trim().to_owned(),
                is: serde_json::from_value(sign.into())?,
                value: to_json(&rest[sign.len()..].trim())?,
            }),
            None if column.ends_with(' ') && rest.starts_with("= ") => pairs.push(format!("{column}={}", &rest[2..])),
            None => pairs.push(text.clone()),
        }
    }
    Ok((conditions(&pairs)?, comparisons))
}

#[derive(clap::Args)]
pub struct Tables {
    #[command(flatten)]
    route: Route,
}

impl Tables {
    pub async fn run(self) -> Result<()> {
        let client = self.route.connect().await?;
        self.route.output.show(&client, Operation::Tables(TablesRequest).into()).await?;
        let call = client.call(ListTablesRequest::default())?;
        let listed = client.typed().max_decoding_message_size(usize::MAX).list_tables(call).await.map_err(refusal)?;
        for problem in &listed.get_ref().problems {
            eprintln!("warning: {}", printable(problem));
        }
        Ok(())
    }
}

#[derive(clap::Args)]
pub struct Describe {
    table: String,
    /// [default: the latest state]
    #[arg(long, value_name = "INSTANT")]
    at: Option<String>,
    #[command(flatten)]
    route: Route,
}

impl Describe {
    pub async fn run(self) -> Result<()> {
        self.route.show(Operation::Describe(DescribeRequest { table: self.table, at: self.at })).await
    }
}

#[derive(clap::Args)]
pub struct Coverage {
    /// [default: all]
    table: Option<String>,
    #[command(flatten)]
    route: Route,
}

impl Coverage {
    pub async fn run(self) -> Result<()> {
        self.route.show(Operation::Coverage(CoverageRequest { table: self.table.unwrap_or_else(|| "*".into()) })).await
    }
}

#[derive(clap::Args)]
pub struct Get {
    /// db.table, in any letter case
    table: String,
    /// Repeat it for several snapshots [default: the latest state]
    #[arg(long, value_name = "INSTANT")]
    at: Vec<String>,
    /// The first instant of a series
    #[arg(long, value_name = "INSTANT")]
    from: Option<String>,
    /// The series ends here, inclusive
    #[arg(long, value_name = "INSTANT")]
    to: Option<String>,
    /// Such as '1 hour' or 'end of month'
    #[arg(long)]
    interval: Option<String>,
    /// Just before an instant
    #[arg(long, value_name = "INSTANT")]
    before: Option<String>,
    /// Just before a transaction, as `changes` and `history` name it
    #[arg(long, value_name = "ID")]
    before_transaction: Option<String>,
    /// [default: all]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    columns: Option<Vec<String>>,
    /// Such as status=paid or 'amount > 3000'. Repeat it for more columns, or for more values of one
    #[arg(long = "where", value_name = "CONDITION")]
    filter: Vec<String>,
    /// Add when each row was captured, and whether from an export or an event
    #[arg(long)]
    provenance: bool,
    #[arg(long, value_name = "ROWS")]
    limit: Option<u64>,
    /// Wait up to this long for the changes to reach the instant
    #[arg(long, value_name = "SECONDS")]
    wait: Option<f64>,
    /// Show what would be read, and read no row
    #[arg(long)]
    explain: bool,
    /// Say on stderr what the request cost
    #[arg(long)]
    statistics: bool,
    #[command(flatten)]
    route: Route,
}

impl Get {
    pub async fn run(mut self) -> Result<()> {
        let (filter, comparisons) = conditions_and_comparisons(&self.filter)?;
        let client = self.route.connect().await?;
        let instant_fields = InstantFields {
            at: if self.at.len() > 1 { Some(OneOrMany::Many(self.at)) } else { self.at.pop().map(OneOrMany::One) },
            from: self.from,
            to: self.to,
            interval: self.interval,
            before: self.before,
            before_transaction: self.before_transaction,
        };
        let operation = Operation::Snapshot(SnapshotRequest {
            table: self.table,
            wait: self.wait.map(Wait::from_seconds).transpose().map_err(bad_request)?,
            instants: Instants::try_from(instant_fields).map_err(bad_request)?,
            columns: self.columns,
            filter,
            comparisons,
            provenance: self.provenance,
            limit: self.limit,
            explain: self.explain,
            ..SnapshotRequest::default()
        });
        let options = SessionOptions { statistics: self.statistics, ..SessionOptions::default() };
        self.route.output.show(&client, Request { operation, options }).await?;
        Ok(())
    }
}

#[derive(clap::Args)]
pub struct Changes {
    table: String,
    /// Exclusive
    #[arg(long, value_name = "INSTANT")]
    from: String,
    /// Inclusive [default: the latest state]
    #[arg(long, value_name = "INSTANT")]
    to: Option<String>,
    /// The difference between the two snapshots, the inserts, or every event
    #[arg(long, value_parser = ["net", "append_only", "all"], default_value = "net")]
    mode: String,
    /// [default: all]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    columns: Option<Vec<String>>,
    /// On the row before the change or after it
    #[arg(long = "where", value_name = "COLUMN=VALUE")]
    filter: Vec<String>,
    /// On the row before the change
    #[arg(long, value_name = "COLUMN=VALUE")]
    where_before: Vec<String>,
    /// On the row after the change
    #[arg(long, value_name = "COLUMN=VALUE")]
    where_after: Vec<String>,
    /// Only changes in which one of these columns differs
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    changed: Option<Vec<String>>,
    #[arg(long, value_name = "ROWS")]
    limit: Option<u64>,
    #[command(flatten)]
    route: Route,
}

impl Changes {
    pub async fn run(self) -> Result<()> {
        let request = ChangesRequest {
            table: self.table,
            from: self.from,
            to: self.to,
            mode: serde_json::from_value::<ChangeMode>(self.mode.into())?,
            columns: self.columns,
            filter: conditions(&self.filter)?,
            filter_before: conditions(&self.where_before)?,
            filter_after: conditions(&self.where_after)?,
            changed: self.changed,
            limit: self.limit,
            wait: None,
        };
        self.route.show(Operation::Changes(request)).await
    }
}

//! `instants`: lists the instants of a series or of a case file, or has the server check them for gaps.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use arrow::array::AsArray;
use arrow::compute::{filter_record_batch, not};
use jiff::tz::TimeZone;
use snapflight_core::instant::{parse_zone, parse_zoned};
use snapflight_core::interval::Interval;
use snapflight_core::render::Renderer;
use snapflight_engine::request::{self, CheckRequest, InstantFields, OneOrMany, Operation};

use crate::cli::cases::CaseFlags;
use crate::cli::route::Route;
use crate::client::bad_request;

#[derive(clap::Args)]
pub struct Instants {
    #[arg(long, value_name = "INSTANT", required_unless_present = "cases", requires_all = ["to", "interval"])]
    from: Option<String>,
    /// Inclusive
    #[arg(long, value_name = "INSTANT")]
    to: Option<String>,
    /// Such as '1 hour' or 'end of month'
    #[arg(long)]
    interval: Option<String>,
    /// Take the instants from a CSV or Parquet file of cases
    #[arg(long, value_name = "FILE", conflicts_with_all = ["from", "to", "interval"])]
    cases: Option<PathBuf>,
    /// Ask the server, list only the gaps, and fail if there are any. '*' is every table
    #[arg(long, value_name = "TABLE,TABLE", value_delimiter = ',')]
    check: Option<Vec<String>>,
    #[command(flatten)]
    file: CaseFlags,
    #[command(flatten)]
    route: Route,
}

impl Instants {
    pub async fn run(mut self) -> Result<()> {
        if let Some(tables) = self.check.take() {
            return self.check_tables(tables).await;
        }
        let instants = match &self.cases {
            Some(path) => self.instants_in(path)?,
            None => self.series()?,
        };
        for instant in instants {
            writeln!(std::io::stdout(), "{instant}")?;
        }
        Ok(())
    }

    fn instants_in(&self, cases: &Path) -> Result<Vec<String>> {
        let instants = self.file.read(cases, &[])?.instants;
        let texts = Renderer::new(&instants)?;
        Ok((0..instants.len()).filter_map(|row| texts.text(row)).collect())
    }

    /// The series is counted and written in the zone of --time-zone, or else in that of --from.
    fn series(&self) -> Result<Vec<String>> {
        let named_zone = self.route.connection.time_zone.as_deref().map(parse_zone).transpose()?;
        let default_zone = named_zone.clone().unwrap_or(TimeZone::UTC);
        let mut from = parse_zoned(self.from.as_deref().unwrap_or_default(), &default_zone)?;
        if let Some(zone) = named_zone {
            from = from.with_time_zone(zone);
        }
        let interval = Interval::parse(self.interval.as_deref().unwrap_or_default())?;
        let to = parse_zoned(self.to.as_deref().unwrap_or_default(), &default_zone)?;
        let mut texts = Vec::new();
        for instant in interval.series(&from, &to)? {
            let time = instant.timestamp()?;
            texts.push(time.display_with_offset(from.time_zone().to_offset(time)).to_string());
        }
        Ok(texts)
    }

    /// Shows the reads that would not be complete, and fails if there are any.
    async fn check_tables(self, tables: Vec<String>) -> Result<()> {
        let listed = self.cases.as_ref().map(|path| self.instants_in(path)).transpose()?;
        let fields = InstantFields {
            at: listed.map(OneOrMany::Many),
            from: self.from,
            to: self.to,
            interval: self.interval,
            ..InstantFields::default()
        };
        let instants = request::Instants::try_from(fields).map_err(bad_request)?;
        let checked = self.route.get_all(Operation::Check(CheckRequest { tables, instants, wait: None })).await?;
        let gaps = filter_record_batch(&checked, &not(checked["complete"].as_boolean())?)?;
        if gaps.num_rows() > 0 || !self.route.output.is_default() {
            self.route.output.write(&gaps)?;
        }
        if gaps.num_rows() > 0 {
            bail!("{} of {} reads would be refused or incomplete", gaps.num_rows(), checked.num_rows());
        }
        eprintln!("All {} reads would be complete.", checked.num_rows());
        Ok(())
    }
}

//! `coverage` and `instants`: which instants there are, and which can be trusted.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, bail};
use arrow::array::AsArray;
use arrow::compute::{filter_record_batch, not};
use snapflight_core::instant::{parse_zone, parse_zoned};
use snapflight_core::interval::Interval;
use snapflight_core::render::Renderer;
use snapflight_engine::request::{OneOrMany, Request};

use super::cases::CaseFlags;
use super::progress;
use super::reads::Route;

#[derive(clap::Args)]
pub struct Coverage {
    /// [default: all]
    table: Option<String>,
    #[command(flatten)]
    route: Route,
}

impl Coverage {
    pub async fn run(self) -> Result<()> {
        self.route
            .show(Request { coverage: Some(self.table.unwrap_or_else(|| "*".into())), ..Request::default() })
            .await
    }
}

#[derive(clap::Args)]
pub struct Instants {
    #[arg(long, value_name = "INSTANT", required_unless_present = "cases", requires_all = ["to", "interval"])]
    from: Option<String>,
    /// Inclusive
    #[arg(long, value_name = "INSTANT")]
    to: Option<String>,
    /// Such as '1 hour' or '1 month, the last day of month'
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
    fn listed(&self) -> Result<Vec<String>> {
        if let Some(path) = &self.cases {
            let instants = self.file.read(path, &[])?.instants;
            let texts = Renderer::new(&instants)?;
            return Ok((0..instants.len()).filter_map(|row| texts.text(row)).collect());
        }
        let [from, to, interval] =
            [&self.from, &self.to, &self.interval].map(|text| text.as_deref().unwrap_or_default());
        let named = self.route.connection.time_zone.as_deref().map(parse_zone).transpose()?;
        let zone = named.clone().unwrap_or(jiff::tz::TimeZone::UTC);
        let from = parse_zoned(from, &zone)?;
        let from = from.with_time_zone(named.unwrap_or_else(|| from.time_zone().clone()));
        let local = |instant: snapflight_core::Instant| {
            let time = instant.timestamp()?;
            Ok(time.display_with_offset(from.time_zone().to_offset(time)).to_string())
        };
        Interval::parse(interval)?.series(&from, &parse_zoned(to, &zone)?)?.into_iter().map(local).collect()
    }

    pub async fn run(self) -> Result<()> {
        let Some(tables) = self.check.clone() else {
            return Ok(self.listed()?.iter().try_for_each(|instant| writeln!(std::io::stdout(), "{instant}"))?);
        };
        let at = self.cases.as_ref().map(|_| self.listed().map(OneOrMany::Many)).transpose()?;
        let request = Request {
            check: Some(OneOrMany::Many(tables)),
            at,
            from: self.from,
            to: self.to,
            interval: self.interval,
            ..Request::default()
        };
        let checked = progress::while_waiting(self.route.connect().await?.get(&request)).await?.rest().await?;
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

//! A task as it is stored, and what its options mean.

use datafusion::sql::sqlparser::ast::Expr;
use datafusion::sql::sqlparser::parser::Parser;
use serde::{Deserialize, Serialize};
use snapflight_core::instant::{DAY, HOUR, SECOND};
use snapflight_core::literal::Literal;
use snapflight_core::schedule::Schedule;
use snapflight_core::{Error, Instant, Result, TableName};
use snapflight_engine::managed::Document;
use snapflight_engine::read::{Session, When};

use crate::Sql;
use crate::cursor::Snippet;
use crate::mysql::cast;
use crate::objects::key;
use crate::options::Options;
use crate::resolver::Resolver;

/// Those that hold for a whole graph.
pub const OF_ROOT: &str = "SCHEDULE ALLOW_OVERLAPPING_EXECUTION TASK_AUTO_RETRY_ATTEMPTS SUSPEND_TASK_AFTER_NUM_FAILURES \
                           USER_TASK_MINIMUM_TRIGGER_INTERVAL_IN_SECONDS";
pub const OF_ANY: &str = "WAREHOUSE USER_TASK_MANAGED_INITIAL_WAREHOUSE_SIZE USER_TASK_TIMEOUT_MS FINALIZE TIMEZONE \
                          ERROR_INTEGRATION COMMENT";

#[derive(Clone, Serialize, Deserialize)]
pub struct Task {
    pub name: TableName,
    /// For the bare names in its body and condition.
    pub database: Option<String>,
    pub body: String,
    pub condition: Option<String>,
    /// Its parents, and the root that it finalizes, by what they are stored under.
    pub after: Vec<String>,
    pub finalizes: Option<String>,
    pub options: Options,
    /// `None` while it is suspended.
    pub resumed: Option<Instant>,
    pub is_auto_suspended: bool,
    pub created: Instant,
}

impl Document for Task {
    const KIND: &'static str = "task";
}

/// A task's options. Lengths of time are in microseconds.
pub struct Rules {
    pub schedule: Option<Schedule>,
    pub warehouse: Option<String>,
    pub time_zone: Option<String>,
    pub timeout: i64,
    pub may_overlap: bool,
    pub retries: u32,
    /// Zero is never.
    pub suspends_after: u32,
    pub least_interval: Option<i64>,
}

impl Task {
    pub fn key(&self) -> String {
        key(&self.name)
    }

    pub fn is_root(&self) -> bool {
        self.after.is_empty() && self.finalizes.is_none()
    }

    pub fn rules(&self) -> Result<Rules> {
        let options = &self.options;
        let timeout = options.number("USER_TASK_TIMEOUT_MS", 7 * DAY as u64 / 1000)?;
        let least_interval =
            options.number("USER_TASK_MINIMUM_TRIGGER_INTERVAL_IN_SECONDS", (7 * DAY / SECOND) as u64)?;
        options.text("TIMEZONE")?.map(snapflight_core::instant::parse_zone).transpose()?;
        Ok(Rules {
            schedule: options.text("SCHEDULE")?.map(Schedule::parse).transpose()?,
            warehouse: options.text("WAREHOUSE")?.map(str::to_lowercase),
            time_zone: options.text("TIMEZONE")?.map(str::to_owned),
            timeout: timeout.map_or(HOUR, |millis| if millis == 0 { 7 * DAY } else { millis as i64 * 1000 }),
            may_overlap: options.is_on("ALLOW_OVERLAPPING_EXECUTION")?,
            retries: options.number("TASK_AUTO_RETRY_ATTEMPTS", 30)?.unwrap_or(0) as u32,
            suspends_after: options.number("SUSPEND_TASK_AFTER_NUM_FAILURES", 1 << 30)?.unwrap_or(10) as u32,
            least_interval: least_interval.map(|seconds| seconds as i64 * SECOND),
        })
    }

    fn question<'a>(&self, sql: &'a Sql, session: &Session) -> Result<Option<(Resolver<'a>, Expr)>> {
        let Some(condition) = &self.condition else { return Ok(None) };
        let resolver = Resolver::new(session.in_database(self.database.as_deref()), &sql.base, When::Now);
        Ok(Some((resolver, Snippet::stored(condition)?.parsed(Parser::parse_expr)?)))
    }

    /// Whether its WHEN is true, or it has none.
    pub async fn holds(&self, sql: &Sql, session: &Session) -> Result<bool> {
        let answer = async {
            let Some((resolver, mut condition)) = self.question(sql, session)? else { return Ok(true) };
            resolver.ask_streams(&mut condition).await?;
            let truth = cast(condition, datafusion::sql::sqlparser::ast::DataType::Boolean);
            let values = resolver.formula(&truth)?.values(1)?;
            Ok(Literal::from_array(&values)? == [Literal::Text("true".into())])
        };
        answer.await.map_err(|error: Error| error.within("WHEN"))
    }

    /// Where the streams of its WHEN stand.
    pub fn watched(&self, sql: &Sql, session: &Session) -> Result<Vec<(String, u64)>> {
        let Some((resolver, mut condition)) = self.question(sql, session)? else { return Ok(Vec::new()) };
        Ok(resolver.streams_in(&mut condition)?.into_iter().map(|stream| stream.moved_by).collect())
    }
}

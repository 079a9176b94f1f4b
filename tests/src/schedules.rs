//! Tests the schedules of tasks and the staleness of streams, on a clock that the test moves.

use std::time::Duration;

use serde_json::json;
use snapflight_core::instant::{DAY, HOUR, MINUTE, parse_zone};
use snapflight_core::{Instant, Result};
use tokio::sync::watch;
use tokio::task::JoinHandle;

use crate::harness::{Options, Server};

/// A query that runs until it is stopped.
const ENDLESS: &str = "select count(*) from range(1000000000000) where value % 7 = 3";
/// The runs that have begun, as the tail of a query.
const BEGUN: &str = "from information_schema.task_history where graph_run_group_id is not null";

/// A server with its scheduler running, and the clock that both follow.
struct Rig {
    folder: tempfile::TempDir,
    time: watch::Sender<Instant>,
    server: Server,
    scheduler: JoinHandle<()>,
}

fn instant(text: &str) -> Instant {
    Instant::parse(text, &parse_zone("UTC").unwrap()).unwrap()
}

impl Rig {
    async fn new(now: &str, script: &str) -> Self {
        let rig = Self::open(tempfile::tempdir().unwrap(), instant(now)).await;
        rig.run(script).await.unwrap();
        rig
    }

    async fn open(folder: tempfile::TempDir, now: Instant) -> Self {
        let (time, clock) = watch::channel(now);
        let options = Options { state: folder.path().to_owned(), clock: Some(clock), ..Options::default() };
        let server = Server::open(options).await.unwrap();
        let scheduler = server.start_scheduler();
        Self { folder, time, server, scheduler }
    }

    async fn restarted(self, now: &str) -> Self {
        self.scheduler.abort();
        self.scheduler.await.unwrap_err();
        Self::open(self.folder, instant(now)).await
    }

    /// Runs a script, and returns the first column of its last statement. A null is an empty text.
    async fn run(&self, script: &str) -> Result<Vec<String>> {
        let reply = self.server.execute(&json!({"sql": script})).await?;
        Ok(reply.rows.iter().map(|row| row.get(&reply.columns[0]).cloned().unwrap_or_default()).collect())
    }

    /// Waits up to a minute for a query to give `expected`.
    async fn until(&self, query: &str, expected: &[&str]) {
        for _ in 0..6000 {
            if self.run(query).await.unwrap() == expected {
                return;
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        assert_eq!(self.run(query).await.unwrap(), expected);
    }

    /// Moves the clock, and waits until each tick up to there has begun or was dropped.
    async fn pass(&self, micros: i64) {
        self.time.send_modify(|now| *now = now.plus(micros));
        let due = "from information_schema.task_history where graph_run_group_id is null and scheduled_time <= now()";
        self.until(&format!("select name {due}"), &[]).await;
    }

    /// Moves the clock by `micros` at each step, and waits for the runs of each step to end.
    async fn pass_in_steps(&self, steps: usize, micros: i64) {
        for _ in 0..steps {
            self.pass(micros).await;
            self.until_idle().await;
        }
    }

    async fn until_idle(&self) {
        self.until("select root_task_name from information_schema.current_task_graphs", &[]).await;
    }

    /// The day and time of each run, with its state unless it succeeded.
    async fn runs(&self) -> Vec<String> {
        let shown = "concat(date_format(scheduled_time, '%d %H:%i'), if(state = 'SUCCEEDED', '', concat(' ', state)))";
        self.run(&format!("select {shown} {BEGUN} order by scheduled_time")).await.unwrap()
    }
}

async fn scheduled(now: &str, definition: &str) -> Rig {
    Rig::new(now, &format!("create task t {definition}; alter task t resume")).await
}

#[tokio::test]
async fn a_repeated_local_time_runs_twice() {
    let rig = scheduled("2025-11-01 00:00", "schedule = 'USING CRON 30 1 * * * America/New_York' as select 1").await;
    rig.pass_in_steps(72, HOUR).await;
    assert_eq!(rig.runs().await, ["01 05:30", "02 05:30", "02 06:30", "03 06:30"]);
}

#[tokio::test]
async fn a_missing_local_time_does_not_run() {
    let rig = scheduled("2025-03-08 00:00", "schedule = 'USING CRON 30 2 * * * America/New_York' as select 1").await;
    rig.pass_in_steps(72, HOUR).await;
    assert_eq!(rig.runs().await, ["08 07:30", "10 06:30"]);
}

#[tokio::test]
async fn an_interval_counts_from_the_last_resume() {
    let rig = scheduled("2025-10-01 09:03", "schedule = '10 minutes' as select 1").await;
    rig.pass_in_steps(5, 5 * MINUTE).await;
    rig.run("alter task t suspend").await.unwrap();
    rig.pass_in_steps(1, 14 * MINUTE).await;
    rig.run("alter task t resume").await.unwrap();
    rig.pass_in_steps(2, 5 * MINUTE).await;
    assert_eq!(rig.runs().await, ["01 09:13", "01 09:23", "01 09:52"]);
}

#[tokio::test]
async fn the_ticks_that_a_stop_missed_make_one_run() {
    let rig = scheduled("2025-10-01 09:00", "schedule = '1 hour' as select 1").await;
    let rig = rig.restarted("2025-10-01 14:30").await;
    rig.pass_in_steps(1, 0).await;
    rig.pass_in_steps(1, HOUR).await;
    assert_eq!(rig.runs().await, ["01 10:00", "01 15:00"]);
}

#[tokio::test]
async fn a_tick_is_dropped_while_the_graph_runs_until_a_timeout_after_an_hour() {
    let child = format!("create task child after t as {ENDLESS}; alter task child resume");
    let rig = scheduled("2025-10-01 09:00", &format!("schedule = '25 minutes' as select 1; {child}")).await;
    rig.pass(25 * MINUTE).await;
    rig.until(&format!("select state {BEGUN} and name = 'child'"), &["EXECUTING"]).await;
    rig.pass(25 * MINUTE).await;
    rig.pass(34 * MINUTE).await;
    assert_eq!(rig.run(&format!("select state {BEGUN} order by 1")).await.unwrap(), ["EXECUTING", "SUCCEEDED"]);
    rig.pass_in_steps(1, MINUTE).await;
    assert_eq!(rig.run(&format!("select state {BEGUN} order by 1")).await.unwrap(), ["FAILED", "SUCCEEDED"]);
}

#[tokio::test]
async fn a_graph_may_be_allowed_to_overlap() {
    let child = format!("create task child after t as {ENDLESS}; alter task child resume");
    let root = format!("schedule = '1 minute' allow_overlapping_execution = true as select 1; {child}");
    let rig = scheduled("2025-10-01 09:00", &root).await;
    for count in ["1", "2"] {
        rig.pass(MINUTE).await;
        rig.until(&format!("select count(*) {BEGUN} and name = 'child' and state = 'EXECUTING'"), &[count]).await;
    }
}

#[tokio::test]
async fn ten_failures_in_a_row_suspend_a_task_and_skips_do_not_count() {
    let failing = "schedule = '1 minute' when minute(now()) <> 5 as select * from missing";
    let rig = scheduled("2025-10-01 09:00", failing).await;
    rig.pass_in_steps(14, MINUTE).await;
    let runs = rig.runs().await;
    assert_eq!(runs.len(), 11);
    assert_eq!(runs[4], "01 09:05 SKIPPED");
    assert_eq!(runs[9], "01 09:10 FAILED");
    assert_eq!(runs[10], "01 09:11 FAILED_AND_AUTO_SUSPENDED");

    rig.run("alter task t set suspend_task_after_num_failures = 0; alter task t resume").await.unwrap();
    rig.pass_in_steps(12, MINUTE).await;
    assert_eq!(rig.runs().await.len(), 23);
}

#[tokio::test]
async fn a_success_ends_a_row_of_failures() {
    let body = "select cast(if(minute(now()) = 2, '1', 'x') as int)";
    let rig =
        scheduled("2025-10-01 09:00", &format!("schedule = '1 m' suspend_task_after_num_failures = 2 as {body}")).await;
    rig.pass_in_steps(6, MINUTE).await;
    assert_eq!(
        rig.runs().await,
        ["01 09:01 FAILED", "01 09:02", "01 09:03 FAILED", "01 09:04 FAILED_AND_AUTO_SUSPENDED"]
    );
}

#[tokio::test]
async fn a_triggered_task_that_consumes_nothing_does_not_spin() {
    let rig =
        Rig::new("2025-10-01 09:00", "create table a (n int); create stream s on table a; insert into a values (1)")
            .await;
    rig.run("create task t when system$stream_has_data('s') as select 1; alter task t resume").await.unwrap();
    for count in ["1", "2", "3"] {
        rig.until(&format!("select count(*) {BEGUN} and state = 'SUCCEEDED'"), &[count]).await;
        rig.until_idle().await;
        assert_eq!(rig.runs().await.len().to_string(), count);
        rig.pass(MINUTE).await;
    }
}

#[tokio::test]
async fn a_stream_goes_stale_only_where_there_is_a_retention() {
    let rig =
        Rig::new("2025-01-01", "create table a (n int); create table b (n int); create stream s on table a").await;
    let consume = "insert into b select n from s";
    let is_stale = async || rig.run("select * from s").await.is_err();
    rig.pass(1000 * DAY).await;
    for (settings, days) in [
        ("data_retention_time_in_days = 1", 14),
        ("data_retention_time_in_days = 20", 20),
        ("max_data_extension_time_in_days = 30", 30),
    ] {
        rig.run(&format!("{consume}; alter table a set {settings}")).await.unwrap();
        rig.pass(days * DAY).await;
        assert!(!is_stale().await);
        rig.pass(1).await;
        assert!(is_stale().await);
        rig.run("create or replace stream s on table a").await.unwrap();
    }
}

#[tokio::test]
async fn a_graph_has_limits() {
    let rig = Rig::new("2025-01-01", "create task t as select 1").await;
    let create =
        async |name: String, after: String| rig.run(&format!("create task {name} after {after} as select 1")).await;
    for number in 1..1000 {
        let parent = if number <= 100 { "t".to_owned() } else { format!("t{}", number - 100) };
        create(format!("t{number}"), parent).await.unwrap();
        if number == 101 {
            let all = (1..=101).map(|number| format!("t{number}")).collect::<Vec<_>>().join(",");
            for after in ["t".to_owned(), all] {
                assert!(create("u".into(), after).await.unwrap_err().message.contains("100 parents and 100 children"));
            }
        }
    }
    assert!(create("u".into(), "t1".into()).await.unwrap_err().message.contains("1000 tasks"));
}

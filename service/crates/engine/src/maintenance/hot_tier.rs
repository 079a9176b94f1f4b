//! The hot tier, which is a policy on the cache: chosen bases are loaded ahead of their readers and never evicted.

use std::collections::HashMap;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use jiff::civil::Date;
use serde::Serialize;
use snapflight_cache::Pin;
use snapflight_core::error::quoted;
use snapflight_core::instant::{DAY, HOUR, Written};
use snapflight_core::{Error, ErrorKind, Instant, Result};

use crate::catalog::Table;
use crate::index::{open_file_slice, pin_row_group};
use crate::log::{read_versioned, write_versioned};
use crate::read::{Plan, Scan, Selection, Session, SessionOpener, When};
use crate::runtime::Context;
use crate::settings::HotRules;
use crate::storage::Folder;

const RULES_FILE: &str = "hot.json";
/// Daily exports do not all end at one time of day. This much drift still counts as the same number of days.
const EXPORT_DRIFT: i64 = 12 * HOUR;

#[derive(Clone, Debug)]
pub enum HotChange {
    /// Keeps the newest days of a table. Zero days lifts the rule.
    KeepDays {
        table: String,
        days: u32,
    },
    PinDate {
        table: String,
        date: String,
    },
    UnpinDate {
        table: String,
        date: String,
    },
    /// Loads a date into the cache, with no promise to keep it. With no date, it loads the newest export.
    Load {
        table: String,
        date: Option<String>,
    },
}

/// One export of one table that the hot tier holds.
#[derive(Clone, Debug, Serialize)]
pub struct Held {
    pub table: String,
    pub export: String,
    pub bytes: u64,
}

#[derive(Clone, Debug, Serialize)]
pub struct HotStatus {
    pub capacity_bytes: u64,
    pub cached_bytes: u64,
    pub hot_bytes: u64,
    pub rules: HotRules,
    pub held: Vec<Held>,
    /// What the rules ask for and is not held, with the reason.
    pub problems: Vec<String>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct BaseKey {
    table_label: String,
    base_id: String,
}

/// A stored base that the rules ask for.
struct WantedBase {
    key: BaseKey,
    name: String,
    table: Arc<Table>,
    index: usize,
}

struct HeldBase {
    summary: Held,
    /// Dropping these lets the cache evict the base's columns.
    _pins: Vec<Pin>,
}

#[derive(Default)]
struct HotState {
    /// The rules that were set while running. For a table's days they win over the config.
    stored_rules: HotRules,
    held: HashMap<BaseKey, HeldBase>,
    /// The bases that did not fit, each with its problem. They are tried again when something is released.
    too_large: HashMap<BaseKey, String>,
    problems: Vec<String>,
}

impl HotState {
    /// Holds a base unless it is held already. Returns the problem, if it cannot be held.
    async fn hold(&mut self, session: &Session, wanted: WantedBase) -> Option<String> {
        if self.held.contains_key(&wanted.key) {
            return None;
        }
        if let Some(problem) = self.too_large.get(&wanted.key) {
            return Some(problem.clone());
        }
        match load_and_pin(session, &wanted.table, wanted.index).await {
            Ok(pins) => {
                let bytes = pins.iter().map(|pin| pin.bytes).sum();
                let summary = Held { table: wanted.table.label.clone(), export: wanted.name, bytes };
                self.held.insert(wanted.key, HeldBase { summary, _pins: pins });
                None
            }
            Err(error) => {
                let problem = format!("{} in export {} is not hot: {error}", wanted.table.label, wanted.name);
                if error.kind == ErrorKind::TooLarge {
                    self.too_large.insert(wanted.key, problem.clone());
                }
                Some(problem)
            }
        }
    }

    fn release_all_but(&mut self, wanted: &[WantedBase]) {
        let held_before = self.held.len();
        self.held.retain(|key, _| wanted.iter().any(|base| base.key == *key));
        if self.held.len() < held_before {
            self.too_large.clear();
        }
    }
}

pub struct HotTier {
    state_folder: Folder,
    sessions: Arc<SessionOpener>,
    state: tokio::sync::Mutex<HotState>,
}

impl HotTier {
    pub(crate) async fn open(state_folder: Folder, sessions: Arc<SessionOpener>) -> Result<Self> {
        let state = HotState { stored_rules: read_rules(&state_folder).await?, ..HotState::default() };
        Ok(Self { state_folder, sessions, state: state.into() })
    }

    pub async fn change(&self, session: &Session, change: HotChange) -> Result<HotStatus> {
        session.scope().require_admin("change the hot tier")?;
        let mut state = self.state.lock().await;
        // The rules are read again, because another replica may have changed them.
        let mut rules = read_rules(&self.state_folder).await?;
        Box::pin(apply(session, change, &mut rules)).await?;
        write_versioned(&self.state_folder, RULES_FILE, &rules).await?;
        state.stored_rules = rules;
        drop(state);
        Box::pin(self.refresh()).await?;
        self.status(session).await
    }

    pub async fn status(&self, session: &Session) -> Result<HotStatus> {
        session.scope().require_admin("see the hot tier")?;
        let state = self.state.lock().await;
        let usage = session.context().resources.cache.usage();
        let mut held: Vec<Held> = state.held.values().map(|base| base.summary.clone()).collect();
        held.sort_by(|a, b| (&a.table, &a.export).cmp(&(&b.table, &b.export)));
        Ok(HotStatus {
            capacity_bytes: usage.capacity,
            cached_bytes: usage.held,
            hot_bytes: usage.pinned,
            rules: rules_in_force(session, &state.stored_rules),
            held,
            problems: state.problems.clone(),
        })
    }

    /// Releases what the rules no longer ask for, and loads what they do.
    pub async fn refresh(&self) -> Result<()> {
        let session = self.sessions.open_unrestricted().await?;
        let mut state = self.state.lock().await;
        if session.settings().is_reader {
            state.stored_rules = read_rules(&self.state_folder).await?;
        }
        let mut problems = Vec::new();
        let wanted = wanted_bases(&session, &rules_in_force(&session, &state.stored_rules), &mut problems);
        state.release_all_but(&wanted);
        for base in wanted {
            problems.extend(state.hold(&session, base).await);
        }
        for problem in problems.iter().filter(|problem| !state.problems.contains(problem)) {
            tracing::warn!("{problem}");
        }
        state.problems = problems;
        Ok(())
    }
}

async fn read_rules(state_folder: &Folder) -> Result<HotRules> {
    Ok(read_versioned(state_folder, RULES_FILE).await?.unwrap_or_default())
}

/// A rule may name a table that does not exist yet, or no longer does. That name stays as it was given.
fn label_of(session: &Session, name: &str) -> String {
    session.table(name).map_or_else(|_| name.to_owned(), |table| table.label.clone())
}

/// Merges the config's rules with the stored ones, under the tables' labels.
fn rules_in_force(session: &Session, stored: &HotRules) -> HotRules {
    let mut merged = HotRules::default();
    for rules in [&session.settings().hot, stored] {
        for (table, days) in &rules.days {
            merged.days.insert(label_of(session, table), *days);
        }
        for (table, dates) in &rules.dates {
            merged.dates.entry(label_of(session, table)).or_default().extend(dates.iter().cloned());
        }
    }
    merged.days.retain(|_, days| *days > 0);
    merged.dates.retain(|_, dates| !dates.is_empty());
    merged
}

async fn apply(session: &Session, change: HotChange, rules: &mut HotRules) -> Result<()> {
    match change {
        HotChange::KeepDays { table, days } => {
            rules.days.insert(session.table(&table)?.label.clone(), days);
        }
        HotChange::PinDate { table, date } => {
            let table = session.table(&table)?;
            bases_serving_date(session, &table, &date)?;
            rules.dates.entry(table.label.clone()).or_default().insert(parse_date(&date)?.to_string());
        }
        HotChange::UnpinDate { table, date } => {
            let label = label_of(session, &table);
            let date = parse_date(&date)?.to_string();
            let was_pinned = rules.dates.get_mut(&label).is_some_and(|dates| dates.remove(&date));
            if !was_pinned {
                let message = format!("{date} is not pinned for {label}, unless by the config file");
                return Err(ErrorKind::NotFound.error(message));
            }
        }
        HotChange::Load { table, date } => {
            let table = session.table(&table)?;
            let bases = match date {
                Some(date) => bases_serving_date(session, &table, &date)?,
                None => bases_of_newest_days(&table, 1),
            };
            for base in bases {
                warm(session, &table, base).await?;
            }
        }
    }
    Ok(())
}

/// Pinned dates come first, and then the newest days, which is the order in which they get memory.
fn wanted_bases(session: &Session, rules: &HotRules, problems: &mut Vec<String>) -> Vec<WantedBase> {
    let mut wanted = Vec::new();
    let mut add = |name: &str, choose: &dyn Fn(&Table) -> Result<Vec<usize>>| match chosen_bases(session, name, choose)
    {
        Ok(bases) => wanted.extend(bases),
        Err(error) => problems.push(error.message),
    };
    for (name, dates) in &rules.dates {
        for date in dates {
            add(name, &|table| bases_serving_date(session, table, date));
        }
    }
    for (name, days) in &rules.days {
        add(name, &|table| Ok(bases_of_newest_days(table, *days)));
    }
    wanted
}

fn chosen_bases(
    session: &Session,
    name: &str,
    choose: &dyn Fn(&Table) -> Result<Vec<usize>>,
) -> Result<Vec<WantedBase>> {
    let table = session.table(name)?;
    let mut bases = Vec::new();
    for index in choose(&table)? {
        let Some(stored) = table.stored_base(index) else { continue };
        let key = BaseKey { table_label: table.label.clone(), base_id: stored.identity().id.to_owned() };
        bases.push(WantedBase { key, name: stored.name().to_owned(), table: Arc::clone(&table), index });
    }
    Ok(bases)
}

fn stored_base_indexes(table: &Table) -> impl DoubleEndedIterator<Item = usize> {
    (0..table.timeline.bases().len()).filter(|base| table.stored_base(*base).is_some())
}

/// Lists the stored bases of the newest `days` days, newest first.
fn bases_of_newest_days(table: &Table, days: u32) -> Vec<usize> {
    let usable_from = |base: usize| table.timeline.bases()[base].usable_from;
    let newest = stored_base_indexes(table).map(usable_from).max().unwrap_or(Instant::MIN);
    let since = newest.plus(EXPORT_DRIFT - i64::from(days) * DAY);
    stored_base_indexes(table).filter(|base| usable_from(*base) > since).rev().collect()
}

/// Lists the stored bases that serve any instant of a date in the server's time zone.
fn bases_serving_date(session: &Session, table: &Table, date: &str) -> Result<Vec<usize>> {
    let start_of = |date: Date| Instant::parse(&date.to_string(), &session.settings().time_zone);
    let date = parse_date(date)?;
    let start = start_of(date)?;
    let end = start_of(date.tomorrow().unwrap_or(date))?;
    let timeline = &table.timeline;
    let serves_date = |base: &usize| timeline.bases()[*base].usable_from < end && timeline.last_instant(*base) >= start;
    let bases: Vec<usize> = stored_base_indexes(table).filter(serves_date).collect();
    if bases.is_empty() {
        return Err(ErrorKind::OutOfRange.error(format!("{}: no export serves {date}; pick a later date", table.label)));
    }
    Ok(bases)
}

fn parse_date(text: &str) -> Result<Date> {
    match Written::parse(text) {
        Ok(written) if written.time.is_none() => Ok(written.date),
        _ => Err(Error::invalid(format!("{} is not a date like 2025-10-21", quoted(text)))),
    }
}

async fn load_and_pin(session: &Session, table: &Arc<Table>, base: usize) -> Result<Vec<Pin>> {
    let context = Context::new(&session.context().resources);
    let file_slice = open_file_slice(&context, table, base).await?;
    // A quarter of the cache stays free for change indexes, key indexes and everything that is not hot.
    let pinned_bytes_limit = context.resources.memory.cache / 4 * 3;
    let pin_group = async |group: usize| {
        let pins = pin_row_group(&context, &file_slice, group, pinned_bytes_limit).await?;
        pins.ok_or_else(|| ErrorKind::TooLarge.error("the hot tier is full; raise --memory, or keep less"))
    };
    let pinning = stream::iter(0..file_slice.row_groups()).map(pin_group).buffered(context.resources.cores);
    let pins = pinning.boxed().try_concat().await?;
    warm(session, table, base).await?;
    Ok(pins)
}

/// Reads a snapshot on a base and drops its rows, which leaves all that such a read needs in the cache.
async fn warm(session: &Session, table: &Arc<Table>, base: usize) -> Result<()> {
    let at = table.timeline.bases()[base].usable_from;
    let plan = Plan::new(session, table, When::One(at.into())).await?;
    Scan::new(&plan, &Selection::default())?.batches().try_for_each(async |_| Ok(())).await
}

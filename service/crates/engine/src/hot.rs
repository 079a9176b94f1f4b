//! The hot tier: policy on the cache. Chosen exports are loaded ahead of their readers and never evicted.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use snapflight_cache::Pin;
use snapflight_core::error::quoted;
use snapflight_core::instant::{DAY, HOUR, Written};
use snapflight_core::{Error, ErrorKind, Instant, Result};

use crate::Engine;
use crate::context::Context;
use crate::file_slice::FileSlice;
use crate::log::format;
use crate::read::Session;
use crate::request::{Headers, Request};
use crate::storage::Folder;
use crate::table::Table;

const RULES_FILE: &str = "hot.json";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HotRules {
    /// For each table, how many of the newest days to keep.
    pub days: BTreeMap<String, u32>,
    /// For each table, the dates to keep, in the server's time zone.
    pub dates: BTreeMap<String, BTreeSet<String>>,
}

#[derive(Clone, Debug)]
pub enum HotChange {
    /// Zero days lifts the rule.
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
    /// Into the cache, with no promise to keep it. With no date, the newest export.
    Load {
        table: String,
        date: Option<String>,
    },
}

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

pub struct HotTier {
    state: Folder,
    configured: HotRules,
    inner: tokio::sync::Mutex<Inner>,
}

#[derive(Default)]
struct Inner {
    /// The rules set while running. They are stored, and for a table's days they win over the config.
    stored: HotRules,
    /// By table and export folder.
    held: HashMap<(String, String), (Held, Vec<Pin>)>,
    /// Exports that did not fit. They are tried again when something is released.
    too_large: HashMap<(String, String), String>,
    problems: Vec<String>,
}

impl HotTier {
    pub async fn open(state: Folder, configured: HotRules) -> Result<Self> {
        let inner = Inner { stored: Self::stored(&state).await?, ..Inner::default() };
        Ok(Self { state, configured, inner: inner.into() })
    }

    async fn stored(state: &Folder) -> Result<HotRules> {
        let stored = state.read_if_there(RULES_FILE).await?;
        stored.map_or_else(
            || Ok(HotRules::default()),
            |bytes| format::decode(&bytes, &format!("{}/{RULES_FILE}", state.url())),
        )
    }

    fn rules(&self, session: &Session, stored: &HotRules) -> HotRules {
        let label = |name: &String| session.table(name).map_or_else(|_| name.clone(), |table| table.label.clone());
        let mut rules = HotRules::default();
        for given in [&self.configured, stored] {
            rules.days.extend(given.days.iter().map(|(table, days)| (label(table), *days)));
            given
                .dates
                .iter()
                .for_each(|(table, dates)| rules.dates.entry(label(table)).or_default().extend(dates.clone()));
        }
        rules.days.retain(|_, days| *days > 0);
        rules.dates.retain(|_, dates| !dates.is_empty());
        rules
    }
}

/// The export bases that the newest `days` daily exports are, allowing for their times of day to drift.
fn newest(table: &Table, days: u32) -> Vec<usize> {
    let exported = table.timeline.bases().iter().enumerate().filter(|(_, base)| table.export_of(base).is_some());
    let last = exported.clone().map(|(_, base)| base.usable_from).max().unwrap_or(Instant::MIN);
    let since = last.plus(12 * HOUR - i64::from(days) * DAY);
    exported.filter(|(_, base)| base.usable_from > since).map(|(index, _)| index).rev().collect()
}

fn parse_date(text: &str) -> Result<jiff::civil::Date> {
    let written = Written::parse(text).ok().filter(|written| written.time.is_none());
    written
        .map(|written| written.date)
        .ok_or_else(|| Error::invalid(format!("{} is not a date like 2025-10-21", quoted(text))))
}

impl Engine {
    /// The export bases that serve any instant of a date.
    fn bases_on(&self, table: &Table, date: &str) -> Result<Vec<usize>> {
        let start = |date: jiff::civil::Date| Instant::parse(&date.to_string(), &self.settings.time_zone);
        let day = parse_date(date)?;
        let (first, end) = (start(day)?, start(day.tomorrow().unwrap_or(day))?);
        let bases = table.timeline.bases();
        let serves = |index: &usize| bases[*index].usable_from < end && table.timeline.last_instant(*index) >= first;
        let found: Vec<usize> =
            (0..bases.len()).filter(serves).filter(|index| table.export_of(&bases[*index]).is_some()).collect();
        if found.is_empty() {
            return Err(
                ErrorKind::OutOfRange.error(format!("{}: no export serves {day}; pick a later date", table.label))
            );
        }
        Ok(found)
    }

    pub async fn change_hot(self: &Arc<Self>, session: &Session, change: HotChange) -> Result<HotStatus> {
        session.scope().require_admin("change the hot tier")?;
        let mut inner = self.hot.inner.lock().await;
        // Another replica may have changed them.
        let mut rules = HotTier::stored(&self.hot.state).await?;
        match change {
            HotChange::KeepDays { table, days } => drop(rules.days.insert(session.table(&table)?.label.clone(), days)),
            HotChange::PinDate { table, date } => {
                let table = session.table(&table)?;
                self.bases_on(&table, &date)?;
                rules.dates.entry(table.label.clone()).or_default().insert(parse_date(&date)?.to_string());
            }
            HotChange::UnpinDate { table, date } => {
                let (label, date) =
                    (session.table(&table).map_or(table, |table| table.label.clone()), parse_date(&date)?.to_string());
                if !rules.dates.get_mut(&label).is_some_and(|dates| dates.remove(&date)) {
                    return Err(ErrorKind::NotFound
                        .error(format!("{date} is not pinned for {label}, unless by the config file")));
                }
            }
            HotChange::Load { table, date } => {
                let table = session.table(&table)?;
                for base in date.map_or_else(|| Ok(newest(&table, 1)), |date| self.bases_on(&table, &date))? {
                    session.warm(&table, base).await?;
                }
            }
        }
        self.hot.state.write(RULES_FILE, format::encode(&rules)?.into()).await?;
        inner.stored = rules;
        drop(inner);
        self.refresh_hot().await?;
        self.hot_status(session).await
    }

    pub async fn hot_status(&self, session: &Session) -> Result<HotStatus> {
        session.scope().require_admin("see the hot tier")?;
        let (inner, usage) = (self.hot.inner.lock().await, self.resources.cache.usage());
        let mut held: Vec<Held> = inner.held.values().map(|(held, _)| held.clone()).collect();
        held.sort_by(|a, b| (&a.table, &a.export).cmp(&(&b.table, &b.export)));
        let (rules, problems) = (self.hot.rules(session, &inner.stored), inner.problems.clone());
        Ok(HotStatus {
            capacity_bytes: usage.capacity,
            cached_bytes: usage.held,
            hot_bytes: usage.pinned,
            rules,
            held,
            problems,
        })
    }

    /// Releases what the rules no longer ask for, and loads what they do.
    pub async fn refresh_hot(self: &Arc<Self>) -> Result<()> {
        let session = self.session(&Request::default(), &Headers::default()).await?;
        let inner = &mut *self.hot.inner.lock().await;
        if self.settings.is_reader {
            inner.stored = HotTier::stored(&self.hot.state).await?;
        }
        let rules = self.hot.rules(&session, &inner.stored);
        let by_days =
            rules.days.iter().map(|(name, days)| session.table(name).map(|table| (newest(&table, *days), table)));
        let dated = rules.dates.iter().flat_map(|(name, dates)| dates.iter().map(move |date| (name, date)));
        let by_date =
            dated.map(|(name, date)| session.table(name).and_then(|table| Ok((self.bases_on(&table, date)?, table))));
        let (mut wanted, mut problems) = (Vec::new(), Vec::new());
        for choice in by_date.chain(by_days) {
            match choice {
                Ok((bases, table)) => wanted.extend(bases.into_iter().filter_map(|base| {
                    let export = Arc::clone(&table.export_of(&table.timeline.bases()[base])?.export);
                    Some(((table.label.clone(), export.folder.clone()), Arc::clone(&table), base, export))
                })),
                Err(error) => problems.push(error.message),
            }
        }
        let before = inner.held.len();
        inner.held.retain(|key, _| wanted.iter().any(|(other, ..)| other == key));
        if inner.held.len() < before {
            inner.too_large.clear();
        }
        for (key, table, base, export) in wanted {
            if inner.held.contains_key(&key) || inner.too_large.contains_key(&key) {
                problems.extend(inner.too_large.get(&key).cloned());
                continue;
            }
            match self.hold(&session, &table, base).await {
                Ok(pins) => {
                    let bytes = pins.iter().map(|pin| pin.bytes).sum();
                    inner
                        .held
                        .insert(key, (Held { table: table.label.clone(), export: export.task.clone(), bytes }, pins));
                }
                Err(error) => {
                    let problem = format!("{} in export {} is not hot: {error}", table.label, export.task);
                    inner.too_large.extend((error.kind == ErrorKind::TooLarge).then(|| (key, problem.clone())));
                    problems.push(problem);
                }
            }
        }
        problems
            .iter()
            .filter(|problem| !inner.problems.contains(problem))
            .for_each(|problem| tracing::warn!("{problem}"));
        inner.problems = problems;
        Ok(())
    }

    async fn hold(&self, session: &Session, table: &Arc<Table>, base: usize) -> Result<Vec<Pin>> {
        let context = Context::new(&self.resources);
        let file_slice = FileSlice::open(&context, table, base).await?;
        // A quarter of the cache stays free for overlays, key indexes and everything that is not hot.
        let limit = self.resources.memory.cache / 4 * 3;
        let pin = async |group: usize| {
            let full = || ErrorKind::TooLarge.error("the hot tier is full; raise --memory, or keep less");
            file_slice.pin_group(&context, group, limit).await?.ok_or_else(full)
        };
        let pins = stream::iter(0..file_slice.row_groups())
            .map(pin)
            .buffered(self.resources.cores)
            .boxed()
            .try_concat()
            .await?;
        session.warm(table, base).await?;
        Ok(pins)
    }
}

//! Finds one source's tables by name, at one version of its log.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use snapflight_cache::Weigh;
use snapflight_core::name::same_name;
use snapflight_core::{Instant, TableName};

use super::renames::Cutoff;
use super::resolution::Resolution;
use super::table::Table;
use super::table_builder::TableBuilder;
use super::table_parts::TableParts;
use crate::log::State;
use crate::source::Source;

/// One source's tables at one version of its log. Each commit makes a new catalog, so a table is built on first use.
pub struct Catalog {
    pub source: Arc<Source>,
    pub state: Arc<State>,
    resolution: OnceLock<Arc<Resolution>>,
    tables: Mutex<HashMap<TableName, Arc<Table>>>,
    newest_work: Arc<NewestWork>,
}

/// The newest of what the catalogs of one log have worked out, which the next one builds on.
#[derive(Default)]
struct NewestWork {
    resolution: Mutex<Option<Arc<Resolution>>>,
    parts: Mutex<HashMap<TableName, Arc<TableParts>>>,
}

impl Weigh for Catalog {
    fn bytes(&self) -> usize {
        self.state.tables.values().map(|log| 256 + 64 * (log.segments.len() + log.exports.len())).sum()
    }
}

/// How well a typed name fits a table's. Lower is better.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum NameMatch {
    Exact,
    OtherCase,
    ExactTable,
    TableInOtherCase,
}

impl NameMatch {
    /// Grades a spelling that is known to be `db.table` or the bare table name, in some letter case.
    fn of(spelling: &str, name: &TableName) -> Self {
        if name.table == spelling {
            Self::ExactTable
        } else if same_name(&name.table, spelling) {
            Self::TableInOtherCase
        } else if name.to_string() == spelling {
            Self::Exact
        } else {
            Self::OtherCase
        }
    }

    /// Whether the typed name gave the database as well as the table.
    pub fn is_qualified(self) -> bool {
        matches!(self, Self::Exact | Self::OtherCase)
    }
}

/// A table that a typed name may mean.
#[derive(Clone, Copy)]
pub struct Candidate<'a> {
    pub fit: NameMatch,
    pub name: &'a TableName,
}

impl Catalog {
    pub fn new(source: Arc<Source>, state: Arc<State>) -> Self {
        Self { source, state, resolution: OnceLock::new(), tables: Mutex::default(), newest_work: Arc::default() }
    }

    /// The catalog of another version of the same log. Building a table in it costs only what the versions differ in.
    pub fn at_state(&self, state: Arc<State>) -> Self {
        Self { newest_work: Arc::clone(&self.newest_work), ..Self::new(Arc::clone(&self.source), state) }
    }

    pub fn table(&self, name: &TableName) -> Option<Arc<Table>> {
        if let Some(table) = self.tables.lock().get(name) {
            return Some(Arc::clone(table));
        }
        let resolution = self.resolution();
        let log = resolution.state.tables.get(name)?;
        let builder = TableBuilder {
            source: &self.source,
            resolution,
            state: &resolution.state,
            generations: self.state.spans.generations(),
            changes_since: self.changes_since(),
            newest_parts: &self.newest_work.parts,
        };
        let table = Arc::new(builder.build(name, log, Cutoff::NONE));
        self.tables.lock().insert(name.clone(), Arc::clone(&table));
        Some(table)
    }

    pub fn tables(&self) -> impl Iterator<Item = Arc<Table>> {
        self.resolution().state.tables.keys().filter_map(|name| self.table(name))
    }

    /// The tables that `typed` may mean, with or without the source's name or an alias in front.
    pub fn candidates(&self, typed: &str) -> Vec<Candidate<'_>> {
        let mut candidates = Vec::new();
        for spelling in self.spellings(typed) {
            let matching = self.resolution().tables_spelled(&spelling).iter();
            candidates.extend(matching.map(|name| Candidate { fit: NameMatch::of(&spelling, name), name }));
        }
        candidates
    }

    /// `typed` itself, and what it becomes without the source's name and with its database alias resolved.
    fn spellings(&self, typed: &str) -> Vec<String> {
        let settings = &self.source.settings;
        let source_names = settings.aliases.iter().chain([&settings.name]);
        let mut spellings = vec![typed.to_owned()];
        spellings.extend(source_names.filter_map(|name| strip_qualifier(typed, name)).map(str::to_owned));
        for (alias, database) in &settings.database_aliases {
            let tables = spellings.iter().filter_map(|spelling| strip_qualifier(spelling, alias));
            let resolved: Vec<String> = tables.map(|table| format!("{database}.{table}")).collect();
            spellings.extend(resolved);
        }
        spellings
    }

    fn resolution(&self) -> &Arc<Resolution> {
        self.resolution.get_or_init(|| {
            let earlier = self.newest_work.resolution.lock().clone();
            let resolution = Arc::new(Resolution::new(&self.source, &self.state, earlier.as_deref()));
            if earlier.is_none_or(|earlier| earlier.state.sequence <= self.state.sequence) {
                *self.newest_work.resolution.lock() = Some(Arc::clone(&resolution));
            }
            resolution
        })
    }

    /// From when the source's changes were captured: as configured, or else from its first event.
    fn changes_since(&self) -> Option<Instant> {
        self.source.settings.changes_since.or_else(|| self.state.spans.earliest())
    }
}

/// What follows `qualifier` and a dot at the start of `name`, in any letter case.
fn strip_qualifier<'a>(name: &'a str, qualifier: &str) -> Option<&'a str> {
    let (start, rest) = name.split_at_checked(qualifier.len())?;
    let unqualified = rest.strip_prefix('.')?;
    same_name(start, qualifier).then_some(unqualified)
}

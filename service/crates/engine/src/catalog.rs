//! One source's tables at one version of its log.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use snapflight_cache::Weigh;
use snapflight_core::generation::Generations;
use snapflight_core::name::same_name;
use snapflight_core::{Instant, TableName};

use crate::log::State;
use crate::settings::SourceSettings;
use crate::storage::Folder;
use crate::table::Table;

/// What never changes about a source while the server runs.
pub struct Source {
    pub settings: SourceSettings,
    pub exports: Option<Folder>,
    pub changes: Option<Folder>,
    pub log: Folder,
    /// Whether its tables' names need the source's in front.
    pub one_of_many: bool,
    /// Whether it holds the tables that SQL writes.
    pub is_managed: bool,
}

impl Source {
    /// Where the input of a reject lies.
    pub fn locate(&self, reject: &crate::log::format::Reject) -> String {
        let folder = if reject.stored { Some(&self.log) } else { self.changes.as_ref() };
        folder.map(|folder| folder.url() + "/").unwrap_or_default() + &reject.file
    }

    pub fn label(&self, table: &TableName) -> String {
        if self.one_of_many { format!("{}.{table}", self.settings.name) } else { table.to_string() }
    }
}

pub struct Catalog {
    pub source: Arc<Source>,
    pub state: Arc<State>,
    generations: OnceLock<Arc<Generations>>,
    /// By `db.table` and by bare table name, in lower case.
    names: OnceLock<HashMap<String, Vec<TableName>>>,
    tables: Mutex<HashMap<TableName, Arc<Table>>>,
}

impl Weigh for Catalog {
    fn bytes(&self) -> usize {
        self.state.tables.values().map(|log| 256 + 64 * (log.segments.len() + log.exports.len())).sum()
    }
}

/// How well a name fits. Lower is better.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum NameMatch {
    Exact,
    OtherCase,
    ExactTable,
    TableInOtherCase,
}

impl Catalog {
    pub fn new(source: Arc<Source>, state: Arc<State>) -> Self {
        Self { source, state, generations: OnceLock::new(), names: OnceLock::new(), tables: Mutex::default() }
    }

    pub fn generations(&self) -> &Arc<Generations> {
        self.generations.get_or_init(|| Arc::new(Generations::infer(self.state.spans.iter().copied())))
    }

    pub fn changes_since(&self) -> Option<Instant> {
        self.source.settings.changes_since.or_else(|| self.state.spans.iter().map(|span| span.earliest).min())
    }

    pub fn table(&self, name: &TableName) -> Option<Arc<Table>> {
        if let Some(table) = self.tables.lock().get(name) {
            return Some(Arc::clone(table));
        }
        let table = Arc::new(Table::new(self, name, self.state.tables.get(name)?));
        self.tables.lock().insert(name.clone(), Arc::clone(&table));
        Some(table)
    }

    pub fn tables(&self) -> impl Iterator<Item = Arc<Table>> {
        self.state.tables.keys().filter_map(|name| self.table(name))
    }

    /// The tables that `typed` may mean, with or without the source's name or an alias in front.
    pub fn candidates(&self, typed: &str) -> Vec<(NameMatch, &TableName)> {
        let names = self.names.get_or_init(|| {
            let mut names: HashMap<String, Vec<TableName>> = HashMap::new();
            for name in self.state.tables.keys() {
                for spelling in [name.to_string(), name.table.clone()] {
                    names.entry(spelling.to_lowercase()).or_default().push(name.clone());
                }
            }
            names
        });
        let settings = &self.source.settings;
        let after = |prefix: &str, text: &'_ str| -> Option<String> {
            let (head, rest) = text.split_at_checked(prefix.len())?;
            Some(rest.strip_prefix('.').filter(|_| same_name(head, prefix))?.to_owned())
        };
        let mut spellings = vec![typed.to_owned()];
        spellings.extend(settings.aliases.iter().chain([&settings.name]).filter_map(|name| after(name, typed)));
        for (alias, database) in &settings.database_aliases {
            let real: Vec<_> =
                spellings.iter().filter_map(|text| Some(format!("{database}.{}", after(alias, text)?))).collect();
            spellings.extend(real);
        }
        let mut found = Vec::new();
        for spelling in &spellings {
            for name in names.get(&spelling.to_lowercase()).into_iter().flatten() {
                let fit = match () {
                    () if name.table == *spelling => NameMatch::ExactTable,
                    () if same_name(&name.table, spelling) => NameMatch::TableInOtherCase,
                    () if name.to_string() == *spelling => NameMatch::Exact,
                    () => NameMatch::OtherCase,
                };
                found.push((fit, name));
            }
        }
        found
    }
}

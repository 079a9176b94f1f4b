//! Finds a table's collations and unique keys. Only statements give them, and each gives only those that it sets, so
//! the search goes back to the statement that last declared a column.

use std::sync::Arc;

use snapflight_core::ddl::{Action, Ddl, Definition, has_name};
use snapflight_core::position::Position;
use snapflight_core::{Instant, TableName};

use crate::catalog::{PositionedDdl, Table};
use crate::settings::SourceSettings;

/// A table is followed back through at most this many renames and copies.
const LONGEST_LINEAGE: usize = 128;
const DEFAULT_CHARSET: &str = "utf8mb4";
const DEFAULT_OF_MYSQL_8: &str = "utf8mb4_0900_ai_ci";
const DEFAULT_OF_MYSQL_5: &str = "utf8mb4_general_ci";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ColumnCollation {
    /// The name in lower case, or [`SourceSettings::BYTES`].
    pub name: String,
    /// Whether it is only MySQL's default, as neither the DDL nor a setting gives it.
    pub is_assumed: bool,
}

/// What a statement says of a collation: its name, or only that of its character set.
struct Stated<'a> {
    name: &'a str,
    /// Whether the text is that of `SHOW CREATE TABLE`, and not of a statement that was run.
    is_shown: bool,
}

/// The statements that made a table what it is at an instant.
pub(super) struct DefinitionHistory<'a> {
    table: &'a Table,
    /// The newest is first. They go on in the table that this one was renamed or copied from.
    statements: Vec<Arc<Ddl>>,
}

impl<'a> DefinitionHistory<'a> {
    /// At an instant before the table's first definition, that one is the nearest evidence.
    pub fn new(table: &'a Table, instant: Instant) -> Self {
        let up_to_instant = table.ddl.iter().rposition(|change| change.ddl.time <= instant);
        let first_defined = table.ddl.iter().position(|change| change.ddl.definition().is_some());
        let count = up_to_instant.max(first_defined).map_or(0, |last| last + 1);
        let mut history = Self { table, statements: Vec::new() };
        history.add_back_to_creation(&table.ddl[..count], 0);
        history
    }

    fn add_back_to_creation(&mut self, changes: &[PositionedDdl], depth: usize) {
        for change in changes.iter().rev() {
            self.statements.push(Arc::clone(&change.ddl));
            if let Some(origin) = origin_of(&change.ddl)
                && depth < LONGEST_LINEAGE
            {
                return self.add_back_to_creation(&self.changes_before(origin, change.position), depth + 1);
            }
            if matches!(change.ddl.action, Action::Create(_) | Action::Found(_)) {
                return;
            }
        }
    }

    /// Another table's changes ahead of a position, in log order.
    fn changes_before(&self, name: &TableName, end: Position) -> Vec<PositionedDdl> {
        let all = self.table.state.tables.get(name).into_iter().flat_map(|log| &log.ddl);
        let positioned = all.map(|ddl| PositionedDdl {
            position: self.table.generations.position(ddl.coordinate, ddl.time),
            ddl: Arc::clone(ddl),
        });
        let mut changes: Vec<PositionedDdl> = positioned.filter(|change| change.position < end).collect();
        changes.sort_by_key(|change| change.position);
        changes
    }

    pub fn statements(&self) -> &[Arc<Ddl>] {
        &self.statements
    }

    /// The newest definition.
    pub fn definition(&self) -> Option<&Definition> {
        self.statements.iter().find_map(|ddl| ddl.definition())
    }

    /// The columns of the unique keys that surely hold, as no index or column has been dropped or renamed since.
    pub fn unique_keys(&self) -> Vec<Vec<String>> {
        let mut keys = Vec::new();
        for ddl in &self.statements {
            let changes = ddl.constraint_changes();
            keys.extend(changes.iter().flat_map(|changes| &changes.unique_keys).map(|key| key.columns.clone()));
            let drops_index = changes.is_some_and(|changes| !changes.dropped_indexes.is_empty());
            let frees_name =
                ddl.definition().is_some_and(|after| !after.dropped.is_empty() || !after.renamed.is_empty());
            if drops_index || frees_name || matches!(ddl.action, Action::NotUnderstood(_)) {
                break;
            }
        }
        keys
    }

    pub fn collation_of(&self, column: &str) -> ColumnCollation {
        let known = |name: &str| ColumnCollation { name: name.to_owned(), is_assumed: false };
        let assumed = |name: &str| ColumnCollation { name: name.to_owned(), is_assumed: true };
        let setting = self.table.source.settings.collation.as_deref();
        if setting == Some(SourceSettings::BYTES) {
            return known(SourceSettings::BYTES);
        }
        let stated = self.stated_for(column);
        let charset = match &stated {
            Some(Stated { name, .. }) if name.contains('_') => return known(name),
            Some(Stated { name, .. }) if *name != DEFAULT_CHARSET => return known(&default_of(name)),
            Some(Stated { name, .. }) => Some(*name),
            None => self.definition().and_then(|newest| newest.column(column)?.declared.as_ref()?.charset.as_deref()),
        };
        if let Some(setting) = setting
            && charset.is_none_or(|charset| setting.starts_with(charset))
        {
            return known(setting);
        }
        match charset {
            // MySQL 8 always shows the collation of this character set.
            Some(DEFAULT_CHARSET) if stated.is_some_and(|stated| stated.is_shown) => assumed(DEFAULT_OF_MYSQL_5),
            Some(charset) => assumed(&default_of(charset)),
            None => assumed(DEFAULT_OF_MYSQL_8),
        }
    }

    fn stated_for(&self, column: &str) -> Option<Stated<'_>> {
        let mut name = column;
        for (index, ddl) in self.statements.iter().enumerate() {
            let Some(definition) = ddl.definition() else { continue };
            if definition.converted_to.is_some() {
                return self.table_default(index);
            }
            let is_oldest = self.statements[index + 1..].iter().all(|older| older.definition().is_none());
            if is_oldest || has_name(&definition.added, name) || has_name(&definition.modified, name) {
                let own = definition.column(name)?.declared.as_ref()?.collation.as_deref();
                return own.map(|own| stated_by(ddl, own)).or_else(|| self.table_default(index));
            }
            name = definition.name_before(name)?;
        }
        None
    }

    /// The table's default once the statement of this index had run.
    fn table_default(&self, index: usize) -> Option<Stated<'_>> {
        self.statements[index..].iter().find_map(|ddl| Some(stated_by(ddl, ddl.definition()?.collation.as_deref()?)))
    }
}

fn stated_by<'a>(ddl: &Ddl, name: &'a str) -> Stated<'a> {
    Stated { name, is_shown: matches!(ddl.action, Action::Found(_)) }
}

/// The table from which a statement took this one's columns.
fn origin_of(ddl: &Ddl) -> Option<&TableName> {
    match &ddl.action {
        Action::RenamedFrom(old, _) => Some(old),
        _ => ddl.constraint_changes()?.like.as_ref(),
    }
}

/// The default collation of a character set. For those whose weights are not known, the name only serves in errors.
fn default_of(charset: &str) -> String {
    match charset {
        DEFAULT_CHARSET => DEFAULT_OF_MYSQL_8.to_owned(),
        "latin1" => "latin1_swedish_ci".to_owned(),
        "utf8" | "utf8mb3" | "ascii" => format!("{charset}_general_ci"),
        other => other.to_owned(),
    }
}

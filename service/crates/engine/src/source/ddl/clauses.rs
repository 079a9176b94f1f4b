//! Reads the clauses of a `CREATE TABLE` or an `ALTER TABLE`. A clause that is not listed here is not understood.

use snapflight_core::TableName;
use snapflight_core::ddl::{ColumnRename, ConstraintChanges, ForeignKey, GeneratedColumn, UniqueKey};
use snapflight_core::name::same_name;

use super::column::{ColumnClause, ReferentialActions};
use super::default::DefaultValue;
use super::tokens::TokenCursor;

/// An index or a constraint starts with one of these, and a column's unquoted name cannot.
const CONSTRAINT_STARTS: [&str; 9] =
    ["constraint", "primary", "unique", "foreign", "check", "index", "key", "fulltext", "spatial"];
/// These clauses keep every row, and end at the next comma.
const HARMLESS_CLAUSES: [&str; 12] = [
    "alter index",
    "alter key",
    "alter check",
    "alter constraint",
    "drop check",
    "disable keys",
    "enable keys",
    "force",
    "with validation",
    "without validation",
    "secondary_load",
    "secondary_unload",
];
/// These clauses keep every row, and run to the end of the statement.
const HARMLESS_LAST_CLAUSES: [&str; 11] = [
    "partition by",
    "add partition",
    "coalesce partition",
    "reorganize partition",
    "analyze partition",
    "check partition",
    "optimize partition",
    "rebuild partition",
    "remove partitioning",
    "upgrade partitioning",
    "order by",
];
/// With these clauses, rows come or go with no events. They run to the end of the statement.
const MOVING_CLAUSES: [&str; 9] = [
    "drop partition",
    "truncate partition",
    "exchange partition",
    "discard partition",
    "import partition",
    "discard tablespace",
    "import tablespace",
    "convert partition",
    "convert table",
];
/// These options keep every row. Each is followed by a value.
const HARMLESS_OPTIONS: [&str; 34] = [
    "algorithm",
    "lock",
    "auto_increment",
    "autoextend_size",
    "avg_row_length",
    "character set",
    "char set",
    "charset",
    "checksum",
    "collate",
    "comment",
    "compression",
    "data directory",
    "index directory",
    "delay_key_write",
    "encryption",
    "engine_attribute",
    "insert_method",
    "key_block_size",
    "max_rows",
    "min_rows",
    "pack_keys",
    "page_checksum",
    "page_compressed",
    "password",
    "row_format",
    "secondary_engine",
    "secondary_engine_attribute",
    "stats_auto_recalc",
    "stats_persistent",
    "stats_sample_pages",
    "storage",
    "tablespace",
    "transactional",
];
/// These engines store a table's own rows, and log every change to them.
const STORING_ENGINES: [&str; 6] = ["innodb", "myisam", "aria", "memory", "rocksdb", "tokudb"];

/// What the clauses of one statement say of its table.
#[derive(Debug, Default)]
pub struct Clauses {
    /// The columns of a `CREATE`, or those that an `ALTER` adds.
    pub added: Vec<ColumnClause>,
    pub modified: Vec<ColumnClause>,
    pub renamed: Vec<ColumnRename>,
    pub dropped: Vec<String>,
    pub primary_key: Vec<String>,
    pub constraints: ConstraintChanges,
    pub converted_to: Option<String>,
    pub default_charset: Option<String>,
    default_collation: Option<String>,
    /// `None` unless the statement names an engine.
    pub engine_stores_rows: Option<bool>,
    pub new_name: Option<TableName>,
    pub moves_rows: bool,
    /// The other tables that a clause names which moves rows, or is not understood.
    pub other_tables: Vec<TableName>,
    /// The first word of the first clause that is not understood.
    pub not_understood: Option<String>,
    /// Whether a column of a `CREATE` could not be read, and so is missing from `added`.
    pub lacks_column: bool,
    /// The columns whose defaults `ALTER COLUMN` sets or drops.
    redefaulted: Vec<String>,
    /// Whether the statement names an engine that makes no foreign keys.
    ignores_foreign_keys: bool,
}

/// The databases of the names that are written without one.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub session: &'a str,
    /// The parent of a foreign key is looked for beside its child.
    pub table: &'a str,
}

impl Clauses {
    /// Reads what follows the table's name in a `CREATE TABLE`.
    pub fn of_create(mut tokens: TokenCursor, scope: Scope<'_>) -> Self {
        let mut clauses = Self::default();
        if tokens.take_any(&["like", "( like"]) {
            clauses.constraints.like = tokens.take_table_name(scope.session);
            return clauses;
        }
        for mut element in tokens.take_group().map(|list| list.split_at(",")).unwrap_or_default() {
            // A new table has no values for a column to bear on, and `tableChanges` describe it.
            let matters = element.is_at_any(&CONSTRAINT_STARTS) || element.is_at("select");
            let start = element.clone().take_keyword();
            if clauses.read_element(&mut element, scope).is_some() {
                continue;
            }
            if matters {
                clauses.not_understood = start;
            } else {
                clauses.lacks_column = true;
            }
        }
        while !tokens.is_at_end() {
            if tokens.take("partition by") {
                // Rows that a query gives are logged as events only if the query is left out of the statement.
                tokens.skip_to(&["as", "select"]);
            } else if !tokens.take_any(&[",", "start transaction"]) {
                clauses.attempt(&mut tokens, scope, |clauses, tokens| clauses.read_option(tokens));
            }
        }
        clauses.finish()
    }

    /// Reads what follows the table's name in an `ALTER TABLE`.
    pub fn of_alter(mut tokens: TokenCursor, scope: Scope<'_>) -> Self {
        let mut clauses = Self::default();
        while !tokens.is_at_end() {
            if !tokens.take(",") {
                clauses.attempt(&mut tokens, scope, |clauses, tokens| clauses.read_clause(tokens, scope));
            }
        }
        clauses.finish()
    }

    /// The collation that the statement makes the table's default, or the character set whose default that is.
    pub fn collation(&self) -> Option<String> {
        self.default_collation.as_ref().or(self.default_charset.as_ref()).or(self.converted_to.as_ref()).cloned()
    }

    pub fn changes_columns(&self) -> bool {
        let keeps_columns =
            self.added.is_empty() && self.modified.is_empty() && self.renamed.is_empty() && self.dropped.is_empty();
        !keeps_columns || self.converted_to.is_some()
    }

    /// Reads one clause. If that fails, it notes the clause as not understood and goes on after it.
    fn attempt(
        &mut self,
        tokens: &mut TokenCursor,
        scope: Scope<'_>,
        read: impl FnOnce(&mut Self, &mut TokenCursor) -> Option<()>,
    ) {
        let mut start = tokens.clone();
        if read(self, tokens).is_some() {
            return;
        }
        *tokens = start.clone();
        self.not_understood.get_or_insert_with(|| start.take_keyword().unwrap_or_default());
        self.skip_noting_tables(tokens, &[",", "table"], scope);
    }

    /// Skips to the first of `stops` other than `table`, which is followed by the name of another table.
    fn skip_noting_tables(&mut self, tokens: &mut TokenCursor, stops: &[&str], scope: Scope<'_>) {
        tokens.skip_to(stops);
        while tokens.take("table") {
            self.other_tables.extend(tokens.take_table_name(scope.session));
            tokens.skip_to(stops);
        }
    }

    fn finish(mut self) -> Self {
        for column in &mut self.added {
            if self.redefaulted.iter().any(|name| same_name(name, &column.name)) {
                column.default = Some(DefaultValue::Computed);
            }
        }
        for column in self.added.iter_mut().chain(&mut self.modified) {
            let name = column.name.clone();
            if column.is_primary_key {
                self.primary_key = vec![name.clone()];
            }
            column.declared.not_null |= self.primary_key.iter().any(|key| same_name(key, &name));
            if let Some(inputs) = column.generated_from.clone() {
                self.constraints.generated.push(GeneratedColumn { name, inputs });
            }
        }
        self.constraints.adds_primary_key = !self.primary_key.is_empty();
        if self.ignores_foreign_keys {
            self.constraints.foreign_keys.clear();
        }
        self
    }

    fn read_clause(&mut self, tokens: &mut TokenCursor, scope: Scope<'_>) -> Option<()> {
        if tokens.is_at_any(&MOVING_CLAUSES) || reorganizes_lists(tokens.clone()) {
            self.moves_rows = true;
            self.skip_noting_tables(tokens, &["table"], scope);
        } else if tokens.take_any(&HARMLESS_LAST_CLAUSES) {
            tokens.skip_to(&[]);
        } else if tokens.take_any(&HARMLESS_CLAUSES) {
            tokens.skip_to(&[","]);
        } else if tokens.take("add") {
            self.read_add(tokens, scope)?;
        } else if tokens.take("drop") {
            self.read_drop(tokens)?;
        } else if tokens.take("rename") {
            self.read_rename(tokens, scope)?;
        } else if tokens.take_any(&["modify column", "modify"]) {
            tokens.take("if exists");
            let column = self.read_column(tokens)?;
            self.modified.push(column);
        } else if tokens.take_any(&["change column", "change"]) {
            tokens.take("if exists");
            let old = tokens.take_name()?;
            let column = self.read_column(tokens)?;
            self.renamed.push(ColumnRename { old, new: column.name.clone() });
            self.modified.push(column);
        } else if tokens.take_any(&["alter column", "alter"]) {
            self.read_alter_column(tokens)?;
        } else if tokens.take_any(&["convert to character set", "convert to char set", "convert to charset"]) {
            let charset = tokens.take_name()?.to_ascii_lowercase();
            self.converted_to = Some(if charset == "utf8" { "utf8mb3".to_owned() } else { charset });
        } else {
            self.read_option(tokens)?;
        }
        Some(())
    }

    fn read_option(&mut self, tokens: &mut TokenCursor) -> Option<()> {
        tokens.take("default");
        let is_charset = tokens.is_at_any(&["character set", "char set", "charset"]);
        let is_collation = tokens.is_at("collate");
        let is_engine = tokens.take("engine");
        if !is_engine && !tokens.take_any(&HARMLESS_OPTIONS) {
            return None;
        }
        tokens.take("=");
        let value = tokens.take_name()?.to_ascii_lowercase();
        if is_engine {
            self.ignores_foreign_keys = value != "innodb";
            let stores_rows = STORING_ENGINES.contains(&value.as_str());
            self.engine_stores_rows = Some(stores_rows);
            return stores_rows.then_some(());
        }
        if is_charset {
            self.default_charset = Some(value);
        } else if is_collation {
            self.default_collation = Some(value);
        }
        Some(())
    }

    fn read_add(&mut self, tokens: &mut TokenCursor, scope: Scope<'_>) -> Option<()> {
        tokens.take("column");
        tokens.take("if not exists");
        let Some(list) = tokens.take_group() else { return self.read_element(tokens, scope) };
        list.split_at(",").into_iter().try_for_each(|mut element| self.read_element(&mut element, scope))
    }

    /// Reads a column, an index or a constraint.
    fn read_element(&mut self, tokens: &mut TokenCursor, scope: Scope<'_>) -> Option<()> {
        if tokens.is_at_any(&CONSTRAINT_STARTS) {
            return self.read_constraint(tokens, scope);
        }
        let column = self.read_column(tokens)?;
        self.added.push(column);
        Some(())
    }

    fn read_column(&mut self, tokens: &mut TokenCursor) -> Option<ColumnClause> {
        let mut column = ColumnClause::read(tokens)?;
        column.ordinal = self.added.len() + self.modified.len();
        if column.is_unique {
            self.constraints.unique_keys.push(UniqueKey { name: String::new(), columns: vec![column.name.clone()] });
        }
        Some(column)
    }

    fn read_constraint(&mut self, tokens: &mut TokenCursor, scope: Scope<'_>) -> Option<()> {
        let mut name = String::new();
        if tokens.take("constraint") && !tokens.is_at_any(&CONSTRAINT_STARTS) {
            tokens.take("if not exists");
            name = tokens.take_name()?;
        }
        if tokens.take("foreign key") {
            self.constraints.foreign_keys.push(read_foreign_key(tokens, name, scope)?);
            return Some(());
        }
        if tokens.take("primary key") {
            self.primary_key = read_key_columns(tokens)?;
        } else if tokens.take_any(&["unique key", "unique index", "unique"]) {
            tokens.take("if not exists");
            if !tokens.is_at_any(&["(", "using"]) {
                name = tokens.take_name()?;
            }
            // A key over an expression does not make any set of columns unique.
            self.constraints.unique_keys.extend(read_key_columns(tokens).map(|columns| UniqueKey { name, columns }));
        }
        tokens.skip_to(&[","]);
        Some(())
    }

    fn read_drop(&mut self, tokens: &mut TokenCursor) -> Option<()> {
        let constraints = &mut self.constraints;
        if tokens.take("primary key") {
            constraints.drops_primary_key = true;
        } else if tokens.take("foreign key") {
            constraints.dropped_foreign_keys.push(read_dropped_name(tokens)?);
        } else if tokens.take_any(&["index", "key"]) {
            drop_index(constraints, read_dropped_name(tokens)?);
        } else if tokens.take("constraint") {
            let name = read_dropped_name(tokens)?;
            constraints.dropped_foreign_keys.push(name.clone());
            drop_index(constraints, name);
        } else {
            tokens.take("column");
            let name = read_dropped_name(tokens)?;
            tokens.take_any(&["restrict", "cascade"]);
            // Other words show that this was no column, as in MariaDB's `DROP SYSTEM VERSIONING`.
            if !tokens.is_at_end() && !tokens.is_at_any(&[",", "partition by", "remove partitioning"]) {
                return None;
            }
            self.dropped.push(name);
        }
        Some(())
    }

    fn read_rename(&mut self, tokens: &mut TokenCursor, scope: Scope<'_>) -> Option<()> {
        if tokens.take("column") {
            self.renamed.push(read_old_and_new(tokens)?);
        } else if tokens.take_any(&["index", "key"]) {
            self.constraints.renamed_indexes.push(read_old_and_new(tokens)?);
        } else {
            tokens.take_any(&["to", "as", "="]);
            self.new_name = Some(tokens.take_table_name(scope.session)?);
        }
        Some(())
    }

    fn read_alter_column(&mut self, tokens: &mut TokenCursor) -> Option<()> {
        tokens.take("if exists");
        let name = tokens.take_name()?;
        if tokens.take_any(&["set visible", "set invisible"]) {
            return Some(());
        }
        if !tokens.take("drop default") {
            tokens.require("set default")?;
            DefaultValue::read(tokens)?;
        }
        self.redefaulted.push(name);
        Some(())
    }
}

/// Whether the clause gives `LIST` partitions new lists. MySQL deletes the rows whose values those leave out.
fn reorganizes_lists(mut tokens: TokenCursor) -> bool {
    if !tokens.take("reorganize partition") {
        return false;
    }
    tokens.skip_to(&["("]);
    tokens.take_group().is_some_and(|mut partitions| {
        partitions.skip_to(&["values in"]);
        !partitions.is_at_end()
    })
}

pub fn drop_index(constraints: &mut ConstraintChanges, name: String) {
    if name.eq_ignore_ascii_case("primary") {
        constraints.drops_primary_key = true;
    } else {
        constraints.dropped_indexes.push(name);
    }
}

fn read_dropped_name(tokens: &mut TokenCursor) -> Option<String> {
    tokens.take("if exists");
    tokens.take_name()
}

fn read_old_and_new(tokens: &mut TokenCursor) -> Option<ColumnRename> {
    tokens.take("if exists");
    let old = tokens.take_name()?;
    tokens.require("to")?;
    Some(ColumnRename { old, new: tokens.take_name()? })
}

/// Reads the next list in parentheses. `None` if one of its parts is an expression.
pub fn read_key_columns(tokens: &mut TokenCursor) -> Option<Vec<String>> {
    tokens.skip_to(&["(", ","]);
    tokens.take_group()?.split_at(",").into_iter().map(|mut part| part.take_name()).collect()
}

/// Reads what follows `FOREIGN KEY`. A name there is only that of the index.
fn read_foreign_key(tokens: &mut TokenCursor, name: String, scope: Scope<'_>) -> Option<ForeignKey> {
    let columns = read_key_columns(tokens)?;
    tokens.require("references")?;
    let parent = tokens.take_table_name(scope.table)?;
    let parent_columns = read_key_columns(tokens).filter(|parent_columns| parent_columns.len() == columns.len())?;
    let ReferentialActions { on_delete, on_update } = ReferentialActions::read(tokens)?;
    Some(ForeignKey { name, columns, parent, parent_columns, on_delete, on_update })
}

//! A table's columns and primary key, and what a statement makes of them.
//!
//! The binlog has only the statement, and by the time that it is read the server may be several statements further.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use snapflight_core::column_type::ColumnType;
use snapflight_core::conversion::{OldColumn, TypeChange};
use snapflight_core::ddl::{Column, Definition, Fill, StatementText, has_name};
use snapflight_core::name::same_name;

use super::charsets::charset_of;
use crate::source::ddl::{Clauses, ColumnClause, ColumnPlace, Statement};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Shape {
    pub columns: Vec<Column>,
    /// It is empty if the table has none. The catalog then looks for a unique key among the statements.
    pub primary_key: Vec<String>,
    /// The character set of the columns that are added without one.
    charset: String,
}

impl Shape {
    /// The table that a `CREATE TABLE` makes. `None` if it is not understood.
    pub fn created(clauses: &Clauses, database_collation: Option<&str>) -> Option<Self> {
        if clauses.lacks_column || clauses.added.is_empty() {
            return None;
        }
        let charset = charset_of(clauses.collation().as_deref().or(database_collation)?).to_owned();
        let columns = clauses.added.iter().map(|clause| clause.to_column(Some(&charset))).collect::<Option<_>>()?;
        Self { columns, primary_key: Vec::new(), charset }.with_primary_key(&clauses.primary_key)
    }

    /// The table after an `ALTER TABLE`. `None` if that is not understood, or does not fit the table.
    pub fn altered(&self, statement: &Statement) -> Option<Self> {
        let clauses = &statement.clauses;
        let changes = statement.stated_changes();
        let charset = clauses.collation().map_or_else(|| self.charset.clone(), |new| charset_of(&new).to_owned());
        if clauses.not_understood.is_some() || charset == "default" {
            return None;
        }
        let mut altered = Self { columns: Vec::new(), primary_key: Vec::new(), charset };
        // MySQL first applies all drops and renames at once, and then places columns in the order of their clauses.
        for column in &self.columns {
            let Some(name) = changes.name_after(&column.name) else { continue };
            altered.columns.push(Column { name: name.to_owned(), ..column.clone() });
        }
        let mut declared: Vec<&ColumnClause> = clauses.added.iter().chain(&clauses.modified).collect();
        declared.sort_by_key(|clause| clause.ordinal);
        for clause in declared {
            let is_added = clauses.added.iter().any(|added| added.ordinal == clause.ordinal);
            altered.declare(clause, is_added)?;
        }
        if let Some(charset) = &clauses.converted_to {
            altered.convert_text(charset)?;
        }
        if !clauses.primary_key.is_empty() {
            return altered.with_primary_key(&clauses.primary_key);
        }
        let kept_key = self.primary_key.iter().filter_map(|name| changes.name_after(name)).map(str::to_owned);
        let kept_key: Vec<String> = if clauses.constraints.drops_primary_key { Vec::new() } else { kept_key.collect() };
        altered.with_primary_key(&kept_key)
    }

    fn position(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| same_name(&column.name, name))
    }

    fn declare(&mut self, clause: &ColumnClause, is_added: bool) -> Option<()> {
        let column = clause.to_column(Some(&self.charset))?;
        let present = self.position(&column.name);
        if present.is_some() == is_added {
            return None;
        }
        if let Some(present) = present {
            self.columns.remove(present);
        }
        let place = match &clause.place {
            Some(ColumnPlace::First) => 0,
            Some(ColumnPlace::After(other)) => self.position(other)? + 1,
            None => present.unwrap_or(self.columns.len()),
        };
        self.columns.insert(place, column);
        Some(())
    }

    fn convert_text(&mut self, charset: &str) -> Option<()> {
        for column in self.columns.iter_mut().filter(|column| column.column_type == ColumnType::Text) {
            let declared = Arc::make_mut(column.declared.as_mut()?);
            declared.set_charset(charset);
            declared.collation = None;
            column.column_type = declared.column_type()?;
        }
        Some(())
    }

    /// The key takes its columns' own spellings, and makes them `NOT NULL`.
    fn with_primary_key(mut self, names: &[String]) -> Option<Self> {
        for name in names {
            let position = self.position(name)?;
            let column = &mut self.columns[position];
            Arc::make_mut(column.declared.as_mut()?).not_null = true;
            self.primary_key.push(column.name.clone());
        }
        Some(self)
    }

    /// The definition that the log records for a statement which led to this shape.
    pub fn definition(&self, statement: &Statement, text: StatementText) -> Definition {
        Definition {
            columns: self.columns.clone(),
            key: self.primary_key.clone(),
            is_keyless: self.primary_key.is_empty(),
            statement: text.into(),
            ..statement.stated_changes()
        }
    }

    /// Whether the rows of this shape may have values under `altered` that the statement does not tell.
    pub fn leaves_values_open(&self, altered: &Definition) -> bool {
        altered.columns.iter().any(|column| {
            if has_name(&altered.added, &column.name) {
                return column.fill == Fill::Unknown;
            }
            let old = altered.name_before(&column.name).and_then(|name| self.position(name));
            let Some(old) = old.map(|position| &self.columns[position]) else { return true };
            let old = OldColumn { column_type: old.column_type, declared: old.declared.as_deref() };
            altered.type_change(old, column) == Some(TypeChange::Unknown)
        })
    }

    /// Whether the server's own account of the table bears this shape out, in all that a row image depends on.
    pub fn agrees_with(&self, shown: &Self) -> bool {
        let same_columns = self.columns.len() == shown.columns.len()
            && self.columns.iter().zip(&shown.columns).all(|(own, shown)| column_agrees(own, shown));
        same_columns && self.primary_key == shown.primary_key && self.charset == shown.charset
    }
}

fn column_agrees(own: &Column, shown: &Column) -> bool {
    let (Some(declared), Some(shown_declared)) = (&own.declared, &shown.declared) else { return false };
    // MySQL shows a question mark for each character of a label that is beyond three bytes.
    let as_shown = |label: &String| label.replace(|character: char| character.len_utf8() > 3, "?");
    let same_labels = declared.labels.iter().map(as_shown).eq(shown_declared.labels.iter().map(as_shown));
    let same_charset = own.column_type != ColumnType::Text || declared.charset == shown_declared.charset;
    own.name == shown.name
        && own.column_type == shown.column_type
        && own.digits == shown.digits
        && same_labels
        && same_charset
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::ddl::TokenCursor;

    fn after(alter: &str) -> Option<String> {
        let read = |text: &str| Statement::read(TokenCursor::new(text), "db");
        let table = read("create table t (id int, a int, b text, primary key (ID, a))");
        let shape =
            Shape::created(&table.clauses, Some("latin1_bin"))?.altered(&read(&format!("alter table t {alter}")))?;
        let names: Vec<&str> = shape.columns.iter().map(|column| column.name.as_str()).collect();
        Some(format!("{} key {}", names.join(" "), shape.primary_key.join(" ")))
    }

    #[test]
    fn renames_apply_at_once_and_places_in_the_order_of_their_clauses() {
        assert_eq!(after("change a b int, change b a text").unwrap(), "id b a key id b");
        assert_eq!(after("add c int first, modify b text after c, add d int after c").unwrap(), "c d b id a key id a");
        assert_eq!(after("drop a, add a int").unwrap(), "id b a key id");
        assert_eq!(after("drop primary key").unwrap(), "id a b key ");
    }

    #[test]
    fn a_statement_that_does_not_fit_leaves_the_shape_unknown() {
        for alter in ["add a int", "modify z int", "add c int after z", "add c vector(3)"] {
            assert_eq!(after(alter), None, "{alter}");
        }
    }
}

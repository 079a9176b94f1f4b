//! Turns an event of Debezium's schema-change topic into an action for each table that it touched.
//!
//! Columns and keys come from the event's `tableChanges`. Its statement is read only for what those leave out.

use std::sync::Arc;

use serde::Deserialize;
use snapflight_core::column_type::ColumnType;
use snapflight_core::ddl::{Action, Column, Definition, Fill, StatementText};
use snapflight_core::declaration::Declaration;
use snapflight_core::name::same_name;

use crate::source::ddl::{ColumnClause, DefaultValue, Statement, TableAction, TokenCursor, fill, merge_definitions};

/// The parts of a schema-change event that say what happened.
pub struct SchemaChange<'a> {
    pub ddl: &'a str,
    /// The database of a table whose name has none.
    pub database: &'a str,
    /// The event's `tableChanges`, as JSON.
    pub table_changes: Option<&'a str>,
    /// Whether the statement was read from the binlog. A schema snapshot makes up statements that nobody ran.
    pub is_streamed: bool,
}

impl SchemaChange<'_> {
    /// What the statement did to each table, in order.
    pub fn actions(&self) -> Result<Vec<TableAction>, String> {
        let changes: Vec<TableChange> = serde_json::from_str(self.table_changes.unwrap_or("[]"))
            .map_err(|error| format!("its tableChanges cannot be read ({error})"))?;
        let statement = Statement::read(TokenCursor::new(self.ddl), self.database);
        if statement.is_temporary {
            return Ok(Vec::new());
        }
        if let Some(new_default) = statement.database.as_ref().and_then(|database| database.default_action()) {
            return Ok(vec![new_default]);
        }
        let described: Vec<TableAction> =
            changes.into_iter().filter_map(|change| self.described_action(change, &statement)).collect();
        if !self.is_streamed {
            return Ok(described);
        }
        if described.is_empty() {
            return Ok(undescribed_actions(statement));
        }
        Ok(merge_definitions(statement.effects, described))
    }

    /// The action for one of the `tableChanges`, unless it says nothing of a table.
    fn described_action(&self, change: TableChange, statement: &Statement) -> Option<TableAction> {
        // The id of a renamed table may list two names. The first is taken for the table that is described.
        let table = TokenCursor::new(&change.id).take_table_name(self.database)?;
        if change.change_type == "DROP" {
            // A schema snapshot drops each table before it describes it.
            if !self.is_streamed {
                return None;
            }
            return Some(TableAction { table, action: Action::Drop });
        }
        let text = StatementText::new(self.ddl, self.database);
        let definition = change.table?.into_definition(statement, text);
        let action = if !self.is_streamed {
            Action::Found(definition)
        } else if change.change_type == "CREATE" {
            Action::Create(definition)
        } else {
            Action::Alter(definition)
        };
        Some(TableAction { table, action })
    }
}

/// The actions of a statement that came with no `tableChanges`.
fn undescribed_actions(statement: Statement) -> Vec<TableAction> {
    let Statement { mut effects, subject, clauses, is_creation, is_conditional, .. } = statement;
    if is_conditional {
        return Vec::new();
    }
    if is_creation {
        return effects;
    }
    let Some(table) = subject else { return effects };
    if clauses.changes_columns() {
        effects.push(TableAction { table, action: Action::NotUnderstood("ALTER TABLE with no tableChanges".into()) });
    } else if !clauses.constraints.is_empty() {
        effects.push(TableAction { table, action: Action::Constrain(clauses.constraints) });
    }
    effects
}

/// One element of `tableChanges`.
#[derive(Deserialize)]
struct TableChange {
    /// The type is `CREATE`, `ALTER` or `DROP`.
    #[serde(rename = "type")]
    change_type: String,
    /// The table's name, as `"db"."table"`.
    id: String,
    /// The table as it is after the change.
    table: Option<TableShape>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct TableShape {
    primary_key_column_names: Option<Vec<String>>,
    columns: Vec<ColumnShape>,
}

impl TableShape {
    fn into_definition(self, statement: &Statement, text: StatementText) -> Definition {
        let is_keyless = self.primary_key_column_names.as_ref().is_some_and(Vec::is_empty);
        Definition {
            columns: self.columns.into_iter().map(|column| column.into_column(statement)).collect(),
            key: self.primary_key_column_names.unwrap_or_default(),
            is_keyless,
            statement: text.into(),
            ..statement.stated_changes()
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ColumnShape {
    name: String,
    type_name: String,
    charset_name: Option<String>,
    length: Option<i64>,
    scale: Option<i64>,
    optional: Option<bool>,
    auto_incremented: Option<bool>,
    default_value_expression: Option<String>,
    enum_values: Option<Vec<String>>,
}

impl ColumnShape {
    /// The column's type is Debezium's, as its events follow that. An unknown type is read as text.
    fn into_column(self, statement: &Statement) -> Column {
        let described = self.declaration();
        let column_type = described.column_type().unwrap_or(ColumnType::Text);
        let digits = column_type.declared_digits(described.length);

        let is_this = |clause: &&ColumnClause| same_name(&clause.name, &self.name);
        let added = statement.clauses.added.iter().find(is_this);
        let written = added.or_else(|| statement.clauses.modified.iter().find(is_this));
        let mut declared = match written {
            Some(clause) => as_written(clause, described),
            None => described,
        };

        let described_default = self.default_value_expression.map(DefaultValue::Text);
        let fill = match written {
            Some(clause) if clause.generated_from.is_some() => Fill::Unknown,
            _ => fill(&declared, written.and_then(|clause| clause.default.as_ref()).or(described_default.as_ref())),
        };
        if let Fill::Value(default) = &fill
            && !declared.not_null
        {
            declared.default = Some(default.clone());
        }
        Column { name: self.name, column_type, digits, fill, declared: Some(Arc::new(declared)) }
    }

    fn declaration(&self) -> Declaration {
        let mut declared = Declaration::of_type(&self.type_name);
        if declared.has_labels() {
            declared.labels = self.enum_values.iter().flatten().map(|quoted| unquote_label(quoted)).collect();
        } else {
            declared.length = non_negative(self.length);
            declared.scale = non_negative(self.scale);
        }
        if let Some(charset) = &self.charset_name {
            declared.set_charset(charset);
        }
        declared.not_null |= self.optional == Some(false);
        declared.auto_increment |= self.auto_incremented == Some(true);
        declared
    }
}

/// The statement's own declaration, with the character set that the column inherits. Debezium's can keep attributes
/// from before a `CHANGE`, and makes the columns of any unique key `NOT NULL`.
fn as_written(clause: &ColumnClause, described: Declaration) -> Declaration {
    let charset = clause.declared.charset.clone().or_else(|| described.charset.clone());
    let written = Declaration { charset, ..clause.declared.clone() };
    if written.column_type() == described.column_type() { written } else { described }
}

/// Debezium gives a label as it was written, with a backslash added before each comma.
fn unquote_label(quoted: &str) -> String {
    if !quoted.starts_with(['\'', '"']) {
        return quoted.to_owned();
    }
    TokenCursor::new(quoted).take_text().unwrap_or_default().trim_end_matches(' ').to_owned()
}

/// A negative length or scale stands for none.
fn non_negative(number: Option<i64>) -> Option<u32> {
    u32::try_from(number?).ok()
}

#[cfg(test)]
mod tests {
    use snapflight_core::TableName;

    use super::*;

    fn actions(ddl: &str, table_changes: &str) -> Vec<TableAction> {
        SchemaChange { ddl, database: "db", table_changes: Some(table_changes), is_streamed: true }.actions().unwrap()
    }

    #[test]
    fn a_table_id_is_read_as_debezium_quotes_it() {
        let table_changes = r#"[{"type": "DROP", "id": "\"my.db\".\"a\\b\"\"c\""}]"#;
        let dropped = TableAction { table: TableName::new("my.db", "a\\b\"c"), action: Action::Drop };
        assert_eq!(actions("", table_changes), [dropped]);
    }

    #[test]
    fn a_rename_takes_its_definition_from_the_table_changes() {
        let table_changes = r#"[{"type": "ALTER", "id": "\"db\".\"new\",\"db\".\"old\"", "table": {"columns": []}}]"#;
        let [dropped, renamed] = &actions("RENAME TABLE old TO new", table_changes)[..] else { panic!() };
        let old = TableName::new("db", "old");
        assert_eq!(*dropped, TableAction { table: old.clone(), action: Action::Drop });
        assert_eq!(renamed.table, TableName::new("db", "new"));
        assert!(matches!(&renamed.action, Action::RenamedFrom(from, Some(_)) if *from == old));
    }
}

//! Turns an event of Debezium's schema-change topic into an action for each table that it touched.
//!
//! Columns and keys come from the event's `tableChanges`. Its statement is read only for what those leave out.

use serde::Deserialize;
use snapflight_core::TableName;
use snapflight_core::column_type::ColumnType;
use snapflight_core::ddl::{Action, Column, Definition, Fill};
use snapflight_core::name::same_name;

use super::ddl_statement::{Statement, TableAction};
use super::ddl_tokens::TokenCursor;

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
        let statement = Statement::read(self.ddl, self.database);
        let described: Vec<TableAction> =
            changes.into_iter().filter_map(|change| self.described_action(change, &statement)).collect();
        if !self.is_streamed {
            return Ok(described);
        }
        // What `tableChanges` say of a table replaces what the statement says, except that they never show a truncate.
        let mut actions = statement.effects;
        actions.retain(|effect| {
            effect.action == Action::Truncate || !described.iter().any(|other| other.table == effect.table)
        });
        actions.extend(described);
        Ok(actions)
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
        let definition = change.table?.into_definition(statement);
        if !self.is_streamed {
            return Some(TableAction { table, action: Action::Found(definition) });
        }
        let action = match replacing_effect(statement, &table) {
            Some(Action::RenamedFrom(old, _)) => Action::RenamedFrom(old.clone(), Some(definition)),
            Some(_) => Action::Replace(Some(definition)),
            None if change.change_type == "CREATE" => Action::Create(definition),
            None => Action::Alter(definition),
        };
        Some(TableAction { table, action })
    }
}

/// The effect by which a statement gave a table other rows, if it did.
fn replacing_effect<'a>(statement: &'a Statement, table: &TableName) -> Option<&'a Action> {
    let mut actions = statement.effects.iter().filter(|effect| effect.table == *table).map(|effect| &effect.action);
    actions.find(|action| matches!(action, Action::Replace(_) | Action::RenamedFrom(..)))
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
    fn into_definition(self, statement: &Statement) -> Definition {
        Definition {
            columns: self.columns.into_iter().map(|column| column.into_column(statement)).collect(),
            key: self.primary_key_column_names.unwrap_or_default(),
            renamed: statement.renamed_columns.clone(),
            dropped: statement.dropped_columns.clone(),
            ..Definition::default()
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
    generated: Option<bool>,
    default_value_expression: Option<String>,
    enum_values: Option<Vec<String>>,
}

impl ColumnShape {
    fn into_column(self, statement: &Statement) -> Column {
        let column_type = self.column_type();
        let digits = column_type.declared_digits(non_negative(self.length));
        let fill = self.fill(column_type, statement);
        Column { name: self.name, column_type, digits, fill }
    }

    fn has_type(&self, mysql_type: &str) -> bool {
        self.type_name.eq_ignore_ascii_case(mysql_type)
    }

    /// An unknown type is read as text.
    fn column_type(&self) -> ColumnType {
        let declared = ColumnType::of_mysql(&self.type_name, non_negative(self.length), non_negative(self.scale));
        let column_type = declared.unwrap_or(ColumnType::Text);
        let holds_bytes =
            self.charset_name.as_deref() == Some("binary") && !self.has_type("enum") && !self.has_type("set");
        if column_type == ColumnType::Text && holds_bytes {
            return ColumnType::Binary;
        }
        column_type
    }

    /// What the rows that were there before the column was added hold in it.
    fn fill(&self, column_type: ColumnType, statement: &Statement) -> Fill {
        let is_computed = self.auto_incremented == Some(true)
            || self.generated == Some(true)
            || statement.computed_columns.iter().any(|name| same_name(name, &self.name));
        if is_computed {
            return Fill::Unknown;
        }
        if let Some(default) = &self.default_value_expression {
            return self.stated_default(default, column_type);
        }
        let is_not_null = self.optional == Some(false);
        if is_not_null {
            return self.implicit_default(column_type);
        }
        Fill::Null
    }

    fn stated_default(&self, default: &str, column_type: ColumnType) -> Fill {
        match column_type {
            // A binary default is in no stated encoding.
            ColumnType::Binary | ColumnType::Geometry => Fill::Unknown,
            // A TIMESTAMP default is in the session's zone, which the event does not give.
            ColumnType::Timestamp if self.has_type("timestamp") => Fill::Unknown,
            // A BIT default is written in base 2.
            ColumnType::Bits => match u64::from_str_radix(default, 2) {
                Ok(bits) => Fill::Value(bits.to_string()),
                Err(_) => Fill::Unknown,
            },
            _ => Fill::Value(default.to_owned()),
        }
    }

    /// The value that MySQL gives a `NOT NULL` column with no default.
    fn implicit_default(&self, column_type: ColumnType) -> Fill {
        match column_type {
            // The value is the zero date, which is served as null.
            ColumnType::Date | ColumnType::Timestamp => Fill::Null,
            ColumnType::Text if self.has_type("enum") => match self.enum_values.as_deref() {
                Some([first, ..]) => Fill::Value(first.trim_matches('\'').to_owned()),
                _ => Fill::Unknown,
            },
            ColumnType::Text => Fill::Value(String::new()),
            ColumnType::Time => Fill::Value("0:00".into()),
            ColumnType::Json | ColumnType::Binary | ColumnType::Geometry => Fill::Unknown,
            _ => Fill::Value("0".into()),
        }
    }
}

/// A negative length or scale stands for none.
fn non_negative(number: Option<i64>) -> Option<u32> {
    u32::try_from(number?).ok()
}

#[cfg(test)]
mod tests {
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

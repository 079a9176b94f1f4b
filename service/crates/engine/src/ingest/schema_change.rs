//! Events of the schema-change topic. Columns come from `tableChanges`; the statement is read only for what that
//! leaves out: renames, truncates, and rows that come or go with no events.

use serde::Deserialize;
use snapflight_core::TableName;
use snapflight_core::column_type::ColumnType;
use snapflight_core::ddl::{Action, Column, Definition, Fill};
use snapflight_core::name::same_name;

#[derive(Deserialize)]
struct TableChange {
    #[serde(rename = "type")]
    column_type: String,
    id: String,
    table: Option<TableShape>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct TableShape {
    primary_key_column_names: Option<Vec<String>>,
    columns: Vec<ColumnShape>,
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

/// What a statement did, to each table that it touched.
pub fn actions(
    ddl: &str,
    database: &str,
    changes: Option<&str>,
    snapshot: bool,
) -> Result<Vec<(TableName, Action)>, String> {
    let changes: Vec<TableChange> = serde_json::from_str(changes.unwrap_or("[]"))
        .map_err(|error| format!("its tableChanges cannot be read ({error})"))?;
    let statement = Statement::read(ddl, database);
    let mut actions = Vec::new();
    let mut described = Vec::new();
    for change in changes {
        let Some(table) = Words::of(&change.id).table(database) else { continue };
        let definition = change.table.map(|shape| statement.definition(shape));
        let action = match (change.column_type.as_str(), definition) {
            ("DROP", _) if !snapshot => Action::Drop,
            ("DROP", _) | (_, None) => continue,
            (_, Some(definition)) if snapshot => Action::Found(definition),
            (_, definition) if let Some(action) = statement.replacement(&table, &definition) => action,
            ("CREATE", Some(definition)) => Action::Create(definition),
            (_, Some(definition)) => Action::Alter(definition),
        };
        described.push(table.clone());
        actions.push((table, action));
    }
    if !snapshot {
        let is_new = |(table, action): &(TableName, Action)| *action == Action::Truncate || !described.contains(table);
        actions.splice(..0, statement.effects.into_iter().filter(is_new));
    }
    Ok(actions)
}

#[derive(Default)]
struct Statement {
    effects: Vec<(TableName, Action)>,
    renamed: Vec<(String, String)>,
    dropped: Vec<String>,
    /// Added columns whose values MySQL computes.
    computed: Vec<String>,
}

impl Statement {
    fn read(ddl: &str, database: &str) -> Self {
        let (mut statement, mut words) = (Self::default(), Words::of(ddl));
        if words.take("truncate") {
            words.take("table");
            statement.effects.extend(words.table(database).map(|table| (table, Action::Truncate)));
        } else if words.take("rename") && (words.take("table") || words.take("tables")) {
            while let (Some(old), true, Some(new)) = (words.table(database), words.take("to"), words.table(database)) {
                statement.rename(old, new);
                words.take(",");
            }
        } else if words.take("drop") && (words.take("table") || words.take("tables")) {
            let _ = words.take("if") && words.take("exists");
            while let Some(table) = words.table(database) {
                statement.effects.push((table, Action::Drop));
                if !words.take(",") {
                    break;
                }
            }
        } else if words.take("alter")
            && words.take("table")
            && let Some(table) = words.table(database)
        {
            words.clauses().into_iter().for_each(|clause| statement.alter(&table, clause, database));
        }
        statement
    }

    fn rename(&mut self, old: TableName, new: TableName) {
        // One statement can pass a table through several names.
        let passed_on = self.effects.iter().find(|(table, _)| *table == old).map(|(_, action)| action.clone());
        let action = passed_on.unwrap_or_else(|| Action::RenamedFrom(old.clone(), None));
        self.effects.retain(|(table, _)| *table != old && *table != new);
        self.effects.extend([(old, Action::Drop), (new, action)]);
    }

    fn alter(&mut self, table: &TableName, mut clause: Words, database: &str) {
        let Some(Word { text: verb, .. }) = clause.next() else { return };
        let verb = verb.to_ascii_lowercase();
        if matches!(verb.as_str(), "drop" | "truncate" | "exchange" | "import")
            && (clause.take("partition") || clause.take("tablespace"))
        {
            self.effects.push((table.clone(), Action::Replace(None)));
            return;
        }
        let of_column = clause.take("column");
        let not_column = ["index", "key", "primary", "foreign", "constraint", "check"];
        if !of_column && not_column.iter().any(|word| clause.take(word)) {
            return;
        }
        let name = |clause: &mut Words| clause.next().map(|word| word.text);
        match verb.as_str() {
            "rename" if !of_column => {
                let _ = clause.take("to") || clause.take("as");
                clause.table(database).into_iter().for_each(|new| self.rename(table.clone(), new));
            }
            "rename" | "change" => {
                let old = name(&mut clause);
                clause.take("to");
                self.renamed.extend(old.zip(name(&mut clause)));
            }
            "drop" => self.dropped.extend(name(&mut clause)),
            "add" => {
                let column = name(&mut clause);
                while !clause.0.is_empty() {
                    let clocks = ["(", "current_timestamp", "now", "localtime", "localtimestamp"];
                    if clause.take("as") || (clause.take("default") && clocks.iter().any(|word| clause.take(word))) {
                        self.computed.extend(column.clone());
                    }
                    clause.next();
                }
            }
            _ => {}
        }
    }

    fn replacement(&self, name: &TableName, definition: &Option<Definition>) -> Option<Action> {
        self.effects.iter().filter(|(table, _)| table == name).find_map(|(_, action)| match action {
            Action::Replace(_) => Some(Action::Replace(definition.clone())),
            Action::RenamedFrom(old, _) => Some(Action::RenamedFrom(old.clone(), definition.clone())),
            _ => None,
        })
    }

    fn definition(&self, shape: TableShape) -> Definition {
        Definition {
            columns: shape.columns.into_iter().map(|column| self.column(column)).collect(),
            key: shape.primary_key_column_names.unwrap_or_default(),
            renamed: self.renamed.clone(),
            dropped: self.dropped.clone(),
        }
    }

    fn column(&self, shape: ColumnShape) -> Column {
        let unsigned = |number: Option<i64>| number.and_then(|number| u32::try_from(number).ok());
        let (length, scale) = (unsigned(shape.length), unsigned(shape.scale));
        let is_type = |name: &str| shape.type_name.eq_ignore_ascii_case(name);
        let column_type = match ColumnType::of_mysql(&shape.type_name, length, scale).unwrap_or(ColumnType::Text) {
            ColumnType::Text
                if shape.charset_name.as_deref() == Some("binary") && !is_type("enum") && !is_type("set") =>
            {
                ColumnType::Binary
            }
            column_type => column_type,
        };
        let computed = [shape.auto_incremented, shape.generated].contains(&Some(true))
            || self.computed.iter().any(|name| same_name(name, &shape.name));
        let fill = match (shape.default_value_expression, column_type) {
            _ if computed => Fill::Unknown,
            // A TIMESTAMP default is in the session's zone, and a binary one is in no stated encoding.
            (Some(_), ColumnType::Binary | ColumnType::Geometry) => Fill::Unknown,
            (Some(_), ColumnType::Timestamp) if is_type("timestamp") => Fill::Unknown,
            (Some(bits), ColumnType::Bits) => {
                u64::from_str_radix(&bits, 2).map_or(Fill::Unknown, |bits| Fill::Value(bits.to_string()))
            }
            (Some(value), _) => Fill::Value(value),
            _ if shape.optional != Some(false) => Fill::Null,
            (None, ColumnType::Date | ColumnType::Timestamp) => Fill::Null,
            (None, ColumnType::Text) if is_type("enum") => match shape.enum_values.as_deref() {
                Some([first, ..]) => Fill::Value(first.trim_matches('\'').to_owned()),
                _ => Fill::Unknown,
            },
            (None, ColumnType::Text) => Fill::Value(String::new()),
            (None, ColumnType::Time) => Fill::Value("0:00".into()),
            (None, ColumnType::Json | ColumnType::Binary | ColumnType::Geometry) => Fill::Unknown,
            (None, _) => Fill::Value("0".into()),
        };
        Column { name: shape.name, column_type, digits: column_type.declared_digits(length), fill }
    }
}

struct Word {
    text: String,
    quoted: bool,
}

/// The words and signs of a statement, without its comments, last first.
struct Words(Vec<Word>);

impl Words {
    fn of(text: &str) -> Self {
        let (mut words, mut rest) = (Vec::new(), text.trim_start());
        while let Some(first) = rest.chars().next() {
            let is_word = |c: char| c.is_alphanumeric() || matches!(c, '_' | '$');
            let past = |end: &str| rest.find(end).map_or(rest.len(), |at| at + end.len());
            let length = if rest.starts_with("/*") {
                past("*/")
            } else if rest.starts_with("-- ") || first == '#' {
                past("\n")
            } else if matches!(first, '`' | '"' | '\'') {
                let (text, length) = unquote(rest, first);
                words.push(Word { text, quoted: true });
                length
            } else {
                let length =
                    if is_word(first) { rest.find(|c| !is_word(c)).unwrap_or(rest.len()) } else { first.len_utf8() };
                words.push(Word { text: rest[..length].to_owned(), quoted: false });
                length
            };
            rest = rest[length..].trim_start();
        }
        words.reverse();
        Self(words)
    }

    fn next(&mut self) -> Option<Word> {
        self.0.pop()
    }

    fn take(&mut self, keyword: &str) -> bool {
        self.0.pop_if(|word| !word.quoted && word.text.eq_ignore_ascii_case(keyword)).is_some()
    }

    fn table(&mut self, database: &str) -> Option<TableName> {
        let first = self.next()?.text;
        Some(if self.take(".") { TableName::new(first, self.next()?.text) } else { TableName::new(database, first) })
    }

    /// Splits at the commas outside parentheses.
    fn clauses(mut self) -> Vec<Self> {
        let (mut clauses, mut depth) = (vec![Vec::new()], 0);
        while let Some(word) = self.next() {
            match (word.quoted, word.text.as_str()) {
                (false, "(") => depth += 1,
                (false, ")") => depth -= 1,
                (false, ",") if depth == 0 => {
                    clauses.push(Vec::new());
                    continue;
                }
                _ => {}
            }
            if let Some(clause) = clauses.last_mut() {
                clause.push(word);
            }
        }
        clauses.into_iter().map(|clause| Self(clause.into_iter().rev().collect())).collect()
    }
}

/// The text within the quotes that `text` starts with, and the length of it all.
fn unquote(text: &str, quote: char) -> (String, usize) {
    let (mut inner, mut chars) = (String::new(), text.char_indices().skip(1).peekable());
    while let Some((at, c)) = chars.next() {
        match c {
            '\\' if quote == '\'' => inner.extend(chars.next().map(|(_, c)| c)),
            _ if c != quote || chars.next_if(|(_, next)| *next == quote).is_some() => inner.push(c),
            _ => return (inner, at + 1),
        }
    }
    (inner, text.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_statement_tells_what_table_changes_leave_out() {
        let ddl = "/* tool */ ALTER TABLE `a``b` CHANGE old new decimal(9,2), DROP KEY k, drop gone, \
                   RENAME COLUMN `x` TO y, ADD made datetime DEFAULT CURRENT_TIMESTAMP, ADD c text DEFAULT 'as, ('";
        let statement = Statement::read(ddl, "db");
        assert_eq!(statement.renamed, [("old".into(), "new".into()), ("x".into(), "y".into())]);
        assert_eq!((statement.dropped, statement.computed), (vec!["gone".to_owned()], vec!["made".to_owned()]));
    }

    #[test]
    fn rows_that_move_without_events_are_noticed() {
        let effects = |ddl| actions(ddl, "db", None, false).unwrap();
        let table = |name| TableName::new("db", name);
        assert_eq!(effects("truncate table db.t"), [(table("t"), Action::Truncate)]);
        assert_eq!(effects("ALTER TABLE t DROP PARTITION p1"), [(table("t"), Action::Replace(None))]);
        assert_eq!(
            effects("RENAME TABLE t TO _t_old, _t_new TO t"),
            [
                (table("_t_old"), Action::RenamedFrom(table("t"), None)),
                (table("_t_new"), Action::Drop),
                (table("t"), Action::RenamedFrom(table("_t_new"), None))
            ]
        );
    }
}

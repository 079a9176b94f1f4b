//! Rewrites the statements that made a table what it was, so that a MySQL makes the same table of them again.
//!
//! Only MySQL knows all that a statement means: how it names an index, spells a default or orders keys. So the
//! statements are run again, on an empty table that has its last name from the start.

use snapflight_core::ddl::{ForeignKey, ReferentialAction, StatementText};
use snapflight_core::name::backticked;
use snapflight_core::{TableName, sql_text};

use super::statement::Statement;
use super::tokens::{Token, TokenCursor};

/// MySQL names a foreign key or a check by its table, one of these, and a number. A rename of the table renames them.
const GENERATED_NAME_INFIXES: [&str; 2] = ["_ibfk_", "_chk_"];
/// An `ALTER TABLE` that starts with one of these changes only rows.
const ROW_CLAUSES: [&str; 4] = ["exchange partition", "truncate partition", "discard", "import"];
/// The name that a table has for a moment, while another is made like it.
const MODEL: &str = "`_snapflight_model`";

/// Statements for one table, to be run in its database.
pub struct Restatement<'a> {
    table: &'a str,
    pub statements: Vec<String>,
}

/// A statement's own table and session.
struct Original {
    table: TableName,
    has_ansi_quotes: bool,
}

impl<'a> Restatement<'a> {
    pub fn new(table: &'a str) -> Self {
        Self { table, statements: Vec::new() }
    }

    /// Adds the next statement. `collation` is what a new table inherited from its database. `None` if it is not
    /// understood.
    pub fn add(&mut self, text: &StatementText, collation: Option<&str>) -> Option<()> {
        let mut tokens = TokenCursor::new(&text.text).split_at(";").into_iter().next()?;
        let has_own_collation = Statement::read(tokens.clone(), &text.database).clauses.collation().is_some();
        let restated = if tokens.take("rename") {
            Vec::new()
        } else if tokens.take_any(&["create table", "create or replace table"]) {
            self.create(tokens, text, collation.filter(|_| !has_own_collation))?
        } else if tokens.take_any(&["alter table", "alter online table", "alter ignore table"]) {
            self.alter(tokens, text)?
        } else {
            self.create_or_drop_index(tokens, text)?
        };
        // A default of a TIMESTAMP is written in the session's zone.
        let zone = text.time_zone.as_deref().filter(|zone| *zone != "SYSTEM" && !restated.is_empty());
        self.statements.extend(zone.map(|zone| format!("SET time_zone = {}", sql_text::string(zone))));
        self.statements.extend(restated);
        self.statements.extend(zone.map(|_| "SET time_zone = '+00:00'".to_owned()));
        Some(())
    }

    /// Declares a foreign key anew. Its parent may have been renamed with no statement on the table itself.
    pub fn redeclare(&mut self, key: &ForeignKey) {
        let table = backticked(self.table);
        let name = backticked(&key.name);
        let action = |event: &str, action| match action {
            ReferentialAction::Restrict => String::new(),
            ReferentialAction::Cascade => format!(" ON {event} CASCADE"),
            ReferentialAction::SetNull => format!(" ON {event} SET NULL"),
        };
        self.statements.push(format!("ALTER TABLE {table} DROP FOREIGN KEY {name}"));
        self.statements.push(format!(
            "ALTER TABLE {table} ADD CONSTRAINT {name} FOREIGN KEY ({}) REFERENCES {} ({}){}{}",
            sql_text::names(&key.columns),
            key.parent.backticked(),
            sql_text::names(&key.parent_columns),
            action("DELETE", key.on_delete),
            action("UPDATE", key.on_update),
        ));
    }

    fn create(&self, mut tokens: TokenCursor, text: &StatementText, inherited: Option<&str>) -> Option<Vec<String>> {
        let table = backticked(self.table);
        tokens.take("if not exists");
        let original = Original::take(&mut tokens, text)?;
        if tokens.is_at_any(&["like", "( like"]) {
            // The statements so far were those of the model.
            return Some(vec![
                format!("RENAME TABLE {table} TO {MODEL}"),
                format!("CREATE TABLE {table} LIKE {MODEL}"),
                format!("DROP TABLE {MODEL}"),
            ]);
        }
        let elements = self.spell(tokens.take_group()?, &original);
        let default = match inherited {
            Some(collation) if collation.contains('_') => format!(" COLLATE {}", backticked(collation)),
            Some(charset) => format!(" CHARSET {}", backticked(charset)),
            None => String::new(),
        };
        let options = self.spell(tokens.before("start transaction"), &original);
        Some(vec![format!("CREATE TABLE {table} ({elements}){default} {options}")])
    }

    fn alter(&self, mut tokens: TokenCursor, text: &StatementText) -> Option<Vec<String>> {
        let original = Original::take(&mut tokens, text)?;
        let mut clauses = tokens.split_at(",");
        clauses.retain(|clause| {
            let renames_table =
                clause.is_at("rename") && !clause.is_at_any(&["rename column", "rename index", "rename key"]);
            !renames_table && !clause.is_at_end() && !clause.is_at_any(&["algorithm", "lock"])
        });
        if clauses.is_empty() || clauses.iter().any(|clause| clause.is_at_any(&ROW_CLAUSES)) {
            return Some(Vec::new());
        }
        let clauses: Vec<String> = clauses.into_iter().map(|clause| self.spell(clause, &original)).collect();
        Some(vec![format!("ALTER TABLE {} {}", backticked(self.table), clauses.join(", "))])
    }

    fn create_or_drop_index(&self, mut tokens: TokenCursor, text: &StatementText) -> Option<Vec<String>> {
        let opening = tokens.clone().before("on");
        tokens.skip_to(&["on"]);
        tokens.require("on")?;
        let original = Original::take(&mut tokens, text)?;
        let table = backticked(self.table);
        Some(vec![format!("{} ON {table} {}", self.spell(opening, &original), self.spell(tokens, &original))])
    }

    /// Writes tokens as SQL. A parent is named with its database, so that it does not matter where the table is built.
    fn spell(&self, mut tokens: TokenCursor, original: &Original) -> String {
        let mut text = String::new();
        while !tokens.is_at_end() {
            // A built-in function takes no space ahead of its parenthesis.
            if !text.is_empty() && !text.ends_with('(') && !tokens.is_at_any(&["(", ")", ","]) {
                text.push(' ');
            }
            if tokens.take("references") {
                let parent = tokens.take_table_name(&original.table.database).map(|parent| parent.backticked());
                text += &format!("REFERENCES {}", parent.unwrap_or_default());
            } else if let Some(token) = tokens.take_token() {
                text += &self.spell_token(token, original);
            }
        }
        text
    }

    fn spell_token(&self, token: Token, original: &Original) -> String {
        match token {
            Token::Word(word) if word == "0x" => "X''".to_owned(),
            Token::Word(word) => self.renamed_constraint(&word, original).unwrap_or(word),
            Token::DoubleQuoted(text) if !original.has_ansi_quotes => format!("\"{}\"", text.replace('"', "\"\"")),
            Token::Name(name) | Token::DoubleQuoted(name) => {
                self.renamed_constraint(&name, original).unwrap_or_else(|| backticked(&name))
            }
            Token::String(text) => sql_text::string(&text),
            Token::Bits(digits) => format!("b{}", sql_text::string(&digits)),
            Token::Sign(sign) => sign,
        }
    }

    fn renamed_constraint(&self, name: &str, original: &Original) -> Option<String> {
        let suffix = name.strip_prefix(&original.table.table)?;
        let is_generated = GENERATED_NAME_INFIXES.iter().any(|infix| suffix.starts_with(infix));
        is_generated.then(|| backticked(&format!("{}{suffix}", self.table)))
    }
}

impl Original {
    fn take(tokens: &mut TokenCursor, text: &StatementText) -> Option<Self> {
        let has_ansi_quotes = text.has_ansi_quotes || matches!(tokens.peek(), Some(Token::DoubleQuoted(_)));
        Some(Self { table: tokens.take_table_name(&text.database)?, has_ansi_quotes })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn restated(statement: &str) -> Vec<String> {
        let mut restatement = Restatement::new("new");
        restatement.add(&StatementText::new(statement, "db"), Some("latin1_bin")).unwrap();
        restatement.statements
    }

    #[test]
    fn a_statement_is_for_the_last_name_and_names_parents_in_full() {
        assert_eq!(
            restated(
                "create table if not exists db.old (a int references p (id) /* ; */) START TRANSACTION; drop table p"
            ),
            ["CREATE TABLE `new` (a int REFERENCES `db`.`p`(id)) COLLATE `latin1_bin` "]
        );
        assert_eq!(
            restated("alter table old algorithm=instant, drop foreign key old_ibfk_2, rename to new"),
            ["ALTER TABLE `new` drop foreign key `new_ibfk_2`"]
        );
        assert!(restated("alter table old exchange partition p with table other").is_empty());
    }
}

//! A table's columns, as CREATE TABLE declares them or as its query gives them.

use arrow::datatypes::Fields;
use datafusion::sql::sqlparser::tokenizer::Token;
use snapflight_core::column_type::ColumnType;
use snapflight_core::ddl::{Column, Definition};
use snapflight_core::name::{position_of, same_name, unknown};
use snapflight_core::{Error, ErrorKind, Result};
use snapflight_engine::managed::ROW_NUMBER;
use snapflight_engine::read::is_added;

use super::column_types::{column_type_of, parse_column_type};
use crate::catalog::column_rules::{ColumnRules, Counter};
use crate::syntax::parser::TokenParser;

/// A default is parsed with a precedence above that of NOT, so that a NOT NULL after it is not taken for a test.
const DEFAULT_PRECEDENCE: u8 = 22;
/// Times and timestamps keep microseconds, whatever their declaration says.
const FRACTIONAL_DIGITS: u32 = 6;

#[derive(Clone)]
struct DeclaredColumn {
    name: String,
    /// With none, it takes the type of the query's column.
    column_type: Option<ColumnType>,
}

/// The list in the parentheses of CREATE TABLE.
#[derive(Default)]
pub struct ColumnList {
    columns: Vec<DeclaredColumn>,
    key: Vec<String>,
    rules: ColumnRules,
}

impl ColumnList {
    /// Reads the list, which is empty if none comes next.
    pub fn parse(parser: &mut TokenParser<'_>) -> Result<Self> {
        let mut list = Self::default();
        if *parser.peek(0) == Token::LParen {
            parser.list(|parser| list.parse_element(parser))?;
        }
        Ok(list)
    }

    /// Reads the one column of ALTER TABLE ... ADD.
    pub fn parse_one(parser: &mut TokenParser<'_>) -> Result<Self> {
        let mut list = Self::default();
        list.parse_element(parser)?;
        Ok(list)
    }

    /// The column of a list from [`Self::parse_one`].
    pub fn only_column(&self) -> Result<Column> {
        match &self.columns[..] {
            [DeclaredColumn { name, column_type: Some(column_type) }] if self.key.is_empty() => {
                Ok(new_column(name.clone(), *column_type))
            }
            _ => Err(Error::invalid("a new column needs a type, and cannot be the primary key")),
        }
    }

    /// Reads a column or a constraint.
    fn parse_element(&mut self, parser: &mut TokenParser<'_>) -> Result<()> {
        parser.optional("constraint", TokenParser::word)?;
        if parser.consume("primary key") {
            return self.set_key(parser.list(TokenParser::word)?);
        }
        // As in Snowflake, unique and foreign keys are not enforced.
        if (parser.is_at("unique") && *parser.peek(1) == Token::LParen) || parser.is_at("foreign key") {
            parser.consume_any(&["unique", "foreign key"]);
            parser.list(TokenParser::word)?;
            return consume_reference(parser).map(drop);
        }
        let name = parser.word()?;
        let has_type = !matches!(parser.peek(0), Token::Comma | Token::RParen | Token::SemiColon | Token::EOF)
            && !parser.is_at("primary");
        let column_type = if has_type { Some(parse_column_type(parser)?) } else { None };
        self.parse_attributes(parser, &name)?;
        self.columns.push(DeclaredColumn { name, column_type });
        Ok(())
    }

    fn parse_attributes(&mut self, parser: &mut TokenParser<'_>, column: &str) -> Result<()> {
        loop {
            if parser.consume("not null") {
                self.rules.required.push(column.to_owned());
            } else if parser.consume("primary key") {
                self.set_key(vec![column.to_owned()])?;
            } else if parser.consume("comment") {
                parser.string()?;
            } else if parser.consume("default") {
                self.rules.defaults.insert(column.to_owned(), parse_default(parser)?);
            } else if parser.consume_any(&["autoincrement", "auto_increment", "identity"]) {
                self.rules.counters.insert(column.to_owned(), parse_counter(parser)?);
            } else if !parser.consume_any(&["null", "unique", "foreign key"]) && !consume_reference(parser)? {
                return Ok(());
            }
        }
    }

    fn set_key(&mut self, key: Vec<String>) -> Result<()> {
        if !self.key.is_empty() {
            return Err(Error::invalid("a table has one primary key; for several columns, write PRIMARY KEY (a, b)"));
        }
        self.key = key;
        Ok(())
    }

    pub fn rules(&self) -> &ColumnRules {
        &self.rules
    }

    /// The table's definition. One with no primary key gets a hidden row number as its last column and its key.
    pub fn definition(&self, query_fields: Option<&Fields>) -> Result<Definition> {
        let mut columns: Vec<Column> = Vec::new();
        for (index, DeclaredColumn { name, column_type }) in
            self.declared_or_queried(query_fields)?.into_iter().enumerate()
        {
            check_name_is_free(&name, &columns)?;
            let column_type = match (column_type, query_fields) {
                (Some(declared), _) => declared,
                (None, Some(fields)) => column_type_of(&fields[index])?,
                (None, None) => return Err(Error::invalid(format!("column {name:?} has no type"))),
            };
            columns.push(new_column(name, column_type));
        }
        let mut key = self.key_among(&columns)?;
        if key.is_empty() {
            key.push(ROW_NUMBER.to_owned());
            columns.push(Column::new(ROW_NUMBER, ColumnType::Int64, None));
        }
        Ok(Definition { columns, key, ..Definition::default() })
    }

    /// The declared columns, or with none those of the query.
    fn declared_or_queried(&self, query_fields: Option<&Fields>) -> Result<Vec<DeclaredColumn>> {
        let declared = self.columns.len();
        match query_fields {
            None if declared == 0 => Err(Error::invalid("give the table columns, or a query after AS")),
            Some(fields) if declared == 0 => Ok(fields
                .iter()
                .map(|field| DeclaredColumn { name: field.name().clone(), column_type: None })
                .collect()),
            Some(fields) if declared != fields.len() => {
                Err(Error::invalid(format!("the table has {declared} columns, and its query {}", fields.len())))
            }
            _ => Ok(self.columns.clone()),
        }
    }

    /// The key's columns, each once and in the spelling of the table.
    fn key_among(&self, columns: &[Column]) -> Result<Vec<String>> {
        let mut key = Vec::new();
        for name in &self.key {
            let names = columns.iter().map(|column| column.name.as_str());
            let Some(index) = position_of(name, names.clone()) else {
                return Err(unknown(ErrorKind::Invalid, "key column", name, names));
            };
            if !key.contains(&columns[index].name) {
                key.push(columns[index].name.clone());
            }
        }
        Ok(key)
    }
}

pub fn new_column(name: String, column_type: ColumnType) -> Column {
    Column::new(name, column_type, column_type.declared_digits(Some(FRACTIONAL_DIGITS)))
}

pub fn check_name_is_free(name: &str, columns: &[Column]) -> Result<()> {
    let is_reserved = is_added(name) || same_name(name, ROW_NUMBER);
    if is_reserved || columns.iter().any(|other| same_name(&other.name, name)) {
        return Err(Error::invalid(format!("the column name {name:?} is repeated or reserved; pick another")));
    }
    Ok(())
}

/// Reads the expression after DEFAULT, and returns its text.
pub fn parse_default(parser: &mut TokenParser<'_>) -> Result<String> {
    Ok(parser.with_text(|parser| parser.parse_with(|sql| sql.parse_subexpr(DEFAULT_PRECEDENCE)))?.text)
}

/// Reads `REFERENCES table [(column, ...)]`, and says whether that came next.
fn consume_reference(parser: &mut TokenParser<'_>) -> Result<bool> {
    let is_reference = parser.optional("references", TokenParser::name)?.is_some();
    if is_reference {
        parser.column_list()?;
    }
    Ok(is_reference)
}

/// Reads `(start, increment)`, `START start INCREMENT increment`, or nothing.
fn parse_counter(parser: &mut TokenParser<'_>) -> Result<Counter> {
    let mut numbers = if *parser.peek(0) == Token::LParen { parser.list(TokenParser::number)? } else { Vec::new() };
    for phrases in [["start with", "start"], ["increment by", "increment"]] {
        numbers.push(if parser.consume_any(&phrases) { parser.number()? } else { 1 });
    }
    parser.consume_any(&["order", "noorder"]);
    Ok(Counter { next: numbers[0], increment: numbers[1].max(1) })
}

//! Tells statements apart, and hands each to the module that knows it.

use std::marker::PhantomData;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;
use snapflight_core::{Error, Result};
use snapflight_engine::managed::{Document, Stream};
use snapflight_engine::request::Request;

use crate::cursor::Cursor;
use crate::dialect::opens_block;
use crate::listing::Listing;
use crate::objects::{Creation, Existing, Name, Removal};
use crate::stages::{self, FileFormat, Pipe, Stage};
use crate::views::{self, View};
use crate::work::{Change, Work, status};
use crate::{streams, tables, tasks};

/// Of blocks, tasks' bodies and EXECUTE IMMEDIATE within each other.
const DEEPEST: usize = 8;

pub enum Statement {
    Query(Box<ast::Statement>),
    Listing(Listing),
    Change(Box<dyn Change>),
    Begin,
    Commit,
    Rollback,
    /// With a database, unless it is of a warehouse or a role.
    Use(Option<String>),
}

impl Statement {
    pub fn only_reads(&self) -> bool {
        matches!(self, Self::Query(_) | Self::Listing(_))
    }

    pub fn is_of_transaction(&self) -> bool {
        matches!(self, Self::Begin | Self::Commit | Self::Rollback)
    }
}

/// All of a script is read before any of it runs. Blocks are flattened.
pub fn parse(script: &str) -> Result<Vec<Statement>> {
    parse_within(script, 0)
}

fn parse_within(script: &str, depth: usize) -> Result<Vec<Statement>> {
    sequence(&mut Cursor::new(script)?, depth, |cursor| *cursor.peek(0) == Token::EOF)
}

/// Whether a request can be sent again with no further effect. So can one that cannot be read.
pub fn is_repeatable(request: &Request) -> bool {
    let statements = request.sql.as_deref().and_then(|script| parse(script).ok()).unwrap_or_default();
    statements.iter().all(Statement::only_reads) && request.transaction.as_ref().is_none_or(String::is_empty)
}

pub fn ends_transaction(script: &str) -> bool {
    matches!(parse(script).as_deref(), Ok([Statement::Commit | Statement::Rollback]))
}

/// For a lone USE statement: the database that it names, if it names one.
pub fn database_used(script: &str) -> Option<Option<String>> {
    if let [Statement::Use(database)] = &parse(script).ok()?[..] { Some(database.clone()) } else { None }
}

fn sequence(cursor: &mut Cursor<'_>, depth: usize, ends: fn(&mut Cursor<'_>) -> bool) -> Result<Vec<Statement>> {
    let mut statements = Vec::new();
    while !ends(cursor) {
        if !cursor.takes_mark(&Token::SemiColon) {
            statements.extend(compound(cursor, depth)?);
            if !cursor.is_at_end() {
                return cursor.expected("the end of the statement");
            }
        }
    }
    Ok(statements)
}

/// One statement, a block, or a script in quotes.
pub fn compound(cursor: &mut Cursor<'_>, depth: usize) -> Result<Vec<Statement>> {
    if depth > DEEPEST {
        return Err(Error::invalid(format!("blocks may lie {DEEPEST} deep within each other")));
    }
    if opens_block(cursor.peek(0), cursor.peek(1)) {
        cursor.next();
        return sequence(cursor, depth + 1, |cursor| cursor.takes("end"));
    }
    if cursor.takes("execute immediate") {
        return parse_within(&cursor.string()?, depth + 1);
    }
    Ok(vec![single(cursor, depth)?])
}

fn single(cursor: &mut Cursor<'_>, depth: usize) -> Result<Statement> {
    if let Some(statement) = control(cursor)? {
        return Ok(statement);
    }
    if let Some(listing) = Listing::parse(cursor)? {
        return Ok(Statement::Listing(listing));
    }
    if let Some(change) = change(cursor, depth)? {
        return Ok(Statement::Change(change));
    }
    let starts = ["select", "with", "values", "from", "explain", "describe", "desc", "show"];
    let others = "a query, or a statement on tables, views, streams, stages, pipes or tasks";
    if !starts.iter().any(|word| cursor.sees(word)) && *cursor.peek(0) != Token::LParen {
        return cursor.expected(others);
    }
    Ok(match cursor.parsed(Parser::parse_statement)?.0 {
        ast::Statement::Explain { statement, .. } if !matches!(*statement, ast::Statement::Query(_)) => {
            return Err(Error::invalid("only a query can be explained"));
        }
        query @ (ast::Statement::Query(_) | ast::Statement::Explain { .. }) => Statement::Query(Box::new(query)),
        ast::Statement::ShowTables { .. } => Statement::Listing(Listing::Tables),
        ast::Statement::ExplainTable { table_name, .. } => {
            let parts = table_name.0.iter().filter_map(|part| Some(part.as_ident()?.value.clone()));
            Statement::Listing(Listing::Columns(Name(parts.collect())))
        }
        _ => return Err(Error::invalid("SHOW takes TABLES, VIEWS, STREAMS, TASKS, STAGES or PIPES")),
    })
}

fn control(cursor: &mut Cursor<'_>) -> Result<Option<Statement>> {
    let statement = match () {
        () if cursor.takes_any(&["begin", "start transaction"]) => Statement::Begin,
        () if cursor.takes("commit") => Statement::Commit,
        () if cursor.takes("rollback") => Statement::Rollback,
        () if cursor.takes_any(&["use warehouse", "use role"]) => {
            return cursor.name().map(|_| Some(Statement::Use(None)));
        }
        () if cursor.takes_any(&["use database", "use schema", "use"]) => {
            return Ok(Some(Statement::Use(Some(cursor.name()?.to_string()))));
        }
        () => return Ok(None),
    };
    cursor.takes_any(&["transaction", "work"]);
    Ok(Some(statement))
}

fn change(cursor: &mut Cursor<'_>, depth: usize) -> Result<Option<Box<dyn Change>>> {
    Ok(Some(match () {
        () if cursor.takes("insert") => tables::insert(cursor)?,
        () if cursor.takes("update") => tables::update(cursor)?,
        () if cursor.takes("delete from") => tables::delete(cursor)?,
        () if cursor.takes("merge into") => tables::merge(cursor)?,
        () if cursor.takes_any(&["truncate table", "truncate"]) => tables::truncate(cursor)?,
        () if cursor.takes("copy into") => stages::copy(cursor)?,
        () if cursor.takes("create") => create(cursor, depth)?,
        () if cursor.takes("drop") => drop(cursor)?,
        () if cursor.takes("alter table") => tables::alter(cursor)?,
        () if cursor.takes("alter pipe") => stages::alter_pipe(cursor)?,
        () if cursor.takes("alter task") => tasks::alter(cursor, depth)?,
        () => return tasks::order(cursor),
    }))
}

fn create(cursor: &mut Cursor<'_>, depth: usize) -> Result<Box<dyn Change>> {
    let replaces = cursor.takes("or replace");
    let kinds =
        ["table", "transient table", "view", "stream", "task", "stage", "file format", "pipe", "schema", "database"];
    let Some(kind) = kinds.into_iter().find(|kind| cursor.takes(kind)) else {
        return cursor.expected("TABLE, VIEW, STREAM, TASK, STAGE, FILE FORMAT or PIPE");
    };
    let creation = Creation::parse(cursor, replaces)?;
    match kind {
        "view" => views::create(cursor, creation),
        "stream" => streams::create(cursor, creation),
        "task" => tasks::create(cursor, creation, depth),
        "stage" => stages::create_stage(cursor, creation),
        "file format" => stages::create_format(cursor, creation),
        "pipe" => stages::create_pipe(cursor, creation),
        "schema" | "database" if replaces => Err(Error::invalid("a database cannot be replaced; drop what it holds")),
        "schema" | "database" => Ok(Box::new(NewDatabase)),
        _ => tables::create(cursor, creation),
    }
}

fn drop(cursor: &mut Cursor<'_>) -> Result<Box<dyn Change>> {
    fn plain<T: Document + 'static>(cursor: &mut Cursor<'_>) -> Result<Box<dyn Change>> {
        Ok(Box::new(Removal::<T>(Existing::parse(cursor)?, PhantomData)))
    }
    match () {
        () if cursor.takes("table") => tables::drop(cursor),
        () if cursor.takes("task") => tasks::drop(cursor),
        () if cursor.takes("view") => plain::<View>(cursor),
        () if cursor.takes("stream") => plain::<Stream>(cursor),
        () if cursor.takes("stage") => plain::<Stage>(cursor),
        () if cursor.takes("file format") => plain::<FileFormat>(cursor),
        () if cursor.takes("pipe") => plain::<Pipe>(cursor),
        () => cursor.expected("TABLE, VIEW, STREAM, TASK, STAGE, FILE FORMAT or PIPE"),
    }
}

struct NewDatabase;

#[async_trait]
impl Change for NewDatabase {
    async fn apply(&self, _: &mut Work<'_>) -> Result<RecordBatch> {
        status("a database exists as soon as something is created in it".to_owned())
    }
}

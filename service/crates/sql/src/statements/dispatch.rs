//! Parses a script: tells its statements apart, and hands each to the module that knows it.

use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;
use snapflight_core::{Error, Result};
use snapflight_engine::managed::Stream;

use super::change::Change;
use super::listing::Listing;
use super::objects::account_objects::AccountChange;
use super::objects::databases::CreateDatabase;
use super::objects::inventory::Inventory;
use super::objects::procedures::call::Call;
use super::objects::procedures::compiler::{compile, uses_scripting};
use super::objects::procedures::{CreateProcedure, DropProcedure};
use super::objects::{CreateClause, DropObject};
use super::stages::{AlterPipe, CreateFileFormat, CreatePipe, CreateStage, Load, PIPE_STATUS, PipeStatusQuery, Unload};
use super::statement::session_settings::SessionChange;
use super::statement::{Statement, leaves_transaction_open};
use super::streams::CreateStream;
use super::tables::{AlterTable, CreateTable, DiscardTemporary, DropTable, Insert, Lifetime, Merge, Truncate};
use super::tasks::{AlterTask, CreateTask, DropTask, TaskCommand};
use super::views::CreateView;
use crate::catalog::file_format::FileFormat;
use crate::catalog::pipe::Pipe;
use crate::catalog::stage::Stage;
use crate::catalog::storage_integration::StorageIntegration;
use crate::catalog::view::View;
use crate::catalog::warehouse::StoredWarehouse;
use crate::syntax::name::Name;
use crate::syntax::parser::TokenParser;
use crate::syntax::split::opens_block;
use crate::syntax::tokens::{is_word, starts_query};

/// Blocks, tasks' bodies and EXECUTE IMMEDIATE may lie this deep within each other.
const MAX_DEPTH: usize = 8;
const OBJECT_KINDS: &str =
    "TABLE, VIEW, STREAM, TASK, PROCEDURE, STAGE, FILE FORMAT, PIPE, WAREHOUSE or STORAGE INTEGRATION";
const CREATED_KINDS: &[&str] = &[
    "table",
    "view",
    "stream",
    "task",
    "procedure",
    "stage",
    "file format",
    "pipe",
    "schema",
    "database",
    "warehouse",
    "storage integration",
];
const TEMPORARY_PHRASES: &[&str] =
    &["temporary", "temp", "volatile", "local temporary", "local temp", "global temporary", "global temp"];

/// All of a script is read before any of it runs. Blocks that are no more than statements are flattened.
pub fn parse_script(script: &str) -> Result<Vec<Statement>> {
    parse_nested_script(script, 0)
}

fn parse_nested_script(script: &str, depth: usize) -> Result<Vec<Statement>> {
    parse_until(&mut TokenParser::new(script)?, depth, |parser| *parser.peek(0) == Token::EOF)
}

/// Reads statements with semicolons between them, until `consume_end` finds their end.
fn parse_until(
    parser: &mut TokenParser<'_>,
    depth: usize,
    consume_end: fn(&mut TokenParser<'_>) -> bool,
) -> Result<Vec<Statement>> {
    let mut statements = Vec::new();
    while !consume_end(parser) {
        if parser.consume_token(&Token::SemiColon) {
            continue;
        }
        statements.extend(parse_compound(parser, depth)?);
        if !parser.is_at_end_of_statement() {
            return parser.expected("the end of the statement");
        }
    }
    Ok(statements)
}

/// Reads one statement, a block, or a script in quotes.
fn parse_compound(parser: &mut TokenParser<'_>, depth: usize) -> Result<Vec<Statement>> {
    if depth > MAX_DEPTH {
        return Err(Error::invalid(format!("blocks may lie {MAX_DEPTH} deep within each other")));
    }
    let is_block = parser.is_at("declare") || opens_block(parser.peek(0), parser.peek(1));
    if is_block && uses_scripting(&parser.statement_ahead()) {
        let lines_before = "\n".repeat(parser.line().saturating_sub(1) as usize);
        let body = parser.rest_of_statement()?;
        // The lines before it are there only so that an error has its line in the script.
        if let Err(error) = compile(&body) {
            return Err(compile(&(lines_before + &body)).err().unwrap_or(error));
        }
        return Ok(vec![Statement::Block(body)]);
    }
    if is_block {
        parser.expect("begin")?;
        return parse_until(parser, depth + 1, |parser| parser.consume("end"));
    }
    if parser.consume("execute immediate") {
        return parse_nested_script(&parser.string()?, depth + 1);
    }
    Ok(vec![parse_statement(parser, depth)?])
}

fn parse_statement(parser: &mut TokenParser<'_>, depth: usize) -> Result<Statement> {
    if let Some(statement) = parse_transaction_control(parser) {
        return Ok(statement);
    }
    if let Some(change) = SessionChange::parse(parser)? {
        return Ok(Statement::Session(change));
    }
    if parser.consume("call") {
        return Ok(Statement::Call(Call::parse(parser)?));
    }
    if let Some(inventory) = Inventory::parse(parser)? {
        return Ok(Statement::Reading(Box::new(inventory)));
    }
    if let Some(listing) = Listing::parse(parser)? {
        return Ok(Statement::Listing(listing));
    }
    if let Some(change) = parse_change(parser, depth)? {
        return Ok(Statement::Change(change));
    }
    parse_query(parser)
}

fn parse_transaction_control(parser: &mut TokenParser<'_>) -> Option<Statement> {
    let statement = if parser.consume_any(&["begin", "start transaction"]) {
        Statement::Begin
    } else if parser.consume("commit") {
        Statement::Commit
    } else if parser.consume("rollback") {
        Statement::Rollback
    } else {
        return None;
    };
    parser.consume_any(&["transaction", "work"]);
    Some(statement)
}

/// Reads a query, or one of the listings that sqlparser knows.
fn parse_query(parser: &mut TokenParser<'_>) -> Result<Statement> {
    if !starts_query(parser.peek(0)) {
        return parser.expected("a query, or a statement on tables, views, streams, stages, pipes or tasks");
    }
    let asks_pipe_status = parser.statement_ahead().iter().any(|token| is_word(token, PIPE_STATUS));
    match parser.parse_with(Parser::parse_statement)?.value {
        query @ ast::Statement::Query(_) if asks_pipe_status => {
            Ok(Statement::Reading(Box::new(PipeStatusQuery(Box::new(query)))))
        }
        ast::Statement::Explain { statement, .. } if !matches!(*statement, ast::Statement::Query(_)) => {
            Err(Error::invalid("only a query can be explained"))
        }
        query @ (ast::Statement::Query(_) | ast::Statement::Explain { .. }) => Ok(Statement::Query(Box::new(query))),
        ast::Statement::ShowTables { .. } => Ok(Statement::Listing(Listing::Tables)),
        ast::Statement::ExplainTable { table_name, .. } => {
            let parts = table_name.0.iter().filter_map(|part| Some(part.as_ident()?.value.clone()));
            Ok(Statement::Listing(Listing::Columns(Name::new(parts.collect()))))
        }
        _ => Err(Error::invalid(
            "SHOW takes TABLES, VIEWS, STREAMS, TASKS, STAGES, PIPES, PROCEDURES, WAREHOUSES or INTEGRATIONS",
        )),
    }
}

fn parse_change(parser: &mut TokenParser<'_>, depth: usize) -> Result<Option<Box<dyn Change>>> {
    let change: Box<dyn Change> = if parser.consume("insert") {
        Box::new(Insert::parse(parser)?)
    } else if parser.consume("update") {
        Box::new(Merge::parse_update(parser)?)
    } else if parser.consume("delete from") {
        Box::new(Merge::parse_delete(parser)?)
    } else if parser.consume("merge into") {
        Box::new(Merge::parse(parser)?)
    } else if parser.consume_any(&["truncate table", "truncate"]) {
        Box::new(Truncate::parse(parser)?)
    } else if parser.consume("copy into") {
        if parser.is_at_stage() { Box::new(Unload::parse(parser)?) } else { Box::new(Load::parse(parser)?) }
    } else if parser.consume("create") {
        parse_create(parser, depth)?
    } else if parser.consume("drop") {
        parse_drop(parser)?
    } else if parser.consume("alter table") {
        Box::new(AlterTable::parse(parser)?)
    } else if parser.consume("alter pipe") {
        Box::new(AlterPipe::parse(parser)?)
    } else if parser.consume("alter warehouse") {
        Box::new(AccountChange::<StoredWarehouse>::parse_alter(parser)?)
    } else if parser.consume_any(&["alter storage integration", "alter integration"]) {
        Box::new(AccountChange::<StorageIntegration>::parse_alter(parser)?)
    } else if parser.consume("discard temporary") {
        Box::new(DiscardTemporary)
    } else if parser.consume("alter task") {
        Box::new(AlterTask::parse(parser, &|parser| parse_task_body(parser, depth))?)
    } else if let Some(command) = TaskCommand::parse(parser)? {
        Box::new(command)
    } else {
        return Ok(None);
    };
    Ok(Some(change))
}

fn parse_create(parser: &mut TokenParser<'_>, depth: usize) -> Result<Box<dyn Change>> {
    let or_replace = parser.consume("or replace");
    let is_temporary = parser.consume_any(TEMPORARY_PHRASES);
    // Neither word changes anything here: nothing expires, and only an admin sees a definition.
    parser.consume_any(&["transient", "secure"]);
    let kinds = if is_temporary { &["table"] } else { CREATED_KINDS };
    let Some(kind) = kinds.iter().find(|kind| parser.consume(kind)) else {
        return parser.expected(if is_temporary { "TABLE" } else { OBJECT_KINDS });
    };
    let clause = CreateClause::parse(parser, or_replace)?;
    Ok(match *kind {
        "view" => Box::new(CreateView::parse(parser, clause)?),
        "stream" => Box::new(CreateStream::parse(parser, clause)?),
        "task" => Box::new(CreateTask::parse(parser, clause, &|parser| parse_task_body(parser, depth))?),
        "procedure" => Box::new(CreateProcedure::parse(parser, clause)?),
        "stage" => Box::new(CreateStage::parse(parser, clause)?),
        "file format" => Box::new(CreateFileFormat::parse(parser, clause)?),
        "pipe" => Box::new(CreatePipe::parse(parser, clause)?),
        "database" => Box::new(CreateDatabase::parse_database(parser, clause)?),
        "schema" => Box::new(CreateDatabase::parse_schema(parser, clause)?),
        "warehouse" => Box::new(AccountChange::<StoredWarehouse>::parse_create(parser, clause)?),
        "storage integration" => Box::new(AccountChange::<StorageIntegration>::parse_create(parser, clause)?),
        _ if is_temporary => Box::new(CreateTable::parse(parser, clause, Lifetime::Temporary)?),
        _ => Box::new(CreateTable::parse(parser, clause, Lifetime::Permanent)?),
    })
}

fn parse_drop(parser: &mut TokenParser<'_>) -> Result<Box<dyn Change>> {
    Ok(if parser.consume("table") {
        Box::new(DropTable::parse(parser)?)
    } else if parser.consume("task") {
        Box::new(DropTask::parse(parser)?)
    } else if parser.consume("view") {
        Box::new(DropObject::<View>::parse(parser)?)
    } else if parser.consume("stream") {
        Box::new(DropObject::<Stream>::parse(parser)?)
    } else if parser.consume("stage") {
        Box::new(DropObject::<Stage>::parse(parser)?)
    } else if parser.consume("file format") {
        Box::new(DropObject::<FileFormat>::parse(parser)?)
    } else if parser.consume("pipe") {
        Box::new(DropObject::<Pipe>::parse(parser)?)
    } else if parser.consume("procedure") {
        Box::new(DropProcedure::parse(parser)?)
    } else if parser.consume("warehouse") {
        Box::new(AccountChange::<StoredWarehouse>::parse_drop(parser)?)
    } else if parser.consume_any(&["storage integration", "integration"]) {
        Box::new(AccountChange::<StorageIntegration>::parse_drop(parser)?)
    } else {
        return parser.expected(OBJECT_KINDS);
    })
}

/// Checks the body of a task that is defined at `depth`, and returns its text.
fn parse_task_body(parser: &mut TokenParser<'_>, depth: usize) -> Result<String> {
    let body = parser.with_text(|parser| parse_compound(parser, depth + 1))?;
    if leaves_transaction_open(&body.value) {
        return Err(Error::invalid("the task's BEGIN has no COMMIT"));
    }
    Ok(body.text)
}

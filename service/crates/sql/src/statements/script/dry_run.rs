//! Finds what would fail in a script, without running it.
//!
//! Each statement is planned against the definitions that those before it would have made. No row is read or written,
//! so an error that depends on a value is not found.

use std::collections::HashMap;
use std::sync::LazyLock;

use arrow::array::RecordBatch;
use futures::future::BoxFuture;
use regex::Regex;
use snapflight_core::{Error, ErrorKind, Result};
use snapflight_engine::read::listing;

use super::runner::Runner;
use crate::catalog::listing::Rows;
use crate::query::scope::Purpose;
use crate::statements::change::StoredBody;
use crate::statements::dispatch::parse_script;
use crate::statements::objects::procedures::call::Call;
use crate::statements::objects::procedures::compiler::compile;
use crate::statements::objects::procedures::program::{Action, RowSource};
use crate::statements::objects::procedures::values::Value;
use crate::statements::objects::procedures::variables::{Variables, Within};
use crate::statements::statement::Statement;
use crate::statements::statement::session_settings::SessionSettings;
use crate::syntax::parser::TokenParser;
use crate::syntax::snippet::Snippet;
use crate::syntax::split::numbered_statements;

const MAX_DEPTH: usize = 8;
/// Procedures that call each other are followed this many times in all.
const MAX_BODIES: usize = 1000;

pub struct Finding {
    pub line: u64,
    pub error: Error,
}

/// The body of a task or a procedure, which is checked once the script has made all that it makes.
struct Deferred {
    text: String,
    first_line: u64,
    parameters: Vec<String>,
    settings: SessionSettings,
}

/// A piece of the script.
#[derive(Clone, Copy)]
struct Passage<'t> {
    text: &'t str,
    first_line: u64,
    /// Whether it stands in the script as it is. Otherwise all of it counts as being on its first line.
    has_own_lines: bool,
    /// How many bodies it lies within.
    depth: usize,
}

impl<'t> Passage<'t> {
    /// `line` is counted from the passage's start.
    fn line_in_script(&self, line: u64) -> u64 {
        if self.has_own_lines { self.first_line + line.saturating_sub(1) } else { self.first_line }
    }

    fn part<'p>(&self, text: &'p str, line: u64) -> Passage<'p> {
        Passage { text, first_line: self.line_in_script(line), has_own_lines: self.has_own_lines, depth: self.depth }
    }

    /// The body that the passage ends in. One with escapes in it is not found there.
    fn body<'p>(&self, text: &'p str) -> Passage<'p> {
        let before = self.text.rfind(text).map(|start| &self.text[..start]);
        let body = self.part(text, before.map_or(1, |before| before.matches('\n').count() as u64 + 1));
        Passage { has_own_lines: self.has_own_lines && before.is_some(), depth: self.depth + 1, ..body }
    }
}

pub struct DryRun<'a> {
    runner: Runner<'a>,
    findings: Vec<Finding>,
    deferred: Vec<Deferred>,
    /// The line on which each body that the script has stored begins, by its text.
    body_lines: HashMap<String, u64>,
    bodies_checked: usize,
    /// Whether an EXECUTE IMMEDIATE or an IDENTIFIER may have made objects whose names are not known.
    may_lack_objects: bool,
}

impl<'a> DryRun<'a> {
    pub async fn new(runner: &Runner<'a>) -> Result<Self> {
        Ok(Self {
            runner: runner.for_dry_run().await?,
            findings: Vec::new(),
            deferred: Vec::new(),
            body_lines: HashMap::new(),
            bodies_checked: 0,
            may_lack_objects: false,
        })
    }

    /// The findings are in the order of their lines.
    pub async fn check_script(mut self, text: &str) -> Vec<Finding> {
        let script = Passage { text, first_line: 1, has_own_lines: true, depth: 0 };
        let mut line_of_begin = 1;
        for statement in numbered_statements(text) {
            if self.runner.open.is_none() {
                line_of_begin = statement.line;
            }
            self.check_text(script.part(statement.text, statement.line)).await;
        }
        if self.runner.open.take().is_some() {
            self.findings.push(Finding { line: line_of_begin, error: Error::invalid("BEGIN has no COMMIT") });
        }
        for Deferred { text, first_line, parameters, settings } in std::mem::take(&mut self.deferred) {
            self.runner.settings = settings;
            self.runner.drop_temporary_tables().await.ok();
            self.check_body(Passage { text: &text, first_line, has_own_lines: true, depth: 1 }, &parameters).await;
        }
        self.findings.sort_by(|left, right| (left.line, &left.error.message).cmp(&(right.line, &right.error.message)));
        self.findings.dedup_by(|later, kept| later.line == kept.line && later.error == kept.error);
        self.findings
    }

    fn note(&mut self, passage: Passage<'_>, mut error: Error) {
        // Which branches of a body run, and what its earlier runs have made, is not known.
        let is_uncertain = error.kind == ErrorKind::Exists && passage.depth > 0;
        if is_uncertain || (error.kind == ErrorKind::NotFound && self.may_lack_objects) {
            return;
        }
        let line = take_line(&mut error).unwrap_or(1);
        self.findings.push(Finding { line: passage.line_in_script(line), error });
    }

    /// Checks one statement as it is written, which may be a block.
    fn check_text<'s>(&'s mut self, passage: Passage<'s>) -> BoxFuture<'s, ()> {
        Box::pin(async move {
            match parse_script(passage.text) {
                Ok(statements) if statements.len() == 1 => self.check_statement(&statements[0], passage).await,
                Ok(_) => self.check_body(passage, &[]).await,
                Err(error) => self.note_syntax_error(passage, error),
            }
        })
    }

    /// An error in a quoted body has a line that is counted from the quote.
    fn note_syntax_error(&mut self, passage: Passage<'_>, error: Error) {
        let is_in_body = error.message.starts_with("the procedure's body");
        let before_body = passage.text.split_once("$$").filter(|_| is_in_body).map_or("", |(before, _)| before);
        self.note(passage.part(passage.text, before_body.matches('\n').count() as u64 + 1), error);
    }

    async fn check_statement(&mut self, statement: &Statement, passage: Passage<'_>) {
        let outcome = match statement {
            Statement::Block(body) => return self.check_body(passage.body(body), &[]).await,
            Statement::Call(call) => self.check_call(call, passage).await,
            _ => self.runner.run(statement, &|_, _| Ok(())).await.map(drop),
        };
        if let Err(error) = outcome {
            self.note(passage, error);
        }
        let Statement::Change(change) = statement else { return };
        let (text, parameters) = match change.stored_body() {
            Some(StoredBody::Task(text)) => (text, Vec::new()),
            Some(StoredBody::Procedure { text, parameters }) => (text, parameters),
            None => return,
        };
        let first_line = passage.body(text).first_line;
        self.body_lines.insert(text.to_owned(), first_line);
        self.deferred.push(Deferred {
            text: text.to_owned(),
            first_line,
            parameters,
            settings: self.runner.settings.clone(),
        });
    }

    async fn check_call(&mut self, call: &Call, passage: Passage<'_>) -> Result<()> {
        let procedure = call.bind(&self.runner.session().await?)?.procedure;
        let own_line = self.body_lines.get(&procedure.body).copied();
        let body = Passage {
            text: &procedure.body,
            first_line: own_line.unwrap_or(passage.first_line),
            has_own_lines: own_line.is_some(),
            depth: passage.depth + 1,
        };
        let parameters: Vec<String> = procedure.parameters.iter().map(|parameter| parameter.name.clone()).collect();
        let callers_settings = self.runner.settings.clone();
        self.runner.settings.database = procedure.database_of_body(callers_settings.database.clone());
        self.check_body(body, &parameters).await;
        self.runner.settings = callers_settings;
        Ok(())
    }

    /// Checks each step of a block once, in the order in which they are written.
    fn check_body<'s>(&'s mut self, body: Passage<'s>, parameters: &'s [String]) -> BoxFuture<'s, ()> {
        Box::pin(async move {
            self.bodies_checked += 1;
            if body.depth > MAX_DEPTH || self.bodies_checked > MAX_BODIES {
                return;
            }
            let program = match compile(body.text) {
                Ok(program) => program,
                Err(error) => return self.note(body, error),
            };
            let mut variables = Variables::new();
            parameters.iter().for_each(|name| variables.put(name, Value::NULL));
            // The columns of a loop's row are not known, and so neither is what the expressions after it may name.
            let mut has_records = false;
            let was_open = self.runner.open.is_some();
            for step in &program.steps {
                match &step.action {
                    Action::Run { sql, .. } | Action::Fill { source: RowSource::Query(sql), .. } => {
                        self.check_step(body.part(sql, step.line), &variables, has_records).await;
                    }
                    Action::RunDynamic(text) => self.check_dynamic(body.part(text, step.line)).await,
                    Action::Declare { value, .. }
                    | Action::Assign { value, .. }
                    | Action::JumpUnless { condition: value, .. }
                    | Action::Return(value)
                        if !has_records =>
                    {
                        self.check_expression(body.part(value, step.line), &variables).await;
                    }
                    Action::NextRow { .. } => has_records = true,
                    _ => {}
                }
                if let Action::Declare { name, .. } = &step.action {
                    variables.put(name, Value::NULL);
                }
            }
            if !was_open {
                self.runner.open = None;
            }
        })
    }

    async fn check_dynamic(&mut self, expression: Passage<'_>) {
        let literal = TokenParser::new(expression.text).and_then(|mut parser| {
            let text = parser.string()?;
            if parser.is_at_end_of_statement() { Ok(text) } else { parser.expected("the end") }
        });
        match literal {
            Ok(text) => self.check_body(expression.body(&text), &[]).await,
            Err(_) => self.may_lack_objects = true,
        }
    }

    async fn check_step(&mut self, step: Passage<'_>, variables: &Variables, has_records: bool) {
        let sql = match variables.substitute(step.text, Within::Statement) {
            Ok(substituted) => substituted.text,
            Err(_) if has_records || step.text.to_lowercase().contains("identifier") => {
                self.may_lack_objects |= step.text.to_lowercase().starts_with("create");
                return;
            }
            Err(error) => return self.note(step, error),
        };
        let statements = match parse_script(&sql) {
            Ok(statements) => statements,
            Err(error) => return self.note_syntax_error(step, error),
        };
        let findings_before = self.findings.len();
        for statement in &statements {
            // A branch that is not taken may have ended the transaction.
            let ends_none = matches!(statement, Statement::Commit | Statement::Rollback) && self.runner.open.is_none();
            if !ends_none {
                self.check_statement(statement, step).await;
            }
        }
        let is_call = statements.iter().any(Statement::is_call_or_block);
        if sql != step.text && !is_call {
            self.keep_only_missing_objects(findings_before);
        }
    }

    async fn check_expression(&mut self, expression: Passage<'_>, variables: &Variables) {
        let Ok(substituted) = variables.substitute(expression.text, Within::Expression) else { return };
        let text = substituted.text;
        let query = Snippet::stored(&text).and_then(|it| Snippet::of("select").append_in_parentheses(&it).to_query());
        let query = match query {
            Ok(query) => query,
            Err(error) => return self.note(expression, error),
        };
        let findings_before = self.findings.len();
        if let Err(error) = self.runner.query(query, Purpose::Write).await {
            self.note(expression, error);
        }
        if text != expression.text {
            self.keep_only_missing_objects(findings_before);
        }
    }

    /// Variables stand as nulls here, which may cause any other kind of error.
    fn keep_only_missing_objects(&mut self, first: usize) {
        let new = self.findings.split_off(first);
        self.findings.extend(new.into_iter().filter(|finding| finding.error.kind == ErrorKind::NotFound));
    }
}

/// Removes the parser's position from a message, and returns its line.
fn take_line(error: &mut Error) -> Option<u64> {
    static POSITION: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(r" at Line: (\d+)(, Column: \d+)?$").ok());
    let position = POSITION.as_ref()?.captures(&error.message)?;
    let line = position[1].parse().ok()?;
    let kept = position.get(0)?.start();
    error.message.truncate(kept);
    Some(line)
}

pub fn findings_as_rows(findings: &[Finding]) -> Result<RecordBatch> {
    let rows = Rows(findings);
    listing([
        ("line", rows.number(|finding| finding.line)),
        ("kind", rows.text(|finding| finding.error.kind.name())),
        ("message", rows.text(|finding| &finding.error.message)),
    ])
}

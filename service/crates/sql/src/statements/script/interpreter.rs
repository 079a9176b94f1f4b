//! Runs a procedure or a block of Snowflake Scripting, step by step.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow::array::RecordBatch;
use jiff::tz::TimeZone;
use snapflight_core::column_type::ColumnType;
use snapflight_core::name::unknown;
use snapflight_core::{Error, ErrorKind, Result};
use snapflight_engine::managed::Transaction;
use snapflight_engine::read::{Answer, Origins, Receipt, listing};

use super::runner::{MAX_RETRIES, Runner, back_off, run_to_end};
use crate::statements::dispatch::parse_script;
use crate::statements::objects::procedures::call::{BoundCall, Call};
use crate::statements::objects::procedures::call_stack::{CallStack, Cursor, Frame, Raised};
use crate::statements::objects::procedures::compiler::compile;
use crate::statements::objects::procedures::program::{Action, Program, RowSource};
use crate::statements::objects::procedures::values::{ResultSet, Value};
use crate::statements::objects::procedures::variables::{ERROR_CODE, ERROR_MESSAGE, ERROR_STATE, ROW_COUNT, Within};
use crate::statements::statement::Statement;
use crate::syntax::snippet::Snippet;

const MAX_CALL_DEPTH: usize = 16;
const MAX_STEPS: u64 = 1_000_000;
const MAX_PROGRAMS_KEPT: usize = 64;
const ANONYMOUS_BLOCK: &str = "anonymous block";
const STATEMENT_ERROR: &str = "statement_error";
const EXPRESSION_ERROR: &str = "expression_error";
/// The SQLSTATE of a declared exception, and that of any other error.
const STATE_OF_DECLARED: &str = "P0001";
const STATE_OF_OTHERS: &str = "P0000";

/// Is called just before each commit, with the stack as it will be after that.
pub type Checkpoint<'a> = &'a (dyn Fn(&mut Transaction, &CallStack) -> Result<()> + Sync);

/// What a frame has returned.
enum Returned {
    Value(Value),
    Table(Arc<ResultSet>),
}

/// An error that a step has ended in.
struct Failure {
    error: Error,
    /// The declared exception, if the step raised one.
    raised: Option<Raised>,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { error, raised: None }
    }
}

pub struct Interpreter<'r, 'a> {
    runner: &'r mut Runner<'a>,
    checkpoint: Option<Checkpoint<'r>>,
    stack: CallStack,
    programs: HashMap<Arc<str>, Arc<Program>>,
    receipt: Receipt,
    zone: TimeZone,
    /// Whether the caller had a transaction open, which is then the caller's to end.
    is_within_transaction: bool,
    /// Whether the checkpoint has refused a commit, which no handler may catch.
    is_refused: AtomicBool,
}

impl<'r, 'a> Interpreter<'r, 'a> {
    /// Starts on a stack: that of [`Self::stack_of_block`], or one that a checkpoint has stored.
    pub async fn new(runner: &'r mut Runner<'a>, stack: CallStack, checkpoint: Option<Checkpoint<'r>>) -> Result<Self> {
        runner.settings = stack.settings.clone();
        let session = runner.session().await?;
        Ok(Self {
            is_within_transaction: runner.open.is_some(),
            runner,
            checkpoint,
            stack,
            programs: HashMap::new(),
            receipt: Receipt::new(&session),
            zone: session.scope().zone.clone(),
            is_refused: AtomicBool::new(false),
        })
    }

    pub fn stack_of_block(runner: &Runner<'_>, body: &str) -> CallStack {
        let current = Frame::new(ANONYMOUS_BLOCK, body);
        CallStack { current, callers: Vec::new(), settings: runner.settings.clone(), commits: 0 }
    }

    pub async fn stack_of_call(runner: &mut Runner<'_>, call: &Call) -> Result<CallStack> {
        let current = enter_procedure(runner, call).await?;
        Ok(CallStack { current, callers: Vec::new(), settings: runner.settings.clone(), commits: 0 })
    }

    /// Runs to the end of the outermost frame. A transaction that it has begun and not ended is rolled back.
    pub async fn run(mut self) -> Result<Answer> {
        let outcome = self.run_steps().await;
        self.runner.variable_origins.clear();
        let leaves_own_transaction = !self.is_within_transaction && self.runner.open.take().is_some();
        let result = outcome?;
        if leaves_own_transaction {
            return Err(Error::invalid("the call's BEGIN has no COMMIT, so its transaction was rolled back"));
        }
        Ok(Answer::of_batch(result, self.receipt))
    }

    async fn run_steps(&mut self) -> Result<RecordBatch> {
        // Where the present transaction began, if it is the call's own.
        let mut restart: Option<CallStack> = None;
        let mut retries = 0;
        for _ in 0..MAX_STEPS {
            tokio::task::yield_now().await;
            self.stack.settings = self.runner.settings.clone();
            if self.runner.open.is_none() {
                restart = Some(self.stack.clone());
            }
            match self.step().await {
                Ok(Some(result)) => return Ok(result),
                Ok(None) if self.runner.open.is_none() => retries = 0,
                Ok(None) => {}
                Err(failure)
                    if failure.error.kind == ErrorKind::Conflict
                        && retries < MAX_RETRIES
                        && let Some(restart) = &restart =>
                {
                    self.stack = restart.clone();
                    self.runner.settings = restart.settings.clone();
                    self.runner.open = None;
                    retries += 1;
                    back_off(retries).await;
                }
                Err(failure) => self.unwind(failure)?,
            }
        }
        Err(Error::invalid(format!("a call may take {MAX_STEPS} steps; does each of its loops end?")))
    }

    fn program(&mut self) -> Result<Arc<Program>> {
        let body = &self.stack.current.body;
        if let Some(program) = self.programs.get(body) {
            return Ok(Arc::clone(program));
        }
        if self.programs.len() >= MAX_PROGRAMS_KEPT {
            self.programs.clear();
        }
        let program = Arc::new(compile(body)?);
        self.programs.insert(Arc::clone(body), Arc::clone(&program));
        Ok(program)
    }

    /// Takes one step. Returns the call's result if that was its last.
    async fn step(&mut self) -> Result<Option<RecordBatch>, Failure> {
        let program = self.program()?;
        let frame = &mut self.stack.current;
        let Some(step) = program.steps.get(frame.next_step) else {
            return Ok(self.finish(Returned::Value(Value::NULL))?);
        };
        frame.next_step += 1;
        match &step.action {
            Action::Run { sql, into } => self.run_statement(sql, into).await?,
            Action::RunDynamic(expression) => {
                let Value { text, origins, .. } = self.evaluate(expression).await?;
                let text = text.unwrap_or_default();
                compile(&text)?;
                self.push(Frame { body_origins: origins, ..Frame::new("EXECUTE IMMEDIATE", &text) })?;
            }
            Action::Declare { name, column_type, value } => {
                let value = self.evaluate(value).await?;
                self.stack.current.variables.declare(name, *column_type);
                self.stack.current.variables.assign(name, value, &self.zone)?;
            }
            Action::Assign { name, value } => {
                let value = self.evaluate(value).await?;
                self.stack.current.variables.assign(name, value, &self.zone)?;
            }
            Action::Fill { result_set, source } => {
                let rows = self.rows_of(source).await?;
                self.stack.current.cursors.insert(result_set.clone(), Cursor { rows, taken: 0 });
            }
            Action::NextRow { result_set, record, at_end } => self.next_row(result_set, record, *at_end),
            Action::Jump(target) => frame.next_step = *target,
            Action::JumpUnless { condition, target } => {
                let holds = self.evaluate(condition).await?.converted(ColumnType::Boolean, &self.zone)?;
                if holds.text.as_deref() != Some("true") {
                    self.stack.current.next_step = *target;
                }
            }
            Action::Return(value) => {
                let value = self.evaluate(value).await?;
                return Ok(self.finish(Returned::Value(value))?);
            }
            Action::ReturnTable(result_set) => return Ok(self.finish(Returned::Table(self.result_set(result_set)?))?),
            Action::Raise(exception) => {
                let message = exception.message.clone();
                return Err(failure_of(Raised { name: exception.name.clone(), code: Some(exception.code), message }));
            }
            Action::RaiseAgain => {
                let caught = frame.caught.clone().ok_or_else(|| Error::invalid("a bare RAISE belongs in a handler"))?;
                return Err(failure_of(caught));
            }
        }
        Ok(None)
    }

    /// Puts the variables' values into the text that is run next, and tells the runner where they come from.
    fn substitute(&mut self, text: &str, within: Within) -> Result<String> {
        let frame = &self.stack.current;
        let substituted = frame.variables.substitute(text, within)?;
        self.runner.variable_origins = &substituted.origins | &frame.body_origins;
        Ok(substituted.text)
    }

    async fn run_statement(&mut self, sql: &str, into: &[String]) -> Result<()> {
        let sql = self.substitute(sql, Within::Statement)?;
        let statements = parse_script(&sql)?;
        let [statement] = &statements[..] else { return Err(Error::invalid("a step must be one statement")) };
        match statement {
            Statement::Call(call) => {
                let frame = enter_procedure(self.runner, call).await?;
                return self.push(Frame { result_into: into.to_vec(), ..frame });
            }
            Statement::Query(_) | Statement::Reading(_) if !into.is_empty() => {
                let rows = self.collect(Snippet::stored(&sql)?).await?;
                return self.assign_row(into, &rows);
            }
            Statement::Commit | Statement::Rollback if self.is_within_transaction => {
                return Err(Error::invalid("a call cannot end the transaction of its caller"));
            }
            // A handler does not know whether the error came before BEGIN.
            Statement::Commit | Statement::Rollback if self.runner.open.is_none() => return Ok(()),
            _ => {}
        }
        let is_commit_made = AtomicBool::new(false);
        let before_commit = |transaction: &mut Transaction, rows_changed: Option<u64>| {
            is_commit_made.store(true, Ordering::Relaxed);
            let Some(checkpoint) = self.checkpoint else { return Ok(()) };
            let mut stack = self.stack.clone();
            note_outcome(&mut stack, rows_changed, true);
            checkpoint(transaction, &stack).inspect_err(|_| self.is_refused.store(true, Ordering::Relaxed))
        };
        let outcome = self.runner.run(statement, &before_commit).await?;
        note_outcome(&mut self.stack, outcome.rows_changed, is_commit_made.into_inner());
        self.zone = self.runner.session().await?.scope().zone.clone();
        self.receipt.merge(&outcome.answer.receipt);
        run_to_end(outcome.answer).await
    }

    /// With no row, each variable becomes null.
    fn assign_row(&mut self, names: &[String], rows: &ResultSet) -> Result<()> {
        if rows.columns.len() != names.len() || rows.row(1).is_some() {
            return Err(Error::invalid(format!("INTO needs at most one row, of {} columns", names.len())));
        }
        let values = rows.row(0).unwrap_or_else(|| vec![Value::NULL; names.len()]);
        let variables = &mut self.stack.current.variables;
        names.iter().zip(values).try_for_each(|(name, value)| variables.assign(name, value, &self.zone))
    }

    async fn collect(&mut self, query: Snippet) -> Result<ResultSet> {
        let rows = self.runner.traced_query(query.to_query()?).await?;
        self.receipt.merge(&rows.answer.receipt);
        ResultSet::collect(rows, &self.zone).await
    }

    async fn evaluate(&mut self, expression: &str) -> Result<Value> {
        let expression = self.substitute(expression, Within::Expression)?;
        only_value(&self.collect(select(&Snippet::stored(&expression)?)).await?)
    }

    async fn rows_of(&mut self, source: &RowSource) -> Result<Arc<ResultSet>> {
        let query = match source {
            RowSource::Copy(name) => return self.result_set(name),
            RowSource::Query(query) => self.substitute(query, Within::Statement)?,
            RowSource::Dynamic(expression) => {
                let Value { text, origins, .. } = self.evaluate(expression).await?;
                self.runner.variable_origins = origins;
                text.unwrap_or_default()
            }
        };
        Ok(Arc::new(self.collect(Snippet::stored(query.trim_end().trim_end_matches(';'))?).await?))
    }

    fn result_set(&self, name: &str) -> Result<Arc<ResultSet>> {
        let cursors = &self.stack.current.cursors;
        let missing = || unknown(ErrorKind::Invalid, "filled result set", name, cursors.keys().map(String::as_str));
        Ok(Arc::clone(&cursors.get(name).ok_or_else(missing)?.rows))
    }

    fn next_row(&mut self, result_set: &str, record: &str, at_end: usize) {
        let frame = &mut self.stack.current;
        if let Some(cursor) = frame.cursors.get_mut(result_set)
            && let Some(values) = cursor.rows.row(cursor.taken)
        {
            cursor.taken += 1;
            for (column, value) in cursor.rows.columns.iter().zip(values) {
                frame.variables.put(&format!("{record}.{}", column.name.to_lowercase()), value);
            }
            return;
        }
        frame.cursors.remove(result_set);
        frame.next_step = at_end;
    }

    fn push(&mut self, frame: Frame) -> Result<()> {
        self.stack.callers.push(std::mem::replace(&mut self.stack.current, frame));
        if self.stack.callers.len() >= MAX_CALL_DEPTH {
            self.pop();
            return Err(Error::invalid(format!("calls may lie {MAX_CALL_DEPTH} deep within each other")));
        }
        Ok(())
    }

    /// Leaves the current frame, and returns it. It is `None` for the outermost, which stays.
    fn pop(&mut self) -> Option<Frame> {
        if let Some(settings) = &self.stack.current.callers_settings {
            self.runner.settings = settings.clone();
        }
        let caller = self.stack.callers.pop()?;
        Some(std::mem::replace(&mut self.stack.current, caller))
    }

    /// Ends the current frame. Returns the call's result if that was the outermost.
    fn finish(&mut self, returned: Returned) -> Result<Option<RecordBatch>> {
        let returned = match (returned, self.stack.current.returns) {
            (Returned::Value(value), Some(column_type)) => Returned::Value(value.converted(column_type, &self.zone)?),
            (other, _) => other,
        };
        let Some(ended) = self.pop() else {
            return Ok(Some(match returned {
                Returned::Value(value) => listing([(self.stack.current.name.as_str(), value.to_array(&self.zone)?)])?,
                Returned::Table(rows) => rows.to_batch(&self.zone)?,
            }));
        };
        match (returned, &ended.result_into[..]) {
            (Returned::Value(value), [name]) => self.stack.current.variables.assign(name, value, &self.zone)?,
            (_, []) => {}
            _ => return Err(Error::invalid("CALL ... INTO takes one variable, and a procedure that returns a value")),
        }
        Ok(None)
    }

    /// Goes to the innermost handler that catches a failure. With none, it is the call's error.
    fn unwind(&mut self, failure: Failure) -> Result<()> {
        let Failure { mut error, mut raised } = failure;
        // After these it is not known what has been written, or the run is to be tried again as a whole.
        let is_final = self.is_refused.load(Ordering::Relaxed)
            || matches!(error.kind, ErrorKind::Unavailable | ErrorKind::Conflict | ErrorKind::TooLarge);
        loop {
            let program = self.program()?;
            let frame = &mut self.stack.current;
            let index = frame.next_step.saturating_sub(1);
            let step = program.steps.get(index);
            let is_statement = step.is_some_and(|step| {
                matches!(step.action, Action::Run { .. } | Action::RunDynamic(_) | Action::Fill { .. })
            });
            let raised = raised.get_or_insert_with(|| {
                let name = if is_statement { STATEMENT_ERROR } else { EXPRESSION_ERROR };
                Raised { name: name.to_owned(), code: None, message: error.message.clone() }
            });
            let mut covering = program.handlers.iter().filter(|handler| handler.covered_steps.contains(&index));
            let handler = covering.find(|it| it.catches.iter().any(|name| name == "other" || *name == raised.name));
            if let Some(handler) = handler
                && !is_final
            {
                note_caught(frame, raised.clone(), self.runner.variable_origins.clone());
                frame.next_step = handler.first_step;
                return Ok(());
            }
            error = error.within(format_args!("{}, line {}", frame.name, step.map_or(1, |step| step.line)));
            if self.pop().is_none() {
                return Err(error);
            }
        }
    }
}

/// Makes the frame of a call, and gives the runner the procedure's settings.
async fn enter_procedure(runner: &mut Runner<'_>, call: &Call) -> Result<Frame> {
    let session = runner.session().await?;
    let zone = &session.scope().zone;
    let BoundCall { procedure, arguments } = call.bind(&session)?;
    let mut frame = Frame::new(&procedure.name.table, &procedure.body);
    for (parameter, argument) in procedure.parameters.iter().zip(&arguments) {
        let answer = runner.traced_query(select(argument).to_query()?).await?;
        frame.variables.declare(&parameter.name, Some(parameter.column_type));
        frame.variables.assign(&parameter.name, only_value(&ResultSet::collect(answer, zone).await?)?, zone)?;
    }
    frame.returns = procedure.returns;
    frame.callers_settings = Some(runner.settings.clone());
    runner.settings.database = procedure.database_of_body(runner.settings.database.take());
    Ok(frame)
}

fn select(expression: &Snippet) -> Snippet {
    Snippet::of("select").append_in_parentheses(expression).sql("as value")
}

fn only_value(rows: &ResultSet) -> Result<Value> {
    rows.row(0).and_then(|mut row| row.pop()).ok_or_else(|| Error::invalid("an expression has no value"))
}

fn failure_of(raised: Raised) -> Failure {
    Failure { error: Error::invalid(&raised.message), raised: Some(raised) }
}

fn note_outcome(stack: &mut CallStack, rows_changed: Option<u64>, has_committed: bool) {
    stack.commits += u64::from(has_committed);
    let Some(count) = rows_changed else { return };
    stack.current.variables.put(ROW_COUNT, Value::of_integer(count));
    // The statement of an EXECUTE IMMEDIATE counts as one of the block that runs it.
    if stack.current.callers_settings.is_none()
        && let Some(caller) = stack.callers.last_mut()
    {
        caller.variables.put(ROW_COUNT, Value::of_integer(count));
    }
}

/// The message may quote a value of the statement that failed, which has `origins`.
fn note_caught(frame: &mut Frame, raised: Raised, origins: Origins) {
    let state = if raised.code.is_some() { STATE_OF_DECLARED } else { STATE_OF_OTHERS };
    frame.variables.put(ERROR_MESSAGE, Value { origins, ..Value::of_text(&raised.message) });
    frame.variables.put(ERROR_CODE, Value::of_integer(raised.code.unwrap_or(-1)));
    frame.variables.put(ERROR_STATE, Value::of_text(state));
    frame.caught = Some(raised);
}

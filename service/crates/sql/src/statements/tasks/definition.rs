//! CREATE, ALTER and DROP TASK.

use datafusion::sql::sqlparser::tokenizer::Token;
use snapflight_core::{Instant, Result};
use snapflight_engine::managed::{Document, Transaction};
use snapflight_engine::read::Session;

use super::validation::{check_task, resume_task};
use crate::catalog::lookup::{full_name, key_of, require};
use crate::catalog::task::{COMMON_OPTIONS, ROOT_OPTIONS, Task};
use crate::catalog::task_graph::TaskGraphs;
use crate::catalog::task_runs::{GraphState, TaskRun};
use crate::statements::change::{Change, Report, StoredBody, status};
use crate::statements::context::StatementContext;
use crate::statements::objects::{CreateClause, ExistingName, Stored};
use crate::syntax::name::Name;
use crate::syntax::options::{Options, OptionsChange};
use crate::syntax::parser::TokenParser;

/// Reads a task's body, which may be any statement, and returns its text.
pub type BodyParser<'a> = &'a dyn Fn(&mut TokenParser<'_>) -> Result<String>;

pub struct CreateTask {
    clause: CreateClause,
    options: Options,
    parents: Vec<Name>,
    condition: Option<String>,
    body: String,
}

impl CreateTask {
    pub fn parse(parser: &mut TokenParser<'_>, clause: CreateClause, parse_body: BodyParser<'_>) -> Result<Self> {
        let mut options = Options::default();
        let mut parents = Vec::new();
        let mut condition = None;
        // Options, AFTER and WHEN may come in any order.
        loop {
            options.merge(Options::parse_any(parser)?);
            if parser.consume("after") {
                parents.extend(parse_parents(parser)?);
            } else if condition.is_none() && parser.consume("when") {
                condition = Some(parse_condition(parser)?);
            } else {
                break;
            }
        }
        options.check_known(&known_options())?;
        parser.expect("as")?;
        Ok(Self { clause, options, parents, condition, body: parse_body(parser)? })
    }
}

impl Change for CreateTask {
    fn apply<'a>(&'a self, context: &'a mut StatementContext<'_>) -> Report<'a> {
        Box::pin(async move {
            let session = context.session()?;
            let mut task = Task {
                name: full_name(&session, &self.clause.name),
                database: context.database.clone(),
                body: self.body.clone(),
                condition: self.condition.clone(),
                after: Vec::new(),
                finalizes: None,
                options: Options::default(),
                resumed: None,
                is_auto_suspended: false,
                created: context.now,
            };
            let exists = context.transaction.get::<Task>(&task.key())?.is_some();
            if exists && self.clause.keeps_existing(Task::KIND)? {
                return self.clause.report_kept();
            }
            set_options(&session, &mut task, &self.options)?;
            add_parents(&session, &mut task, &self.parents)?;
            check_task(context, &task).await?;
            self.clause.store(context, &task)
        })
    }

    fn stored_body(&self) -> Option<StoredBody<'_>> {
        Some(StoredBody::Task(&self.body))
    }
}

/// A change to what a task is, as opposed to whether it runs.
enum TaskEdit {
    AddParents(Vec<Name>),
    RemoveParents(Vec<Name>),
    Body(String),
    Condition(Option<String>),
    Options(OptionsChange),
}

impl TaskEdit {
    fn parse(parser: &mut TokenParser<'_>, parse_body: BodyParser<'_>) -> Result<Self> {
        Ok(if parser.consume("add after") {
            Self::AddParents(parse_parents(parser)?)
        } else if parser.consume("remove after") {
            Self::RemoveParents(parse_parents(parser)?)
        } else if parser.consume("modify as") {
            Self::Body(parse_body(parser)?)
        } else if parser.consume("modify when") {
            Self::Condition(Some(parse_condition(parser)?))
        } else if parser.consume("remove when") {
            Self::Condition(None)
        } else if parser.is_at("set") || parser.is_at("unset") {
            Self::Options(OptionsChange::parse(parser, &known_options())?)
        } else {
            return parser.expected("RESUME, SUSPEND, SET, UNSET, ADD AFTER, REMOVE or MODIFY");
        })
    }

    fn apply_to(&self, task: &mut Task, session: &Session, now: Instant) -> Result<()> {
        let was_root = task.is_root();
        match self {
            Self::AddParents(names) => add_parents(session, task, names)?,
            Self::RemoveParents(names) => {
                let keys =
                    names.iter().map(|name| key_of_neighbour(session, task, name)).collect::<Result<Vec<_>>>()?;
                task.after.retain(|parent| !keys.contains(parent));
            }
            Self::Body(body) => task.body.clone_from(body),
            Self::Condition(condition) => task.condition.clone_from(condition),
            Self::Options(change) => {
                set_options(session, task, &change.set)?;
                for name in &change.unset {
                    task.options.remove(name);
                }
                if change.unsets("FINALIZE") {
                    task.finalizes = None;
                }
                // A new schedule has no ticks in the past.
                if task.is_resumed() && change.set.contains("SCHEDULE") {
                    task.resumed = Some(now);
                }
            }
        }
        // A dependent that is left with nothing to follow becomes a suspended root.
        if task.is_root() && !was_root {
            task.resumed = None;
        }
        Ok(())
    }
}

enum AlterAction {
    Resume,
    Suspend,
    Edit(TaskEdit),
}

pub struct AlterTask {
    task: ExistingName,
    action: AlterAction,
}

impl AlterTask {
    pub fn parse(parser: &mut TokenParser<'_>, parse_body: BodyParser<'_>) -> Result<Self> {
        let task = ExistingName::parse(parser)?;
        let action = if parser.consume("resume") {
            AlterAction::Resume
        } else if parser.consume("suspend") {
            AlterAction::Suspend
        } else {
            AlterAction::Edit(TaskEdit::parse(parser, parse_body)?)
        };
        Ok(Self { task, action })
    }
}

impl Change for AlterTask {
    fn apply<'a>(&'a self, context: &'a mut StatementContext<'_>) -> Report<'a> {
        Box::pin(async move {
            let Some(Stored { key, object: mut task }) = self.task.get::<Task>(context)? else {
                return self.task.report_missing();
            };
            match &self.action {
                AlterAction::Resume => resume_task(context, &mut task).await?,
                AlterAction::Suspend => task.resumed = None,
                AlterAction::Edit(edit) => {
                    edit.apply_to(&mut task, &context.session()?, context.now)?;
                    check_task(context, &task).await?;
                }
            }
            context.transaction.put(&key, &task)?;
            status(format!("altered task {}", task.name))
        })
    }
}

pub struct DropTask {
    task: ExistingName,
}

impl DropTask {
    pub fn parse(parser: &mut TokenParser<'_>) -> Result<Self> {
        Ok(Self { task: ExistingName::parse(parser)? })
    }
}

impl Change for DropTask {
    fn apply<'a>(&'a self, context: &'a mut StatementContext<'_>) -> Report<'a> {
        Box::pin(async move {
            let Some(Stored { key, .. }) = self.task.get::<Task>(context)? else { return self.task.report_missing() };
            let transaction = &mut context.transaction;
            let graphs = TaskGraphs::read_for_edit(transaction)?;
            detach_dependents(transaction, &graphs, &key)?;
            cancel_runs(transaction, &graphs, &key, context.now)?;
            transaction.remove::<Task>(&key);
            transaction.remove::<GraphState>(&key);
            status(format!("dropped task {}", self.task.name))
        })
    }
}

/// Removes a dropped task from those that name it. One that is left with nothing to follow becomes a suspended root.
fn detach_dependents(transaction: &mut Transaction, graphs: &TaskGraphs, dropped_key: &str) -> Result<()> {
    for task in graphs.tasks().filter(|task| task.dependencies().any(|key| key == dropped_key)) {
        let mut task = task.clone();
        task.after.retain(|parent| parent != dropped_key);
        task.finalizes.take_if(|root| root == dropped_key);
        if task.is_root() {
            task.resumed = None;
        }
        transaction.put(&task.key(), &task)?;
    }
    Ok(())
}

/// Cancels the runs of a dropped task. If it is the root of an open graph run, those of the whole graph go too.
fn cancel_runs(transaction: &mut Transaction, graphs: &TaskGraphs, dropped_key: &str, now: Instant) -> Result<()> {
    let is_graph_running = !GraphState::read_for_edit(transaction, dropped_key)?.open.is_empty();
    let reason = format!("task {dropped_key} was dropped");
    for key in graphs.with_descendants(dropped_key).into_iter().map(Task::key) {
        if is_graph_running || key == dropped_key {
            TaskRun::cancel_all(transaction, &key, &reason, now)?;
        }
    }
    Ok(())
}

fn known_options() -> Vec<&'static str> {
    [ROOT_OPTIONS, COMMON_OPTIONS].concat()
}

fn parse_condition(parser: &mut TokenParser<'_>) -> Result<String> {
    Ok(parser.with_text(TokenParser::expression)?.text)
}

fn parse_parents(parser: &mut TokenParser<'_>) -> Result<Vec<Name>> {
    parser.separated(&Token::Comma, TokenParser::name)
}

/// The key of a task that another one names. A bare name is first looked for in the database of that other one.
fn key_of_neighbour(session: &Session, task: &Task, name: &Name) -> Result<String> {
    let key_beside = key_of(&session.in_database(Some(&task.name.database)), name);
    if key_beside == task.key() || session.documents().get::<Task>(&key_beside)?.is_some() {
        return Ok(key_beside);
    }
    Ok(require::<Task>(session, name)?.key())
}

fn add_parents(session: &Session, task: &mut Task, names: &[Name]) -> Result<()> {
    for name in names {
        let parent = key_of_neighbour(session, task, name)?;
        if !task.after.contains(&parent) {
            task.after.push(parent);
        }
    }
    Ok(())
}

/// FINALIZE is written as an option, and is stored as the key of the root that it names.
fn set_options(session: &Session, task: &mut Task, options: &Options) -> Result<()> {
    task.options.merge(options.clone());
    task.options.remove("FINALIZE");
    if let Some(root) = options.text("FINALIZE")? {
        task.finalizes = Some(key_of_neighbour(session, task, &Name::from_text(root))?);
    }
    Ok(())
}

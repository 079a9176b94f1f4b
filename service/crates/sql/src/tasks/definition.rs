//! CREATE, ALTER and DROP TASK.

use arrow::array::RecordBatch;
use async_trait::async_trait;
use datafusion::sql::sqlparser::tokenizer::Token;
use serde::{Deserialize, Serialize};
use snapflight_core::name::unknown;
use snapflight_core::{Error, ErrorKind, Result};
use snapflight_engine::managed::Document;

use super::Task;
use super::graph::Tasks;
use super::records::{Run, Runs};
use super::task::{OF_ANY, OF_ROOT};
use crate::cursor::Cursor;
use crate::objects::{Creation, Existing, Name};
use crate::options::Options;
use crate::statement::{self, Statement};
use crate::work::{Change, Work, status};

/// Every change to a graph rewrites this one document, so that two cannot together break a rule that each keeps.
#[derive(Serialize, Deserialize)]
struct Edited(i64);

impl Document for Edited {
    const KIND: &'static str = "definition of";
}

/// The graphs, for a statement that changes one.
pub fn tasks(work: &mut Work<'_>) -> Result<Tasks> {
    work.transaction.put("tasks", &Edited(work.transaction.id()))?;
    Tasks::of(work.transaction.base())
}

fn known_options() -> String {
    format!("{OF_ROOT} {OF_ANY}")
}

fn body(cursor: &mut Cursor<'_>, depth: usize) -> Result<String> {
    let (statements, text) = cursor.with_text(|cursor| statement::compound(cursor, depth + 1))?;
    match statements.iter().rfind(|one| one.is_of_transaction()) {
        Some(Statement::Begin) => Err(Error::invalid("the task's BEGIN has no COMMIT")),
        _ => Ok(text),
    }
}

fn condition(cursor: &mut Cursor<'_>) -> Result<String> {
    Ok(cursor.with_text(Cursor::expression)?.1)
}

fn parents(cursor: &mut Cursor<'_>) -> Result<Vec<Name>> {
    cursor.separated(&Token::Comma, Cursor::name)
}

/// A bare name is first looked for beside the task that names it.
fn neighbour(work: &mut Work<'_>, task: &Task, name: &Name) -> Result<String> {
    let (session, own) = (work.session()?, name.key(&work.session()?.in_database(Some(&task.name.database))));
    if own == task.key() || session.object::<Task>(&own)?.is_some() {
        return Ok(own);
    }
    Ok(name.find::<Task>(&session)?.key())
}

fn add_parents(work: &mut Work<'_>, task: &mut Task, names: &[Name]) -> Result<()> {
    for name in names {
        let parent = neighbour(work, task, name)?;
        task.after.extend(Some(parent).filter(|parent| !task.after.contains(parent)));
    }
    Ok(())
}

fn set(work: &mut Work<'_>, task: &mut Task, options: &Options) -> Result<()> {
    task.options.0.extend(options.0.clone());
    task.options.0.remove("FINALIZE");
    if let Some(root) = options.text("FINALIZE")? {
        task.finalizes = Some(neighbour(work, task, &Name::spelled(root))?);
    }
    Ok(())
}

/// Checks a task, and the graph as it would be with it.
async fn check(work: &mut Work<'_>, task: &Task) -> Result<()> {
    let (rules, known) = (task.rules()?, work.sql.warehouses.iter().map(|warehouse| warehouse.name.as_str()));
    if let Some(name) = rules.warehouse.filter(|name| known.clone().all(|other| other.to_lowercase() != *name)) {
        let error = unknown(ErrorKind::NotFound, "warehouse", &name, known);
        return Err(error.kind.error(format!("{error}. Add it to the server's config, or remove WAREHOUSE")));
    }
    // Its streams may be created after it, but must be there when it is resumed.
    match task.holds(work.sql, work.transaction.base()).await {
        Err(error) if error.kind == ErrorKind::Invalid || task.resumed.is_some() => return Err(error),
        _ => {}
    }
    if task.resumed.is_some() && task.is_root() && rules.schedule.is_none() && task.condition.is_none() {
        return Err(Error::invalid(format!(
            "nothing would start task {}; give it SCHEDULE, WHEN or AFTER, or use EXECUTE TASK",
            task.name
        )));
    }
    let mut all = tasks(work)?;
    all.0.insert(task.key(), task.clone());
    all.check(&task.key())
}

pub async fn resume(work: &mut Work<'_>, task: &mut Task) -> Result<()> {
    if task.resumed.is_none() && task.is_root() {
        Runs::amend(&mut work.transaction, &task.key(), |runs| (runs.ticked, runs.failures) = (None, 0))?;
    }
    (task.resumed, task.is_auto_suspended) = (task.resumed.or(Some(work.now)), false);
    check(work, task).await
}

struct Create {
    creation: Creation,
    options: Options,
    after: Vec<Name>,
    condition: Option<String>,
    body: String,
}

pub fn create(cursor: &mut Cursor<'_>, creation: Creation, depth: usize) -> Result<Box<dyn Change>> {
    let (mut options, mut after, mut when) = (Options::default(), Vec::new(), None);
    loop {
        options.read(cursor)?;
        match () {
            () if cursor.takes("after") => after.extend(parents(cursor)?),
            () if when.is_none() && cursor.takes("when") => when = Some(condition(cursor)?),
            () => break,
        }
    }
    options.check(&known_options())?;
    cursor.expect("as")?;
    Ok(Box::new(Create { creation, options, after, condition: when, body: body(cursor, depth)? }))
}

#[async_trait]
impl Change for Create {
    async fn apply(&self, work: &mut Work<'_>) -> Result<RecordBatch> {
        let mut task = Task {
            name: self.creation.name.full(&work.session()?),
            database: work.database.clone(),
            body: self.body.clone(),
            condition: self.condition.clone(),
            after: Vec::new(),
            finalizes: None,
            options: Options::default(),
            resumed: None,
            is_auto_suspended: false,
            created: work.now,
        };
        if !self.creation.goes_on(Task::KIND, work.transaction.get::<Task>(&task.key())?.is_some())? {
            return self.creation.kept();
        }
        set(work, &mut task, &self.options)?;
        add_parents(work, &mut task, &self.after)?;
        check(work, &task).await?;
        self.creation.store(work, &task)
    }
}

enum Edit {
    Resume,
    Suspend,
    AddParents(Vec<Name>),
    RemoveParents(Vec<Name>),
    Body(String),
    Condition(Option<String>),
    Options(Options, Vec<String>),
}

struct Alter(Existing, Edit);

pub fn alter(cursor: &mut Cursor<'_>, depth: usize) -> Result<Box<dyn Change>> {
    let existing = Existing::parse(cursor)?;
    let edit = match () {
        () if cursor.takes("resume") => Edit::Resume,
        () if cursor.takes("suspend") => Edit::Suspend,
        () if cursor.takes("add after") => Edit::AddParents(parents(cursor)?),
        () if cursor.takes("remove after") => Edit::RemoveParents(parents(cursor)?),
        () if cursor.takes("modify as") => Edit::Body(body(cursor, depth)?),
        () if cursor.takes("modify when") => Edit::Condition(Some(condition(cursor)?)),
        () if cursor.takes("remove when") => Edit::Condition(None),
        () if cursor.sees("set") || cursor.sees("unset") => {
            Options::parse_change(cursor, &known_options()).map(|(set, unset)| Edit::Options(set, unset))?
        }
        () => return cursor.expected("RESUME, SUSPEND, SET, UNSET, ADD AFTER, REMOVE or MODIFY"),
    };
    Ok(Box::new(Alter(existing, edit)))
}

#[async_trait]
impl Change for Alter {
    async fn apply(&self, work: &mut Work<'_>) -> Result<RecordBatch> {
        let Some((key, mut task)) = self.0.get::<Task>(work)? else { return self.0.missing() };
        let was_root = task.is_root();
        match &self.1 {
            Edit::Resume => resume(work, &mut task).await?,
            Edit::Suspend => task.resumed = None,
            Edit::AddParents(names) => add_parents(work, &mut task, names)?,
            Edit::RemoveParents(names) => {
                let parents = names.iter().map(|name| neighbour(work, &task, name)).collect::<Result<Vec<_>>>()?;
                task.after.retain(|parent| !parents.contains(parent));
            }
            Edit::Body(body) => task.body.clone_from(body),
            Edit::Condition(condition) => task.condition.clone_from(condition),
            Edit::Options(given, unset) => {
                set(work, &mut task, given)?;
                task.options.0.retain(|name, _| !unset.contains(name));
                task.finalizes.take_if(|_| unset.iter().any(|name| name == "FINALIZE"));
                // A new schedule has no ticks in the past.
                task.resumed =
                    task.resumed.map(|resumed| if given.0.contains_key("SCHEDULE") { work.now } else { resumed });
            }
        }
        task.resumed.take_if(|_| !was_root && task.after.is_empty() && task.finalizes.is_none());
        if !matches!(self.1, Edit::Resume | Edit::Suspend) {
            check(work, &task).await?;
        }
        work.transaction.put(&key, &task)?;
        status(format!("altered task {}", task.name))
    }
}

struct Drop(Existing);

pub fn drop(cursor: &mut Cursor<'_>) -> Result<Box<dyn Change>> {
    Ok(Box::new(Drop(Existing::parse(cursor)?)))
}

#[async_trait]
impl Change for Drop {
    /// A dependent that is left with nothing to follow becomes a suspended root.
    async fn apply(&self, work: &mut Work<'_>) -> Result<RecordBatch> {
        let Some((key, _)) = self.0.get::<Task>(work)? else { return self.0.missing() };
        for (own, mut task) in tasks(work)?.0 {
            if task.finalizes.take_if(|root| *root == key).is_some() || task.after.contains(&key) {
                task.after.retain(|parent| *parent != key);
                task.resumed = task.resumed.filter(|_| !task.is_root());
                work.transaction.put(&own, &task)?;
            }
        }
        let runs: Runs = work.transaction.get(&key)?.unwrap_or_default();
        let graph = Tasks::of(work.transaction.base())?;
        for task in graph.reached(&key, false).into_iter().filter(|task| !runs.open.is_empty() || task.key() == key) {
            Run::cancel_all(&mut work.transaction, &task.key(), &format!("task {key} was dropped"), work.now)?;
        }
        work.transaction.remove::<Task>(&key);
        work.transaction.remove::<Runs>(&key);
        status(format!("dropped task {}", self.0.name))
    }
}

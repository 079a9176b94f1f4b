//! Pipes: a COPY INTO that the server runs whenever its stage has new files.

use std::sync::Arc;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use datafusion::execution::SessionState;
use serde::{Deserialize, Serialize};
use snapflight_core::{Error, Instant, Result, TableName};
use snapflight_engine::Engine;
use snapflight_engine::managed::Document;
use snapflight_engine::read::{listing, texts, timestamps};
use snapflight_engine::request::Request;

use super::load::{FILES_PER_TURN, Load};
use crate::Sql;
use crate::cursor::Cursor;
use crate::listing::naming;
use crate::objects::{Creation, Existing, key};
use crate::options::Options;
use crate::script::{Script, amend, background};
use crate::statement::Statement;
use crate::work::{Change, Work, status};

const PAUSED: &str = "PIPE_EXECUTION_PAUSED";

#[derive(Clone, Serialize, Deserialize)]
pub struct Pipe {
    pub name: TableName,
    /// For the bare names in its statement.
    database: Option<String>,
    /// What follows COPY INTO.
    copy: String,
    is_automatic: bool,
    is_paused: bool,
    /// What kept its last turn from loading.
    problem: Option<String>,
    created: Instant,
    comment: Option<String>,
}

impl Document for Pipe {
    const KIND: &'static str = "pipe";
}

impl Pipe {
    fn load(&self) -> Result<Load> {
        let mut load = Load::parse(&mut Cursor::new(&format!("copy into {}", self.copy))?.after("copy into")?)?;
        load.is_piped = true;
        Ok(load)
    }

    pub fn is_running(&self) -> bool {
        self.is_automatic && !self.is_paused
    }

    /// Loads a few of the new files, and says whether there may be more.
    pub async fn turn(&self, sql: &Sql, state: &SessionState, engine: &Arc<Engine>) -> Result<bool> {
        let (request, headers) = (Request::default(), background());
        let mut script = Script::new(sql, state, engine, (&request, &headers), self.database.clone());
        let outcome = async {
            let mut answer = script.run(&[Statement::Change(Box::new(self.load()?))], 0).await?;
            let said = futures::TryStreamExt::try_next(&mut answer.batches).await?;
            said.ok_or_else(|| Error::internal("a load said nothing"))
        };
        let (has_more, problem) = match outcome.await {
            Ok(said) => Load::outcome(&said, FILES_PER_TURN),
            Err(error) => (false, Some(error.message)),
        };
        if problem != self.problem {
            problem
                .iter()
                .for_each(|problem| tracing::warn!(pipe = ?self.name.to_string(), ?problem, "a pipe cannot load"));
            amend(engine, |transaction| match transaction.get::<Self>(&key(&self.name))? {
                Some(pipe) if pipe.created == self.created => {
                    transaction.put(&key(&self.name), &Self { problem: problem.clone(), ..pipe })
                }
                _ => Ok(()),
            })
            .await?;
        }
        Ok(has_more)
    }
}

struct Create {
    creation: Creation,
    options: Options,
    copy: String,
}

pub fn create_pipe(cursor: &mut Cursor<'_>, creation: Creation) -> Result<Box<dyn Change>> {
    let options = Options::parse(cursor, "AUTO_INGEST AWS_SNS_TOPIC INTEGRATION ERROR_INTEGRATION COMMENT")?;
    cursor.expect("as copy into")?;
    let (load, copy) = cursor.with_text(Load::parse)?;
    if load.is_forced()? {
        return Err(Error::invalid("a pipe loads each file once; remove FORCE"));
    }
    Ok(Box::new(Create { creation, options, copy }))
}

#[async_trait]
impl Change for Create {
    async fn apply(&self, work: &mut Work<'_>) -> Result<RecordBatch> {
        let pipe = Pipe {
            name: self.creation.name.full(&work.session()?),
            database: work.database.clone(),
            copy: self.copy.clone(),
            is_automatic: self.options.is_on("AUTO_INGEST")?,
            is_paused: false,
            problem: None,
            created: work.now,
            comment: self.options.comment()?,
        };
        pipe.load()?.pending(work).await?;
        self.creation.store(work, &pipe)
    }
}

/// With no options, it is REFRESH.
struct Alter(Existing, Option<Options>);

pub fn alter_pipe(cursor: &mut Cursor<'_>) -> Result<Box<dyn Change>> {
    let existing = Existing::parse(cursor)?;
    if cursor.takes("refresh") {
        return Ok(Box::new(Alter(existing, None)));
    }
    cursor.expect("set")?;
    Ok(Box::new(Alter(existing, Some(Options::parse(cursor, &format!("{PAUSED} COMMENT"))?))))
}

#[async_trait]
impl Change for Alter {
    async fn apply(&self, work: &mut Work<'_>) -> Result<RecordBatch> {
        let Some((key, mut pipe)) = self.0.get::<Pipe>(work)? else { return self.0.missing() };
        let Some(options) = &self.1 else {
            work.database.clone_from(&pipe.database);
            return pipe.load()?.take(work, usize::MAX).await;
        };
        pipe.is_paused = options.flag(PAUSED)?.unwrap_or(pipe.is_paused);
        pipe.comment = options.comment()?.or(pipe.comment);
        work.transaction.put(&key, &pipe)?;
        status(format!("altered pipe {}", pipe.name))
    }
}

pub fn listed_pipes(pipes: &[Pipe]) -> Result<RecordBatch> {
    let state = |pipe: &Pipe| match pipe {
        Pipe { is_paused: true, .. } => "PAUSED",
        Pipe { is_automatic: true, .. } => "RUNNING",
        _ => "MANUAL",
    };
    let [name, database] = naming(pipes.iter().map(|pipe| &pipe.name));
    listing([
        ("name", name),
        ("database_name", database),
        ("definition", texts(pipes.iter().map(|pipe| Some(format!("COPY INTO {}", pipe.copy))))),
        ("state", texts(pipes.iter().map(|pipe| Some(state(pipe).to_owned())))),
        ("problem", texts(pipes.iter().map(|pipe| pipe.problem.clone()))),
        ("created_on", timestamps(pipes.iter().map(|pipe| Some(pipe.created)))),
        ("comment", texts(pipes.iter().map(|pipe| pipe.comment.clone()))),
    ])
}

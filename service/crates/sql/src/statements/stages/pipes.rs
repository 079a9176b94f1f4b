//! CREATE and ALTER PIPE.

use snapflight_core::{Error, Result};

use super::load::Load;
use crate::catalog::pipe::Pipe;
use crate::statements::change::{Change, Report, status};
use crate::statements::context::StatementContext;
use crate::statements::objects::{CreateClause, ExistingName, Stored};
use crate::syntax::options::Options;
use crate::syntax::parser::TokenParser;

const PIPE_OPTIONS: &[&str] = &["AUTO_INGEST", "AWS_SNS_TOPIC", "INTEGRATION", "ERROR_INTEGRATION", "COMMENT"];
const PAUSED: &str = "PIPE_EXECUTION_PAUSED";

pub struct CreatePipe {
    clause: CreateClause,
    options: Options,
    /// The text that follows COPY INTO.
    copy: String,
}

impl CreatePipe {
    pub fn parse(parser: &mut TokenParser<'_>, clause: CreateClause) -> Result<Self> {
        let options = Options::parse(parser, PIPE_OPTIONS)?;
        parser.expect("as copy into")?;
        let load = parser.with_text(Load::parse)?;
        if load.value.is_forced()? {
            return Err(Error::invalid("a pipe loads each file once; remove FORCE"));
        }
        Ok(Self { clause, options, copy: load.text })
    }
}

impl Change for CreatePipe {
    fn apply<'a>(&'a self, context: &'a mut StatementContext<'_>) -> Report<'a> {
        Box::pin(async move {
            let pipe = Pipe {
                name: self.clause.full_name(context)?,
                database: context.database.clone(),
                copy: self.copy.clone(),
                is_automatic: self.options.is_on("AUTO_INGEST")?,
                is_paused: false,
                problem: None,
                created: context.now,
                comment: self.options.comment()?,
            };
            // A pipe that cannot find its table or its files is refused now, and not at its first turn.
            Load::of_pipe(&pipe)?.plan(context).await?;
            self.clause.store(context, &pipe)
        })
    }
}

enum PipeEdit {
    /// Loads all new files at once, even if the pipe is paused.
    Refresh,
    Set(Options),
}

pub struct AlterPipe {
    pipe: ExistingName,
    edit: PipeEdit,
}

impl AlterPipe {
    pub fn parse(parser: &mut TokenParser<'_>) -> Result<Self> {
        let pipe = ExistingName::parse(parser)?;
        if parser.consume("refresh") {
            return Ok(Self { pipe, edit: PipeEdit::Refresh });
        }
        parser.expect("set")?;
        Ok(Self { pipe, edit: PipeEdit::Set(Options::parse(parser, &[PAUSED, "COMMENT"])?) })
    }
}

impl Change for AlterPipe {
    fn apply<'a>(&'a self, context: &'a mut StatementContext<'_>) -> Report<'a> {
        Box::pin(async move {
            let Some(Stored { key, object: mut pipe }) = self.pipe.get::<Pipe>(context)? else {
                return self.pipe.report_missing();
            };
            match &self.edit {
                PipeEdit::Refresh => {
                    context.database.clone_from(&pipe.database);
                    Load::of_pipe(&pipe)?.apply(context).await
                }
                PipeEdit::Set(options) => {
                    pipe.is_paused = options.flag(PAUSED)?.unwrap_or(pipe.is_paused);
                    pipe.comment = options.comment()?.or(pipe.comment);
                    context.transaction.put(&key, &pipe)?;
                    status(format!("altered pipe {}", pipe.name))
                }
            }
        })
    }
}

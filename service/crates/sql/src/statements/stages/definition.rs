//! CREATE STAGE and CREATE FILE FORMAT.

use snapflight_core::{Error, Result};

use crate::catalog::file_format::FileFormat;
use crate::catalog::lookup::full_name;
use crate::catalog::stage::Stage;
use crate::catalog::storage_integration::StorageIntegration;
use crate::statements::change::{Change, Report};
use crate::statements::context::StatementContext;
use crate::statements::objects::CreateClause;
use crate::syntax::options::Options;
use crate::syntax::parser::TokenParser;

pub struct CreateStage {
    clause: CreateClause,
    options: Options,
}

impl CreateStage {
    pub fn parse(parser: &mut TokenParser<'_>, clause: CreateClause) -> Result<Self> {
        let options = Options::parse_any(parser)?;
        if options.contains("CREDENTIALS") {
            return Err(Error::invalid("a stage is read with the server's own credentials; remove CREDENTIALS"));
        }
        options.check_known(&["URL", "FILE_FORMAT", "STORAGE_INTEGRATION", "DIRECTORY", "COMMENT"])?;
        Ok(Self { clause, options })
    }
}

impl Change for CreateStage {
    fn apply<'a>(&'a self, context: &'a mut StatementContext<'_>) -> Report<'a> {
        Box::pin(async move {
            let session = context.session()?;
            let Some(url) = self.options.text("URL")? else {
                return Err(Error::invalid("give the stage a URL under stage_locations"));
            };
            // A URL that the server does not allow is refused now, and not at its first use.
            context.stages().location(&session, url, "")?;
            // A stage may name an integration that only Snowflake has.
            if let Some(name) = self.options.text("STORAGE_INTEGRATION")?
                && let Some(integration) = context.transaction.get::<StorageIntegration>(&name.to_lowercase())?
            {
                integration.check_allows(url)?;
            }
            let stage = Stage {
                name: full_name(&session, &self.clause.name),
                url: url.to_owned(),
                format: FileFormat::from_option(&session, &self.options)?.unwrap_or_default(),
                created: context.now,
                comment: self.options.comment()?,
            };
            self.clause.store(context, &stage)
        })
    }
}

pub struct CreateFileFormat {
    clause: CreateClause,
    format: FileFormat,
}

impl CreateFileFormat {
    pub fn parse(parser: &mut TokenParser<'_>, clause: CreateClause) -> Result<Self> {
        Ok(Self { clause, format: FileFormat::new(Options::parse_any(parser)?)? })
    }
}

impl Change for CreateFileFormat {
    fn apply<'a>(&'a self, context: &'a mut StatementContext<'_>) -> Report<'a> {
        Box::pin(async move { self.clause.store(context, &self.format) })
    }
}

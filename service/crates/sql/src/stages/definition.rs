//! Stages: a name for a folder, with the format of its files.

use arrow::array::RecordBatch;
use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use snapflight_core::{Error, Instant, Result, TableName};
use snapflight_engine::managed::{Document, Location};
use snapflight_engine::read::{Session, listing, numbers, texts, timestamps};

use super::format;
use crate::cursor::Cursor;
use crate::listing::naming;
use crate::objects::{Creation, Name};
use crate::options::Options;
use crate::work::{Change, Work};

#[derive(Clone, Serialize, Deserialize)]
pub struct Stage {
    name: TableName,
    url: String,
    pub format: Options,
    created: Instant,
    comment: Option<String>,
}

impl Document for Stage {
    const KIND: &'static str = "stage";
}

impl Stage {
    /// From what follows the `@` of `@stage/path`.
    pub fn open(session: &Session, path: &str) -> Result<(Self, Location)> {
        let (name, prefix) = path.split_once('/').unwrap_or((path, ""));
        let stage: Self = Name::spelled(name).find(session)?;
        session.location(&stage.url, prefix).map(|location| (stage, location))
    }
}

struct Create(Creation, Options);

pub fn create_stage(cursor: &mut Cursor<'_>, creation: Creation) -> Result<Box<dyn Change>> {
    let mut options = Options::default();
    options.read(cursor)?;
    if options.0.contains_key("CREDENTIALS") {
        return Err(Error::invalid("a stage is read with the server's own credentials; remove CREDENTIALS"));
    }
    options.check("URL FILE_FORMAT STORAGE_INTEGRATION COMMENT")?;
    Ok(Box::new(Create(creation, options)))
}

#[async_trait]
impl Change for Create {
    async fn apply(&self, work: &mut Work<'_>) -> Result<RecordBatch> {
        let (Self(creation, options), session) = (self, work.session()?);
        let url = options.text("URL")?.ok_or_else(|| Error::invalid("give the stage a URL under stage_locations"))?;
        session.location(url, "")?;
        let (name, format) = (creation.name.full(&session), format::given(&session, options)?.unwrap_or_default());
        creation
            .store(work, &Stage { name, url: url.to_owned(), format, created: work.now, comment: options.comment()? })
    }
}

pub async fn files(session: &Session, path: &str) -> Result<RecordBatch> {
    let files = Stage::open(session, path)?.1.files().await?;
    listing([
        ("name", texts(files.iter().map(|file| Some(file.path.clone())))),
        ("size", numbers(files.iter().map(|file| file.bytes))),
    ])
}

pub fn listed_stages(stages: &[Stage]) -> Result<RecordBatch> {
    let [name, database] = naming(stages.iter().map(|stage| &stage.name));
    listing([
        ("name", name),
        ("database_name", database),
        ("url", texts(stages.iter().map(|stage| Some(stage.url.clone())))),
        ("created_on", timestamps(stages.iter().map(|stage| Some(stage.created)))),
        ("comment", texts(stages.iter().map(|stage| stage.comment.clone()))),
    ])
}

//! SHOW, DESCRIBE and LIST.

use arrow::array::{ArrayRef, RecordBatch, Scalar, StringArray};
use arrow::compute::kernels::comparison::ilike;
use arrow::compute::{and, filter_record_batch};
use snapflight_core::{Result, TableName};
use snapflight_engine::managed::Stream;
use snapflight_engine::read::{Answer, Receipt, Session, texts};
use snapflight_engine::request::Request;

use crate::cursor::Cursor;
use crate::objects::Name;
use crate::stages::{self, Pipe, Stage};
use crate::streams;
use crate::tasks::{self, Task};
use crate::views::{self, View};

#[derive(Clone, Copy)]
pub enum Kind {
    Stream,
    Task,
    View,
    Stage,
    Pipe,
}

const KINDS: [(&str, Kind); 5] = [
    ("stream", Kind::Stream),
    ("task", Kind::Task),
    ("view", Kind::View),
    ("stage", Kind::Stage),
    ("pipe", Kind::Pipe),
];

pub enum Listing {
    Tables,
    Columns(Name),
    /// With patterns for the name and the database.
    All(Kind, [Option<String>; 2]),
    One(Kind, Name),
    Files(String),
}

/// The columns that every listing starts with.
pub fn naming<'a>(names: impl Iterator<Item = &'a TableName> + Clone) -> [ArrayRef; 2] {
    [texts(names.clone().map(|name| Some(name.table.clone()))), texts(names.map(|name| Some(name.database.clone())))]
}

impl Listing {
    pub fn parse(cursor: &mut Cursor<'_>) -> Result<Option<Self>> {
        if cursor.takes_any(&["list", "ls"]) {
            return Ok(Some(Self::Files(cursor.stage_path()?)));
        }
        if let Some((_, kind)) = KINDS.into_iter().find(|(word, _)| cursor.takes(&format!("show {word}s"))) {
            let name = cursor.takes("like").then(|| cursor.string()).transpose()?;
            let database = cursor.takes_any(&["in schema", "in database", "in"]).then(|| cursor.name()).transpose()?;
            let literally = |name: Name| name.to_string().replace('\\', r"\\").replace('_', r"\_").replace('%', r"\%");
            return Ok(Some(Self::All(kind, [name, database.map(literally)])));
        }
        let has_name = matches!(cursor.peek(2), datafusion::sql::sqlparser::tokenizer::Token::Word(_));
        let mut describes =
            |word: &str| has_name && cursor.takes_any(&[&format!("describe {word}"), &format!("desc {word}")]);
        if describes("table") {
            return Ok(Some(Self::Columns(cursor.name()?)));
        }
        let kind = KINDS.into_iter().find(|(word, _)| describes(word));
        kind.map(|(_, kind)| Ok(Self::One(kind, cursor.name()?))).transpose()
    }

    pub async fn answer(&self, session: &Session) -> Result<Answer> {
        if !matches!(self, Self::Tables | Self::Columns(_)) {
            session.scope().require_admin("see streams, tasks, views, stages or pipes")?;
        }
        let rows = match self {
            Self::Tables => return session.answer(&Request { tables: Some(true), ..Request::default() }).await,
            Self::Columns(name) => {
                return session.answer(&Request { describe: Some(name.to_string()), ..Request::default() }).await;
            }
            Self::Files(path) => stages::files(session, path).await?,
            Self::One(kind, name) => rows(session, *kind, Some(name))?,
            Self::All(kind, patterns) => {
                let all = rows(session, *kind, None)?;
                let matching = |index: usize| {
                    let pattern = StringArray::from(vec![patterns[index].as_deref().unwrap_or("%")]);
                    ilike(all.column(index), &Scalar::new(pattern))
                };
                filter_record_batch(&all, &and(&matching(0)?, &matching(1)?)?)?
            }
        };
        Ok(Answer::of_batch(rows, Receipt::new(session)))
    }
}

fn rows(session: &Session, kind: Kind, only: Option<&Name>) -> Result<RecordBatch> {
    fn chosen<T: snapflight_engine::managed::Document>(session: &Session, only: Option<&Name>) -> Result<Vec<T>> {
        only.map_or_else(|| session.objects(""), |name| name.find(session).map(|found| vec![found]))
    }
    match kind {
        Kind::Stream => streams::listed(session, &chosen::<Stream>(session, only)?),
        Kind::Task => tasks::listed(&chosen::<Task>(session, only)?),
        Kind::View => views::listed(&chosen::<View>(session, only)?),
        Kind::Stage => stages::listed_stages(&chosen::<Stage>(session, only)?),
        Kind::Pipe => stages::listed_pipes(&chosen::<Pipe>(session, only)?),
    }
}

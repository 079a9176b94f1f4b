//! CREATE and SHOW STREAM.

use std::sync::Arc;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use datafusion::sql::sqlparser::ast::Expr;
use datafusion::sql::sqlparser::parser::Parser;
use snapflight_core::{Error, Result};
use snapflight_engine::managed::{Document, Stream, StreamMode};
use snapflight_engine::read::{Offset, Session, Table, flags, listing, texts, timestamps};

use super::reading::reader_id;
use crate::cursor::Cursor;
use crate::listing::naming;
use crate::objects::{Creation, Name};
use crate::options::Options;
use crate::resolver::Resolver;
use crate::travel::clause;
use crate::views::View;
use crate::work::{Change, Work};

struct Create {
    creation: Creation,
    is_on_view: bool,
    on: Name,
    /// The AT or BEFORE clause.
    start: Option<Expr>,
    options: Options,
}

pub fn create(cursor: &mut Cursor<'_>, creation: Creation) -> Result<Box<dyn Change>> {
    cursor.takes("copy grants");
    cursor.expect("on")?;
    let is_on_view = cursor.takes("view");
    if !is_on_view && !cursor.takes_any(&["table", "external table"]) {
        return cursor.expected("TABLE or VIEW");
    }
    let on = cursor.name()?;
    let has_start = cursor.sees("at") || cursor.sees("before");
    let start = has_start.then(|| cursor.parsed(Parser::parse_expr)).transpose()?.map(|(start, _)| start);
    let options = Options::parse(cursor, "APPEND_ONLY INSERT_ONLY SHOW_INITIAL_ROWS COMMENT")?;
    Ok(Box::new(Create { creation, is_on_view, on, start, options }))
}

impl Create {
    fn mode(&self) -> Result<StreamMode> {
        match (self.options.is_on("APPEND_ONLY")?, self.options.is_on("INSERT_ONLY")?) {
            (true, true) => Err(Error::invalid("a stream is APPEND_ONLY or INSERT_ONLY, not both")),
            (true, false) => Ok(StreamMode::AppendOnly),
            (false, true) => Ok(StreamMode::InsertOnly),
            (false, false) => Ok(StreamMode::Standard),
        }
    }

    async fn offset(&self, resolver: &Resolver<'_>, table: &Table) -> Result<Offset> {
        let session = &resolver.session;
        let present = session.offset(table);
        let Some(start) = &self.start else { return Ok(present) };
        if let (_, kind, value) = clause(start)?
            && kind == "stream"
        {
            let other: Stream = Name::spelled(&resolver.text(value)?.unwrap_or_default()).find(session)?;
            session.check_fresh(&other)?;
            let own = other.offsets.into_iter().find(|offset| offset.is_of(table));
            return own.ok_or_else(|| Error::invalid(format!("stream {} does not follow {}", other.name, table.label)));
        }
        match resolver.moment(start).await? {
            Some(moment) if moment.at > resolver.now => Err(Error::invalid(format!("{} has not come yet", moment.at))),
            // No write to a managed table can arrive late.
            Some(moment) if table.managed_definition().is_none() || moment.at <= present.bound.at => {
                Ok(Offset { bound: moment, ..present })
            }
            _ => Ok(present),
        }
    }
}

#[async_trait]
impl Change for Create {
    async fn apply(&self, work: &mut Work<'_>) -> Result<RecordBatch> {
        self.creation.check_readable_name(work, Stream::KIND)?;
        let mut resolver = work.resolver()?;
        let session = resolver.session.clone();
        let (on, view, tables): (_, _, Vec<Arc<Table>>) = if self.is_on_view {
            let view: View = self.on.find(&session)?;
            (view.name.to_string(), Some(view.created), resolver.followed_tables(&view).await?)
        } else {
            let table = session.table(&self.on.to_string())?;
            (table.label.clone(), None, vec![table])
        };
        let mut offsets = Vec::new();
        for table in &tables {
            offsets.push(self.offset(&resolver, table).await?);
        }
        let stream = Stream {
            name: self.creation.name.full(&session),
            on,
            view,
            mode: self.mode()?,
            offsets,
            shows_initial_rows: self.options.is_on("SHOW_INITIAL_ROWS")?,
            moved_by: (reader_id(), 0),
            created: work.now,
            consumed: work.now,
            comment: self.options.comment()?,
        };
        // A stream that could not be read is refused now, and not at its first use.
        resolver.consume(stream.clone()).await?;
        self.creation.store(work, &stream)
    }
}

pub fn listed(session: &Session, streams: &[Stream]) -> Result<RecordBatch> {
    let mode = |stream: &Stream| match stream.mode {
        StreamMode::Standard => "DEFAULT",
        StreamMode::AppendOnly => "APPEND_ONLY",
        StreamMode::InsertOnly => "INSERT_ONLY",
    };
    let kind = |stream: &Stream| if stream.view.is_some() { "View" } else { "Table" };
    let problems: Vec<_> = streams.iter().map(|stream| super::reading::advanced(session, stream).err()).collect();
    let stale_after = streams.iter().map(|stream| session.stale_after(stream)).collect::<Result<Vec<_>>>()?;
    let [name, database] = naming(streams.iter().map(|stream| &stream.name));
    listing([
        ("name", name),
        ("database_name", database),
        ("table_name", texts(streams.iter().map(|stream| Some(stream.on.clone())))),
        ("source_type", texts(streams.iter().map(|stream| Some(kind(stream).to_owned())))),
        ("mode", texts(streams.iter().map(|stream| Some(mode(stream).to_owned())))),
        ("offset", timestamps(streams.iter().map(|stream| Some(stream.instant())))),
        ("stale", flags(problems.iter().map(Option::is_some))),
        ("stale_after", timestamps(stale_after)),
        ("invalid_reason", texts(problems.into_iter().map(|problem| Some(problem?.message)))),
        ("created_on", timestamps(streams.iter().map(|stream| Some(stream.created)))),
        ("comment", texts(streams.iter().map(|stream| stream.comment.clone()))),
    ])
}

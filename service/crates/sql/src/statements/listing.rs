//! SHOW, DESCRIBE and LIST.

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, Scalar, StringArray};
use arrow::compute::kernels::comparison::ilike;
use arrow::compute::{and, filter_record_batch};
use datafusion::sql::sqlparser::tokenizer::Token;
use futures::future::BoxFuture;
use snapflight_core::Result;
use snapflight_engine::Engine;
use snapflight_engine::managed::Document;
use snapflight_engine::read::system_tables::DeclaredTable;
use snapflight_engine::read::{Answer, Receipt, Session, system_tables};
use snapflight_engine::request::DescribeRequest;
use strum::{Display, VariantArray};

use super::{listing_columns, listing_rows};
use crate::catalog::lookup::require;
use crate::catalog::stage::StagePath;
use crate::syntax::name::Name;
use crate::syntax::parser::TokenParser;

#[derive(Clone, Copy, Display, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum ObjectKind {
    Stream,
    Task,
    View,
    Stage,
    Pipe,
}

pub enum Listing {
    /// SHOW TABLES.
    Tables,
    /// DESCRIBE of a table.
    Columns(Name),
    /// SHOW [FULL] COLUMNS, with a pattern as for ILIKE.
    MySqlColumns { table: Name, is_full: bool, name_pattern: Option<String> },
    /// SHOW CREATE TABLE.
    Definition(Name),
    /// SHOW of another kind of object, with patterns as for ILIKE.
    Objects { kind: ObjectKind, name_pattern: Option<String>, database_pattern: Option<String> },
    /// DESCRIBE of another kind of object.
    Object { kind: ObjectKind, name: Name },
    /// LIST, with what follows the `@`.
    Files { stage_path: String },
}

impl Listing {
    /// Reads a listing if one comes next. SHOW TABLES and a DESCRIBE that names no kind are left to sqlparser.
    pub fn parse(parser: &mut TokenParser<'_>) -> Result<Option<Self>> {
        if parser.consume_any(&["list", "ls"]) {
            return Ok(Some(Self::Files { stage_path: parser.stage_path()? }));
        }
        if parser.is_at("show") {
            return Self::parse_show(parser);
        }
        // With no name after it, a word such as "task" is the name of a table.
        let has_kind_and_name = matches!(parser.peek(2), Token::Word(_));
        if (parser.is_at("describe") || parser.is_at("desc")) && has_kind_and_name {
            return Self::parse_describe(parser);
        }
        Ok(None)
    }

    fn parse_show(parser: &mut TokenParser<'_>) -> Result<Option<Self>> {
        if parser.consume("show create table") {
            return Ok(Some(Self::Definition(parser.name()?)));
        }
        let is_full = parser.consume_any(&["show full columns", "show full fields"]);
        if is_full || parser.consume_any(&["show columns", "show fields"]) {
            return Self::parse_show_columns(parser, is_full).map(Some);
        }
        let Some(&kind) = ObjectKind::VARIANTS.iter().find(|kind| parser.consume(&format!("show {kind}s"))) else {
            return Ok(None);
        };
        let name_pattern = parser.optional("like", TokenParser::string)?;
        let has_database = parser.consume_any(&["in schema", "in database", "in"]);
        let database_pattern = if has_database { Some(escape_pattern(&parser.name()?.to_string())) } else { None };
        Ok(Some(Self::Objects { kind, name_pattern, database_pattern }))
    }

    /// Reads `FROM table [FROM database] [LIKE pattern]`.
    fn parse_show_columns(parser: &mut TokenParser<'_>, is_full: bool) -> Result<Self> {
        if !parser.consume_any(&["from", "in table", "in"]) {
            return parser.expected("FROM");
        }
        let mut table = parser.name()?;
        if parser.consume_any(&["from", "in"]) {
            table = Name::new([parser.name()?.parts(), &[table.last_part().to_owned()]].concat());
        }
        Ok(Self::MySqlColumns { table, is_full, name_pattern: parser.optional("like", TokenParser::string)? })
    }

    fn parse_describe(parser: &mut TokenParser<'_>) -> Result<Option<Self>> {
        if parser.consume_any(&["describe table", "desc table"]) {
            return Ok(Some(Self::Columns(parser.name()?)));
        }
        for &kind in ObjectKind::VARIANTS {
            if parser.consume_any(&[&format!("describe {kind}"), &format!("desc {kind}")]) {
                return Ok(Some(Self::Object { kind, name: parser.name()? }));
            }
        }
        Ok(None)
    }

    pub fn answer<'a>(&'a self, engine: &'a Engine, session: &'a Session) -> BoxFuture<'a, Result<Answer>> {
        Box::pin(async move {
            if matches!(self, Self::Objects { .. } | Self::Object { .. } | Self::Files { .. }) {
                session.scope().require_admin("see streams, tasks, views, stages or pipes")?;
            }
            let rows = match self {
                Self::Tables => system_tables::tables(session)?,
                Self::Columns(name) => {
                    system_tables::describe(session, &DescribeRequest { table: name.to_string(), at: None }).await?
                }
                Self::MySqlColumns { table, is_full, name_pattern } => {
                    let declared = DeclaredTable::of(session, &session.table(&table.to_string())?, None).await?;
                    let all = listing_columns::columns(&declared, *is_full)?;
                    filter_record_batch(&all, &matches(all.column(0), name_pattern.as_deref())?)?
                }
                Self::Definition(name) => {
                    let table = session.table(&name.to_string())?;
                    listing_columns::create_table(&table.name.table, &DeclaredTable::of(session, &table, None).await?)?
                }
                Self::Files { stage_path } => listing_rows::files(
                    &StagePath::open(engine.stages(), session, stage_path)?.location.files().await?,
                )?,
                Self::Object { kind, name } => object_rows(session, *kind, Some(name))?,
                Self::Objects { kind, name_pattern, database_pattern } => {
                    let all = object_rows(session, *kind, None)?;
                    let names_match = matches(all.column(listing_rows::NAME_COLUMN), name_pattern.as_deref())?;
                    let databases_match =
                        matches(all.column(listing_rows::DATABASE_COLUMN), database_pattern.as_deref())?;
                    filter_record_batch(&all, &and(&names_match, &databases_match)?)?
                }
            };
            Ok(Answer::of_batch(rows, Receipt::new(session)))
        })
    }
}

/// The pattern that matches a text, and no other.
fn escape_pattern(text: &str) -> String {
    text.replace('\\', r"\\").replace('_', r"\_").replace('%', r"\%")
}

/// Which texts match a pattern. With none, all do.
fn matches(texts: &ArrayRef, pattern: Option<&str>) -> Result<BooleanArray> {
    Ok(ilike(texts, &Scalar::new(StringArray::from(vec![pattern.unwrap_or("%")])))?)
}

/// The rows of all objects of a kind, or of the one named `only`.
fn object_rows(session: &Session, kind: ObjectKind, only: Option<&Name>) -> Result<RecordBatch> {
    match kind {
        ObjectKind::Stream => listing_rows::streams(session, &objects(session, only)?),
        ObjectKind::Task => listing_rows::tasks(&objects(session, only)?),
        ObjectKind::View => listing_rows::views(&objects(session, only)?),
        ObjectKind::Stage => listing_rows::stages(&objects(session, only)?),
        ObjectKind::Pipe => listing_rows::pipes(&objects(session, only)?),
    }
}

fn objects<T: Document>(session: &Session, only: Option<&Name>) -> Result<Vec<T>> {
    match only {
        Some(name) => Ok(vec![require(session, name)?]),
        None => session.documents().list(""),
    }
}

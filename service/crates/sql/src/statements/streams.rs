//! CREATE STREAM.

use datafusion::sql::sqlparser::ast::Expr;
use datafusion::sql::sqlparser::parser::Parser;
use snapflight_core::{Error, Result};
use snapflight_engine::managed::{Document, Stream, StreamMode};
use snapflight_engine::read::{Offset, Table};

use super::change::{Change, Report};
use super::context::StatementContext;
use super::objects::CreateClause;
use crate::catalog::lookup::{full_name, require};
use crate::catalog::stream::new_reader;
use crate::catalog::view::View;
use crate::query::constants;
use crate::query::resolver::Resolver;
use crate::query::scope::QueryScope;
use crate::query::time_travel::read_bound;
use crate::syntax::name::Name;
use crate::syntax::options::Options;
use crate::syntax::parser::TokenParser;
use crate::syntax::table_references::Clause;

/// What a stream follows.
enum StreamSource {
    Table(Name),
    View(Name),
}

pub struct CreateStream {
    clause: CreateClause,
    source: StreamSource,
    /// The AT or BEFORE clause.
    start: Option<Expr>,
    options: Options,
}

impl CreateStream {
    pub fn parse(parser: &mut TokenParser<'_>, clause: CreateClause) -> Result<Self> {
        parser.consume("copy grants");
        parser.expect("on")?;
        let source = if parser.consume("view") {
            StreamSource::View(parser.name()?)
        } else if parser.consume_any(&["table", "external table"]) {
            StreamSource::Table(parser.name()?)
        } else {
            return parser.expected("TABLE or VIEW");
        };
        let has_start = parser.is_at("at") || parser.is_at("before");
        let start = if has_start { Some(parser.parse_with(Parser::parse_expr)?.value) } else { None };
        let options = Options::parse(parser, &["APPEND_ONLY", "INSERT_ONLY", "SHOW_INITIAL_ROWS", "COMMENT"])?;
        Ok(Self { clause, source, start, options })
    }

    fn mode(&self) -> Result<StreamMode> {
        match (self.options.is_on("APPEND_ONLY")?, self.options.is_on("INSERT_ONLY")?) {
            (true, true) => Err(Error::invalid("a stream is APPEND_ONLY or INSERT_ONLY, not both")),
            (true, false) => Ok(StreamMode::AppendOnly),
            (false, true) => Ok(StreamMode::InsertOnly),
            (false, false) => Ok(StreamMode::Standard),
        }
    }

    async fn define(&self, scope: &QueryScope<'_>) -> Result<Stream> {
        let (on, view_created, tables) = match &self.source {
            StreamSource::View(name) => {
                let view: View = require(&scope.session, name)?;
                let tables = Resolver::new(scope.clone()).tables_to_follow(&view).await?;
                (view.name.to_string(), Some(view.created), tables)
            }
            StreamSource::Table(name) => {
                let table = scope.session.table(&name.to_string())?;
                (table.label.clone(), None, vec![table])
            }
        };
        let mut offsets = Vec::new();
        for table in &tables {
            offsets.push(self.first_offset(scope, table).await?);
        }
        Ok(Stream {
            name: full_name(&scope.session, &self.clause.name),
            on,
            view: view_created,
            mode: self.mode()?,
            offsets,
            shows_initial_rows: self.options.is_on("SHOW_INITIAL_ROWS")?,
            moved_by: new_reader(),
            created: scope.now,
            consumed: scope.now,
            comment: self.options.comment()?,
        })
    }

    /// Where the stream starts in one of its tables.
    async fn first_offset(&self, scope: &QueryScope<'_>, table: &Table) -> Result<Offset> {
        let present = Offset::latest(table);
        let Some(start) = &self.start else { return Ok(present) };
        let clause = Clause::parse(start)?;
        if clause.kind == "stream" {
            return offset_of_other_stream(scope, clause.value, table);
        }
        let Some(bound) = read_bound(scope, start).await? else { return Ok(present) };
        if bound.at > scope.now {
            return Err(Error::invalid(format!("{} has not come yet", bound.at)));
        }
        // No write to a managed table can arrive late, so nothing lies between its present and a later bound.
        let is_managed = table.managed_definition().is_some();
        if is_managed && bound.at > present.bound.at {
            return Ok(present);
        }
        Ok(Offset { bound, ..present })
    }
}

impl Change for CreateStream {
    fn apply<'a>(&'a self, context: &'a mut StatementContext<'_>) -> Report<'a> {
        Box::pin(async move {
            self.clause.check_no_other_kind_has_name(context, Stream::KIND)?;
            let scope = context.query_scope()?;
            let stream = self.define(&scope).await?;
            // A stream that cannot be read is refused now, and not at its first use.
            Resolver::new(scope).read_stream(&stream).await?;
            self.clause.store(context, &stream)
        })
    }
}

/// The offset in a table of the stream that `AT(STREAM => name)` names.
fn offset_of_other_stream(scope: &QueryScope<'_>, name: &Expr, table: &Table) -> Result<Offset> {
    let name = Name::from_text(&constants::text(scope, name)?.unwrap_or_default());
    let other: Stream = require(&scope.session, &name)?;
    other.check_fresh(&scope.session)?;
    let offset = other.offsets.into_iter().find(|offset| offset.is_of(table));
    offset.ok_or_else(|| Error::invalid(format!("stream {} does not follow {}", other.name, table.label)))
}

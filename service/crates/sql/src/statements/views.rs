//! CREATE VIEW.

use snapflight_core::Result;
use snapflight_engine::managed::Document;
use snapflight_engine::read::When;

use super::change::{Change, Report};
use super::context::StatementContext;
use super::objects::CreateClause;
use crate::catalog::view::View;
use crate::query::resolver::Resolver;
use crate::syntax::options::Options;
use crate::syntax::parser::TokenParser;

pub struct CreateView {
    clause: CreateClause,
    columns: Option<Vec<String>>,
    options: Options,
    query: String,
}

impl CreateView {
    pub fn parse(parser: &mut TokenParser<'_>, clause: CreateClause) -> Result<Self> {
        let columns = parser.column_list()?;
        let options = Options::parse(parser, &["COMMENT", "CHANGE_TRACKING"])?;
        parser.expect("as")?;
        Ok(Self { clause, columns, options, query: parser.with_text(TokenParser::query)?.text })
    }
}

impl Change for CreateView {
    fn apply<'a>(&'a self, context: &'a mut StatementContext<'_>) -> Report<'a> {
        Box::pin(async move {
            self.clause.check_no_other_kind_has_name(context, View::KIND)?;
            let view = View {
                name: self.clause.full_name(context)?,
                database: context.database.clone(),
                columns: self.columns.clone(),
                query: self.query.clone(),
                created: context.now,
                comment: self.options.comment()?,
            };
            // A view that cannot be planned is refused now, and not at its first use.
            Resolver::new(context.query_scope()?).plan_view(&view, When::Now).await?;
            self.clause.store(context, &view)
        })
    }
}

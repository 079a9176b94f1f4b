//! Views: a query under a name, planned anew within each query that reads it.

use arrow::array::RecordBatch;
use async_trait::async_trait;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::sqlparser::ast::Statement;
use serde::{Deserialize, Serialize};
use snapflight_core::{Error, Instant, Result, TableName};
use snapflight_engine::managed::Document;
use snapflight_engine::read::{When, listing, texts, timestamps};

use crate::cursor::{Cursor, Snippet};
use crate::errors::from_datafusion;
use crate::listing::naming;
use crate::objects::Creation;
use crate::options::Options;
use crate::resolver::Resolver;
use crate::work::{Change, Work};

const DEEPEST: usize = 16;

#[derive(Clone, Serialize, Deserialize)]
pub struct View {
    pub name: TableName,
    /// For the bare names in its query.
    pub database: Option<String>,
    columns: Option<Vec<String>>,
    query: String,
    pub created: Instant,
    comment: Option<String>,
}

impl Document for View {
    const KIND: &'static str = "view";
}

impl View {
    pub fn statement(&self) -> Result<Statement> {
        Snippet::stored(&self.query)?.query()
    }
}

struct Create {
    creation: Creation,
    columns: Option<Vec<String>>,
    options: Options,
    query: String,
}

pub fn create(cursor: &mut Cursor<'_>, creation: Creation) -> Result<Box<dyn Change>> {
    let (columns, options) = (cursor.columns()?, Options::parse(cursor, "COMMENT CHANGE_TRACKING")?);
    cursor.expect("as")?;
    Ok(Box::new(Create { creation, columns, options, query: cursor.with_text(Cursor::query)?.1 }))
}

#[async_trait]
impl Change for Create {
    async fn apply(&self, work: &mut Work<'_>) -> Result<RecordBatch> {
        self.creation.check_readable_name(work, View::KIND)?;
        let view = View {
            name: self.creation.name.full(&work.session()?),
            database: work.database.clone(),
            columns: self.columns.clone(),
            query: self.query.clone(),
            created: work.now,
            comment: self.options.comment()?,
        };
        work.resolver()?.view(&view, When::Now).await?;
        self.creation.store(work, &view)
    }
}

impl Resolver<'_> {
    /// A view's rows, with its tables standing at `when`.
    pub async fn view(&mut self, view: &View, when: When) -> Result<LogicalPlan> {
        if self.depth >= DEEPEST {
            return Err(Error::invalid(format!("view {} is part of a cycle, or lies over {DEEPEST} deep", view.name)));
        }
        let mut statement = view.statement()?;
        if let Statement::Query(query) = &mut statement {
            self.spellings.name_outputs(query);
        }
        let inner = self.session.in_database(view.database.as_deref());
        let outer = (std::mem::replace(&mut self.session, inner), std::mem::replace(&mut self.plain, when));
        self.depth += 1;
        let plan = self.plan(statement).await;
        ((self.session, self.plain), self.depth) = (outer, self.depth - 1);
        let plan = plan?;
        let own = plan.schema().columns();
        let names = view.columns.clone().unwrap_or_else(|| own.iter().map(|column| column.name.clone()).collect());
        if names.len() != own.len() {
            return Err(Error::invalid(format!(
                "view {} names {} columns, and its query has {}",
                view.name,
                names.len(),
                own.len()
            )));
        }
        let named =
            own.into_iter().zip(&names).map(|(column, name)| Expr::Column(column).alias(self.spellings.note(name)));
        LogicalPlanBuilder::from(plan)
            .project(named.collect::<Vec<_>>())
            .and_then(LogicalPlanBuilder::build)
            .map_err(from_datafusion)
    }
}

pub fn listed(views: &[View]) -> Result<RecordBatch> {
    let [name, database] = naming(views.iter().map(|view| &view.name));
    listing([
        ("name", name),
        ("database_name", database),
        ("text", texts(views.iter().map(|view| Some(view.query.clone())))),
        ("created_on", timestamps(views.iter().map(|view| Some(view.created)))),
        ("comment", texts(views.iter().map(|view| view.comment.clone()))),
    ])
}

//! CREATE and DROP TABLE.

use arrow::datatypes::Fields;
use datafusion::sql::sqlparser::parser::Parser;
use snapflight_core::name::same_name;
use snapflight_core::{Error, Result, TableName};
use snapflight_engine::managed::{MANAGED_SOURCE, ROW_NUMBER, Retention, StatementReads};

use super::columns::ColumnList;
use super::storage::{TableShape, define_table, remove_table};
use super::table_options::{TABLE_OPTIONS, change_retention};
use super::target::{TargetTable, find_managed_table};
use crate::catalog::lookup::{full_name, temporary_name};
use crate::statements::change::{Change, Report, status};
use crate::statements::context::StatementContext;
use crate::statements::objects::{CreateClause, ExistingName, TABLE_KIND};
use crate::syntax::name::Name;
use crate::syntax::options::{Options, OptionsChange};
use crate::syntax::parser::TokenParser;
use crate::syntax::snippet::Snippet;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lifetime {
    Permanent,
    /// The table is the session's alone, and ends with it.
    Temporary,
}

pub struct CreateTable {
    clause: CreateClause,
    lifetime: Lifetime,
    columns: ColumnList,
    /// The table of LIKE or CLONE, whose key and rules the new one gets.
    model: Option<Name>,
    options: OptionsChange,
    query: Option<Snippet>,
}

impl CreateTable {
    pub fn parse(parser: &mut TokenParser<'_>, clause: CreateClause, lifetime: Lifetime) -> Result<Self> {
        let mut model = None;
        let mut query = None;
        if parser.consume("like") {
            let name = parser.name()?;
            query = Some(select_all(&name).sql("limit 0"));
            model = Some(name);
        } else if parser.consume("clone") {
            let name = parser.name()?;
            let has_time = parser.is_at("at") || parser.is_at("before");
            let time = if has_time { parser.parse_with(Parser::parse_expr)?.tokens } else { Snippet::default() };
            query = Some(select_all(&name).append(&time));
            model = Some(name);
        }
        let columns = if model.is_none() { ColumnList::parse(parser)? } else { ColumnList::default() };
        // Clustering and grants are accepted, and have no effect.
        parser.consume("copy grants");
        parser.optional("cluster by", |parser| parser.list(TokenParser::expression))?;
        let options = OptionsChange { set: Options::parse(parser, TABLE_OPTIONS)?, unset: Vec::new() };
        parser.consume("copy grants");
        if model.is_none() {
            query = parser.optional("as", TokenParser::query)?;
        }
        Ok(Self { clause, lifetime, columns, model, options, query })
    }

    fn table_name(&self, context: &mut StatementContext<'_>) -> Result<TableName> {
        let session = context.session()?;
        match self.lifetime {
            Lifetime::Permanent => Ok(full_name(&session, &self.clause.name)),
            Lifetime::Temporary => {
                temporary_name(&session, &self.clause.name).ok_or_else(|| Error::internal("a session has no space"))
            }
        }
    }

    fn shape(&self, context: &mut StatementContext<'_>, query_fields: Option<&Fields>) -> Result<TableShape> {
        if let (Some(model), Some(fields)) = (&self.model, query_fields) {
            let table = context.session()?.table(&model.to_string())?;
            if table.managed_definition().is_some() {
                let shape = TableShape::of(&mut context.transaction, &table)?;
                // A clone of the past may have other columns than the table has now.
                if has_columns(&shape, fields) {
                    return Ok(shape);
                }
            }
        }
        Ok(TableShape { definition: self.columns.definition(query_fields)?, rules: self.columns.rules().clone() })
    }
}

impl Change for CreateTable {
    fn apply<'a>(&'a self, context: &'a mut StatementContext<'_>) -> Report<'a> {
        Box::pin(async move {
            self.clause.check_no_other_kind_has_name(context, TABLE_KIND)?;
            let name = self.table_name(context)?;
            let existing = context.session()?.managed_table(&name);
            if existing.is_some() && self.clause.keeps_existing(TABLE_KIND)? {
                return self.clause.report_kept();
            }
            // The query is resolved first, so that it can read the table that is being replaced.
            let rows = match &self.query {
                Some(query) => Some(context.query(query.to_query()?).await?),
                None => None,
            };
            let shape = self.shape(context, rows.as_ref().map(|rows| rows.answer.schema.fields()))?;

            let transaction = &mut context.transaction;
            if let Some(existing) = existing {
                remove_table(transaction, &existing)?;
            }
            define_table(transaction, &name, shape)?;
            change_retention(transaction, &Retention::name(MANAGED_SOURCE, &name), &self.options)?;

            let mut target = TargetTable::open_exactly(context, &name).await?;
            if let Some(rows) = rows {
                target.insert_all(None, rows).await?;
            }
            let inserted = target.finish(&mut context.transaction, StatementReads::OnlyOtherTables).await?.inserted;
            status(format!("created table {} with {inserted} rows", self.clause.name))
        })
    }

    fn needs_temporary_space(&self) -> bool {
        self.lifetime == Lifetime::Temporary
    }
}

pub struct DropTable(ExistingName);

impl DropTable {
    pub fn parse(parser: &mut TokenParser<'_>) -> Result<Self> {
        let name = ExistingName::parse(parser)?;
        // No table depends on another, so these change nothing.
        parser.consume_any(&["cascade", "restrict"]);
        Ok(Self(name))
    }
}

impl Change for DropTable {
    fn apply<'a>(&'a self, context: &'a mut StatementContext<'_>) -> Report<'a> {
        Box::pin(async move {
            let Self(existing) = self;
            let lookup = find_managed_table(&context.session()?, &existing.name);
            let Some(table) = existing.allow_missing(lookup)? else { return existing.report_missing() };
            remove_table(&mut context.transaction, &table)?;
            status(format!("dropped table {}", existing.name))
        })
    }
}

/// The query for all rows of a table.
pub fn select_all(table: &Name) -> Snippet {
    let mut query = Snippet::of("select * from");
    for (index, part) in table.parts().iter().enumerate() {
        query = query.sql(if index == 0 { "" } else { "." }).name(part);
    }
    query
}

/// Whether a table's own columns are those of a query.
fn has_columns(shape: &TableShape, fields: &Fields) -> bool {
    let columns = shape.definition.columns.iter().filter(|column| column.name != ROW_NUMBER);
    columns.clone().count() == fields.len()
        && columns.zip(fields).all(|(column, field)| {
            same_name(&column.name, field.name()) && column.column_type.data_type() == *field.data_type()
        })
}

//! ALTER TABLE.

use std::sync::Arc;

use datafusion::sql::sqlparser::tokenizer::Token;
use snapflight_core::Result;
use snapflight_engine::managed::Retention;

use super::column_edits::{ColumnEdit, edit_columns};
use super::renaming::{rename, swap};
use super::table_options::{TABLE_OPTIONS, change_retention};
use super::target::find_managed_table;
use crate::statements::change::{Change, Report, status};
use crate::statements::context::StatementContext;
use crate::statements::objects::ExistingName;
use crate::syntax::name::Name;
use crate::syntax::options::OptionsChange;
use crate::syntax::parser::TokenParser;

enum TableEdit {
    /// Only this edit takes a source's table too.
    Options(OptionsChange),
    Columns(Vec<ColumnEdit>),
    RenameTo(Name),
    SwapWith(Name),
}

pub struct AlterTable {
    table: ExistingName,
    edit: TableEdit,
}

impl AlterTable {
    pub fn parse(parser: &mut TokenParser<'_>) -> Result<Self> {
        let table = ExistingName::parse(parser)?;
        let edit = if parser.is_at("set") || parser.is_at("unset") {
            TableEdit::Options(OptionsChange::parse(parser, TABLE_OPTIONS)?)
        } else if parser.consume("rename to") {
            TableEdit::RenameTo(parser.name()?)
        } else if parser.consume("swap with") {
            TableEdit::SwapWith(parser.name()?)
        } else if consume_clustering(parser)? {
            TableEdit::Options(OptionsChange::default())
        } else {
            TableEdit::Columns(ColumnEdit::parse_all(parser)?)
        };
        Ok(Self { table, edit })
    }
}

/// Clustering is accepted, and has no effect.
fn consume_clustering(parser: &mut TokenParser<'_>) -> Result<bool> {
    if parser.consume("cluster by") {
        parser.expect_token(&Token::LParen)?;
        parser.separated(&Token::Comma, TokenParser::expression)?;
        parser.expect_token(&Token::RParen)?;
        return Ok(true);
    }
    Ok(parser.consume_any(&["drop clustering key", "suspend recluster", "resume recluster"]))
}

impl Change for AlterTable {
    fn apply<'a>(&'a self, context: &'a mut StatementContext<'_>) -> Report<'a> {
        Box::pin(async move {
            let session = context.session()?;
            let lookup = match &self.edit {
                TableEdit::Options(_) => session.table(&self.table.name.to_string()),
                _ => find_managed_table(&session, &self.table.name),
            };
            let Some(table) = self.table.allow_missing(lookup)? else { return self.table.report_missing() };
            match &self.edit {
                TableEdit::Options(options) => {
                    let key = Retention::name(table.source_name(), &table.name);
                    change_retention(&mut context.transaction, &key, options)?;
                }
                TableEdit::Columns(edits) => {
                    edit_columns(context, &table, edits).await.map_err(|error| error.within(&table.label))?;
                }
                TableEdit::RenameTo(name) => rename(context, Arc::clone(&table), name).await?,
                TableEdit::SwapWith(name) => {
                    swap(context, Arc::clone(&table), find_managed_table(&session, name)?).await?;
                }
            }
            status(format!("altered table {}", table.label))
        })
    }
}

//! INSERT and TRUNCATE.

use snapflight_core::Result;
use snapflight_engine::managed::StatementReads;

use super::merge::Merge;
use super::target::{TargetTable, find_managed_table};
use crate::catalog::loaded_file::LoadedFile;
use crate::statements::change::{Change, Report, counts};
use crate::statements::context::StatementContext;
use crate::statements::objects::ExistingName;
use crate::syntax::letter_case::make_output_names_unique;
use crate::syntax::name::Name;
use crate::syntax::parser::TokenParser;
use crate::syntax::snippet::Snippet;

pub struct Insert {
    table: Name,
    overwrites: bool,
    columns: Option<Vec<String>>,
    query: Snippet,
}

impl Insert {
    pub fn parse(parser: &mut TokenParser<'_>) -> Result<Self> {
        let overwrites = parser.consume("overwrite");
        parser.expect("into")?;
        Ok(Self { overwrites, table: parser.name()?, columns: parser.column_list()?, query: parser.query()? })
    }
}

impl Change for Insert {
    fn apply<'a>(&'a self, context: &'a mut StatementContext<'_>) -> Report<'a> {
        Box::pin(async move {
            let mut query = self.query.to_query()?;
            make_output_names_unique(&mut query);
            // The query is resolved first, so that it can read the rows that are being overwritten.
            let rows = context.query(query).await?;
            if self.overwrites {
                Merge::delete_all(self.table.clone()).apply(context).await?;
            }
            let mut target = TargetTable::open(context, &self.table).await?;
            // With NOT IN and the like, what is inserted hangs on what the table holds.
            let reads_target = rows.answer.receipt.watermarks.contains_key(&target.layout().table.label);
            let reads = if reads_target { StatementReads::TargetTable } else { StatementReads::OnlyOtherTables };
            target.insert_all(self.columns.as_deref(), rows).await?;
            let written = target.finish(&mut context.transaction, reads).await?;
            counts(&[("number of rows inserted", written.inserted)])
        })
    }

    fn target(&self) -> Option<&Name> {
        Some(&self.table)
    }
}

/// Unlike DELETE, TRUNCATE also lets the table load the same files again.
pub struct Truncate {
    table: ExistingName,
}

impl Truncate {
    pub fn parse(parser: &mut TokenParser<'_>) -> Result<Self> {
        Ok(Self { table: ExistingName::parse(parser)? })
    }
}

impl Change for Truncate {
    fn apply<'a>(&'a self, context: &'a mut StatementContext<'_>) -> Report<'a> {
        Box::pin(async move {
            let lookup = find_managed_table(&context.session()?, &self.table.name);
            let Some(table) = self.table.allow_missing(lookup)? else { return self.table.report_missing() };
            LoadedFile::forget_all(&mut context.transaction, &table.name);
            Merge::delete_all(self.table.name.clone()).apply(context).await
        })
    }

    fn target(&self) -> Option<&Name> {
        Some(&self.table.name)
    }
}

//! CREATE, ALTER and DROP TABLE.

use snapflight_core::Result;
use snapflight_engine::managed::{MANAGED_SOURCE, Retention, StatementReads, Transaction};
use snapflight_engine::read::{ColumnLineage, Table};

use super::columns::ColumnList;
use super::target::{TargetTable, find_managed_table};
use crate::catalog::column_rules::ColumnRules;
use crate::catalog::loaded_file::LoadedFile;
use crate::catalog::lookup::{full_name, object_key};
use crate::statements::change::{Change, Report, status};
use crate::statements::context::StatementContext;
use crate::statements::objects::{CreateClause, ExistingName, TABLE_KIND};
use crate::syntax::options::{Options, OptionsChange};
use crate::syntax::parser::TokenParser;
use crate::syntax::snippet::Snippet;

const RETENTION_DAYS: &str = "DATA_RETENTION_TIME_IN_DAYS";
const EXTENSION_DAYS: &str = "MAX_DATA_EXTENSION_TIME_IN_DAYS";
const TABLE_OPTIONS: &[&str] = &[RETENTION_DAYS, EXTENSION_DAYS, "CHANGE_TRACKING", "COMMENT"];
const MAX_DAYS: u64 = 36_500;

pub struct CreateTable {
    clause: CreateClause,
    columns: ColumnList,
    options: OptionsChange,
    query: Option<Snippet>,
}

impl CreateTable {
    pub fn parse(parser: &mut TokenParser<'_>, clause: CreateClause) -> Result<Self> {
        let columns = ColumnList::parse(parser)?;
        // Clustering is accepted, and has no effect.
        parser.optional("cluster by", |parser| parser.list(TokenParser::expression))?;
        let options = OptionsChange { set: Options::parse(parser, TABLE_OPTIONS)?, unset: Vec::new() };
        Ok(Self { clause, columns, options, query: parser.optional("as", TokenParser::query)? })
    }
}

impl Change for CreateTable {
    fn apply<'a>(&'a self, context: &'a mut StatementContext<'_>) -> Report<'a> {
        Box::pin(async move {
            self.clause.check_no_other_kind_has_name(context, TABLE_KIND)?;
            let session = context.session()?;
            let name = full_name(&session, &self.clause.name);
            let existing = session.managed_table(&name);
            if existing.is_some() && self.clause.keeps_existing(TABLE_KIND)? {
                return self.clause.report_kept();
            }
            // The query is resolved first, so that it can read the table that is being replaced.
            let rows = match &self.query {
                Some(query) => Some(context.query(query.to_query()?).await?),
                None => None,
            };
            let definition = self.columns.definition(rows.as_ref().map(|rows| rows.answer.schema.fields()))?;

            let transaction = &mut context.transaction;
            if let Some(existing) = existing {
                remove_table(transaction, &existing)?;
            }
            transaction.define(&name, Some(definition))?;
            transaction.put(&object_key(&name), self.columns.rules())?;
            change_retention(transaction, &Retention::name(MANAGED_SOURCE, &name), &self.options)?;

            let mut target = TargetTable::open(context, &self.clause.name).await?;
            if let Some(rows) = rows {
                target.insert_all(None, rows).await?;
            }
            let inserted = target.finish(&mut context.transaction, StatementReads::OnlyOtherTables).await?.inserted;
            status(format!("created table {} with {inserted} rows", self.clause.name))
        })
    }
}

pub struct DropTable(ExistingName);

impl DropTable {
    pub fn parse(parser: &mut TokenParser<'_>) -> Result<Self> {
        ExistingName::parse(parser).map(Self)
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

/// ALTER TABLE changes only options, so it also takes a source's table.
pub struct AlterTable {
    table: ExistingName,
    options: OptionsChange,
}

impl AlterTable {
    pub fn parse(parser: &mut TokenParser<'_>) -> Result<Self> {
        Ok(Self { table: ExistingName::parse(parser)?, options: OptionsChange::parse(parser, TABLE_OPTIONS)? })
    }
}

impl Change for AlterTable {
    fn apply<'a>(&'a self, context: &'a mut StatementContext<'_>) -> Report<'a> {
        Box::pin(async move {
            let lookup = context.session()?.table(&self.table.name.to_string());
            let Some(table) = self.table.allow_missing(lookup)? else { return self.table.report_missing() };
            let key = Retention::name(table.source_name(), &table.name);
            change_retention(&mut context.transaction, &key, &self.options)?;
            status(format!("altered table {}", table.label))
        })
    }
}

/// Removes a managed table, with all that is stored about it but its lineage, which its past still needs.
fn remove_table(transaction: &mut Transaction, dropped: &Table) -> Result<()> {
    let table = &dropped.name;
    let lineage_name = ColumnLineage::document_name(table);
    if let Some(mut lineage) = transaction.get::<ColumnLineage>(&lineage_name)?
        && lineage.note_drop(dropped)
    {
        transaction.put(&lineage_name, &lineage)?;
    }
    transaction.remove::<ColumnRules>(&object_key(table));
    transaction.remove::<Retention>(&Retention::name(MANAGED_SOURCE, table));
    LoadedFile::forget_all(transaction, table);
    transaction.define(table, None)
}

/// Applies a statement's options to the retention that is stored under `key`.
fn change_retention(transaction: &mut Transaction, key: &str, options: &OptionsChange) -> Result<()> {
    let stored: Retention = transaction.get(key)?.unwrap_or_default();
    let days = changed_days(options, RETENTION_DAYS, stored.days)?;
    let extension_days = changed_days(options, EXTENSION_DAYS, stored.extension_days)?;
    if days.is_none() && extension_days.is_none() {
        transaction.remove::<Retention>(key);
        return Ok(());
    }
    transaction.put(key, &Retention { days, extension_days })
}

fn changed_days(options: &OptionsChange, name: &str, stored: Option<u32>) -> Result<Option<u32>> {
    if options.unsets(name) {
        return Ok(None);
    }
    Ok(options.set.number(name, MAX_DAYS)?.map(|days| days as u32).or(stored))
}

//! Finds the rows of a merge's target that its source may match.
//!
//! A source that is small enough is read first. If the condition then equates each column of the target's key with
//! something of the source, those keys are looked up, and the size of the target does not matter.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{DataType, Schema};
use datafusion::catalog::TableProvider;
use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, SelectItem, SetExpr, Statement};
use futures::TryStreamExt;
use snapflight_core::column_type::ColumnType;
use snapflight_core::key::{KeySet, Keys};
use snapflight_core::literal::coerce;
use snapflight_core::name::same_name;
use snapflight_core::size::batch_bytes;
use snapflight_core::{ErrorKind, Instant, Result};
use snapflight_engine::read::{Answer, Lookup, Plan, Session, When};

use super::target::TableLayout;
use crate::query::providers::{NamedTable, SnapshotTable, StreamedTable};
use crate::query::resolver::TracedAnswer;
use crate::statements::context::StatementContext;
use crate::syntax::letter_case::{lower_case_schema, make_output_names_unique};
use crate::syntax::snippet::Snippet;
use crate::syntax::walk::copy;

/// The names under which the merge's query finds the rows that are supplied to it.
const SOURCE_TABLE: &str = "#source";
const TARGET_TABLE: &str = "#target";
/// A source is read first if it fits in the statement's memory divided by this.
const SOURCE_MEMORY_DIVISOR: usize = 8;

/// The tables that a merge's target is joined with.
pub struct MergeSource {
    /// The tables as they would follow FROM.
    pub from: Snippet,
    /// The name that the statement knows it by, if it is one table or subquery.
    pub alias: Option<String>,
}

/// What becomes of the rows of a source that match none of the target.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum UnmatchedSourceRows {
    Keep,
    Drop,
}

/// The FROM clause of a merge's query with its condition, and the tables that must be supplied to it.
pub struct FromClause {
    pub clause: Snippet,
    pub tables: Vec<NamedTable>,
}

/// How a merge pairs the rows of its target with those of its source.
pub struct MergeJoin {
    pub target_alias: String,
    pub source: Option<MergeSource>,
    /// What follows ON, or WHERE.
    pub condition: Option<Snippet>,
}

/// A source as the merge's query names it.
enum SourceRows {
    None,
    InMemory(Snippet),
    Streamed(Snippet),
}

impl MergeJoin {
    pub async fn plan(
        &self,
        context: &mut StatementContext<'_>,
        target: &TableLayout,
        unmatched: UnmatchedSourceRows,
    ) -> Result<FromClause> {
        let mut tables = Vec::new();
        let source = match &self.source {
            None => SourceRows::None,
            Some(MergeSource { from, alias: Some(alias) }) if let Some(rows) = read_if_small(context, from).await? => {
                tables.push(NamedTable { name: SOURCE_TABLE.to_owned(), provider: rows });
                SourceRows::InMemory(Snippet::default().name(SOURCE_TABLE).sql("as").name(alias))
            }
            Some(source) => SourceRows::Streamed(source.from.clone()),
        };
        let target_rows = if let SourceRows::InMemory(source) = &source
            && let Some(keys) = self.keys_of_source(context, target, source, &tables).await?
        {
            look_up(&context.session()?, target, keys).await?
        } else {
            Arc::new(SnapshotTable::with_row_numbers(Plan::new(&context.session()?, &target.table, When::Now).await?))
        };
        let session = context.session()?;
        context.supplied_lineage.note_table(&session, &target_rows, &target.table, Instant::MAX)?;
        tables.push(NamedTable { name: TARGET_TABLE.to_owned(), provider: target_rows });
        Ok(FromClause { clause: self.join_with(source, unmatched), tables })
    }

    fn join_with(&self, source: SourceRows, unmatched: UnmatchedSourceRows) -> Snippet {
        let target = Snippet::default().name(TARGET_TABLE).sql("as").name(&self.target_alias);
        let is_outer = unmatched == UnmatchedSourceRows::Keep && self.source.is_some();
        // A join holds its left side in memory, so a source goes there if it is known to be small.
        let tables = match source {
            SourceRows::None => target,
            SourceRows::InMemory(source) => source.sql(if is_outer { "left join" } else { "," }).append(&target),
            SourceRows::Streamed(source) => target.sql(if is_outer { "right join" } else { "," }).append(&source),
        };
        let from = Snippet::of("from").append(&tables);
        match &self.condition {
            Some(condition) => from.sql(if is_outer { "on" } else { "where" }).append_in_parentheses(condition),
            None => from,
        }
    }

    /// The keys of the target that the source asks for, if looking them up finds every row that the join would.
    async fn keys_of_source(
        &self,
        context: &mut StatementContext<'_>,
        target: &TableLayout,
        source: &Snippet,
        tables: &[NamedTable],
    ) -> Result<Option<Answer>> {
        let Some(query) = self.keys_query(target, source)? else { return Ok(None) };
        let keys = match context.query_over(query, tables).await {
            Ok(keys) => keys.answer,
            // The values need more than the source. If anything else is wrong with them, the join will say so.
            Err(error) if error.kind == ErrorKind::Invalid => return Ok(None),
            Err(error) => return Err(error),
        };
        let mut pairs = keys.schema.fields().iter().zip(key_types(target));
        if !pairs.all(|(field, key_type)| compares_like_lookup(field.data_type(), &key_type.data_type())) {
            return Ok(None);
        }
        Ok(Some(keys))
    }

    /// The query for what the condition equates the target's key with, if it does so for each of its columns.
    fn keys_query(&self, target: &TableLayout, source: &Snippet) -> Result<Option<Statement>> {
        let Some(condition) = &self.condition else { return Ok(None) };
        let condition = condition.to_expression()?;
        let mut values = Vec::new();
        for column in &target.key {
            let Some(value) = self.value_equated_with(column, &condition) else { return Ok(None) };
            values.push(SelectItem::UnnamedExpr(copy(value)));
        }
        let mut statement = Snippet::of("select 1 from").append(source).to_query()?;
        if let Statement::Query(query) = &mut statement
            && let SetExpr::Select(select) = &mut *query.body
        {
            select.projection = values;
        }
        make_output_names_unique(&mut statement);
        Ok(Some(statement))
    }

    /// What a condition requires a column of the target to equal.
    fn value_equated_with<'a>(&self, column: &str, condition: &'a Expr) -> Option<&'a Expr> {
        match condition {
            Expr::Nested(inner) => self.value_equated_with(column, inner),
            Expr::BinaryOp { left, op: BinaryOperator::And, right } => {
                self.value_equated_with(column, left).or_else(|| self.value_equated_with(column, right))
            }
            Expr::BinaryOp { left, op: BinaryOperator::Eq, right } if self.is_target_column(left, column) => {
                Some(right)
            }
            Expr::BinaryOp { left, op: BinaryOperator::Eq, right } if self.is_target_column(right, column) => {
                Some(left)
            }
            _ => None,
        }
    }

    fn is_target_column(&self, expr: &Expr, column: &str) -> bool {
        match expr {
            Expr::Identifier(name) => same_name(&name.value, column),
            Expr::CompoundIdentifier(parts) if let [.., table, name] = &parts[..] => {
                same_name(&table.value, &self.target_alias) && same_name(&name.value, column)
            }
            _ => false,
        }
    }
}

/// All rows of a source, in memory. It is `None` if they are too many.
async fn read_if_small(context: &mut StatementContext<'_>, source: &Snippet) -> Result<Option<Arc<dyn TableProvider>>> {
    let query = Snippet::of("select * from").append(source).to_query()?;
    let TracedAnswer { answer: mut rows, origins } = context.query(query).await?;
    let max_bytes = context.memory_limit().map_or(usize::MAX, |bytes| bytes / SOURCE_MEMORY_DIVISOR);
    let mut bytes = 0;
    let mut batches = Vec::new();
    while let Some(batch) = rows.batches.try_next().await? {
        bytes += batch_bytes(&batch);
        if bytes > max_bytes {
            return Ok(None);
        }
        batches.push(batch);
    }
    let table = in_memory(&rows.schema, batches);
    context.supplied_lineage.note_rows(&table, origins);
    Ok(Some(table))
}

/// The rows of the target that have some keys, each once.
async fn look_up(session: &Session, target: &TableLayout, mut keys: Answer) -> Result<Arc<dyn TableProvider>> {
    let key_types = key_types(target);
    let names: Vec<String> = target.columns.iter().map(|column| column.name.clone()).collect();
    let lookup = Lookup::in_present_columns(session, &target.table, &names).await?;
    // A lookup's answer has one column before the table's own, and after them one that says whether the row exists.
    let table_columns: Vec<usize> = (1..=names.len()).collect();
    let exists_column = names.len() + 1;

    let mut seen = KeySet::default();
    let mut found = Vec::new();
    while let Some(batch) = keys.batches.try_next().await? {
        let key = batch.columns().iter().zip(&key_types);
        let key: Vec<ArrayRef> =
            key.map(|(column, to)| coerce(column, *to, &session.scope().zone)).collect::<Result<_>>()?;
        let rows = lookup.answer_at(&key, &vec![lookup.now(); batch.num_rows()]).await?.batch;
        let is_new = first_sightings(&Keys::new(&key)?, rows.column(exists_column).as_boolean(), &mut seen);
        found.push(filter_record_batch(&rows.project(&table_columns)?, &is_new)?);
    }
    Ok(in_memory(&lookup.schema.project(&table_columns)?, found))
}

/// Which keys are of a row that exists, and have not been seen before. Those are added to `seen`.
fn first_sightings(keys: &Keys, exists: &BooleanArray, seen: &mut KeySet) -> BooleanArray {
    let is_first = |row: usize| {
        let seen_before = seen.count();
        if exists.value(row)
            && let Some(key) = keys.get(row)
        {
            seen.insert(key);
        }
        Some(seen.count() > seen_before)
    };
    (0..keys.rows()).map(is_first).collect()
}

fn key_types(target: &TableLayout) -> Vec<ColumnType> {
    let columns = target.key.iter().filter_map(|name| target.columns.iter().find(|column| column.name == *name));
    columns.map(|column| column.column_type).collect()
}

/// Whether SQL finds values of two types equal exactly when a lookup does.
fn compares_like_lookup(given: &DataType, key: &DataType) -> bool {
    if given.is_floating() || key.is_floating() {
        return false;
    }
    given == key || (given.is_numeric() && key.is_numeric())
}

fn in_memory(schema: &Schema, batches: Vec<RecordBatch>) -> Arc<dyn TableProvider> {
    Arc::new(StreamedTable::in_memory(lower_case_schema(schema), batches))
}

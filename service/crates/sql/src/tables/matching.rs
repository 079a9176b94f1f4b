//! Finds the rows of a target that a source may match.
//!
//! A source that is small enough is read first. If the condition then equates each column of the target's key with
//! something of the source, those keys are looked up, and the size of the target does not matter.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{DataType, Schema};
use datafusion::catalog::TableProvider;
use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, SelectItem, SetExpr, Statement};
use datafusion::sql::sqlparser::parser::Parser;
use futures::TryStreamExt;
use snapflight_core::key::{KeySet, Keys};
use snapflight_core::literal::coerce;
use snapflight_core::name::same_name;
use snapflight_core::{ErrorKind, Result};
use snapflight_engine::read::When;

use super::Target;
use super::merge::Merge;
use crate::cursor::Snippet;
use crate::names::{Spellings, name_apart};
use crate::provider::{Snapshots, Streamed};
use crate::work::{Given, Work};

const SOURCE: &str = "#source";
const TARGET: &str = "#target";
/// Of the memory for SQL, the part that a source may take in order to be read first.
const HELD_SHARE: usize = 8;

pub struct Source {
    pub text: Snippet,
    /// Of a lone table or subquery.
    pub alias: Option<String>,
}

fn held(schema: &Schema, batches: Vec<RecordBatch>) -> Arc<dyn TableProvider> {
    Streamed::held(Spellings::default().lowered(schema), batches)
}

/// `None` if it is too large.
async fn read_first(work: &mut Work<'_>, source: &Source) -> Result<Option<Arc<dyn TableProvider>>> {
    let mut rows = work.query(Snippet::of("select * from").then(&source.text).query()?, &Vec::new()).await?;
    let mut room = match work.state.runtime_env().memory_pool.memory_limit() {
        datafusion::execution::memory_pool::MemoryLimit::Finite(bytes) => bytes / HELD_SHARE,
        _ => usize::MAX,
    };
    let mut batches = Vec::new();
    while let Some(batch) = rows.batches.try_next().await? {
        let bytes = batch.columns().iter().map(|column| column.to_data().get_slice_memory_size().unwrap_or(0));
        let Some(left) = room.checked_sub(bytes.sum()) else { return Ok(None) };
        room = left;
        batches.push(batch);
    }
    Ok(Some(held(&rows.schema, batches)))
}

/// What a condition requires a column of the target to equal.
fn equated<'a>(condition: &'a Expr, is_column: &impl Fn(&Expr) -> bool) -> Option<&'a Expr> {
    match condition {
        Expr::Nested(inner) => equated(inner, is_column),
        Expr::BinaryOp { left, op: BinaryOperator::And, right } => {
            equated(left, is_column).or_else(|| equated(right, is_column))
        }
        Expr::BinaryOp { left, op: BinaryOperator::Eq, right } if is_column(left) => Some(right),
        Expr::BinaryOp { left, op: BinaryOperator::Eq, right } if is_column(right) => Some(left),
        _ => None,
    }
}

/// The query for the keys that the source asks for, if the condition names all of them.
fn keys_query(merge: &Merge, target: &Target, source: &Snippet) -> Result<Option<Statement>> {
    let Some(on) = &merge.on else { return Ok(None) };
    let (on, mut query) = (on.parsed(Parser::parse_expr)?, Snippet::of("select 1 from").then(source).query()?);
    let value = |column: &String| {
        let is_column = |expr: &Expr| match expr {
            Expr::Identifier(name) => same_name(&name.value, column),
            Expr::CompoundIdentifier(parts) if let [.., table, name] = &parts[..] => {
                same_name(&table.value, &merge.alias) && same_name(&name.value, column)
            }
            _ => false,
        };
        equated(&on, &is_column).cloned().map(SelectItem::UnnamedExpr)
    };
    let Some(values) = target.key.iter().map(value).collect() else { return Ok(None) };
    if let Statement::Query(query) = &mut query
        && let SetExpr::Select(select) = &mut *query.body
    {
        select.projection = values;
        name_apart(&mut query.body);
    }
    Ok(Some(query))
}

/// Whether SQL finds two values equal exactly when a lookup does.
fn compares_alike(a: &DataType, b: &DataType) -> bool {
    let is_exact = |number: &DataType| number.is_numeric() && !number.is_floating();
    (a == b && !a.is_floating()) || (is_exact(a) && is_exact(b))
}

async fn looked_up(
    work: &mut Work<'_>,
    target: &mut Target,
    query: Statement,
    given: &Given,
) -> Result<Option<Arc<dyn TableProvider>>> {
    let mut keys = match work.query(query, given).await {
        // The values need more than the source. If anything else is wrong with them, the join will say so.
        Err(error) if error.kind == ErrorKind::Invalid => return Ok(None),
        keys => keys?,
    };
    let kind_of =
        |name: &String| target.columns.iter().find(|column| column.name == *name).map(|column| column.column_type);
    let kinds: Vec<_> = target.key.iter().filter_map(kind_of).collect();
    if !keys
        .schema
        .fields()
        .iter()
        .zip(&kinds)
        .all(|(field, kind)| compares_alike(field.data_type(), &kind.data_type()))
    {
        return Ok(None);
    }
    let (session, names) = (work.session()?, Vec::from_iter(target.columns.iter().map(|column| column.name.clone())));
    let lookup = session.present_lookup(&target.table, Some(&names)).await?;
    let (own, mut seen, mut found) = (Vec::from_iter(1..=names.len()), KeySet::default(), Vec::new());
    while let Some(batch) = keys.batches.try_next().await? {
        let typed =
            batch.columns().iter().zip(&kinds).map(|(column, kind)| coerce(column, *kind, &session.scope().zone));
        let key: Vec<ArrayRef> = typed.collect::<Result<_>>()?;
        let (rows, _) = lookup.answer_at(&key, &vec![lookup.now(); batch.num_rows()]).await?;
        let (keys, exists) = (Keys::new(&key)?, rows.column(names.len() + 1).as_boolean());
        let is_first =
            |row| exists.value(row) && keys.get(row).is_some_and(|key| seen.count() as u32 == seen.insert(key));
        found.push(filter_record_batch(&rows.project(&own)?, &(0..keys.rows()).map(is_first).map(Some).collect())?);
    }
    Ok(Some(held(&lookup.schema.project(&own)?, found)))
}

/// The FROM clause of the merge's query, and the tables that it names.
pub async fn joined(merge: &Merge, work: &mut Work<'_>, target: &mut Target) -> Result<(Snippet, Given)> {
    let (mut given, mut source, mut matches) =
        (Given::new(), merge.source.as_ref().map(|source| source.text.clone()), None);
    if let Some(own @ Source { alias: Some(alias), .. }) = &merge.source
        && let Some(rows) = read_first(work, own).await?
    {
        given.push((SOURCE, rows));
        let named = source.insert(Snippet::default().name(SOURCE).sql("as").name(alias));
        if let Some(query) = keys_query(merge, target, named)? {
            matches = looked_up(work, target, query, &given).await?;
        }
    }
    let is_source_small = !given.is_empty();
    given.push(match matches {
        Some(matches) => (TARGET, matches),
        None => (TARGET, Arc::new(Snapshots::whole(work.session()?.plan(&target.table, When::Now).await?))),
    });
    let own = Snippet::default().name(TARGET).sql("as").name(&merge.alias);
    // A join holds its left side in memory.
    let (from, word) = match (&source, is_source_small, merge.inserts()) {
        (None, ..) => (own, "where"),
        (Some(source), true, true) => (source.clone().sql("left join").then(&own), "on"),
        (Some(source), false, true) => (own.sql("right join").then(source), "on"),
        (Some(source), true, false) => (source.clone().sql(",").then(&own), "where"),
        (Some(source), false, false) => (own.sql(",").then(source), "where"),
    };
    let from = merge.on.iter().fold(Snippet::of("from").then(&from), |from, on| from.sql(word).enclosed(on));
    Ok((from, given))
}

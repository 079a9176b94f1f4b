//! Looks up a text, although its collation takes many spellings for equal.
//!
//! The engine's indexes hold bytes, so they find only the spelling that is asked for. That is enough in two cases:
//!
//! - A unique key has at most one row for all spellings of a text. If each text is found as it is spelled, no other row
//!   can match.
//! - A column of plain texts in one letter case can hold only one [spelling](snapflight_core::spelling) of each.
//!
//! Otherwise the table is scanned.

use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use datafusion::physical_expr::expressions::{Column as PhysicalColumn, InListExpr, Literal as PhysicalLiteral};
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr, split_conjunction as physical_conjuncts};
use futures::TryStreamExt;
use snapflight_core::Result;
use snapflight_core::literal::Literal;
use snapflight_core::name::same_name;
use snapflight_engine::read::{Condition, Filter, Plan, Scan, Selection, TableDetails, Test, unique_keys};

use crate::operators::keys::{collation_of_key, keyed_text};
use crate::planner::source_table::collation_of;
use crate::types::Collation;

/// A condition that a column equals one of some texts.
#[derive(Clone)]
struct WantedTexts<'a> {
    column: &'a str,
    collation: Collation,
    texts: Vec<&'a str>,
}

/// Conditions on bytes that every row meets which passes `filters`. `known` are those that follow from them directly.
pub async fn spelled_conditions(plan: &Arc<Plan>, filters: &[Expr], known: &[Condition]) -> Result<Vec<Condition>> {
    let wanted: Vec<WantedTexts<'_>> = filters.iter().flat_map(split_conjunction).filter_map(wanted_texts).collect();
    let in_key = in_unique_key(plan, wanted.clone(), known).await?;
    // Learning how a column is spelled reads all of it, which any other condition may spare the scan.
    if !in_key.is_empty() || !known.is_empty() {
        return Ok(in_key);
    }
    let mut conditions = Vec::new();
    for WantedTexts { column, collation, texts } in wanted {
        let keys: Vec<Vec<u8>> = texts.iter().map(|text| collation.sort_key(text)).collect();
        conditions.extend(in_only_spelling(plan, column, collation, &keys).await?);
    }
    Ok(conditions)
}

/// The conditions on bytes that follow from the filter which a join has made of the sort keys of its other side.
pub async fn spelled_join_conditions(
    plan: &Plan,
    schema: &Schema,
    filter: &Arc<dyn PhysicalExpr>,
) -> Result<Vec<Condition>> {
    let mut conditions = Vec::new();
    for part in physical_conjuncts(filter) {
        if let Some(ListedKeys { column, collation, keys }) = ListedKeys::of(schema, part) {
            conditions.extend(in_only_spelling(plan, column, collation, &keys).await?);
        }
    }
    Ok(conditions)
}

/// A condition that the sort key of a column is one of some.
struct ListedKeys<'a> {
    column: &'a str,
    collation: Collation,
    keys: Vec<Vec<u8>>,
}

impl<'a> ListedKeys<'a> {
    fn of(schema: &'a Schema, condition: &Arc<dyn PhysicalExpr>) -> Option<Self> {
        let list = condition.downcast_ref::<InListExpr>().filter(|list| !list.negated())?;
        let call = list.expr().downcast_ref::<ScalarFunctionExpr>()?;
        let collation = collation_of_key(call.fun())?;
        let field = schema.fields().get(call.args().first()?.downcast_ref::<PhysicalColumn>()?.index())?;
        let mut keys = Vec::new();
        for key in list.list() {
            // A null in the list makes no row pass.
            let ScalarValue::Binary(key) = key.downcast_ref::<PhysicalLiteral>()?.value() else { return None };
            keys.extend(key.clone());
        }
        Some(Self { column: field.name(), collation, keys })
    }
}

async fn in_only_spelling(
    plan: &Plan,
    column: &str,
    collation: Collation,
    keys: &[Vec<u8>],
) -> Result<Option<Condition>> {
    let Some(texts) = collation.plain_texts_with_keys(keys) else { return Ok(None) };
    let spelling = plan.spelling_of(column).await?;
    let as_stored = |text: String| {
        if collation.is_case_sensitive() {
            spelling.is_plain().then_some(text)
        } else {
            spelling.only_spelling_of(&text)
        }
    };
    let values: Option<Vec<Literal>> = texts.into_iter().map(|text| as_stored(text).map(Literal::Text)).collect();
    Ok(values.map(|values| Condition { column: column.to_owned(), test: Test::OneOf(values) }))
}

async fn in_unique_key(
    plan: &Arc<Plan>,
    mut wanted: Vec<WantedTexts<'_>>,
    known: &[Condition],
) -> Result<Vec<Condition>> {
    // From one instant to the next, a key may change its spelling.
    if wanted.is_empty() || plan.instants().count() != 1 {
        return Ok(Vec::new());
    }
    let details = TableDetails::of_plan(plan);
    wanted.retain(|wanted| {
        let column = details.columns.iter().find(|column| same_name(&column.name, wanted.column));
        column.and_then(collation_of) == Some(wanted.collation)
    });
    let spelled: Vec<Condition> = wanted.iter().map(to_condition).collect();
    let has_spelled_column = |key: &&Vec<String>| key.iter().any(|column| listing(&spelled, column).is_some());
    for key in unique_keys(plan).iter().filter(has_spelled_column) {
        let conditions = key.iter().map(|column| listing(&spelled, column).or_else(|| listing(known, column)).cloned());
        if let Some(conditions) = conditions.collect::<Option<Vec<Condition>>>() {
            return Ok(if finds_every_key(plan, &conditions).await? { conditions } else { Vec::new() });
        }
    }
    Ok(Vec::new())
}

fn listing<'a>(conditions: &'a [Condition], column: &str) -> Option<&'a Condition> {
    conditions.iter().find(|condition| same_name(&condition.column, column) && matches!(condition.test, Test::OneOf(_)))
}

fn to_condition(wanted: &WantedTexts<'_>) -> Condition {
    let mut texts = wanted.texts.clone();
    texts.sort_unstable();
    texts.dedup();
    let values = texts.into_iter().map(|text| Literal::Text(text.to_owned())).collect();
    Condition { column: wanted.column.to_owned(), test: Test::OneOf(values) }
}

async fn finds_every_key(plan: &Arc<Plan>, conditions: &[Condition]) -> Result<bool> {
    let choices = |condition: &Condition| if let Test::OneOf(values) = &condition.test { values.len() } else { 0 };
    let keys = conditions.iter().map(choices).fold(1, usize::saturating_mul);
    let selection = Selection {
        columns: Some(conditions.iter().map(|condition| condition.column.clone()).take(1).collect()),
        provenance: false,
        with_timestamp: false,
        filter: Filter { conditions: conditions.to_vec(), row_test: None },
    };
    let found =
        Scan::new(plan, &selection)?.batches().try_fold(0, |rows, batch| async move { Ok(rows + batch.num_rows()) });
    Ok(found.await? == keys)
}

fn wanted_texts(condition: &Expr) -> Option<WantedTexts<'_>> {
    match condition {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) => {
            one_of(left, std::slice::from_ref(right)).or_else(|| one_of(right, std::slice::from_ref(left)))
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => {
            let (mut all, more) = (wanted_texts(left)?, wanted_texts(right)?);
            all.texts.extend(more.texts);
            (all.column == more.column && all.collation == more.collation).then_some(all)
        }
        Expr::InList(list) if !list.negated => one_of(&list.expr, &list.list),
        _ => None,
    }
}

fn one_of<'a>(key: &'a Expr, candidates: &'a [Expr]) -> Option<WantedTexts<'a>> {
    let (collation, Expr::Column(column)) = keyed_text(key)? else { return None };
    let text_of = |candidate: &'a Expr| keyed_text(candidate)?.1.as_literal()?.try_as_str()?;
    Some(WantedTexts { column: &column.name, collation, texts: candidates.iter().map(text_of).collect::<Option<_>>()? })
}

//! Looks up a text in a unique key, although its collation takes many spellings for equal.
//!
//! The engine's indexes hold bytes, so they find only the spelling that is asked for. But a unique key has at most one
//! row for all spellings of a text. If each text is found as it is spelled, no other row can match. If one is not, the
//! table is scanned.

use std::sync::Arc;

use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use futures::TryStreamExt;
use snapflight_core::Result;
use snapflight_core::literal::Literal;
use snapflight_core::name::same_name;
use snapflight_engine::read::{Condition, Filter, Plan, Scan, Selection, TableDetails, Test, unique_keys};

use crate::operators::keys::keyed_text;
use crate::planner::source_table::collation_of;
use crate::types::Collation;

/// A condition that a column equals one of some texts.
struct WantedTexts<'a> {
    column: &'a str,
    collation: Collation,
    texts: Vec<&'a str>,
}

/// Conditions on bytes that every row meets which passes `filters`. `known` are those that follow from them directly.
pub async fn spelled_conditions(plan: &Arc<Plan>, filters: &[Expr], known: &[Condition]) -> Result<Vec<Condition>> {
    let mut wanted: Vec<WantedTexts<'_>> =
        filters.iter().flat_map(split_conjunction).filter_map(wanted_texts).collect();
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

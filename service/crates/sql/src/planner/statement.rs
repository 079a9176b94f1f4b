//! The way into the planner: a query or its `EXPLAIN`, with the columns and the order of its answer.

use std::collections::{BTreeSet, HashSet};

use datafusion::logical_expr::{ExplainFormat, ExplainOption, LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::sqlparser::ast::{AnalyzeFormatKind, Query, Statement};
use snapflight_core::Result;

use super::context::{Context, Inputs};
use super::nodes::{self, unsupported};
use super::query::plan_query;
use super::relation::{NamedValue, Sorting};
use super::scope::Scope;
use crate::errors::from_datafusion;
use crate::operators::conversion::{as_shown, to_instant};
use crate::syntax::letter_case::Spellings;

pub struct Planned {
    pub plan: LogicalPlan,
    /// The collations that the answer rests on and that nothing declares, as the receipt is to name them.
    pub assumptions: BTreeSet<String>,
}

/// The names in the statement are in lower case, and each table has the name of one of the inputs.
pub fn plan_statement(inputs: &Inputs<'_>, statement: &Statement, spellings: &mut Spellings) -> Result<Planned> {
    match statement {
        Statement::Query(query) => plan_answer(inputs, query, spellings, inputs.is_repeatable),
        Statement::Explain { statement, analyze, verbose, format, .. } => {
            let Planned { plan, assumptions } = plan_statement(inputs, statement, spellings)?;
            let format = match format {
                Some(AnalyzeFormatKind::Keyword(format) | AnalyzeFormatKind::Assignment(format)) => {
                    format.to_string().parse().map_err(from_datafusion)?
                }
                None => ExplainFormat::Indent,
            };
            let options = ExplainOption::default().with_analyze(*analyze).with_verbose(*verbose).with_format(format);
            let explained = LogicalPlanBuilder::from(plan).explain_option_format(options);
            Ok(Planned { plan: explained.and_then(LogicalPlanBuilder::build).map_err(from_datafusion)?, assumptions })
        }
        _ => Err(unsupported("this statement")),
    }
}

fn plan_answer(
    inputs: &Inputs<'_>,
    query: &Query,
    spellings: &mut Spellings,
    orders_every_limit: bool,
) -> Result<Planned> {
    let context = Context::new(inputs, orders_every_limit);
    let scope = Scope { context: &context, plan_query, common_tables: None, outer: None, last_round: None };
    let mut rows = plan_query(scope, query)?;
    if context.repeats_unordered_limit.get() && !orders_every_limit {
        return plan_answer(inputs, query, spellings, true);
    }
    if rows.order.sorting == Sorting::Wanted || inputs.is_repeatable {
        rows = rows.sorted();
    }
    let mut taken = HashSet::new();
    let mut outputs = Vec::new();
    for (position, NamedValue { name, value, .. }) in rows.values.into_iter().enumerate() {
        let expr = to_instant(as_shown(value), context.calls()).expr;
        let name = if taken.insert(name.clone()) { name } else { spellings.note_repeat(&name, position) };
        outputs.push(expr.alias(name));
    }
    Ok(Planned { plan: nodes::project(rows.plan, outputs)?, assumptions: context.into_assumptions() })
}

//! Follows what each column is made of through one step of a plan.

use datafusion::common::JoinType;
use datafusion::logical_expr::{Distinct, Expr, LogicalPlan};

/// Gives what each column of a step is made of, or `None` for a scan or a step that is not understood.
///
/// `inputs` has the same for the columns of each of the step's inputs. `of_expression` gives it for an expression,
/// from the input that the expression reads and the columns of that input.
pub fn through_step<Parts>(
    plan: &LogicalPlan,
    inputs: &[Vec<Parts>],
    of_expression: impl Fn(&Expr, &LogicalPlan, &[Parts]) -> Parts,
) -> Option<Vec<Parts>>
where
    Parts: Clone + IntoIterator + FromIterator<Parts::Item>,
{
    let computed = |expressions: &[Expr], input: &LogicalPlan| -> Vec<Parts> {
        expressions.iter().map(|expression| of_expression(expression, input, &inputs[0])).collect()
    };
    Some(match plan {
        LogicalPlan::Projection(step) => computed(&step.expr, &step.input),
        LogicalPlan::Aggregate(step) => {
            [computed(&step.group_expr, &step.input), computed(&step.aggr_expr, &step.input)].concat()
        }
        LogicalPlan::Window(step) => [inputs[0].clone(), computed(&step.window_expr, &step.input)].concat(),
        LogicalPlan::Join(join) if matches!(join.join_type, JoinType::LeftSemi | JoinType::LeftAnti) => {
            inputs[0].clone()
        }
        LogicalPlan::Join(_) => inputs.concat(),
        LogicalPlan::Union(_) => {
            let column = |position: usize| inputs.iter().filter_map(move |input| input.get(position));
            (0..inputs[0].len()).map(|position| column(position).flat_map(Parts::clone).collect()).collect()
        }
        LogicalPlan::SubqueryAlias(_)
        | LogicalPlan::Filter(_)
        | LogicalPlan::Sort(_)
        | LogicalPlan::Limit(_)
        | LogicalPlan::Distinct(Distinct::All(_)) => inputs[0].clone(),
        _ => return None,
    })
}

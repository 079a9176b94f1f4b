//! Works out the [own values](crate::types::OwnValue) of expressions.

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use datafusion::logical_expr::expr::Case;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator, lit};
use snapflight_core::{Error, Result};

use super::comparison::compare;
use super::constant::{integer, null_of};
use super::conversion::{Class, as_shown, cast_with, to_wall_clock, widened};
use super::decimals::{DIVISION_DIGITS, Digits, Quotient, Rounding};
use super::kernel::{Kernel, Operands, applied, apply};
use crate::functions::calls::CallContext;
use crate::types::{Kind, OwnValue, Reading, SqlType, Typed};

/// MySQL holds a decimal's digits in words of this many.
const DIGITS_PER_WORD: u8 = 9;

/// How a choice treats the value that it has chosen.
#[derive(Clone, Copy, PartialEq)]
pub enum Choosing {
    /// `CASE` and `IF` ask the branch for what they are asked themselves.
    PassesOn,
    /// `COALESCE` and `GREATEST` first ask it for a value of their own kind.
    Converts,
}

pub fn own(value: Typed, readings: &'static [Reading]) -> OwnValue {
    OwnValue { expr: value.expr, sql_type: value.sql_type, readings }
}

/// The own values of a choice that has the type `chosen`. There may be one branch more than there are conditions.
pub fn of_choice(conditions: &[Expr], branches: &[Typed], chosen: &SqlType, choosing: Choosing) -> Vec<OwnValue> {
    // There is one CASE for each type and readings, which has the branches that give such a value.
    let mut cases: Vec<(OwnValue, Vec<Expr>)> = Vec::new();
    for (index, branch) in branches.iter().enumerate() {
        for value in of_branch(branch, chosen, choosing) {
            let is_alike = |case: &OwnValue| (&case.sql_type, case.readings) == (&value.sql_type, value.readings);
            let case = cases.iter().position(|(case, _)| is_alike(case)).unwrap_or_else(|| {
                let null = null_of(value.sql_type.clone()).expr;
                cases.push((OwnValue { expr: null.clone(), ..value.clone() }, vec![null; branches.len()]));
                cases.len() - 1
            });
            cases[case].1[index] = value.expr;
        }
    }
    let finish = |(case, results): (OwnValue, Vec<Expr>)| OwnValue {
        expr: apply(OwnBranch, vec![case_of(conditions.to_vec(), results)]),
        ..case
    };
    cases.into_iter().map(finish).collect()
}

/// `results` has a value for each condition, and may have one more for the rows that meet none.
pub fn case_of(conditions: Vec<Expr>, results: Vec<Expr>) -> Expr {
    let mut results = results.into_iter().map(Box::new);
    let branches: Vec<_> = conditions.into_iter().map(Box::new).zip(&mut results).collect();
    match results.next() {
        Some(only) if branches.is_empty() => *only,
        otherwise => Expr::Case(Case::new(None, branches, otherwise)),
    }
}

fn of_branch(branch: &Typed, chosen: &SqlType, choosing: Choosing) -> Vec<OwnValue> {
    let passes_on = choosing == Choosing::PassesOn;
    let mut values = Vec::new();
    match (&chosen.kind, branch.kind()) {
        (_, Kind::Null) => {}
        (Kind::Boolean, _) => values.push(own(widened(branch.clone(), SqlType::signed()), &[Reading::Json])),
        (Kind::DateTime { .. }, Kind::Date) if passes_on => {
            values.push(own(branch.clone(), &[Reading::Number, Reading::Integer, Reading::Time]));
        }
        (Kind::DateTime { .. }, Kind::Date) => values.push(own(branch.clone(), &[Reading::Number, Reading::Time])),
        (Kind::DateTime { .. }, _) => {
            values.extend(branch.own_values().iter().filter(|value| value.sql_type.kind == Kind::Date).cloned());
        }
        (Kind::Decimal { scale }, _) => {
            let held = Digits::of(&null_of(chosen.clone())).after_point;
            if Digits::of(branch).after_point != held {
                let number = if *branch.kind() == Kind::Boolean { SqlType::signed() } else { branch.sql_type.clone() };
                values.push(own(widened(branch.clone(), number), &[Reading::Json]));
            }
            if passes_on && *branch.kind() != (Kind::Decimal { scale: *scale }) {
                values.push(own(as_shown(branch.clone()), &[Reading::Text]));
            }
        }
        (Kind::Double, Kind::Double) | (Kind::Text(_) | Kind::Binary, Kind::Text(_) | Kind::Binary) => {}
        (Kind::Double, _) if passes_on => {
            values.push(own(as_shown(branch.clone()), &[Reading::Text, Reading::Integer]))
        }
        (Kind::Text(_) | Kind::Binary, _) if passes_on => values.push(own(branch.clone(), &[Reading::Number])),
        _ => {}
    }
    values
}

/// The own values of `GREATEST` or `LEAST`, which gives a decimal with the digits that it came with.
pub fn of_extreme(extreme: &Typed, arguments: &[Typed], context: &CallContext) -> Result<Vec<OwnValue>> {
    if Class::of(extreme) != Class::Decimal {
        return Ok(Vec::new());
    }
    let is_chosen = |argument: &Typed| compare(extreme.clone(), Operator::Eq, argument.clone(), context);
    let conditions = arguments.iter().map(is_chosen).collect::<Result<Vec<_>>>()?;
    Ok(of_choice(&conditions, arguments, &extreme.sql_type, Choosing::Converts))
}

/// Prepares a value for a function of JSON, which shows a decimal with the digits that MySQL happens to hold.
pub fn for_document(value: Typed, context: &CallContext) -> Result<Typed> {
    let value = to_wall_clock(value, context);
    if Class::of(&value) != Class::Decimal {
        return Ok(value);
    }
    let if_equal = |whole: Typed| -> Result<OwnValue> {
        // DataFusion gives a product with a constant zero another type than it had.
        let typed = apply(Rounding(value.data_type().clone()), vec![value.expr.clone()]);
        let is_equal = compare(Typed::new(typed, value.sql_type.clone()), Operator::Eq, whole.clone(), context)?;
        Ok(own(Typed::new(case_of(vec![is_equal], vec![whole.expr]), whole.sql_type), &[Reading::Json]))
    };
    let own_values = match &value.expr {
        // A zero that is computed has no digits after its point.
        Expr::BinaryExpr(BinaryExpr { op: Operator::Minus | Operator::Multiply | Operator::Modulo, .. }) => {
            vec![if_equal(integer(0))?]
        }
        quotient if applied::<Quotient>(quotient).is_some() => vec![if_equal(integer(0))?],
        // The seconds of a time have six digits, or none if they are whole.
        Expr::ScalarFunction(call) if call.name() == "unix_timestamp" => vec![
            if_equal(cast_with("cast_signed", value.clone(), &[], context)?)?,
            own(cast_with("cast_decimal", value.clone(), &[18, 6], context)?, &[Reading::Json]),
        ],
        _ => return Ok(value),
    };
    Ok(value.with_own_values(own_values))
}

/// Refuses a dividend whose scale differs between rows, where that would show in the quotient's digits.
pub fn require_one_scale(dividend: &Typed) -> Result<()> {
    let &Kind::Decimal { scale } = dividend.kind() else { return Ok(()) };
    let is_zero = |result: &Expr| result.as_literal().is_some_and(|value| value.is_null() || value.to_string() == "0");
    let has_other_scale = |value: &OwnValue| match applied::<OwnBranch>(&value.expr) {
        Some((_, [Expr::Case(case)])) => {
            !case.when_then_expr.iter().map(|(_, result)| result).chain(&case.else_expr).all(|result| is_zero(result))
        }
        _ => false,
    };
    if scale + DIVISION_DIGITS > DIGITS_PER_WORD && dividend.own_values().iter().any(has_other_scale) {
        return Err(Error::invalid("numbers of different scales are divided or averaged; cast them to one DECIMAL"));
    }
    Ok(())
}

/// What stands for an own value of `stored` once that has been stored, as the key of a group is.
pub fn once_stored(stored: &Typed, part: &Expr) -> Option<Expr> {
    applied::<OwnBranch>(part)?;
    let value = stored.own_values().iter().find(|value| value.expr == *part)?;
    Some(null_of(value.sql_type.clone()).expr)
}

/// The own value of `STRCMP`, which MySQL takes for a truth value in a document.
pub fn of_strcmp(order: &Typed) -> OwnValue {
    own(Typed::new(order.expr.clone().not_eq(lit(0)), SqlType::boolean()), &[Reading::Json])
}

/// Gives its operand, and sets it apart from an equal expression that a query has written.
#[derive(Debug, PartialEq, Eq, Hash)]
struct OwnBranch;

impl Kernel for OwnBranch {
    const NAME: &'static str = "own_branch";

    fn result_type(&self, operands: &[DataType]) -> DataType {
        operands[0].clone()
    }

    fn evaluate(&self, operands: &Operands<'_>) -> datafusion::error::Result<ArrayRef> {
        operands.get(0)
    }
}

//! Gives each operator and each scalar function of a query its meaning, once its operands are bound.

use datafusion::logical_expr::{Expr, Operator};
use datafusion::sql::sqlparser::ast::{self, BinaryOperator, UnaryOperator};
use snapflight_core::{Error, Result};

use super::context::Context;
use super::foreign::{operand, plan_form, with_operands};
use super::nodes::unsupported;
use super::special_calls;
use crate::functions::calls;
use crate::operators::arithmetic::{compute, divide, divide_whole, invert_bits, negate, on_bits};
use crate::operators::choice::{coalesce, first_that_holds, null_if};
use crate::operators::conversion::{Class, as_shown, to_condition, to_wall_clock};
use crate::operators::keys::require_known;
use crate::operators::own_values::for_document;
use crate::types::{Collated, SqlType, Typed};

/// These see the digits that a quotient holds beyond those that it shows.
const NUMERIC_FUNCTIONS: [&str; 23] = [
    "from_unixtime",
    "sec_to_time",
    "round",
    "truncate",
    "floor",
    "ceil",
    "ceiling",
    "abs",
    "sign",
    "pow",
    "power",
    "sqrt",
    "exp",
    "ln",
    "log",
    "log2",
    "log10",
    "format",
    "cast_signed",
    "cast_unsigned",
    "cast_double",
    "cast_float",
    "cast_decimal",
];
/// These compare the texts that they are given, as do those whose names start with `regexp`.
const COMPARING_FUNCTIONS: [&str; 8] =
    ["locate", "instr", "position", "field", "find_in_set", "strcmp", "greatest", "least"];

pub fn truth(expr: Expr) -> Typed {
    Typed::new(expr, SqlType::boolean())
}

pub fn comparison_operator(operator: &BinaryOperator) -> Option<Operator> {
    Some(match operator {
        BinaryOperator::Eq => Operator::Eq,
        BinaryOperator::NotEq => Operator::NotEq,
        BinaryOperator::Lt => Operator::Lt,
        BinaryOperator::LtEq => Operator::LtEq,
        BinaryOperator::Gt => Operator::Gt,
        BinaryOperator::GtEq => Operator::GtEq,
        BinaryOperator::Spaceship => Operator::IsNotDistinctFrom,
        _ => return None,
    })
}

pub fn unary(context: &Context<'_>, operator: UnaryOperator, value: Typed) -> Result<Typed> {
    let calls = context.calls();
    match operator {
        UnaryOperator::Plus => Ok(value),
        UnaryOperator::Minus if Class::of(&value) == Class::Other => {
            Ok(Typed::new(Expr::Negative(Box::new(value.expr)), value.sql_type))
        }
        UnaryOperator::Minus => negate(value, calls),
        UnaryOperator::BitwiseNot => invert_bits(value, calls),
        UnaryOperator::Not => Ok(truth(!to_condition(value, calls)?)),
        other => Err(unsupported(format_args!("the operator {other}"))),
    }
}

/// Any operator but a comparison.
pub fn binary(context: &Context<'_>, left: Typed, operator: &BinaryOperator, right: Typed) -> Result<Typed> {
    let calls = context.calls();
    let classes = [Class::of(&left), Class::of(&right)];
    match operator {
        BinaryOperator::And => Ok(truth(to_condition(left, calls)?.and(to_condition(right, calls)?))),
        BinaryOperator::Or => Ok(truth(to_condition(left, calls)?.or(to_condition(right, calls)?))),
        BinaryOperator::Xor => Ok(truth(to_condition(left, calls)?.not_eq(to_condition(right, calls)?))),
        BinaryOperator::StringConcat if classes.contains(&Class::Text) => {
            function(context, "concat", vec![left, right])
        }
        BinaryOperator::StringConcat => Err(ambiguous_bars()),
        _ if classes.contains(&Class::Other) => foreign_binary(context, left, operator, right),
        BinaryOperator::Plus => compute(left, Operator::Plus, right, calls),
        BinaryOperator::Minus => compute(left, Operator::Minus, right, calls),
        BinaryOperator::Multiply => compute(left, Operator::Multiply, right, calls),
        BinaryOperator::Modulo => compute(left, Operator::Modulo, right, calls),
        BinaryOperator::Divide => divide(left, right, calls),
        BinaryOperator::MyIntegerDivide => divide_whole(left, right, calls),
        BinaryOperator::BitwiseAnd => on_bits(left, Operator::BitwiseAnd, right, calls),
        BinaryOperator::BitwiseOr => on_bits(left, Operator::BitwiseOr, right, calls),
        BinaryOperator::BitwiseXor => on_bits(left, Operator::BitwiseXor, right, calls),
        BinaryOperator::PGBitwiseShiftLeft => on_bits(left, Operator::BitwiseShiftLeft, right, calls),
        BinaryOperator::PGBitwiseShiftRight => on_bits(left, Operator::BitwiseShiftRight, right, calls),
        _ => foreign_binary(context, left, operator, right),
    }
}

/// `||` joins texts here, and is `OR` in MySQL. It is refused where it looks more like that.
pub fn ambiguous_bars() -> Error {
    Error::invalid("|| is not supported between conditions or numbers; write OR, or CONCAT")
}

fn foreign_binary(context: &Context<'_>, left: Typed, operator: &BinaryOperator, right: Typed) -> Result<Typed> {
    let form = ast::Expr::BinaryOp { left: operand(0), op: operator.clone(), right: operand(1) };
    plan_form(context, form, vec![left, right])
}

/// `name` is in lower case.
pub fn function(context: &Context<'_>, name: &str, arguments: Vec<Typed>) -> Result<Typed> {
    let calls = context.calls();
    let chosen = match (name, &arguments[..]) {
        ("coalesce", [_, ..]) | ("ifnull" | "nvl", [_, _]) => coalesce(arguments, calls)?,
        ("if" | "iff", [condition, results @ ..]) if results.len() == 2 => {
            let condition = to_condition(condition.clone(), calls)?;
            return context.counting_own_values(first_that_holds(vec![condition], results.to_vec(), calls)?);
        }
        ("nullif", [value, unwanted]) => null_if(value.clone(), unwanted.clone(), calls)?,
        ("isnull", [value]) => return Ok(truth(value.expr.clone().is_null())),
        ("mod", [left, right]) => return compute(left.clone(), Operator::Modulo, right.clone(), calls),
        ("coalesce" | "ifnull" | "nvl" | "if" | "iff" | "nullif" | "isnull" | "mod", _) => {
            return Err(Error::invalid(format!("{name} cannot take {} arguments", arguments.len())));
        }
        _ => return library_function(context, name, arguments),
    };
    context.count_repeated(&chosen.expr)?;
    context.counting_own_values(chosen)
}

fn library_function(context: &Context<'_>, name: &str, arguments: Vec<Typed>) -> Result<Typed> {
    let calls = context.calls();
    if COMPARING_FUNCTIONS.contains(&name) || name.starts_with("regexp") {
        require_known(
            Collated::of_all(arguments.iter().map(|argument| &argument.sql_type), calls.collation)?.collation,
        )?;
    }
    let is_numeric = NUMERIC_FUNCTIONS.contains(&name)
        || matches!(name, "greatest" | "least")
            && arguments.iter().all(|argument| Class::of(argument).is_number())
            && arguments.iter().any(|argument| Class::of(argument) == Class::Double);
    let prepared = |argument: Typed| match argument {
        _ if calls::takes_json_values(name) => for_document(argument, calls),
        _ if is_numeric => Ok(to_wall_clock(argument, calls)),
        _ => Ok(to_wall_clock(as_shown(argument), calls)),
    };
    let arguments: Vec<Typed> = arguments.into_iter().map(prepared).collect::<Result<_>>()?;
    if let Some(value) = special_calls::call(name, &arguments, calls)? {
        return context.counting_own_values(value);
    }
    let registered = context.inputs.state.scalar_functions().get(name);
    let registered = registered.ok_or_else(|| unsupported(format_args!("the function {name}")))?;
    with_operands(context, arguments, |arguments, _| Ok(registered.call(arguments)))
}

//! Arithmetic and bit operators. Integers stay integers, a decimal makes a decimal, and anything else a double.

use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DECIMAL256_MAX_PRECISION, DataType};
use datafusion::functions::core::expr_fn::nullif;
use datafusion::logical_expr::type_coercion::binary::BinaryTypeCoercer;
use datafusion::logical_expr::{Expr, Operator, binary_expr, lit};
use datafusion::scalar::ScalarValue;
use snapflight_core::{Error, Result};

use super::constant::{self, as_literal, folded, integer};
use super::conversion::{Class, cast_with, to_bits, to_double, to_number, widened, without_negative_zero};
use super::decimals::{DIVISION_DIGITS, Digits, MOST_SHOWN_DIGITS, Quotient};
use super::integers::{IntegerArithmetic, IntegerOperation};
use super::kernel::{Kernel, apply};
use super::own_values::require_one_scale;
use crate::errors::from_datafusion;
use crate::functions::calls::CallContext;
use crate::types::{Kind, SqlType, Typed};

/// `operator` is one of `+`, `-`, `*` and `%`.
pub fn compute(left: Typed, operator: Operator, right: Typed, context: &CallContext) -> Result<Typed> {
    let (left, right) = (to_number(left, context)?, to_number(right, context)?);
    match (Class::of(&left), Class::of(&right)) {
        (Class::Integer, Class::Integer) => {
            let operation = match operator {
                Operator::Plus => IntegerOperation::Add,
                Operator::Minus => IntegerOperation::Subtract,
                Operator::Multiply => IntegerOperation::Multiply,
                _ => IntegerOperation::Remainder,
            };
            let is_unsigned = is_unsigned(&left) || (is_unsigned(&right) && operator != Operator::Modulo);
            Ok(on_integers(left, IntegerArithmetic { operation, is_unsigned }, right))
        }
        (Class::Double, _) | (_, Class::Double) => on_doubles(left, operator, right, context),
        _ => on_decimals(left, operator, right),
    }
}

/// `/`, which is null for a division by zero.
pub fn divide(dividend: Typed, divisor: Typed, context: &CallContext) -> Result<Typed> {
    let (dividend, divisor) = (to_number(dividend, context)?, to_number(divisor, context)?);
    if !Class::of(&dividend).is_exact() || !Class::of(&divisor).is_exact() {
        return on_doubles(dividend, Operator::Divide, divisor, context);
    }
    require_one_scale(&dividend)?;
    let data_type = Digits::of(&dividend).of_quotient(Digits::of(&divisor)).data_type();
    let kind = Kind::Decimal { scale: (shown_digits(&dividend) + DIVISION_DIGITS).min(MOST_SHOWN_DIGITS) };
    let quotient = apply(Quotient(data_type.clone()), vec![dividend.expr, divisor.expr]);
    Ok(folded(Typed::new(quotient, SqlType { data_type, kind })))
}

/// `DIV`, which is exact whatever its operands are.
pub fn divide_whole(dividend: Typed, divisor: Typed, context: &CallContext) -> Result<Typed> {
    let exact = |operand: Typed| {
        let number = to_number(operand, context)?;
        if Class::of(&number).is_exact() { Ok(number) } else { cast_with("cast_decimal", number, &[65, 30], context) }
    };
    let (dividend, divisor) = (exact(dividend)?, exact(divisor)?);
    if Class::of(&dividend) == Class::Integer && Class::of(&divisor) == Class::Integer {
        let is_unsigned = is_unsigned(&dividend) || is_unsigned(&divisor);
        return Ok(on_integers(
            dividend,
            IntegerArithmetic { operation: IntegerOperation::Divide, is_unsigned },
            divisor,
        ));
    }
    let quotient = Quotient(DataType::Decimal128(DECIMAL128_MAX_PRECISION, 0));
    let sql_type = SqlType::of(quotient.0.clone());
    Ok(widened(Typed::new(apply(quotient, vec![dividend.expr, divisor.expr]), sql_type), SqlType::signed()))
}

pub fn negate(value: Typed, context: &CallContext) -> Result<Typed> {
    let number = to_number(value, context)?;
    if let Some(ScalarValue::UInt64(Some(large))) = as_literal(&number) {
        return constant::number(&format!("-{large}"));
    }
    if Class::of(&number) == Class::Integer {
        let subtraction = IntegerArithmetic { operation: IntegerOperation::Subtract, is_unsigned: false };
        return Ok(on_integers(integer(0), subtraction, number));
    }
    Ok(folded(Typed::new(Expr::Negative(Box::new(number.expr)), number.sql_type)))
}

/// `operator` is one of `&`, `|`, `^`, `<<` and `>>`. They work on 64 bits with no sign.
pub fn on_bits(left: Typed, operator: Operator, right: Typed, context: &CallContext) -> Result<Typed> {
    let (left, right) = (to_bits(left, context)?, to_bits(right, context)?);
    let operation = match operator {
        Operator::BitwiseShiftLeft => IntegerOperation::ShiftLeft,
        Operator::BitwiseShiftRight => IntegerOperation::ShiftRight,
        _ => return Ok(Typed::new(binary_expr(left.expr, operator, right.expr), SqlType::unsigned())),
    };
    Ok(on_integers(left, IntegerArithmetic { operation, is_unsigned: true }, right))
}

pub fn invert_bits(value: Typed, context: &CallContext) -> Result<Typed> {
    on_bits(value, Operator::BitwiseXor, constant::literal(ScalarValue::UInt64(Some(u64::MAX))), context)
}

fn is_unsigned(number: &Typed) -> bool {
    *number.kind() == Kind::Integer { unsigned: true }
}

pub fn shown_digits(number: &Typed) -> u8 {
    if let Kind::Decimal { scale } = number.kind() { *scale } else { 0 }
}

fn on_integers(left: Typed, arithmetic: IntegerArithmetic, right: Typed) -> Typed {
    let data_type = arithmetic.result_type(&[left.sql_type.data_type, right.sql_type.data_type]);
    let kind = Kind::Integer { unsigned: arithmetic.is_unsigned };
    folded(Typed::new(apply(arithmetic, vec![left.expr, right.expr]), SqlType { data_type, kind }))
}

fn on_doubles(left: Typed, operator: Operator, right: Typed, context: &CallContext) -> Result<Typed> {
    let right = null_if_it_divides_by_zero(operator, to_double(right, context)?)?;
    Ok(Typed::new(binary_expr(to_double(left, context)?.expr, operator, right), SqlType::double()))
}

fn on_decimals(left: Typed, operator: Operator, right: Typed) -> Result<Typed> {
    let (left_digits, right_digits) = (Digits::of(&left), Digits::of(&right));
    let is_product = operator == Operator::Multiply;
    let (most_digits, scale) = if is_product {
        (left_digits.total() + right_digits.total(), shown_digits(&left) + shown_digits(&right))
    } else {
        (left_digits.covering(right_digits).total(), shown_digits(&left).max(shown_digits(&right)))
    };
    let is_wide = most_digits >= u32::from(DECIMAL128_MAX_PRECISION);
    let as_decimal = |operand: Typed, digits: Digits| {
        let precision = digits.total().clamp(1, DECIMAL256_MAX_PRECISION.into()) as u8;
        let width = if is_wide { DataType::Decimal256 } else { DataType::Decimal128 };
        widened(operand, SqlType::of(width(precision, digits.after_point as i8)))
    };
    let (left, right) = (as_decimal(left, left_digits), as_decimal(right, right_digits));
    let result_type = BinaryTypeCoercer::new(left.data_type(), &operator, right.data_type()).get_result_type();
    let data_type = result_type.map_err(|_| Error::invalid("a DECIMAL has too many digits; round an operand"))?;
    let expr = binary_expr(left.expr, operator, null_if_it_divides_by_zero(operator, right)?);
    Ok(Typed::new(expr, SqlType { data_type, kind: Kind::Decimal { scale: scale.min(MOST_SHOWN_DIGITS) } }))
}

fn null_if_it_divides_by_zero(operator: Operator, right: Typed) -> Result<Expr> {
    if !matches!(operator, Operator::Divide | Operator::Modulo) {
        return Ok(right.expr);
    }
    let zero = ScalarValue::new_zero(right.data_type()).map_err(from_datafusion)?;
    Ok(nullif(without_negative_zero(right), lit(zero)))
}

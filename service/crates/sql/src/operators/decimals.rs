//! The sizes of exact numbers, and the computations on decimals that Arrow does otherwise than MySQL.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Decimal256Array};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DECIMAL256_MAX_PRECISION, DataType, Decimal256Type, i256};
use datafusion::error::Result;
use datafusion::logical_expr::Expr;
use datafusion::scalar::ScalarValue;
use snapflight_core::Error;
use snapflight_core::column_type::ColumnType;

use super::kernel::{Kernel, Operands};
use crate::errors::to_datafusion;
use crate::types::Typed;

/// The most digits that MySQL shows after the point.
pub const MOST_SHOWN_DIGITS: u8 = 30;
/// A quotient shows this many more digits than its dividend. It is MySQL's `div_precision_increment`.
pub const DIVISION_DIGITS: u8 = 4;
/// MySQL holds decimals in groups of this many digits, and computes a quotient to the end of a group.
const GROUP_DIGITS: u32 = 9;
/// More digits after the point would leave too little room before it.
const MOST_HELD_DIGITS: u32 = 36;

/// How many digits an exact number has room for.
#[derive(Clone, Copy, Default)]
pub struct Digits {
    pub before_point: u32,
    pub after_point: u32,
}

impl Digits {
    pub fn of(number: &Typed) -> Self {
        if let Expr::Literal(ScalarValue::Int64(Some(integer)), _) = number.expr {
            return Self { before_point: integer.unsigned_abs().checked_ilog10().unwrap_or(0) + 1, after_point: 0 };
        }
        Self::of_type(number.data_type())
    }

    fn of_type(data_type: &DataType) -> Self {
        let whole = |before_point| Self { before_point, after_point: 0 };
        match data_type {
            DataType::Decimal128(precision, scale) | DataType::Decimal256(precision, scale) => {
                let after_point = u32::try_from(*scale).unwrap_or(0);
                Self { before_point: u32::from(*precision).saturating_sub(after_point), after_point }
            }
            DataType::UInt64 => whole(20),
            DataType::Int64 => whole(19),
            _ => whole(10),
        }
    }

    /// Room for the values of both.
    pub fn covering(self, other: Self) -> Self {
        Self {
            before_point: self.before_point.max(other.before_point),
            after_point: self.after_point.max(other.after_point),
        }
    }

    /// The digits to which MySQL computes `self / divisor`.
    pub fn of_quotient(self, divisor: Self) -> Self {
        let in_groups = |digits: u32| digits.next_multiple_of(GROUP_DIGITS);
        let held = in_groups(self.after_point) + in_groups(divisor.after_point);
        let wanted = self.after_point + divisor.after_point + u32::from(DIVISION_DIGITS);
        Self {
            before_point: self.before_point + divisor.after_point,
            after_point: in_groups(held.max(wanted)).min(MOST_HELD_DIGITS),
        }
    }

    pub fn total(self) -> u32 {
        self.before_point + self.after_point
    }

    pub fn data_type(self) -> DataType {
        ColumnType::decimal(self.total(), self.after_point).data_type()
    }
}

fn out_of_range() -> datafusion::error::DataFusionError {
    to_datafusion(Error::invalid("a DECIMAL value is out of range; cast an operand to DOUBLE"))
}

fn cast_exactly(array: &ArrayRef, data_type: &DataType) -> Result<ArrayRef> {
    cast_with_options(array, data_type, &CastOptions { safe: false, ..CastOptions::default() })
        .map_err(|_| out_of_range())
}

/// Rounds half away from zero. A cast would do the same, but DataFusion may move one to the other side of a comparison.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Rounding(pub DataType);

impl Kernel for Rounding {
    const NAME: &'static str = "round_decimal";

    fn result_type(&self, _: &[DataType]) -> DataType {
        self.0.clone()
    }

    fn evaluate(&self, operands: &Operands<'_>) -> Result<ArrayRef> {
        let mut numbers = operands.get(0)?;
        // Arrow's cast panics on a large number that lies beneath a null, as in the MIN of no values.
        if let Some(wide) = numbers.as_primitive_opt::<Decimal256Type>() {
            numbers = Arc::new(wide.unary_opt::<_, Decimal256Type>(Some).with_data_type(wide.data_type().clone()));
        }
        cast_exactly(&numbers, &self.0)
    }
}

/// Divides exact numbers, and cuts the quotient off at the scale of its type. It is null for a division by zero.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Quotient(pub DataType);

impl Kernel for Quotient {
    const NAME: &'static str = "divide_decimal";

    fn result_type(&self, _: &[DataType]) -> DataType {
        self.0.clone()
    }

    fn evaluate(&self, operands: &Operands<'_>) -> Result<ArrayRef> {
        let dividends = widest(&operands.get(0)?)?;
        let divisors = widest(&operands.get(1)?)?;
        let scale = Digits::of_type(&self.0).after_point as i8;
        let shift = i32::from(scale) + i32::from(divisors.scale()) - i32::from(dividends.scale());
        let power = |exponent: i32| i256::from_i128(10).checked_pow(exponent.max(0) as u32).ok_or_else(out_of_range);
        let (dividend_factor, divisor_factor) = (power(shift)?, power(-shift)?);

        let mut quotients = Decimal256Array::builder(operands.rows);
        for pair in dividends.iter().zip(&divisors) {
            let (Some(dividend), Some(divisor)) = pair else {
                quotients.append_null();
                continue;
            };
            let dividend = dividend.checked_mul(dividend_factor).ok_or_else(out_of_range)?;
            quotients
                .append_option(dividend.checked_div(divisor.checked_mul(divisor_factor).ok_or_else(out_of_range)?));
        }
        let quotients: ArrayRef =
            Arc::new(quotients.finish().with_precision_and_scale(DECIMAL256_MAX_PRECISION, scale)?);
        cast_exactly(&quotients, &self.0)
    }
}

fn widest(numbers: &ArrayRef) -> Result<Decimal256Array> {
    let scale = Digits::of_type(numbers.data_type()).after_point as i8;
    let widened = cast_exactly(numbers, &DataType::Decimal256(DECIMAL256_MAX_PRECISION, scale))?;
    Ok(widened.as_primitive::<Decimal256Type>().clone())
}

//! Arithmetic on integers, which is exact or an error. It never wraps around.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, PrimitiveArray};
use arrow::datatypes::{ArrowPrimitiveType, DataType, Int64Type, UInt64Type};
use datafusion::error::Result;
use snapflight_core::Error;

use super::kernel::{Kernel, Operands};
use crate::errors::to_datafusion;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum IntegerOperation {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    ShiftLeft,
    ShiftRight,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct IntegerArithmetic {
    pub operation: IntegerOperation,
    /// Whether a negative result is an error.
    pub is_unsigned: bool,
}

impl IntegerArithmetic {
    /// The result is null for a division by zero. A product that is too large for 128 bits is out of range anyway.
    fn compute(&self, left: i128, right: i128) -> Option<i128> {
        let shifted = |shift: fn(u64, u32) -> Option<u64>| {
            Some(u32::try_from(right).ok().and_then(|bits| shift(left as u64, bits)).unwrap_or(0).into())
        };
        match self.operation {
            IntegerOperation::Add => Some(left + right),
            IntegerOperation::Subtract => Some(left - right),
            IntegerOperation::Multiply => Some(left.saturating_mul(right)),
            IntegerOperation::Divide => left.checked_div(right),
            IntegerOperation::Remainder => left.checked_rem(right),
            IntegerOperation::ShiftLeft => shifted(u64::checked_shl),
            IntegerOperation::ShiftRight => shifted(u64::checked_shr),
        }
    }

    fn results<T: ArrowPrimitiveType>(&self, left: &Integers, right: &Integers, rows: usize) -> Result<ArrayRef>
    where
        T::Native: TryFrom<i128>,
    {
        let mut results = PrimitiveArray::<T>::builder(rows);
        for row in 0..rows {
            let Some(exact) = left.get(row).zip(right.get(row)).and_then(|(left, right)| self.compute(left, right))
            else {
                results.append_null();
                continue;
            };
            match T::Native::try_from(exact) {
                Ok(result) if exact >= 0 || !self.is_unsigned => results.append_value(result),
                _ => return Err(to_datafusion(self.out_of_range())),
            }
        }
        Ok(Arc::new(results.finish()))
    }

    fn out_of_range(&self) -> Error {
        let (type_name, remedy) =
            if self.is_unsigned { ("BIGINT UNSIGNED", "SIGNED") } else { ("BIGINT", "DECIMAL(65)") };
        Error::invalid(format!("a {type_name} value is out of range; cast an operand to {remedy}"))
    }
}

impl Kernel for IntegerArithmetic {
    const NAME: &'static str = "integer_arithmetic";

    /// A result whose operands lie in signed arrays does too, even if their type is unsigned.
    fn result_type(&self, operands: &[DataType]) -> DataType {
        if self.is_unsigned && operands.contains(&DataType::UInt64) { DataType::UInt64 } else { DataType::Int64 }
    }

    fn evaluate(&self, operands: &Operands<'_>) -> Result<ArrayRef> {
        let left = operands.get(0)?;
        let right = operands.get(1)?;
        let result_type = self.result_type(&[left.data_type().clone(), right.data_type().clone()]);
        let (left, right) = (Integers::new(&left)?, Integers::new(&right)?);
        if result_type == DataType::UInt64 {
            return self.results::<UInt64Type>(&left, &right, operands.rows);
        }
        self.results::<Int64Type>(&left, &right, operands.rows)
    }
}

enum Integers {
    Signed(PrimitiveArray<Int64Type>),
    Unsigned(PrimitiveArray<UInt64Type>),
}

impl Integers {
    fn new(array: &ArrayRef) -> Result<Self> {
        if let Some(unsigned) = array.as_primitive_opt::<UInt64Type>() {
            return Ok(Self::Unsigned(unsigned.clone()));
        }
        Ok(Self::Signed(arrow::compute::cast(array, &DataType::Int64)?.as_primitive().clone()))
    }

    #[inline]
    fn get(&self, row: usize) -> Option<i128> {
        use arrow::array::Array;
        match self {
            Self::Signed(values) => values.is_valid(row).then(|| values.value(row).into()),
            Self::Unsigned(values) => values.is_valid(row).then(|| values.value(row).into()),
        }
    }
}

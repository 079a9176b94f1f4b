//! A sum of doubles that is the same in whatever order its values come.
//!
//! The sum is kept without any rounding, as a few doubles whose digits do not overlap (Shewchuk, "Adaptive Precision
//! Floating-Point Arithmetic"), and rounded once at the end.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, Field, FieldRef, Float64Type, Int64Type};
use datafusion::error::Result;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, Expr, Signature, Volatility};
use datafusion::scalar::ScalarValue;

pub fn exact_sum(double: Expr) -> Expr {
    let signature = Signature::exact(vec![DataType::Float64], Volatility::Immutable);
    AggregateUDF::new_from_impl(ExactSum { signature }).call(vec![double])
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct ExactSum {
    signature: Signature,
}

impl AggregateUDFImpl for ExactSum {
    fn name(&self) -> &str {
        "exact_sum"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Float64)
    }

    fn state_fields(&self, arguments: StateFieldsArgs<'_>) -> Result<Vec<FieldRef>> {
        let field =
            |part: &str, data_type| Arc::new(Field::new(format!("{}[{part}]", arguments.name), data_type, true));
        Ok(vec![field("parts", DataType::Binary), field("count", DataType::Int64)])
    }

    fn accumulator(&self, _: AccumulatorArgs<'_>) -> Result<Box<dyn Accumulator>> {
        Ok(Box::<Sum>::default())
    }
}

#[derive(Debug, Default)]
struct Sum {
    /// The smallest is first.
    parts: Vec<f64>,
    count: i64,
}

/// `high + low` is exactly the sum of two doubles.
struct Split {
    high: f64,
    low: f64,
}

fn split_sum(left: f64, right: f64) -> Split {
    let high = left + right;
    let taken_of_right = high - left;
    Split { high, low: (left - (high - taken_of_right)) + (right - taken_of_right) }
}

impl Sum {
    fn add(&mut self, mut value: f64) {
        self.parts.retain_mut(|part| {
            let Split { high, low } = split_sum(value, *part);
            value = high;
            *part = low;
            low != 0.0 && high.is_finite()
        });
        self.parts.push(value);
    }

    /// The nearest double. The parts depend on the order of the values, and this does not.
    fn rounded(&self) -> f64 {
        let mut largest_first = self.parts.iter().rev();
        let mut total = 0.0;
        while let Some(part) = largest_first.next() {
            let Split { high, low } = split_sum(total, *part);
            total = high;
            if low != 0.0 {
                // What looks like half of the last digit is more than half if the smaller parts add to it.
                let is_half = (high + 2.0 * low) - high == 2.0 * low;
                let has_more = largest_first.next().is_some_and(|smaller| (*smaller < 0.0) == (low < 0.0));
                return if is_half && has_more { high + 2.0 * low } else { high };
            }
        }
        total
    }

    fn add_all(&mut self, values: &ArrayRef, sign: i8) {
        for value in values.as_primitive::<Float64Type>().iter().flatten() {
            self.add(value * f64::from(sign));
            self.count += i64::from(sign);
        }
    }
}

impl Accumulator for Sum {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.add_all(&values[0], 1);
        Ok(())
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.add_all(&values[0], -1);
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        for parts in states[0].as_binary::<i32>().iter().flatten() {
            parts.as_chunks().0.iter().for_each(|part| self.add(f64::from_le_bytes(*part)));
        }
        self.count += states[1].as_primitive::<Int64Type>().iter().flatten().sum::<i64>();
        Ok(())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        let parts = self.parts.iter().flat_map(|part| part.to_le_bytes()).collect();
        Ok(vec![ScalarValue::Binary(Some(parts)), ScalarValue::Int64(Some(self.count))])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        Ok(ScalarValue::Float64((self.count > 0).then(|| self.rounded())))
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.parts.capacity() * size_of::<f64>()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_order_of_the_values_makes_no_difference() {
        let cases =
            [([1e16, 1.0, -1e16, 0.5], 1.5), ([1e16, 1.0, 1e-16, 0.0], 1e16 + 2.0), ([0.1, 0.2, 0.3, 0.0], 0.6)];
        for (mut values, expected) in cases {
            for turn in 0..8 {
                if turn == 4 {
                    values.reverse()
                } else {
                    values.rotate_left(1)
                }
                let mut sum = Sum::default();
                values.into_iter().for_each(|value| sum.add(value));
                assert_eq!(sum.rounded(), expected, "{values:?}");
            }
        }
    }
}

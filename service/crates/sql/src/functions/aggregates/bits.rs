//! MySQL's `BIT_AND`, `BIT_OR` and `BIT_XOR`, which are never null.

use std::sync::{Arc, LazyLock};

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, UInt64Type};
use datafusion::error::Result;
use datafusion::logical_expr::{Accumulator, AggregateUDF, Volatility, create_udaf};
use datafusion::scalar::ScalarValue;

pub static FUNCTIONS: LazyLock<[Arc<AggregateUDF>; 3]> = LazyLock::new(|| {
    [
        function("bit_and", Bits { bits: u64::MAX, combine: |left, right| left & right }),
        function("bit_or", Bits { bits: 0, combine: |left, right| left | right }),
        function("bit_xor", Bits { bits: 0, combine: |left, right| left ^ right }),
    ]
});

fn function(name: &str, of_no_rows: Bits) -> Arc<AggregateUDF> {
    let types = vec![DataType::UInt64];
    Arc::new(create_udaf(
        name,
        types.clone(),
        Arc::new(DataType::UInt64),
        Volatility::Immutable,
        Arc::new(move |_| Ok(Box::new(of_no_rows))),
        Arc::new(types),
    ))
}

#[derive(Clone, Copy, Debug)]
struct Bits {
    bits: u64,
    combine: fn(u64, u64) -> u64,
}

impl Accumulator for Bits {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        let numbers = values.iter().flat_map(|array| array.as_primitive::<UInt64Type>()).flatten();
        self.bits = numbers.fold(self.bits, self.combine);
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.update_batch(states)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![self.bits.into()])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        Ok(self.bits.into())
    }

    fn size(&self) -> usize {
        size_of::<Self>()
    }
}

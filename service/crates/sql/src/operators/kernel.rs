//! Makes DataFusion functions of the computations that operators need. No query can call them by name.

use std::fmt::Debug;
use std::hash::Hash;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::error::Result;
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use datafusion::scalar::ScalarValue;
use snapflight_core::Error;

use crate::errors::to_datafusion;

/// A function of arrays. Two kernels that are equal must give the same results.
pub trait Kernel: Debug + Eq + Hash + Send + Sync + 'static {
    /// The name that `EXPLAIN` shows.
    const NAME: &'static str;
    /// Whether the result may be null where no operand is.
    const MAY_MAKE_NULL: bool = true;

    fn result_type(&self, operands: &[DataType]) -> DataType;

    fn evaluate(&self, operands: &Operands<'_>) -> Result<ArrayRef>;

    /// Whether a call on constants may be replaced by its value.
    fn may_fold(&self) -> bool {
        true
    }

    /// Whether DataFusion may compute a call elsewhere in the plan than where it stands.
    fn may_move(&self) -> bool {
        true
    }
}

/// The operands of a kernel, for one batch.
pub struct Operands<'a> {
    values: &'a [ColumnarValue],
    pub rows: usize,
}

impl Operands<'_> {
    pub fn all(&self) -> Result<Vec<ArrayRef>> {
        self.values.iter().map(|value| value.to_array(self.rows)).collect()
    }

    pub fn get(&self, index: usize) -> Result<ArrayRef> {
        self.values[index].to_array(self.rows)
    }

    pub fn get_as(&self, index: usize, data_type: &DataType) -> Result<ArrayRef> {
        Ok(cast(&self.get(index)?, data_type)?)
    }

    /// An operand with just one value if it is a constant, so that a long one is not copied for each row.
    pub fn get_compact(&self, index: usize, data_type: &DataType) -> Result<ArrayRef> {
        let array = match &self.values[index] {
            ColumnarValue::Scalar(constant) => constant.to_array()?,
            ColumnarValue::Array(array) => Arc::clone(array),
        };
        Ok(cast(&array, data_type)?)
    }
}

pub fn apply<K: Kernel>(kernel: K, operands: Vec<Expr>) -> Expr {
    let volatility = if kernel.may_move() { Volatility::Immutable } else { Volatility::Volatile };
    let function = KernelFunction { kernel, signature: Signature::variadic_any(volatility) };
    Expr::ScalarFunction(ScalarFunction::new_udf(Arc::new(ScalarUDF::new_from_impl(function)), operands))
}

/// The kernel and the operands of an expression that [`apply`] has made with a kernel of this type.
pub fn applied<K: Kernel>(expr: &Expr) -> Option<(&K, &[Expr])> {
    let Expr::ScalarFunction(call) = expr else { return None };
    Some((kernel_of(&call.func)?, &call.args))
}

pub fn kernel_of<K: Kernel>(function: &ScalarUDF) -> Option<&K> {
    Some(&function.inner().downcast_ref::<KernelFunction<K>>()?.kernel)
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct KernelFunction<K> {
    kernel: K,
    signature: Signature,
}

impl<K: Kernel> ScalarUDFImpl for KernelFunction<K> {
    fn name(&self) -> &str {
        K::NAME
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, operands: &[DataType]) -> Result<DataType> {
        Ok(self.kernel.result_type(operands))
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs<'_>) -> Result<FieldRef> {
        let types: Vec<DataType> = call.arg_fields.iter().map(|operand| operand.data_type().clone()).collect();
        let is_nullable = K::MAY_MAKE_NULL || call.arg_fields.iter().any(|operand| operand.is_nullable());
        Ok(Arc::new(Field::new(K::NAME, self.kernel.result_type(&types), is_nullable)))
    }

    fn should_evaluate_const(&self, _: &[&ScalarValue]) -> bool {
        self.kernel.may_fold()
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        if call.args.iter().all(|operand| matches!(operand, ColumnarValue::Scalar(_))) {
            let result = self.kernel.evaluate(&Operands { values: &call.args, rows: 1 })?;
            return ScalarValue::try_from_array(&result, 0).map(ColumnarValue::Scalar);
        }
        self.kernel.evaluate(&Operands { values: &call.args, rows: call.number_rows }).map(ColumnarValue::Array)
    }
}

/// `value`, or the error `complaint` if `is_wrong` holds in a row for which the value is computed.
pub fn checked(value: Expr, is_wrong: Expr, complaint: &'static str) -> Expr {
    apply(Check { complaint }, vec![value, is_wrong])
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Check {
    complaint: &'static str,
}

impl Kernel for Check {
    const NAME: &'static str = "checked";

    fn result_type(&self, operands: &[DataType]) -> DataType {
        operands[0].clone()
    }

    fn evaluate(&self, operands: &Operands<'_>) -> Result<ArrayRef> {
        let is_wrong = operands.get_as(1, &DataType::Boolean)?;
        if !is_wrong.is_empty() && is_wrong.as_boolean().true_count() > 0 {
            return Err(to_datafusion(Error::invalid(self.complaint)));
        }
        operands.get(0)
    }
}

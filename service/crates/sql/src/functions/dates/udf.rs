//! Applies a date function's definition to arrays, for DataFusion.

use arrow::array::{Array, ArrayRef, AsArray, Float64Array, StringArray};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility};
use datafusion::scalar::ScalarValue;
use snapflight_core::cell::{Cell, ColumnBuilder};
use snapflight_core::column_type::{ColumnType, timestamp_type};
use snapflight_core::instant::{DAY, Written};
use snapflight_core::{Error, Result, literal};

use super::calendar::from_micros;
use super::definitions::{Arguments, DEFINITIONS, Definition, Parameter};
use crate::errors::to_datafusion;

pub fn functions() -> impl Iterator<Item = ScalarUDF> {
    DEFINITIONS.iter().enumerate().map(|(index, definition)| {
        let signature = Signature::any(definition.parameters.len(), Volatility::Immutable);
        ScalarUDF::new_from_impl(DateFunction { index, signature })
    })
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct DateFunction {
    /// The function's position in [`DEFINITIONS`].
    index: usize,
    signature: Signature,
}

impl DateFunction {
    fn definition(&self) -> &'static Definition {
        &DEFINITIONS[self.index]
    }

    fn result_type(&self, first_argument: Option<&DataType>) -> ColumnType {
        match self.definition().returns {
            Some(fixed) => fixed,
            None if first_argument == Some(&DataType::Date32) => ColumnType::Date,
            None => ColumnType::Timestamp,
        }
    }

    /// The function's value for each row. It is null wherever an argument is.
    fn evaluate(&self, arrays: &[ArrayRef]) -> Result<ArrayRef> {
        let definition = self.definition();
        let columns = arrays.iter().zip(definition.parameters).map(|(array, to)| ArgumentColumn::convert(array, *to));
        let columns = columns.collect::<Result<Vec<_>>>()?;
        let result_type = self.result_type(arrays.first().map(|array| array.data_type()));
        let rows = arrays.first().map_or(0, |array| array.len());

        let mut results = ColumnBuilder::new(result_type, rows);
        let mut arguments = Arguments::default();
        for row in 0..rows {
            arguments.clear();
            let has_all_arguments = columns.iter().all(|column| column.push_value(row, &mut arguments));
            let result = if has_all_arguments { (definition.evaluate)(&arguments)? } else { Cell::Null };
            results.push(&match result {
                Cell::Int(micros) if result_type == ColumnType::Date => Cell::Int(micros.div_euclid(DAY)),
                other => other,
            });
        }
        results.finish()
    }
}

impl ScalarUDFImpl for DateFunction {
    fn name(&self) -> &str {
        self.definition().name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, arguments: &[DataType]) -> datafusion::error::Result<DataType> {
        Ok(self.result_type(arguments.first()).data_type())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> datafusion::error::Result<ColumnarValue> {
        let results = self.evaluate(&ColumnarValue::values_to_arrays(&call.args)?).map_err(to_datafusion)?;
        if call.args.iter().all(|argument| matches!(argument, ColumnarValue::Scalar(_))) {
            return Ok(ColumnarValue::Scalar(ScalarValue::try_from_array(&results, 0)?));
        }
        Ok(ColumnarValue::Array(results))
    }
}

/// The values of one argument, in the type of its parameter.
enum ArgumentColumn {
    /// Microseconds since 1970.
    Times(Vec<Option<i64>>),
    Numbers(Float64Array),
    Texts(StringArray),
}

impl ArgumentColumn {
    fn convert(array: &ArrayRef, parameter: Parameter) -> Result<Self> {
        Ok(match parameter {
            Parameter::Time => Self::Times(to_times(array)?),
            Parameter::Number => Self::Numbers(cast_argument(array, &DataType::Float64)?.as_primitive().clone()),
            Parameter::Text => Self::Texts(cast_argument(array, &DataType::Utf8)?.as_string().clone()),
        })
    }

    /// Adds a row's value to `arguments`. Returns false instead if it is null, or a time beyond the calendar.
    fn push_value<'a>(&'a self, row: usize, arguments: &mut Arguments<'a>) -> bool {
        match self {
            Self::Times(micros) if let Some(time) = micros[row].and_then(from_micros) => arguments.times.push(time),
            Self::Numbers(numbers) if numbers.is_valid(row) => arguments.numbers.push(numbers.value(row)),
            Self::Texts(texts) if texts.is_valid(row) => arguments.texts.push(texts.value(row)),
            _ => return false,
        }
        true
    }
}

/// Timestamps, dates or texts as microseconds since 1970. A text that is no time becomes null.
fn to_times(array: &ArrayRef) -> Result<Vec<Option<i64>>> {
    match array.data_type() {
        DataType::Timestamp(..) => literal::micros(array),
        DataType::Date32 | DataType::Date64 | DataType::Null => {
            literal::micros(&cast_argument(array, &timestamp_type())?)
        }
        DataType::Utf8 | DataType::Utf8View | DataType::LargeUtf8 => {
            let texts = cast_argument(array, &DataType::Utf8)?;
            Ok(texts.as_string::<i32>().iter().map(|text| Some(Written::parse(text?).ok()?.micros_in_utc())).collect())
        }
        other => Err(Error::invalid(format!("a date function cannot take {other}"))),
    }
}

fn cast_argument(array: &ArrayRef, data_type: &DataType) -> Result<ArrayRef> {
    cast(array, data_type).map_err(|error| Error::invalid(error.to_string()))
}

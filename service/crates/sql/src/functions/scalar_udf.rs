//! One call of one of our functions, as DataFusion sees it.
//!
//! It is made for its place in a query, with the types of its arguments and the session's zone. Nothing is registered
//! with DataFusion, so the number of functions has no bearing on the time that planning takes.

use std::fmt;
use std::hash::{Hash, Hasher};

use arrow::array::ArrayRef;
use arrow::buffer::Buffer;
use arrow::datatypes::DataType;
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDFImpl, Signature, Volatility};
use datafusion::scalar::ScalarValue;
use snapflight_core::{ErrorKind, Result};

use super::call::{Call, CallSite};
use super::definition::Definition;
use super::limits::{
    FREE_GROWTH_BYTES, MAX_BATCH_BYTES, MAX_VALUE_BYTES, batch_too_large, inflated_buffer, value_too_large,
};
use super::outcome::optional;
use super::values::reader::Reader;
use super::values::value::Value;
use super::values::writer::Writer;
use crate::errors::{from_datafusion, to_datafusion};
use crate::types::{Dialect, Kind};

/// A larger result of constant arguments does not become a literal, which DataFusion would copy for each row unasked.
const MAX_LITERAL_BYTES: usize = 4 << 10;
/// Results are inflated if they have this many bytes more than twice their largest argument.
const INFLATION_BYTES: usize = 4 << 20;

pub struct BoundFunction {
    definition: &'static Definition,
    site: CallSite,
    signature: Signature,
}

/// The values of one argument. A constant has a single row.
struct Column<'a> {
    reader: Reader<'a>,
    is_constant: bool,
}

impl BoundFunction {
    pub fn new(definition: &'static Definition, site: CallSite) -> Self {
        let signature = match site.argument_types.len() + site.own_arguments.len() {
            0 => Signature::nullary(Volatility::Immutable),
            count => Signature::any(count, Volatility::Immutable),
        };
        Self { definition, site, signature }
    }

    fn evaluate(&self, arguments: &[ColumnarValue], rows: usize) -> Result<ArrayRef> {
        let site = &self.site;
        // With MySQL's meaning, a plan holds readings of the session's clock. With Snowflake's it holds instants.
        let zone = (site.dialect == Dialect::Snowflake).then_some(&site.zone);
        let mut columns = Vec::new();
        let types = site.argument_types.iter().chain(site.own_arguments.iter().map(|own| &own.sql_type));
        for (argument, sql_type) in arguments.iter().zip(types) {
            let is_constant = matches!(argument, ColumnarValue::Scalar(_));
            let array = argument.to_array(if is_constant { 1 } else { rows }).map_err(from_datafusion)?;
            columns.push(Column { reader: Reader::new(&array, sql_type, zone)?, is_constant });
        }
        let input_bytes = columns.iter().map(|column| column.reader.total_bytes()).max().unwrap_or(0);
        let max_batch_bytes = MAX_BATCH_BYTES.max(input_bytes + rows * FREE_GROWTH_BYTES).min(i32::MAX as usize);

        let mut writer = Writer::new(&site.result_type.data_type, zone);
        let mut values = vec![Value::Null; columns.len()];
        for row in 0..rows {
            for (value, column) in values.iter_mut().zip(&columns) {
                if row == 0 || !column.is_constant {
                    *value = column.reader.value(row);
                }
            }
            writer.push(&self.evaluate_row(&values)?)?;
            if writer.total_bytes() > max_batch_bytes {
                return Err(batch_too_large(site.name));
            }
        }
        if writer.total_bytes() > 2 * input_bytes + INFLATION_BYTES {
            return writer.finish(&|bytes| inflated_buffer(site.name, bytes));
        }
        writer.finish(&|bytes| Ok(Buffer::from_vec(bytes)))
    }

    fn evaluate_row<'a>(&'a self, values: &'a [Value<'a>]) -> Result<Value<'a>> {
        let (values, own_values) = values.split_at(self.site.argument_types.len());
        if !self.definition.takes_nulls && values.iter().any(Value::is_null) {
            return Ok(Value::Null);
        }
        let max_bytes = MAX_VALUE_BYTES.max(values.iter().map(size).max().unwrap_or(0) + FREE_GROWTH_BYTES);
        let call = Call { site: &self.site, values, own_values, max_bytes };
        Ok(match optional((self.definition.evaluate)(&call))?.unwrap_or(Value::Null) {
            result if size(&result) > max_bytes => return Err(value_too_large(self.site.name)),
            Value::Text(text) if self.site.is_binary && self.site.result_type.kind == Kind::Binary => {
                Value::Bytes(text.chars().map(|byte| byte as u8).collect())
            }
            result => result,
        })
    }
}

fn size(value: &Value<'_>) -> usize {
    match value {
        Value::Text(text) | Value::Json(text) => text.len(),
        Value::Bytes(bytes) => bytes.len(),
        _ => 0,
    }
}

impl ScalarUDFImpl for BoundFunction {
    fn name(&self) -> &str {
        self.site.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> datafusion::error::Result<DataType> {
        Ok(self.site.result_type.data_type.clone())
    }

    fn should_evaluate_const(&self, arguments: &[&ScalarValue]) -> bool {
        if !matches!(self.site.result_type.data_type, DataType::Utf8 | DataType::Binary) {
            return true;
        }
        let arguments: Vec<_> = arguments.iter().map(|value| ColumnarValue::Scalar((*value).clone())).collect();
        self.evaluate(&arguments, 1).is_ok_and(|result| result.get_buffer_memory_size() <= MAX_LITERAL_BYTES)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> datafusion::error::Result<ColumnarValue> {
        let evaluate = |rows| {
            self.evaluate(&call.args, rows).map_err(|error| {
                to_datafusion(if error.kind == ErrorKind::Invalid { error.within(self.site.name) } else { error })
            })
        };
        if call.args.iter().all(|argument| matches!(argument, ColumnarValue::Scalar(_))) {
            let result = evaluate(1)?;
            if result.get_buffer_memory_size() <= MAX_LITERAL_BYTES {
                return Ok(ColumnarValue::Scalar(ScalarValue::try_from_array(&result, 0)?));
            }
            if call.number_rows == 1 {
                return Ok(ColumnarValue::Array(result));
            }
        }
        evaluate(call.number_rows).map(ColumnarValue::Array)
    }
}

impl fmt::Debug for BoundFunction {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.site.fmt(formatter)
    }
}

impl PartialEq for BoundFunction {
    fn eq(&self, other: &Self) -> bool {
        self.definition.usage == other.definition.usage && self.site == other.site
    }
}

impl Eq for BoundFunction {}

impl Hash for BoundFunction {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.site.name.hash(hasher);
    }
}

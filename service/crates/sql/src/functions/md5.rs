//! `md5(text)`, which pipelines use for surrogate keys and to detect changes.

use std::sync::Arc;

use arrow::array::{AsArray, StringArray};
use arrow::datatypes::DataType;
use datafusion::error::Result;
use datafusion::logical_expr::{ColumnarValue, ScalarUDF, Volatility, create_udf};
use md5::{Digest, Md5};

pub fn function() -> ScalarUDF {
    create_udf("md5", vec![DataType::Utf8], DataType::Utf8, Volatility::Immutable, Arc::new(hex_digests))
}

fn hex_digests(arguments: &[ColumnarValue]) -> Result<ColumnarValue> {
    let texts = ColumnarValue::values_to_arrays(arguments)?.swap_remove(0);
    let digests = texts.as_string::<i32>().iter().map(|text| Some(hex::encode(Md5::digest(text?))));
    Ok(ColumnarValue::Array(Arc::new(digests.collect::<StringArray>())))
}

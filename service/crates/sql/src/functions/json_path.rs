//! `json_path(document, key, ...)`, which `document:a.b[0]` stands for.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringArray};
use arrow::datatypes::DataType;
use datafusion::error::Result;
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility};
use serde::de::IgnoredAny;
use snapflight_core::json;

pub fn function() -> ScalarUDF {
    ScalarUDF::new_from_impl(JsonPath(Signature::variadic(vec![DataType::Utf8], Volatility::Immutable)))
}

/// A JSON value as SQL sees it: a string without its quotes, `None` for null, and anything else as JSON.
pub fn json_to_text(value: &str) -> Option<Cow<'_, str>> {
    if value == "null" {
        return None;
    }
    Some(json::unquote(value).unwrap_or(value.into()))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct JsonPath(Signature);

impl ScalarUDFImpl for JsonPath {
    fn name(&self) -> &str {
        "json_path"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Utf8)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let rows = call.number_rows;
        let arguments = call.args.iter().map(|argument| argument.to_array(rows)).collect::<Result<Vec<_>>>()?;
        let values: StringArray = (0..rows).map(|row| value_at_path(&arguments, row)).collect();
        Ok(ColumnarValue::Array(Arc::new(values)))
    }
}

/// The function's value for one row. It is null if the document is not JSON, or has nothing at the path.
fn value_at_path(arguments: &[ArrayRef], row: usize) -> Option<Cow<'_, str>> {
    let (documents, path) = arguments.split_first()?;
    let document = text_at(documents, row)?;
    serde_json::from_str::<IgnoredAny>(document).ok()?;
    let mut value = document.trim();
    for keys in path {
        value = child(value, text_at(keys, row))?;
    }
    json_to_text(value)
}

fn text_at(texts: &ArrayRef, row: usize) -> Option<&str> {
    texts.is_valid(row).then(|| texts.as_string::<i32>().value(row))
}

/// The member of an object that has the name `key`, or the element of an array that has the index `key`.
fn child<'a>(parent: &'a str, key: Option<&str>) -> Option<&'a str> {
    match parent.as_bytes().first()? {
        b'{' => json::members(parent).find(|(name, _)| json::unquote(name).as_deref() == key).map(|(_, value)| value),
        b'[' => json::elements(parent).nth(key?.parse().ok()?),
        _ => None,
    }
}

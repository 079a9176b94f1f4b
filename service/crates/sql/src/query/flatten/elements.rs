//! The function that lists what FLATTEN finds in each document.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{Array, ArrayBuilder, ArrayRef, AsArray, Int64Builder, ListArray, StringBuilder, StructArray};
use arrow::buffer::OffsetBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, FieldRef, Fields};
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility};
use serde::de::IgnoredAny;
use snapflight_core::render::Renderer;
use snapflight_core::{Error, ErrorKind, Result, json};

use crate::errors::to_datafusion;
use crate::functions::json_path::json_to_text;
use crate::syntax::flatten::MARKER;

/// The most that the elements of one batch of documents may take. Paths and THIS can be many times their document.
const MAX_BATCH_BYTES: usize = 256 << 20;
/// What an element takes beside its texts.
const BYTES_PER_ELEMENT: usize = 32;

/// The function that stands for a FLATTEN until that has been planned. It has the type of VALUE.
pub fn marker_function() -> ScalarUDF {
    ScalarUDF::new_from_impl(Flatten { signature: signature(), is_marker: true })
}

/// It takes the marker's arguments, and gives a list of structs with all of FLATTEN's columns but SEQ.
pub fn elements_function() -> ScalarUDF {
    ScalarUDF::new_from_impl(Flatten { signature: signature(), is_marker: false })
}

fn signature() -> Signature {
    // A call on constants is not to be worked out while it is planned, where nothing bounds its result.
    Signature::any(6, Volatility::Volatile)
}

fn element_fields() -> Fields {
    let field = |name| Field::new(name, if name == "index" { DataType::Int64 } else { DataType::Utf8 }, true);
    ["key", "path", "index", "value", "this"].map(field).into_iter().collect()
}

fn list_item() -> FieldRef {
    Arc::new(Field::new_list_field(DataType::Struct(element_fields()), true))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Flatten {
    signature: Signature,
    is_marker: bool,
}

impl ScalarUDFImpl for Flatten {
    fn name(&self) -> &str {
        if self.is_marker { MARKER } else { "flatten" }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> datafusion::error::Result<DataType> {
        Ok(if self.is_marker { DataType::Utf8 } else { DataType::List(list_item()) })
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> datafusion::error::Result<ColumnarValue> {
        if self.is_marker {
            return Err(to_datafusion(Error::invalid("FLATTEN belongs in FROM")));
        }
        let rows = call.number_rows;
        let arguments = call.args.iter().map(|argument| argument.to_array(rows));
        let arguments = arguments.collect::<datafusion::error::Result<Vec<_>>>()?;
        flatten_all(&arguments).map(ColumnarValue::Array).map_err(to_datafusion)
    }
}

/// The arguments of one row, but for its document.
struct Options<'a> {
    path: &'a str,
    is_recursive: bool,
    takes_arrays: bool,
    takes_objects: bool,
    wants_this: bool,
}

fn flatten_all(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let [input, path, outer, recursive, mode, wants_this] = arguments else {
        return Err(Error::internal("FLATTEN has lost an argument"));
    };
    let path = cast(path, &DataType::Utf8)?;
    let mode = cast(mode, &DataType::Utf8)?;
    let outer = cast(outer, &DataType::Boolean)?;
    let recursive = cast(recursive, &DataType::Boolean)?;
    let is_on = |flags: &ArrayRef, row| flags.is_valid(row) && flags.as_boolean_opt().is_some_and(|it| it.value(row));
    let documents = Renderer::new(input)?;

    let mut elements = Elements::default();
    let mut counts = Vec::with_capacity(input.len());
    for row in 0..input.len() {
        let (takes_arrays, takes_objects) = match mode.as_string::<i32>().value(row).to_ascii_lowercase().as_str() {
            "both" => (true, true),
            "array" => (true, false),
            "object" => (false, true),
            _ => return Err(Error::invalid("FLATTEN's MODE is 'ARRAY', 'OBJECT' or 'BOTH'")),
        };
        let options = Options {
            path: path.as_string::<i32>().value(row),
            is_recursive: is_on(&recursive, row),
            takes_arrays,
            takes_objects,
            wants_this: is_on(wants_this, row),
        };
        let count_before = elements.values.len();
        let document = if input.data_type().is_nested() { Some(documents.json(row)) } else { documents.text(row) };
        let document = document.filter(|document| serde_json::from_str::<IgnoredAny>(document).is_ok());
        let start = document.as_deref().and_then(|document| value_at(document.trim(), options.path));
        if let Some(start) = start {
            elements.add_within(start, &options)?;
        }
        if elements.values.len() == count_before && is_on(&outer, row) {
            let nothing = Element { step: None, path: options.path.to_owned(), value: "null", parent: start };
            elements.add(&nothing, &options)?;
        }
        counts.push(elements.values.len() - count_before);
    }
    Ok(Arc::new(ListArray::try_new(list_item(), OffsetBuffer::from_lengths(counts), elements.finish()?, None)?))
}

/// The JSON at a path such as `a.b[0]`.
fn value_at<'a>(document: &'a str, path: &str) -> Option<&'a str> {
    let steps = path.split(['.', '[', ']']).filter(|step| !step.is_empty());
    steps.map(|step| step.trim_matches(['"', '\''])).try_fold(document, |parent, step| {
        match parent.as_bytes().first()? {
            b'{' => json::members(parent).find(|(name, _)| json::unquote(name).as_deref() == Some(step)).map(|it| it.1),
            b'[' => json::elements(parent).nth(step.parse().ok()?),
            _ => None,
        }
    })
}

enum Step<'a> {
    Key(Cow<'a, str>),
    Index(usize),
}

struct Element<'a> {
    /// What leads to it from its parent.
    step: Option<Step<'a>>,
    path: String,
    value: &'a str,
    parent: Option<&'a str>,
}

/// The elements or members of a value, each with its step.
fn children<'a>(parent: &'a str, options: &Options<'_>) -> Box<dyn Iterator<Item = (Step<'a>, &'a str)> + 'a> {
    if parent.starts_with('[') && options.takes_arrays {
        return Box::new(json::elements(parent).enumerate().map(|(index, value)| (Step::Index(index), value)));
    }
    let mut members = Vec::new();
    if parent.starts_with('{') && options.takes_objects {
        members.extend(json::members(parent).map(|(name, value)| (json::unquote(name).unwrap_or_default(), value)));
    }
    members.sort();
    Box::new(members.into_iter().map(|(key, value)| (Step::Key(key), value)))
}

fn path_of(parent_path: &str, step: &Step<'_>) -> String {
    match step {
        Step::Index(index) => format!("{parent_path}[{index}]"),
        Step::Key(key) if !key.chars().all(|it| it.is_alphanumeric() || it == '_') => format!("{parent_path}['{key}']"),
        Step::Key(key) if parent_path.is_empty() => key.to_string(),
        Step::Key(key) => format!("{parent_path}.{key}"),
    }
}

/// An array or an object whose children are being listed.
struct Level<'a> {
    json: &'a str,
    path: String,
    children: Box<dyn Iterator<Item = (Step<'a>, &'a str)> + 'a>,
}

#[derive(Default)]
struct Elements {
    keys: StringBuilder,
    paths: StringBuilder,
    indexes: Int64Builder,
    values: StringBuilder,
    parents: StringBuilder,
    bytes: usize,
}

impl Elements {
    fn add_within(&mut self, start: &str, options: &Options<'_>) -> Result<()> {
        let mut levels = vec![Level { json: start, path: options.path.to_owned(), children: children(start, options) }];
        while let Some(level) = levels.last_mut() {
            let Some((step, value)) = level.children.next() else {
                levels.pop();
                continue;
            };
            let element =
                Element { path: path_of(&level.path, &step), step: Some(step), value, parent: Some(level.json) };
            self.add(&element, options)?;
            if options.is_recursive {
                levels.push(Level { json: value, path: element.path, children: children(value, options) });
            }
        }
        Ok(())
    }

    fn add(&mut self, element: &Element<'_>, options: &Options<'_>) -> Result<()> {
        let parent = element.parent.filter(|_| options.wants_this);
        self.bytes += BYTES_PER_ELEMENT + 2 * element.path.len() + element.value.len() + parent.map_or(0, str::len);
        if self.bytes > MAX_BATCH_BYTES {
            return Err(
                ErrorKind::TooLarge.error("FLATTEN would make too much at once; leave out THIS, or filter first")
            );
        }
        self.keys.append_option(if let Some(Step::Key(key)) = &element.step { Some(key) } else { None });
        self.indexes.append_option(if let Some(Step::Index(index)) = element.step { Some(index as i64) } else { None });
        self.paths.append_value(&element.path);
        self.values.append_option(json_to_text(element.value));
        self.parents.append_option(parent);
        Ok(())
    }

    fn finish(mut self) -> Result<ArrayRef> {
        let columns: Vec<ArrayRef> = vec![
            Arc::new(self.keys.finish()),
            Arc::new(self.paths.finish()),
            Arc::new(self.indexes.finish()),
            Arc::new(self.values.finish()),
            Arc::new(self.parents.finish()),
        ];
        Ok(Arc::new(StructArray::try_new(element_fields(), columns, None)?))
    }
}

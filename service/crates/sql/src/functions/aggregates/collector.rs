//! Gathers the values of one group, and joins them.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray};
use arrow::compute::SortOptions;
use arrow::row::{RowConverter, Rows, SortField};
use datafusion::common::utils::SingleRowListArrayBuilder;
use datafusion::logical_expr::Accumulator;
use datafusion::scalar::ScalarValue;
use snapflight_core::{Error, Result};
use strum::{EnumString, IntoStaticStr, VariantArray};

use crate::errors::to_datafusion;
use crate::functions::json::document::{Json, quoted};
use crate::functions::json::order::key_of_value;
use crate::functions::limits::{MAX_BATCH_BYTES, MAX_VALUE_BYTES, batch_too_large, value_too_large};
use crate::functions::values::reader::Reader;
use crate::functions::values::value::Value;
use crate::types::SqlType;

/// MySQL's default for `group_concat_max_len`, at which it cuts the text.
const GROUP_CONCAT_BYTES: usize = 1024;

/// The last argument of each of the first three is the separator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, EnumString, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Joining {
    GroupConcat,
    /// It is empty, and not null, if there are no values.
    Listagg,
    StringAgg,
    JsonArrayagg,
    JsonObjectagg,
}

impl Joining {
    pub fn gives_json(self) -> bool {
        matches!(self, Self::JsonArrayagg | Self::JsonObjectagg)
    }
}

#[derive(Debug)]
pub struct Settings {
    pub joining: Joining,
    pub argument_types: Vec<SqlType>,
    pub is_binary: bool,
    pub is_window: bool,
    pub is_distinct: bool,
    /// There is one for each sort key. The keys follow the arguments.
    pub sort_options: Vec<SortOptions>,
}

#[derive(Debug)]
struct Entry {
    sort_key: Vec<u8>,
    /// Of the entries with one identity, only one is joined. It is empty where all are.
    identity: Vec<u8>,
    separator: Vec<u8>,
    text: Vec<u8>,
}

const ENTRY_FIELDS: usize = 4;

impl Entry {
    fn fields(&self) -> [&[u8]; ENTRY_FIELDS] {
        [&self.sort_key, &self.identity, &self.separator, &self.text]
    }
}

#[derive(Debug)]
pub struct Collector {
    settings: Settings,
    entries: Vec<Entry>,
    /// The identities of the entries, under DISTINCT.
    identities: HashSet<Vec<u8>>,
    entry_bytes: usize,
    joined_bytes: usize,
    /// How many rows it was given, with those that made no entry.
    rows: usize,
}

impl Collector {
    pub fn new(settings: Settings) -> Self {
        Self { settings, entries: Vec::new(), identities: HashSet::new(), entry_bytes: 0, joined_bytes: 0, rows: 0 }
    }

    fn add_rows(&mut self, arrays: &[ArrayRef]) -> Result<()> {
        let types = self.settings.argument_types.clone();
        let readers = arrays.iter().zip(&types).map(|(array, sql_type)| Reader::new(array, sql_type, None));
        let readers = readers.collect::<Result<Vec<_>>>()?;
        let sort_keys = self.sort_keys(arrays.get(types.len()..).unwrap_or_default())?;
        for row in 0..arrays.first().map_or(0, Array::len) {
            self.rows += 1;
            let values: Vec<_> = readers.iter().map(|reader| reader.value(row)).collect();
            if let Some(entry) = self.entry_of(&values)? {
                let sort_key = sort_keys.as_ref().map_or_else(Vec::new, |keys| keys.row(row).data().to_vec());
                self.add(Entry { sort_key, ..entry })?;
            }
        }
        Ok(())
    }

    fn sort_keys(&self, columns: &[ArrayRef]) -> Result<Option<Rows>> {
        if columns.is_empty() {
            return Ok(None);
        }
        let fields = columns.iter().zip(&self.settings.sort_options);
        let fields = fields.map(|(column, options)| SortField::new_with_options(column.data_type().clone(), *options));
        Ok(Some(RowConverter::new(fields.collect())?.convert_columns(columns)?))
    }

    fn entry_of(&self, values: &[Value<'_>]) -> Result<Option<Entry>> {
        let mut entry =
            Entry { sort_key: Vec::new(), identity: Vec::new(), separator: b", ".to_vec(), text: Vec::new() };
        match (self.settings.joining, values) {
            (Joining::JsonArrayagg, [value]) => entry.text = Json::of_value(value)?.to_text().into(),
            (Joining::JsonObjectagg, [Value::Null, _]) => {
                return Err(Error::invalid("a member's name may not be null"));
            }
            (Joining::JsonObjectagg, [name, value]) => {
                let name = name.to_text();
                entry.identity = [&name.len().to_be_bytes(), name.as_bytes()].concat();
                entry.text = format!("{}: {}", quoted(&name), Json::of_value(value)?.to_text()).into();
            }
            (joining, [parts @ .., separator]) if !joining.gives_json() && !parts.is_empty() => {
                if parts.iter().any(Value::is_null) {
                    return Ok(None);
                }
                entry.separator = separator.to_bytes().into();
                for (part, sql_type) in parts.iter().zip(&self.settings.argument_types) {
                    match part {
                        Value::Bits(number) => entry.text.extend_from_slice(number.to_string().as_bytes()),
                        _ if joining == Joining::Listagg => {
                            entry.text.extend_from_slice(part.to_snowflake_text().as_bytes())
                        }
                        _ => entry.text.extend_from_slice(&part.to_bytes()),
                    }
                    if self.settings.is_distinct {
                        push_identity(part, sql_type, &mut entry.identity)?;
                    }
                }
            }
            (joining, _) => return Err(Error::invalid(format!("{} has the wrong arguments", <&str>::from(joining)))),
        }
        Ok(Some(entry))
    }

    fn add(&mut self, entry: Entry) -> Result<()> {
        let Settings { joining, is_distinct, .. } = self.settings;
        let is_cut = joining == Joining::GroupConcat;
        let comes_last = !is_distinct && entry.sort_key.is_empty();
        if is_cut && comes_last && self.joined_bytes > GROUP_CONCAT_BYTES + entry.separator.len() {
            return Ok(());
        }
        if is_distinct && !joining.gives_json() && !self.identities.insert(entry.identity.clone()) {
            return Ok(());
        }
        self.joined_bytes += entry.separator.len() + entry.text.len();
        if !is_cut && self.joined_bytes > MAX_VALUE_BYTES {
            return Err(value_too_large(joining.into()));
        }
        self.entry_bytes += entry.fields().iter().map(|field| field.len()).sum::<usize>() + entry.identity.len();
        self.entries.push(entry);
        Ok(())
    }

    fn joined(&mut self) -> Option<Vec<u8>> {
        let joining = self.settings.joining;
        if self.entries.is_empty() && joining != Joining::Listagg {
            return None;
        }
        self.entries.sort_by(|left, right| (&left.sort_key, &left.identity).cmp(&(&right.sort_key, &right.identity)));
        let mut joined = Vec::new();
        let mut is_first = true;
        for (index, entry) in self.entries.iter().enumerate() {
            let has_later_value = self.entries.get(index + 1).is_some_and(|next| next.identity == entry.identity);
            if joining == Joining::JsonObjectagg && has_later_value {
                continue;
            }
            if !std::mem::take(&mut is_first) {
                joined.extend_from_slice(&entry.separator);
            }
            joined.extend_from_slice(&entry.text);
        }
        Some(match joining {
            Joining::GroupConcat => joined[..joined.len().min(GROUP_CONCAT_BYTES)].to_vec(),
            Joining::Listagg | Joining::StringAgg => joined,
            Joining::JsonArrayagg => [b"[", &joined[..], b"]"].concat(),
            Joining::JsonObjectagg => [b"{", &joined[..], b"}"].concat(),
        })
    }
}

/// Appends bytes that are equal, and in order, as the values are.
fn push_identity(value: &Value<'_>, sql_type: &SqlType, identity: &mut Vec<u8>) -> Result<()> {
    match (value, sql_type.collated()) {
        (Value::Labels { number, .. }, _) => identity.extend(number.to_be_bytes()),
        (_, Some(collated)) => collated.collation.push_sort_key(&value.to_text(), identity),
        _ => identity.extend(key_of_value(value)?),
    }
    identity.extend([0; 4]);
    Ok(())
}

impl Accumulator for Collector {
    fn update_batch(&mut self, values: &[ArrayRef]) -> datafusion::error::Result<()> {
        self.add_rows(values).map_err(to_datafusion)
    }

    /// The state is one list with the fields of all entries.
    fn state(&mut self) -> datafusion::error::Result<Vec<ScalarValue>> {
        let fields: Vec<&[u8]> = self.entries.iter().flat_map(Entry::fields).collect();
        Ok(vec![SingleRowListArrayBuilder::new(Arc::new(BinaryArray::from_vec(fields))).build_list_scalar()])
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> datafusion::error::Result<()> {
        for list in states.iter().take(1).flat_map(|lists| lists.as_list::<i32>().iter()).flatten() {
            let fields = list.as_binary::<i32>();
            for first in (0..fields.len()).step_by(ENTRY_FIELDS) {
                let [sort_key, identity, separator, text] =
                    std::array::from_fn(|index| fields.value(first + index).to_vec());
                self.add(Entry { sort_key, identity, separator, text }).map_err(to_datafusion)?;
            }
        }
        Ok(())
    }

    fn evaluate(&mut self) -> datafusion::error::Result<ScalarValue> {
        let joined = self.joined();
        if self.settings.is_window && joined.as_ref().map_or(0, Vec::len).saturating_mul(self.rows) > MAX_BATCH_BYTES {
            return Err(to_datafusion(batch_too_large(self.settings.joining.into())));
        }
        if self.settings.is_binary {
            return Ok(ScalarValue::Binary(joined));
        }
        // The cut may have fallen within a character.
        let whole_characters = |bytes: Vec<u8>| bytes.utf8_chunks().map(|chunk| chunk.valid()).collect();
        Ok(ScalarValue::Utf8(joined.map(whole_characters)))
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.entries.capacity() * size_of::<Entry>() + self.entry_bytes
    }
}

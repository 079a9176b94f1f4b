//! Turns the rows of a binlog event into row images.
//!
//! A table map tells how each value is stored. What the value means, and what its column is called, comes from the
//! table's shape, which is held against all that the table map says.

use std::borrow::Cow;

use mysql_async::Value;
use mysql_common::binlog::events::{OptionalMetaExtractor, OptionalMetadataField, RowsEventData, TableMapEvent};
use mysql_common::binlog::jsonb::{JsonDom, JsonScalar};
use mysql_common::binlog::misc::{my_timestamp_from_binary, time_from_packed};
use mysql_common::binlog::value::BinlogValue;
use mysql_common::constants::ColumnType as StoredType;
use mysql_common::io::ParseBuf;
use snapflight_core::column_type::ColumnType;
use snapflight_core::ddl::Column;
use snapflight_core::declaration::Declaration;
use snapflight_core::instant::SECOND;
use snapflight_core::order::Op;

use super::charsets::{Charset, Charsets, MissingCharset, charset_of};
use super::images::ImageWriter;
use super::json_documents;
use super::server::ServerFacts;
use super::shape::Shape;
use crate::log::Hints;

/// The binlog counts years from this one, which stands for the year 0.
const YEAR_ORIGIN: i64 = 1900;
/// The flag of an after image whose JSON columns may be diffs.
const HAS_PARTIAL_JSON: u8 = 1;

/// One row of a rows event.
pub struct RowChange<'a> {
    pub op: Op,
    pub before: Option<&'a str>,
    pub after: Option<&'a str>,
}

/// Why a table's rows cannot be decoded.
pub enum Unfit {
    OtherShape,
    /// A label has a question mark, which may stand for a character that the server could not show.
    UnknownLabel,
    Charset(MissingCharset),
}

/// What must be known of a column, besides how its values are stored.
enum Meaning {
    Plain,
    Text(Charset),
    /// The binlog leaves out the zeros that pad a `BINARY` to this length.
    Padded(usize),
    Labels(Vec<String>),
}

struct StoredColumn {
    stored_type: StoredType,
    metadata: Vec<u8>,
    is_unsigned: bool,
    meaning: Meaning,
}

pub struct RowDecoder {
    columns: Vec<StoredColumn>,
    writer: ImageWriter,
}

impl RowDecoder {
    pub fn new(
        map: &TableMapEvent<'_>,
        shape: &Shape,
        facts: &ServerFacts,
        charsets: &Charsets,
    ) -> Result<Self, Unfit> {
        let logged = LoggedColumns::of(map, facts).ok_or(Unfit::OtherShape)?;
        let own_names = shape.columns.iter().map(|column| column.name.as_bytes());
        let has_own_names = logged.names.is_empty() || logged.names.iter().map(Vec::as_slice).eq(own_names);
        if map.columns_count() != shape.columns.len() as u64 || !has_own_names {
            return Err(Unfit::OtherShape);
        }
        let LoggedColumns { mut text_charsets, mut enum_labels, mut set_labels, .. } = logged;
        let mut columns = Vec::with_capacity(shape.columns.len());
        for (index, column) in shape.columns.iter().enumerate() {
            let stored_type = map.get_column_type(index).ok().flatten().ok_or(Unfit::OtherShape)?;
            let metadata = map.get_column_metadata(index).unwrap_or_default().to_vec();
            let declared = column.declared.as_deref().ok_or(Unfit::OtherShape)?;
            if !is_stored_as(column, declared, stored_type, &metadata) {
                return Err(Unfit::OtherShape);
            }
            let meaning = match stored_type {
                StoredType::MYSQL_TYPE_ENUM => labels(declared, enum_labels.next(), charsets)?,
                StoredType::MYSQL_TYPE_SET => labels(declared, set_labels.next(), charsets)?,
                _ if stored_type.is_character_type() => text_or_bytes(declared, text_charsets.next(), charsets)?,
                _ => Meaning::Plain,
            };
            columns.push(StoredColumn { stored_type, metadata, is_unsigned: declared.unsigned, meaning });
        }
        Ok(Self { columns, writer: ImageWriter::new(&shape.columns) })
    }

    pub fn hints(&self) -> &Hints {
        &self.writer.hints
    }

    /// Hands on each row of the event. `None` if the event lacks columns, or has a value that cannot be read.
    pub fn decode(&self, event: &RowsEventData<'_>, mut take: impl FnMut(RowChange<'_>)) -> Option<()> {
        let images = [event.columns_before_image(), event.columns_after_image()];
        if images.iter().flatten().any(|present| present.count_ones() != self.columns.len()) {
            return None;
        }
        let op = match images {
            [Some(_), Some(_)] => Op::Update,
            [Some(_), None] => Op::Delete,
            [None, _] => Op::Create,
        };
        let may_have_diffs = matches!(event, RowsEventData::PartialUpdateRowsEvent(_));
        let mut reader = ImageReader { decoder: self, rest: ParseBuf(event.rows_data()), documents: Vec::new() };
        let mut before = String::new();
        let mut after = String::new();
        while !reader.rest.is_empty() {
            if op != Op::Create {
                reader.read_image(&mut before, &[])?;
            }
            if op != Op::Delete {
                let diffs = if may_have_diffs { reader.read_diff_bitmap()? } else { &[] };
                reader.read_image(&mut after, diffs)?;
            }
            take(RowChange {
                op,
                before: (op != Op::Create).then_some(&before),
                after: (op != Op::Delete).then_some(&after),
            });
        }
        Some(())
    }
}

/// Goes through the images of one event.
struct ImageReader<'a> {
    decoder: &'a RowDecoder,
    rest: ParseBuf<'a>,
    /// The value of each JSON column in the image before, to which a diff is applied.
    documents: Vec<Option<JsonDom>>,
}

impl<'a> ImageReader<'a> {
    /// Reads the bitmap that says which of the JSON columns are diffs.
    fn read_diff_bitmap(&mut self) -> Option<&'a [u8]> {
        if self.rest.checked_eat_u8()? & HAS_PARTIAL_JSON == 0 {
            return Some(&[]);
        }
        self.rest.checked_eat(self.documents.len().div_ceil(8))
    }

    fn read_image(&mut self, image: &mut String, diffs: &[u8]) -> Option<()> {
        image.clear();
        let nulls = self.rest.checked_eat(self.decoder.columns.len().div_ceil(8))?;
        let mut earlier_documents = std::mem::take(&mut self.documents).into_iter();
        for (index, column) in self.decoder.columns.iter().enumerate() {
            let value = if column.stored_type == StoredType::MYSQL_TYPE_JSON {
                let earlier = earlier_documents.next().flatten();
                let is_diff = has_bit(diffs, self.documents.len());
                let document = if has_bit(nulls, index) { None } else { Some(self.read_document(earlier, is_diff)?) };
                let value = document.as_ref().map_or(Some(Value::NULL), printed)?;
                self.documents.push(document);
                value
            } else if has_bit(nulls, index) {
                Value::NULL
            } else {
                column.read(&mut self.rest)?
            };
            self.decoder.writer.write(image, index, &value)?;
        }
        Some(())
    }

    fn read_document(&mut self, earlier: Option<JsonDom>, is_diff: bool) -> Option<JsonDom> {
        // A NOT NULL column that was given no value holds no bytes, and reads as the document `null`.
        if !is_diff && self.rest.0.starts_with(&0_u32.to_le_bytes()) {
            self.rest.skip(size_of::<u32>());
            return Some(JsonDom::Scalar(JsonScalar::Null));
        }
        match self.rest.parse((StoredType::MYSQL_TYPE_JSON, &[][..], false, is_diff)).ok()? {
            BinlogValue::Jsonb(document) => document.parse().ok(),
            BinlogValue::JsonDiff(diffs) => {
                let mut document = earlier?;
                diffs.iter().try_for_each(|diff| json_documents::apply(&mut document, diff))?;
                Some(document)
            }
            BinlogValue::Value(_) => None,
        }
    }
}

fn has_bit(bitmap: &[u8], index: usize) -> bool {
    bitmap.get(index / 8).is_some_and(|byte| byte >> (index % 8) & 1 == 1)
}

fn printed(document: &JsonDom) -> Option<Value> {
    let mut text = String::new();
    json_documents::print(&mut text, document)?;
    Some(Value::from(text))
}

impl StoredColumn {
    /// Reads a value as a query would give it. The library misreads the types that are named here.
    fn read<'a>(&'a self, rest: &mut ParseBuf<'a>) -> Option<Value> {
        match self.stored_type {
            StoredType::MYSQL_TYPE_INT24 if !self.is_unsigned => {
                let [low, middle, high] = rest.checked_eat(3)?.try_into().ok()?;
                Some(Value::Int((i32::from_le_bytes([0, low, middle, high]) >> 8).into()))
            }
            StoredType::MYSQL_TYPE_YEAR => match rest.checked_eat_u8()? {
                0 => Some(Value::Int(0)),
                years => Some(Value::Int(YEAR_ORIGIN + i64::from(years))),
            },
            StoredType::MYSQL_TYPE_TIMESTAMP2 => match my_timestamp_from_binary(rest, *self.metadata.first()?).ok()? {
                (0, 0) => Some(Value::NULL),
                (seconds, micros) => Some(Value::Int(i64::from(seconds.cast_unsigned()) * SECOND + i64::from(micros))),
            },
            StoredType::MYSQL_TYPE_TIME2 => read_time(rest, *self.metadata.first()?),
            _ => match rest.parse((self.stored_type, &self.metadata[..], self.is_unsigned, false)).ok()? {
                BinlogValue::Value(stored) => self.meaning.of(stored),
                BinlogValue::Jsonb(_) | BinlogValue::JsonDiff(_) => None,
            },
        }
    }
}

/// A `TIME` is one big-endian number, offset by half of its range. Its last bytes hold two digits of a fraction each.
fn read_time(rest: &mut ParseBuf<'_>, digits: u8) -> Option<Value> {
    const PACKED_FRACTION_BITS: u32 = 24;
    let fraction_bytes = u32::from(digits.min(6).div_ceil(2));
    let bytes = rest.checked_eat(3 + fraction_bytes as usize)?;
    let signed = bytes.iter().fold(0_i64, |number, byte| number << 8 | i64::from(*byte)) - (1 << (8 * bytes.len() - 1));
    let clock = signed.abs() >> (8 * fraction_bytes);
    let micros = (signed.abs() & ((1 << (8 * fraction_bytes)) - 1)) * 100_i64.pow(3 - fraction_bytes);
    Some(time_from_packed(signed.signum() * (clock << PACKED_FRACTION_BITS | micros)))
}

impl Meaning {
    fn of(&self, stored: Value) -> Option<Value> {
        match (self, stored) {
            (Self::Text(charset), Value::Bytes(bytes)) => match charset.decode(&bytes)? {
                Cow::Owned(text) => Some(text.into()),
                Cow::Borrowed(_) => Some(Value::Bytes(bytes)),
            },
            (Self::Padded(length), Value::Bytes(mut bytes)) => {
                bytes.resize(bytes.len().max(*length), 0);
                Some(Value::Bytes(bytes))
            }
            // An ENUM has the number 0 where it was given a value that is none of its labels.
            (Self::Labels(_), Value::Int(0)) => Some("".into()),
            (Self::Labels(labels), Value::Int(number)) => Some(labels.get(number as usize - 1)?.into()),
            (Self::Labels(labels), Value::Bytes(members)) => {
                let mut text = String::new();
                for (_, label) in labels.iter().enumerate().filter(|(index, _)| has_bit(&members, *index)) {
                    text.extend([if text.is_empty() { "" } else { "," }, label]);
                }
                Some(text.into())
            }
            (_, stored) => Some(stored),
        }
    }
}

fn is_stored_as(column: &Column, declared: &Declaration, stored_type: StoredType, metadata: &[u8]) -> bool {
    let has_own_digits = metadata.first().copied() == column.digits;
    match stored_type {
        StoredType::MYSQL_TYPE_TINY => declared.is("tinyint"),
        StoredType::MYSQL_TYPE_SHORT => declared.is("smallint"),
        StoredType::MYSQL_TYPE_INT24 => declared.is("mediumint"),
        StoredType::MYSQL_TYPE_LONG => declared.is("int"),
        StoredType::MYSQL_TYPE_LONGLONG => declared.is("bigint"),
        StoredType::MYSQL_TYPE_YEAR => declared.is("year"),
        StoredType::MYSQL_TYPE_ENUM => declared.is("enum"),
        StoredType::MYSQL_TYPE_SET => declared.is("set"),
        StoredType::MYSQL_TYPE_DATETIME2 => declared.is("datetime") && has_own_digits,
        StoredType::MYSQL_TYPE_TIMESTAMP2 => declared.is("timestamp") && has_own_digits,
        StoredType::MYSQL_TYPE_TIME2 => declared.is("time") && has_own_digits,
        StoredType::MYSQL_TYPE_NEWDATE => column.column_type == ColumnType::Date,
        StoredType::MYSQL_TYPE_FLOAT => column.column_type == ColumnType::Float,
        StoredType::MYSQL_TYPE_DOUBLE => column.column_type == ColumnType::Double,
        StoredType::MYSQL_TYPE_BIT => column.column_type == ColumnType::Bits,
        StoredType::MYSQL_TYPE_JSON => column.column_type == ColumnType::Json,
        StoredType::MYSQL_TYPE_GEOMETRY => column.column_type == ColumnType::Geometry,
        StoredType::MYSQL_TYPE_NEWDECIMAL => {
            matches!(*metadata, [precision, scale] if column.column_type == ColumnType::Decimal(precision, scale))
        }
        _ => {
            let holds_characters = matches!(column.column_type, ColumnType::Text | ColumnType::Binary);
            stored_type.is_character_type() && holds_characters && !declared.has_labels()
        }
    }
}

fn text_or_bytes(declared: &Declaration, logged_charset: Option<&str>, charsets: &Charsets) -> Result<Meaning, Unfit> {
    let charset =
        if declared.column_type() == Some(ColumnType::Binary) { Some("binary") } else { declared.charset.as_deref() };
    match charset {
        _ if charset != logged_charset => Err(Unfit::OtherShape),
        Some("binary") if declared.is("binary") || declared.is("char") => {
            Ok(Meaning::Padded(declared.stated_length().unwrap_or(1) as usize))
        }
        Some("binary") => Ok(Meaning::Plain),
        Some(name) => charsets.get(name).map(Meaning::Text).map_err(Unfit::Charset),
        None => Err(Unfit::OtherShape),
    }
}

fn labels(declared: &Declaration, logged: Option<Vec<Vec<u8>>>, charsets: &Charsets) -> Result<Meaning, Unfit> {
    let charset_name = declared.charset.as_deref().ok_or(Unfit::OtherShape)?;
    let Some(logged) = logged else {
        let has_long_characters = matches!(charset_name, "utf8mb4" | "utf16" | "utf16le" | "utf32" | "gb18030");
        if has_long_characters && declared.labels.iter().any(|label| label.contains('?')) {
            return Err(Unfit::UnknownLabel);
        }
        return Ok(Meaning::Labels(declared.labels.clone()));
    };
    let charset = charsets.get(charset_name).map_err(Unfit::Charset)?;
    let decoded = logged.iter().map(|label| Some(charset.decode(label)?.into_owned()));
    decoded.collect::<Option<_>>().map(Meaning::Labels).ok_or(Unfit::OtherShape)
}

/// What a table map says of its columns, each list in their order. Only `binlog_row_metadata=FULL` logs names and labels.
struct LoggedColumns<'a> {
    names: Vec<Vec<u8>>,
    text_charsets: std::vec::IntoIter<&'a str>,
    enum_labels: std::vec::IntoIter<Vec<Vec<u8>>>,
    set_labels: std::vec::IntoIter<Vec<Vec<u8>>>,
}

impl<'a> LoggedColumns<'a> {
    fn of(map: &TableMapEvent<'_>, facts: &'a ServerFacts) -> Option<Self> {
        let metadata = OptionalMetaExtractor::new(map.iter_optional_meta()).ok()?;
        let names = metadata.iter_column_name().map(|name| Some(name.ok()?.name_raw().to_vec()));
        // The list has no end where all columns have the table's default.
        let collations = metadata.iter_charset().take(map.columns_count() as usize);
        let text_charsets = collations.map(|number| Some(charset_of(facts.collations.get(&number.ok()?)?)));
        let mut enum_labels = Vec::new();
        let mut set_labels = Vec::new();
        for field in map.iter_optional_meta() {
            match field.ok()? {
                OptionalMetadataField::EnumStrValue(columns) => {
                    for labels in columns.iter_values() {
                        enum_labels
                            .push(labels.ok()?.values().iter().map(|label| label.value_raw().to_vec()).collect());
                    }
                }
                OptionalMetadataField::SetStrValue(columns) => {
                    for labels in columns.iter_values() {
                        set_labels.push(labels.ok()?.values().iter().map(|label| label.value_raw().to_vec()).collect());
                    }
                }
                _ => {}
            }
        }
        Some(Self {
            names: names.collect::<Option<_>>()?,
            text_charsets: text_charsets.collect::<Option<Vec<_>>>()?.into_iter(),
            enum_labels: enum_labels.into_iter(),
            set_labels: set_labels.into_iter(),
        })
    }
}

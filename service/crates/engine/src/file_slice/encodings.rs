//! Settles what events without a schema leave open: the unit of a time, and the spelling of a decimal or of bytes.
//!
//! The evidence is the config, the forms that the values take, row images that match exported rows, and declared
//! precision. The size of a value is never evidence.

use arrow::array::Array;
use snapflight_cache::Admission;
use snapflight_core::cell::{Cell, ColumnBuilder};
use snapflight_core::column_type::ColumnType;
use snapflight_core::key::Keys;
use snapflight_core::name::same_name;
use snapflight_core::schema::VersionColumn;
use snapflight_core::wire::{self, Encoding, Hint, ValueForms};
use snapflight_core::{ErrorKind, Result, json};

use super::{FileSlice, ReadField};
use crate::context::Context;
use crate::log::segment;
use crate::settings::{BinaryHandling, DecimalHandling, TimePrecision};
use crate::table::Table;

/// How far to look for an image that matches an exported row.
const SAMPLED_WINDOWS: usize = 8;
const SAMPLED_SEGMENTS: usize = 4;
const SAMPLED_IMAGES: usize = 64;

/// How to read a slot's values where an event's own schema does not say.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum EncodingChoice {
    /// As Debezium does by default, given the column's declared digits.
    Declared,
    Fixed(Encoding),
    /// The values cannot be read. The message says which setting would settle it.
    Open(String),
}

/// The hint's encoding, if it answers the question that values of `column_type` raise.
fn hinted(column_type: ColumnType, hint: Option<Hint>) -> Option<Encoding> {
    let encoding = hint?.encoding;
    let answers = match column_type {
        ColumnType::Timestamp | ColumnType::Time => {
            matches!(encoding, Encoding::Millis | Encoding::Micros | Encoding::Nanos)
        }
        ColumnType::Binary | ColumnType::Geometry => encoding == Encoding::Base64,
        _ => true,
    };
    answers.then_some(encoding)
}

fn declared(column: &VersionColumn) -> Option<Encoding> {
    match (column.column_type, column.digits) {
        (ColumnType::Timestamp, Some(..=3)) => Some(Encoding::Millis),
        (ColumnType::Timestamp, Some(_)) | (ColumnType::Time, _) => Some(Encoding::Micros),
        (ColumnType::Decimal(..), Some(scale)) => Some(Encoding::DecimalBytes(scale)),
        (ColumnType::Unsigned, _) => Some(Encoding::DecimalBytes(0)),
        _ => None,
    }
}

impl EncodingChoice {
    pub fn encoding(&self, column: &VersionColumn, hint: Option<Hint>) -> Option<Encoding> {
        hinted(column.column_type, hint).or(match self {
            Self::Declared => Some(declared(column).unwrap_or(Encoding::Plain)),
            Self::Fixed(encoding) => Some(*encoding),
            Self::Open(_) => None,
        })
    }

    pub fn check(&self) -> Result<()> {
        match self {
            Self::Open(message) => Err(ErrorKind::Unsettled.error(message)),
            _ => Ok(()),
        }
    }
}

pub async fn settle(
    context: &Context,
    table: &Table,
    base: usize,
    file_slice: &FileSlice,
) -> Result<Vec<EncodingChoice>> {
    let columns = || file_slice.schema().versions.iter().flat_map(|version| &version.columns);
    let seen = |column: &VersionColumn| table.seen.get(&column.name.to_lowercase()).copied().unwrap_or_default();
    let is_decimal =
        |column: &&VersionColumn| matches!(column.column_type, ColumnType::Decimal(..) | ColumnType::Unsigned);
    let all_decimals = columns().filter(is_decimal).map(seen).fold(ValueForms::default(), ValueForms::with);
    let mut choices = vec![EncodingChoice::Declared; file_slice.schema().fields.len()];
    let mut settled = vec![false; choices.len()];
    for column in columns() {
        let mut fields = file_slice.manifest.segments.iter().flat_map(|positioned| &positioned.segment.fields);
        let unhinted = fields
            .any(|field| same_name(&field.name, &column.name) && hinted(column.column_type, field.hint).is_none());
        if unhinted && !std::mem::replace(&mut settled[column.field_id], true) {
            let question = Question { context, table, base, file_slice, column };
            choices[column.field_id] = match column.column_type {
                ColumnType::Timestamp | ColumnType::Time if seen(column).has(ValueForms::INTEGER) => {
                    question.time_unit().await?
                }
                ColumnType::Decimal(..) | ColumnType::Unsigned if seen(column).has(ValueForms::STRING) => {
                    question.decimal_spelling([seen(column), all_decimals]).await?
                }
                ColumnType::Binary if seen(column).has(ValueForms::STRING) => {
                    question.byte_spelling(seen(column)).await?
                }
                _ => EncodingChoice::Declared,
            };
        }
    }
    Ok(choices)
}

struct Question<'a> {
    context: &'a Context,
    table: &'a Table,
    base: usize,
    file_slice: &'a FileSlice,
    column: &'a VersionColumn,
}

impl Question<'_> {
    fn open(&self, what: &str, setting: &str) -> EncodingChoice {
        let (label, column) = (&self.table.label, &self.column.name);
        EncodingChoice::Open(format!(
            "{label}: nothing says {what} of column {column:?} in the change events; set {setting} in the config"
        ))
    }

    fn type_setting(&self, example: &str) -> String {
        format!("column_type.\"{}.{}\" to its MySQL type, such as \"{example}\",", self.table.name, self.column.name)
    }

    async fn time_unit(&self) -> Result<EncodingChoice> {
        let by_default = declared(self.column);
        let unit = match self.table.source.settings.modes.time_precision {
            Some(TimePrecision::Connect) => return Ok(EncodingChoice::Fixed(Encoding::Millis)),
            Some(TimePrecision::Microseconds) => return Ok(EncodingChoice::Fixed(Encoding::Micros)),
            Some(TimePrecision::Nanoseconds) => return Ok(EncodingChoice::Fixed(Encoding::Nanos)),
            Some(TimePrecision::AdaptiveTimeMicroseconds) if by_default.is_some() => by_default,
            _ => {
                let windows = if by_default.is_some() { 1 } else { SAMPLED_WINDOWS };
                self.matched(&[Encoding::Millis, Encoding::Micros, Encoding::Nanos], windows).await?.or(by_default)
            }
        };
        Ok(match unit {
            None => self.open("the time unit", &self.type_setting("datetime(3)")),
            Some(_) if unit == by_default => EncodingChoice::Declared,
            Some(unit) => EncodingChoice::Fixed(unit),
        })
    }

    async fn decimal_spelling(&self, forms: [ValueForms; 2]) -> Result<EncodingChoice> {
        let by_form = |seen: ValueForms| match (seen.has(ValueForms::ONLY_DECIMAL), seen.has(ValueForms::NOT_DECIMAL)) {
            (true, _) => Some(DecimalHandling::String),
            (false, true) => Some(DecimalHandling::Precise),
            (false, false) => None,
        };
        let handling =
            self.table.source.settings.modes.decimal_handling.or_else(|| forms.into_iter().find_map(by_form));
        Ok(match (handling, declared(self.column)) {
            (Some(DecimalHandling::String | DecimalHandling::Double), _) => {
                EncodingChoice::Fixed(Encoding::DecimalText)
            }
            (_, None) => self.open("the scale", &self.type_setting("decimal(65,30)")),
            (Some(DecimalHandling::Precise), _) => EncodingChoice::Declared,
            (None, Some(bytes)) => match self.matched(&[bytes, Encoding::DecimalText], SAMPLED_WINDOWS).await? {
                Some(encoding) => EncodingChoice::Fixed(encoding),
                None => self.open("the spelling (text or base64)", "decimal_handling_mode"),
            },
        })
    }

    async fn byte_spelling(&self, seen: ValueForms) -> Result<EncodingChoice> {
        let encoding = match self.table.source.settings.modes.binary_handling {
            Some(BinaryHandling::Hex) => Some(Encoding::Hex),
            Some(_) => Some(Encoding::Base64),
            None if seen.has(ValueForms::NOT_HEX) => Some(Encoding::Base64),
            None => self.matched(&[Encoding::Base64, Encoding::Hex], SAMPLED_WINDOWS).await?,
        };
        Ok(encoding
            .map_or_else(|| self.open("the spelling (hex or base64)", "binary_handling_mode"), EncodingChoice::Fixed))
    }

    /// The one candidate under which an image equals its exported row, in this window or in those nearest to it.
    async fn matched(&self, candidates: &[Encoding], windows: usize) -> Result<Option<Encoding>> {
        let mut nearest: Vec<usize> = (0..self.table.timeline.bases().len()).collect();
        nearest.sort_by_key(|base| base.abs_diff(self.base));
        for base in nearest.into_iter().take(windows) {
            let found = match base == self.base {
                true => self.matched_in(self.file_slice, candidates).await?,
                false => match FileSlice::draft(self.context, self.table, base).await {
                    Ok(file_slice) => self.matched_in(&file_slice, candidates).await?,
                    Err(error) if error.kind == ErrorKind::Unavailable => return Err(error),
                    Err(_) => None,
                },
            };
            if found.is_some() {
                return Ok(found);
            }
        }
        Ok(None)
    }

    async fn matched_in(&self, file_slice: &FileSlice, candidates: &[Encoding]) -> Result<Option<Encoding>> {
        let column = file_slice.schema().versions.iter().find_map(|version| version.find(&self.column.name));
        let Some((index, field_id)) =
            column.map(|column| (column.field_id, &file_slice.schema().fields[column.field_id]))
        else {
            return Ok(None);
        };
        if field_id.exported.is_none() || file_slice.key().is_empty() {
            return Ok(None);
        }
        let in_key = file_slice.key().iter().position(|key| *key == index);
        for positioned in file_slice.manifest.segments.iter().take(SAMPLED_SEGMENTS) {
            let events = segment::read(self.context, &file_slice.source.log, &positioned.segment, Ok).await?;
            for images in [&events.before, &events.after] {
                let key = file_slice.decoding.key_columns(&positioned.segment, &events.headers, images)?;
                let is_column =
                    |name: &str| json::unquote(name).is_some_and(|name| same_name(&name, &self.column.name));
                let token = |(row, image): (usize, Option<_>)| {
                    json::members(image?)
                        .find(|(name, token)| is_column(name) && *token != "null")
                        .map(|(_, token)| (row, token))
                };
                for (row, token) in images.iter().enumerate().filter_map(token).take(SAMPLED_IMAGES) {
                    let mut agreeing = Vec::new();
                    for encoding in candidates {
                        let cell = wire::decode(field_id.column_type, *encoding, token).unwrap_or(Cell::Null);
                        let value = ColumnBuilder::collect(field_id.column_type, [cell])?;
                        let mut own: Vec<_> = key.iter().map(|column| column.slice(row, 1)).collect();
                        in_key.into_iter().for_each(|place| own[place] = value.clone());
                        let (keys, lead) = (Keys::new(&own)?, Keys::new(&own[..1])?);
                        let exported = file_slice
                            .probe_export(
                                self.context,
                                (&keys, &lead),
                                vec![0],
                                &[ReadField::Stored(index)],
                                Admission::Keep,
                            )
                            .await?;
                        if value.is_valid(0) && exported.iter().any(|found| *found.columns[0] == *value) {
                            agreeing.push(*encoding);
                        }
                    }
                    if let [only] = agreeing[..] {
                        return Ok(Some(only));
                    }
                }
            }
        }
        Ok(None)
    }
}

//! Settles what events without a schema leave open: the unit of a time, and the spelling of a decimal or of bytes.
//!
//! The evidence is the settings, the forms that the values take, row images that match rows of a base, and declared
//! precision. The size of a value never picks a unit. It can only put the default one in doubt.

use arrow::array::{Array, ArrayRef};
use snapflight_core::cell::{Cell, ColumnBuilder};
use snapflight_core::column_type::ColumnType;
use snapflight_core::name::same_name;
use snapflight_core::position::Position;
use snapflight_core::schema::VersionColumn;
use snapflight_core::wire::{self, Encoding, ValueForms};
use snapflight_core::{ErrorKind, Result, json};

use super::encoding_choice::{EncodingChoice, default_encoding, hinted_encoding};
use super::file_slice::FileSlice;
use super::lookup::find_in_base;
use super::quirks::{FieldTreatment, is_text_of_bytes};
use super::slice_schema::find_column;
use super::values::ReadField;
use crate::catalog::Table;
use crate::log::read_segment;
use crate::runtime::Context;
use crate::settings::{BinaryHandling, Connector, DecimalHandling, TimePrecision};

/// How many file slices, segments of each, and images of each are searched for one that matches a row of the base.
const SAMPLED_SLICES: usize = 8;
const SAMPLED_SEGMENTS: usize = 4;
const SAMPLED_IMAGES: usize = 64;

/// Chooses an encoding for each field of `draft`, which is the file slice of `table` on `base`.
pub async fn settle_encodings(
    context: &Context,
    table: &Table,
    base: usize,
    draft: &FileSlice,
) -> Result<Vec<EncodingChoice>> {
    let columns: Vec<&VersionColumn> = draft.schema().versions.iter().flat_map(|version| &version.columns).collect();
    let forms_of_all = |is_wanted: fn(ColumnType) -> bool| {
        let wanted = columns.iter().filter(|column| is_wanted(column.column_type));
        wanted.fold(ValueForms::default(), |forms, column| forms.with(table.value_forms(&column.name)))
    };
    let forms_of_all_decimals = forms_of_all(|column_type| matches!(column_type, ColumnType::Decimal(..)));
    let forms_of_all_timestamps = forms_of_all(|column_type| column_type == ColumnType::Timestamp);

    let mut answers = vec![None; draft.schema().fields.len()];
    for column in columns.iter().copied() {
        if answers[column.field_id].is_none() && lacks_hint_somewhere(draft, column) {
            let question =
                Question { context, table, base, draft, column, forms_of_all_decimals, forms_of_all_timestamps };
            answers[column.field_id] = question.settle().await?;
        }
    }
    let choices = answers.into_iter().enumerate().map(|(field_id, answer)| {
        let names = columns.iter().filter(|column| column.field_id == field_id).map(|column| column.name.as_str());
        with_treatment(table, names, answer.unwrap_or(Answer::Chosen(EncodingChoice::Declared)))
    });
    Ok(choices.collect())
}

#[derive(Clone)]
enum Answer {
    Chosen(EncodingChoice),
    /// The default unit gives dates near 1970, and milliseconds would give dates too.
    UnitOpen,
}

/// Adds what the settings say of a field, which has had each of `names`.
fn with_treatment<'a>(table: &Table, mut names: impl Iterator<Item = &'a str>, answer: Answer) -> EncodingChoice {
    let is_unit_open = matches!(answer, Answer::UnitOpen);
    let choice = match answer {
        Answer::Chosen(choice) => choice,
        Answer::UnitOpen => EncodingChoice::Declared,
    };
    if table.source.is_managed {
        return choice;
    }
    let settings = &table.source.settings;
    let connector = settings.connector.as_deref();
    let treatment = FieldTreatment {
        modes: settings.modes,
        altered: connector.and_then(|connector| names.find_map(|name| connector.column_alteration(&table.name, name))),
        null_keeping_setting: connector.and_then(Connector::null_keeping_setting).map(str::to_owned),
        is_unit_open,
    };
    EncodingChoice::Captured(Box::new(choice), treatment)
}

fn is_decimal(column_type: ColumnType) -> bool {
    matches!(column_type, ColumnType::Decimal(..) | ColumnType::Unsigned)
}

/// Whether any segment has values of the column with no schema that says how they are spelled.
fn lacks_hint_somewhere(file_slice: &FileSlice, column: &VersionColumn) -> bool {
    let mut fields = file_slice.manifest.segments.iter().flat_map(|positioned| &positioned.segment.fields);
    fields
        .any(|field| same_name(&field.name, &column.name) && hinted_encoding(column.column_type, field.hint).is_none())
}

/// The connector's mode for decimals, where the forms of some values allow only one.
fn decimal_handling_shown_by(forms: ValueForms) -> Option<DecimalHandling> {
    if forms.has(ValueForms::ONLY_DECIMAL) {
        Some(DecimalHandling::String)
    } else if forms.has(ValueForms::NOT_DECIMAL) {
        Some(DecimalHandling::Precise)
    } else {
        None
    }
}

/// The question of how one column's values are spelled.
struct Question<'a> {
    context: &'a Context,
    table: &'a Table,
    base: usize,
    draft: &'a FileSlice,
    column: &'a VersionColumn,
    /// A connector has one mode for all decimals, so the other columns' values are evidence too.
    forms_of_all_decimals: ValueForms,
    /// It has one for all times too.
    forms_of_all_timestamps: ValueForms,
}

impl Question<'_> {
    /// `None` if the column's values raise no question.
    async fn settle(&self) -> Result<Option<Answer>> {
        let forms = self.table.value_forms(&self.column.name);
        let comes_as_text = self.column.declared.as_deref().is_some_and(is_text_of_bytes);
        Ok(Some(match self.column.column_type {
            ColumnType::Timestamp | ColumnType::Time if forms.has(ValueForms::INTEGER) => self.time_unit(forms).await?,
            ColumnType::Binary if forms.has(ValueForms::STRING) && !comes_as_text => {
                Answer::Chosen(self.byte_spelling(forms).await?)
            }
            column_type if is_decimal(column_type) && forms.has(ValueForms::STRING) => {
                Answer::Chosen(self.decimal_spelling(forms).await?)
            }
            _ => return Ok(None),
        }))
    }

    async fn time_unit(&self, forms: ValueForms) -> Result<Answer> {
        let by_default = default_encoding(self.column);
        let fixed = |unit| Ok(Answer::Chosen(EncodingChoice::Fixed(unit)));
        match self.table.source.settings.modes.time_precision {
            Some(TimePrecision::Connect) => return fixed(Encoding::Millis),
            Some(TimePrecision::Microseconds) => return fixed(Encoding::Micros),
            Some(TimePrecision::Nanoseconds) => return fixed(Encoding::Nanos),
            Some(TimePrecision::AdaptiveTimeMicroseconds) if by_default.is_some() => {
                return Ok(Answer::Chosen(EncodingChoice::Declared));
            }
            _ => {}
        }
        let may_be_millis = self.column.column_type == ColumnType::Timestamp
            && by_default == Some(Encoding::Micros)
            && forms.has(ValueForms::MILLIS_OR_MICROS)
            && !self.forms_of_all_timestamps.has(ValueForms::BEYOND_MILLIS);
        // With a default to fall back on, no other file slice is worth opening.
        let slices = if by_default.is_some() && !may_be_millis { 1 } else { SAMPLED_SLICES };
        let matched = self.match_with_bases(&[Encoding::Millis, Encoding::Micros, Encoding::Nanos], slices).await?;
        Ok(Answer::Chosen(match matched {
            Some(choice) => choice,
            None if may_be_millis && !self.changes_unit() => return Ok(Answer::UnitOpen),
            None if by_default.is_some() => EncodingChoice::Declared,
            None => self.unsettled("the time unit", &self.type_setting("datetime(3)")),
        }))
    }

    /// Whether the column has ever had so few digits that its values were milliseconds by default. Those then explain
    /// the forms that the values took.
    fn changes_unit(&self) -> bool {
        let definitions = self.table.ddl.iter().filter_map(|change| change.ddl.definition());
        let mut columns = definitions.flat_map(|definition| &definition.columns);
        columns.any(|column| same_name(&column.name, &self.column.name) && column.digits.is_some_and(|own| own <= 3))
    }

    async fn decimal_spelling(&self, forms: ValueForms) -> Result<EncodingChoice> {
        let handling = if self.column.column_type == ColumnType::Unsigned {
            // It has a mode of its own, under which a string is bytes. Only a sink makes text of those.
            let is_precise = self.table.source.settings.modes.decimal_handling == Some(DecimalHandling::Precise);
            decimal_handling_shown_by(forms).or(is_precise.then_some(DecimalHandling::Precise))
        } else {
            self.table.source.settings.modes.decimal_handling.or_else(|| decimal_handling_shown_by(forms))
        };
        let handling = handling.or_else(|| decimal_handling_shown_by(self.forms_of_all_decimals));
        if matches!(handling, Some(DecimalHandling::String | DecimalHandling::Double)) {
            return Ok(EncodingChoice::Fixed(Encoding::DecimalText));
        }
        let Some(as_bytes) = default_encoding(self.column) else {
            return Ok(self.unsettled("the scale", &self.type_setting("decimal(65,30)")));
        };
        if matches!(handling, Some(DecimalHandling::Precise)) {
            return Ok(EncodingChoice::Declared);
        }
        let matched = self.match_with_bases(&[as_bytes, Encoding::DecimalText], SAMPLED_SLICES).await?;
        Ok(matched.unwrap_or_else(|| self.unsettled("the spelling (text or base64)", "decimal_handling_mode")))
    }

    async fn byte_spelling(&self, forms: ValueForms) -> Result<EncodingChoice> {
        let encoding = match self.table.source.settings.modes.binary_handling {
            Some(BinaryHandling::Hex) => Encoding::Hex,
            Some(_) => Encoding::Base64,
            None if forms.has(ValueForms::NOT_HEX) => Encoding::Base64,
            None => {
                let matched = self.match_with_bases(&[Encoding::Base64, Encoding::Hex], SAMPLED_SLICES).await?;
                return Ok(
                    matched.unwrap_or_else(|| self.unsettled("the spelling (hex or base64)", "binary_handling_mode"))
                );
            }
        };
        Ok(EncodingChoice::Fixed(encoding))
    }

    fn unsettled(&self, unknown: &str, setting: &str) -> EncodingChoice {
        EncodingChoice::Unsettled(format!(
            "{}: nothing says {unknown} of column {:?} in the change events; set {setting} in the config",
            self.table.label, self.column.name
        ))
    }

    fn type_setting(&self, example: &str) -> String {
        format!("column_type.\"{}.{}\" to its MySQL type, such as \"{example}\",", self.table.name, self.column.name)
    }

    /// The one candidate under which an image equals its row in the base. Up to `slices` file slices are searched,
    /// starting with this one and going on to the nearest.
    async fn match_with_bases(&self, candidates: &[Encoding], slices: usize) -> Result<Option<EncodingChoice>> {
        let mut nearest: Vec<usize> = (0..self.table.timeline.bases().len()).collect();
        nearest.sort_by_key(|base| base.abs_diff(self.base));
        for base in nearest.into_iter().take(slices) {
            let other;
            let file_slice = if base == self.base {
                self.draft
            } else {
                other = match FileSlice::draft(self.context, self.table, base).await {
                    Ok(other) => other,
                    Err(error) if error.kind == ErrorKind::Unavailable => return Err(error),
                    // A lasting fault of another file slice must not keep this one from being read.
                    Err(_) => continue,
                };
                &other
            };
            let Some(sampler) = Sampler::new(self.context, file_slice, &self.column.name) else { continue };
            if let Some(choice) = sampler.only_match(candidates).await? {
                return Ok(Some(choice));
            }
        }
        Ok(None)
    }
}

/// Compares one column's values in a file slice's first events with the same rows in its base.
struct Sampler<'a> {
    context: &'a Context,
    file_slice: &'a FileSlice,
    name: &'a str,
    field_id: usize,
}

impl<'a> Sampler<'a> {
    /// `None` if the base does not have the column, or there is no key to find its rows by.
    fn new(context: &'a Context, file_slice: &'a FileSlice, name: &'a str) -> Option<Self> {
        let field_id = find_column(file_slice.schema(), name)?.field_id;
        if file_slice.schema().fields[field_id].exported.is_none() || file_slice.key().is_empty() {
            return None;
        }
        Some(Self { context, file_slice, name, field_id })
    }

    /// Searches for an image that equals its row in the base under exactly one of the candidates.
    async fn only_match(&self, candidates: &[Encoding]) -> Result<Option<EncodingChoice>> {
        let file_slice = self.file_slice;
        for segment in file_slice.manifest.segments.iter().take(SAMPLED_SEGMENTS) {
            let events = read_segment(self.context, &file_slice.source.log, &segment.segment, Ok).await?;
            for images in [&events.before, &events.after] {
                let keys = file_slice.decode(&segment.segment, &events.headers, images, file_slice.key())?;
                let tokens = images.iter().enumerate().filter_map(|(row, image)| Some((row, self.token_in(image?)?)));
                for (row, token) in tokens.take(SAMPLED_IMAGES).collect::<Vec<_>>() {
                    let key: Vec<ArrayRef> = keys.iter().map(|column| column.slice(row, 1)).collect();
                    let mut matching = Vec::new();
                    for encoding in candidates.iter().copied() {
                        if self.equals_base_row(key.clone(), token, encoding).await? {
                            matching.push(encoding);
                        }
                    }
                    if let [only] = matching[..] {
                        return Ok(Some(self.choice_shown_by(only, file_slice.decoder.position(&events.headers, row))));
                    }
                }
            }
        }
        Ok(None)
    }

    /// An image that has the default encoding of its own time shows that the others have the defaults of theirs.
    fn choice_shown_by(&self, encoding: Encoding, position: Position) -> EncodingChoice {
        let schema = self.file_slice.schema();
        let column = schema.versions[schema.version_at(position)].find(self.name);
        if column.and_then(default_encoding) == Some(encoding) {
            return EncodingChoice::Declared;
        }
        EncodingChoice::Fixed(encoding)
    }

    /// The column's value in an image, as JSON text. `None` if it is missing or null.
    fn token_in<'image>(&self, image: &'image str) -> Option<&'image str> {
        json::members(image).find_map(|(name, token)| {
            let is_column = json::unquote(name).is_some_and(|name| same_name(&name, self.name));
            (is_column && token != "null").then_some(token)
        })
    }

    /// Whether `token`, read under `encoding`, is the value that the base has for `key`.
    async fn equals_base_row(&self, mut key: Vec<ArrayRef>, token: &str, encoding: Encoding) -> Result<bool> {
        let column_type = self.file_slice.schema().fields[self.field_id].column_type;
        let cell = wire::decode(column_type, encoding, token).unwrap_or(Cell::Null);
        let value = ColumnBuilder::collect(column_type, [cell])?;
        // Where the column is part of the key, the key itself depends on the encoding.
        if let Some(index) = self.file_slice.key().iter().position(|field_id| *field_id == self.field_id) {
            key[index] = value.clone();
        }
        let found = find_in_base(self.context, self.file_slice, &key, ReadField::Stored(self.field_id)).await?;
        Ok(value.is_valid(0) && found.iter().any(|row| *row.columns[0] == *value))
    }
}

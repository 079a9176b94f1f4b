//! Settles what events without a schema leave open: the unit of a time, and the spelling of a decimal or of bytes.
//!
//! The evidence is the config, the forms that the values take, row images that match exported rows, and declared
//! precision. The size of a value is never evidence.

use arrow::array::Array;
use snapflight_cache::Admission;
use snapflight_core::cell::{Cell, ColumnBuilder};
use snapflight_core::key::Keys;
use snapflight_core::kind::Kind;
use snapflight_core::name::same_name;
use snapflight_core::schema::Named;
use snapflight_core::wire::{self, Encoding, Hint, Seen};
use snapflight_core::{ErrorKind, Result, json};

use super::{Field, Window};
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
pub enum Choice {
    /// As Debezium does by default, given the column's declared digits.
    Declared,
    Fixed(Encoding),
    /// The values cannot be read. The message says which setting would settle it.
    Open(String),
}

/// The hint's encoding, if it answers the question that values of `kind` raise.
fn hinted(kind: Kind, hint: Option<Hint>) -> Option<Encoding> {
    let encoding = hint?.encoding;
    let answers = match kind {
        Kind::Timestamp | Kind::Time => matches!(encoding, Encoding::Millis | Encoding::Micros | Encoding::Nanos),
        Kind::Binary | Kind::Geometry => encoding == Encoding::Base64,
        _ => true,
    };
    answers.then_some(encoding)
}

fn declared(column: &Named) -> Option<Encoding> {
    match (column.kind, column.digits) {
        (Kind::Timestamp, Some(..=3)) => Some(Encoding::Millis),
        (Kind::Timestamp, Some(_)) | (Kind::Time, _) => Some(Encoding::Micros),
        (Kind::Decimal(..), Some(scale)) => Some(Encoding::DecimalBytes(scale)),
        (Kind::Unsigned, _) => Some(Encoding::DecimalBytes(0)),
        _ => None,
    }
}

impl Choice {
    pub fn encoding(&self, column: &Named, hint: Option<Hint>) -> Option<Encoding> {
        hinted(column.kind, hint).or(match self {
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

pub async fn settle(context: &Context, table: &Table, base: usize, window: &Window) -> Result<Vec<Choice>> {
    let columns = || window.schema().versions.iter().flat_map(|version| &version.columns);
    let seen = |column: &Named| table.seen.get(&column.name.to_lowercase()).copied().unwrap_or_default();
    let is_decimal = |column: &&Named| matches!(column.kind, Kind::Decimal(..) | Kind::Unsigned);
    let all_decimals = columns().filter(is_decimal).map(seen).fold(Seen::default(), Seen::with);
    let mut choices = vec![Choice::Declared; window.schema().slots.len()];
    let mut settled = vec![false; choices.len()];
    for column in columns() {
        let mut fields = window.extent.segments.iter().flat_map(|placed| &placed.segment.fields);
        let unhinted =
            fields.any(|field| same_name(&field.name, &column.name) && hinted(column.kind, field.hint).is_none());
        if unhinted && !std::mem::replace(&mut settled[column.slot], true) {
            let question = Question { context, table, base, window, column };
            choices[column.slot] = match column.kind {
                Kind::Timestamp | Kind::Time if seen(column).has(Seen::INTEGER) => question.time_unit().await?,
                Kind::Decimal(..) | Kind::Unsigned if seen(column).has(Seen::STRING) => {
                    question.decimal_spelling([seen(column), all_decimals]).await?
                }
                Kind::Binary if seen(column).has(Seen::STRING) => question.byte_spelling(seen(column)).await?,
                _ => Choice::Declared,
            };
        }
    }
    Ok(choices)
}

struct Question<'a> {
    context: &'a Context,
    table: &'a Table,
    base: usize,
    window: &'a Window,
    column: &'a Named,
}

impl Question<'_> {
    fn open(&self, what: &str, setting: &str) -> Choice {
        let (label, column) = (&self.table.label, &self.column.name);
        Choice::Open(format!(
            "{label}: nothing says {what} of column {column:?} in the change events; set {setting} in the config"
        ))
    }

    fn type_setting(&self, example: &str) -> String {
        format!("column_type.\"{}.{}\" to its MySQL type, such as \"{example}\",", self.table.name, self.column.name)
    }

    async fn time_unit(&self) -> Result<Choice> {
        let by_default = declared(self.column);
        let unit = match self.table.source.settings.modes.time_precision {
            Some(TimePrecision::Connect) => return Ok(Choice::Fixed(Encoding::Millis)),
            Some(TimePrecision::Microseconds) => return Ok(Choice::Fixed(Encoding::Micros)),
            Some(TimePrecision::Nanoseconds) => return Ok(Choice::Fixed(Encoding::Nanos)),
            Some(TimePrecision::AdaptiveTimeMicroseconds) if by_default.is_some() => by_default,
            _ => {
                let windows = if by_default.is_some() { 1 } else { SAMPLED_WINDOWS };
                self.matched(&[Encoding::Millis, Encoding::Micros, Encoding::Nanos], windows).await?.or(by_default)
            }
        };
        Ok(match unit {
            None => self.open("the time unit", &self.type_setting("datetime(3)")),
            Some(_) if unit == by_default => Choice::Declared,
            Some(unit) => Choice::Fixed(unit),
        })
    }

    async fn decimal_spelling(&self, forms: [Seen; 2]) -> Result<Choice> {
        let by_form = |seen: Seen| match (seen.has(Seen::ONLY_DECIMAL), seen.has(Seen::NOT_DECIMAL)) {
            (true, _) => Some(DecimalHandling::String),
            (false, true) => Some(DecimalHandling::Precise),
            (false, false) => None,
        };
        let handling =
            self.table.source.settings.modes.decimal_handling.or_else(|| forms.into_iter().find_map(by_form));
        Ok(match (handling, declared(self.column)) {
            (Some(DecimalHandling::String | DecimalHandling::Double), _) => Choice::Fixed(Encoding::DecimalText),
            (_, None) => self.open("the scale", &self.type_setting("decimal(65,30)")),
            (Some(DecimalHandling::Precise), _) => Choice::Declared,
            (None, Some(bytes)) => match self.matched(&[bytes, Encoding::DecimalText], SAMPLED_WINDOWS).await? {
                Some(encoding) => Choice::Fixed(encoding),
                None => self.open("the spelling (text or base64)", "decimal_handling_mode"),
            },
        })
    }

    async fn byte_spelling(&self, seen: Seen) -> Result<Choice> {
        let encoding = match self.table.source.settings.modes.binary_handling {
            Some(BinaryHandling::Hex) => Some(Encoding::Hex),
            Some(_) => Some(Encoding::Base64),
            None if seen.has(Seen::NOT_HEX) => Some(Encoding::Base64),
            None => self.matched(&[Encoding::Base64, Encoding::Hex], SAMPLED_WINDOWS).await?,
        };
        Ok(encoding.map_or_else(|| self.open("the spelling (hex or base64)", "binary_handling_mode"), Choice::Fixed))
    }

    /// The one candidate under which an image equals its exported row, in this window or in those nearest to it.
    async fn matched(&self, candidates: &[Encoding], windows: usize) -> Result<Option<Encoding>> {
        let mut nearest: Vec<usize> = (0..self.table.timeline.bases().len()).collect();
        nearest.sort_by_key(|base| base.abs_diff(self.base));
        for base in nearest.into_iter().take(windows) {
            let found = match base == self.base {
                true => self.matched_in(self.window, candidates).await?,
                false => match Window::draft(self.context, self.table, base).await {
                    Ok(window) => self.matched_in(&window, candidates).await?,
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

    async fn matched_in(&self, window: &Window, candidates: &[Encoding]) -> Result<Option<Encoding>> {
        let column = window.schema().versions.iter().find_map(|version| version.find(&self.column.name));
        let Some((index, slot)) = column.map(|column| (column.slot, &window.schema().slots[column.slot])) else {
            return Ok(None);
        };
        if slot.exported.is_none() || window.key().is_empty() {
            return Ok(None);
        }
        let in_key = window.key().iter().position(|key| *key == index);
        for placed in window.extent.segments.iter().take(SAMPLED_SEGMENTS) {
            let events = segment::read(self.context, &window.source.log, &placed.segment, Ok).await?;
            for images in [&events.before, &events.after] {
                let key = window.decoding.key_columns(&placed.segment, &events.heads, images)?;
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
                        let cell = wire::decode(slot.kind, *encoding, token).unwrap_or(Cell::Null);
                        let value = ColumnBuilder::collect(slot.kind, [cell])?;
                        let mut own: Vec<_> = key.iter().map(|column| column.slice(row, 1)).collect();
                        in_key.into_iter().for_each(|place| own[place] = value.clone());
                        let (keys, lead) = (Keys::new(&own)?, Keys::new(&own[..1])?);
                        let exported = window
                            .probe_export(self.context, (&keys, &lead), vec![0], &[Field::Slot(index)], Admission::Keep)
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

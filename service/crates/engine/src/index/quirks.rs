//! Undoes what Debezium does to values besides encoding them, and says where that cannot be done.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::datatypes::i256;
use snapflight_core::cell::{Cell, ValueError};
use snapflight_core::column_type::ColumnType;
use snapflight_core::declaration::Declaration;
use snapflight_core::instant::{HOUR, SECOND};
use snapflight_core::json::{self, StreamedTimes};
use snapflight_core::schema::VersionColumn;
use snapflight_core::wire::{self, Encoding, Hint};

use crate::settings::{Alteration, ColumnAlteration, DecimalHandling, JsonTimes, Modes, StandIn};

/// MySQL's range of `DATETIME`, from the year 0 to 9999, and of `TIME`, in microseconds.
const DATETIME_RANGE: std::ops::Range<i64> = -62_167_219_200 * SECOND..253_402_300_800 * SECOND;
const TIME_RANGE: std::ops::Range<i64> = -839 * HOUR..839 * HOUR;
/// The binlog counts years from 1900, and Debezium adds that to the year 0 too.
const ZERO_YEAR: i64 = 1900;
/// A snapshot reads through JDBC, which takes the year 0 for one of two digits.
const SNAPSHOT_ZERO_YEAR: i64 = 2000;
/// MySQL prints this many digits of a `FLOAT`, which may need nine.
const PRINTED_FLOAT_DIGITS: usize = 6;
/// The least unscaled decimal that may have lost a digit in a double.
const LEAST_ROUNDED: i128 = 10_i128.pow(15);

/// What the settings and the whole log say of one field's values in events.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FieldTreatment {
    pub modes: Modes,
    pub altered: Option<ColumnAlteration>,
    /// The setting that would keep a default from being written for NULL, where that is known to happen.
    pub null_keeping_setting: Option<String>,
    /// Whether the field's times are as likely in milliseconds as in the default unit.
    pub is_unit_open: bool,
}

/// Where Debezium read a row.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RowSource {
    Snapshot,
    Binlog,
}

/// A spelling that is not MySQL's, from which MySQL's follows.
enum Repair {
    /// The instant 0 stands for a zero date.
    ZeroDate,
    /// The year 0 comes as another one. The setting says what that is in a snapshot, where it may also be real.
    ZeroYear(Option<StandIn>),
    /// Bytes come as the Latin-1 characters with their numbers.
    Latin1,
    /// The binlog leaves out the zeros that pad a value to this length.
    Padding(usize),
    /// An `ENUM` or a `SET` has labels that come with backslashes before some characters.
    Labels(Arc<Declaration>),
    Json(Option<JsonTimes>),
    /// A snapshot gets a `FLOAT` as MySQL prints it. Nothing can restore the digits that this leaves out.
    PrintedFloat,
}

/// Which of a column's values may not be MySQL's.
enum Suspects {
    All,
    NotNull,
    Value(Cell<'static>),
    /// The texts with at least this many characters, or the binary values with this many bytes.
    LongAs(usize),
    /// The texts that have Unicode's mark for a byte that could not be decoded.
    WithReplacementCharacter,
    DecimalsRoundedByDouble,
    /// The times that lie outside the range, or are no multiple of the step.
    Impossible {
        range: std::ops::Range<i64>,
        step: i64,
    },
}

impl Suspects {
    #[inline]
    fn include(&self, column_type: ColumnType, cell: &Cell<'_>) -> bool {
        match (self, cell) {
            (Self::All, _) => true,
            (Self::NotNull, _) => *cell != Cell::Null,
            (Self::Value(value), _) => cell == value,
            (Self::LongAs(length), Cell::Bytes(bytes)) if column_type == ColumnType::Text => {
                // Java counts in UTF-16.
                String::from_utf8_lossy(bytes).encode_utf16().count() >= *length
            }
            (Self::LongAs(length), Cell::Bytes(bytes)) => bytes.len() >= *length,
            (Self::WithReplacementCharacter, Cell::Bytes(bytes)) => {
                !bytes.is_ascii() && String::from_utf8_lossy(bytes).contains(char::REPLACEMENT_CHARACTER)
            }
            (Self::DecimalsRoundedByDouble, Cell::Decimal(unscaled)) => {
                unscaled.wrapping_abs() >= i256::from_i128(LEAST_ROUNDED)
            }
            (Self::Impossible { range, step }, Cell::Int(micros)) => !range.contains(micros) || micros % step != 0,
            _ => false,
        }
    }
}

struct Doubt {
    suspects: Suspects,
    problem: Arc<str>,
}

pub struct Reading<'a> {
    pub cell: Cell<'a>,
    /// Why MySQL may have another value.
    pub doubt: Option<Arc<str>>,
}

/// The quirks of one column in one segment.
pub struct Quirks {
    column_name: String,
    repairs: Vec<Repair>,
    doubts: Vec<Doubt>,
}

impl Quirks {
    /// `None` for a column whose values need only be decoded. `hint` is what the segment's own schema says.
    pub fn of(
        column: &VersionColumn,
        encoding: Encoding,
        hint: Option<Hint>,
        treatment: &FieldTreatment,
    ) -> Option<Self> {
        if encoding == Encoding::Exact {
            return None;
        }
        let mut quirks = Self { column_name: column.name.clone(), repairs: Vec::new(), doubts: Vec::new() };
        quirks.add_alteration(treatment);
        quirks.add_lossy_encoding(column, encoding, hint, treatment);
        if column.column_type == ColumnType::Json {
            quirks.repairs.push(Repair::Json(treatment.modes.json_times));
        }
        if let Some(declared) = &column.declared {
            quirks.add_declared(column.column_type, declared, treatment.modes);
            quirks.add_replaced_null(column.column_type, declared, treatment);
        }
        (!quirks.repairs.is_empty() || !quirks.doubts.is_empty()).then_some(quirks)
    }

    fn problem(&self, predicate: &str) -> Arc<str> {
        format!("column {:?} {predicate}", self.column_name).into()
    }

    fn doubt(&mut self, suspects: Suspects, predicate: &str) {
        self.doubts.push(Doubt { suspects, problem: self.problem(predicate) });
    }

    fn add_alteration(&mut self, treatment: &FieldTreatment) {
        let Some(ColumnAlteration { alteration, setting }) = &treatment.altered else { return };
        match *alteration {
            Alteration::Masked => self.doubt(Suspects::All, &format!("is masked by the connector's {setting}")),
            Alteration::Truncated(length) => {
                self.doubt(Suspects::LongAs(length), &format!("may have been cut by the connector's {setting}"));
            }
            // An image that has the column was written before it was excluded.
            Alteration::Excluded => {}
        }
    }

    fn add_lossy_encoding(
        &mut self,
        column: &VersionColumn,
        encoding: Encoding,
        hint: Option<Hint>,
        treatment: &FieldTreatment,
    ) {
        const UNIT_REMEDY: &str = "give --connector, or set time_precision_mode";
        let is_temporal = matches!(column.column_type, ColumnType::Timestamp | ColumnType::Time);
        if is_temporal && encoding == Encoding::Millis && column.digits.is_some_and(|digits| digits > 3) {
            self.doubt(Suspects::NotNull, "has lost its microseconds; remove the connector's time.precision.mode");
        }
        if is_temporal && hint.is_none() {
            if treatment.is_unit_open {
                self.doubt(Suspects::NotNull, &format!("may be in milliseconds or in microseconds; {UNIT_REMEDY}"));
            }
            if treatment.modes.time_precision.is_none() {
                let problem = format!("has a time that it cannot hold, and so has another unit; {UNIT_REMEDY}");
                self.doubt(impossible_times(column), &problem);
            }
        }
        let comes_as_double = match hint {
            Some(hint) => hint.column_type == ColumnType::Double,
            None => treatment.modes.decimal_handling == Some(DecimalHandling::Double),
        };
        if comes_as_double && matches!(column.column_type, ColumnType::Decimal(..)) {
            let problem = "has more digits than a double keeps; set the connector's decimal.handling.mode to string";
            self.doubt(Suspects::DecimalsRoundedByDouble, problem);
        }
    }

    fn add_declared(&mut self, column_type: ColumnType, declared: &Arc<Declaration>, modes: Modes) {
        match declared.type_name.as_str() {
            // The range of TIMESTAMP starts a second later.
            "timestamp" => self.repairs.push(Repair::ZeroDate),
            "date" | "datetime" if declared.not_null => match modes.epoch_dates {
                Some(StandIn::Real) => {}
                Some(StandIn::Zero) => self.repairs.push(Repair::ZeroDate),
                None => {
                    let problem = "has 1970-01-01, which may stand for a zero date; set epoch_dates to real or zero";
                    self.doubt(Suspects::Value(Cell::Int(0)), problem);
                }
            },
            "float" if column_type == ColumnType::Float && declared.scale.is_none() => {
                self.repairs.push(Repair::PrintedFloat);
            }
            "year" => self.repairs.push(Repair::ZeroYear(modes.year_2000)),
            "enum" | "set" if declared.labels.iter().any(|label| label.contains([',', '\\', '\''])) => {
                self.repairs.push(Repair::Labels(Arc::clone(declared)));
            }
            _ => {}
        }
        if column_type == ColumnType::Text && has_legacy_charset(declared) {
            let problem = "has a byte that the connector could not decode; convert the column to utf8mb4";
            self.doubt(Suspects::WithReplacementCharacter, problem);
        }
        if is_text_of_bytes(declared) {
            if column_type == ColumnType::Binary {
                self.repairs.push(Repair::Latin1);
            } else {
                self.doubt(Suspects::NotNull, "holds bytes, which are served as text");
            }
        }
        if column_type == ColumnType::Binary && matches!(declared.type_name.as_str(), "binary" | "char") {
            self.repairs.extend(declared.length.map(|length| Repair::Padding(length as usize)));
        }
    }

    fn add_replaced_null(&mut self, column_type: ColumnType, declared: &Declaration, treatment: &FieldTreatment) {
        let Some(setting) = &treatment.null_keeping_setting else { return };
        if declared.not_null {
            return;
        }
        let default = match &declared.default {
            Some(text) => Cell::parse(column_type, text).map_or(Cell::Null, Cell::into_owned),
            // Debezium takes the instant 0 for a default of CURRENT_TIMESTAMP.
            None if declared.type_name == "datetime" => Cell::Int(0),
            None => Cell::Null,
        };
        if default != Cell::Null {
            self.doubt(Suspects::Value(default), &format!("has its default, which may stand for NULL; set {setting}"));
        }
    }

    /// Reads one JSON value of a row image.
    pub fn read<'a>(
        &self,
        column_type: ColumnType,
        encoding: Encoding,
        token: &'a str,
        source: RowSource,
    ) -> Result<Reading<'a>, ValueError> {
        let mut reading = match self.repairs.first() {
            Some(Repair::Json(times)) if column_type == ColumnType::Json && token.starts_with('"') => {
                self.read_document(token, *times, source)?
            }
            Some(Repair::Latin1) if token.starts_with('"') => Reading { cell: latin1_bytes(token)?, doubt: None },
            _ => Reading { cell: wire::decode(column_type, encoding, token)?, doubt: None },
        };
        for repair in &self.repairs {
            self.repair(repair, source, &mut reading);
        }
        if let Some(doubt) = self.doubts.iter().find(|doubt| doubt.suspects.include(column_type, &reading.cell)) {
            reading.doubt = Some(Arc::clone(&doubt.problem));
        }
        Ok(reading)
    }

    fn read_document(
        &self,
        token: &str,
        times: Option<JsonTimes>,
        source: RowSource,
    ) -> Result<Reading<'static>, ValueError> {
        let document = json::unquote(token).ok_or(ValueError::Malformed)?;
        if source == RowSource::Snapshot {
            return Ok(Reading { cell: Cell::printed(ColumnType::Json, &document)?.into_owned(), doubt: None });
        }
        let is_typed = times == Some(JsonTimes::Typed);
        let spelling = if is_typed { StreamedTimes::WithFraction } else { StreamedTimes::AsWritten };
        let respelled = json::streamed_spelling(&document, spelling);
        let doubt = (respelled.has_times && times.is_none()).then(|| {
            self.problem(
                "has a time in its JSON, which MySQL may print with a fraction; set json_times to text or typed",
            )
        });
        Ok(Reading { cell: Cell::text(respelled.text).into_owned(), doubt })
    }

    #[inline]
    fn repair(&self, repair: &Repair, source: RowSource, reading: &mut Reading<'_>) {
        match (repair, &mut reading.cell) {
            (Repair::ZeroDate, Cell::Int(0)) => reading.cell = Cell::Null,
            (Repair::ZeroYear(_), Cell::Int(ZERO_YEAR)) => reading.cell = Cell::Int(0),
            (Repair::ZeroYear(meaning), Cell::Int(SNAPSHOT_ZERO_YEAR)) if source == RowSource::Snapshot => {
                match meaning {
                    Some(StandIn::Real) => {}
                    Some(StandIn::Zero) => reading.cell = Cell::Int(0),
                    None => {
                        let problem =
                            "has 2000, which in a snapshot may stand for the year 0; set year_2000 to real or zero";
                        reading.doubt = Some(self.problem(problem));
                    }
                }
            }
            (Repair::PrintedFloat, Cell::Float(value))
                if source == RowSource::Snapshot && may_be_cut(*value as f32) =>
            {
                reading.doubt =
                    Some(self.problem("is a FLOAT, of which a snapshot keeps six digits; an export has all"));
            }
            (Repair::Padding(length), Cell::Bytes(bytes)) if bytes.len() < *length => bytes.to_mut().resize(*length, 0),
            (Repair::Labels(declared), Cell::Bytes(bytes)) => {
                match own_labels(declared, &String::from_utf8_lossy(bytes)) {
                    Some(labels) => *bytes = labels.into_bytes().into(),
                    None => reading.doubt = Some(self.problem("has a value that is none of its labels")),
                }
            }
            _ => {}
        }
    }
}

/// Whether a column is declared as text in the binary character set, which MySQL turns into a binary type.
pub fn is_text_of_bytes(declared: &Declaration) -> bool {
    let is_text = declared.type_name.ends_with("char") || declared.type_name.ends_with("text");
    is_text && declared.charset.as_deref() == Some("binary")
}

/// Whether a number fills all the digits that MySQL prints, and so was likely longer.
fn may_be_cut(value: f32) -> bool {
    let spelled = format!("{value:e}");
    let mantissa = spelled.chars().take_while(|character| *character != 'e');
    mantissa.filter(char::is_ascii_digit).count() == PRINTED_FLOAT_DIGITS
}

/// Whether a column's character set is no encoding of Unicode. Java's tables for those lack some of MySQL's characters.
fn has_legacy_charset(declared: &Declaration) -> bool {
    let is_unicode = |charset: &str| charset.starts_with("utf") || matches!(charset, "ucs2" | "gb18030");
    declared.charset.as_deref().is_some_and(|charset| !is_unicode(charset))
}

/// Milliseconds that are read as microseconds give a `TIME` more digits than it keeps.
fn impossible_times(column: &VersionColumn) -> Suspects {
    if column.column_type == ColumnType::Timestamp {
        return Suspects::Impossible { range: DATETIME_RANGE, step: 1 };
    }
    let digits = if column.declared.is_some() { column.digits } else { None };
    Suspects::Impossible { range: TIME_RANGE, step: digits.map_or(1, |digits| SECOND / 10_i64.pow(digits.into())) }
}

fn latin1_bytes(token: &str) -> Result<Cell<'static>, ValueError> {
    let text = json::unquote(token).ok_or(ValueError::Malformed)?;
    let bytes: Result<Vec<u8>, _> = text.chars().map(u8::try_from).collect();
    bytes.map(|bytes| Cell::Bytes(bytes.into())).map_err(|_| ValueError::Malformed)
}

/// The value of an `ENUM` or a `SET` in MySQL's own labels. `None` if it has no such reading.
fn own_labels(declared: &Declaration, text: &str) -> Option<String> {
    let own_label = |written: &str| {
        let spellings = [Cow::from(written), written.replace("\\,", ",").into(), unescaped(written).into()];
        spellings.into_iter().find_map(|spelling| declared.labels.iter().find(|label| **label == spelling))
    };
    if text.is_empty() {
        return Some(String::new());
    }
    if declared.type_name == "enum" {
        return own_label(text).cloned();
    }
    let members: Option<Vec<&str>> = text.split(',').map(|member| own_label(member).map(String::as_str)).collect();
    Some(members?.join(","))
}

fn unescaped(text: &str) -> String {
    let parts: Vec<String> = text.split("\\\\").map(|part| part.replace('\\', "")).collect();
    parts.join("\\")
}

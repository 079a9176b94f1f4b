//! How a staged file spells dates, times and binary values, if its format says so.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::fmt::strtime::BrokenDownTime;
use snapflight_core::column_type::ColumnType;
use snapflight_core::error::quoted;
use snapflight_core::{Error, Result};

use crate::syntax::options::Options;

pub const VALUE_OPTIONS: &[&str] = &["DATE_FORMAT", "TIME_FORMAT", "TIMESTAMP_FORMAT", "BINARY_FORMAT"];

/// Snowflake's format elements, each with what `strptime` calls it. None comes after one that it starts with.
const ELEMENTS: &[(&str, &str)] = &[
    ("YYYY", "%Y"),
    ("YY", "%y"),
    ("MMMM", "%B"),
    ("MON", "%b"),
    ("MM", "%m"),
    ("DD", "%d"),
    ("DY", "%a"),
    ("HH24", "%H"),
    ("HH12", "%I"),
    ("HH", "%H"),
    ("AM", "%p"),
    ("PM", "%p"),
    ("MI", "%M"),
    ("SS", "%S"),
    (".FF3", "%.f"),
    (".FF6", "%.f"),
    (".FF9", "%.f"),
    (".FF", "%.f"),
    ("TZH:TZM", "%:z"),
    ("TZHTZM", "%z"),
    ("TZH", "%:::z"),
    ("T", "T"),
    ("%", "%%"),
];

/// A format such as `DD/MM/YYYY`.
struct TimePattern {
    option: &'static str,
    written: String,
    strptime: String,
}

impl TimePattern {
    fn from_option(options: &Options, option: &'static str) -> Result<Option<Self>> {
        let Some(written) = options.text(option)?.filter(|text| !text.eq_ignore_ascii_case("auto")) else {
            return Ok(None);
        };
        let upper_case = written.to_ascii_uppercase();
        let mut strptime = String::new();
        let mut rest = upper_case.as_str();
        while let Some(first) = rest.chars().next() {
            if let Some((element, directive)) = ELEMENTS.iter().find(|(element, _)| rest.starts_with(element)) {
                strptime += directive;
                rest = &rest[element.len()..];
            } else if let Some((literal, after)) = rest.strip_prefix('"').and_then(|rest| rest.split_once('"')) {
                strptime += &literal.replace('%', "%%");
                rest = after;
            } else if first.is_ascii_alphanumeric() {
                return Err(Error::invalid(format!("{option}: {} starts with no known element", quoted(rest))));
            } else {
                strptime.push(first);
                rest = &rest[first.len_utf8()..];
            }
        }
        Ok(Some(Self { option, written: written.to_owned(), strptime }))
    }

    fn to_iso(&self, text: &str, column_type: ColumnType) -> Result<String> {
        let iso = BrokenDownTime::parse(&self.strptime, text.trim()).and_then(|parsed| match column_type {
            ColumnType::Date => Ok(parsed.to_date()?.to_string()),
            ColumnType::Time => Ok(parsed.to_time()?.to_string()),
            _ if parsed.offset().is_some() => Ok(parsed.to_timestamp()?.to_string()),
            _ => Ok(parsed.to_datetime()?.to_string()),
        });
        iso.map_err(|_| Error::invalid(format!("{} does not fit {} = '{}'", quoted(text), self.option, self.written)))
    }
}

pub struct ValueFormats {
    date: Option<TimePattern>,
    time: Option<TimePattern>,
    timestamp: Option<TimePattern>,
    binary: Option<&'static str>,
}

impl ValueFormats {
    pub fn new(options: &Options) -> Result<Self> {
        Ok(Self {
            date: TimePattern::from_option(options, "DATE_FORMAT")?,
            time: TimePattern::from_option(options, "TIME_FORMAT")?,
            timestamp: TimePattern::from_option(options, "TIMESTAMP_FORMAT")?,
            binary: options.choice("BINARY_FORMAT", &["HEX", "BASE64", "UTF8"])?,
        })
    }

    /// A file's text as a literal of `column_type` is written. It is `None` where the two are the same.
    pub fn respelled(&self, text: &str, column_type: ColumnType) -> Result<Option<String>> {
        let pattern = match column_type {
            ColumnType::Date => &self.date,
            ColumnType::Time => &self.time,
            ColumnType::Timestamp => &self.timestamp,
            ColumnType::Binary => return self.binary.map(|format| to_hex(text, format)).transpose(),
            _ => return Ok(None),
        };
        pattern.as_ref().map(|pattern| pattern.to_iso(text, column_type)).transpose()
    }
}

fn to_hex(text: &str, format: &str) -> Result<String> {
    let bytes = match format {
        "HEX" => hex::decode(text.trim()).ok(),
        "BASE64" => BASE64_STANDARD.decode(text.trim()).ok(),
        _ => Some(text.as_bytes().to_vec()),
    };
    bytes.map(hex::encode).ok_or_else(|| Error::invalid(format!("{} is not BINARY in {format}", quoted(text))))
}

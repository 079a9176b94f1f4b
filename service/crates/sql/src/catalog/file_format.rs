//! File formats, given in place or by name, and what their options mean.

use serde::{Deserialize, Serialize};
use snapflight_core::{Error, Result};
use snapflight_engine::managed::{CsvFormat, CsvSyntax, Document, Format, TextEncoding};
use snapflight_engine::read::Session;

use super::lookup::require;
use super::value_formats::{VALUE_OPTIONS, ValueFormats};
use crate::syntax::name::Name;
use crate::syntax::options::{OptionValue, Options};

const COMMON_OPTIONS: &[&str] = &["TYPE", "COMPRESSION", "COMMENT"];
const JSON_OPTIONS: &[&str] = &["STRIP_OUTER_ARRAY", "SKIP_BYTE_ORDER_MARK", "FILE_EXTENSION"];
const CSV_OPTIONS: &[&str] = &[
    "FIELD_DELIMITER",
    "RECORD_DELIMITER",
    "FIELD_OPTIONALLY_ENCLOSED_BY",
    "ESCAPE",
    "ESCAPE_UNENCLOSED_FIELD",
    "SKIP_HEADER",
    "PARSE_HEADER",
    "TRIM_SPACE",
    "NULL_IF",
    "EMPTY_FIELD_AS_NULL",
    "ERROR_ON_COLUMN_COUNT_MISMATCH",
    "ENCODING",
    "REPLACE_INVALID_CHARACTERS",
    "VALIDATE_UTF8",
    "SKIP_BLANK_LINES",
    "SKIP_BYTE_ORDER_MARK",
    "MULTI_LINE",
    "FILE_EXTENSION",
];

/// The options of a file format. With none, it is CSV.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct FileFormat(Options);

impl Document for FileFormat {
    const KIND: &'static str = "file format";
}

impl FileFormat {
    /// Fails unless the options make a format.
    pub fn new(options: Options) -> Result<Self> {
        let format = Self(options);
        format.to_format()?;
        format.value_formats()?;
        Ok(format)
    }

    /// The format that the FILE_FORMAT among a statement's options gives or names, if there is that option.
    pub fn from_option(session: &Session, options: &Options) -> Result<Option<Self>> {
        let name = match options.get("FILE_FORMAT") {
            None => return Ok(None),
            Some(OptionValue::Text(name)) => name,
            Some(OptionValue::Nested(nested)) => {
                let Some(name) = nested.text("FORMAT_NAME")? else { return Self::new(nested.clone()).map(Some) };
                nested.check_known(&["FORMAT_NAME"])?;
                name
            }
            Some(OptionValue::List(_)) => {
                return Err(Error::invalid("write FILE_FORMAT = (TYPE = CSV), or name a file format"));
            }
        };
        require(session, &Name::from_text(name)).map(Some)
    }

    pub fn value_formats(&self) -> Result<ValueFormats> {
        ValueFormats::new(&self.0)
    }

    /// The format as the engine takes it.
    pub fn to_format(&self) -> Result<Format> {
        let options = &self.0;
        // The option is only checked, since a file shows by itself how it is compressed.
        options.choice("COMPRESSION", &["AUTO", "GZIP", "SNAPPY", "NONE"])?;
        match options.choice("TYPE", &["CSV", "JSON", "PARQUET"])? {
            Some("PARQUET") => {
                options.check_known(COMMON_OPTIONS)?;
                Ok(Format::Parquet)
            }
            Some("JSON") => {
                options.check_known(&[COMMON_OPTIONS, JSON_OPTIONS, VALUE_OPTIONS].concat())?;
                Ok(Format::Json { strips_outer_array: options.is_on("STRIP_OUTER_ARRAY")? })
            }
            _ => csv_format(options).map(Format::Csv),
        }
    }
}

fn csv_format(options: &Options) -> Result<CsvFormat> {
    options.check_known(&[COMMON_OPTIONS, CSV_OPTIONS, VALUE_OPTIONS].concat())?;
    // The option is only checked, since every kind of line end is recognised.
    if !matches!(options.text("RECORD_DELIMITER")?, None | Some("\n" | "\r\n" | "\r")) {
        return Err(Error::invalid(r"RECORD_DELIMITER is '\n', '\r\n' or '\r'"));
    }
    let encoding = options.text("ENCODING")?.unwrap_or("utf-8");
    let unknown_encoding = || Error::invalid(format!("ENCODING is a name such as 'WINDOWS1252', not {encoding:?}"));
    Ok(CsvFormat {
        encoding: TextEncoding::named(encoding).ok_or_else(unknown_encoding)?,
        syntax: csv_syntax(options)?,
        skipped_lines: options.number("SKIP_HEADER", u64::from(u32::MAX))?.unwrap_or(0),
        has_names: options.is_on("PARSE_HEADER")?,
        nulls: options.list("NULL_IF")?.unwrap_or_else(|| vec![r"\N".to_owned()]),
        is_empty_field_null: options.flag("EMPTY_FIELD_AS_NULL")?.unwrap_or(true),
        allows_any_width: options.flag("ERROR_ON_COLUMN_COUNT_MISMATCH")? == Some(false),
        replaces_invalid_characters: options.is_on("REPLACE_INVALID_CHARACTERS")?,
    })
}

fn csv_syntax(options: &Options) -> Result<CsvSyntax> {
    let delimiter = characters(options, "FIELD_DELIMITER")?.unwrap_or_else(|| ",".to_owned());
    let quote = character(options, "FIELD_OPTIONALLY_ENCLOSED_BY", Some(b'"'))?;
    // The delimiter and the quote keep their own meanings, even if one of them is the escape too.
    let is_free = |escape: &u8| Some(*escape) != quote && !delimiter.as_bytes().contains(escape);
    let escape_in_quotes = character(options, "ESCAPE", None)?.filter(is_free);
    let escape_outside_quotes = character(options, "ESCAPE_UNENCLOSED_FIELD", Some(b'\\'))?.filter(is_free);
    Ok(CsvSyntax {
        escape_outside_quotes: escape_in_quotes.or(escape_outside_quotes),
        escape_in_quotes,
        delimiter,
        quote,
        trims: options.is_on("TRIM_SPACE")?,
    })
}

/// The value of an option that is a few characters, a code such as `0x22`, or NONE, which gives an empty text.
fn characters(options: &Options, name: &str) -> Result<Option<String>> {
    let Some(text) = options.text(name)? else { return Ok(None) };
    if text.eq_ignore_ascii_case("none") {
        return Ok(Some(String::new()));
    }
    let decoded = text.strip_prefix("0x").and_then(|digits| String::from_utf8(hex::decode(digits).ok()?).ok());
    let text = decoded.unwrap_or_else(|| text.to_owned());
    if text.is_empty() || text.contains(['\r', '\n']) {
        return Err(Error::invalid(format!("{name} cannot be empty, or the end of a line")));
    }
    Ok(Some(text))
}

/// The value of an option that is one character, or NONE.
fn character(options: &Options, name: &str, default: Option<u8>) -> Result<Option<u8>> {
    match characters(options, name)?.as_deref().map(str::as_bytes) {
        None => Ok(default),
        Some([]) => Ok(None),
        Some([byte]) => Ok(Some(*byte)),
        Some(_) => Err(Error::invalid(format!("{name} is one ASCII character"))),
    }
}

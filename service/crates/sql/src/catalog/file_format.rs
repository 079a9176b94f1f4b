//! File formats, given in place or by name, and what their options mean.

use serde::{Deserialize, Serialize};
use snapflight_core::{Error, Result};
use snapflight_engine::managed::{CsvFormat, Document, Format};
use snapflight_engine::read::Session;

use super::lookup::require;
use crate::syntax::name::Name;
use crate::syntax::options::{OptionValue, Options};

const PARQUET_OPTIONS: &[&str] = &["TYPE", "COMPRESSION", "COMMENT"];
const JSON_OPTIONS: &[&str] = &["TYPE", "COMPRESSION", "COMMENT", "STRIP_OUTER_ARRAY"];
const CSV_OPTIONS: &[&str] = &[
    "TYPE",
    "COMPRESSION",
    "COMMENT",
    "FIELD_DELIMITER",
    "FIELD_OPTIONALLY_ENCLOSED_BY",
    "SKIP_HEADER",
    "PARSE_HEADER",
    "TRIM_SPACE",
    "NULL_IF",
    "EMPTY_FIELD_AS_NULL",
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

    /// The format as the engine takes it.
    pub fn to_format(&self) -> Result<Format> {
        let options = &self.0;
        // The option is only checked, since a file shows by itself how it is compressed.
        options.choice("COMPRESSION", &["AUTO", "GZIP", "SNAPPY", "NONE"])?;
        match options.choice("TYPE", &["CSV", "JSON", "PARQUET"])? {
            Some("PARQUET") => {
                options.check_known(PARQUET_OPTIONS)?;
                Ok(Format::Parquet)
            }
            Some("JSON") => {
                options.check_known(JSON_OPTIONS)?;
                Ok(Format::Json { strips_outer_array: options.is_on("STRIP_OUTER_ARRAY")? })
            }
            _ => csv_format(options).map(Format::Csv),
        }
    }
}

fn csv_format(options: &Options) -> Result<CsvFormat> {
    options.check_known(CSV_OPTIONS)?;
    let mut nulls = options.list("NULL_IF")?.unwrap_or_else(|| vec![r"\N".to_owned()]);
    if options.flag("EMPTY_FIELD_AS_NULL")?.unwrap_or(true) {
        nulls.push(String::new());
    }
    let Some(delimiter) = character(options, "FIELD_DELIMITER", b',')? else {
        return Err(Error::invalid("FIELD_DELIMITER is one ASCII character"));
    };
    Ok(CsvFormat {
        delimiter,
        quote: character(options, "FIELD_OPTIONALLY_ENCLOSED_BY", b'"')?,
        skipped_lines: options.number("SKIP_HEADER", u64::from(u32::MAX))?.unwrap_or(0),
        has_names: options.is_on("PARSE_HEADER")?,
        trims: options.is_on("TRIM_SPACE")?,
        nulls,
    })
}

/// The value of an option that is one character, or NONE.
fn character(options: &Options, name: &str, default: u8) -> Result<Option<u8>> {
    match options.text(name)?.map(str::as_bytes) {
        None => Ok(Some(default)),
        Some(word) if word.eq_ignore_ascii_case(b"none") => Ok(None),
        Some([byte]) if !b"\r\n".contains(byte) => Ok(Some(*byte)),
        Some(_) => Err(Error::invalid(format!("{name} is one ASCII character"))),
    }
}

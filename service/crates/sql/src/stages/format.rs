//! FILE_FORMAT, given in place or by name.

use arrow::array::RecordBatch;
use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use snapflight_core::{Error, Result};
use snapflight_engine::managed::{CsvFormat, Document, Format};
use snapflight_engine::read::Session;

use crate::cursor::Cursor;
use crate::objects::{Creation, Name};
use crate::options::{Options, Value};
use crate::work::{Change, Work};

const OF_CSV: &str = "TYPE COMPRESSION COMMENT FIELD_DELIMITER FIELD_OPTIONALLY_ENCLOSED_BY SKIP_HEADER PARSE_HEADER \
                      TRIM_SPACE NULL_IF EMPTY_FIELD_AS_NULL";

#[derive(Serialize, Deserialize)]
pub struct FileFormat(Options);

impl Document for FileFormat {
    const KIND: &'static str = "file format";
}

fn character(options: &Options, name: &str, default: u8) -> Result<Option<u8>> {
    match options.text(name)?.map(str::as_bytes) {
        None => Ok(Some(default)),
        Some(none) if none.eq_ignore_ascii_case(b"none") => Ok(None),
        Some([one]) if !b"\r\n".contains(one) => Ok(Some(*one)),
        Some(_) => Err(Error::invalid(format!("{name} is one ASCII character"))),
    }
}

pub fn read(options: &Options) -> Result<Format> {
    options.choice("COMPRESSION", &["AUTO", "GZIP", "SNAPPY", "NONE"])?;
    match options.choice("TYPE", &["CSV", "JSON", "PARQUET"])? {
        Some("PARQUET") => options.check("TYPE COMPRESSION COMMENT").map(|()| Format::Parquet),
        Some("JSON") => {
            options.check("TYPE COMPRESSION COMMENT STRIP_OUTER_ARRAY")?;
            Ok(Format::Json { strips_outer_array: options.is_on("STRIP_OUTER_ARRAY")? })
        }
        _ => {
            options.check(OF_CSV)?;
            let mut nulls = options.list("NULL_IF")?.unwrap_or_else(|| vec![r"\N".to_owned()]);
            nulls.extend((options.flag("EMPTY_FIELD_AS_NULL")? != Some(false)).then(String::new));
            let delimiter = character(options, "FIELD_DELIMITER", b',')?;
            Ok(Format::Csv(CsvFormat {
                delimiter: delimiter.ok_or_else(|| Error::invalid("FIELD_DELIMITER is one ASCII character"))?,
                quote: character(options, "FIELD_OPTIONALLY_ENCLOSED_BY", b'"')?,
                skipped_lines: options.number("SKIP_HEADER", u64::from(u32::MAX))?.unwrap_or(0),
                has_names: options.is_on("PARSE_HEADER")?,
                trims: options.is_on("TRIM_SPACE")?,
                nulls,
            }))
        }
    }
}

/// The settings of the FILE_FORMAT among `options`, if there is one.
pub fn given(session: &Session, options: &Options) -> Result<Option<Options>> {
    let named = |name: &str| Name::spelled(name).find::<FileFormat>(session).map(|format| format.0);
    let format = match options.0.get("FILE_FORMAT") {
        None => return Ok(None),
        Some(Value::Nested(own)) if let Some(name) = own.text("FORMAT_NAME")? => {
            own.check("FORMAT_NAME").and_then(|()| named(name))?
        }
        Some(Value::Nested(own)) => own.clone(),
        Some(Value::Text(name)) => named(name)?,
        Some(Value::List(_)) => return Err(Error::invalid("write FILE_FORMAT = (TYPE = CSV), or name a file format")),
    };
    read(&format).map(|_| Some(format))
}

struct Create(Creation, Options);

pub fn create_format(cursor: &mut Cursor<'_>, creation: Creation) -> Result<Box<dyn Change>> {
    let mut options = Options::default();
    options.read(cursor)?;
    read(&options).map(|_| Box::new(Create(creation, options)) as _)
}

#[async_trait]
impl Change for Create {
    async fn apply(&self, work: &mut Work<'_>) -> Result<RecordBatch> {
        self.0.store(work, &FileFormat(self.1.clone()))
    }
}

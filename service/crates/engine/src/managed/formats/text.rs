//! A staged file's bytes as text, and that text line by line.

use std::io::{BufRead, BufReader, Read};

use bytes::{Buf, Bytes};
use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

use super::rows::DecodeError;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
const MAX_ROW_BYTES: usize = 64 << 20;

pub(super) type Text = BufReader<Box<dyn Read + Send>>;

/// The encoding of a file that has no byte order mark.
#[derive(Clone, Copy, Debug, Default)]
pub struct TextEncoding(Option<&'static Encoding>);

impl TextEncoding {
    /// Takes a label such as `windows-1252`, also as Snowflake spells it, without hyphens.
    pub fn named(name: &str) -> Option<Self> {
        let name = name.to_ascii_lowercase();
        let mut spellings = vec![name.clone()];
        for (prefix, label) in
            [("windows", "windows-"), ("utf", "utf-"), ("euc", "euc-"), ("shift", "shift_"), ("koi8", "koi8-")]
        {
            spellings.extend(name.strip_prefix(prefix).map(|rest| format!("{label}{rest}")));
        }
        let encoding = spellings.iter().find_map(|label| Encoding::for_label_no_replacement(label.as_bytes()))?;
        // UTF-8 is passed on as it is, so that a bad byte is found and not replaced.
        Some(Self((encoding != UTF_8).then_some(encoding)))
    }
}

/// Gives a file's text as UTF-8, unzipped and without a byte order mark.
pub(super) fn open_text(file: Bytes, encoding: TextEncoding) -> Text {
    let bytes: Box<dyn Read + Send> = if file.starts_with(&GZIP_MAGIC) {
        Box::new(MultiGzDecoder::new(file.reader()))
    } else {
        Box::new(file.reader())
    };
    let mut builder = DecodeReaderBytesBuilder::new();
    builder.encoding(encoding.0).bom_override(true).strip_bom(true).utf8_passthru(true);
    BufReader::new(Box::new(builder.build(bytes)))
}

/// The lines of a text. One may end in `\n`, `\r\n` or `\r`.
pub(super) struct Lines {
    text: Text,
    /// The number of the line that was read last.
    pub number: u64,
}

impl Lines {
    pub fn new(text: Text) -> Self {
        Self { text, number: 0 }
    }

    /// Appends the next line to `row`, with what ends it. Returns false at the end of the text.
    pub fn append_next(&mut self, row: &mut Vec<u8>) -> Result<bool, DecodeError> {
        if self.text.fill_buf()?.is_empty() {
            return Ok(false);
        }
        self.number += 1;
        loop {
            let available = self.text.fill_buf()?;
            let line_end = memchr::memchr2(b'\n', b'\r', available);
            let taken = line_end.map_or(available.len(), |end| end + 1);
            row.extend_from_slice(&available[..taken]);
            self.text.consume(taken);
            if row.len() > MAX_ROW_BYTES {
                return Err(format!("line {}: a row may be {} MiB long", self.number, MAX_ROW_BYTES >> 20).into());
            }
            if line_end.is_some() || taken == 0 {
                break;
            }
        }
        if row.ends_with(b"\r") && self.text.fill_buf()?.starts_with(b"\n") {
            row.push(b'\n');
            self.text.consume(1);
        }
        Ok(true)
    }
}

//! Splits a change file into JSON records: one to a line, pretty-printed or in an array, gzipped or not.

use std::io::{ErrorKind, Read};

use bytes::Bytes;
use flate2::bufread::MultiGzDecoder;
use memchr::{memchr, memchr_iter, memmem};

use super::containers;
use super::envelope::Record;
use crate::log::format::Prefix;

const READ_BYTES: usize = 256 << 10;
const USUAL_LINE: usize = 16 << 10;
const LONGEST_RECORD: usize = 256 << 20;

pub enum Found<'a> {
    /// Valid JSON, which may still be no record. `schema` is that of a container.
    Json {
        record: Result<&'a Record<'a>, &'a str>,
        text: &'a [u8],
        schema: Option<&'a str>,
    },
    Unreadable {
        reason: String,
        text: &'a [u8],
    },
}

/// Nothing that was read from the file can be trusted.
pub struct Corrupt(pub String);

struct Text<'a> {
    source: Box<dyn Read + 'a>,
    buffer: Vec<u8>,
    /// How much to read at a time.
    epoch: usize,
    schema: Option<String>,
    /// `buffer[start..end]` is yet to be parsed.
    start: usize,
    end: usize,
    ended: bool,
    cut_short: bool,
    /// Of all before `buffer[checked..]`.
    checksum: crc32fast::Hasher,
    checked: usize,
    consumed: u64,
    lines: u32,
}

impl<'a> Text<'a> {
    fn open(file: &'a Bytes) -> Result<Self, Corrupt> {
        let (source, epoch, schema): (Box<dyn Read>, _, _) =
            match containers::open(file).transpose().map_err(Corrupt)? {
                Some(container) => {
                    let schema = container.schema.clone();
                    (Box::new(container), READ_BYTES, schema)
                }
                None if file.starts_with(&[0x1f, 0x8b]) => (Box::new(MultiGzDecoder::new(&file[..])), READ_BYTES, None),
                None => (Box::new(&file[..]), READ_BYTES.min(file.len() + 1), None),
            };
        let (buffer, start, end, ended, cut_short, checksum, checked, consumed, lines) = Default::default();
        Ok(Self { source, buffer, epoch, schema, start, end, ended, cut_short, checksum, checked, consumed, lines })
    }

    fn rest(&self) -> &[u8] {
        &self.buffer[self.start..self.end]
    }

    /// Reads on, and says whether there was more.
    fn fill(&mut self) -> Result<bool, Corrupt> {
        self.prefix();
        self.buffer.copy_within(self.start..self.end, 0);
        (self.end, self.start, self.checked) = (self.end - self.start, 0, 0);
        let before = self.end;
        let wanted = before + self.epoch.max(before);
        if self.buffer.len() < wanted {
            self.buffer.resize(wanted, 0);
        }
        while !self.ended && self.end < wanted {
            match self.source.read(&mut self.buffer[self.end..wanted]) {
                Ok(0) => self.ended = true,
                Ok(bytes) => self.end += bytes,
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => (self.ended, self.cut_short) = (true, true),
                Err(error) if error.kind() == ErrorKind::Other => {
                    return Err(Corrupt(format!("its data is damaged ({error})")));
                }
                Err(error) => return Err(Corrupt(format!("the gzip data is damaged ({error})"))),
            }
        }
        Ok(self.end > before)
    }

    fn consume(&mut self, bytes: usize) {
        self.lines = self.lines.saturating_add(memchr_iter(b'\n', &self.rest()[..bytes]).count() as u32);
        self.start += bytes;
        self.consumed += bytes as u64;
    }

    fn prefix(&mut self) -> Prefix {
        self.checksum.update(&self.buffer[self.checked..self.start]);
        self.checked = self.start;
        Prefix { bytes: self.consumed, lines: self.lines, checksum: self.checksum.clone().finalize() }
    }

    fn skip_to(&mut self, offset: u64) -> Result<(), Corrupt> {
        while self.consumed < offset && (!self.rest().is_empty() || self.fill()?) {
            self.consume((offset - self.consumed).min(self.rest().len() as u64) as usize);
        }
        Ok(())
    }

    /// Moves to the start of the next record, and says whether there is one.
    fn skip_padding(&mut self) -> Result<bool, Corrupt> {
        loop {
            let padding = match self.rest() {
                [b' ' | b'\t' | b'\r' | b'\n' | b',' | b'[' | b']', ..] => 1,
                [0xef, 0xbb, 0xbf, ..] => 3,
                rest @ [b'/', b'*', ..] if let Some(end) = memmem::find(rest, b"*/") => end + 2,
                rest if rest.len() < 3 && !self.ended => {
                    self.fill()?;
                    0
                }
                rest => return Ok(!rest.is_empty()),
            };
            self.consume(padding);
        }
    }

    /// Skips an unreadable record: its line, and the indented lines that continue it.
    fn skip_record(&mut self) -> Result<(), Corrupt> {
        loop {
            let line_end = memchr(b'\n', self.rest());
            self.consume(line_end.map_or(self.rest().len(), |end| end + 1));
            let more = !self.rest().is_empty() || self.fill()?;
            if !more || (line_end.is_some() && !matches!(self.rest(), [b' ' | b'\t' | b'}', ..])) {
                return Ok(());
            }
        }
    }
}

/// Calls `visit` with each record after `read` and its line. `visit` says whether it took the record.
/// Returns how much of the file has now been taken without a gap.
pub fn read_records(
    file: &Bytes,
    read: Prefix,
    mut visit: impl FnMut(Found<'_>, u32) -> bool,
) -> Result<Prefix, Corrupt> {
    let mut text = Text::open(file)?;
    text.skip_to(read.bytes)?;
    if text.prefix() != read {
        text = Text::open(file)?;
    }
    let mut first_gap = None;
    while text.skip_padding()? {
        if let Some(format) = foreign_format(text.rest()).filter(|_| text.consumed == 0) {
            return Err(Corrupt(format!("it is {format}, which snapflight does not read")));
        }
        let (rest, line) = (text.rest(), text.lines.saturating_add(1));
        let reason = match first_value(rest) {
            Ok((record, length)) => {
                let (taken, schema) = (&rest[..length], text.schema.as_deref());
                let record = record.as_ref().map(Option::as_ref).map_err(String::as_str).transpose();
                if !record.is_none_or(|record| visit(Found::Json { record, text: taken, schema }, line)) {
                    first_gap = first_gap.or(Some(text.prefix()));
                }
                text.consume(length);
                continue;
            }
            Err(error) if !error.is_eof() => no_event(&error),
            _ if rest.len() > LONGEST_RECORD => format!("it is longer than {} MiB", LONGEST_RECORD >> 20),
            _ if !text.ended => {
                text.fill()?;
                continue;
            }
            _ => "it is cut short".to_owned(),
        };
        visit(Found::Unreadable { reason, text: &rest[..memchr(b'\n', rest).unwrap_or(rest.len())] }, line);
        first_gap = first_gap.or(Some(text.prefix()));
        text.skip_record()?;
    }
    if text.cut_short {
        visit(
            Found::Unreadable { reason: "the gzip data is cut short".into(), text: &[] },
            text.lines.saturating_add(1),
        );
    }
    Ok(first_gap.unwrap_or_else(|| text.prefix()))
}

fn no_event(error: &serde_json::Error) -> String {
    format!("it is not a change event in JSON ({error} of the record)")
}

type Parsed<'a> = Result<Option<Record<'a>>, String>;

/// The JSON value that `text` starts with, as a record if it is one, and its length.
fn first_value(text: &[u8]) -> serde_json::Result<(Parsed<'_>, usize)> {
    if let Some(found) = record_on_one_line(text) {
        return Ok(found);
    }
    let mut records = serde_json::Deserializer::from_slice(text).into_iter::<Option<Record<'_>>>();
    match records.next().unwrap_or(Ok(None)) {
        Ok(record) => Ok((Ok(record), records.byte_offset())),
        Err(error) if error.is_data() && text.starts_with(b"{") => {
            let mut values = serde_json::Deserializer::from_slice(text).into_iter::<serde::de::IgnoredAny>();
            values.next().transpose()?;
            Ok((Err(no_event(&error)), values.byte_offset()))
        }
        Err(error) => Err(error),
    }
}

/// The usual case. A line's UTF-8 is checked at once, which is much quicker than string by string.
fn record_on_one_line(text: &[u8]) -> Option<(Parsed<'_>, usize)> {
    let line = str::from_utf8(&text[..memchr(b'\n', &text[..text.len().min(USUAL_LINE)])?]).ok()?;
    let mut records = serde_json::Deserializer::from_str(line).into_iter();
    Some((Ok(records.next()?.ok()?), records.byte_offset()))
}

fn foreign_format(start: &[u8]) -> Option<&'static str> {
    Some(match start {
        [b'P', b'A', b'R', b'1', ..] => "gzipped Parquet",
        [b'O', b'b', b'j', 1, ..] => "gzipped Avro",
        [0, 0, ..] => "Avro in a registry's frame with no registry",
        [0x28, 0xb5, 0x2f, 0xfd, ..] => "compressed with zstd",
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => "UTF-16",
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The lines of the records, negative for the unreadable ones.
    fn lines(file: &str, read: Prefix) -> (Vec<i64>, Prefix) {
        let mut lines = Vec::new();
        let prefix = read_records(&file.to_owned().into(), read, |found, line| {
            lines.push(i64::from(line) * if matches!(found, Found::Json { .. }) { 1 } else { -1 });
            true
        });
        (lines, prefix.ok().unwrap())
    }

    #[test]
    fn records_are_found_however_they_are_laid_out() {
        let file = "\u{feff}/* a\nlicence */\r\n{}\r\n\nnull\n[{},\n {\n  \"ts_ms\": 1\n }]";
        assert_eq!(lines(file, Prefix::default()).0, [3, 6, 7]);
        let long = format!("{{\"x\":\"{}\"}}\n", "y".repeat(READ_BYTES * 3 / 2)).repeat(3);
        assert_eq!(lines(&long, Prefix::default()).0, [1, 2, 3]);
    }

    #[test]
    fn a_half_written_line_costs_only_itself() {
        assert_eq!(lines("{}\n{\"after\":\n{}\n{}\n{\"op\":\"c", Prefix::default()).0, [1, -2, 3, 4, -5]);
    }

    #[test]
    fn a_file_that_grew_is_read_from_where_it_was_left() {
        let (_, read) = lines("{}\n{\"op\":", Prefix::default());
        assert_eq!(lines("{}\n{\"op\":\"c\"}\n{}", read).0, [2, 3]);
        assert_eq!(lines("{ }\n{}", read).0, [1, 2]);
    }
}

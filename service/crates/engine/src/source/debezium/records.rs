//! Splits a change file into JSON records, which may be one to a line, pretty-printed or in an array.

use bytes::Bytes;
use memchr::{memchr, memmem};
use serde::de::IgnoredAny;
use serde_json::Deserializer;

use super::envelope::Record;
use super::text::{Corrupt, FileText};
use crate::log::Prefix;

/// A line that is longer than this is not parsed in the quick way.
const MAX_USUAL_LINE_BYTES: usize = 16 << 10;
const MAX_RECORD_BYTES: usize = 256 << 20;
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// What was found where a record should be.
pub enum Found<'a> {
    /// Valid JSON, which may still be no record.
    Json {
        /// The record, or why the JSON is none.
        record: Result<&'a Record<'a>, &'a str>,
        text: &'a [u8],
        /// The Connect schema of the container that it came from.
        schema: Option<&'a str>,
    },
    Tombstone,
    Unreadable {
        reason: String,
        text: &'a [u8],
    },
}

/// Calls `visit` with each record after `already_read`, and with its line. `visit` returns whether it took the record.
/// A file that no longer starts with `already_read` is read from its start.
///
/// Returns the start of the file up to the first record that was not taken.
pub fn read_records(
    file: &Bytes,
    already_read: Prefix,
    mut visit: impl FnMut(Found<'_>, u32) -> bool,
) -> Result<Prefix, Corrupt> {
    let mut text = open_after(file, already_read)?;
    let mut before_first_loss = None;
    while skip_padding(&mut text)? {
        let buffered = text.buffered();
        if text.is_at_start()
            && let Some(format) = unsupported_format(buffered)
        {
            return Err(Corrupt(format!("it is {format}, which snapflight does not read")));
        }
        let reason = match first_value(buffered) {
            Ok(ParsedValue { ref record, length }) => {
                let value = &buffered[..length];
                let schema = text.schema();
                let is_taken = match record {
                    Ok(None) => visit(Found::Tombstone, text.line()),
                    Ok(Some(record)) => visit(Found::Json { record: Ok(record), text: value, schema }, text.line()),
                    Err(problem) => visit(Found::Json { record: Err(problem), text: value, schema }, text.line()),
                };
                if !is_taken {
                    before_first_loss.get_or_insert_with(|| text.consumed());
                }
                text.consume(length);
                continue;
            }
            Err(error) if !error.is_eof() => not_an_event(&error),
            Err(_) if buffered.len() > MAX_RECORD_BYTES => format!("it is longer than {} MiB", MAX_RECORD_BYTES >> 20),
            Err(_) if text.has_ended() => "it is cut short".to_owned(),
            Err(_) => {
                text.fill()?;
                continue;
            }
        };
        let first_line = &buffered[..memchr(b'\n', buffered).unwrap_or(buffered.len())];
        visit(Found::Unreadable { reason, text: first_line }, text.line());
        before_first_loss.get_or_insert_with(|| text.consumed());
        skip_unreadable_record(&mut text)?;
    }
    if text.is_cut_short() {
        visit(Found::Unreadable { reason: "the gzip data is cut short".into(), text: &[] }, text.line());
    }
    Ok(before_first_loss.unwrap_or_else(|| text.consumed()))
}

/// The file's text after `prefix`, or all of it if it does not start with that.
fn open_after(file: &Bytes, prefix: Prefix) -> Result<FileText<'_>, Corrupt> {
    let mut text = FileText::open(file)?;
    text.skip_to(prefix.bytes)?;
    if text.consumed() == prefix { Ok(text) } else { FileText::open(file) }
}

/// Moves to the start of the next record, and returns whether there is one. Between records there may be white space,
/// the punctuation of an array, byte order marks and `/* */` comments.
fn skip_padding(text: &mut FileText<'_>) -> Result<bool, Corrupt> {
    loop {
        match text.buffered() {
            [b' ' | b'\t' | b'\r' | b'\n' | b',' | b'[' | b']', ..] => text.consume(1),
            rest if rest.starts_with(BYTE_ORDER_MARK) => text.consume(BYTE_ORDER_MARK.len()),
            rest @ [b'/', b'*', ..] if let Some(end) = memmem::find(rest, b"*/") => text.consume(end + "*/".len()),
            rest if rest.len() < BYTE_ORDER_MARK.len() && !text.has_ended() => {
                text.fill()?;
            }
            rest => return Ok(!rest.is_empty()),
        }
    }
}

/// Skips a record's first line, and the lines that continue it if it is pretty-printed.
fn skip_unreadable_record(text: &mut FileText<'_>) -> Result<(), Corrupt> {
    loop {
        let line_end = memchr(b'\n', text.buffered());
        text.consume(line_end.map_or(text.buffered().len(), |end| end + 1));
        if !text.has_more()? {
            return Ok(());
        }
        let continues_record = line_end.is_none() || matches!(text.buffered(), [b' ' | b'\t' | b'}', ..]);
        if !continues_record {
            return Ok(());
        }
    }
}

/// A valid JSON value at the start of a text.
struct ParsedValue<'a> {
    /// The value as a record, or why it is none. A tombstone, which is `null`, gives `None`.
    record: Result<Option<Record<'a>>, String>,
    length: usize,
}

fn first_value(text: &[u8]) -> serde_json::Result<ParsedValue<'_>> {
    if let Some(value) = record_on_one_line(text) {
        return Ok(value);
    }
    let mut records = Deserializer::from_slice(text).into_iter::<Option<Record<'_>>>();
    match records.next().unwrap_or(Ok(None)) {
        Ok(record) => Ok(ParsedValue { record: Ok(record), length: records.byte_offset() }),
        // An object that is no record may still be a flattened event, so its end is needed.
        Err(error) if error.is_data() && text.starts_with(b"{") => {
            let mut values = Deserializer::from_slice(text).into_iter::<IgnoredAny>();
            values.next().transpose()?;
            Ok(ParsedValue { record: Err(not_an_event(&error)), length: values.byte_offset() })
        }
        Err(error) => Err(error),
    }
}

/// Parses the usual case. A line's UTF-8 is checked at once, which is much quicker than string by string.
fn record_on_one_line(text: &[u8]) -> Option<ParsedValue<'_>> {
    let line_end = memchr(b'\n', &text[..text.len().min(MAX_USUAL_LINE_BYTES)])?;
    let line = str::from_utf8(&text[..line_end]).ok()?;
    let mut records = Deserializer::from_str(line).into_iter();
    let record = records.next()?.ok()?;
    Some(ParsedValue { record: Ok(record), length: records.byte_offset() })
}

fn not_an_event(error: &serde_json::Error) -> String {
    format!("it is not a change event in JSON ({error} of the record)")
}

/// Names a format that is not read, from the first bytes of the text. Plain Parquet and Avro never get here.
fn unsupported_format(start: &[u8]) -> Option<&'static str> {
    match start {
        [b'P', b'A', b'R', b'1', ..] => Some("gzipped Parquet"),
        [b'O', b'b', b'j', 1, ..] => Some("gzipped Avro"),
        [0, 0, ..] => Some("Avro in a registry's frame with no registry"),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => Some("compressed with zstd"),
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => Some("UTF-16"),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::debezium::text::READ_BYTES;

    /// The lines of the records, negative for the unreadable ones.
    fn lines(file: &str, read: Prefix) -> (Vec<i64>, Prefix) {
        let mut lines = Vec::new();
        let prefix = read_records(&file.to_owned().into(), read, |found, line| {
            match found {
                Found::Json { .. } => lines.push(i64::from(line)),
                Found::Tombstone => {}
                Found::Unreadable { .. } => lines.push(-i64::from(line)),
            }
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

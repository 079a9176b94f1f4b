//! Splits delimited text into records, by Snowflake's rules. Unlike other readers of CSV, it tells `""` from an empty
//! field, and has escapes outside quotes.

use std::ops::Range;

use super::rows::DecodeError;
use super::text::{Lines, Text};

/// Old Windows programs end a file with this character.
const END_OF_FILE_MARK: u8 = 0x1a;

/// The characters that give delimited text its structure.
#[derive(Clone, Debug)]
pub struct CsvSyntax {
    /// With an empty delimiter, each line is one field.
    pub delimiter: String,
    pub quote: Option<u8>,
    pub escape_in_quotes: Option<u8>,
    pub escape_outside_quotes: Option<u8>,
    /// Whether space around a field is dropped. Space within its quotes stays.
    pub trims: bool,
}

#[derive(Clone)]
struct FieldBounds {
    bytes: Range<usize>,
    is_quoted: bool,
}

/// A field's value, without its quotes and escapes.
#[derive(Clone, Copy)]
pub(super) struct CsvField<'a> {
    pub bytes: &'a [u8],
    pub is_quoted: bool,
}

impl CsvField<'_> {
    pub fn is_blank(&self) -> bool {
        self.bytes.iter().all(|byte| byte.is_ascii_whitespace() || *byte == END_OF_FILE_MARK)
    }
}

#[derive(Clone, Default)]
pub(super) struct Record {
    /// The line on which it begins.
    pub line: u64,
    /// Whether a backslash or another escape has joined the next line to it.
    pub has_escaped_line_end: bool,
    values: Vec<u8>,
    fields: Vec<FieldBounds>,
}

impl Record {
    pub fn width(&self) -> usize {
        self.fields.len()
    }

    pub fn fields(&self) -> impl DoubleEndedIterator<Item = CsvField<'_>> + ExactSizeIterator {
        self.fields
            .iter()
            .map(|field| CsvField { bytes: &self.values[field.bytes.clone()], is_quoted: field.is_quoted })
    }

    /// The number of fields up to the last that holds something.
    pub fn filled_width(&self) -> usize {
        self.fields().rposition(|field| !field.is_blank()).map_or(0, |last| last + 1)
    }

    /// The fields as names of columns.
    pub fn names(&self) -> Vec<String> {
        self.fields().map(|field| String::from_utf8_lossy(field.bytes).trim().to_owned()).collect()
    }

    pub fn has_values_of(&self, other: &Self) -> bool {
        self.fields().map(|field| field.bytes.trim_ascii()).eq(other.fields().map(|field| field.bytes.trim_ascii()))
    }

    /// Whether it is written as `a, b, c`. In a header, that shows the space to be no part of the values.
    pub fn has_space_after_each_delimiter(&self) -> bool {
        self.filled_width() > 1 && self.fields().skip(1).all(|field| !field.is_quoted && field.bytes.starts_with(b" "))
    }

    /// Whether it is a line of spaces, or a spreadsheet's empty row. A lone `""` is a value.
    fn is_blank(&self) -> bool {
        let is_lone_quoted_field = matches!(&self.fields[..], [only] if only.is_quoted);
        self.filled_width() == 0 && !is_lone_quoted_field
    }
}

pub(super) struct Records {
    lines: Lines,
    syntax: CsvSyntax,
    /// The lines of the record that is being read, and how much of them has been taken.
    raw: Vec<u8>,
    taken: usize,
}

impl Records {
    pub fn new(text: Text, syntax: CsvSyntax) -> Self {
        Self { lines: Lines::new(text), syntax, raw: Vec::new(), taken: 0 }
    }

    pub fn start_trimming(&mut self) {
        self.syntax.trims = true;
    }

    /// Passes over some lines, whatever quotes they hold.
    pub fn skip_lines(&mut self, count: u64) -> Result<(), DecodeError> {
        for _ in 0..count {
            self.raw.clear();
            if !self.lines.append_next(&mut self.raw)? {
                break;
            }
        }
        Ok(())
    }

    /// Reads the next record that is not blank into `record`. Returns false at the end of the text.
    pub fn read(&mut self, record: &mut Record) -> Result<bool, DecodeError> {
        loop {
            self.raw.clear();
            self.taken = 0;
            if !self.lines.append_next(&mut self.raw)? {
                return Ok(false);
            }
            record.line = self.lines.number;
            record.has_escaped_line_end = false;
            record.values.clear();
            record.fields.clear();
            self.read_field(record)?;
            while self.is_at_delimiter() {
                self.taken += self.syntax.delimiter.len();
                self.read_field(record)?;
            }
            if !record.is_blank() {
                return Ok(true);
            }
        }
    }

    fn peek(&self, ahead: usize) -> Option<u8> {
        self.raw.get(self.taken + ahead).copied()
    }

    fn is_at_delimiter(&self) -> bool {
        !self.syntax.delimiter.is_empty() && self.raw[self.taken..].starts_with(self.syntax.delimiter.as_bytes())
    }

    fn is_at_end_of_field(&self) -> bool {
        matches!(self.peek(0), None | Some(b'\r' | b'\n')) || self.is_at_delimiter()
    }

    fn skip_space_if_trimming(&mut self) {
        while self.syntax.trims && matches!(self.peek(0), Some(b' ' | b'\t')) && !self.is_at_delimiter() {
            self.taken += 1;
        }
    }

    fn read_field(&mut self, record: &mut Record) -> Result<(), DecodeError> {
        let start = record.values.len();
        self.skip_space_if_trimming();
        let is_quoted = self.syntax.quote.is_some() && self.peek(0) == self.syntax.quote;
        if is_quoted {
            self.read_within_quotes(&mut record.values)?;
        }
        let unquoted_start = record.values.len();
        self.read_outside_quotes(record)?;
        if self.syntax.trims {
            let kept = record.values[unquoted_start..].trim_ascii_end().len();
            record.values.truncate(unquoted_start + kept);
        }
        record.fields.push(FieldBounds { bytes: start..record.values.len(), is_quoted });
        Ok(())
    }

    fn read_within_quotes(&mut self, values: &mut Vec<u8>) -> Result<(), DecodeError> {
        let opening_line = self.lines.number;
        let never_closed = || format!("line {opening_line}: a quote is never closed");
        let CsvSyntax { quote, escape_in_quotes: escape, .. } = self.syntax;
        self.taken += 1;
        loop {
            let Some(byte) = self.peek(0) else {
                if !self.lines.append_next(&mut self.raw)? {
                    return Err(never_closed().into());
                }
                continue;
            };
            let next = self.peek(1);
            let is_doubled_quote = Some(byte) == quote && next == quote;
            let is_escape = Some(byte) == escape && (next == quote || next == escape);
            if is_doubled_quote || is_escape {
                values.extend(next);
                self.taken += 2;
                continue;
            }
            self.taken += 1;
            if Some(byte) == quote {
                break;
            }
            values.push(byte);
        }
        self.skip_space_if_trimming();
        // Such a quote opens a field of a later row, and the rows up to it have been taken for one value.
        if self.lines.number > opening_line && !self.is_at_end_of_field() {
            return Err(never_closed().into());
        }
        Ok(())
    }

    fn read_outside_quotes(&mut self, record: &mut Record) -> Result<(), DecodeError> {
        while !self.is_at_end_of_field() {
            let byte = self.raw[self.taken];
            self.taken += 1;
            if Some(byte) == self.syntax.escape_outside_quotes {
                self.read_after_escape(byte, record)?;
            } else {
                record.values.push(byte);
            }
        }
        Ok(())
    }

    /// An escape makes a value of a delimiter, a line's end, a quote or itself. Before anything else it stays.
    fn read_after_escape(&mut self, escape: u8, record: &mut Record) -> Result<(), DecodeError> {
        let escaped_bytes = match self.peek(0) {
            Some(b'\r' | b'\n') => {
                let line_end_bytes = self.raw.len() - self.taken;
                record.has_escaped_line_end = self.lines.append_next(&mut self.raw)?;
                if record.has_escaped_line_end { line_end_bytes } else { 0 }
            }
            Some(next) if next == escape || Some(next) == self.syntax.quote => 1,
            _ if self.is_at_delimiter() => self.syntax.delimiter.len(),
            _ => 0,
        };
        if escaped_bytes == 0 {
            record.values.push(escape);
        }
        record.values.extend_from_slice(&self.raw[self.taken..self.taken + escaped_bytes]);
        self.taken += escaped_bytes;
        Ok(())
    }
}

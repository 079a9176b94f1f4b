//! Turns the records of delimited text into rows of one width.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{ArrayRef, StringBuilder};

use super::csv_records::{CsvField, CsvSyntax, Record, Records};
use super::rows::{BATCH_ROWS, DecodeError, FilePart, FileRows, Place};
use super::text::{Text, TextEncoding};

/// A batch ends once its values have this many bytes.
const BATCH_BYTES: usize = 64 << 20;

#[derive(Clone, Debug)]
pub struct CsvFormat {
    pub encoding: TextEncoding,
    pub syntax: CsvSyntax,
    pub skipped_lines: u64,
    /// Whether the first record names the columns. Otherwise they are `$1`, `$2` and so on.
    pub has_names: bool,
    /// The texts that stand for null, with or without quotes.
    pub nulls: Vec<String>,
    /// Whether a field with nothing in it, not even quotes, is null.
    pub is_empty_field_null: bool,
    /// Whether a row may lack fields, which are then null, or have more, which are dropped.
    pub allows_any_width: bool,
    pub replaces_invalid_characters: bool,
}

/// Whether two names have the same letters and digits, as `Customer ID` and `customer_id` do.
pub fn spelled_alike(left: &str, right: &str) -> bool {
    fn letters(name: &str) -> impl Iterator<Item = char> {
        name.chars().filter(|character| character.is_alphanumeric()).flat_map(char::to_lowercase)
    }
    letters(left).next().is_some() && letters(left).eq(letters(right))
}

pub(super) struct CsvRows {
    records: Records,
    format: CsvFormat,
    /// The names of the fields that each row has.
    pub names: Vec<String>,
    /// Says in an error why a row should have that many fields.
    width_origin: &'static str,
    /// The record that names the columns. Files that were joined together repeat it.
    header: Option<Record>,
    /// The columns that are filled by position, if the format skips a header that could name them.
    header_names: Vec<String>,
    record: Record,
    /// Whether `record` has been read and not yet used.
    is_record_waiting: bool,
}

impl CsvRows {
    /// `positional_columns` are the table's columns that the fields fill in order, if they do.
    pub fn open(text: Text, format: CsvFormat, positional_columns: Option<&[String]>) -> Result<Self, DecodeError> {
        let mut records = Records::new(text, format.syntax.clone());
        records.skip_lines(format.skipped_lines)?;
        let mut first = Record::default();
        let has_first = records.read(&mut first)?;
        if format.has_names && first.has_space_after_each_delimiter() {
            records.start_trimming();
        }
        let numbered = |width: usize| (1..=width).map(|number| format!("${number}")).collect();
        let (names, width_origin) = match positional_columns {
            _ if !has_first => (Vec::new(), ""),
            _ if format.has_names => (first.names(), "the header has"),
            Some(columns) => (numbered(columns.len()), "the table takes"),
            None => (numbered(first.width()), "the first has"),
        };
        let header_names = match positional_columns {
            Some(columns) if format.skipped_lines > 0 && columns.len() > 1 => columns.to_vec(),
            _ => Vec::new(),
        };
        Ok(Self {
            header: format.has_names.then(|| first.clone()),
            is_record_waiting: has_first && !format.has_names,
            record: first,
            records,
            format,
            names,
            width_origin,
            header_names,
        })
    }

    /// The next rows that can be read, or the next one that cannot. It is `None` at the end of the file.
    pub fn next_part(&mut self) -> Result<Option<FilePart>, DecodeError> {
        let mut columns: Vec<_> = self.names.iter().map(|_| StringBuilder::with_capacity(0, 0)).collect();
        let mut places = Vec::new();
        let mut bytes = 0;
        while places.len() < BATCH_ROWS && bytes < BATCH_BYTES && self.advance()? {
            let place = Place::Line(self.record.line);
            match self.problem() {
                None => bytes += self.append_record(&mut columns),
                Some(problem) if places.is_empty() => return Ok(Some(FilePart::BadRow { place, problem })),
                Some(_) => {
                    self.is_record_waiting = true;
                    break;
                }
            }
            places.push(place);
        }
        if places.is_empty() {
            return Ok(None);
        }
        let columns = columns.iter_mut().map(|column| Arc::new(column.finish()) as ArrayRef).collect();
        Ok(Some(FilePart::Rows(FileRows { columns, places })))
    }

    /// Moves to the next record that does not repeat the header, and says whether there is one.
    fn advance(&mut self) -> Result<bool, DecodeError> {
        if std::mem::take(&mut self.is_record_waiting) {
            return Ok(true);
        }
        while self.records.read(&mut self.record)? {
            let repeats_header = self.header.as_ref().is_some_and(|header| header.has_values_of(&self.record));
            if !repeats_header || self.names.len() == 1 {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Why the present record is no row.
    fn problem(&self) -> Option<String> {
        let record = &self.record;
        let width = self.names.len();
        // Spreadsheets add empty fields to the ends of rows.
        let least_width = self.header.as_ref().map_or(width, Record::filled_width);
        let has_width = record.filled_width() <= width && least_width <= record.width();
        if !has_width && !self.format.allows_any_width {
            let fields = if record.width() == 1 { "field" } else { "fields" };
            let mut problem = format!("it has {} {fields}, and {} {width}", record.width(), self.width_origin);
            if record.has_escaped_line_end {
                problem += ". A backslash joins the next line to it, unless ESCAPE_UNENCLOSED_FIELD = NONE";
            }
            return Some(problem);
        }
        if self.is_record_a_header() {
            return Some("it names the columns, and is no row".to_owned());
        }
        if self.format.replaces_invalid_characters {
            return None;
        }
        let invalid = record.fields().take(width).position(|field| std::str::from_utf8(field.bytes).is_err())?;
        Some(format!("field {} is invalid utf-8; save the file as UTF-8, or give its ENCODING", invalid + 1))
    }

    fn is_record_a_header(&self) -> bool {
        let names_column =
            |(field, name): (CsvField<'_>, &String)| spelled_alike(&String::from_utf8_lossy(field.bytes), name);
        !self.header_names.is_empty()
            && self.record.width() >= self.header_names.len()
            && self.record.fields().zip(&self.header_names).all(names_column)
    }

    /// Returns the bytes that it has added.
    fn append_record(&self, columns: &mut [StringBuilder]) -> usize {
        let mut fields = self.record.fields();
        let mut bytes = 0;
        for column in columns {
            let value = fields.next().and_then(|field| self.value_of(field));
            bytes += value.as_ref().map_or(0, |value| value.len());
            column.append_option(value);
        }
        bytes
    }

    fn value_of<'a>(&self, field: CsvField<'a>) -> Option<Cow<'a, str>> {
        let is_empty = field.bytes.is_empty() && !field.is_quoted;
        let is_null_text = self.format.nulls.iter().any(|null| null.as_bytes() == field.bytes);
        if is_null_text || (is_empty && self.format.is_empty_field_null) {
            return None;
        }
        Some(String::from_utf8_lossy(field.bytes))
    }
}

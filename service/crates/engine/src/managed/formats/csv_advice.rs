//! Looks at the top of a CSV file for the reason why it does not load: another delimiter, a title or a header.
//!
//! What it finds goes into errors. It never changes how a file is read.

use super::csv_records::{CsvSyntax, Record, Records};
use super::csv_rows::{CsvFormat, spelled_alike};
use super::text::Text;

const SAMPLED_RECORDS: usize = 40;

struct Delimiter {
    text: &'static str,
    plural: &'static str,
}

const COMMON_DELIMITERS: [Delimiter; 4] = [
    Delimiter { text: ",", plural: "commas" },
    Delimiter { text: ";", plural: "semicolons" },
    Delimiter { text: "\t", plural: "tabs" },
    Delimiter { text: "|", plural: "vertical bars" },
];

/// The first records of a file, as one delimiter splits them.
struct Sample {
    records: Vec<Record>,
    /// The number of fields that most records have.
    usual_width: usize,
    /// The line of the first record that names the table's columns.
    header_line: Option<u64>,
    fits_table: bool,
}

impl Sample {
    fn read(text: Text, syntax: CsvSyntax, columns: &[String]) -> Self {
        let mut reader = Records::new(text, syntax);
        let mut records = Vec::new();
        let mut record = Record::default();
        while records.len() < SAMPLED_RECORDS && reader.read(&mut record).unwrap_or(false) {
            records.push(record.clone());
        }
        let frequency = |width: &usize| records.iter().filter(|record| record.width() == *width).count();
        let usual_width = records.iter().map(Record::width).max_by_key(|width| (frequency(width), *width)).unwrap_or(0);
        let header_line = records.iter().find(|record| is_header(record, columns)).map(|record| record.line);
        Self { fits_table: usual_width == columns.len(), records, usual_width, header_line }
    }

    /// The sample of the file's true delimiter ranks highest.
    fn rank(&self) -> impl Ord + use<> {
        (self.header_line.is_some(), self.fits_table, self.usual_width > 1)
    }

    /// What is wrong with the lines that the format skips.
    fn advice_on_first_lines(&self, format: &CsvFormat) -> Option<String> {
        let first_read = self.records.iter().find(|record| record.line > format.skipped_lines)?.line;
        if let Some(header) = self.header_line {
            let lines_to_skip = if format.has_names { header - 1 } else { header };
            let reads_too_early = first_read <= lines_to_skip;
            let skips_names = format.has_names && first_read > header;
            if !reads_too_early && !skips_names {
                return None;
            }
            let has_title = self.records.first().is_some_and(|first| first.line < header);
            let title = if has_title { ", under a title" } else { "" };
            return Some(format!("The header is on line {header}{title}; set SKIP_HEADER = {lines_to_skip}"));
        }
        let is_of_table = |record: &&Record| record.width() == self.usual_width && record.filled_width() > 1;
        let table_start = self.records.iter().find(is_of_table)?.line;
        let starts_with_title = self.records.first().is_some_and(|first| first.filled_width() == 1);
        (starts_with_title && first_read <= table_start && table_start > 1)
            .then(|| format!("What is above line {table_start} looks like a title; let SKIP_HEADER count it too"))
    }
}

/// Whether a record names two of the columns, or the only one.
fn is_header(record: &Record, columns: &[String]) -> bool {
    let names = record.names();
    let named = columns.iter().filter(|column| names.iter().any(|name| spelled_alike(name, column)));
    named.count() >= columns.len().clamp(1, 2)
}

/// Says in sentences which options would suit a file better. `open` gives its text, anew at each call.
pub(super) fn advice(open: &dyn Fn() -> Text, format: &CsvFormat, columns: &[String]) -> Option<String> {
    let mut best = Sample::read(open(), format.syntax.clone(), columns);
    let mut delimiter_advice = None;
    for Delimiter { text, plural } in COMMON_DELIMITERS {
        let sample = Sample::read(open(), CsvSyntax { delimiter: text.to_owned(), ..format.syntax.clone() }, columns);
        if sample.usual_width > 1 && sample.rank() > best.rank() {
            best = sample;
            let spelled = text.escape_default();
            delimiter_advice = Some(format!("The fields are separated by {plural}; set FIELD_DELIMITER = '{spelled}'"));
        }
    }
    let sentences: Vec<String> = delimiter_advice.into_iter().chain(best.advice_on_first_lines(format)).collect();
    (!sentences.is_empty()).then(|| sentences.join(". "))
}

//! Delimited text as spreadsheets save it: any common encoding and separator, with titles and blank rows.

use anyhow::{Result, bail};
use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};

const SEPARATORS: [u8; 4] = [b',', b';', b'\t', b'|'];
/// The header is looked for within this many rows.
const MOST_TITLE_ROWS: usize = 100;

pub struct Row {
    /// The line of the file on which the row begins, counted from 1.
    pub line: u64,
    pub cells: Vec<String>,
}

pub struct Sheet {
    pub header: Vec<String>,
    /// The rows under the header, each with as many cells. Blank rows and repeats of the header are left out.
    pub rows: Vec<Row>,
    /// Whether nothing said which encoding the file has, and it is not UTF-8.
    pub guessed_encoding: bool,
}

/// The header row, and how it was found.
struct Header {
    separator: u8,
    /// How many rows of titles come before it.
    rows_before: usize,
    cells: Vec<String>,
}

/// The header is the first row, under any separator, that `is_header` accepts. With none, there is no sheet.
pub fn read(
    bytes: &[u8],
    named_encoding: Option<&'static Encoding>,
    is_header: &dyn Fn(&[String]) -> bool,
) -> Result<Option<Sheet>> {
    let known_encoding = named_encoding.or_else(|| evident_encoding(bytes));
    let text = decode(bytes, known_encoding.unwrap_or(WINDOWS_1252))?;
    let Some(header) = SEPARATORS.into_iter().find_map(|separator| find_header(&text, separator, is_header)) else {
        return Ok(None);
    };
    let width = filled_width(&header.cells);
    let mut rows = Vec::new();
    for row in parse_rows(&text, header.separator).skip(header.rows_before + 1) {
        let mut row = row?;
        let filled = filled_width(&row.cells);
        if filled > header.cells.len() {
            bail!(
                "line {} has {filled} cells and the header has {width}; quote a value that holds {:?}",
                row.line,
                char::from(header.separator)
            );
        }
        if filled > 0 && row.cells != header.cells {
            row.cells.resize(width, String::new());
            rows.push(row);
        }
    }
    if ends_in_quotes(&text, header.separator) {
        bail!("a quote on line {} is never closed", rows.last().map_or(1, |row| row.line));
    }
    let header = header.cells[..width].iter().map(|name| name.trim().to_owned()).collect();
    Ok(Some(Sheet { header, rows, guessed_encoding: known_encoding.is_none() }))
}

/// The encoding that the bytes themselves show.
fn evident_encoding(bytes: &[u8]) -> Option<&'static Encoding> {
    match bytes {
        [1..=u8::MAX, 0, ..] => return Some(UTF_16LE),
        [0, 1..=u8::MAX, ..] => return Some(UTF_16BE),
        _ => {}
    }
    if let Some((encoding, _)) = Encoding::for_bom(bytes) {
        return Some(encoding);
    }
    std::str::from_utf8(bytes).is_ok().then_some(UTF_8)
}

/// The text, with `\n` at the end of each line.
fn decode(bytes: &[u8], encoding: &'static Encoding) -> Result<String> {
    let (text, used_encoding, is_damaged) = encoding.decode(bytes);
    if is_damaged || text.contains('\0') {
        bail!("it is not {} text; save it as CSV UTF-8, or give --encoding", used_encoding.name());
    }
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

fn find_header(text: &str, separator: u8, is_header: &dyn Fn(&[String]) -> bool) -> Option<Header> {
    let mut rows = parse_rows(text, separator).map_while(Result::ok).take(MOST_TITLE_ROWS).enumerate();
    let (rows_before, row) = rows.find(|(_, row)| is_header(&row.cells))?;
    Some(Header { separator, rows_before, cells: row.cells })
}

/// The number of cells up to the last that is not blank.
fn filled_width(cells: &[String]) -> usize {
    cells.iter().rposition(|cell| !cell.trim().is_empty()).map_or(0, |last| last + 1)
}

fn parse_rows(text: &str, separator: u8) -> impl Iterator<Item = Result<Row>> {
    let reader =
        csv::ReaderBuilder::new().has_headers(false).flexible(true).delimiter(separator).from_reader(text.as_bytes());
    let mut line = 1;
    let mut last_start = 0;
    reader.into_records().map(move |record| {
        let record = record?;
        // The reader's position is that of the blank lines ahead of a record.
        let position = record.position().map_or(last_start, |position| position.byte() as usize);
        let start = position + text[position..].bytes().take_while(|byte| *byte == b'\n').count();
        line += text[last_start..start].matches('\n').count() as u64;
        last_start = start;
        Ok(Row { line, cells: record.iter().map(str::to_owned).collect() })
    })
}

/// Whether the text ends within a quoted cell, which would have swallowed the rows after its quote. It does if a row
/// that is added at the end is swallowed too.
fn ends_in_quotes(text: &str, separator: u8) -> bool {
    let with_marker_row = format!("{text}\n\0");
    parse_rows(&with_marker_row, separator).last().is_none_or(|last| last.is_ok_and(|row| row.cells != ["\0"]))
}

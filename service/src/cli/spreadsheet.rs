//! Delimited text as spreadsheets save it: any common encoding and separator, with titles and blank rows.

use std::borrow::Cow;

use anyhow::{Result, bail};
use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};

const SEPARATORS: [u8; 4] = [b',', b';', b'\t', b'|'];
/// The header is looked for within this many rows.
const MOST_TITLE_ROWS: usize = 100;

pub struct Sheet {
    pub header: Vec<String>,
    /// Each with its line number, and as many cells as the header.
    pub rows: Vec<(u64, Vec<String>)>,
    /// Whether nothing said which encoding the file has, and it is not UTF-8.
    pub guessed_encoding: bool,
}

fn decode<'a>(bytes: &'a [u8], named: Option<&'static Encoding>) -> Result<(Cow<'a, str>, bool)> {
    let evident = match bytes {
        [first, 0, ..] if *first != 0 => Some(UTF_16LE),
        [0, second, ..] if *second != 0 => Some(UTF_16BE),
        _ => Encoding::for_bom(bytes)
            .map(|(encoding, _)| encoding)
            .or(std::str::from_utf8(bytes).is_ok().then_some(UTF_8)),
    };
    let (text, encoding, is_damaged) = named.or(evident).unwrap_or(WINDOWS_1252).decode(bytes);
    if is_damaged || text.contains('\0') {
        bail!("it is not {} text; save it as CSV UTF-8, or give --encoding", encoding.name());
    }
    Ok((text, named.or(evident).is_none()))
}

fn records(text: &str, separator: u8) -> impl Iterator<Item = Result<(u64, Vec<String>)>> {
    let reader =
        csv::ReaderBuilder::new().has_headers(false).flexible(true).delimiter(separator).from_reader(text.as_bytes());
    let (mut line, mut counted) = (1, 0);
    reader.into_records().map(move |record| {
        let record = record?;
        // The reader's position is that of the blank lines ahead of a record.
        let from = record.position().map_or(counted, |position| position.byte() as usize);
        let start = from + text[from..].bytes().take_while(|byte| *byte == b'\n').count();
        (line, counted) = (line + text[counted..start].matches('\n').count() as u64, start);
        Ok((line, record.iter().map(str::to_owned).collect()))
    })
}

/// Whether the text ends within a quoted cell, which would have swallowed the rows after its quote.
fn ends_in_quotes(text: &str, separator: u8) -> bool {
    records(&format!("{text}\n\0"), separator).last().is_none_or(|last| last.is_ok_and(|(_, cells)| cells != ["\0"]))
}

/// The header is the first row, under any separator, that `is_header` accepts. `None` if there is none.
pub fn read(
    bytes: &[u8],
    encoding: Option<&'static Encoding>,
    is_header: impl Fn(&[String]) -> bool,
) -> Result<Option<Sheet>> {
    let (text, guessed_encoding) = decode(bytes, encoding)?;
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let header_under = |separator: u8| {
        let mut rows = records(&text, separator).map_while(Result::ok).take(MOST_TITLE_ROWS).enumerate();
        rows.find(|(_, (_, cells))| is_header(cells)).map(|(index, (_, cells))| (separator, index, cells))
    };
    let Some((separator, index, header)) = SEPARATORS.into_iter().find_map(header_under) else { return Ok(None) };
    let width = header.iter().rposition(|name| !name.trim().is_empty()).map_or(0, |last| last + 1);
    let mut rows = Vec::new();
    for record in records(&text, separator).skip(index + 1) {
        let (line, mut cells) = record?;
        let filled = cells.iter().rposition(|cell| !cell.trim().is_empty()).map_or(0, |last| last + 1);
        if filled > header.len() {
            bail!(
                "line {line} has {filled} cells and the header has {width}; quote a value that holds {:?}",
                char::from(separator)
            );
        }
        if filled > 0 && cells != header {
            cells.resize(width, String::new());
            rows.push((line, cells));
        }
    }
    if ends_in_quotes(&text, separator) {
        bail!("a quote on line {} is never closed", rows.last().map_or(1, |(line, _)| *line));
    }
    Ok(Some(Sheet {
        header: header[..width].iter().map(|name| name.trim().to_owned()).collect(),
        rows,
        guessed_encoding,
    }))
}

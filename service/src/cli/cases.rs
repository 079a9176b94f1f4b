//! Files of cases: a key and an instant in each row. A value that could mean two things is refused with its line.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use arrow::array::{ArrayRef, RecordBatch, RecordBatchReader, StringArray};
use arrow::datatypes::DataType;
use encoding_rs::Encoding;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use snapflight_core::instant::Written;

use super::spreadsheet::{self, Sheet};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum DateOrder {
    /// 21/10/2025
    Dmy,
    /// 10/21/2025
    Mdy,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Case file")]
pub struct CaseFlags {
    /// The column that holds each case's instant
    #[arg(long, value_name = "NAME", default_value = "as_of")]
    as_of_column: String,
    /// For dates like 03/04/2025, where the file's other dates do not settle it
    #[arg(long, value_name = "ORDER")]
    date_order: Option<DateOrder>,
    /// Such as shift_jis or windows-1252 [default: UTF-8 or UTF-16, as the file shows]
    #[arg(long, value_name = "NAME")]
    encoding: Option<String>,
}

pub struct KeyColumn {
    /// As the file has it.
    pub name: String,
    pub data_type: Option<DataType>,
}

pub struct Cases {
    pub key: Vec<ArrayRef>,
    pub instants: ArrayRef,
    /// Every column but that of the instants.
    pub carried: Vec<(String, ArrayRef)>,
}

/// `As Of`, `as-of` and `AS_OF` are one name. An exact match wins.
fn find(header: &[String], name: &str) -> Vec<usize> {
    let bare =
        |name: &str| name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect::<String>();
    let matching =
        |same: &dyn Fn(&str) -> bool| (0..header.len()).filter(|index| same(&header[*index])).collect::<Vec<_>>();
    Some(matching(&|other| other.trim() == name))
        .filter(|exact| !exact.is_empty())
        .unwrap_or_else(|| matching(&|other| bare(other) == bare(name)))
}

/// The two leading numbers of a date that ends in its year, and the text from the year on.
fn year_last(text: &str) -> Option<(u8, u8, &str)> {
    let mut parts = text.splitn(3, ['/', '.', '-']);
    let mut number = || parts.next().filter(|digits| digits.len() <= 2)?.parse().ok();
    let (first, second) = (number()?, number()?);
    Some((first, second, parts.next()?))
}

/// The one order in which all of the dates exist.
fn evident_order<'a>(texts: impl Iterator<Item = &'a str>) -> Option<DateOrder> {
    let (first, second) =
        texts.filter_map(year_last).fold((0, 0), |(first, second), date| (date.0.max(first), date.1.max(second)));
    match (first > 12, second > 12) {
        (true, false) => Some(DateOrder::Dmy),
        (false, true) => Some(DateOrder::Mdy),
        _ => None,
    }
}

fn instant(text: &str, order: Option<DateOrder>) -> Result<String> {
    let mut text = text.replace(['\u{a0}', '\u{202f}'], " ");
    if let Some((first, second, rest)) = year_last(&text) {
        let (year, time) = rest.split_at(rest.bytes().take_while(u8::is_ascii_digit).count());
        let (month, day) = match order {
            _ if year.len() != 4 => bail!("{text:?} has no four-digit year; write it like 2025-10-21 09:00"),
            Some(DateOrder::Dmy) => (second, first),
            Some(DateOrder::Mdy) => (first, second),
            None if first == second => (first, second),
            None => bail!("{text:?} is ambiguous, as either number may be the month; give --date-order dmy or mdy"),
        };
        text = format!("{year}-{month:02}-{day:02}{time}");
    }
    Written::parse(&text)?;
    Ok(text)
}

/// Undoes a spreadsheet's formatting of a whole number, where nothing was lost by it.
fn whole_number(text: &str) -> Result<String> {
    let (sign, digits) =
        text.strip_prefix(['-', '\u{2212}']).map_or(("", text.trim_start_matches('+')), |digits| ("-", digits));
    let mut groups: Vec<&str> = digits.split([',', '.', ' ', '\'', '\u{2019}', '\u{a0}', '\u{202f}']).collect();
    if groups.iter().any(|group| group.is_empty() || !group.bytes().all(|byte| byte.is_ascii_digit())) {
        bail!("{text:?} is not a whole number in full; format the column as text and save again");
    }
    let mark =
        digits.rfind([',', '.']).map(|at| &digits[at..]).filter(|tail| tail[1..].bytes().all(|byte| byte == b'0'));
    match mark {
        Some(",000" | ".000") if groups.len() == 2 => {
            bail!("{text:?} is ambiguous; write the number with no separator")
        }
        Some(zeros) if zeros.len() != 4 => drop(groups.pop()),
        _ => {}
    }
    if groups.len() > 1 && (groups[0].len() > 3 || groups[1..].iter().any(|group| group.len() != 3)) {
        bail!("{text:?} is not a whole number");
    }
    Ok(format!("{sign}{}", groups.concat()))
}

fn texts(values: impl IntoIterator<Item = impl AsRef<str>>) -> ArrayRef {
    Arc::new(StringArray::from_iter_values(values))
}

impl CaseFlags {
    pub fn read(&self, path: &Path, key: &[KeyColumn]) -> Result<Cases> {
        self.parse(std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?, key)
            .with_context(|| path.display().to_string())
    }

    fn parse(&self, bytes: Vec<u8>, key: &[KeyColumn]) -> Result<Cases> {
        let wanted: Vec<&str> =
            key.iter().map(|column| column.name.as_str()).chain([self.as_of_column.as_str()]).collect();
        let lacking = || {
            anyhow!("no header has the columns {}; name them so, or give --key and --as-of-column", wanted.join(", "))
        };
        let places = |header: &[String]| {
            let place = |name: &&str| match find(header, name)[..] {
                [only] => Ok(only),
                [] => Err(lacking()),
                _ => bail!("two columns are named {name:?}; rename one"),
            };
            wanted.iter().map(place).collect::<Result<Vec<usize>>>()
        };
        let (header, mut columns, mut places) = if bytes.starts_with(b"PAR1") {
            let reader = ParquetRecordBatchReaderBuilder::try_new(bytes::Bytes::from(bytes))?.build()?;
            let schema = reader.schema();
            let all = arrow::compute::concat_batches(&schema, &reader.collect::<Result<Vec<RecordBatch>, _>>()?)?;
            let header: Vec<String> = schema.fields().iter().map(|field| field.name().clone()).collect();
            let places = places(&header)?;
            (header, all.into_parts().1, places)
        } else if bytes.starts_with(b"PK\x03\x04") || bytes.starts_with(b"\xd0\xcf\x11\xe0") {
            bail!("it is a workbook or an archive; save the sheet as CSV");
        } else {
            let named = |name: &String| {
                Encoding::for_label(name.as_bytes()).with_context(|| format!("unknown encoding {name:?}"))
            };
            let is_header = |cells: &[String]| wanted.iter().all(|name| !find(cells, name).is_empty());
            let sheet = spreadsheet::read(&bytes, self.encoding.as_ref().map(named).transpose()?, is_header)?
                .ok_or_else(lacking)?;
            let places = places(&sheet.header)?;
            let columns = self.columns(&sheet, key, &places)?;
            (sheet.header, columns, places)
        };
        let at = places.pop().unwrap_or(0);
        let key = places.iter().map(|place| Arc::clone(&columns[*place])).collect();
        let instants = columns.remove(at);
        let names = header.into_iter().enumerate().filter(|(index, _)| *index != at).map(|(_, name)| name);
        Ok(Cases { key, instants, carried: names.zip(columns).filter(|(name, _)| !name.is_empty()).collect() })
    }

    /// The sheet's columns, with those at `places` checked and respelled: the key's, then that of the instants.
    fn columns(&self, sheet: &Sheet, key: &[KeyColumn], places: &[usize]) -> Result<Vec<ArrayRef>> {
        let cells = |index: usize| sheet.rows.iter().map(move |(_, cells)| cells[index].as_str());
        let order = self
            .date_order
            .or_else(|| evident_order(places.last().into_iter().flat_map(|at| cells(*at).map(str::trim))));
        if sheet.guessed_encoding {
            eprintln!("warning: the file is not UTF-8, and is read as windows-1252; give --encoding if it is not");
        }
        let column = |index: usize| {
            let Some(role) = places.iter().position(|place| *place == index) else { return Ok(texts(cells(index))) };
            let respell = |cell: &str| match (cell.trim(), key.get(role).map(|column| &column.data_type)) {
                ("", _) => bail!("it is empty; fill it in, or remove the row"),
                (text, None | Some(Some(DataType::Date32 | DataType::Timestamp(..)))) => instant(text, order),
                (text, Some(Some(whole))) if whole.is_integer() => whole_number(text),
                (text, _) if sheet.guessed_encoding && !text.is_ascii() => {
                    bail!("{text:?} may be misread; give --encoding")
                }
                (text, _) => Ok(text.to_owned()),
            };
            let respelled = sheet.rows.iter().map(|(line, cells)| {
                respell(&cells[index]).with_context(|| format!("line {line}, column {:?}", sheet.header[index]))
            });
            respelled.collect::<Result<Vec<_>>>().map(texts)
        };
        (0..sheet.header.len()).map(column).collect()
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::AsArray;

    use super::*;

    fn check(file: impl Into<Vec<u8>>) -> String {
        let flags = CaseFlags { as_of_column: "as_of".into(), date_order: None, encoding: None };
        match flags.parse(file.into(), &[KeyColumn { name: "id".into(), data_type: Some(DataType::Int64) }]) {
            Ok(cases) => {
                let rows = cases.key[0].as_string::<i32>().iter().zip(cases.instants.as_string::<i32>());
                rows.map(|(key, at)| format!("{}@{}", key.unwrap(), at.unwrap())).collect::<Vec<_>>().join(" ")
            }
            Err(error) => format!("{error:#}"),
        }
    }

    #[test]
    fn a_sheet_reads_the_same_however_it_was_saved() {
        let utf16: Vec<u8> =
            "\u{feff}id\tas_of\r\n1234\t2025-10-21 09:00\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
        let files: [Vec<u8>; 6] = [
            "id,as_of\n1234,2025-10-21 09:00".into(),
            "\u{feff}sep=;\r\nCases for October;;\r\n;;\r\nID; As Of ;\r\n1.234;21.10.2025 09:00;\r\n;;\r\n".into(),
            "note,as-of,Id\r\"a,\"\"b\",10/21/2025 09:00,\"1,234\"\r".into(),
            "id|as_of\n\n 1234.0 | 2025-10-21 09:00 \nid|as_of\n".into(),
            b"id,as_of,note\n1234,2025-10-21 09:00,caf\xe9\n".into(),
            utf16,
        ];
        files.into_iter().for_each(|file| assert_eq!(check(file), "1234@2025-10-21 09:00"));
    }

    #[test]
    fn what_could_mean_two_things_is_refused_with_its_line() {
        for (rows, message) in [
            ("1,03/04/2025", "line 2, column \"as_of\": \"03/04/2025\" is ambiguous"),
            ("1,13/04/2025\n\n2,04/13/2025", "line 2, column \"as_of\": \"13/04/2025\" is ambiguous"),
            ("1,2025-01-01\n\n1.23E+15,2025-01-01", "line 4, column \"id\": \"1.23E+15\" is not a whole number"),
            ("1.000,2025-01-01", "\"1.000\" is ambiguous"),
            ("1.5,2025-01-01", "\"1.5\" is not a whole number"),
            ("1,21/10/25", "no four-digit year"),
            ("1,45951.375", "is not an instant"),
            (",2025-01-01", "line 2, column \"id\": it is empty"),
            ("1,234,2025-01-01", "line 2 has 3 cells"),
            ("1,\"2025-01-01\n2,2025-01-01", "a quote on line 2 is never closed"),
        ] {
            let said = check(format!("id,as_of\n{rows}\n"));
            assert!(said.contains(message), "{rows}: {said}");
        }
    }
}

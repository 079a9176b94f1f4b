//! Reads a file of cases, in CSV or Parquet, and finds its columns.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use arrow::array::{ArrayRef, RecordBatch, RecordBatchReader, StringArray};
use arrow::datatypes::DataType;
use encoding_rs::Encoding;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use super::spreadsheet::{self, Sheet};
use super::values::{self, DateOrder};

const PARQUET_MAGIC: &[u8] = b"PAR1";
/// A zip archive, such as .xlsx, begins with the first of these, and .xls with the second.
const WORKBOOK_MAGICS: [&[u8]; 2] = [b"PK\x03\x04", b"\xd0\xcf\x11\xe0"];

#[derive(clap::Args)]
#[command(next_help_heading = "Case file")]
pub struct CaseFlags {
    /// The column that holds each case's instant
    #[arg(long, value_name = "NAME", default_value = "as_of")]
    as_of_column: String,
    /// A column of transaction ids, to read each case just before its transaction
    #[arg(long, value_name = "NAME", conflicts_with = "as_of_column")]
    transaction_column: Option<String>,
    /// For dates like 03/04/2025, where the file's other dates do not settle it
    #[arg(long, value_name = "ORDER")]
    date_order: Option<DateOrder>,
    /// Such as shift_jis or windows-1252 [default: UTF-8 or UTF-16, as the file shows]
    #[arg(long, value_name = "NAME")]
    encoding: Option<String>,
}

/// A column of the table's key.
pub struct KeyColumn {
    /// The column's name in the file.
    pub name: String,
    /// The column's type in the table, if the client knows that type.
    pub data_type: Option<DataType>,
}

pub struct NamedColumn {
    pub name: String,
    pub values: ArrayRef,
}

pub struct Cases {
    /// One array for each column of the key.
    pub key: Vec<ArrayRef>,
    /// With `--transaction-column`, these are transaction ids.
    pub instants: ArrayRef,
    /// Every column that has a name, except that of the instants.
    pub carried: Vec<NamedColumn>,
}

/// The columns that a file must have.
struct Wanted<'a> {
    key: &'a [KeyColumn],
    instant: &'a str,
}

impl Wanted<'_> {
    fn names(&self) -> impl Iterator<Item = &str> {
        self.key.iter().map(|column| column.name.as_str()).chain([self.instant])
    }

    fn are_all_in(&self, header: &[String]) -> bool {
        self.names().all(|name| !find(header, name).is_empty())
    }

    fn not_found(&self) -> anyhow::Error {
        let names = self.names().collect::<Vec<_>>().join(", ");
        anyhow!("no header has the columns {names}; name them so, or give --key and --as-of-column")
    }

    fn locate(&self, header: &[String]) -> Result<Positions> {
        let key = self.key.iter().map(|column| self.position(header, &column.name)).collect::<Result<_>>()?;
        Ok(Positions { key, instant: self.position(header, self.instant)? })
    }

    fn position(&self, header: &[String], name: &str) -> Result<usize> {
        match find(header, name)[..] {
            [only] => Ok(only),
            [] => Err(self.not_found()),
            _ => bail!("two columns are named {name:?}; rename one"),
        }
    }
}

/// The positions of the columns of a name. `As Of`, `as-of` and `AS_OF` are one name, but an exact match wins.
fn find(header: &[String], name: &str) -> Vec<usize> {
    let exact: Vec<usize> = (0..header.len()).filter(|index| header[*index].trim() == name).collect();
    if !exact.is_empty() {
        return exact;
    }
    (0..header.len()).filter(|index| letters_and_digits(&header[*index]) == letters_and_digits(name)).collect()
}

fn letters_and_digits(name: &str) -> String {
    name.chars().filter(|character| character.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// Where the wanted columns are among those of a file.
struct Positions {
    key: Vec<usize>,
    instant: usize,
}

impl Positions {
    fn pick(&self, header: Vec<String>, columns: Vec<ArrayRef>) -> Cases {
        let key = self.key.iter().map(|position| Arc::clone(&columns[*position])).collect();
        let instants = Arc::clone(&columns[self.instant]);
        let mut carried: Vec<_> =
            header.into_iter().zip(columns).map(|(name, values)| NamedColumn { name, values }).collect();
        carried.remove(self.instant);
        carried.retain(|column| !column.name.is_empty());
        Cases { key, instants, carried }
    }

    /// What the cells of a column must be, if it is a wanted one.
    fn content(&self, position: usize, key: &[KeyColumn]) -> Option<Content> {
        let Some(in_key) = self.key.iter().position(|other| *other == position) else {
            return (position == self.instant).then_some(Content::Instant);
        };
        Some(match &key[in_key].data_type {
            Some(DataType::Date32 | DataType::Timestamp(..)) => Content::Instant,
            Some(whole) if whole.is_integer() => Content::WholeNumber,
            _ => Content::Text,
        })
    }
}

#[derive(Clone, Copy)]
enum Content {
    Instant,
    WholeNumber,
    Text,
}

impl CaseFlags {
    pub fn names_transactions(&self) -> bool {
        self.transaction_column.is_some()
    }

    pub fn read(&self, path: &Path, key: &[KeyColumn]) -> Result<Cases> {
        let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        self.parse(bytes, key).with_context(|| path.display().to_string())
    }

    fn parse(&self, bytes: Vec<u8>, key: &[KeyColumn]) -> Result<Cases> {
        let wanted = Wanted { key, instant: self.transaction_column.as_ref().unwrap_or(&self.as_of_column) };
        if bytes.starts_with(PARQUET_MAGIC) {
            return parse_parquet(bytes, &wanted);
        }
        if WORKBOOK_MAGICS.iter().any(|magic| bytes.starts_with(magic)) {
            bail!("it is a workbook or an archive; save the sheet as CSV");
        }
        self.parse_sheet(&bytes, &wanted)
    }

    /// Every column is text. The wanted ones are checked, and spelled as the server reads them.
    fn parse_sheet(&self, bytes: &[u8], wanted: &Wanted<'_>) -> Result<Cases> {
        let Some(sheet) = spreadsheet::read(bytes, self.named_encoding()?, &|cells| wanted.are_all_in(cells))? else {
            return Err(wanted.not_found());
        };
        let positions = wanted.locate(&sheet.header)?;
        let instants = sheet.rows.iter().map(|row| row.cells[positions.instant].trim());
        let order = self.date_order.or_else(|| values::evident_order(instants));
        if sheet.guessed_encoding {
            eprintln!("warning: the file is not UTF-8, and is read as windows-1252; give --encoding if it is not");
        }
        let mut columns: Vec<ArrayRef> = Vec::new();
        for position in 0..sheet.header.len() {
            columns.push(Arc::new(match positions.content(position, wanted.key) {
                Some(_) if position == positions.instant && self.names_transactions() => {
                    respelled_column(&sheet, position, Content::Text, order)?
                }
                Some(content) => respelled_column(&sheet, position, content, order)?,
                None => StringArray::from_iter_values(sheet.rows.iter().map(|row| &row.cells[position])),
            }));
        }
        Ok(positions.pick(sheet.header, columns))
    }

    fn named_encoding(&self) -> Result<Option<&'static Encoding>> {
        let Some(name) = &self.encoding else { return Ok(None) };
        Ok(Some(Encoding::for_label(name.as_bytes()).with_context(|| format!("unknown encoding {name:?}"))?))
    }
}

/// Parquet has types of its own, so its values are taken as they are.
fn parse_parquet(bytes: Vec<u8>, wanted: &Wanted<'_>) -> Result<Cases> {
    let reader = ParquetRecordBatchReaderBuilder::try_new(bytes::Bytes::from(bytes))?.build()?;
    let schema = reader.schema();
    let all = arrow::compute::concat_batches(&schema, &reader.collect::<Result<Vec<RecordBatch>, _>>()?)?;
    let header: Vec<String> = schema.fields().iter().map(|field| field.name().clone()).collect();
    Ok(wanted.locate(&header)?.pick(header, all.columns().to_vec()))
}

fn respelled_column(sheet: &Sheet, position: usize, content: Content, order: Option<DateOrder>) -> Result<StringArray> {
    let mut texts = Vec::new();
    for row in &sheet.rows {
        let text = row.cells[position].trim();
        let respelled = match content {
            _ if text.is_empty() => Err(anyhow!("it is empty; fill it in, or remove the row")),
            Content::Instant => values::instant(text, order),
            Content::WholeNumber => values::whole_number(text),
            Content::Text if sheet.guessed_encoding && !text.is_ascii() => {
                Err(anyhow!("{text:?} may be misread; give --encoding"))
            }
            Content::Text => Ok(text.to_owned()),
        };
        texts.push(respelled.with_context(|| format!("line {}, column {:?}", row.line, sheet.header[position]))?);
    }
    Ok(StringArray::from_iter_values(texts))
}

#[cfg(test)]
mod tests {
    use arrow::array::AsArray;

    use super::*;

    fn check(file: impl Into<Vec<u8>>) -> String {
        let flags =
            CaseFlags { as_of_column: "as_of".into(), transaction_column: None, date_order: None, encoding: None };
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

//! Writes rows as one sheet of an `.xlsx` file. Text is stored as text, so that no value runs as a formula.

use std::io::Write;

use anyhow::{Result, ensure};
use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Schema};
use rust_xlsxwriter::{ExcelDateTime, Format, Workbook, Worksheet};
use snapflight_core::render::Renderer;

const MOST_ROWS: u32 = 1_048_576;
/// A spreadsheet keeps this many digits of a number. One with more is written as text.
const KEPT_DIGITS: usize = 15;
const TIME_COLUMN_WIDTH: u8 = 20;

pub struct Sheet {
    workbook: Workbook,
    next_row: u32,
    dates: Format,
    times: Format,
}

impl Sheet {
    pub fn new(schema: &Schema) -> Result<Self> {
        let mut workbook = Workbook::new();
        let sheet = workbook.add_worksheet_with_constant_memory().set_freeze_panes(1, 0)?;
        for (field, column) in schema.fields().iter().zip(0..) {
            sheet.write_string_with_format(0, column, field.name(), &Format::new().set_bold())?;
            if field.data_type().is_temporal() {
                sheet.set_column_width(column, TIME_COLUMN_WIDTH)?;
            }
        }
        let format = |pattern| Format::new().set_num_format(pattern);
        Ok(Self { workbook, next_row: 1, dates: format("yyyy-mm-dd"), times: format("yyyy-mm-dd hh:mm:ss") })
    }

    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let renderers = Renderer::all(batch.columns())?;
        let sheet = self.workbook.worksheet_from_index(0)?;
        for row in 0..batch.num_rows() {
            ensure!(self.next_row < MOST_ROWS, "a sheet has at most {MOST_ROWS} rows; write a .csv or .parquet file");
            for ((values, renderer), column) in batch.columns().iter().zip(&renderers).zip(0..) {
                let Some(text) = renderer.text(row) else { continue };
                let cell = Cell { sheet, row: self.next_row, column };
                match values.data_type() {
                    DataType::Date32 => cell.write_time(&text, &self.dates)?,
                    DataType::Timestamp(..) => cell.write_time(&text, &self.times)?,
                    DataType::Float32 | DataType::Float64 => cell.write_number(&text)?,
                    other if other.is_numeric() && significant_digits(&text) <= KEPT_DIGITS => {
                        cell.write_number(&text)?
                    }
                    _ => cell.write_text(&text)?,
                }
            }
            self.next_row += 1;
        }
        Ok(())
    }

    pub fn finish(mut self, out: &mut impl Write) -> Result<()> {
        Ok(out.write_all(&self.workbook.save_to_buffer()?)?)
    }
}

struct Cell<'a> {
    sheet: &'a mut Worksheet,
    row: u32,
    column: u16,
}

impl Cell<'_> {
    fn write_text(self, text: &str) -> Result<()> {
        self.sheet.write_string(self.row, self.column, text)?;
        Ok(())
    }

    fn write_number(self, text: &str) -> Result<()> {
        let Some(number) = text.parse::<f64>().ok().filter(|number| number.is_finite()) else {
            return self.write_text(text);
        };
        self.sheet.write_number(self.row, self.column, number)?;
        Ok(())
    }

    /// A cell has no time zone, and shows the clock of the text's own. A year before 1900 stays text.
    fn write_time(self, text: &str, format: &Format) -> Result<()> {
        let Some(time) = clock_of(text) else { return self.write_text(text) };
        self.sheet.write_datetime_with_format(self.row, self.column, time, format)?;
        Ok(())
    }
}

fn clock_of(text: &str) -> Option<ExcelDateTime> {
    let time: jiff::civil::DateTime = text.trim_end_matches('Z').parse().ok()?;
    let date = ExcelDateTime::from_ymd(time.year().try_into().ok()?, time.month() as u8, time.day() as u8).ok()?;
    date.and_hms_milli(time.hour() as u16, time.minute() as u8, time.second() as u8, time.millisecond() as u16).ok()
}

fn significant_digits(number: &str) -> usize {
    number.replace(['-', '.'], "").trim_matches('0').len()
}

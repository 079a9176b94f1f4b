//! Writes batches in one of the output formats.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::compute::concat_batches;
use arrow::datatypes::{DataType, SchemaRef};
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use snapflight_core::render::{Renderer, json_rows};
use tempfile::TempPath;

use super::terminal::printable;
use super::workbook::Sheet;

/// A table's columns are aligned over this many rows at a time.
const ALIGNED_ROWS: usize = 5000;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Table,
    Csv,
    Jsonl,
    Parquet,
    Xlsx,
}

/// What CSV does with text that a spreadsheet would run as a formula.
#[derive(Clone, Copy, PartialEq)]
pub enum Formulas {
    /// An apostrophe goes before it.
    Escape,
    Keep,
}

type Out = BufWriter<Box<dyn Write + Send>>;

/// A file that is written under a temporary name, and gets its own when it is whole.
struct Draft {
    temporary: TempPath,
    path: PathBuf,
}

/// Where the bytes go.
pub struct Destination {
    out: Out,
    draft: Option<Draft>,
}

impl Destination {
    pub fn stdout() -> Self {
        Self { out: BufWriter::new(Box::new(std::io::stdout())), draft: None }
    }

    pub fn file(path: &Path) -> std::io::Result<Self> {
        // A device or a pipe cannot be replaced.
        if path.metadata().is_ok_and(|known| !known.is_file()) {
            return Ok(Self { out: BufWriter::new(Box::new(File::create(path)?)), draft: None });
        }
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let (file, temporary) = tempfile::Builder::new().make_in(folder, |draft| File::create_new(draft))?.into_parts();
        Ok(Self { out: BufWriter::new(Box::new(file)), draft: Some(Draft { temporary, path: path.to_owned() }) })
    }
}

enum Writer {
    Table { out: Out, unwritten: Vec<RecordBatch>, has_written: bool },
    Csv { out: Out, formulas: Formulas },
    Jsonl(Out),
    Parquet(Box<ArrowWriter<Out>>),
    Xlsx { out: Out, sheet: Box<Sheet> },
}

/// Takes the batches of one answer. If it is dropped before [`Self::finish`], no file appears.
pub struct Sink {
    writer: Writer,
    schema: SchemaRef,
    draft: Option<Draft>,
}

impl Sink {
    pub fn new(destination: Destination, schema: &SchemaRef, format: Format, formulas: Formulas) -> Result<Self> {
        let Destination { mut out, draft } = destination;
        let writer = match format {
            Format::Table => Writer::Table { out, unwritten: Vec::new(), has_written: false },
            Format::Jsonl => Writer::Jsonl(out),
            Format::Xlsx => Writer::Xlsx { out, sheet: Box::new(Sheet::new(schema)?) },
            Format::Csv => {
                let names: Vec<_> =
                    schema.fields().iter().map(|field| csv_field(field.name().clone(), formulas)).collect();
                writeln!(out, "{}", names.join(","))?;
                Writer::Csv { out, formulas }
            }
            Format::Parquet => {
                let properties =
                    WriterProperties::builder().set_compression(Compression::ZSTD(Default::default())).build();
                Writer::Parquet(Box::new(ArrowWriter::try_new(out, Arc::clone(schema), Some(properties))?))
            }
        };
        Ok(Self { writer, schema: Arc::clone(schema), draft })
    }

    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        match &mut self.writer {
            Writer::Table { out, unwritten, has_written } => {
                unwritten.push(batch.clone());
                if unwritten.iter().map(RecordBatch::num_rows).sum::<usize>() >= ALIGNED_ROWS {
                    *has_written = true;
                    write_table(out, &self.schema, &std::mem::take(unwritten))?;
                }
            }
            Writer::Csv { out, formulas } => write_csv(out, batch, *formulas)?,
            Writer::Jsonl(out) => {
                let names = self.schema.fields().iter().map(|field| field.name().as_str());
                for object in json_rows(names, batch.columns(), batch.num_rows())? {
                    writeln!(out, "{object}")?;
                }
            }
            Writer::Parquet(writer) => writer.write(batch)?,
            Writer::Xlsx { sheet, .. } => sheet.write(batch)?,
        }
        Ok(())
    }

    pub fn finish(self) -> Result<()> {
        let mut out = match self.writer {
            Writer::Table { mut out, unwritten, has_written } => {
                // An answer with no rows still shows its columns.
                if !has_written || !unwritten.is_empty() {
                    write_table(&mut out, &self.schema, &unwritten)?;
                }
                out
            }
            Writer::Csv { out, .. } | Writer::Jsonl(out) => out,
            Writer::Parquet(writer) => writer.into_inner()?,
            Writer::Xlsx { mut out, sheet } => {
                sheet.finish(&mut out)?;
                out
            }
        };
        out.flush()?;
        if let Some(Draft { temporary, path }) = self.draft {
            temporary.persist(&path).with_context(|| format!("cannot write {}", path.display()))?;
        }
        Ok(())
    }
}

fn write_table(out: &mut Out, schema: &SchemaRef, batches: &[RecordBatch]) -> Result<()> {
    let all = concat_batches(schema, batches)?;
    let names = schema.fields().iter().map(|field| printable(field.name()));
    let renderers = Renderer::all(all.columns())?;
    let columns = renderers.iter().map(|column| printable_column(column, all.num_rows()));
    let texts = RecordBatch::try_from_iter(names.zip(columns))?;
    Ok(writeln!(out, "{}", arrow::util::pretty::pretty_format_batches(&[texts])?)?)
}

fn printable_column(column: &Renderer<'_>, rows: usize) -> ArrayRef {
    let texts = (0..rows).map(|row| column.text(row).map_or_else(|| "NULL".to_owned(), |text| printable(&text)));
    Arc::new(StringArray::from_iter_values(texts))
}

/// Null is an empty field, and empty text is `""`.
fn write_csv(out: &mut Out, batch: &RecordBatch, formulas: Formulas) -> Result<()> {
    let renderers = Renderer::all(batch.columns())?;
    for row in 0..batch.num_rows() {
        let fields = batch.columns().iter().zip(&renderers).map(|(column, renderer)| {
            let formulas = if *column.data_type() == DataType::Utf8 { formulas } else { Formulas::Keep };
            renderer.text(row).map(|text| csv_field(text, formulas)).unwrap_or_default()
        });
        writeln!(out, "{}", fields.collect::<Vec<_>>().join(","))?;
    }
    Ok(())
}

fn csv_field(mut text: String, formulas: Formulas) -> String {
    if formulas == Formulas::Escape && looks_like_formula(&text) {
        text.insert(0, '\'');
    }
    if text.is_empty() || text.contains([',', ';', '\t', '"', '\n', '\r']) {
        return format!("\"{}\"", text.replace('"', "\"\""));
    }
    text
}

/// A number with a sign is no formula.
fn looks_like_formula(text: &str) -> bool {
    text.trim_start_matches(' ').starts_with(['=', '+', '-', '@', '\t', '\r']) && text.parse::<f64>().is_err()
}

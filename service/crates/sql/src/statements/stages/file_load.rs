//! Inserts the rows of one staged file, and finds those among them that the table cannot take.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, StringArray};
use arrow::compute::concat_batches;
use arrow::datatypes::SchemaRef;
use futures::{StreamExt, TryStreamExt, stream};
use snapflight_core::column_type::ColumnType;
use snapflight_core::{Error, ErrorKind, Result};
use snapflight_engine::managed::{
    FilePart, FileRows, Format, Location, ParquetRows, ReadOptions, StagedFile, StagedRows, StatementReads,
};

use super::file_rows::{QueryInput, member_values, transform};
use super::header::HeaderMatch;
use super::on_error::{OnError, RowTally};
use crate::catalog::file_format::FileFormat;
use crate::catalog::value_formats::ValueFormats;
use crate::statements::context::StatementContext;
use crate::statements::tables::TargetTable;
use crate::syntax::name::Name;
use crate::syntax::snippet::Snippet;

/// A load's query is run several times to find each row that it fails on, so a file may have only this many.
const MAX_ROWS_FAILING_QUERY: u64 = 1000;

/// What a COPY INTO says, for one of its files.
pub struct FileLoad<'a> {
    pub table: &'a Name,
    pub columns: Option<&'a [String]>,
    pub query: Option<&'a Snippet>,
    pub asks_to_match_names: bool,
    pub format: &'a FileFormat,
    pub location: &'a Location,
    pub file: &'a StagedFile,
    pub on_error: OnError,
}

pub struct InsertedFile {
    pub rows: u64,
    /// The error of the first row that was left out, or a warning.
    pub note: Option<String>,
}

/// How the table's columns get their values from a file's.
enum Mapping<'a> {
    /// Each has the file's column at this position, or else its default.
    Columns(Vec<Option<usize>>),
    /// Each has the JSON member of its name.
    Members,
    Query(&'a Snippet),
}

/// Values for the columns of the table at `indexes`.
#[derive(Default)]
struct Filled {
    indexes: Vec<usize>,
    values: Vec<ArrayRef>,
}

/// One pass over a file.
struct Pass<'a> {
    path: &'a str,
    target: TargetTable,
    /// The indexes of the table's columns that the statement fills.
    indexes: Vec<usize>,
    schema: SchemaRef,
    mapping: Mapping<'a>,
    value_formats: ValueFormats,
    is_csv: bool,
}

impl FileLoad<'_> {
    /// Adds the file's rows to the transaction. `tally` counts them even if this fails.
    pub async fn run(&self, context: &mut StatementContext<'_>, tally: &mut RowTally) -> Result<InsertedFile> {
        // A query is run once on the whole file. Only if that fails is it run on parts, to find the rows at fault.
        if self.query.is_some() {
            match self.read(context, None).await {
                Err(error) if error.kind == ErrorKind::Invalid => {}
                outcome => return outcome.inspect(|inserted| tally.rows = inserted.rows),
            }
        }
        self.read(context, Some(tally)).await
    }

    /// With no tally, any bad row is an error that need not say where it is.
    async fn read(&self, context: &mut StatementContext<'_>, tally: Option<&mut RowTally>) -> Result<InsertedFile> {
        let target = TargetTable::open(context, self.table).await?;
        let options = self.read_options(&target)?;
        let mut rows = self.location.read(self.file, &options).await?;
        let advice = rows.advice.take();
        let with_advice = |message: String| match &advice {
            Some(advice) => format!("{message}. {advice}"),
            None => message,
        };
        match self.insert(context, target, rows, &options, tally).await {
            Ok(inserted) => Ok(InsertedFile { note: inserted.note.map(with_advice), ..inserted }),
            Err(error) if error.kind == ErrorKind::Invalid => Err(Error::invalid(with_advice(error.message))),
            Err(error) => Err(error),
        }
    }

    fn read_options(&self, target: &TargetTable) -> Result<ReadOptions> {
        let format = self.format.to_format()?;
        let columns: Vec<_> =
            target.column_indexes(self.columns)?.into_iter().map(|index| &target.layout().columns[index]).collect();
        let matches_names = match &format {
            Format::Csv(csv) if self.asks_to_match_names && !csv.has_names => {
                return Err(Error::invalid("MATCH_BY_COLUMN_NAME needs PARSE_HEADER = TRUE for CSV"));
            }
            Format::Csv(csv) => csv.has_names,
            // A lone JSON column takes each row whole, unless the statement says otherwise.
            _ => self.asks_to_match_names || !matches!(columns[..], [only] if only.column_type == ColumnType::Json),
        };
        let has_query = self.query.is_some();
        Ok(ReadOptions {
            format,
            parquet_rows: if matches_names && !has_query { ParquetRows::Columns } else { ParquetRows::Json },
            columns: columns.iter().map(|column| column.name.clone()).collect(),
            is_positional: !matches_names && !has_query,
            skips_bad_rows: self.on_error.skips_bad_rows(),
        })
    }

    async fn insert(
        &self,
        context: &mut StatementContext<'_>,
        target: TargetTable,
        rows: StagedRows,
        options: &ReadOptions,
        tally: Option<&mut RowTally>,
    ) -> Result<InsertedFile> {
        let is_empty = rows.schema.fields().is_empty();
        if is_empty {
            return Ok(InsertedFile { rows: 0, note: None });
        }
        let indexes = target.column_indexes(self.columns)?;
        let mut note = None;
        let mapping = match (self.query, &options.format) {
            (Some(query), _) => Mapping::Query(query),
            _ if options.is_positional => Mapping::Columns((0..indexes.len()).map(Some).collect()),
            (None, Format::Json { .. }) => Mapping::Members,
            (None, format) => {
                let header: Vec<&str> = rows.schema.fields().iter().map(|field| field.name().as_str()).collect();
                let allows_mismatch = !matches!(format, Format::Csv(csv) if !csv.allows_any_width);
                let matched = HeaderMatch::new(&target, &indexes, &header, allows_mismatch)?;
                note = matched.warning;
                Mapping::Columns(matched.positions)
            }
        };
        let mut pass = Pass {
            path: &self.file.path,
            target,
            indexes,
            schema: Arc::clone(&rows.schema),
            mapping,
            value_formats: self.format.value_formats()?,
            is_csv: matches!(options.format, Format::Csv(_)),
        };
        match (tally, self.query) {
            (Some(tally), _) => {
                pass.insert_part_by_part(context, rows, tally).await?;
                note = tally.first_error.as_ref().map(|error| error.message.clone()).or(note);
            }
            (None, Some(query)) => pass.insert_through_query(context, query, rows).await?,
            (None, None) => return Err(Error::internal("a load counts no rows")),
        }
        let written = pass.target.finish(&mut context.transaction, StatementReads::OnlyOtherTables).await?;
        Ok(InsertedFile { rows: written.inserted, note })
    }
}

impl Pass<'_> {
    async fn insert_through_query(
        &mut self,
        context: &mut StatementContext<'_>,
        query: &Snippet,
        rows: StagedRows,
    ) -> Result<()> {
        let schema = Arc::clone(&self.schema);
        let batches = rows.parts.map(move |part| match part? {
            FilePart::Rows(rows) => Ok(RecordBatch::try_new(Arc::clone(&schema), rows.columns)?),
            FilePart::BadRow { place, problem } => Err(Error::invalid(problem).within(place)),
        });
        let input = QueryInput { path: self.path, schema: &self.schema, batches: batches.boxed(), rows_before: 0 };
        let mut outputs = transform(context, query, input).await?;
        self.check_output_count(outputs.answer.schema.fields().len())?;
        self.target.note_origins(&self.indexes, &outputs.origins);
        while let Some(batch) = outputs.answer.batches.try_next().await? {
            let filled = Filled { indexes: self.indexes.clone(), values: batch.columns().to_vec() };
            let whole_rows = self.whole_rows(filled, batch.num_rows())?;
            self.target.insert_whole_rows(whole_rows).await?;
        }
        Ok(())
    }

    fn check_output_count(&self, outputs: usize) -> Result<()> {
        let columns = self.indexes.len();
        if outputs != columns {
            return Err(Error::invalid(format!("there are {columns} columns to fill, and {outputs} values")));
        }
        Ok(())
    }

    async fn insert_part_by_part(
        &mut self,
        context: &mut StatementContext<'_>,
        mut rows: StagedRows,
        tally: &mut RowTally,
    ) -> Result<()> {
        // What is wrong with a query even when it has no rows is the fault of no row.
        if let Mapping::Query(query) = self.mapping {
            self.query_outputs(context, query, RecordBatch::new_empty(Arc::clone(&self.schema)), 0).await?;
        }
        while let Some(part) = rows.parts.try_next().await? {
            match part {
                FilePart::Rows(rows) => self.insert_good_rows(context, rows, tally).await?,
                FilePart::BadRow { place, problem } => tally.reject(place, Error::invalid(problem))?,
            }
        }
        tally.check_whole_file()
    }

    /// Tries all rows at once. Where that fails it tries each half, until the bad rows stand alone.
    async fn insert_good_rows(
        &mut self,
        context: &mut StatementContext<'_>,
        rows: FileRows,
        tally: &mut RowTally,
    ) -> Result<()> {
        let batch = RecordBatch::try_new(Arc::clone(&self.schema), rows.columns)?;
        let mut untried: Vec<Range<usize>> = Vec::new();
        untried.push(0..batch.num_rows());
        while let Some(range) = untried.pop() {
            let filled = self.filled(context, batch.slice(range.start, range.len()), tally.rows).await;
            match filled.and_then(|filled| self.whole_rows(filled, range.len())) {
                Ok(whole_rows) => {
                    tally.rows += range.len() as u64;
                    self.target.insert_whole_rows(whole_rows).await?;
                }
                Err(error) if error.kind != ErrorKind::Invalid || range.is_empty() => return Err(error),
                Err(error) if range.len() == 1 => {
                    tally.reject(rows.places[range.start], error)?;
                    tally.fail_if(
                        matches!(self.mapping, Mapping::Query(_)) && tally.bad_rows > MAX_ROWS_FAILING_QUERY,
                    )?;
                }
                Err(_) => {
                    let middle = range.start.midpoint(range.end);
                    untried.extend([middle..range.end, range.start..middle]);
                }
            }
        }
        Ok(())
    }

    async fn filled(
        &mut self,
        context: &mut StatementContext<'_>,
        rows: RecordBatch,
        rows_before: u64,
    ) -> Result<Filled> {
        if let Mapping::Query(query) = self.mapping {
            let row_count = rows.num_rows();
            let outputs = self.query_outputs(context, query, rows, rows_before).await?;
            if outputs.num_rows() != row_count {
                return Err(Error::invalid("the query fails, and does not give one row for each of the file's"));
            }
            return Ok(Filled { indexes: self.indexes.clone(), values: outputs.columns().to_vec() });
        }
        let layout = self.target.layout();
        let mut filled = Filled::default();
        for (nth, index) in self.indexes.iter().enumerate() {
            let values = match &self.mapping {
                Mapping::Columns(positions) => positions[nth].map(|position| Arc::clone(rows.column(position))),
                _ => member_values(rows.column(0), &layout.columns[*index]),
            };
            if let Some(values) = values {
                filled.indexes.push(*index);
                filled.values.push(values);
            }
        }
        if filled.indexes.is_empty() && rows.num_rows() > 0 {
            return Err(Error::invalid(format!("it has none of the columns of {}", layout.table.label)));
        }
        Ok(filled)
    }

    async fn query_outputs(
        &mut self,
        context: &mut StatementContext<'_>,
        query: &Snippet,
        rows: RecordBatch,
        rows_before: u64,
    ) -> Result<RecordBatch> {
        let batches = stream::iter([Ok(rows)]).boxed();
        let input = QueryInput { path: self.path, schema: &self.schema, batches, rows_before };
        let outputs = transform(context, query, input).await?;
        self.check_output_count(outputs.answer.schema.fields().len())?;
        self.target.note_origins(&self.indexes, &outputs.origins);
        let batches: Vec<RecordBatch> = outputs.answer.batches.try_collect().await?;
        let schema = batches.first().map_or(outputs.answer.schema, RecordBatch::schema);
        Ok(concat_batches(&schema, &batches)?)
    }

    fn whole_rows(&mut self, mut filled: Filled, rows: usize) -> Result<Vec<ArrayRef>> {
        for (index, values) in filled.indexes.iter().zip(&mut filled.values) {
            let column = &self.target.layout().columns[*index];
            if column.column_type != ColumnType::Text
                && let Some(texts) = values.as_string_opt()
            {
                let literals = self.as_literals(texts, column.column_type);
                *values = literals.map_err(|error| error.within(format_args!("column {:?}", column.name)))?;
            }
        }
        self.target.whole_rows(&filled.indexes, &filled.values, rows)
    }

    /// A file's texts as literals of a type other than text are written. In CSV, a blank one is null.
    fn as_literals(&self, texts: &StringArray, column_type: ColumnType) -> Result<ArrayRef> {
        let literals = texts.iter().map(|text| match text {
            Some(text) if !(self.is_csv && text.trim().is_empty()) => {
                Ok(Some(self.value_formats.respelled(text, column_type)?.map_or(Cow::Borrowed(text), Cow::Owned)))
            }
            _ => Ok(None),
        });
        Ok(Arc::new(literals.collect::<Result<StringArray>>()?))
    }
}

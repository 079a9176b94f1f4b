//! COPY INTO a table.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema};
use async_trait::async_trait;
use datafusion::sql::sqlparser::ast::Statement;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;
use futures::{FutureExt, StreamExt, TryStreamExt};
use parking_lot::Mutex;
use regex::Regex;
use snapflight_core::column_type::ColumnType;
use snapflight_core::name::{position_of, unknown};
use snapflight_core::{Error, ErrorKind, Result, json};
use snapflight_engine::managed::{Format, Location, StagedFile};
use snapflight_engine::read::{Answer, listing, numbers, texts};

use super::history::Loaded;
use super::{Stage, format};
use crate::cursor::{Cursor, Snippet};
use crate::json_path::text_of;
use crate::names::{Spellings, name_apart};
use crate::objects::Name;
use crate::options::Options;
use crate::provider::Streamed;
use crate::tables::Target;
use crate::work::{Change, Work};

const FILE: &str = "#file";
const SKIPPED: &str = "LOAD_SKIPPED";
const CHANGED: &str = "it has changed since it was loaded; COPY INTO with FORCE = TRUE loads it again";
/// A pipe commits after this many.
pub const FILES_PER_TURN: usize = 100;

pub struct Load {
    table: Name,
    columns: Option<Vec<String>>,
    path: String,
    /// The query on each file's rows.
    query: Option<Snippet>,
    options: Options,
    /// A pipe passes over a bad file unless it is told otherwise, and takes a few files at a time.
    pub is_piped: bool,
}

/// What a load would take now.
pub struct Pending {
    location: Location,
    format: Format,
    pub files: Vec<StagedFile>,
    /// Those that were loaded, and have been written again since.
    pub changed: Vec<StagedFile>,
}

impl Load {
    pub fn parse(cursor: &mut Cursor<'_>) -> Result<Self> {
        let (table, columns) = (cursor.name()?, cursor.columns()?);
        cursor.expect("from")?;
        let (path, query) = if cursor.takes_mark(&Token::LParen) {
            cursor.expect("select")?;
            let outputs = cursor.parsed(|parser| parser.parse_comma_separated(Parser::parse_select_item))?.1;
            cursor.expect("from")?;
            let (path, mut query) = (cursor.stage_path()?, Snippet::of("select").then(&outputs).sql("from").name(FILE));
            if cursor.takes("as") || *cursor.peek(0) != Token::RParen {
                query = query.sql("as").name(&cursor.word()?);
            }
            cursor.expect_mark(&Token::RParen).map(|()| (path, Some(query)))?
        } else {
            (cursor.stage_path()?, None)
        };
        let options = Options::parse(cursor, "FILES PATTERN FILE_FORMAT MATCH_BY_COLUMN_NAME ON_ERROR FORCE")?;
        Ok(Self { table, columns, path, query, options, is_piped: false })
    }

    pub fn is_forced(&self) -> Result<bool> {
        self.options.is_on("FORCE")
    }

    fn skips_bad_files(&self) -> Result<bool> {
        let given = self.options.choice("ON_ERROR", &["ABORT_STATEMENT", "SKIP_FILE"])?;
        Ok(given.map_or(self.is_piped, |given| given == "SKIP_FILE"))
    }

    fn matches_names(&self) -> Result<bool> {
        let given = self.options.choice("MATCH_BY_COLUMN_NAME", &["CASE_INSENSITIVE", "CASE_SENSITIVE", "NONE"])?;
        Ok(given.is_some_and(|given| given != "NONE"))
    }

    pub async fn pending(&self, work: &mut Work<'_>) -> Result<Pending> {
        let session = work.session()?;
        let (table, (stage, location)) = (Target::find(&session, &self.table)?, Stage::open(&session, &self.path)?);
        let format = format::read(&format::given(&session, &self.options)?.unwrap_or(stage.format))?;
        let (mut listed, _, _) = (location.files().await?, self.skips_bad_files()?, self.matches_names()?);
        if let Some(pattern) = self.options.text("PATTERN")? {
            let whole = Regex::new(pattern).and_then(|_| Regex::new(&format!("^(?:{pattern})$")));
            let whole = whole.map_err(|error| Error::invalid(format!("PATTERN: {error}")))?;
            listed.retain(|file| whole.is_match(&file.path));
        }
        if let Some(names) = self.options.list("FILES")? {
            let paths: Vec<String> = names.iter().map(|name| location.path(name)).collect();
            if let Some(path) = paths.iter().find(|path| listed.iter().all(|file| file.path != **path)) {
                return Err(unknown(ErrorKind::NotFound, "file", path, listed.iter().map(|file| file.path.as_str())));
            }
            listed.retain(|file| paths.contains(&file.path));
        }
        let (mut files, mut changed) = (Vec::new(), Vec::new());
        for file in listed {
            match work.transaction.peek::<Loaded>(&Loaded::key(&table.name, &file.url))? {
                Some(Loaded { error: None, version, .. }) if !self.is_forced()? => {
                    changed.extend((version != file.version).then_some(file));
                }
                Some(Loaded { version, .. }) if self.is_piped && version == file.version => {}
                _ => files.push(file),
            }
        }
        Ok(Pending { location, format, files, changed })
    }

    /// The result of the query on a file's rows, which also have the file's name and their numbers.
    async fn transformed(work: &mut Work<'_>, query: &Snippet, rows: Answer, name: &str) -> Result<Answer> {
        let added = [("METADATA$FILENAME", DataType::Utf8), ("METADATA$FILE_ROW_NUMBER", DataType::Int64)];
        let added = added.map(|(name, kind)| Arc::new(Field::new(name, kind, true)));
        let schema = Schema::new(rows.schema.fields().iter().cloned().chain(added).collect::<Vec<_>>());
        let (schema, name, mut passed) = (Arc::new(Spellings::default().lowered(&schema)), name.to_owned(), 0);
        let extended = Arc::clone(&schema);
        let batches = rows.batches.map(move |batch| {
            let (_, mut columns, count) = batch?.into_parts();
            columns.push(Arc::new(StringArray::from(vec![name.as_str(); count])));
            columns.push(Arc::new(Int64Array::from_iter_values(passed + 1..=passed + count as i64)));
            passed += count as i64;
            Ok(RecordBatch::try_new(Arc::clone(&extended), columns)?)
        });
        let once = Mutex::new(Some(batches.boxed()));
        let take = move || {
            std::future::ready(once.lock().take().ok_or_else(|| Error::internal("a file was read twice"))).boxed()
        };
        let mut query = query.query()?;
        if let Statement::Query(query) = &mut query {
            name_apart(&mut query.body);
        }
        work.query(query, &vec![(FILE, Arc::new(Streamed::new(schema, take)) as _)]).await
    }

    async fn by_name(target: &mut Target, places: Vec<usize>, mut rows: Answer, is_json: bool) -> Result<()> {
        let given = |place: &usize| {
            position_of(&target.columns[*place].name, rows.schema.fields().iter().map(|field| field.name().as_str()))
        };
        let sources: Vec<Option<usize>> = places.iter().map(given).collect();
        while let Some(batch) = rows.batches.try_next().await? {
            let values = |(place, source): (&usize, &Option<usize>)| match &target.columns[*place] {
                column if is_json => {
                    Some((*place, members(batch.column(0).as_string(), &column.name, column.column_type)?))
                }
                _ => Some((*place, Arc::clone(batch.column((*source)?)))),
            };
            let (found, values): (Vec<_>, Vec<_>) = places.iter().zip(&sources).filter_map(values).unzip();
            if found.is_empty() && batch.num_rows() > 0 {
                return Err(Error::invalid(format!("it has none of the columns of {}", target.table.label)));
            }
            target.insert(&found, &values, batch.num_rows()).await?;
        }
        Ok(())
    }

    async fn load(&self, work: &mut Work<'_>, pending: &Pending, file: &StagedFile) -> Result<u64> {
        let mut target = Target::open(work, &self.table).await?;
        let names = self.columns.as_deref();
        let places = target.places(names, names.map_or(target.declared().len(), <[String]>::len))?;
        let is_document = matches!(places[..], [only] if target.columns[only].column_type == ColumnType::Json);
        let has_names = match &pending.format {
            Format::Csv(csv) if self.matches_names()? && !csv.has_names => {
                return Err(Error::invalid("MATCH_BY_COLUMN_NAME needs PARSE_HEADER = TRUE for CSV"));
            }
            Format::Csv(csv) => csv.has_names,
            _ => self.matches_names()? || !is_document,
        };
        let (schema, batches) =
            pending.location.read(file, &pending.format, self.query.is_some() || !has_names).await?;
        let rows = Answer::new(&schema, work.receipt.clone(), batches);
        match &self.query {
            _ if schema.fields().is_empty() => {}
            Some(query) => target.insert_all(names, Self::transformed(work, query, rows, &file.path).await?).await?,
            None if has_names => {
                Self::by_name(&mut target, places, rows, matches!(pending.format, Format::Json { .. })).await?
            }
            None => target.insert_all(names, rows).await?,
        }
        Ok(target.finish(work, true).await?.inserted)
    }
}

/// One member of each document. `None` if no document has it.
fn members(documents: &StringArray, name: &str, kind: ColumnType) -> Option<ArrayRef> {
    let member = |document: Option<&'_ str>| -> Option<Option<String>> {
        let all: Vec<_> = json::members(document.filter(|text| text.starts_with('{'))?).collect();
        let names: Vec<_> = all.iter().map(|(name, _)| json::unquote(name).unwrap_or_default()).collect();
        let (_, value) = all[position_of(name, names.iter().map(|name| &**name))?];
        Some(text_of(value).map(|text| if kind == ColumnType::Json { value.to_owned() } else { text.into_owned() }))
    };
    let found: Vec<_> = documents.iter().map(member).collect();
    found.iter().any(Option::is_some).then(|| texts(found.into_iter().map(Option::flatten)))
}

impl Load {
    /// From what a load has said: whether it took `most` files, and which of the others it passed over.
    pub fn outcome(said: &RecordBatch, most: usize) -> (bool, Option<String>) {
        let (files, statuses) = (said.column(0).as_string::<i32>(), said.column(1).as_string::<i32>());
        let taken = statuses.iter().take_while(|status| *status != Some(SKIPPED)).count();
        (taken >= most, (taken < said.num_rows()).then(|| format!("{}: {CHANGED}", files.value(taken))))
    }

    pub async fn take(&self, work: &mut Work<'_>, most: usize) -> Result<RecordBatch> {
        let (table, pending) = (Target::find(&work.session()?, &self.table)?, self.pending(work).await?);
        let mut said = Vec::new();
        for file in pending.files.iter().take(most) {
            let savepoint = work.transaction.clone();
            let (rows, error) = match self.load(work, &pending, file).await {
                Ok(rows) => (rows, None),
                Err(error) if error.kind == ErrorKind::Invalid && self.skips_bad_files()? => {
                    work.transaction = savepoint;
                    (0, Some(error.message))
                }
                Err(error) => return Err(error.within(&file.path)),
            };
            let (table, url, version) = (table.name.clone(), file.url.clone(), file.version.clone());
            let loaded = Loaded { table, url, version, rows, at: work.now, error };
            // A forced load that fails must not erase the record of the one that did not.
            if loaded.error.is_none() || !self.is_forced()? {
                work.transaction.put(&Loaded::key(&loaded.table, &loaded.url), &loaded)?;
            }
            said.push((&file.path, loaded.status(), rows, loaded.error));
        }
        said.extend(pending.changed.iter().map(|file| (&file.path, SKIPPED, 0, Some(CHANGED.to_owned()))));
        listing([
            ("file", texts(said.iter().map(|(path, ..)| Some((*path).clone())))),
            ("status", texts(said.iter().map(|(_, status, ..)| Some((*status).to_owned())))),
            ("rows_loaded", numbers(said.iter().map(|(_, _, rows, _)| *rows))),
            ("first_error", texts(said.iter().map(|(.., error)| error.clone()))),
        ])
    }
}

#[async_trait]
impl Change for Load {
    async fn apply(&self, work: &mut Work<'_>) -> Result<RecordBatch> {
        self.take(work, if self.is_piped { FILES_PER_TURN } else { usize::MAX }).await
    }

    fn target(&self) -> Option<&Name> {
        Some(&self.table)
    }
}

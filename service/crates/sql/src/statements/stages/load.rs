//! COPY INTO a table.

use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;
use regex::Regex;
use snapflight_core::name::unknown;
use snapflight_core::{Error, ErrorKind, Result, TableName};
use snapflight_engine::managed::{Location, StagedFile};

use super::file_load::FileLoad;
use super::file_rows::FILE_TABLE;
use super::load_report::{FILES_PER_TURN, LoadReport};
use super::on_error::{OnError, RowTally};
use crate::catalog::file_format::FileFormat;
use crate::catalog::loaded_file::LoadedFile;
use crate::catalog::pipe::Pipe;
use crate::catalog::stage::StagePath;
use crate::statements::change::{Change, Report};
use crate::statements::context::StatementContext;
use crate::statements::tables::find_managed_table;
use crate::syntax::name::Name;
use crate::syntax::options::Options;
use crate::syntax::parser::TokenParser;
use crate::syntax::snippet::Snippet;

const LOAD_OPTIONS: &[&str] = &["FILES", "PATTERN", "FILE_FORMAT", "MATCH_BY_COLUMN_NAME", "ON_ERROR", "FORCE"];

pub struct Load {
    table: Name,
    columns: Option<Vec<String>>,
    source: LoadSource,
    options: Options,
    /// A pipe passes over a bad file unless it is told otherwise, and does not try it again until it changes.
    is_of_pipe: bool,
    max_files: usize,
}

/// What follows the FROM of a load.
struct LoadSource {
    /// What follows the `@`.
    stage_path: String,
    /// The query on each file's rows.
    query: Option<Snippet>,
}

/// What a load would take now.
pub struct LoadPlan {
    pub table: TableName,
    pub location: Location,
    format: FileFormat,
    pub new_files: Vec<StagedFile>,
    /// The files that were loaded, and have been written again since.
    changed_files: Vec<StagedFile>,
}

impl LoadSource {
    /// Reads `@stage/path` or `(SELECT ... FROM @stage/path [alias])`.
    fn parse(parser: &mut TokenParser<'_>) -> Result<Self> {
        if !parser.consume_token(&Token::LParen) {
            return Ok(Self { stage_path: parser.stage_path()?, query: None });
        }
        parser.expect("select")?;
        let outputs = parser.parse_with(|sql| sql.parse_comma_separated(Parser::parse_select_item))?.tokens;
        parser.expect("from")?;
        let stage_path = parser.stage_path()?;
        let mut query = Snippet::of("select").append(&outputs).sql("from").name(FILE_TABLE);
        if parser.consume("as") || *parser.peek(0) != Token::RParen {
            query = query.sql("as").name(&parser.word()?);
        }
        parser.expect_token(&Token::RParen)?;
        Ok(Self { stage_path, query: Some(query) })
    }
}

impl Load {
    /// Reads what follows COPY INTO.
    pub fn parse(parser: &mut TokenParser<'_>) -> Result<Self> {
        let table = parser.name()?;
        let columns = parser.column_list()?;
        parser.expect("from")?;
        let source = LoadSource::parse(parser)?;
        let options = Options::parse(parser, LOAD_OPTIONS)?;
        Ok(Self { table, columns, source, options, is_of_pipe: false, max_files: usize::MAX })
    }

    /// A pipe's load of all its new files.
    pub fn of_pipe(pipe: &Pipe) -> Result<Self> {
        // The tokenizer takes `$1` for a file's column only after these two words.
        let statement = format!("copy into {}", pipe.copy);
        let mut parser = TokenParser::new(&statement)?;
        parser.expect("copy into")?;
        Ok(Self { is_of_pipe: true, ..Self::parse(&mut parser)? })
    }

    /// A pipe's load of as many new files as it takes in one turn.
    pub fn turn_of_pipe(pipe: &Pipe) -> Result<Self> {
        Ok(Self { max_files: FILES_PER_TURN, ..Self::of_pipe(pipe)? })
    }

    pub fn is_forced(&self) -> Result<bool> {
        self.options.is_on("FORCE")
    }

    fn on_error(&self) -> Result<OnError> {
        let default = if self.is_of_pipe { OnError::SKIP_FILE } else { OnError::AbortStatement };
        Ok(OnError::from_option(&self.options)?.unwrap_or(default))
    }

    fn asks_to_match_names(&self) -> Result<bool> {
        let matching = self.options.choice("MATCH_BY_COLUMN_NAME", &["CASE_INSENSITIVE", "CASE_SENSITIVE", "NONE"])?;
        Ok(matching.is_some_and(|matching| matching != "NONE"))
    }

    /// Finds the files to take. It fails on a bad table, stage or option even if there are none.
    pub async fn plan(&self, context: &mut StatementContext<'_>) -> Result<LoadPlan> {
        let session = context.session()?;
        let table = find_managed_table(&session, &self.table)?.name.clone();
        let stage_path = StagePath::open(context.stages(), &session, &self.source.stage_path)?;
        let format = stage_path.file_format(&session, &self.options)?;
        let location = stage_path.location;
        let files = location.files().await?;
        self.on_error()?;
        format.to_format()?;
        self.asks_to_match_names()?;

        let mut new_files = Vec::new();
        let mut changed_files = Vec::new();
        for file in self.chosen_files(&location, files)? {
            let Some(record) = context.transaction.peek::<LoadedFile>(&LoadedFile::key(&table, &file.url))? else {
                new_files.push(file);
                continue;
            };
            let has_changed = record.version != file.version;
            let was_loaded = record.error.is_none();
            if was_loaded && !self.is_forced()? {
                if has_changed {
                    changed_files.push(file);
                }
            } else if has_changed || !self.is_of_pipe {
                new_files.push(file);
            }
        }
        Ok(LoadPlan { table, location, format, new_files, changed_files })
    }

    /// Those of a location's files that PATTERN and FILES allow.
    fn chosen_files(&self, location: &Location, mut files: Vec<StagedFile>) -> Result<Vec<StagedFile>> {
        if let Some(pattern) = self.options.text("PATTERN")? {
            let whole_path = anchored(pattern).map_err(|error| Error::invalid(format!("PATTERN: {error}")))?;
            files.retain(|file| whole_path.is_match(&file.path));
        }
        if let Some(names) = self.options.list("FILES")? {
            let paths: Vec<String> = names.iter().map(|name| location.path(name)).collect();
            if let Some(missing) = paths.iter().find(|path| files.iter().all(|file| file.path != **path)) {
                return Err(unknown(ErrorKind::NotFound, "file", missing, files.iter().map(|file| file.path.as_str())));
            }
            files.retain(|file| paths.contains(&file.path));
        }
        Ok(files)
    }

    /// Loads a file and records that. A bad file that may be skipped leaves only a record of its error.
    async fn try_file(
        &self,
        context: &mut StatementContext<'_>,
        plan: &LoadPlan,
        file: &StagedFile,
    ) -> Result<LoadedFile> {
        let on_error = self.on_error()?;
        let load = FileLoad {
            table: &self.table,
            columns: self.columns.as_deref(),
            query: self.source.query.as_ref(),
            asks_to_match_names: self.asks_to_match_names()?,
            format: &plan.format,
            location: &plan.location,
            file,
            on_error,
        };
        let savepoint = context.transaction.clone();
        let mut tally = RowTally::new(on_error);
        let outcome = load.run(context, &mut tally).await;
        let mut record = LoadedFile {
            table: plan.table.clone(),
            url: file.url.clone(),
            version: file.version.clone(),
            rows: 0,
            at: context.now,
            error: None,
            bad_rows: tally.bad_rows,
            rows_parsed: Some(tally.rows),
            note: None,
        };
        match outcome {
            Ok(inserted) => {
                record.rows = inserted.rows;
                record.note = inserted.note;
            }
            Err(error) if error.kind == ErrorKind::Invalid && on_error != OnError::AbortStatement => {
                context.transaction = savepoint;
                record.bad_rows = record.bad_rows.max(1);
                record.error = Some(error.message);
            }
            Err(error) => return Err(error.within(&file.path)),
        }
        // A forced load that fails must not erase the record of the one that did not.
        if record.error.is_some() && self.is_forced()? {
            return Ok(record);
        }
        context.transaction.put(&LoadedFile::key(&plan.table, &file.url), &record)?;
        Ok(record)
    }
}

impl Change for Load {
    fn apply<'a>(&'a self, context: &'a mut StatementContext<'_>) -> Report<'a> {
        Box::pin(async move {
            let plan = self.plan(context).await?;
            let mut report = LoadReport::default();
            let max_files = if context.is_dry_run() { 0 } else { self.max_files };
            for file in plan.new_files.iter().take(max_files) {
                report.add_tried(file, self.try_file(context, &plan, file).await?);
            }
            report.finish(&plan.changed_files, self.on_error()?)
        })
    }

    fn target(&self) -> Option<&Name> {
        Some(&self.table)
    }
}

/// A pattern that must match a whole text. It is first checked alone, so that it cannot close the group around it.
fn anchored(pattern: &str) -> Result<Regex, regex::Error> {
    Regex::new(pattern)?;
    Regex::new(&format!("^(?:{pattern})$"))
}

//! COPY INTO a stage.

use datafusion::sql::sqlparser::tokenizer::Token;
use futures::TryStreamExt;
use snapflight_core::{Error, ErrorKind, Result};
use snapflight_engine::managed::{Format, Location};
use snapflight_engine::read::Answer;

use crate::catalog::stage::StagePath;
use crate::statements::change::{Change, Report, counts};
use crate::statements::context::StatementContext;
use crate::syntax::options::Options;
use crate::syntax::parser::TokenParser;
use crate::syntax::snippet::Snippet;

const UNLOAD_OPTIONS: &[&str] = &["FILE_FORMAT", "OVERWRITE", "SINGLE", "MAX_FILE_SIZE", "INCLUDE_QUERY_ID", "HEADER"];
const DEFAULT_FILE_BYTES: u64 = 16 << 20;
/// A file is put together in memory.
const MAX_FILE_BYTES: u64 = 1 << 30;
const EXTENSION: &str = ".parquet";

pub struct Unload {
    /// What follows the `@`.
    stage_path: String,
    query: Snippet,
    options: Options,
}

/// How the files of one unload are named.
enum FileNames {
    /// The statement names its one file.
    Exact(String),
    /// Each path is this prefix, a number counted from zero, and the extension.
    Numbered(String),
}

impl FileNames {
    fn path(&self, number: usize) -> String {
        match self {
            Self::Exact(path) => path.clone(),
            Self::Numbered(prefix) => format!("{prefix}{number}{EXTENSION}"),
        }
    }

    /// Whether a path is one that [`Self::path`] could give.
    fn includes(&self, path: &str) -> bool {
        match self {
            Self::Exact(exact) => path == exact,
            Self::Numbered(prefix) => {
                let digits = path.strip_prefix(prefix).and_then(|rest| rest.strip_suffix(EXTENSION));
                digits.and_then(|digits| digits.parse().ok()).is_some_and(|number| self.path(number) == path)
            }
        }
    }
}

/// What an unload has written so far.
#[derive(Default)]
struct Written {
    paths: Vec<String>,
    rows: u64,
    bytes: u64,
}

impl Unload {
    /// Reads what follows COPY INTO.
    pub fn parse(parser: &mut TokenParser<'_>) -> Result<Self> {
        let stage_path = parser.stage_path()?;
        parser.expect("from")?;
        let query = if parser.consume_token(&Token::LParen) {
            let query = parser.query()?;
            parser.expect_token(&Token::RParen)?;
            query
        } else {
            let allows_hyphens = false;
            let table = parser.parse_with(|sql| sql.parse_object_name(allows_hyphens))?;
            Snippet::of("select * from").append(&table.tokens)
        };
        Ok(Self { stage_path, query, options: Options::parse(parser, UNLOAD_OPTIONS)? })
    }

    fn is_single(&self) -> Result<bool> {
        self.options.is_on("SINGLE")
    }

    fn file_names(&self, location: &Location) -> Result<FileNames> {
        let folder = location.path("");
        let names_one_file = self.is_single()? && folder.ends_with(".parquet/");
        Ok(if self.options.is_on("INCLUDE_QUERY_ID")? {
            FileNames::Numbered(format!("{folder}data_{}_", uuid::Uuid::new_v4().simple()))
        } else if names_one_file {
            FileNames::Exact(folder.trim_end_matches('/').to_owned())
        } else {
            FileNames::Numbered(format!("{folder}data_"))
        })
    }

    fn max_file_bytes(&self) -> Result<usize> {
        let default = if self.is_single()? { MAX_FILE_BYTES } else { DEFAULT_FILE_BYTES };
        Ok(self.options.number("MAX_FILE_SIZE", MAX_FILE_BYTES)?.unwrap_or(default) as usize)
    }

    /// The files that an earlier unload has left under the same names. Without OVERWRITE, there must be none.
    async fn files_to_replace(&self, location: &Location, names: &FileNames) -> Result<Vec<String>> {
        let paths = location.files().await?.into_iter().map(|file| file.path);
        let paths: Vec<String> = paths.filter(|path| names.includes(path)).collect();
        if let Some(path) = paths.first()
            && !self.options.is_on("OVERWRITE")?
        {
            return Err(
                ErrorKind::Exists.error(format!("{path} exists; add OVERWRITE = TRUE or INCLUDE_QUERY_ID = TRUE"))
            );
        }
        Ok(paths)
    }

    /// Writes rows as files. `written` also says what was written if this fails.
    async fn write_files(
        &self,
        location: &Location,
        names: &FileNames,
        rows: Answer,
        written: &mut Written,
    ) -> Result<()> {
        let mut files = location.parquet_files(rows, self.max_file_bytes()?);
        while let Some(file) = files.try_next().await? {
            if self.is_single()? && !file.is_last {
                return Err(ErrorKind::TooLarge.error("the rows are above MAX_FILE_SIZE; remove SINGLE"));
            }
            let path = names.path(written.paths.len());
            written.rows += file.rows;
            written.bytes += file.bytes.len() as u64;
            location.write(&path, file.bytes).await?;
            written.paths.push(path);
        }
        Ok(())
    }
}

impl Change for Unload {
    fn apply<'a>(&'a self, context: &'a mut StatementContext<'_>) -> Report<'a> {
        Box::pin(async move {
            let session = context.session()?;
            let stage_path = StagePath::open(context.stages(), &session, &self.stage_path)?;
            if !matches!(stage_path.file_format(&session, &self.options)?.to_format()?, Format::Parquet) {
                return Err(Error::invalid("only Parquet can be unloaded; add FILE_FORMAT = (TYPE = PARQUET)"));
            }
            let location = &stage_path.location;
            let names = self.file_names(location)?;
            let old_paths = self.files_to_replace(location, &names).await?;
            // A bad size is refused before the query is planned.
            self.max_file_bytes()?;
            let rows = context.query(self.query.to_query()?).await?.answer;
            if context.is_dry_run() {
                return counts(&[("rows_unloaded", 0)]);
            }

            // No reader is left with some of the files, or with a mix of old and new ones.
            let mut written = Written::default();
            if let Err(error) = self.write_files(location, &names, rows, &mut written).await {
                let are_old_files_intact = written.paths.is_empty();
                if !are_old_files_intact {
                    for path in old_paths.iter().chain(&written.paths) {
                        location.delete(path).await?;
                    }
                }
                return Err(error);
            }
            for path in old_paths.iter().filter(|path| !written.paths.contains(path)) {
                location.delete(path).await?;
            }
            counts(&[
                ("rows_unloaded", written.rows),
                ("files", written.paths.len() as u64),
                ("output_bytes", written.bytes),
            ])
        })
    }

    fn is_definition(&self) -> bool {
        false
    }
}

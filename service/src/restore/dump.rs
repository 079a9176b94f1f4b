//! A file of SQL for the `mysql` client. It gets its name only once it is whole.

use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use futures::FutureExt;
use futures::future::{LocalBoxFuture, ready};
use snapflight_core::TableName;
use snapflight_core::name::backticked;
use snapflight_engine::read::system_tables::TableDefinition;
use tempfile::NamedTempFile;

use super::inserts::Insert;
use super::target::{SESSION, Target, staging_name};

pub struct Dump {
    writer: BufWriter<Box<dyn Write>>,
    /// It is `None` for stdout.
    unfinished: Option<(NamedTempFile, PathBuf)>,
    database: Option<String>,
}

impl Dump {
    pub fn create(path: PathBuf) -> Result<Self> {
        let mut dump = if path == Path::new("-") {
            Self { writer: BufWriter::new(Box::new(std::io::stdout())), unfinished: None, database: None }
        } else {
            let folder = std::path::absolute(&path)?.with_file_name("");
            let file = NamedTempFile::new_in(folder).with_context(|| format!("cannot write {}", path.display()))?;
            Self { writer: BufWriter::new(Box::new(file.reopen()?)), unfinished: Some((file, path)), database: None }
        };
        writeln!(dump.writer, "SET NAMES utf8mb4;\n{SESSION};")?;
        Ok(dump)
    }

    fn write(&mut self, database: &str, statements: &[&str]) -> Result<()> {
        if self.database.as_deref() != Some(database) {
            let name = backticked(database);
            writeln!(self.writer, "CREATE DATABASE IF NOT EXISTS {name};\nUSE {name};")?;
            self.database = Some(database.to_owned());
        }
        Ok(statements.iter().try_for_each(|statement| writeln!(self.writer, "{statement};"))?)
    }

    /// A table with a history is built in a database of its own, as its older forms may not fit its children's keys.
    fn create_table(&mut self, table: &TableDefinition) -> Result<()> {
        let statements: Vec<&str> = table.statements.iter().map(String::as_str).collect();
        if statements.len() == 1 {
            return self.write(&table.name.database, &statements);
        }
        let staged = TableName::new(staging_name(), &table.name.table);
        self.write(&staged.database, &statements)?;
        let rename = format!("RENAME TABLE {} TO {}", staged.backticked(), table.name.backticked());
        self.write(&table.name.database, &[&rename, &format!("DROP DATABASE {}", staged.database)])
    }

    fn close(&mut self) -> Result<()> {
        self.writer.flush()?;
        let Some((file, path)) = self.unfinished.take() else { return Ok(()) };
        file.persist(&path).with_context(|| format!("cannot write {}", path.display()))?;
        Ok(())
    }
}

impl Target for Dump {
    fn create<'a>(&'a mut self, table: &'a TableDefinition) -> LocalBoxFuture<'a, Result<()>> {
        ready(self.create_table(table)).boxed_local()
    }

    fn insert<'a>(&'a mut self, table: &'a TableName, insert: &'a Insert) -> LocalBoxFuture<'a, Result<()>> {
        ready(self.write(&table.database, &[&insert.statement])).boxed_local()
    }

    fn finish(&mut self) -> LocalBoxFuture<'_, Result<()>> {
        ready(self.close()).boxed_local()
    }

    fn abandon(&mut self) -> LocalBoxFuture<'_, Result<()>> {
        self.unfinished = None;
        ready(Ok(())).boxed_local()
    }
}

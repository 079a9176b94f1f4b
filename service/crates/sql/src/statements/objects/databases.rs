//! CREATE DATABASE and CREATE SCHEMA. Either exists as soon as something is created in it, so they store little.

use arrow::array::RecordBatch;
use snapflight_core::name::same_name;
use snapflight_core::{Error, Result};
use snapflight_engine::managed::DEFAULT_DATABASE;

use super::clauses::CreateClause;
use crate::catalog::schema::{Schema, without_schema};
use crate::statements::change::{Change, Report, status};
use crate::statements::context::StatementContext;
use crate::syntax::options::Options;
use crate::syntax::parser::TokenParser;

pub struct CreateDatabase {
    clause: CreateClause,
    is_schema: bool,
}

impl CreateDatabase {
    pub fn parse_database(parser: &mut TokenParser<'_>, clause: CreateClause) -> Result<Self> {
        Options::parse(parser, &["COMMENT", "DATA_RETENTION_TIME_IN_DAYS"])?;
        Ok(Self { clause, is_schema: false })
    }

    pub fn parse_schema(parser: &mut TokenParser<'_>, clause: CreateClause) -> Result<Self> {
        parser.consume("with managed access");
        Ok(Self { is_schema: true, ..Self::parse_database(parser, clause)? })
    }

    fn create(&self, context: &mut StatementContext<'_>) -> Result<RecordBatch> {
        let tables = context.session()?.tables();
        let name = &self.clause.name;
        let qualified = match (name.parts(), &context.database) {
            ([schema], Some(current)) if self.is_schema => format!("{}.{schema}", without_schema(current)),
            _ => name.to_string(),
        };
        let holds_tables = |wanted: &str| {
            let mut databases = tables.iter().map(|table| &table.name.database);
            databases.any(|database| same_name(database, wanted) || same_name(without_schema(database), wanted))
        };
        if self.clause.replaces() && holds_tables(&qualified) {
            return Err(Error::invalid(format!("{qualified} holds tables, and cannot be replaced; drop them first")));
        }
        // Where a database has the schema's name, `schema.table` goes on meaning its tables.
        let schema = name.last_part();
        let is_name_free = same_name(schema, DEFAULT_DATABASE) || !holds_tables(schema);
        if self.is_schema && qualified.contains('.') && is_name_free {
            context.transaction.put(&qualified.to_lowercase(), &Schema { created: context.now })?;
            return status(format!("created schema {qualified}"));
        }
        status("a database exists as soon as something is created in it")
    }
}

impl Change for CreateDatabase {
    fn apply<'a>(&'a self, context: &'a mut StatementContext<'_>) -> Report<'a> {
        Box::pin(std::future::ready(self.create(context)))
    }
}

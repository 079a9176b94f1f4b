//! CREATE and DROP PROCEDURE.

use arrow::array::RecordBatch;
use datafusion::sql::sqlparser::tokenizer::Token;
use snapflight_core::column_type::ColumnType;
use snapflight_core::{Error, ErrorKind, Result};
use snapflight_engine::managed::Document;

use super::call::possibly_empty_list;
use super::compiler::compile;
use crate::catalog::procedure::{Parameter, Procedure};
use crate::statements::change::{Change, Report, StoredBody, status};
use crate::statements::context::StatementContext;
use crate::statements::objects::clauses::{CreateClause, ExistingName};
use crate::statements::tables::parse_column_type;
use crate::syntax::options::Options;
use crate::syntax::parser::TokenParser;

pub struct CreateProcedure {
    clause: CreateClause,
    parameters: Vec<Parameter>,
    returns: Option<ColumnType>,
    executes_as_caller: bool,
    options: Options,
    body: String,
}

impl CreateProcedure {
    pub fn parse(parser: &mut TokenParser<'_>, clause: CreateClause) -> Result<Self> {
        let parameters = possibly_empty_list(parser, parse_parameter)?;
        parser.consume("copy grants");
        parser.expect("returns")?;
        let returns = parse_return_type(parser)?;
        let mut executes_as_caller = false;
        let mut options = Options::default();
        while !parser.consume("as") {
            if let Some(language) = parser.optional("language", TokenParser::word)? {
                if !language.eq_ignore_ascii_case("sql") {
                    return Err(Error::invalid(format!("a procedure's LANGUAGE is SQL, not {language}")));
                }
            } else if parser.consume("execute as caller") {
                executes_as_caller = true;
            } else if parser.is_at("comment") && *parser.peek(1) == Token::Eq {
                options = Options::parse(parser, &["COMMENT"])?;
            } else if !parser.consume_any(&["execute as owner", "called on null input", "volatile", "immutable"]) {
                return parser.expected("AS");
            }
        }
        let is_quoted = matches!(parser.peek(0), Token::SingleQuotedString(_) | Token::DollarQuotedString(_));
        let body = if is_quoted { parser.string()? } else { parser.rest_of_statement()? };
        compile(&body).map_err(|error| error.within("the procedure's body"))?;
        Ok(Self { clause, parameters, returns, executes_as_caller, options, body })
    }

    fn create(&self, context: &mut StatementContext<'_>) -> Result<RecordBatch> {
        let procedure = Procedure {
            name: self.clause.full_name(context)?,
            parameters: self.parameters.clone(),
            returns: self.returns,
            body: self.body.clone(),
            executes_as_caller: self.executes_as_caller,
            database: context.database.clone(),
            created: context.now,
            comment: self.options.comment()?,
        };
        let exists = context.transaction.get::<Procedure>(&procedure.key())?.is_some();
        if exists && self.clause.keeps_existing(Procedure::KIND)? {
            return self.clause.report_kept();
        }
        context.transaction.put(&procedure.key(), &procedure)?;
        status(format!("created procedure {}", self.clause.name))
    }
}

fn parse_parameter(parser: &mut TokenParser<'_>) -> Result<Parameter> {
    let name = parser.word()?.to_lowercase();
    parser.consume("in");
    let column_type = parse_column_type(parser)?;
    let default = parser.optional("default", |parser| parser.with_text(TokenParser::expression))?;
    Ok(Parameter { name, column_type, default: default.map(|default| default.text) })
}

/// A table's columns are those of the result set that is returned, so they are only read over.
fn parse_return_type(parser: &mut TokenParser<'_>) -> Result<Option<ColumnType>> {
    let returns = if parser.consume("table") {
        possibly_empty_list(parser, parse_parameter)?;
        None
    } else {
        Some(parse_column_type(parser)?)
    };
    parser.consume_any(&["not null", "null"]);
    Ok(returns)
}

impl Change for CreateProcedure {
    fn apply<'a>(&'a self, context: &'a mut StatementContext<'_>) -> Report<'a> {
        Box::pin(std::future::ready(self.create(context)))
    }

    fn stored_body(&self) -> Option<StoredBody<'_>> {
        let parameters = self.parameters.iter().map(|parameter| parameter.name.clone());
        Some(StoredBody::Procedure { text: &self.body, parameters: parameters.collect() })
    }
}

pub struct DropProcedure {
    procedure: ExistingName,
    parameter_count: usize,
}

impl DropProcedure {
    pub fn parse(parser: &mut TokenParser<'_>) -> Result<Self> {
        let procedure = ExistingName::parse(parser)?;
        Ok(Self { procedure, parameter_count: possibly_empty_list(parser, parse_column_type)?.len() })
    }

    fn remove(&self, context: &mut StatementContext<'_>) -> Result<RecordBatch> {
        let name = &self.procedure.name;
        let count = self.parameter_count;
        let lookup = Procedure::named(&context.session()?, name).and_then(|procedures| {
            let found = procedures.into_iter().find(|procedure| procedure.parameters.len() == count);
            found.ok_or_else(|| ErrorKind::NotFound.error(format!("no procedure {name} has {count} parameters")))
        });
        let Some(procedure) = self.procedure.allow_missing(lookup)? else { return self.procedure.report_missing() };
        context.transaction.remove::<Procedure>(&procedure.key());
        status(format!("dropped procedure {name}"))
    }
}

impl Change for DropProcedure {
    fn apply<'a>(&'a self, context: &'a mut StatementContext<'_>) -> Report<'a> {
        Box::pin(std::future::ready(self.remove(context)))
    }
}

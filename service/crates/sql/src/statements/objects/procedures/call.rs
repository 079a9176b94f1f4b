//! CALL, and which procedure it means.

use datafusion::sql::sqlparser::tokenizer::Token;
use snapflight_core::{Error, Result};
use snapflight_engine::read::Session;

use crate::catalog::procedure::Procedure;
use crate::syntax::name::Name;
use crate::syntax::parser::TokenParser;
use crate::syntax::snippet::Snippet;

struct Argument {
    /// The name before `=>`, in lower case.
    name: Option<String>,
    value: Snippet,
}

pub struct Call {
    name: Name,
    arguments: Vec<Argument>,
}

/// A procedure, with an expression for each of its parameters.
pub struct BoundCall {
    pub procedure: Procedure,
    pub arguments: Vec<Snippet>,
}

impl Call {
    /// Reads what follows CALL.
    pub fn parse(parser: &mut TokenParser<'_>) -> Result<Self> {
        let name = parser.name()?;
        let arguments = possibly_empty_list(parser, |parser| {
            let name = if *parser.peek(1) == Token::RArrow { Some(parser.word()?.to_lowercase()) } else { None };
            parser.consume_token(&Token::RArrow);
            Ok(Argument { name, value: parser.expression()? })
        })?;
        Ok(Self { name, arguments })
    }

    /// Finds the procedure with the fewest parameters that takes the call's arguments.
    pub fn bind(&self, session: &Session) -> Result<BoundCall> {
        let mut procedures = Procedure::named(session, &self.name)?;
        procedures.sort_by_key(|procedure| procedure.parameters.len());
        let mut signatures = Vec::new();
        for procedure in procedures {
            if let Some(arguments) = self.arguments_for(&procedure)? {
                return Ok(BoundCall { procedure, arguments });
            }
            let names: Vec<&str> = procedure.parameters.iter().map(|parameter| parameter.name.as_str()).collect();
            signatures.push(format!("({})", names.join(", ")));
        }
        Err(Error::invalid(format!("procedure {} takes {}", self.name, signatures.join(" or "))))
    }

    /// It is `None` if a parameter would have no value, or an argument no parameter.
    fn arguments_for(&self, procedure: &Procedure) -> Result<Option<Vec<Snippet>>> {
        let mut values = Vec::new();
        let mut used = 0;
        for (position, parameter) in procedure.parameters.iter().enumerate() {
            let by_position = self.arguments.get(position).filter(|argument| argument.name.is_none());
            let by_name = self.arguments.iter().find(|argument| argument.name.as_ref() == Some(&parameter.name));
            match (by_position.or(by_name), &parameter.default) {
                (Some(argument), _) => {
                    used += 1;
                    values.push(argument.value.clone());
                }
                (None, Some(default)) => values.push(Snippet::stored(default)?),
                (None, None) => return Ok(None),
            }
        }
        Ok((used == self.arguments.len()).then_some(values))
    }
}

/// Any number of items in parentheses, with commas between them.
pub fn possibly_empty_list<'a, T>(
    parser: &mut TokenParser<'a>,
    item: impl FnMut(&mut TokenParser<'a>) -> Result<T>,
) -> Result<Vec<T>> {
    if *parser.peek(1) != Token::RParen {
        return parser.list(item);
    }
    parser.expect_token(&Token::LParen)?;
    parser.expect_token(&Token::RParen)?;
    Ok(Vec::new())
}

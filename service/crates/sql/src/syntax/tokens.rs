//! Turns SQL into tokens, and refuses SQL that is too large to parse safely.

use std::fmt::Display;
use std::str::Chars;

use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Location, Token, TokenWithSpan, Tokenizer};
use snapflight_core::{Error, ErrorKind, Result};

use super::dialect::SnapflightDialect;
use super::mysql_phrases::respell;
use super::snowflake_escapes::unescape;

/// The words that start the statements which sqlparser reads whole.
const QUERY_KEYWORDS: &[&str] = &["select", "with", "values", "from", "explain", "describe", "desc", "show"];
/// Chains of operators parse to trees as deep as they are long, which are walked by recursion.
const MAX_OPERATORS: usize = 2000;
/// A syntax tree takes many times the memory of its text.
const MAX_SCRIPT_BYTES: usize = 8 << 20;

pub fn syntax_error(error: impl Display) -> Error {
    Error::invalid(format!("the SQL cannot be read: {}", error.to_string().trim_start_matches("sql parser error: ")))
}

/// Whether a token is the `wanted` word, in any letter case and without quotes.
pub fn is_word(token: &Token, wanted: &str) -> bool {
    matches!(token, Token::Word(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(wanted))
}

/// The tokens of a script without blanks and comments, with each `?` numbered as `$1`, `$2` and so on.
pub fn tokenize(sql: &str) -> Result<Vec<TokenWithSpan>> {
    if sql.len() > MAX_SCRIPT_BYTES {
        return Err(
            ErrorKind::TooLarge.error("SQL may be 8 MiB long; use a lookup for many keys, or COPY INTO for many rows")
        );
    }
    let mut tokens = Tokenizer::new(&SnapflightDialect, sql).tokenize_with_location().map_err(syntax_error)?;
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    let mut tokens = respell(tokens);
    let mut offsets = ByteOffsets::new(sql);
    let has_escapes = sql.contains('\\');
    for statement in tokens.split_mut(|token| token.token == Token::SemiColon) {
        check_operator_count(statement)?;
        if has_escapes && !statement.first().is_some_and(|first| starts_query(&first.token)) {
            read_snowflake_escapes(statement, sql, &mut offsets);
        }
        if loads_files(statement) {
            quote_file_columns(statement);
        }
    }
    number_parameters(&mut tokens);
    Ok(tokens)
}

/// Whether a token is the first of a statement that only reads.
pub fn starts_query(token: &Token) -> bool {
    *token == Token::LParen || QUERY_KEYWORDS.iter().any(|word| is_word(token, word))
}

/// A statement that is no query has Snowflake's meaning, and so have the escapes in its strings.
fn read_snowflake_escapes(statement: &mut [TokenWithSpan], sql: &str, offsets: &mut ByteOffsets<'_>) {
    for token in statement {
        if let Token::SingleQuotedString(value) = &mut token.token
            && let Some(quoted) = sql.get(offsets.of(token.span.start)..offsets.of(token.span.end))
            && let Some(raw) = quoted.strip_prefix('\'').and_then(|rest| rest.strip_suffix('\''))
            && let Some(unescaped) = unescape(raw)
        {
            *value = unescaped;
        }
    }
}

fn check_operator_count(statement: &[TokenWithSpan]) -> Result<()> {
    let operators = statement.windows(2).filter(|pair| is_operator(&pair[0].token, &pair[1].token)).count();
    if operators > MAX_OPERATORS {
        return Err(ErrorKind::TooLarge
            .error(format!("a query may have {MAX_OPERATORS} operators and keywords; use IN, or split it")));
    }
    Ok(())
}

/// Whether `token` may make the syntax tree deeper. The items of a list do not, even if they have a sign.
fn is_operator(previous: &Token, token: &Token) -> bool {
    match token {
        Token::Word(word) => {
            !matches!(word.keyword, Keyword::NoKeyword | Keyword::NULL | Keyword::TRUE | Keyword::FALSE)
        }
        Token::Minus => !matches!(previous, Token::Comma | Token::LParen),
        Token::Comma | Token::Period | Token::LParen | Token::RParen => false,
        Token::Number(..) | Token::SingleQuotedString(_) | Token::HexStringLiteral(_) => false,
        Token::Placeholder(_) => false,
        _ => true,
    }
}

/// Whether a statement holds a COPY INTO a table, as opposed to a stage.
fn loads_files(statement: &[TokenWithSpan]) -> bool {
    statement.windows(3).any(|tokens| {
        is_word(&tokens[0].token, "copy")
            && is_word(&tokens[1].token, "into")
            && matches!(tokens[2].token, Token::Word(_))
    })
}

/// Turns `$1` into a name. Where files are loaded, it is their first column and not a parameter.
fn quote_file_columns(statement: &mut [TokenWithSpan]) {
    for token in statement {
        if let Token::Placeholder(placeholder) = &token.token
            && placeholder != "?"
        {
            token.token = Token::make_word(placeholder, Some('`'));
        }
    }
}

fn number_parameters(tokens: &mut [TokenWithSpan]) {
    let mut count = 0;
    for token in tokens {
        if let Token::Placeholder(placeholder) = &mut token.token
            && placeholder == "?"
        {
            count += 1;
            *placeholder = format!("${count}");
        }
    }
}

/// Turns the tokenizer's lines and columns into byte offsets. Locations must be asked for in ascending order.
pub struct ByteOffsets<'a> {
    text_len: usize,
    rest: Chars<'a>,
    /// The location of the first character of `rest`.
    reached: Location,
}

impl<'a> ByteOffsets<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text_len: text.len(), rest: text.chars(), reached: Location::new(1, 1) }
    }

    pub fn of(&mut self, location: Location) -> usize {
        while self.reached < location
            && let Some(passed) = self.rest.next()
        {
            if passed == '\n' {
                self.reached = Location::new(self.reached.line + 1, 1);
            } else {
                self.reached.column += 1;
            }
        }
        self.text_len - self.rest.as_str().len()
    }
}

//! A cursor over the tokens of a MySQL statement. It knows names, keywords and signs, and no statement's grammar.

use std::any::TypeId;
use std::collections::VecDeque;

use snapflight_core::TableName;
use sqlparser::dialect::{Dialect, MySqlDialect};
use sqlparser::tokenizer::{Token as SqlToken, TokenWithSpan, Tokenizer, TokenizerError};

#[derive(Clone, Debug, PartialEq, Eq)]
enum Token {
    /// A keyword, a number, or a name without quotes.
    Word(String),
    /// A name or a string, with its quotes removed. It is never taken for a keyword or a sign.
    Quoted(String),
    Sign(String),
}

impl Token {
    /// Whether the token is this keyword, in any letter case, or this sign.
    fn is(&self, expected: &str) -> bool {
        match self {
            Self::Word(text) | Self::Sign(text) => text.eq_ignore_ascii_case(expected),
            Self::Quoted(_) => false,
        }
    }
}

/// The tokens of a statement that have not been taken yet. Comments are left out, `/*! */` comments included.
#[derive(Debug, Default)]
pub struct TokenCursor {
    tokens: VecDeque<Token>,
}

impl TokenCursor {
    /// Any text gives a cursor. A quote or a comment that is never closed runs to the end of the text.
    pub fn new(text: &str) -> Self {
        let mut tokens = VecDeque::new();
        let mut touches_previous = false;
        for sql_token in tokenize_leniently(text) {
            let token = simplify(sql_token.token);
            let is_token = token.is_some();
            match (tokens.back_mut(), token) {
                // The tokenizer divides a name that starts as a number does, such as `3rd` or `2events`.
                (Some(Token::Word(start)), Some(Token::Word(rest))) if touches_previous => start.push_str(&rest),
                (_, token) => tokens.extend(token),
            }
            touches_previous = is_token;
        }
        Self { tokens }
    }

    pub fn is_at_end(&self) -> bool {
        self.tokens.is_empty()
    }

    /// Takes the next token if it is this keyword, in any letter case, or this sign. Returns whether it was.
    pub fn take(&mut self, expected: &str) -> bool {
        self.tokens.pop_front_if(|token| token.is(expected)).is_some()
    }

    /// Takes the next token if it is one of these keywords or signs. Returns whether it was.
    pub fn take_any(&mut self, expected: &[&str]) -> bool {
        expected.iter().any(|expected| self.take(expected))
    }

    /// Takes the next token, whatever it is, and returns its text without quotes.
    pub fn take_text(&mut self) -> Option<String> {
        let (Token::Word(text) | Token::Quoted(text) | Token::Sign(text)) = self.tokens.pop_front()?;
        Some(text)
    }

    /// Takes `table` or `database.table`.
    pub fn take_table_name(&mut self, default_database: &str) -> Option<TableName> {
        let first = self.take_text()?;
        if self.take(".") {
            return Some(TableName::new(first, self.take_text()?));
        }
        Some(TableName::new(default_database, first))
    }

    pub fn skip(&mut self) {
        self.tokens.pop_front();
    }

    /// Divides the remaining tokens at the commas outside parentheses.
    pub fn split_at_commas(self) -> Vec<Self> {
        let mut parts = Vec::new();
        let mut part = Self::default();
        let mut open_parentheses = 0_i64;
        for token in self.tokens {
            if token.is(",") && open_parentheses == 0 {
                parts.push(std::mem::take(&mut part));
                continue;
            }
            if token.is("(") {
                open_parentheses += 1;
            } else if token.is(")") {
                open_parentheses -= 1;
            }
            part.tokens.push_back(token);
        }
        parts.push(part);
        parts
    }
}

/// The tokens of `text`, with a quote closed that it leaves open. After any other error, they are those before it.
fn tokenize_leniently(text: &str) -> Vec<TokenWithSpan> {
    let mut tokens = Vec::new();
    if tokenize_into(text, &mut tokens).is_ok() {
        return tokens;
    }
    for quote in ['`', '"', '\''] {
        let mut with_quote_closed = Vec::new();
        if tokenize_into(&format!("{text}{quote}"), &mut with_quote_closed).is_ok() {
            return with_quote_closed;
        }
    }
    tokens
}

/// Appends the tokens of `text`, up to the first error. White space and comments come out as empty words.
fn tokenize_into(text: &str, tokens: &mut Vec<TokenWithSpan>) -> Result<(), TokenizerError> {
    // Unless a word comes just before it, the tokenizer takes the period in `db ._t` for a decimal point, and fails.
    Tokenizer::new(&BinlogDialect, text).tokenize_with_location_into_buf_with_mapper(tokens, |mut token| {
        if let SqlToken::Whitespace(_) = token.token {
            token.token = SqlToken::make_word("", None);
        }
        token
    })
}

/// Returns `None` for white space and comments.
fn simplify(token: SqlToken) -> Option<Token> {
    Some(match token {
        SqlToken::Word(word) if word.quote_style.is_some() => Token::Quoted(word.value),
        SqlToken::Word(word) if word.value.is_empty() => return None,
        SqlToken::Word(word) => Token::Word(word.value),
        SqlToken::Number(..) => Token::Word(token.to_string()),
        SqlToken::HexStringLiteral(digits) => Token::Word(format!("0x{digits}")),
        SqlToken::SingleQuotedString(text)
        | SqlToken::NationalStringLiteral(text)
        | SqlToken::SingleQuotedByteStringLiteral(text)
        | SqlToken::DoubleQuotedByteStringLiteral(text) => Token::Quoted(text),
        sign => Token::Sign(sign.to_string()),
    })
}

/// The lexical rules of [`MySqlDialect`], with two exceptions.
///
/// - Double quotes enclose a name, in which a backslash is no escape. Debezium quotes its table ids so, and so does a
///   session with `ANSI_QUOTES`.
/// - A `/*! */` comment stays a comment. Whether the server ran its content depends on the server's version.
#[derive(Debug)]
struct BinlogDialect;

const MYSQL: MySqlDialect = MySqlDialect {};

impl Dialect for BinlogDialect {
    /// The tokenizer reads `#` comments and `b'01'` literals only for a dialect that says that it is MySQL's.
    fn dialect(&self) -> TypeId {
        MYSQL.dialect()
    }

    fn is_delimited_identifier_start(&self, character: char) -> bool {
        character == '"' || MYSQL.is_delimited_identifier_start(character)
    }

    fn supports_multiline_comment_hints(&self) -> bool {
        false
    }

    fn is_identifier_start(&self, character: char) -> bool {
        MYSQL.is_identifier_start(character)
    }

    fn is_identifier_part(&self, character: char) -> bool {
        MYSQL.is_identifier_part(character)
    }

    fn supports_numeric_prefix(&self) -> bool {
        MYSQL.supports_numeric_prefix()
    }

    fn supports_string_literal_backslash_escape(&self) -> bool {
        MYSQL.supports_string_literal_backslash_escape()
    }

    fn requires_single_line_comment_whitespace(&self) -> bool {
        MYSQL.requires_single_line_comment_whitespace()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn texts(mut cursor: TokenCursor) -> Vec<String> {
        std::iter::from_fn(|| cursor.take_text()).collect()
    }

    #[track_caller]
    fn check(text: &str, expected: &[&str]) {
        assert_eq!(texts(TokenCursor::new(text)), expected, "{text}");
    }

    #[test]
    fn quotes_are_removed() {
        check("`a``b` `c\\` `d, e`", &["a`b", "c\\", "d, e"]);
        check(r#""a""b" "c\" "d\n""#, &["a\"b", "c\\", "d\\n"]);
        check(r"'a''b' 'c\'d' 'e\\' ''", &["a'b", "c'd", "e\\", ""]);
    }

    #[test]
    fn quoted_text_is_no_keyword_and_no_sign() {
        for text in ["`drop`", "\"drop\"", "'drop'", "N'drop'", "`,`"] {
            assert!(!TokenCursor::new(text).take_any(&["drop", ","]), "{text}");
        }
        assert!(TokenCursor::new("DrOp").take("drop"));
    }

    #[test]
    fn comments_are_left_out() {
        check("/* it's */ a/**/b -- c`\n d # e\"\n f", &["a", "b", "d", "f"]);
        check("a /* b /* c */ d", &["a", "d"]);
        check("a --b", &["a", "-", "-", "b"]);
        check("'/* a */' `# b` \"-- c\"", &["/* a */", "# b", "-- c"]);
    }

    #[test]
    fn versioned_comments_are_left_out() {
        check("DROP /*!40005 TEMPORARY */ TABLE /*! it's */ t /*+ hint */", &["DROP", "TABLE", "t"]);
        check("`a/*!b*/`", &["a/*!b*/"]);
    }

    #[test]
    fn text_that_does_not_tokenize_gives_what_it_can() {
        check("a `b c", &["a", "b c"]);
        check("a \"b c", &["a", "b c"]);
        check(r"a 'C:\'", &["a", "C:'"]);
        check("a /* b", &["a"]);
        check("a (._b", &["a", "("]);
        check("", &[]);
    }

    #[test]
    fn a_name_needs_no_quotes_wherever_mysql_needs_none() {
        for name in ["_t", "$t", "t$1", "2024_t", "3rd", "2events", "1e5x", "0xyz", "12L", "b", "x1", "n", "承認"] {
            check(name, &[name]);
            for database in ["db.", "`db`.", "\"db\".", "db .", "db . ", "db/**/."] {
                let table = TokenCursor::new(&format!("{database}{name} x")).take_table_name("other");
                assert_eq!(table, Some(TableName::new("db", name)), "{database}{name}");
            }
        }
    }

    #[test]
    fn only_commas_outside_parentheses_and_quotes_divide() {
        let parts = TokenCursor::new("a (b, c), ',' `(`, d").split_at_commas();
        let parts: Vec<_> = parts.into_iter().map(|part| texts(part).join(" ")).collect();
        assert_eq!(parts, ["a ( b , c )", ", (", "d"]);
    }
}

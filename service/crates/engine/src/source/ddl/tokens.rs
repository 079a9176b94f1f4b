//! A cursor over the tokens of a MySQL statement. It knows names, keywords and signs, and no statement's grammar.

use std::any::TypeId;
use std::collections::VecDeque;

use snapflight_core::TableName;
use sqlparser::dialect::{Dialect, MySqlDialect};
use sqlparser::tokenizer::{Token as SqlToken, Tokenizer, TokenizerError, Whitespace};

/// Stands for a comment that only MariaDB executes. No statement is understood with it.
const MARIADB_COMMENT: &str = "/*M!";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Token {
    /// A keyword, a number, or a name without quotes.
    Word(String),
    /// A name in backticks. Like the next two, it has its quotes removed and is never taken for a keyword or a sign.
    Name(String),
    /// A name or a string, by the session's `ANSI_QUOTES`. Its backslashes are as they were written.
    DoubleQuoted(String),
    String(String),
    /// The digits of `b'01'`.
    Bits(String),
    Sign(String),
}

impl Token {
    /// Whether the token is this keyword, in any letter case, or this sign.
    fn is(&self, expected: &str) -> bool {
        matches!(self, Self::Word(text) | Self::Sign(text) if text.eq_ignore_ascii_case(expected))
    }

    fn into_text(self) -> String {
        let (Self::Word(text)
        | Self::Name(text)
        | Self::DoubleQuoted(text)
        | Self::String(text)
        | Self::Bits(text)
        | Self::Sign(text)) = self;
        text
    }
}

/// The tokens of a statement that have not been taken yet. Comments are left out.
///
/// The content of a `/*! */` comment counts: where MySQL does not execute one, it logs it as a plain comment.
#[derive(Clone, Debug, Default)]
pub struct TokenCursor {
    tokens: VecDeque<Token>,
}

impl TokenCursor {
    /// Any text gives a cursor. A quote or a comment that is never closed runs to the end of the text.
    pub fn new(text: &str) -> Self {
        let mut tokens = VecDeque::new();
        let mut touches_previous = false;
        for sql_token in tokenize_leniently(text) {
            let token = simplify(sql_token);
            let is_token = token.is_some();
            match (tokens.back_mut(), token) {
                // The tokenizer divides a name that starts as a number does, such as `3rd` or `2events`.
                (Some(Token::Word(start)), Some(Token::Word(rest))) if touches_previous => start.push_str(&rest),
                // Debezium cuts off the opening of a `/*! */` comment with which a statement starts.
                (Some(star), Some(slash)) if touches_previous && star.is("*") && slash.is("/") => {
                    tokens.pop_back();
                    touches_previous = false;
                    continue;
                }
                (_, token) => tokens.extend(token),
            }
            touches_previous = is_token;
        }
        Self { tokens }
    }

    pub fn is_at_end(&self) -> bool {
        self.tokens.is_empty()
    }

    pub fn peek(&self) -> Option<&Token> {
        self.tokens.front()
    }

    /// Whether the next tokens are these keywords or signs, which are separated by spaces.
    pub fn is_at(&self, phrase: &str) -> bool {
        let mut tokens = self.tokens.iter();
        phrase.split(' ').all(|expected| tokens.next().is_some_and(|token| token.is(expected)))
    }

    pub fn is_at_any(&self, phrases: &[&str]) -> bool {
        phrases.iter().any(|phrase| self.is_at(phrase))
    }

    /// Takes the next tokens if they are this phrase, in any letter case. Returns whether they were.
    pub fn take(&mut self, phrase: &str) -> bool {
        let is_next = self.is_at(phrase);
        if is_next {
            self.tokens.drain(..phrase.split(' ').count());
        }
        is_next
    }

    /// Takes the first of these phrases that is next. Returns whether one was.
    pub fn take_any(&mut self, phrases: &[&str]) -> bool {
        phrases.iter().any(|phrase| self.take(phrase))
    }

    /// Takes a phrase that has to be next.
    pub fn require(&mut self, phrase: &str) -> Option<()> {
        self.take(phrase).then_some(())
    }

    pub fn take_token(&mut self) -> Option<Token> {
        self.tokens.pop_front()
    }

    /// Takes the next token, whatever it is, and returns its text without quotes.
    pub fn take_text(&mut self) -> Option<String> {
        self.take_token().map(Token::into_text)
    }

    /// Takes the next token unless it is a sign, and returns its text without quotes.
    pub fn take_name(&mut self) -> Option<String> {
        self.tokens.pop_front_if(|token| !matches!(token, Token::Sign(_))).map(Token::into_text)
    }

    /// Takes the next token if it has no quotes and is no sign, and returns it in lower case.
    pub fn take_keyword(&mut self) -> Option<String> {
        Some(self.tokens.pop_front_if(|token| matches!(token, Token::Word(_)))?.into_text().to_ascii_lowercase())
    }

    /// Takes `table` or `database.table`.
    pub fn take_table_name(&mut self, default_database: &str) -> Option<TableName> {
        let first = self.take_name()?;
        if self.take(".") {
            return Some(TableName::new(first, self.take_name()?));
        }
        Some(TableName::new(default_database, first))
    }

    /// Takes a pair of parentheses if one is next, and returns what is between them.
    pub fn take_group(&mut self) -> Option<Self> {
        self.require("(")?;
        let mut group = Self::default();
        let mut open_parentheses = 1;
        loop {
            let token = self.take_token()?;
            open_parentheses += i32::from(token.is("(")) - i32::from(token.is(")"));
            if open_parentheses == 0 {
                return Some(group);
            }
            group.tokens.push_back(token);
        }
    }

    /// Skips one token, or a pair of parentheses with all that is between them.
    pub fn skip(&mut self) {
        if self.take_group().is_none() {
            self.tokens.pop_front();
        }
    }

    /// Skips to the first of these phrases that stands outside parentheses, or else to the end.
    pub fn skip_to(&mut self, phrases: &[&str]) {
        while !self.is_at_end() && !self.is_at_any(phrases) {
            self.skip();
        }
    }

    /// The remaining tokens up to where this phrase stands outside parentheses, or else all of them.
    pub fn before(mut self, phrase: &str) -> Self {
        let mut rest = self.clone();
        rest.skip_to(&[phrase]);
        self.tokens.truncate(self.tokens.len() - rest.tokens.len());
        self
    }

    /// Divides the remaining tokens wherever this sign stands outside parentheses.
    pub fn split_at(self, sign: &str) -> Vec<Self> {
        let mut parts = Vec::new();
        let mut part = Self::default();
        let mut open_parentheses = 0_i64;
        for token in self.tokens {
            if token.is(sign) && open_parentheses == 0 {
                parts.push(std::mem::take(&mut part));
                continue;
            }
            open_parentheses += i64::from(token.is("(")) - i64::from(token.is(")"));
            part.tokens.push_back(token);
        }
        parts.push(part);
        parts
    }
}

/// The tokens of `text`, with a quote or a comment closed that it leaves open. After any other error, they are those
/// before it and a sign that no statement has.
fn tokenize_leniently(text: &str) -> Vec<SqlToken> {
    let mut tokens = Vec::new();
    for ending in ["", " */", "`", "\"", "'"] {
        tokens.clear();
        if tokenize_into(&format!("{text}{ending}"), &mut tokens).is_ok() {
            return tokens;
        }
    }
    tokens.push(SqlToken::Char('?'));
    tokens
}

/// Appends the tokens of `text`, up to the first error. White space and comments come out as empty words.
fn tokenize_into(text: &str, tokens: &mut Vec<SqlToken>) -> Result<(), TokenizerError> {
    let space = || SqlToken::make_word("", None);
    let mut tokenizer = Tokenizer::new(&BinlogDialect, text);
    tokenizer.tokenize_with_location_into_buf_with_mapper(&mut Vec::new(), |mut token| {
        let SqlToken::Whitespace(whitespace) = &token.token else {
            tokens.push(token.token.clone());
            return token;
        };
        tokens.push(space());
        if let Whitespace::MultiLineComment(comment) = whitespace {
            tokens.extend(executed_tokens(comment));
            tokens.push(space());
        }
        // Unless a word comes just before it, the tokenizer takes the period in `db ._t` for a decimal point, and fails.
        token.token = space();
        token
    })
}

/// The tokens of a comment that the server executes. A plain comment has none.
fn executed_tokens(comment: &str) -> Vec<SqlToken> {
    if comment.starts_with("M!") {
        return vec![SqlToken::CustomBinaryOperator(MARIADB_COMMENT.to_owned())];
    }
    let Some(versioned) = comment.strip_prefix('!') else { return Vec::new() };
    let content = versioned.trim_start_matches(|character: char| character.is_ascii_digit());
    // A comment within it is not read, which also bounds the recursion.
    if content.contains("/*") {
        return vec![SqlToken::Char('?')];
    }
    tokenize_leniently(content)
}

/// Returns `None` for white space and comments.
fn simplify(token: SqlToken) -> Option<Token> {
    Some(match token {
        SqlToken::Word(word) if word.quote_style == Some('"') => Token::DoubleQuoted(word.value),
        SqlToken::Word(word) if word.quote_style.is_some() => Token::Name(word.value),
        SqlToken::Word(word) if word.value.is_empty() => return None,
        SqlToken::Word(word) => Token::Word(word.value),
        SqlToken::Number(..) => Token::Word(token.to_string()),
        SqlToken::HexStringLiteral(digits) => Token::Word(format!("0x{digits}")),
        SqlToken::SingleQuotedString(text) | SqlToken::NationalStringLiteral(text) => Token::String(text),
        SqlToken::SingleQuotedByteStringLiteral(digits) => Token::Bits(digits),
        SqlToken::DoubleQuotedByteStringLiteral(text) => Token::DoubleQuoted(text),
        sign => Token::Sign(sign.to_string()),
    })
}

/// The lexical rules of [`MySqlDialect`], with two exceptions.
///
/// - Double quotes enclose a name, in which a backslash is no escape. Debezium quotes its table ids so, and so does a
///   session with `ANSI_QUOTES`.
/// - A `/*! */` comment is one token, so that [`executed_tokens`] can read it as leniently as a statement.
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

    fn ignores_wildcard_escapes(&self) -> bool {
        MYSQL.ignores_wildcard_escapes()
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
    fn versioned_comments_count_even_where_debezium_cut_them() {
        check("DROP /*!40005 TEMPORARY*/TABLE t /*+ hint */", &["DROP", "TEMPORARY", "TABLE", "t"]);
        check("a */ /*!50100 b", &["a", "b"]);
        check("`a/*!b*/`", &["a/*!b*/"]);
    }

    #[test]
    fn text_that_does_not_tokenize_gives_what_it_can() {
        check("a `b c", &["a", "b c"]);
        check("a \"b c", &["a", "b c"]);
        check(r"a 'C:\'", &["a", "C:'"]);
        check("a /* b", &["a"]);
        check("a (._b", &["a", "(", "?"]);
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
        let parts = TokenCursor::new("a (b, c), ',' `(`, d").split_at(",");
        let parts: Vec<_> = parts.into_iter().map(|part| texts(part).join(" ")).collect();
        assert_eq!(parts, ["a ( b , c )", ", (", "d"]);
    }
}

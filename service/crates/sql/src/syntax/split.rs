//! Splits a script into statements without parsing them, for a shell that sends them one by one.

use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};

use super::dialect::SnapflightDialect;
use super::tokens::{ByteOffsets, is_word};

/// The kind of object is among this many first words of a statement, as in CREATE OR REPLACE SECURE PROCEDURE.
const WORDS_UP_TO_KIND: usize = 5;
/// After END, these words say that it ends a branch or a loop, and not a block.
const OTHER_ENDS: &[&str] = &["if", "case", "for", "while", "loop", "repeat"];
/// Within a block, a statement may start after each of these.
const WORDS_BEFORE_STATEMENT: &[&str] = &["then", "else", "do", "loop", "repeat"];

/// A statement from its first token on, with the line of that token in the script.
pub struct NumberedStatement<'a> {
    pub line: u64,
    pub text: &'a str,
}

/// Whether two tokens start with the BEGIN of a block, and not of a transaction.
pub fn opens_block(first: &Token, second: &Token) -> bool {
    let is_transaction = ["transaction", "work", "name"].iter().any(|word| is_word(second, word));
    is_word(first, "begin") && matches!(second, Token::Word(_)) && !is_transaction
}

/// The statements of a script that end in a semicolon, and what follows the last of them unless that is blank.
/// A block from BEGIN to END is one statement, or part of one.
pub fn split_statements(script: &str) -> (Vec<&str>, Option<&str>) {
    let mut tokens = Vec::new();
    let is_tokenized = Tokenizer::new(&SnapflightDialect, script).tokenize_with_location_into_buf(&mut tokens).is_ok();
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));

    let mut offsets = ByteOffsets::new(script);
    let mut statements = Vec::new();
    let mut rest = &tokens[..];
    let mut start = 0;
    while let Some(semicolon) = end_of_statement(rest.iter().map(|token| &token.token)) {
        let end = offsets.of(rest[semicolon].span.start);
        if semicolon > 0 {
            statements.push(&script[start..end]);
        }
        start = end + 1;
        rest = &rest[semicolon + 1..];
    }
    let is_unfinished = !rest.is_empty() || !is_tokenized;
    (statements, is_unfinished.then(|| &script[start..]))
}

/// All statements of a script, the last of which may lack its semicolon.
pub fn numbered_statements(script: &str) -> Vec<NumberedStatement<'_>> {
    let (finished, rest) = split_statements(script);
    let mut statements = Vec::new();
    let mut line = 1;
    let mut counted_bytes = 0;
    for text in finished.into_iter().chain(rest) {
        let text = without_leading_comments(text);
        let start = text.as_ptr().addr() - script.as_ptr().addr();
        line += script[counted_bytes..start].matches('\n').count() as u64;
        counted_bytes = start;
        statements.push(NumberedStatement { line, text });
    }
    statements
}

fn without_leading_comments(text: &str) -> &str {
    let mut tokens = Vec::new();
    // The tokens up to an error are enough.
    Tokenizer::new(&SnapflightDialect, text).tokenize_with_location_into_buf(&mut tokens).ok();
    let blanks = tokens.iter().take_while(|token| matches!(token.token, Token::Whitespace(_)));
    &text[blanks.last().map_or(0, |last| ByteOffsets::new(text).of(last.span.end))..]
}

/// The index of the first semicolon that lies outside all blocks and their declarations.
pub fn end_of_statement<'a>(tokens: impl Iterator<Item = &'a Token>) -> Option<usize> {
    let mut tokens = tokens.enumerate().peekable();
    let mut depth = 0_usize;
    let mut is_declaring = false;
    let mut has_body = false;
    let mut starts_statement = true;
    let mut follows_semicolon = false;
    while let Some((index, token)) = tokens.next() {
        let next = tokens.peek().map_or(&Token::EOF, |(_, next)| *next);
        let opens = starts_statement && opens_block(token, next);
        if opens {
            depth += 1;
            is_declaring = false;
        } else if starts_statement && is_word(token, "declare") {
            is_declaring = true;
        } else if follows_semicolon && is_word(token, "end") && !OTHER_ENDS.iter().any(|word| is_word(next, word)) {
            depth = depth.saturating_sub(1);
        }
        follows_semicolon = *token == Token::SemiColon;
        if follows_semicolon && depth == 0 && !is_declaring {
            return Some(index);
        }
        let names_kind = index < WORDS_UP_TO_KIND || depth > 0;
        has_body |= names_kind && (is_word(token, "task") || is_word(token, "procedure"));
        has_body &= !follows_semicolon;
        starts_statement = opens
            || follows_semicolon
            || (has_body && is_word(token, "as"))
            || (depth > 0 && WORDS_BEFORE_STATEMENT.iter().any(|word| is_word(token, word)));
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_is_not_split_and_a_transaction_is() {
        let task = " create task t as begin select case when 1 then 'é;' end; begin; commit; end";
        let script = format!("begin;{task};;\nselect 1 as begin from t; begin select 2;");
        let expected = vec!["begin", task, "\nselect 1 as begin from t"];
        assert_eq!(split_statements(&script), (expected, Some(" begin select 2;")));
    }

    #[test]
    fn a_block_keeps_its_declarations_and_branches_and_each_statement_its_line() {
        let block = "declare n int;\nbegin if (n) then begin null; end; end if; end";
        let script = format!("-- A comment; with a semicolon.\n{block};;\n\n/* and */ select 'open");
        let found: Vec<_> = numbered_statements(&script).iter().map(|it| (it.line, it.text)).collect();
        assert_eq!(found, [(2, block), (5, "select 'open")]);
    }
}

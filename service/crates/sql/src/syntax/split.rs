//! Splits a script into statements without parsing them, for a shell that sends them one by one.

use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};

use super::dialect::SnapflightDialect;
use super::tokens::{ByteOffsets, is_word};

/// The word TASK is among this many first words of a statement on a task, as in CREATE OR REPLACE TASK.
const WORDS_UP_TO_TASK: usize = 4;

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
    while let Some(semicolon) = end_of_statement(rest) {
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

/// The index of the first semicolon that lies outside all blocks.
fn end_of_statement(tokens: &[TokenWithSpan]) -> Option<usize> {
    let mut depth = 0_usize;
    let mut may_open_block = true;
    for (index, TokenWithSpan { token, .. }) in tokens.iter().enumerate() {
        let opens = may_open_block && tokens.get(index + 1).is_some_and(|next| opens_block(token, &next.token));
        let closes = index > 0 && tokens[index - 1].token == Token::SemiColon && is_word(token, "end");
        if opens {
            depth += 1;
        } else if closes {
            depth = depth.saturating_sub(1);
        }
        if *token == Token::SemiColon && depth == 0 {
            return Some(index);
        }
        let precedes_task_body = is_word(token, "as") && is_about_task(&tokens[..index]);
        may_open_block = opens || *token == Token::SemiColon || precedes_task_body;
    }
    None
}

fn is_about_task(statement: &[TokenWithSpan]) -> bool {
    statement.iter().take(WORDS_UP_TO_TASK).any(|token| is_word(&token.token, "task"))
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
}

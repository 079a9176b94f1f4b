//! Respells the phrases of MySQL that sqlparser cannot read, as others that mean the same here.

use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

pub fn respell(tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    let mut respelled: Vec<TokenWithSpan> = Vec::with_capacity(tokens.len());
    for token in tokens {
        match &token.token {
            Token::Word(word) if word.keyword == Keyword::FROM && ends_in_trim_side(&respelled) => {
                respelled.push(TokenWithSpan::new(Token::SingleQuotedString(" ".to_owned()), token.span));
            }
            Token::Word(word) if word.keyword == Keyword::MODE && ends_with(&respelled, &["lock", "in", "share"]) => {
                respelled.truncate(respelled.len() - 3);
                respelled.push(TokenWithSpan::new(Token::make_keyword("FOR"), token.span));
                respelled.push(TokenWithSpan::new(Token::make_keyword("SHARE"), token.span));
                continue;
            }
            // `FOR UPDATE OF a, b` keeps only its last table. A read locks nothing anyway.
            Token::Comma if respelled.split_last().is_some_and(|(_, before)| ends_in_lock_of(before)) => {
                respelled.pop();
                continue;
            }
            Token::RParen => drop_default_charset(&mut respelled),
            _ => {}
        }
        respelled.push(token);
    }
    respelled
}

/// Whether the last tokens are these words, without quotes.
fn ends_with(tokens: &[TokenWithSpan], words: &[&str]) -> bool {
    let is_word = |(token, wanted): (&TokenWithSpan, &&str)| matches!(&token.token, Token::Word(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(wanted));
    tokens.len() >= words.len() && tokens.iter().rev().zip(words.iter().rev()).all(is_word)
}

/// `TRIM(LEADING FROM text)` trims spaces.
fn ends_in_trim_side(tokens: &[TokenWithSpan]) -> bool {
    let [before @ .., parenthesis, _] = tokens else { return false };
    parenthesis.token == Token::LParen
        && ends_with(before, &["trim"])
        && ["leading", "trailing", "both"].iter().any(|side| ends_with(tokens, &[side]))
}

fn ends_in_lock_of(tokens: &[TokenWithSpan]) -> bool {
    ends_with(tokens, &["for", "update", "of"]) || ends_with(tokens, &["for", "share", "of"])
}

/// `CAST(x AS CHAR CHARACTER SET utf8mb4)` names the character set that it would get anyway.
fn drop_default_charset(tokens: &mut Vec<TokenWithSpan>) {
    for phrase in [&["character", "set", "utf8mb4"][..], &["charset", "utf8mb4"]] {
        if ends_with(tokens, phrase) {
            tokens.truncate(tokens.len() - phrase.len());
        }
    }
}

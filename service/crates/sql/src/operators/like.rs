//! `LIKE`, which compares character by character in the operands' collation, and pads nothing.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, BooleanArray};
use arrow::datatypes::DataType;
use datafusion::logical_expr::Expr;
use snapflight_core::{Error, Result};

use super::comparison::beside_text;
use super::constant::as_text;
use super::conversion::{Class, to_binary, to_text};
use super::kernel::{Kernel, Operands, apply};
use super::keys::require_known;
use crate::functions::calls::CallContext;
use crate::types::{Collated, Collation, Typed};

pub fn like(value: Typed, pattern: Typed, escape: Option<&Typed>, context: &CallContext) -> Result<Expr> {
    let escape = escape_character(escape)?;
    let pattern = beside_text(pattern, &value, context)?;
    if [&value, &pattern].iter().any(|operand| Class::of(operand) == Class::Binary) {
        let operands = vec![to_binary(value, context)?.expr, to_binary(pattern, context)?.expr];
        return Ok(apply(Like { collation: None, escape }, operands));
    }
    let (value, pattern) = (to_text(value, context)?, to_text(pattern, context)?);
    let collation = Collated::for_comparison([&value.sql_type, &pattern.sql_type], context.collation)?;
    require_known(collation)?;
    Ok(apply(Like { collation: Some(collation), escape }, vec![value.expr, pattern.expr]))
}

pub fn escape_character(escape: Option<&Typed>) -> Result<Option<char>> {
    let Some(escape) = escape else { return Ok(Some('\\')) };
    match as_text(escape) {
        Some(text) if text.chars().count() <= 1 => Ok(text.chars().next()),
        _ => Err(Error::invalid("ESCAPE takes one character in quotes")),
    }
}

enum Piece {
    AnyRun,
    AnyOne,
    Exactly(char),
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Like {
    /// With none, each byte counts as a character.
    collation: Option<Collation>,
    escape: Option<char>,
}

impl Like {
    fn read_characters(&self, bytes: &[u8], characters: &mut Vec<char>) {
        characters.clear();
        match self.collation {
            Some(_) => characters.extend(String::from_utf8_lossy(bytes).chars()),
            None => characters.extend(bytes.iter().copied().map(char::from)),
        }
    }

    fn parse(&self, pattern: &[u8]) -> Vec<Piece> {
        let mut characters = Vec::new();
        self.read_characters(pattern, &mut characters);
        let mut rest = characters.into_iter();
        let mut pieces = Vec::new();
        while let Some(character) = rest.next() {
            pieces.push(match character {
                '%' => Piece::AnyRun,
                _ if Some(character) == self.escape => Piece::Exactly(rest.next().unwrap_or(character)),
                '_' => Piece::AnyOne,
                _ => Piece::Exactly(character),
            });
        }
        pieces
    }

    fn is_same(&self, left: char, right: char) -> bool {
        self.collation.map_or(left == right, |collation| collation.is_same_character(left, right))
    }

    /// Only the last `%` is ever tried anew, since whatever an earlier one could take, that one can take too.
    fn matches(&self, text: &[char], pieces: &[Piece]) -> bool {
        let mut at = Place { piece: 0, character: 0 };
        let mut after_last_run: Option<Place> = None;
        while let Some(character) = text.get(at.character) {
            match pieces.get(at.piece) {
                Some(Piece::AnyRun) if at.piece + 1 == pieces.len() => return true,
                Some(Piece::AnyRun) => {
                    at.piece += 1;
                    after_last_run = Some(at);
                }
                Some(Piece::AnyOne) => at = at.next(),
                Some(Piece::Exactly(wanted)) if self.is_same(*wanted, *character) => at = at.next(),
                _ => {
                    let Some(retry) = &mut after_last_run else { return false };
                    retry.character += 1;
                    at = *retry;
                }
            }
        }
        pieces[at.piece..].iter().all(|piece| matches!(piece, Piece::AnyRun))
    }
}

/// How far the pattern and the text have been matched.
#[derive(Clone, Copy)]
struct Place {
    piece: usize,
    character: usize,
}

impl Place {
    fn next(self) -> Self {
        Self { piece: self.piece + 1, character: self.character + 1 }
    }
}

impl Kernel for Like {
    const NAME: &'static str = "like";

    fn result_type(&self, _: &[DataType]) -> DataType {
        DataType::Boolean
    }

    fn evaluate(&self, operands: &Operands<'_>) -> datafusion::error::Result<ArrayRef> {
        let values = operands.get_compact(0, &DataType::Binary)?;
        let patterns = operands.get_compact(1, &DataType::Binary)?;
        let mut results = BooleanArray::builder(operands.rows);
        let mut characters = Vec::new();
        let mut parsed_pattern = None;
        let mut pieces = Vec::new();
        for row in 0..operands.rows {
            let (Some(value), Some(pattern)) = (get(values.as_binary(), row), get(patterns.as_binary(), row)) else {
                results.append_null();
                continue;
            };
            if parsed_pattern != Some(pattern) {
                pieces = self.parse(pattern);
                parsed_pattern = Some(pattern);
            }
            self.read_characters(value, &mut characters);
            results.append_value(self.matches(&characters, &pieces));
        }
        Ok(Arc::new(results.finish()))
    }
}

/// An array of one value stands for that value in each row.
fn get(values: &BinaryArray, row: usize) -> Option<&[u8]> {
    let index = if values.len() == 1 { 0 } else { row };
    values.is_valid(index).then(|| values.value(index))
}

//! Reads a file of JSON as one text for each document.

use std::sync::Arc;

use arrow::array::{ArrayBuilder, StringBuilder};
use serde_json::value::RawValue;
use snapflight_core::json;

use super::rows::{BATCH_ROWS, DecodeError, FilePart, FileParts, FileRows, Place};
use super::text::{Lines, Text};

/// The documents of a text, however they are laid out in lines. One that is malformed ends the file.
pub(super) fn documents(text: Text, strips_outer_array: bool) -> FileParts {
    let mut values = serde_json::Deserializer::from_reader(text).into_iter::<Box<RawValue>>().peekable();
    let mut rows_before = 0;
    Box::new(std::iter::from_fn(move || {
        values.peek()?;
        let mut column = StringBuilder::new();
        for value in values.by_ref().take(BATCH_ROWS) {
            match value {
                Ok(value) => append(&mut column, &value, strips_outer_array),
                Err(error) => return Some(Err(error.into())),
            }
        }
        let numbers = rows_before + 1..=rows_before + column.len() as u64;
        rows_before = *numbers.end();
        Some(Ok(rows_part(column, numbers.map(Place::Row).collect())))
    }))
}

/// Whether a text seems to have its documents on a line each, which one of its first two lines shows.
pub(super) fn has_document_lines(text: Text) -> bool {
    let mut lines = Lines::new(text);
    let mut line = Vec::new();
    while lines.number < 2 && lines.append_next(&mut line).unwrap_or(false) {
        if line.starts_with(b"{") && serde_json::from_slice::<&RawValue>(&line).is_ok() {
            return true;
        }
        if line.trim_ascii_start().starts_with(b"[") {
            return false;
        }
        line.clear();
    }
    false
}

/// The documents of a text that has them on a line each. A malformed line is a bad row.
pub(super) struct DocumentLines {
    lines: Lines,
    strips_outer_array: bool,
    /// The bad row that ended the last batch.
    waiting: Option<FilePart>,
}

impl DocumentLines {
    pub fn new(text: Text, strips_outer_array: bool) -> Self {
        Self { lines: Lines::new(text), strips_outer_array, waiting: None }
    }

    pub fn next_part(&mut self) -> Result<Option<FilePart>, DecodeError> {
        let mut column = StringBuilder::new();
        let mut places = Vec::new();
        let mut line = Vec::new();
        while self.waiting.is_none() && places.len() < BATCH_ROWS && self.lines.append_next(&mut line)? {
            let place = Place::Line(self.lines.number);
            match serde_json::Deserializer::from_slice(&line).into_iter().collect::<Result<Vec<&RawValue>, _>>() {
                Ok(values) => values.iter().for_each(|value| append(&mut column, value, self.strips_outer_array)),
                Err(_) => self.waiting = Some(FilePart::BadRow { place, problem: "it is not JSON".to_owned() }),
            }
            places.resize(column.len(), place);
            line.clear();
        }
        Ok(if places.is_empty() { self.waiting.take() } else { Some(rows_part(column, places)) })
    }
}

fn append(column: &mut StringBuilder, value: &RawValue, strips_outer_array: bool) {
    if strips_outer_array && value.get().starts_with('[') {
        column.extend(json::elements(value.get()).map(Some));
    } else {
        column.append_value(value.get());
    }
}

fn rows_part(mut column: StringBuilder, places: Vec<Place>) -> FilePart {
    FilePart::Rows(FileRows { columns: vec![Arc::new(column.finish())], places })
}

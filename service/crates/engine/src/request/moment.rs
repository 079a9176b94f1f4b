//! A point in a source's past as a caller writes it: an instant, or one side of a transaction.

use std::fmt;

const BEFORE: &str = "before transaction ";
const AFTER: &str = "after transaction ";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moment<'a> {
    At(&'a str),
    /// The state that the transaction with this id found.
    BeforeTransaction(&'a str),
    /// The state that it left.
    AfterTransaction(&'a str),
}

impl<'a> Moment<'a> {
    pub fn of(text: &'a str) -> Self {
        if let Some(id) = text.strip_prefix(BEFORE) {
            return Self::BeforeTransaction(id);
        }
        text.strip_prefix(AFTER).map_or(Self::At(text), Self::AfterTransaction)
    }
}

impl fmt::Display for Moment<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::At(instant) => out.write_str(instant),
            Self::BeforeTransaction(id) => write!(out, "{BEFORE}{id}"),
            Self::AfterTransaction(id) => write!(out, "{AFTER}{id}"),
        }
    }
}

//! Where a call stands. A task stores this with each commit, and goes on from it after a crash.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use snapflight_core::column_type::ColumnType;
use snapflight_engine::read::Origins;

use super::values::ResultSet;
use super::variables::Variables;
use crate::statements::statement::session_settings::SessionSettings;

/// A result set, and how many of its rows a loop has taken.
#[derive(Clone, Serialize, Deserialize)]
pub struct Cursor {
    pub rows: Arc<ResultSet>,
    pub taken: usize,
}

/// An error, as far as a handler can tell it from others.
#[derive(Clone, Serialize, Deserialize)]
pub struct Raised {
    /// The name of a declared exception, `statement_error` or `expression_error`.
    pub name: String,
    pub code: Option<i64>,
    pub message: String,
}

/// One procedure, block or EXECUTE IMMEDIATE that is running.
#[derive(Clone, Serialize, Deserialize)]
pub struct Frame {
    /// The procedure's name, which its answer's column has too.
    pub name: String,
    /// The text as it was when the call began. The steps are those that it compiles to.
    pub body: Arc<str>,
    /// For EXECUTE IMMEDIATE, the columns that the text was computed from.
    #[serde(default, skip_serializing_if = "Origins::is_empty")]
    pub body_origins: Origins,
    pub next_step: usize,
    pub variables: Variables,
    pub cursors: BTreeMap<String, Cursor>,
    pub returns: Option<ColumnType>,
    /// The caller's variables that take the result.
    pub result_into: Vec<String>,
    /// The settings that a procedure's caller gets back.
    pub callers_settings: Option<SessionSettings>,
    /// What the last handler has caught.
    pub caught: Option<Raised>,
}

impl Frame {
    pub fn new(name: &str, body: &str) -> Self {
        Self {
            name: name.to_owned(),
            body: body.into(),
            body_origins: Origins::new(),
            next_step: 0,
            variables: Variables::new(),
            cursors: BTreeMap::new(),
            returns: None,
            result_into: Vec::new(),
            callers_settings: None,
            caught: None,
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct CallStack {
    /// The frame whose steps are running.
    pub current: Frame,
    /// The frames that wait for it, outermost first.
    pub callers: Vec<Frame>,
    pub settings: SessionSettings,
    /// How many commits the call has made.
    pub commits: u64,
}

//! A compiled block. Statements and expressions stay text until they run, as variables' values go into them.

use std::ops::Range;

use snapflight_core::column_type::ColumnType;

/// The query that fills a result set, or a loop's cursor.
#[derive(Clone)]
pub enum RowSource {
    Query(String),
    /// An expression whose value is the query's text.
    Dynamic(String),
    /// The name of a result set.
    Copy(String),
}

/// Names are in lower case, and a `usize` is the index of a step.
pub enum Action {
    /// A statement. The first row of its answer goes `into` these variables, if there are any.
    Run {
        sql: String,
        into: Vec<String>,
    },
    /// EXECUTE IMMEDIATE of an expression.
    RunDynamic(String),
    /// A variable with no type takes that of each value.
    Declare {
        name: String,
        column_type: Option<ColumnType>,
        value: String,
    },
    Assign {
        name: String,
        value: String,
    },
    Fill {
        result_set: String,
        source: RowSource,
    },
    /// Moves the first row of a result set to the variables `record.column`, or jumps if it has none.
    NextRow {
        result_set: String,
        record: String,
        at_end: usize,
    },
    Jump(usize),
    JumpUnless {
        condition: String,
        target: usize,
    },
    Return(String),
    ReturnTable(String),
    Raise(Exception),
    /// A bare RAISE, of what the handler has caught.
    RaiseAgain,
}

/// An exception that a block has declared.
#[derive(Clone)]
pub struct Exception {
    pub name: String,
    pub code: i64,
    pub message: String,
}

pub struct Step {
    /// The line of the block's text, counted from one.
    pub line: u64,
    pub action: Action,
}

/// One WHEN of an EXCEPTION section.
pub struct Handler {
    pub covered_steps: Range<usize>,
    /// Declared exceptions, `statement_error`, `expression_error` or `other`.
    pub catches: Vec<String>,
    pub first_step: usize,
}

#[derive(Default)]
pub struct Program {
    pub steps: Vec<Step>,
    /// Those of inner blocks come first.
    pub handlers: Vec<Handler>,
}

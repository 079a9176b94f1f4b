//! Evaluates expressions that read no column, such as a table function's arguments and a column's default.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::Schema;
use datafusion::common::DFSchema;
use datafusion::execution::SessionState;
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_plan::PhysicalExpr;
use datafusion::sql::sqlparser::ast::{Expr, ExprWithAlias};
use snapflight_core::literal::Literal;
use snapflight_core::{Error, Instant, Result};

use super::scope::{Purpose, QueryScope};
use crate::errors::from_datafusion;
use crate::syntax::expressions::string_literal;
use crate::syntax::walk::copy;

/// An expression that reads no column. Its value may still differ from row to row, as that of `uuid()` does.
pub struct Formula(Arc<dyn PhysicalExpr>);

impl Formula {
    pub fn compile(scope: &QueryScope<'_>, mut expr: Expr) -> Result<Self> {
        scope.parameters.bind(&mut expr)?;
        scope.rewriter().rewrite(&mut expr)?;
        to_physical(scope.state, expr).map(Self).map_err(from_datafusion)
    }

    pub fn values(&self, rows: usize) -> Result<ArrayRef> {
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        let input = RecordBatch::try_new_with_options(Arc::new(Schema::empty()), Vec::new(), &options)?;
        self.0.evaluate(&input).and_then(|values| values.into_array(rows)).map_err(from_datafusion)
    }
}

fn to_physical(state: &SessionState, expr: Expr) -> datafusion::error::Result<Arc<dyn PhysicalExpr>> {
    let no_columns = DFSchema::empty();
    let logical = state.create_logical_expr_from_sql_expr(ExprWithAlias { expr, alias: None }, &no_columns)?;
    let simplified = ExprSimplifier::new(Default::default()).simplify(logical)?;
    state.create_physical_expr(simplified, &no_columns)
}

pub fn literal(scope: &QueryScope<'_>, expr: &Expr) -> Result<Literal> {
    let values = Formula::compile(scope, copy(expr)).and_then(|formula| formula.values(1));
    let values = values.map_err(|error| error.within(format_args!("{expr} must be a constant")))?;
    Ok(Literal::from_array(&values)?.pop().unwrap_or(Literal::Null))
}

/// A constant as text. It is `None` only in a query that is being described, for a value that is not known yet.
pub fn text(scope: &QueryScope<'_>, expr: &Expr) -> Result<Option<String>> {
    // A timestamp literal is not evaluated, so that it keeps its own offset, which calendar arithmetic needs.
    if let Some(text) = string_literal(expr) {
        return Ok(Some(text.to_owned()));
    }
    match literal(scope, expr)? {
        Literal::Text(text) => Ok(Some(text)),
        Literal::Micros(micros) => Ok(Some(Instant(micros).to_string())),
        Literal::Null if scope.purpose == Purpose::Describe => Ok(None),
        Literal::Null | Literal::Bytes(_) => {
            Err(Error::invalid(format!("{expr} is null or binary; give an instant or a text")))
        }
    }
}

/// A constant as an instant. It is `None` where [`text`] is.
pub fn instant(scope: &QueryScope<'_>, expr: &Expr) -> Result<Option<Instant>> {
    text(scope, expr)?.map(|text| Instant::parse(&text, scope.zone())).transpose()
}

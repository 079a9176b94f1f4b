//! Window functions, and the frames that they work on.

use datafusion::functions_window::row_number::row_number_udwf;
use datafusion::logical_expr::expr::{NullTreatment, WindowFunction, WindowFunctionParams};
use datafusion::logical_expr::{
    Expr, SortExpr, WindowFrame, WindowFrameBound, WindowFrameUnits, WindowFunctionDefinition, lit,
};
use datafusion::sql::sqlparser::ast::{self, NamedWindowDefinition, NamedWindowExpr, Value, WindowSpec, WindowType};
use snapflight_core::{Error, Result};

use super::nodes::unsupported;
use super::relation::RowOrder;
use crate::errors::from_datafusion;
use crate::syntax::expressions::text;

/// The clauses of `OVER`, with those of any window that it names.
#[derive(Clone, Copy, Default)]
pub struct Clauses<'a> {
    pub partition_by: &'a [ast::Expr],
    pub order_by: &'a [ast::OrderByExpr],
    pub frame: Option<&'a ast::WindowFrame>,
}

impl<'a> Clauses<'a> {
    pub fn of(over: &'a WindowType, definitions: &'a [NamedWindowDefinition]) -> Result<Self> {
        let mut clauses = Self::default();
        let mut next = match over {
            WindowType::WindowSpec(specification) => clauses.add(specification),
            WindowType::NamedWindow(name) => Some(name),
        };
        // A chain that is longer than the list of definitions is a circle.
        for _ in 0..=definitions.len() {
            let Some(name) = next else { return Ok(clauses) };
            next = match definitions.iter().find(|definition| definition.0.value == name.value) {
                Some(NamedWindowDefinition(_, NamedWindowExpr::WindowSpec(specification))) => {
                    clauses.add(specification)
                }
                Some(NamedWindowDefinition(_, NamedWindowExpr::NamedWindow(other))) => Some(other),
                None => return Err(Error::invalid(format!("window {} is not defined", name.value))),
            };
        }
        Err(Error::invalid("a window is defined in terms of itself"))
    }

    /// Takes the clauses that are still missing, and returns the name of the window that may have more.
    fn add(&mut self, specification: &'a WindowSpec) -> Option<&'a ast::Ident> {
        if self.partition_by.is_empty() {
            self.partition_by = &specification.partition_by;
        }
        if self.order_by.is_empty() {
            self.order_by = &specification.order_by;
        }
        self.frame = self.frame.or(specification.window_frame.as_ref());
        specification.window_name.as_ref()
    }
}

/// A window whose keys are bound.
pub struct Window {
    partition_by: Vec<Expr>,
    order_by: Vec<SortExpr>,
    frame: WindowFrame,
}

impl Window {
    pub fn new(partition_by: Vec<Expr>, order_by: Vec<SortExpr>, frame: Option<&ast::WindowFrame>) -> Result<Self> {
        let has_order = !order_by.is_empty();
        let mut frame = match frame {
            Some(frame) => to_frame(frame.clone())?,
            None => WindowFrame::new(has_order.then_some(false)),
        };
        if frame.units == WindowFrameUnits::Range {
            if !frame.free_range() && order_by.len() != 1 {
                return Err(Error::invalid("a RANGE with an offset needs exactly one expression in ORDER BY"));
            }
            if !has_order {
                frame = WindowFrame::new(None);
            }
        }
        Ok(Self { partition_by, order_by, frame })
    }

    pub fn call(
        &self,
        function: WindowFunctionDefinition,
        arguments: Vec<Expr>,
        null_treatment: Option<NullTreatment>,
    ) -> WindowFunction {
        let params = WindowFunctionParams {
            args: arguments,
            partition_by: self.partition_by.clone(),
            order_by: self.order_by.clone(),
            window_frame: self.frame.clone(),
            filter: None,
            null_treatment,
            distinct: false,
        };
        WindowFunction { fun: function, params }
    }
}

fn to_frame(mut frame: ast::WindowFrame) -> Result<WindowFrame> {
    for bound in std::iter::once(&mut frame.start_bound).chain(&mut frame.end_bound) {
        let (ast::WindowFrameBound::Preceding(Some(offset)) | ast::WindowFrameBound::Following(Some(offset))) = bound
        else {
            continue;
        };
        // DataFusion takes the amount of an interval only as a text.
        if let ast::Expr::Interval(interval) = &mut **offset {
            match &*interval.value {
                ast::Expr::Value(amount) if let Value::Number(digits, _) = &amount.value => {
                    *interval.value = text(digits)
                }
                ast::Expr::Value(_) => {}
                _ => return Err(unsupported("a frame whose interval is no constant")),
            }
        }
    }
    WindowFrame::try_from(frame).map_err(from_datafusion)
}

/// Has the order of the rows decide between those that the window's own order leaves tied, where that matters to the
/// function and leaves its frame as it is.
pub fn break_ties(call: &mut Expr, order: &RowOrder) {
    let Expr::WindowFunction(call) = call else { return };
    let frame = &call.params.window_frame;
    let is_whole_partition = frame.start_bound.is_unbounded() && frame.end_bound.is_unbounded();
    let counts_rows = frame.units == WindowFrameUnits::Rows;
    let goes_by_position = match call.fun.name() {
        "row_number" | "ntile" | "lag" | "lead" => frame.free_range() || counts_rows,
        "first_value" => {
            counts_rows || (frame.free_range() && matches!(frame.start_bound, WindowFrameBound::Preceding(_)))
        }
        "last_value" | "nth_value" => counts_rows || is_whole_partition,
        "rank" | "dense_rank" | "percent_rank" | "cume_dist" => false,
        _ => counts_rows && !is_whole_partition,
    };
    if goes_by_position {
        let keys = order.after(std::mem::take(&mut call.params.order_by));
        call.params.order_by = if keys.is_empty() { vec![lit(1_u64).sort(true, true)] } else { keys };
    }
}

pub fn row_number(partition_by: Vec<Expr>, order_by: Vec<SortExpr>) -> Expr {
    let frame = WindowFrame::new((!order_by.is_empty()).then_some(true));
    Window { partition_by, order_by, frame }.call(row_number_udwf().into(), Vec::new(), None).into()
}

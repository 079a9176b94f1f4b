//! Turns a request's comparisons into a test of rows.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, Scalar};
use arrow::compute::kernels::cmp;
use arrow::compute::{and, prep_null_mask_filter};
use snapflight_core::cell::ColumnBuilder;
use snapflight_core::literal::Literal;
use snapflight_core::{Error, Result};

use super::filter::RowTest;
use super::plan::Plan;
use crate::request::{Comparator, Comparison};

pub(super) fn row_test(plan: &Plan, comparisons: &[Comparison]) -> Result<Option<RowTest>> {
    if comparisons.is_empty() {
        return Ok(None);
    }
    let mut columns = Vec::new();
    let mut tests = Vec::new();
    for comparison in comparisons {
        let column = &plan.output_schema.columns[plan.output_schema.require(&plan.table, &comparison.column)?];
        let in_column = |error: Error| error.within(format_args!("column {:?}", column.name));
        let literal = Literal::from_json(comparison.value.get());
        let Some(cell) = literal.cell(column.column_type, &plan.session.scope().zone).map_err(in_column)? else {
            return Err(in_column(Error::invalid(format!(
                "it cannot hold {}; give a value that it can",
                comparison.value
            ))));
        };
        columns.push(column.name.clone());
        tests.push((comparison.is, Scalar::new(ColumnBuilder::collect(column.column_type, [cell])?)));
    }
    let evaluate = move |arrays: Vec<ArrayRef>, rows: usize| {
        let mut passing = BooleanArray::from(vec![true; rows]);
        for (array, (comparator, value)) in arrays.iter().zip(&tests) {
            let compare = match comparator {
                Comparator::Less => cmp::lt,
                Comparator::AtMost => cmp::lt_eq,
                Comparator::Greater => cmp::gt,
                Comparator::AtLeast => cmp::gt_eq,
                Comparator::Unequal => cmp::neq,
            };
            passing = and(&passing, &compare(array, value)?)?;
        }
        Ok(if passing.nulls().is_some() { prep_null_mask_filter(&passing) } else { passing })
    };
    Ok(Some(RowTest { columns, evaluate: Arc::new(evaluate) }))
}

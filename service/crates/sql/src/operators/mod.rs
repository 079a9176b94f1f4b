//! MySQL's operators, as DataFusion expressions over operands whose types are known.
//!
//! Each one converts its operands as MySQL would, so that DataFusion only ever sees operands of one type. Text is
//! compared, grouped and sorted by a [key](keys) whose bytes stand in the order of its collation.

pub mod aggregates;
pub mod arithmetic;
pub mod choice;
pub mod comparison;
pub mod constant;
pub mod conversion;
mod decimals;
mod exact_sum;
mod integers;
pub mod kernel;
pub mod keys;
pub mod like;
pub mod lists;
pub mod own_values;
pub mod single_value;
mod zone;

//! FLATTEN: a row for each element of a JSON array, or each member of an object.

mod elements;
mod planning;

pub use self::elements::marker_function;
pub use self::planning::plan_flatten;

//! Single values, read from MySQL's text forms and gathered into Arrow arrays. Exports, events, defaults and filters
//! all pass through here, which is what makes one MySQL value one Arrow value.

mod builder;
mod error;
mod number;
mod temporal;
mod value;

pub use builder::ColumnBuilder;
pub use error::ValueError;
pub use value::{Cell, Parsed};

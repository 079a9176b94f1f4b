//! What MySQL knows of a value beyond its Arrow type, and how it compares text.

mod collated;
mod collation;
mod labels;
mod own_values;
mod sql_type;
mod typed;
mod weight_table;

pub use collated::{Coercibility, Collated};
pub use collation::{Collation, parse_collation};
pub use labels::Labels;
pub use own_values::{OwnValue, Reading};
pub use sql_type::{Dialect, Kind, SqlType};
pub use typed::Typed;

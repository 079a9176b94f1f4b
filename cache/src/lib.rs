//! A byte-weighted loading cache, and reservations for the memory that work in progress needs.
//! It knows nothing of what it holds.

mod loading;
mod reservations;

pub use loading::{Admission, Cache, Pin, Usage, Weigh};
pub use reservations::{Pool, Reservation};

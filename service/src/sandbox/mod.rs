//! A MySQL database that stands at an instant of the past, for an application to read and write.
//!
//! The `host` is a private `mysqld` or a scratch server. A `witness`, which is a snapflight of its own, follows the
//! database there and so knows what the application wrote. A move applies two `difference`s: the witness's, backwards,
//! and the source's between the two instants.

mod difference;
mod host;
mod moves;
mod mysqld;
mod witness;

pub use host::Host;
pub use moves::{Sandbox, Writes};
pub use mysqld::MysqldFlags;

//! `restore`: writes tables as they were at an instant into a MySQL, or as a dump file.
//!
//! It is a client like any other, so it gets only what its caller may read. The `past` gives definitions and rows, a
//! `tenant` narrows the rows, `inserts` spells them as SQL, and a `dump` or a `server` takes the statements.

mod command;
mod dump;
mod inserts;
mod load;
mod past;
mod server;
mod target;
mod tenant;

pub use command::{Flags, run};
pub use inserts::{Insert, InsertWriter, literal_rows};
pub use load::load;
pub use past::Past;
pub use server::TargetServer;
pub use target::SESSION;

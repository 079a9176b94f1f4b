//! The way in: [`Sql`] answers a request's SQL, be it one query or a script, and serves streams to programs outside.

mod consumers;
mod inspection;
mod open_transactions;
mod sql;
mod stream_token;

pub use self::consumers::{Landed, Landings};
pub use self::inspection::{ends_transaction, is_repeatable, session_change, session_for};
pub use self::sql::Sql;

//! The way in: [`Sql`] answers a request's SQL, be it one query or a script, and serves streams to programs outside.

mod consumers;
mod descriptions;
mod inspection;
mod open_transactions;
mod sql;
mod stream_token;

pub use self::consumers::{Landed, Landings};
pub use self::descriptions::{columns_of, parameter_types, view_names};
pub use self::inspection::{ends_transaction, is_repeatable, session_change, session_for};
pub use self::sql::Sql;

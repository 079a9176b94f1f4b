//! What all routes share: a call's headers, and the way from its request to the engine and to SQL.

mod dispatch;
pub mod headers;
mod reply;
mod sql_timeout;

pub use self::dispatch::{Answered, Api, Subscription};
pub use self::reply::{Replies, Reply, first_message, reply};

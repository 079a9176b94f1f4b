//! The client that the command line and the MCP server use.

mod calls;
mod connection;
mod errors;
mod instant_flags;
mod relative;
mod rows;

pub use self::calls::Client;
pub use self::connection::Connection;
pub use self::errors::{bad_request, refusal};
pub use self::instant_flags::InstantFlags;
pub use self::rows::Rows;

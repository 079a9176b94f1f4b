//! The routes of the plain HTTP ports: pushed events, and the status port.

mod push;
mod status;

pub use self::push::push;
pub use self::status::StatusPort;

//! Probes, metrics and the status page.

mod page;
mod port;

pub use self::port::StatusPort;

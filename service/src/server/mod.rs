//! Starts the engine and the listeners, follows the inputs, and drains on a signal.

mod lifecycle;
mod ports;
mod signal;
mod writer;

pub use self::lifecycle::Server;
pub use signal::stop_signal;

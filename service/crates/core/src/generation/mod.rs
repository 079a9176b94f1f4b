//! Turns the binlog's coordinates, which can restart and wrap, into positions that only rise.

mod restarts;
mod servers;
mod span;
mod wraps;

pub use restarts::Generations;
pub use servers::mixed_servers;
pub use span::Span;

//! The server's settings, from flags, variables and a TOML file.

mod connector;
mod flags;
mod keys;
mod mysql;
mod settings;
mod sources;
mod units;

pub use self::flags::ServeFlags;
pub use self::mysql::mysql_address;
pub use self::settings::{Config, DEFAULT_ADDRESS, Drain, LogFormat};

//! Arrow Flight. A path, or a command that is JSON, is native. A protobuf `Any` is Flight SQL.

mod actions;
mod command;
mod exchange;
mod framing;
mod incoming;
mod info;
mod outcome;
mod prepared;
mod put;
mod reads;
mod service;
mod session_options;
mod sql_catalog;
mod sql_info;
mod tables;

pub use self::framing::SelfFramed;
pub use self::service::Flight;

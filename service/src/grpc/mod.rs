//! The typed API, `snapflight.v1`.

mod chunks;
mod lookups;
mod messages;
mod requests;
mod service;

pub use self::service::Grpc;

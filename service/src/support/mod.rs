//! Small tools that know nothing of the server's routes or settings.

pub mod aws;
pub mod failure_log;
pub mod http_client;
pub mod pem;
pub mod progress;

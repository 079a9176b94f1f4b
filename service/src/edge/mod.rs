//! What every call passes on its way in and out, on every port: TLS, authentication, limits, and its record.

mod admission;
mod connection;
mod gate;
mod http_server;
mod inbound;
mod layer;
mod listener;
mod oidc;
mod outgoing;
mod port;
mod principals;
mod tls;

pub use self::admission::Limits;
pub use self::gate::{Caller, Gate, GateSettings};
pub use self::http_server::serve_http;
pub use self::layer::{Edge, SweepConditions};
pub use self::listener::{Exposure, Listener};
pub use self::port::Port;
pub use self::principals::Principals;
pub use self::tls::{Tls, TlsFiles};

//! The snapflight server and its command line. They turn gRPC, Flight and flags into the engine's requests, and its
//! answers and errors back. No rule about rows lives here.
//!
//! Each module imports only those that come before it in this table.
//!
//! | Module | Job |
//! |---|---|
//! | `support` | Outbound HTTP, AWS signatures, PEM files, progress bars, and the log of repeated failures |
//! | `protocol` | What the server and its clients agree on: headers, actions, error codes and the sizes of messages |
//! | `observe` | Metrics, traces and the access log |
//! | `edge` | What every call passes: TLS, authentication and limits |
//! | `api` | The way from a call to the engine and to SQL |
//! | `flight`, `grpc`, `web` | The routes: Arrow Flight, the typed API, and the plain HTTP ports |
//! | `live` | MySQL, Kafka, SQS, polling, and the other work that goes on beside calls |
//! | `config` | Flags, variables and the config file |
//! | `server` | Starting, serving and draining |
//! | `client` | Calls to a running server |
//! | `demo`, `mcp`, `restore` | Three commands that are programs of their own |
//! | `undo`, `sandbox` | SQL that takes a transaction back, and a MySQL that moves through the past |
//! | `cli` | The command line |

mod api;
pub mod cli;
mod client;
mod config;
pub mod demo;
mod edge;
mod flight;
mod grpc;
mod live;
mod mcp;
mod observe;
mod protocol;
mod restore;
mod sandbox;
mod server;
mod support;
mod undo;
mod web;

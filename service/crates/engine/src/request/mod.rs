//! What a caller asks for. Every API turns its own messages into a [`Request`], and JSON is parsed and checked here.
//!
//! A request holds instants and names as text, because only a session knows the time zone and the tables.

mod fields;
mod headers;
mod instants;
mod listings;
mod operation;
mod options;
mod reads;
mod sql;
mod values;

pub use headers::{AuditEntry, AuditRecord, Headers, TableRead};
pub use instants::{InstantFields, Instants};
pub use listings::{
    CheckRequest, CoverageRequest, DescribeRequest, ErasuresRequest, IngestedRequest, RejectsRequest, TablesRequest,
    VerifyRequest,
};
pub use operation::{Operation, Request};
pub use options::{SessionOptions, Wait};
pub use reads::{ChangeMode, ChangesRequest, HistoryRequest, LookupRequest, Partition, SnapshotRequest};
pub use sql::{SqlRequest, StreamRequest, TransactionUse};
pub use values::{Conditions, GivenKey, Json, OneOrMany, literals, to_json};

//! What a caller asks for. Every API turns its own messages into a [`Request`], and JSON is parsed and checked here.
//!
//! A request holds instants and names as text, because only a session knows the time zone and the tables.

mod fields;
mod headers;
mod instants;
mod listings;
mod moment;
mod operation;
mod options;
mod reads;
mod sql;
mod values;

pub use headers::{AuditEntry, AuditRecord, Headers, TableRead};
pub use instants::{InstantFields, Instants};
pub use listings::TransactionsRequest;
pub use listings::{
    CheckRequest, CoverageRequest, DefinitionRequest, DescribeRequest, ErasuresRequest, IngestedRequest,
    RejectsRequest, TablesRequest, VerifyRequest,
};
pub use moment::Moment;
pub use operation::{Operation, Request};
pub use options::{SessionOptions, Wait};
pub use reads::{ChangeMode, ChangesRequest, HistoryRequest, LookupRequest, Partition, SnapshotRequest};
pub use sql::{SqlRequest, StreamRequest, TransactionUse};
pub use values::{Comparator, Comparison, Conditions, GivenKey, Json, OneOrMany, literals, to_json};

//! Parses descriptors and tickets into what they ask for.

use arrow_flight::FlightDescriptor;
use arrow_flight::flight_descriptor::DescriptorType;
use arrow_flight::sql::{Any, Command};
use bytes::Bytes;
use prost::Message;
use snapflight_core::Result;
use snapflight_engine::request::{Operation, Request, SnapshotRequest, SqlRequest};

use super::outcome;

/// What a descriptor or a ticket asks for.
pub enum Asked {
    Request(Box<Request>),
    /// One of Flight SQL's commands about the catalog or the server.
    Metadata(Box<Command>),
    /// A ticket that holds the answer of a statement which has run.
    Outcome(Bytes),
}

impl Asked {
    /// Parses a ticket, or the command of a descriptor.
    pub fn parse(bytes: &Bytes) -> Result<Self> {
        if outcome::is_ticket(bytes) {
            return Ok(Self::Outcome(bytes.clone()));
        }
        let request = match flight_sql(bytes) {
            None => Request::parse(bytes)?,
            Some(Command::CommandStatementQuery(query)) => Request::from(Operation::Sql(SqlRequest::new(query.query))),
            Some(Command::CommandPreparedStatementQuery(query)) => Request::parse(&query.prepared_statement_handle)?,
            Some(other) => return Ok(Self::Metadata(Box::new(other))),
        };
        Ok(Self::Request(Box::new(request)))
    }

    /// A path asks for the latest state of a table.
    pub fn of_descriptor(descriptor: &FlightDescriptor) -> Result<Self> {
        if descriptor.r#type() != DescriptorType::Path {
            return Self::parse(&descriptor.cmd);
        }
        Ok(Self::Request(Box::new(latest_state_of(descriptor.path.join(".")))))
    }

    pub fn request(&self) -> Option<&Request> {
        match self {
            Self::Request(request) => Some(request),
            Self::Metadata(_) | Self::Outcome(_) => None,
        }
    }
}

/// The request that a path stands for.
pub fn latest_state_of(table: String) -> Request {
    Operation::Snapshot(SnapshotRequest { table, ..SnapshotRequest::default() }).into()
}

/// The Flight SQL command that some bytes are, if they are one.
pub fn flight_sql(bytes: &[u8]) -> Option<Command> {
    let any = Any::decode(bytes).ok().filter(|any| any.type_url.contains("arrow.flight.protocol.sql"))?;
    Command::try_from(any).ok()
}

//! Builds a `FlightInfo`.

use arrow::datatypes::Schema;
use arrow_flight::{FlightDescriptor, FlightEndpoint, FlightInfo, Ticket};
use bytes::Bytes;
use snapflight_core::Result;

/// One endpoint for each ticket. None has a location, which says that this server has it. So has every other replica.
pub fn flight_info(schema: &Schema, descriptor: FlightDescriptor, tickets: Vec<Bytes>) -> Result<FlightInfo> {
    let endpoints = tickets.into_iter().map(|ticket| FlightEndpoint::new().with_ticket(Ticket::new(ticket))).collect();
    Ok(FlightInfo::new()
        .try_with_schema(schema)?
        .with_descriptor(descriptor)
        .with_endpoints(endpoints)
        .with_ordered(true))
}

//! ListFlights, and the columns of the tables in any listing.

use std::sync::Arc;

use arrow::datatypes::Schema;
use arrow_flight::{FlightDescriptor, FlightInfo};
use futures::future::BoxFuture;
use futures::{StreamExt, TryStreamExt, stream};
use snapflight_core::{ErrorKind, Result};
use snapflight_engine::read::{Description, Session, Table, snapshot_timestamp_field};

use super::command::latest_state_of;
use super::info::flight_info;
use crate::api::Replies;
use crate::protocol::status;

/// A listing describes this many tables at a time.
pub const TABLES_AT_ONCE: usize = 8;

/// A table's columns. A table that cannot be read has none, so that it does not hide the others.
pub fn columns<'a>(session: &'a Session, table: &'a Arc<Table>) -> BoxFuture<'a, Result<Option<Schema>>> {
    Box::pin(async move {
        match Description::of(session, table, None).await {
            Ok(description) => Ok(Some(description.schema)),
            Err(error) if error.kind == ErrorKind::Unavailable => Err(error),
            Err(_) => Ok(None),
        }
    })
}

/// One flight for each table whose name holds the text of `criteria`, in any letter case.
pub fn list(session: Session, criteria: &[u8]) -> Replies<FlightInfo> {
    let wanted = String::from_utf8_lossy(criteria).to_lowercase();
    let mut tables = session.tables();
    tables.retain(|table| table.label.to_lowercase().contains(&wanted));
    let flights = stream::iter(tables).map(move |table| flight_of(session.clone(), table));
    flights.buffered(TABLES_AT_ONCE).map_err(status::of).boxed()
}

async fn flight_of(session: Session, table: Arc<Table>) -> Result<FlightInfo> {
    let mut fields = Vec::new();
    if let Some(own) = columns(&session, &table).await? {
        fields.push(Arc::new(snapshot_timestamp_field()));
        fields.extend(own.fields().iter().cloned());
    }
    let ticket = session.pinned(&latest_state_of(table.label.clone()));
    let descriptor = FlightDescriptor::new_path(vec![table.label.clone()]);
    flight_info(&Schema::new(fields), descriptor, vec![ticket.to_json()?.into()])
}

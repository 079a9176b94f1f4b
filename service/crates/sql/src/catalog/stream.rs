//! Streams: an offset into the changes of a table or a view, which moves when a write that read them commits.
//!
//! The document is the engine's, because cleanup must keep what a stream has not consumed.

use snapflight_core::{ErrorKind, Result};
use snapflight_engine::managed::{MovedBy, Stream, StreamMode};
use snapflight_engine::read::{Delta, Offset, Session};

use super::lookup::require;
use super::view::View;
use crate::syntax::name::Name;

/// A reader of a stream that has an id of its own, and has read nothing yet.
pub fn new_reader() -> MovedBy {
    MovedBy { reader: uuid::Uuid::new_v4().simple().to_string(), steps: 0 }
}

/// The stream that a text such as `'core.orders_stream'` names. Under a ceiling there is none to be had.
pub fn require_stream(session: &Session, name: &str) -> Result<Stream> {
    session.scope().check_no_ceiling("read a stream")?;
    require(session, &Name::from_text(name))
}

/// The view that a stream is on, if it is on one. It is an error if that view is not the one that it was created on.
pub fn view_of(session: &Session, stream: &Stream) -> Result<Option<View>> {
    let Some(created) = stream.view else { return Ok(None) };
    match session.documents().get::<View>(&stream.on.to_lowercase())? {
        Some(view) if view.created == created => Ok(Some(view)),
        _ => Err(ErrorKind::OutOfRange.error(format!("it is stale, as view {} was dropped or replaced", stream.on))),
    }
}

/// The stream as it stands once its present rows are consumed. It is an error if they cannot be read.
pub fn after_consuming(session: &Session, stream: &Stream) -> Result<Stream> {
    session.scope().check_no_ceiling("read a stream")?;
    if session.scope().as_of.is_some() {
        return Err(ErrorKind::Denied.error("a stream has no past; with as_of, use CHANGES on its table"));
    }
    stream.check_fresh(session)?;
    let present = present_offsets(session, stream);
    let present = present.map_err(|error| error.within(format_args!("stream {}", stream.name)))?;
    // The initial rows are those at the offsets, so the changes after them are still to come.
    let offsets = if stream.shows_initial_rows { stream.offsets.clone() } else { present };
    Ok(Stream {
        offsets,
        shows_initial_rows: false,
        moved_by: new_reader(),
        consumed: session.clock().now(),
        ..stream.clone()
    })
}

fn present_offsets(session: &Session, stream: &Stream) -> Result<Vec<Offset>> {
    view_of(session, stream)?;
    stream.offsets.iter().map(|offset| offset.advanced(session)).collect()
}

/// Whether a stream may have rows. Changes that cancel out count. It is an error if the stream cannot be read.
pub async fn has_data(session: &Session, stream: &Stream) -> Result<bool> {
    after_consuming(session, stream)?;
    for offset in &stream.offsets {
        if stream.shows_initial_rows || offset.has_changes(session).await? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Which rows the next read of a stream gives.
pub fn delta_of(stream: &Stream) -> Delta {
    if stream.shows_initial_rows {
        return Delta::Whole;
    }
    match stream.mode {
        StreamMode::Standard => Delta::Net,
        StreamMode::AppendOnly | StreamMode::InsertOnly => Delta::Inserts,
    }
}

//! How the rows of a base are stored: as inserts at its anchor.

use snapflight_core::order::Op;
use snapflight_core::position::Coordinate;

use super::cursor::Anchor;
use super::pending_commit::span_at;
use crate::log::{Event, SegmentBuilder};

/// `number` counts the base's rows from one.
pub fn push_base_row(segment: &mut SegmentBuilder, anchor: Anchor, number: u32, image: &str, origin: &str) {
    let coordinate = Coordinate { row: number, ..anchor.coordinate };
    let event = Event {
        op: Op::Create,
        coordinate,
        time: anchor.time,
        offset: 0,
        line: 0,
        transaction: None,
        statement: None,
        before: None,
        after: Some(image),
    };
    segment.push(&event, span_at(coordinate, anchor.time), origin);
}

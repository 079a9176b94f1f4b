//! Lays out the records of a spilled index. They live only as long as the process, so the layout can change freely.

use bytes::{Buf, BufMut};
use snapflight_core::Instant;
use snapflight_core::key::Key;
use snapflight_core::order::Op;
use snapflight_core::position::{Coordinate, Position, ReadBound};
use snapflight_core::version_map::{Change, RowAddress};
use snapflight_core::visibility::{Rank, VisibilityRange};

const NO_KEY: u8 = 0;
const INT_KEY: u8 = 1;
const BYTES_KEY: u8 = 2;

/// The effective time and the position of a change, which is all that a read bound asks about.
#[derive(Clone, Copy)]
pub struct ClockRecord {
    pub time: Instant,
    pub position: Position,
}

impl ClockRecord {
    pub const BYTES: usize = 28;

    pub fn is_within(self, bound: ReadBound) -> bool {
        bound.includes(self.time, self.position)
    }

    pub fn write(self, out: &mut Vec<u8>) {
        out.put_i64_le(self.time.0);
        out.put_u32_le(self.position.generation);
        out.put_u32_le(self.position.coordinate.file);
        out.put_u64_le(self.position.coordinate.pos);
        out.put_u32_le(self.position.coordinate.row);
    }

    pub fn read(input: &mut &[u8]) -> Self {
        let time = Instant(input.get_i64_le());
        let generation = input.get_u32_le();
        let coordinate = Coordinate { file: input.get_u32_le(), pos: input.get_u64_le(), row: input.get_u32_le() };
        Self { time, position: Position { generation, coordinate } }
    }
}

/// A change with its rank among all changes. A truncate has no key.
pub struct ChangeRecord<'a> {
    pub change: Change,
    pub rank: Rank,
    pub key: Option<Key<'a>>,
}

impl<'a> ChangeRecord<'a> {
    /// The size of a record whose key is an integer.
    pub const TYPICAL_BYTES: usize = ClockRecord::BYTES + 23;

    pub fn clock(&self) -> ClockRecord {
        ClockRecord { time: self.change.time, position: self.change.position }
    }

    /// The record begins with its [`ClockRecord`].
    pub fn write(&self, out: &mut Vec<u8>) {
        self.clock().write(out);
        out.put_u32_le(self.rank);
        out.put_u32_le(self.change.address.segment);
        out.put_u32_le(self.change.address.row);
        out.put_u8(self.change.op as u8);
        out.put_u8(self.change.sets_row.into());
        write_key(out, self.key);
    }

    pub fn read(input: &mut &'a [u8]) -> Self {
        let ClockRecord { time, position } = ClockRecord::read(input);
        let rank = input.get_u32_le();
        let address = RowAddress { segment: input.get_u32_le(), row: input.get_u32_le() };
        let op = Op::from_stored(input.get_u8()).unwrap_or(Op::SchemaChange);
        let sets_row = input.get_u8() == 1;
        Self { change: Change { time, position, address, op, sets_row }, rank, key: read_key(input) }
    }
}

/// A row of the base.
#[derive(Clone, Copy)]
pub struct BaseRow {
    pub group: u32,
    pub row: u32,
}

impl BaseRow {
    pub fn write_with_key(self, out: &mut Vec<u8>, key: Key<'_>) {
        out.put_u32_le(self.group);
        out.put_u32_le(self.row);
        write_key(out, Some(key));
    }

    /// `None` at the end of the input.
    pub fn read_with_key<'a>(input: &mut &'a [u8]) -> Option<(Self, Key<'a>)> {
        if input.is_empty() {
            return None;
        }
        let row = Self { group: input.get_u32_le(), row: input.get_u32_le() };
        Some((row, read_key(input)?))
    }
}

/// When one row of a part is visible.
pub struct RangeRecord {
    pub row: u32,
    pub range: VisibilityRange,
}

impl RangeRecord {
    pub const BYTES: usize = 12;

    pub fn to_bytes(&self) -> [u8; Self::BYTES] {
        let mut bytes = [0; Self::BYTES];
        let mut out = &mut bytes[..];
        out.put_u32_le(self.row);
        out.put_u32_le(self.range.first);
        out.put_u32_le(self.range.last);
        bytes
    }

    pub fn read(mut input: &[u8]) -> Self {
        Self { row: input.get_u32_le(), range: VisibilityRange { first: input.get_u32_le(), last: input.get_u32_le() } }
    }
}

fn write_key(out: &mut Vec<u8>, key: Option<Key<'_>>) {
    match key {
        None => out.put_u8(NO_KEY),
        Some(Key::Int(value)) => {
            out.put_u8(INT_KEY);
            out.put_i64_le(value);
        }
        Some(Key::Bytes(bytes)) => {
            out.put_u8(BYTES_KEY);
            out.put_u32_le(bytes.len() as u32);
            out.put_slice(bytes);
        }
    }
}

fn read_key<'a>(input: &mut &'a [u8]) -> Option<Key<'a>> {
    match input.get_u8() {
        NO_KEY => None,
        INT_KEY => Some(Key::Int(input.get_i64_le())),
        _ => {
            let length = input.get_u32_le() as usize;
            input.split_off(..length).map(Key::Bytes)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_reads_back_as_it_was_written_and_begins_with_its_clock() {
        let position = Position { generation: 2, coordinate: Coordinate { file: 3, pos: 4, row: 5 } };
        let address = RowAddress { segment: 6, row: 7 };
        let change = Change { time: Instant(-1), position, address, op: Op::Update, sets_row: true };
        for key in [None, Some(Key::Int(-8)), Some(Key::Bytes(b"nine"))] {
            let mut bytes = Vec::new();
            ChangeRecord { change, rank: 10, key }.write(&mut bytes);
            assert_eq!(ClockRecord::read(&mut &bytes[..ClockRecord::BYTES]).position, position);

            let mut rest = &bytes[..];
            let read = ChangeRecord::read(&mut rest);
            assert_eq!(format!("{:?}", read.change), format!("{change:?}"));
            assert_eq!((read.rank, read.key, rest.len()), (10, key, 0));
        }
    }
}

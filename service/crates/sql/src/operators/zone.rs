//! Converts between instants and readings of the clock in the session's time zone.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, TimestampMicrosecondType};
use datafusion::error::Result;
use jiff::Timestamp;
use jiff::tz::{Offset, TimeZone};
use snapflight_core::column_type::timestamp_type;

use super::kernel::{Kernel, Operands};

const MICROS_PER_SECOND: i64 = 1_000_000;

#[derive(Debug, PartialEq, Eq)]
pub struct ZoneShift {
    pub zone: TimeZone,
    pub gives_instants: bool,
}

impl ZoneShift {
    /// A reading that a change of the clocks repeats is the earlier instant, as in MySQL.
    fn shift(&self, micros: i64) -> i64 {
        let time =
            Timestamp::from_microsecond(micros).unwrap_or(if micros < 0 { Timestamp::MIN } else { Timestamp::MAX });
        if !self.gives_instants {
            return micros.saturating_add(i64::from(self.zone.to_offset(time).seconds()) * MICROS_PER_SECOND);
        }
        match self.zone.to_timestamp(Offset::UTC.to_datetime(time)) {
            Ok(instant) => micros.saturating_add(instant.as_microsecond() - time.as_microsecond()),
            Err(_) => micros.saturating_sub(i64::from(self.zone.to_offset(time).seconds()) * MICROS_PER_SECOND),
        }
    }
}

impl Hash for ZoneShift {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.zone.iana_name().hash(hasher);
        self.gives_instants.hash(hasher);
    }
}

impl Kernel for ZoneShift {
    const NAME: &'static str = "shift_zone";

    fn result_type(&self, _: &[DataType]) -> DataType {
        timestamp_type()
    }

    fn evaluate(&self, operands: &Operands<'_>) -> Result<ArrayRef> {
        let times = operands.get_as(0, &timestamp_type())?;
        let times = times.as_primitive::<TimestampMicrosecondType>();
        let shifted = times.unary::<_, TimestampMicrosecondType>(|micros| self.shift(micros));
        Ok(Arc::new(shifted.with_data_type(timestamp_type())))
    }
}

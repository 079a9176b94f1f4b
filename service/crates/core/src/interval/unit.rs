//! The units in which an interval is written, and their spellings.

use crate::error::{ErrorKind, Result};
use crate::name::unknown;

/// A unit's length. Months and days follow the calendar, so neither is a fixed number of nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Unit {
    Months(i64),
    Days(i64),
    Nanos(i64),
}

/// Each unit with its spellings, of which the singular and the plural come first.
const UNITS: [(Unit, &str); 11] = [
    (Unit::Months(12), "year years y yy yyy yyyy yr yrs"),
    (Unit::Months(3), "quarter quarters q qtr qtrs"),
    (Unit::Months(1), "month months mm mon mons"),
    (Unit::Days(7), "week weeks w wk woy wy weekofyear"),
    (Unit::Days(1), "day days d dd dayofmonth"),
    (Unit::Nanos(3_600_000_000_000), "hour hours h hh hr hrs"),
    (Unit::Nanos(60_000_000_000), "minute minutes m mi min mins"),
    (Unit::Nanos(1_000_000_000), "second seconds s sec secs"),
    (Unit::Nanos(1_000_000), "millisecond milliseconds ms msec"),
    (Unit::Nanos(1_000), "microsecond microseconds us usec"),
    (Unit::Nanos(1), "nanosecond nanoseconds ns nsec nanosec nanosecs nsecond nseconds"),
];

impl Unit {
    /// Reads a spelling in lower case.
    pub(super) fn parse(word: &str) -> Result<Self> {
        for (unit, spellings) in UNITS {
            if spellings.split(' ').any(|spelling| spelling == word) {
                return Ok(unit);
            }
        }
        let full_names = UNITS.iter().flat_map(|(_, spellings)| spellings.split(' ').take(2));
        Err(unknown(ErrorKind::Invalid, "unit", word, full_names))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_names_one_unit() {
        for (unit, spellings) in UNITS {
            assert!(spellings.split(' ').all(|spelling| Unit::parse(spelling) == Ok(unit)), "{spellings}");
        }
    }
}

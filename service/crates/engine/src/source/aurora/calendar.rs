//! The calendar of an export's timestamps.
//!
//! Spark before 3.0 wrote timestamps before October 1582 on the Julian calendar. Arrow's is Gregorian throughout.

use jiff::civil::Date;
use parquet::file::metadata::{FileMetaData, KeyValue};
use snapflight_core::instant::{DAY, days_since_1970};

/// 1582-10-15, in days since 1970.
const FIRST_GREGORIAN_DAY: i64 = -141_427;
/// The days from 1 March of year 0 on the Julian calendar to 1970-01-01.
const JULIAN_DAYS_BEFORE_1970: i64 = 719_470;
/// The Julian calendar has a leap day every fourth year.
const DAYS_IN_FOUR_YEARS: i64 = 1461;
/// From March on, the lengths of the months repeat after five.
const DAYS_IN_FIVE_MONTHS: i64 = 153;

/// The calendar on which a file counts its timestamps before October 1582.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Calendar {
    Julian,
    Gregorian,
}

impl Calendar {
    /// A file that names no version of Spark counts as written by an old one.
    pub fn of_file(file: &FileMetaData) -> Self {
        let is_marked_legacy = metadata_entry(file, "org.apache.spark.legacyDateTime").is_some();
        let is_from_old_spark = spark_major_version(file).is_none_or(|major| major < 3);
        if is_marked_legacy || is_from_old_spark { Self::Julian } else { Self::Gregorian }
    }
}

fn metadata_entry<'a>(file: &'a FileMetaData, key: &str) -> Option<&'a KeyValue> {
    file.key_value_metadata()?.iter().find(|entry| entry.key == key)
}

fn spark_major_version(file: &FileMetaData) -> Option<u32> {
    let version = metadata_entry(file, "org.apache.spark.version")?.value.as_deref()?;
    version.split('.').next()?.parse().ok()
}

/// The timestamp that reads, on the Gregorian calendar, as `micros` reads on the Julian one.
#[inline]
pub fn julian_to_gregorian(micros: i64) -> i64 {
    if micros >= FIRST_GREGORIAN_DAY * DAY {
        return micros;
    }
    // Years are counted from March here, so that a leap day is the last day of its year.
    let days = micros.div_euclid(DAY) + JULIAN_DAYS_BEFORE_1970;
    let year_from_march = (4 * days + 3).div_euclid(DAYS_IN_FOUR_YEARS);
    let days_since_march = days - (DAYS_IN_FOUR_YEARS * year_from_march).div_euclid(4);
    let months_since_march = (5 * days_since_march + 2) / DAYS_IN_FIVE_MONTHS;
    let days_into_month = days_since_march - (DAYS_IN_FIVE_MONTHS * months_since_march + 2) / 5;

    let year = year_from_march + (months_since_march + 2) / 12;
    let month = (months_since_march + 2) % 12 + 1;
    let first_of_month = i16::try_from(year).ok().and_then(|year| Date::new(year, month as i8, 1).ok());
    match first_of_month {
        Some(first_of_month) => (days_since_1970(first_of_month) + days_into_month) * DAY + micros.rem_euclid(DAY),
        None => micros,
    }
}

#[cfg(test)]
mod tests {
    use snapflight_core::instant::Written;

    use super::*;

    #[test]
    fn old_timestamps_keep_their_wall_clock() {
        let micros = |text| Written::parse(text).unwrap().micros_in_utc();
        assert_eq!(julian_to_gregorian(-62_135_769_600_000_000), micros("0001-01-01"));
        assert_eq!(julian_to_gregorian(micros("1000-01-06 12:00")), micros("1000-01-01 12:00"));
        assert_eq!(julian_to_gregorian(micros("1582-10-14 23:59")), micros("1582-10-04 23:59"));
        assert_eq!(julian_to_gregorian(micros("1582-10-15")), micros("1582-10-15"));
    }
}

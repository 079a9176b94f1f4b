//! Spark before 3.0 wrote timestamps before October 1582 on the Julian calendar. Arrow's is Gregorian throughout.

use jiff::civil::Date;
use parquet::file::metadata::FileMetaData;
use snapflight_core::instant::{DAY, days_since_1970};

/// 1582-10-15, in days since 1970.
const FIRST_GREGORIAN_DAY: i64 = -141_427;

pub fn is_julian(file: &FileMetaData) -> bool {
    let entry = |key: &str| file.key_value_metadata()?.iter().find(|entry| entry.key == key);
    let major = || entry("org.apache.spark.version")?.value.as_deref()?.split('.').next()?.parse::<u32>().ok();
    entry("org.apache.spark.legacyDateTime").is_some() || major().is_none_or(|major| major < 3)
}

/// The value that reads, on the Gregorian calendar, as `micros` read on the Julian one.
#[inline]
pub fn rebase(micros: i64) -> i64 {
    if micros >= FIRST_GREGORIAN_DAY * DAY {
        return micros;
    }
    // Days since 1 March of year 0 on the Julian calendar, which has a leap day every fourth year.
    let days = micros.div_euclid(DAY) + 719_470;
    let year = (4 * days + 3).div_euclid(1461);
    let day_of_year = days - (1461 * year).div_euclid(4);
    let months_since_march = (5 * day_of_year + 2) / 153;
    let day_of_month = day_of_year - (153 * months_since_march + 2) / 5;
    let (year, month) = (year + (months_since_march + 2) / 12, (months_since_march + 2) % 12 + 1);
    let first = i16::try_from(year).ok().and_then(|year| Date::new(year, month as i8, 1).ok());
    first.map_or(micros, |first| (days_since_1970(first) + day_of_month) * DAY + micros.rem_euclid(DAY))
}

#[cfg(test)]
mod tests {
    use snapflight_core::instant::Written;

    use super::*;

    #[test]
    fn old_timestamps_keep_their_wall_clock() {
        let micros = |text| Written::parse(text).unwrap().micros_in_utc();
        assert_eq!(rebase(-62_135_769_600_000_000), micros("0001-01-01"));
        assert_eq!(rebase(micros("1000-01-06 12:00")), micros("1000-01-01 12:00"));
        assert_eq!(rebase(micros("1582-10-14 23:59")), micros("1582-10-04 23:59"));
        assert_eq!(rebase(micros("1582-10-15")), micros("1582-10-15"));
    }
}

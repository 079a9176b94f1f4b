//! Reads time zones, and instants within them.

use jiff::ZonedDateTime;
use jiff::civil::Time;
use jiff::tz::TimeZone;

use super::scanner::Scanner;
use super::written::Written;
use crate::error::{Error, Result, quoted};

/// Reads a name from the tz database, or an offset such as `+09:00`.
pub fn parse_zone(text: &str) -> Result<TimeZone> {
    let mut scanner = Scanner::new(text);
    if let Some(offset) = scanner.offset()
        && scanner.is_at_end()
    {
        return Ok(TimeZone::fixed(offset));
    }
    TimeZone::get(text.trim()).map_err(|_| {
        Error::invalid(format!(
            "unknown time zone {}; use a name like Asia/Tokyo or an offset like +09:00",
            quoted(text)
        ))
    })
}

/// Reads an instant. The result is in the text's own offset, or in `zone` when it has none.
///
/// A time of day that a clock change skips or repeats is refused. A bare date means the start of its day.
pub fn parse_zoned(text: &str, zone: &TimeZone) -> Result<ZonedDateTime> {
    let written = Written::parse(text)?;
    let civil = written.date.to_datetime(written.time.unwrap_or(Time::midnight()));
    let zone = written.offset.map_or_else(|| zone.clone(), TimeZone::fixed);
    let local = zone.to_ambiguous_zoned_datetime(civil);
    if local.is_ambiguous() && written.time.is_some() {
        return Err(Error::invalid(format!(
            "{} is skipped or repeated by a clock change in {}; add an offset such as +01:00",
            quoted(text),
            zone.iana_name().unwrap_or("its time zone"),
        )));
    }
    local.compatible().map_err(|_| Error::invalid(format!("{} is too far from the present", quoted(text))))
}

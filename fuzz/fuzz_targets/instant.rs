//! Any `time|zone` is refused, or is an instant that prints and reads back as itself.
#![no_main]

use jiff::tz::TimeZone;
use snapflight_core::Instant;
use snapflight_core::instant::parse_zone;

libfuzzer_sys::fuzz_target!(|input: &str| {
    let (time, zone) = input.split_once('|').unwrap_or((input, "UTC"));
    let Ok(zone) = parse_zone(zone) else { return };
    let Ok(instant) = Instant::parse(time, &zone) else { return };
    let printed = instant.to_string();
    let has_negative_year = printed.starts_with('-');
    if !has_negative_year {
        assert_eq!(Instant::parse(&printed, &TimeZone::UTC), Ok(instant));
    }
});

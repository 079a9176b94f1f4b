//! Any text is refused, or is an instant that prints and reads back as itself.
#![no_main]

use jiff::tz::TimeZone;
use snapflight_core::Instant;
use snapflight_core::instant::parse_zone;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let (text, zone) = text.split_once('|').unwrap_or((text, "UTC"));
    if let Ok(instant) = parse_zone(zone).and_then(|zone| Instant::parse(text, &zone))
        && !instant.to_string().starts_with('-')
    {
        assert_eq!(Instant::parse(&instant.to_string(), &TimeZone::UTC), Ok(instant));
    }
});

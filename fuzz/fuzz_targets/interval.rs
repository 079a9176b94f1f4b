//! Any `from|to|interval` is refused, or gives instants in order.
#![no_main]

use snapflight_core::instant::{parse_zone, parse_zoned};
use snapflight_core::interval::Interval;
use snapflight_core::{Instant, Result};

fn series(from: &str, to: &str, interval: &str) -> Result<Vec<Instant>> {
    let zone = parse_zone("America/Sao_Paulo")?;
    Interval::parse(interval)?.series(&parse_zoned(from, &zone)?, &parse_zoned(to, &zone)?)
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let [from, to, interval] = text.splitn(3, '|').collect::<Vec<_>>()[..] {
        assert!(series(from, to, interval).unwrap_or_default().is_sorted());
    }
});

//! Sizes and durations as people write them.

use std::time::Duration;

use anyhow::{Context, Result};
use bytesize::{KIB, Unit};

/// The limits of a container, under version 2 and version 1 of cgroups.
const CGROUP_LIMITS: [&str; 2] = ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"];

/// A number of bytes, such as `512MiB` or `1.5 GB`.
pub fn size(text: &str) -> Result<u64> {
    let text = text.trim();
    parse_size(text).with_context(|| format!("{text:?} is not a size like 512MiB or 4GB"))
}

/// Only the unit is left to `bytesize`. Its whole parser refuses `1iB`, and rounds some fractions to another byte.
fn parse_size(text: &str) -> Option<u64> {
    let number_length = text.bytes().take_while(|byte| byte.is_ascii_digit() || *byte == b'.').count();
    let (number, unit) = text.split_at(number_length);
    let unit = match unit.trim().to_ascii_lowercase().as_str() {
        "" | "i" | "ib" => Unit::Byte,
        named => named.parse().ok()?,
    };
    Some((number.parse::<f64>().ok()? * unit.bytes() as f64) as u64)
}

/// A length of time that is not negative. A day has 24 hours, and a month has no fixed length.
pub fn duration(text: &str) -> Result<Duration> {
    parse_duration(text.trim()).with_context(|| format!("{text:?} is not a duration like 500ms, 10s or 3h"))
}

fn parse_duration(text: &str) -> Option<Duration> {
    let span: jiff::Span = text.parse().ok()?;
    span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()).ok()?.try_into().ok()
}

/// The memory of the machine, or of the container if that is less. Only Linux tells.
pub fn machine_memory() -> Option<u64> {
    let meminfo = std::fs::read_to_string("/proc/meminfo").ok()?;
    let total = meminfo.lines().find_map(|line| line.strip_prefix("MemTotal:"))?;
    let total_kib: u64 = total.split_whitespace().next()?.parse().ok()?;
    let limits = CGROUP_LIMITS.into_iter().filter_map(|path| std::fs::read_to_string(path).ok()?.trim().parse().ok());
    limits.chain([total_kib * KIB]).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_decimal_or_binary() {
        let sizes = ["0", "1.5 GiB", "512Mi", "4gb", "10K"].map(|text| size(text).unwrap());
        assert_eq!(sizes, [0, 3 << 29, 512 << 20, 4_000_000_000, 10_000]);
        assert!(["", "-1GB", "GB", "4 gigs", "1.2.3"].iter().all(|text| size(text).is_err()));
    }

    #[test]
    fn every_unit_has_its_size_in_any_case_and_spacing() {
        for (prefix, power) in [("", 0), ("k", 1), ("m", 2), ("g", 3), ("t", 4)] {
            for (suffix, base) in [("", 1000_u64), ("b", 1000), ("i", 1024), ("ib", 1024)] {
                let unit = format!("{prefix}{suffix}");
                for text in [format!("3{unit}"), format!(" 3. {} ", unit.to_uppercase()), format!("03.0\u{a0}{unit}\n")]
                {
                    assert_eq!(size(&text).unwrap(), 3 * base.pow(power), "{text:?}");
                }
            }
        }
    }

    #[test]
    fn a_size_is_rounded_down_as_a_float_and_saturates() {
        let sizes = [".5k", "1.9", "2.01KB", "99999999999TiB"].map(|text| size(text).unwrap());
        assert_eq!(sizes, [500, 1, 2009, u64::MAX]);
    }

    #[test]
    fn durations_are_not_negative() {
        assert_eq!(
            ["500ms", "3h", "1 day"].map(|text| duration(text).unwrap().as_millis()),
            [500, 10_800_000, 86_400_000]
        );
        assert!(["", "5", "-1s", "1 month"].iter().all(|text| duration(text).is_err()));
    }
}

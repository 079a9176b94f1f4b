//! Sizes and durations as people write them.

use std::time::Duration;

use anyhow::{Context, Result};

pub fn size(text: &str) -> Result<u64> {
    let text = text.trim();
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let unit = unit.trim().to_ascii_lowercase();
    let prefix = unit.strip_suffix('b').unwrap_or(&unit);
    let (prefix, base) = prefix.strip_suffix('i').map_or((prefix, 1000_f64), |prefix| (prefix, 1024.0));
    let power = ["", "k", "m", "g", "t"].iter().position(|known| *known == prefix);
    let bytes = number.parse::<f64>().ok().zip(power).map(|(number, power)| (number * base.powi(power as i32)) as u64);
    bytes.with_context(|| format!("{text:?} is not a size like 512MiB or 4GB"))
}

pub fn duration(text: &str) -> Result<Duration> {
    let span = text.trim().parse::<jiff::Span>().ok();
    let length =
        span.and_then(|span| span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()).ok()?.try_into().ok());
    length.with_context(|| format!("{text:?} is not a duration like 500ms, 10s or 3h"))
}

/// The memory of the machine, or of the container if that is less.
pub fn machine_memory() -> Option<u64> {
    let read = |path: &str| std::fs::read_to_string(path).ok();
    let kibibytes = read("/proc/meminfo")?
        .lines()
        .find_map(|line| line.strip_prefix("MemTotal:")?.split_whitespace().next()?.parse::<u64>().ok())?;
    let limits = ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"];
    limits.into_iter().filter_map(|path| read(path)?.trim().parse().ok()).chain([kibibytes * 1024]).min()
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
    fn durations_are_not_negative() {
        assert_eq!(
            ["500ms", "3h", "1 day"].map(|text| duration(text).unwrap().as_millis()),
            [500, 10_800_000, 86_400_000]
        );
        assert!(["", "5", "-1s", "1 month"].iter().all(|text| duration(text).is_err()));
    }
}

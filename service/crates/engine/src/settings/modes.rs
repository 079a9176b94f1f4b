//! The connector's settings that decide how it writes values.

use serde::Deserialize;

/// How the connector was told to write values, and how to read those that it writes alike.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Modes {
    pub time_precision: Option<TimePrecision>,
    pub decimal_handling: Option<DecimalHandling>,
    pub binary_handling: Option<BinaryHandling>,
    /// What 1970-01-01 00:00:00 is in a `NOT NULL` `DATE` or `DATETIME`.
    pub epoch_dates: Option<StandIn>,
    /// What 2000 is in a `YEAR` that a snapshot has read.
    pub year_2000: Option<StandIn>,
    pub json_times: Option<JsonTimes>,
}

impl Modes {
    /// These modes, with those of `fallback` for the ones that are not set.
    pub(super) fn or(self, fallback: Self) -> Self {
        Self {
            time_precision: self.time_precision.or(fallback.time_precision),
            decimal_handling: self.decimal_handling.or(fallback.decimal_handling),
            binary_handling: self.binary_handling.or(fallback.binary_handling),
            epoch_dates: self.epoch_dates.or(fallback.epoch_dates),
            year_2000: self.year_2000.or(fallback.year_2000),
            json_times: self.json_times.or(fallback.json_times),
        }
    }
}

/// The meaning of a value that Debezium also writes in place of a zero date or a zero year.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StandIn {
    Real,
    Zero,
}

/// What a string such as `2024-01-02 03:04:05` is in a JSON document from the binlog. MySQL prints a `DATETIME` or a
/// `TIME` in a document with six digits of fraction, which Debezium leaves out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JsonTimes {
    Text,
    Typed,
}

/// The values of Debezium's `time.precision.mode`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TimePrecision {
    AdaptiveTimeMicroseconds,
    Connect,
    Microseconds,
    Nanoseconds,
    Isostring,
}

/// The values of Debezium's `decimal.handling.mode`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DecimalHandling {
    Precise,
    String,
    Double,
}

/// The values of Debezium's `binary.handling.mode`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum BinaryHandling {
    Bytes,
    Base64,
    Base64UrlSafe,
    Hex,
}

//! The connector's settings that decide how it writes values.

use serde::Deserialize;

/// How the connector was told to write values. These matter only for events that carry no schema.
#[derive(Clone, Copy, Debug, Default)]
pub struct Modes {
    pub time_precision: Option<TimePrecision>,
    pub decimal_handling: Option<DecimalHandling>,
    pub binary_handling: Option<BinaryHandling>,
}

/// The values of Debezium's `time.precision.mode`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TimePrecision {
    AdaptiveTimeMicroseconds,
    Connect,
    Microseconds,
    Nanoseconds,
    Isostring,
}

/// The values of Debezium's `decimal.handling.mode`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DecimalHandling {
    Precise,
    String,
    Double,
}

/// The values of Debezium's `binary.handling.mode`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum BinaryHandling {
    Bytes,
    Base64,
    Base64UrlSafe,
    Hex,
}

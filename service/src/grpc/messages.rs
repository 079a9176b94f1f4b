//! The engine's descriptions of things, as the typed API's messages.

use std::collections::{BTreeMap, BTreeSet};

use arrow::datatypes::Schema;
use snapflight_core::Instant;
use snapflight_core::position::Sequence;
use snapflight_engine::read::{Checked, CoverageRange, Receipt, TableSummary};
use snapflight_engine::{HotStatus, Pin};
use snapflight_proto::v1::{self, check_instants_response, get_coverage_response, hot_tier};

pub fn timestamp(Instant(micros): Instant) -> prost_types::Timestamp {
    prost_types::Timestamp {
        seconds: micros.div_euclid(1_000_000),
        nanos: (micros.rem_euclid(1_000_000) * 1000) as i32,
    }
}

pub fn duration(micros: i64) -> prost_types::Duration {
    prost_types::Duration { seconds: micros / 1_000_000, nanos: (micros % 1_000_000 * 1000) as i32 }
}

pub fn columns(schema: &Schema) -> Vec<v1::Column> {
    let fields = schema.fields().iter();
    fields.map(|field| v1::Column { name: field.name().clone(), r#type: field.data_type().to_string() }).collect()
}

fn versions(versions: BTreeMap<String, Sequence>) -> BTreeMap<String, u64> {
    versions.into_iter().map(|(source, version)| (source, version.0)).collect()
}

pub fn receipt(receipt: Receipt) -> v1::Receipt {
    v1::Receipt {
        complete: Some(receipt.complete),
        reasons: receipt.reasons,
        exports: receipt.exports.into_iter().collect(),
        log_versions: versions(receipt.log_versions),
        watermarks: receipt.watermarks,
        gaps: receipt.gaps.into_iter().collect(),
        skipped: receipt.skipped,
        verified: receipt.verified,
        assumes: receipt.assumes.into_iter().map(String::from).collect(),
        token: receipt.token.unwrap_or_default(),
        transaction: receipt.transaction.unwrap_or_default(),
        pin: receipt.pin.unwrap_or_default(),
        ceiling: receipt.ceiling.unwrap_or_default(),
    }
}

pub fn table(summary: TableSummary) -> v1::Table {
    v1::Table {
        name: summary.table,
        key: summary.key,
        exports: summary.exports as u64,
        first: summary.first.map(timestamp),
        latest: summary.latest.map(timestamp),
        watermark: summary.watermark.map(timestamp),
        whole_seconds: summary.whole_seconds,
        problems: summary.problems,
    }
}

pub fn coverage_range(range: CoverageRange) -> get_coverage_response::Stretch {
    get_coverage_response::Stretch {
        table: range.table,
        from: Some(timestamp(range.from)),
        to: Some(timestamp(range.to)),
        complete: Some(range.reasons.is_empty()),
        servable: range.servable,
        reasons: range.reasons,
    }
}

/// The gap that a check has found, or `None` where the table is complete at the instant.
pub fn gap(checked: Checked) -> Option<check_instants_response::Gap> {
    let Checked { table, instant, servable, reasons } = checked;
    if reasons.is_empty() {
        return None;
    }
    Some(check_instants_response::Gap { table, instant: Some(timestamp(instant)), servable, reasons })
}

pub fn pin(pin: Pin) -> v1::Pin {
    v1::Pin {
        name: pin.name,
        log_versions: versions(pin.log_versions),
        ceiling: pin.ceiling.map(timestamp),
        created: Some(timestamp(pin.created)),
    }
}

pub fn hot_tier(status: HotStatus) -> v1::HotTier {
    let HotStatus { capacity_bytes, cached_bytes, hot_bytes, rules, held, problems } = status;
    let tables: BTreeSet<&String> = rules.days.keys().chain(rules.dates.keys()).collect();
    let rule = |table: &String| hot_tier::Rule {
        table: table.clone(),
        newest_days: rules.days.get(table).copied().unwrap_or(0),
        dates: rules.dates.get(table).into_iter().flatten().cloned().collect(),
    };
    let held = held
        .into_iter()
        .map(|held| hot_tier::Held { table: held.table, export: held.export, bytes: held.bytes })
        .collect();
    v1::HotTier {
        capacity_bytes,
        cached_bytes,
        hot_bytes,
        rules: tables.into_iter().map(rule).collect(),
        held,
        problems,
    }
}

//! Finds the settings that put every table's answers in doubt, and words their fixes.

use std::borrow::Cow;

use snapflight_core::Result;

use super::properties::Properties;

/// What a setting costs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    /// Changes or values of any table may be lost, so no answer is complete.
    FlagsAll,
    /// The tables or the values that it touches are flagged.
    FlagsSome,
    /// What it may cost cannot be seen in events, so receipts list it as an assumption.
    Assumed,
    /// Answers near the present become complete later than they could.
    Delays,
}

/// A setting that puts answers in doubt. The text names the setting and its fix.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Concern {
    pub severity: Severity,
    pub text: Cow<'static, str>,
}

impl Concern {
    pub(super) fn new(severity: Severity, text: impl Into<Cow<'static, str>>) -> Self {
        Self { severity, text: text.into() }
    }
}

/// The settings under which the connector passes over an event that it cannot handle.
const FAILURE_MODES: [&str; 4] = [
    "event.processing.failure.handling.mode",
    "event.deserialization.failure.handling.mode",
    "inconsistent.schema.handling.mode",
    "errors.tolerance",
];

/// The concerns about changes that make no event.
pub(super) fn lost_changes(properties: &Properties) -> Result<Vec<Concern>> {
    let mut concerns = Vec::new();
    let skipped = properties.word("skipped.operations")?.unwrap_or_else(|| "t".to_owned());
    let skips = |operation| skipped.split(',').any(|item| item.trim() == operation);
    for (operation, changes) in [("c", "inserts"), ("u", "updates"), ("d", "deletes")] {
        if skips(operation) {
            let text = format!("skipped.operations leaves out {changes}; set it to none");
            concerns.push(Concern::new(Severity::FlagsAll, text));
        }
    }
    if skips("t") {
        let text = "no TRUNCATE ran that the schema changes do not show; set skipped.operations=none";
        concerns.push(Concern::new(Severity::Assumed, text));
    }
    if properties.switch("include.schema.changes")? == Some(false) {
        let text = "no DDL changed rows or their values; set include.schema.changes=true";
        concerns.push(Concern::new(Severity::Assumed, text));
    }
    if properties.switch("gtid.source.filter.dml.events")? != Some(false) {
        for setting in ["gtid.source.includes", "gtid.source.excludes"] {
            if properties.get(setting)?.is_some() {
                let text = format!("no change came from a server that {setting} leaves out; remove that setting");
                concerns.push(Concern::new(Severity::Assumed, text));
            }
        }
    }
    for setting in FAILURE_MODES {
        if properties.word(setting)?.is_some_and(|mode| mode != "fail" && mode != "none") {
            let text = format!("the connector passed over no event that it could not handle; remove {setting}");
            concerns.push(Concern::new(Severity::Assumed, text));
        }
    }
    Ok(concerns)
}

/// The concerns about values that reach events changed.
pub(super) fn changed_values(properties: &Properties) -> Result<Vec<Concern>> {
    let mut concerns = Vec::new();
    if properties.switch("enable.time.adjuster")? != Some(false) {
        let text = "no date has a year below 100, which the connector moves to 1970-2069; \
            set enable.time.adjuster=false";
        concerns.push(Concern::new(Severity::Assumed, text));
    }
    for converter in properties.list("converters")? {
        let class = properties.get(&format!("{converter}.type"))?.unwrap_or("");
        if class.ends_with(".TinyIntOneToBooleanConverter") || class.ends_with(".JdbcSinkDataTypesConverter") {
            let text = format!("no TINYINT(1) holds a number but 0 or 1; remove {converter} from converters");
            concerns.push(Concern::new(Severity::Assumed, text));
        } else {
            let text = format!("nothing says what {converter} does to values; remove it from converters");
            concerns.push(Concern::new(Severity::FlagsAll, text));
        }
    }
    Ok(concerns)
}

/// The concerns about knowing that changes have arrived.
pub(super) fn late_arrival(properties: &Properties) -> Result<Vec<Concern>> {
    let mut concerns = Vec::new();
    if properties.switch("provide.transaction.metadata")? != Some(true) {
        let text = "only a later event shows that a transaction is whole; set provide.transaction.metadata=true";
        concerns.push(Concern::new(Severity::Delays, text));
    }
    if properties.get("heartbeat.interval.ms")?.is_none_or(|interval| interval == "0") {
        let text = "the watermark stands still while the database is idle; \
            set heartbeat.interval.ms, and a heartbeat.action.query that writes to a captured table";
        concerns.push(Concern::new(Severity::Delays, text));
    }
    if properties.word("snapshot.mode")?.as_deref() == Some("initial_only") {
        let text = "no change follows the snapshot; set snapshot.mode=initial";
        concerns.push(Concern::new(Severity::Delays, text));
    }
    Ok(concerns)
}

//! The options of CREATE TABLE and ALTER TABLE. Only those on retention have an effect.

use snapflight_core::Result;
use snapflight_engine::managed::{Retention, Transaction};

use crate::syntax::options::OptionsChange;

const RETENTION_DAYS: &str = "DATA_RETENTION_TIME_IN_DAYS";
const EXTENSION_DAYS: &str = "MAX_DATA_EXTENSION_TIME_IN_DAYS";
pub const TABLE_OPTIONS: &[&str] = &[RETENTION_DAYS, EXTENSION_DAYS, "CHANGE_TRACKING", "COMMENT"];
const MAX_DAYS: u64 = 36_500;

/// Applies a statement's options to the retention that is stored under `key`.
pub fn change_retention(transaction: &mut Transaction, key: &str, options: &OptionsChange) -> Result<()> {
    let stored: Retention = transaction.get(key)?.unwrap_or_default();
    let days = changed_days(options, RETENTION_DAYS, stored.days)?;
    let extension_days = changed_days(options, EXTENSION_DAYS, stored.extension_days)?;
    if days.is_none() && extension_days.is_none() {
        transaction.remove::<Retention>(key);
        return Ok(());
    }
    transaction.put(key, &Retention { days, extension_days })
}

fn changed_days(options: &OptionsChange, name: &str, stored: Option<u32>) -> Result<Option<u32>> {
    if options.unsets(name) {
        return Ok(None);
    }
    Ok(options.set.number(name, MAX_DAYS)?.map(|days| days as u32).or(stored))
}

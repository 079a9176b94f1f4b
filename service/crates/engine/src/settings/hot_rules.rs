//! The rules that choose what the hot tier keeps.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

/// Which exports stay in memory. The config file and the state's `hot.json` both hold this form.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HotRules {
    /// For each table, how many of the newest days to keep.
    pub days: BTreeMap<String, u32>,
    /// For each table, the dates to keep, in the server's time zone.
    pub dates: BTreeMap<String, BTreeSet<String>>,
}

//! Decides which of a table's schema changes its log cannot be replayed across, and which put its values in doubt.

use snapflight_core::ddl::{Action, Definition};
use snapflight_core::name::same_name;
use snapflight_core::timeline::Discontinuity;

use super::caveats::Caveat;
use super::summaries::TableSummaries;

/// The schema changes that may have altered rows in a way that is not computed.
pub fn caveats(_table: TableSummaries<'_>) -> Vec<Caveat> {
    Vec::new()
}

/// The schema changes past which the log alone does not give the table's rows, in no order.
pub fn discontinuities(table: TableSummaries<'_>) -> Vec<Discontinuity> {
    let key_follows_ddl = table.source.settings.primary_key(table.name).is_none();
    let mut discontinuities = Vec::new();
    let mut key: Option<&[String]> = None;
    for ddl in table.ddl.iter().map(|change| &change.ddl) {
        let is_rekeyed = key.zip(ddl.definition()).is_some_and(|(key, definition)| !keeps_key(definition, key));
        if let Some(definition) = ddl.definition() {
            key = Some(&definition.key);
        }
        let reason = match ddl.action {
            Action::Drop => "it was dropped or renamed",
            Action::Replace(_) => "a statement moved its rows without row events",
            Action::RenamedFrom(..) => "a table whose rows are not known took its name",
            Action::Alter(_) | Action::Found(_) if is_rekeyed && key_follows_ddl => "its primary key changed",
            _ => continue,
        };
        discontinuities.push(Discontinuity { at: ddl.time, until: ddl.time, reason: reason.into() });
    }
    discontinuities
}

/// Whether a definition's key has the same columns as `old_key`, perhaps under new names.
fn keeps_key(definition: &Definition, old_key: &[String]) -> bool {
    old_key.len() == definition.key.len()
        && old_key.iter().zip(&definition.key).all(|(old, new)| is_same_column(definition, old, new))
}

fn is_same_column(definition: &Definition, old: &str, new: &str) -> bool {
    same_name(old, new)
        || definition.renamed.iter().any(|rename| same_name(&rename.old, old) && same_name(&rename.new, new))
}

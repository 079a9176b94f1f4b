//! Decides what the connector's settings mean for a table's answers.
//!
//! What the settings do to single values is judged where those are decoded, so that only altered values are flagged.

use snapflight_core::Instant;
use snapflight_core::ddl::Action;

use super::caveats::Caveat;
use super::premises::Premise;
use super::summaries::TableSummaries;
use crate::settings::{Connector, Severity};

/// Whether the user has given the connector's settings.
pub fn is_known(table: TableSummaries<'_>) -> bool {
    table.source.settings.connector.is_some()
}

/// Whether the connector's snapshots read all of the table's rows. `None` if its settings are not known.
pub fn snapshot_reads_all_rows(table: TableSummaries<'_>) -> Option<bool> {
    let connector = table.source.settings.connector.as_ref()?;
    Some(connector.snapshot_limited_by(table.name).is_none())
}

/// The settings under which the table's events do not tell all of its changes.
pub fn caveats(table: TableSummaries<'_>) -> Vec<Caveat> {
    let Some(connector) = &table.source.settings.connector else { return Vec::new() };
    let flagging = connector.concerns().iter().filter(|concern| concern.severity == Severity::FlagsAll);
    let mut caveats: Vec<_> = flagging.map(|concern| always(Premise::UnbrokenLog, concern.text.to_string())).collect();
    if let Some(setting) = connector.table_excluded_by(table.name) {
        let reason = format!("the connector's {setting} leaves it out, so its changes are not captured; include it");
        caveats.push(always(Premise::UnbrokenLog, reason));
    }
    caveats.extend(unreliable_key(table, connector).map(|reason| always(Premise::Key, reason)));
    caveats.extend(excluded_columns(table, connector));
    caveats.extend(unread_first_rows(table, connector).map(|reason| always(Premise::Base, reason)));
    caveats
}

/// Nothing says since when a setting has been in force, so no base is clear of it.
fn always(premise: Premise, reason: String) -> Caveat {
    Caveat { at: Instant::MIN, until: Instant::MAX, premise, reason }
}

/// A row image that lacks a known column is flagged where it is decoded. With no schema and no stored base, nothing but
/// the settings tells of such a column, and the answer would simply not have it.
fn excluded_columns(table: TableSummaries<'_>, connector: &Connector) -> Option<Caveat> {
    let knows_columns = !table.stored_bases.is_empty() || table.ddl.iter().any(|own| own.ddl.definition().is_some());
    if knows_columns {
        return None;
    }
    let setting = connector.unseen_columns_excluded_by(table.name)?;
    let reason = format!("the connector's {setting} may leave out some of its columns; remove that, or give --schema");
    Some(always(Premise::ColumnValues, reason))
}

/// Says why the key in the table's events may not pick the row that changed.
fn unreliable_key(table: TableSummaries<'_>, connector: &Connector) -> Option<String> {
    let key = table.declared_key(Instant::MAX)?;
    for column in key {
        if let Some(altered) = connector.column_alteration(table.name, column) {
            return Some(format!("the connector's {} alters its key column {column:?}; remove that", altered.setting));
        }
    }
    let is_configured = table.source.settings.primary_key(table.name).is_some();
    let is_defined = table.ddl.iter().filter_map(|change| change.ddl.definition()).any(|defined| defined.key == key);
    if is_configured || is_defined || !connector.has_custom_key(table.name) {
        return None;
    }
    let remedy = format!("name its primary key with --primary-key {}=COLUMNS", table.name);
    Some(format!("its records are keyed by message.key.columns, whose values may repeat; {remedy}"))
}

/// Says why nothing shows the rows that the table had when the connector started. A snapshot that is in the log was
/// taken under other settings or on a signal, and is judged as a base.
fn unread_first_rows(table: TableSummaries<'_>, connector: &Connector) -> Option<String> {
    let setting = connector.snapshot_limited_by(table.name)?;
    let has_own_start =
        table.ddl.iter().any(|change| matches!(change.ddl.action, Action::Create(_) | Action::RenamedFrom(..)));
    let has_snapshot = table.segments.has_snapshot();
    let is_snapshot_whole = has_snapshot && setting != "snapshot.select.statement.overrides";
    if has_own_start || is_snapshot_whole || table.source.has_stored_bases() {
        return None;
    }
    Some(format!("under the connector's {setting}, no snapshot shows all of its rows; give --exports, or take one"))
}

//! Recognises the copies of a table that online schema changes make, before any rename links them to it.

use snapflight_core::TableName;

/// The endings that gh-ost, pt-online-schema-change and Spirit give a table's name, after one or more underscores.
const SHADOW_SUFFIXES: [&str; 4] = ["_gho", "_del", "_new", "_old"];
/// Large Hadron Migrator puts this before the name.
const MIGRATOR_PREFIX: &str = "lhmn_";

/// Whether `shadow` is named as a tool names its copy of `original`.
pub fn is_shadow_of(shadow: &TableName, original: &TableName) -> bool {
    if shadow.database != original.database {
        return false;
    }
    if shadow.table.strip_prefix(MIGRATOR_PREFIX) == Some(&original.table) {
        return true;
    }
    let Some(prefixed) = SHADOW_SUFFIXES.iter().find_map(|suffix| shadow.table.strip_suffix(suffix)) else {
        return false;
    };
    let Some(prefix) = prefixed.strip_suffix(&original.table) else { return false };
    !prefix.is_empty() && prefix.bytes().all(|byte| byte == b'_')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_tools_spelling_in_the_same_database_is_a_shadow() {
        let original = TableName::new("shop", "users");
        for name in ["_users_gho", "_users_del", "_users_new", "__users_new", "_users_old", "lhmn_users"] {
            assert!(is_shadow_of(&TableName::new("shop", name), &original), "{name}");
        }
        for name in ["users", "users_new", "_users", "_other_users_gho", "_user_gho"] {
            assert!(!is_shadow_of(&TableName::new("shop", name), &original), "{name}");
        }
        assert!(!is_shadow_of(&TableName::new("other", "_users_gho"), &original));
    }
}

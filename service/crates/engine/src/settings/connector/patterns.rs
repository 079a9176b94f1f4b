//! Debezium's lists of regular expressions, by which it picks databases, tables and columns.

use regex::{RegexSet, RegexSetBuilder};
use snapflight_core::{Error, Result};

use super::properties::{Properties, ends_in_escape, without_salt};

/// Regular expressions that each match a whole name, in any letter case.
#[derive(Debug)]
pub struct Patterns(RegexSet);

impl Patterns {
    /// The patterns of a setting, if it is set.
    pub fn of_setting(properties: &Properties, setting: &str) -> Result<Option<Self>> {
        properties.get(setting)?.map(|list| Self::new(split_patterns(list), setting)).transpose()
    }

    /// `setting` is the name by which an error refers to the patterns.
    pub fn new(patterns: impl IntoIterator<Item = impl AsRef<str>>, setting: &str) -> Result<Self> {
        let whole = patterns.into_iter().map(|pattern| format!("^(?:{})$", pattern.as_ref().trim()));
        RegexSetBuilder::new(whole).case_insensitive(true).build().map(Self).map_err(|_| {
            let remedy = "give a copy in which it has no look-around, back-reference or \\Q";
            Error::invalid(format!("{} has a pattern that cannot be read; {remedy}", without_salt(setting)))
        })
    }

    pub fn matches(&self, name: &str) -> bool {
        self.0.is_match(name)
    }

    /// Returns false only if no name of the form `parent.name` matches. It judges by the plain text that each pattern
    /// starts with, in which a dot is taken for a dot.
    fn may_match_under(&self, parent: &str) -> bool {
        let parent = format!("{}.", parent.to_lowercase());
        self.0.patterns().iter().any(|whole| {
            let pattern = whole.trim_start_matches("^(?:").trim_start_matches('^').replace("\\.", ".").to_lowercase();
            let plain = pattern.split(|other: char| !other.is_alphanumeric() && !"_.".contains(other)).next();
            // The last character may be one that the pattern repeats or leaves out.
            let mut start = plain.unwrap_or("").to_owned();
            start.pop();
            pattern.contains('|') || parent.starts_with(&start) || start.starts_with(&parent)
        })
    }
}

/// Splits at each comma that is neither escaped nor part of a count such as `{1,3}`.
fn split_patterns(list: &str) -> Vec<String> {
    let mut patterns: Vec<String> = Vec::new();
    for part in list.split(',') {
        match patterns.last_mut() {
            Some(last) if ends_in_escape(last) => {
                last.pop();
                last.extend([",", part]);
            }
            Some(last) if last.rfind('{') > last.rfind('}') => last.extend([",", part]),
            _ => patterns.push(part.to_owned()),
        }
    }
    patterns
}

/// The lists by which one kind of name is included or excluded.
#[derive(Debug)]
pub struct NameFilter(Vec<NameList>);

#[derive(Debug)]
struct NameList {
    setting: String,
    patterns: Patterns,
    /// Whether a name must match, as opposed to must not.
    includes: bool,
}

impl NameFilter {
    /// `kind` is `database`, `table` or `column`. The names that the lists had before Debezium 1.3 count too.
    pub fn new(properties: &Properties, kind: &str) -> Result<Self> {
        let mut lists = Vec::new();
        for (suffix, includes) in
            [("include.list", true), ("whitelist", true), ("exclude.list", false), ("blacklist", false)]
        {
            let setting = format!("{kind}.{suffix}");
            if let Some(patterns) = Patterns::of_setting(properties, &setting)? {
                lists.push(NameList { setting, patterns, includes });
            }
        }
        Ok(Self(lists))
    }

    /// The setting that leaves a name out, if any does.
    pub fn excluded_by(&self, name: &str) -> Option<&str> {
        let list = self.0.iter().find(|list| list.patterns.matches(name) != list.includes)?;
        Some(&list.setting)
    }

    /// The setting that may leave out some name of the form `parent.name`, if any may.
    pub fn may_exclude_under(&self, parent: &str) -> Option<&str> {
        let any_child = format!("{parent}.\u{1}");
        let list = self.0.iter().find(|list| {
            if list.includes { !list.patterns.matches(&any_child) } else { list.patterns.may_match_under(parent) }
        })?;
        Some(&list.setting)
    }

    pub fn settings(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|list| list.setting.as_str())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_matches_whole_names_in_any_case() {
        let properties = Properties::parse(r#"{"table.include.list": "shop.a|shop.b, shop.log_\\d{1,2}"}"#).unwrap();
        let filter = NameFilter::new(&properties, "table").unwrap();
        for name in ["shop.a", "SHOP.B", "shop.log_12"] {
            assert_eq!(filter.excluded_by(name), None, "{name}");
        }
        for name in ["shop.ab", "myshop.b", "shop.log_123"] {
            assert_eq!(filter.excluded_by(name), Some("table.include.list"), "{name}");
        }
    }

    #[test]
    fn a_list_of_columns_tells_which_tables_it_may_touch() {
        for (setting, touches_orders) in [
            ("column.exclude.list=shop.users.email", false),
            ("column.exclude.list=shop.*.email", true),
            ("column.include.list=shop.users.id,shop.orders.*", false),
        ] {
            let filter = NameFilter::new(&Properties::parse(setting).unwrap(), "column").unwrap();
            assert!(filter.may_exclude_under("shop.users").is_some(), "{setting}");
            assert_eq!(filter.may_exclude_under("shop.orders").is_some(), touches_orders, "{setting}");
        }
    }
}

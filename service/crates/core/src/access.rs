//! What one caller may see and do.

use std::collections::BTreeMap;

use serde::Deserialize;
use strum::Display;

use crate::error::{ErrorKind, Result};
use crate::instant::Instant;
use crate::literal::Literal;
use crate::name::TableName;

/// A class of actions that a principal may be allowed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Right {
    Read,
    Ingest,
    /// This right includes the others.
    Admin,
}

/// Whether `pattern` matches the whole of `name`, in any letter case. A `*` stands for any text.
pub fn fits(pattern: &str, name: &str) -> bool {
    let pattern = pattern.to_lowercase();
    let name = name.to_lowercase();
    let Some((prefix, after_first_star)) = pattern.split_once('*') else { return pattern == name };
    let (middle, suffix) = after_first_star.rsplit_once('*').unwrap_or(("", after_first_star));
    let Some(mut rest) = name.strip_prefix(prefix) else { return false };
    for infix in middle.split('*') {
        let Some((_, after_infix)) = rest.split_once(infix) else { return false };
        rest = after_infix;
    }
    rest.ends_with(suffix)
}

/// A set of names, given as patterns for [`fits`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(transparent)]
pub struct Patterns(pub Vec<String>);

impl Patterns {
    /// Whether a pattern matches `database.table` or `source.database.table`.
    pub fn has_table(&self, source: &str, table: &TableName) -> bool {
        if self.has_name(&table.to_string()) {
            return true;
        }
        // Only a pattern of three parts can name the source, so that `main.*` never takes a source for a database.
        let mut three_part_patterns = self.0.iter().filter(|pattern| pattern.matches('.').count() > 1);
        three_part_patterns.any(|pattern| fits(pattern, &format!("{source}.{table}")))
    }

    pub fn has_name(&self, name: &str) -> bool {
        self.0.iter().any(|pattern| fits(pattern, name))
    }

    /// Whether a pattern matches the column's name, alone or after those of its table, database and source.
    pub fn has_column(&self, source: &str, table: &TableName, column: &str) -> bool {
        let qualifiers = [table.table.clone(), table.to_string(), format!("{source}.{table}")];
        self.has_name(column) || qualifiers.iter().any(|qualifier| self.has_name(&format!("{qualifier}.{column}")))
    }
}

/// A principal's rights, and the limits on what it sees.
#[derive(Clone, Debug, PartialEq)]
pub struct Access {
    pub principal: String,
    pub rights: Vec<Right>,
    /// The tables, views and streams that the principal sees. `None` stands for all of them.
    pub tables: Option<Patterns>,
    /// The row scope: a row can be seen while each of these columns has one of the values listed for it.
    pub rows: BTreeMap<String, Vec<Literal>>,
    /// The tables to which the row scope does not apply.
    pub unscoped: Patterns,
    /// The columns that read as null.
    pub masked: Patterns,
    /// The streams whose tokens the principal may commit.
    pub consumes: Patterns,
    /// The latest instant that the principal may see.
    pub ceiling: Option<Instant>,
}

impl Default for Access {
    /// Full access, which the server's own work has, as does every caller where there is no authentication.
    fn default() -> Self {
        Self {
            principal: "anonymous".into(),
            rights: vec![Right::Admin],
            tables: None,
            rows: BTreeMap::new(),
            unscoped: Patterns::default(),
            masked: Patterns::default(),
            consumes: Patterns::default(),
            ceiling: None,
        }
    }
}

impl Access {
    pub fn has(&self, right: Right) -> bool {
        self.rights.contains(&right) || self.rights.contains(&Right::Admin)
    }

    /// Refuses a principal that lacks `right`. In the message, `action` follows the word "to".
    pub fn require(&self, right: Right, action: &str) -> Result<()> {
        if self.has(right) {
            return Ok(());
        }
        Err(ErrorKind::Denied.error(format!("principal {:?} needs the right {right} to {action}", self.principal)))
    }

    pub fn sees_table(&self, source: &str, table: &TableName) -> bool {
        self.tables.as_ref().is_none_or(|tables| tables.has_table(source, table))
    }

    /// Whether the principal sees the view or stream of this name.
    pub fn sees_name(&self, name: &str) -> bool {
        self.tables.as_ref().is_none_or(|tables| tables.has_name(name))
    }

    /// Whether some rows or columns of the principal's tables are hidden from it.
    pub fn is_filtered(&self) -> bool {
        !self.rows.is_empty() || !self.masked.0.is_empty()
    }

    /// Whether there is anything that the principal may not see. It is then told nothing that quotes an input.
    pub fn is_restricted(&self) -> bool {
        self.is_filtered() || self.tables.is_some() || self.ceiling.is_some() || !self.has(Right::Read)
    }

    /// Refuses a principal that [is filtered](Self::is_filtered). In the message, `action` follows the word "cannot".
    pub fn require_unfiltered(&self, action: &str) -> Result<()> {
        if self.is_filtered() {
            return Err(ErrorKind::Denied.error(format!("a principal with a row scope or a mask cannot {action}")));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_matches_whole_names() {
        for (pattern, expected) in [
            ("*", true),
            ("SHOP.*", true),
            ("*.inv*es", true),
            ("main.shop.invoices", true),
            ("main.*.*", true),
            ("main.*", false),
            ("shop.invoice", false),
            ("hop.*", false),
            ("shop.invoices*s", false),
            ("other.shop.*", false),
        ] {
            let found = Patterns(vec![pattern.into()]).has_table("main", &TableName::new("shop", "Invoices"));
            assert_eq!(found, expected, "{pattern}");
        }
    }
}

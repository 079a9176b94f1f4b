//! Rewrites a syntax tree so that each function in it is a plain call of one that means what the query means.

use datafusion::sql::sqlparser::ast::{Expr, TableFactor};
use jiff::tz::TimeZone;
use snapflight_core::{Instant, Result};

use super::calls::CallContext;
pub use super::forms::casts::IntWidth;
use super::forms::{aggregates, casts, dates, named_calls, special_syntax};
use super::late_binding;
use crate::syntax::walk::{Tree, Visitor};
use crate::types::{Collation, Dialect};

pub struct Rewriter<'a> {
    pub dialect: Dialect,
    /// The value of `now()`.
    pub now: Instant,
    /// The zone of a timestamp literal that has no offset.
    pub zone: &'a TimeZone,
    pub int_width: IntWidth,
}

impl Rewriter<'_> {
    pub fn rewrite(&self, tree: &mut dyn Tree) -> Result<()> {
        let context =
            CallContext { dialect: self.dialect, zone: self.zone.clone(), now: self.now, collation: Collation::BYTES };
        let mut tables = TableFinder { has_found: false };
        tree.walk(&mut tables)?;
        tree.edit_expressions(&mut |expr| {
            if let Some(replacement) = self.replacement(expr, &context, tables.has_found)? {
                *expr = replacement;
            }
            Ok(())
        })?;
        if self.dialect == Dialect::Snowflake {
            tree.edit_expressions(&mut |expr| late_binding::wrap(expr, &context))?;
        }
        Ok(())
    }

    /// What is to stand in the place of an expression, if anything. Its operands have been rewritten already.
    fn replacement(&self, expr: &mut Expr, context: &CallContext, reads_table: bool) -> Result<Option<Expr>> {
        match expr {
            Expr::Function(function) => {
                let name = function.name.to_string().trim_matches(['`', '"']).to_ascii_lowercase();
                if self.dialect == Dialect::MySql
                    && !reads_table
                    && let Some(clock) = dates::exact_clock(&name, function, self.now)
                {
                    return Ok(Some(clock));
                }
                aggregates::normalize(&name, function, self.dialect)?;
                named_calls::replacement(&name, function, context)
            }
            Expr::Cast { .. } | Expr::Convert { .. } | Expr::TypedString(_) => {
                casts::replacement(expr, context, self.int_width)
            }
            _ => Ok(special_syntax::as_call(expr, self.dialect)),
        }
    }
}

struct TableFinder {
    has_found: bool,
}

impl Visitor for TableFinder {
    fn enter_table(&mut self, _: &mut TableFactor) -> Result<()> {
        self.has_found = true;
        Ok(())
    }
}

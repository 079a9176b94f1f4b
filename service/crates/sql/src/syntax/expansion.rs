//! Refuses a query that would grow too large once each common table expression stands wherever it is read.

use std::collections::HashMap;

use datafusion::sql::sqlparser::ast::{Expr, Query, Statement, TableFactor};
use snapflight_core::{Error, ErrorKind, Result};

use super::walk::{Tree, Visitor};

/// Sizes are counted in expressions. Planning a table takes about as long as planning this many.
const SIZE_OF_TABLE: usize = 200;
/// Any query may grow to this size.
const ALWAYS_ALLOWED: usize = 100_000;
/// A larger one may grow to this many times its size as written.
const MOST_GROWTH: usize = 4;

pub fn plan_too_large() -> Error {
    ErrorKind::TooLarge.error(
        "the query is too large to plan, as each WITH clause, view and computed column is repeated wherever it is \
         used; use them fewer times, or split the query",
    )
}

pub fn check_expansion(statement: &mut Statement) -> Result<()> {
    let mut meter = Meter { open: vec![OpenQuery::default()], common_tables: HashMap::new(), written: 0 };
    statement.walk(&mut meter)?;
    let expanded = meter.open.first().map_or(0, |whole| whole.size);
    if expanded > ALWAYS_ALLOWED.max(meter.written.saturating_mul(MOST_GROWTH)) {
        return Err(plan_too_large());
    }
    Ok(())
}

#[derive(Default)]
struct OpenQuery {
    size: usize,
    /// The names of its common tables whose queries are still to be walked, with the next one last.
    coming: Vec<String>,
}

struct Meter {
    /// The queries that are being walked, with the innermost last.
    open: Vec<OpenQuery>,
    /// The size of the largest common table of each name in lower case, whatever its scope.
    common_tables: HashMap<String, usize>,
    written: usize,
}

impl Meter {
    fn add(&mut self, size: usize) {
        if let Some(query) = self.open.last_mut() {
            query.size = query.size.saturating_add(size);
        }
    }
}

impl Visitor for Meter {
    fn enter_query(&mut self, query: &mut Query) {
        let common_tables = query.with.iter().flat_map(|with| &with.cte_tables);
        let coming = common_tables.rev().map(|table| table.alias.name.value.to_lowercase()).collect();
        self.open.push(OpenQuery { size: 0, coming });
    }

    fn leave_query(&mut self) {
        let size = self.open.pop().map_or(0, |query| query.size);
        match self.open.last_mut().and_then(|outer| outer.coming.pop()) {
            Some(name) => {
                let largest = self.common_tables.entry(name).or_default();
                *largest = size.max(*largest);
            }
            None => self.add(size),
        }
    }

    fn enter_table(&mut self, table: &mut TableFactor) -> Result<()> {
        if let TableFactor::Table { name, .. } = table {
            let name = name.0.last().and_then(|part| part.as_ident()).map(|name| name.value.to_lowercase());
            let of_common_table = name.and_then(|name| self.common_tables.get(&name).copied()).unwrap_or(0);
            self.written += SIZE_OF_TABLE;
            self.add(of_common_table.saturating_add(SIZE_OF_TABLE));
        }
        Ok(())
    }

    fn enter_expression(&mut self, _: &mut Expr) {
        self.written += 1;
        self.add(1);
    }
}

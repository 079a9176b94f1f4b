//! Finds what a query compares each of its parameters with, from which their types follow.

use std::collections::BTreeMap;

use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, LimitClause, Query, TableFactor, Value, ValueWithSpan};
use snapflight_core::Result;

use super::parameters::parameter_number;
use super::table_references::last_part;
use super::walk::{Tree, Visitor};

pub enum ParameterUse {
    /// It is compared with a column.
    BesideColumn { table: Option<String>, column: String },
    /// It is a `LIMIT` or an `OFFSET`, or stands beside `COUNT`.
    Count,
}

pub struct NamedTable {
    /// The table's name as SQL.
    pub spelled: String,
    /// What the query calls it.
    pub alias: String,
}

#[derive(Default)]
pub struct ParameterUses {
    /// The first use of each parameter that tells its type, by its number.
    pub uses: BTreeMap<usize, ParameterUse>,
    pub tables: Vec<NamedTable>,
}

impl ParameterUses {
    pub fn of(tree: &mut dyn Tree) -> Result<Self> {
        let mut found = Self::default();
        tree.walk(&mut found)?;
        Ok(found)
    }

    fn note(&mut self, parameter: &Expr, usage: Option<ParameterUse>) {
        if let (Expr::Value(ValueWithSpan { value: Value::Placeholder(placeholder), .. }), Some(usage)) =
            (parameter, usage)
            && let Some(number) = parameter_number(placeholder)
        {
            self.uses.entry(number).or_insert(usage);
        }
    }
}

fn use_beside(operand: &Expr) -> Option<ParameterUse> {
    let (table, column) = match operand {
        Expr::Nested(inner) => return use_beside(inner),
        Expr::Function(call) if last_part(&call.name).eq_ignore_ascii_case("count") => {
            return Some(ParameterUse::Count);
        }
        Expr::Identifier(column) => (None, column),
        Expr::CompoundIdentifier(parts) if let [.., table, column] = &parts[..] => (Some(table.value.clone()), column),
        _ => return None,
    };
    Some(ParameterUse::BesideColumn { table, column: column.value.clone() })
}

impl Visitor for ParameterUses {
    fn enter_query(&mut self, query: &mut Query) {
        let counts = match &query.limit_clause {
            Some(LimitClause::LimitOffset { limit, offset, .. }) => {
                [limit.as_ref(), offset.as_ref().map(|offset| &offset.value)]
            }
            Some(LimitClause::OffsetCommaLimit { offset, limit }) => [Some(limit), Some(offset)],
            None => return,
        };
        counts.into_iter().flatten().for_each(|count| self.note(count, Some(ParameterUse::Count)));
    }

    fn enter_table(&mut self, table: &mut TableFactor) -> Result<()> {
        if let TableFactor::Table { name, alias, args: None, .. } = table {
            let alias = alias.as_ref().map_or_else(|| last_part(name).to_owned(), |alias| alias.name.value.clone());
            self.tables.push(NamedTable { spelled: name.to_string(), alias });
        }
        Ok(())
    }

    fn enter_expression(&mut self, expr: &mut Expr) {
        use BinaryOperator::{Eq, Gt, GtEq, Lt, LtEq, NotEq, Spaceship};
        match expr {
            Expr::BinaryOp { left, op: Eq | NotEq | Lt | LtEq | Gt | GtEq | Spaceship, right } => {
                self.note(left, use_beside(right));
                self.note(right, use_beside(left));
            }
            Expr::Between { expr, low, high, .. } => {
                [low, high].into_iter().for_each(|end| self.note(end, use_beside(expr)))
            }
            Expr::InList { expr, list, .. } => list.iter().for_each(|item| self.note(item, use_beside(expr))),
            _ => {}
        }
    }
}

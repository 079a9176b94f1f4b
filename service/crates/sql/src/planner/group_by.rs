//! Binds the keys of `GROUP BY`, and lists the sets of `ROLLUP`, `CUBE` and `GROUPING SETS`.

use datafusion::logical_expr::Expr;
use datafusion::sql::sqlparser::ast::{self, GroupByExpr, GroupByWithModifier};
use snapflight_core::{Error, ErrorKind, Result};

use super::binder::{Binder, position_of};
use super::clauses::output_or_expression;
use super::computed::LaterColumns;
use super::nodes::unsupported;
use super::scope::Scope;
use crate::syntax::walk::copy;
use crate::types::Typed;

/// `CUBE` has a set for each subset of its expressions.
const MOST_SETS: usize = 4096;

#[derive(Default)]
pub struct GroupKeys {
    pub keys: Vec<Typed>,
    /// For `ROLLUP` and its kin, the indexes of the keys of each set.
    pub sets: Option<Vec<Vec<usize>>>,
}

impl GroupKeys {
    pub fn bind(scope: Scope<'_>, binder: &mut Binder<'_>, group_by: &GroupByExpr) -> Result<Self> {
        let mut bound = Self::default();
        let GroupByExpr::Expressions(exprs, modifiers) = group_by else {
            for output in binder.aliases.iter().filter(|output| !uses_later_column(binder, &output.value.expr)) {
                bound.keys.push(output.value.clone());
            }
            return Ok(bound);
        };
        let single = |expr: &ast::Expr| vec![copy(expr)];
        let mut sets = vec![Vec::new()];
        match &modifiers[..] {
            [GroupByWithModifier::Rollup] => {
                let rollup = ast::Expr::Rollup(exprs.iter().map(single).collect());
                sets = bound.sets_of(scope, binder, &rollup)?;
            }
            [] => {
                for expr in exprs {
                    let own = bound.sets_of(scope, binder, expr)?;
                    if sets.len() * own.len() > MOST_SETS {
                        return Err(too_many_sets());
                    }
                    sets = sets.iter().flat_map(|set| own.iter().map(move |more| [&set[..], more].concat())).collect();
                }
            }
            _ => return Err(unsupported(group_by)),
        }
        if sets.len() > 1 {
            bound.set_sets(sets);
        }
        Ok(bound)
    }

    /// Puts the keys into the order in which the sets first use them.
    fn set_sets(&mut self, mut sets: Vec<Vec<usize>>) {
        let mut used: Vec<usize> = Vec::new();
        for set in &mut sets {
            for index in set.iter_mut() {
                let known = used.iter().position(|old| old == index);
                used.extend(known.is_none().then_some(*index));
                *index = known.unwrap_or(used.len() - 1);
            }
            set.sort_unstable();
            set.dedup();
        }
        self.keys = used.into_iter().map(|old| self.keys[old].clone()).collect();
        self.sets = Some(sets);
    }

    /// The sets that one item of `GROUP BY` stands for. An ordinary expression is one set with one key.
    fn sets_of(&mut self, scope: Scope<'_>, binder: &mut Binder<'_>, item: &ast::Expr) -> Result<Vec<Vec<usize>>> {
        let (ast::Expr::Rollup(lists) | ast::Expr::Cube(lists) | ast::Expr::GroupingSets(lists)) = item else {
            let exprs = if let ast::Expr::Tuple(exprs) = item { &exprs[..] } else { std::slice::from_ref(item) };
            return Ok(vec![self.indexes_of(scope, binder, exprs)?]);
        };
        let lists = lists.iter().map(|list| self.indexes_of(scope, binder, list)).collect::<Result<Vec<_>>>()?;
        Ok(match item {
            ast::Expr::Rollup(_) => (0..=lists.len()).rev().map(|length| lists[..length].concat()).collect(),
            ast::Expr::Cube(_) if lists.len() > MOST_SETS.ilog2() as usize => return Err(too_many_sets()),
            ast::Expr::Cube(_) => lists.iter().fold(vec![Vec::new()], |sets, list| {
                sets.into_iter().flat_map(|set| [[&set[..], list].concat(), set]).collect()
            }),
            _ => lists,
        })
    }

    fn indexes_of(&mut self, scope: Scope<'_>, binder: &mut Binder<'_>, exprs: &[ast::Expr]) -> Result<Vec<usize>> {
        let mut indexes = Vec::new();
        for expr in exprs {
            let is_position = position_of(expr, binder.aliases.len())?.is_some();
            let key = if is_position { output_or_expression(scope, binder, expr)? } else { binder.bind(expr)? };
            if uses_later_column(binder, &key.expr) {
                return Err(Error::invalid(format!(
                    "GROUP BY cannot use {expr}, which is an aggregate or a window function"
                )));
            }
            let known = self.keys.iter().position(|known| known.expr == key.expr);
            indexes.push(known.unwrap_or(self.keys.len()));
            self.keys.extend(known.is_none().then_some(key));
        }
        Ok(indexes)
    }
}

fn too_many_sets() -> Error {
    ErrorKind::TooLarge.error(format!("GROUP BY may have {MOST_SETS} grouping sets"))
}

fn uses_later_column(binder: &Binder<'_>, expr: &Expr) -> bool {
    let used = expr.column_refs();
    let LaterColumns { aggregates, windows, groupings, .. } = &binder.later;
    aggregates.iter().chain(windows).chain(groupings).any(|later| used.contains(&later.column))
}

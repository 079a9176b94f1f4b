//! The clauses of `GROUP_CONCAT`, `LISTAGG` and `ARRAY_AGG`, and the aggregates that DataFusion has by other names.

use datafusion::sql::sqlparser::ast::{
    Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgumentClause, FunctionArguments, Ident, NullTreatment,
    OrderByExpr, Value,
};
use snapflight_core::{Error, Result};

use crate::functions::aggregates::joining::{Joining, WINDOW_PREFIX};
use crate::syntax::expressions::{positional, text};
use crate::syntax::walk::copy;
use crate::types::Dialect;

/// Leaves an aggregate with its separator as its last argument, and its order within its parentheses.
pub fn normalize(name: &str, function: &mut Function, dialect: Dialect) -> Result<()> {
    let FunctionArguments::List(list) = &mut function.args else { return Ok(()) };
    if matches!(name, "listagg" | "array_agg") && !function.within_group.is_empty() {
        list.clauses.push(FunctionArgumentClause::OrderBy(std::mem::take(&mut function.within_group)));
    }
    let mut separator = None;
    match (name, dialect) {
        ("group_concat", _) => {
            separator = Some(text(","));
            for clause in std::mem::take(&mut list.clauses) {
                match clause {
                    FunctionArgumentClause::Separator(given) => separator = Some(Expr::Value(given)),
                    FunctionArgumentClause::OrderBy(keys) => {
                        list.clauses.push(FunctionArgumentClause::OrderBy(without_positions(keys, &list.args)?));
                    }
                    other => list.clauses.push(other),
                }
            }
        }
        ("listagg", _) if list.args.len() == 1 => separator = Some(text("")),
        ("array_agg", Dialect::Snowflake) if function.null_treatment.is_none() => {
            function.null_treatment = Some(NullTreatment::IgnoreNulls);
        }
        ("variance", Dialect::Snowflake) => function.name = vec![Ident::new("var_samp")].into(),
        ("std", Dialect::Snowflake) => function.name = vec![Ident::new("stddev_pop")].into(),
        _ => {}
    }
    list.args.extend(separator.map(|separator| FunctionArg::Unnamed(FunctionArgExpr::Expr(separator))));
    if function.over.is_some() && name.parse::<Joining>().is_ok() {
        function.name = vec![Ident::new([WINDOW_PREFIX, name].concat())].into();
    }
    Ok(())
}

/// In `GROUP_CONCAT`, `ORDER BY 1` means its first argument.
fn without_positions(mut keys: Vec<OrderByExpr>, arguments: &[FunctionArg]) -> Result<Vec<OrderByExpr>> {
    for key in &mut keys {
        if let Expr::Value(value) = &key.expr
            && let Value::Number(digits, _) = &value.value
            && let Ok(position) = digits.parse::<usize>()
        {
            let argument = arguments.get(position.wrapping_sub(1)).and_then(positional);
            key.expr =
                copy(argument.ok_or_else(|| Error::invalid(format!("group_concat has no argument {position}")))?);
        }
    }
    Ok(keys)
}

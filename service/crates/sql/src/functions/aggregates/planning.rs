//! Chooses the aggregate for a call that has MySQL's meaning.

use std::sync::Arc;

use datafusion::functions_aggregate::{array_agg, stddev, variance};
use datafusion::logical_expr::AggregateUDF;
use snapflight_core::Result;

use super::bits;
use super::joining::{self, Joining, WINDOW_PREFIX};
use crate::functions::arguments::{Arguments, operand_text};
use crate::functions::usage::Usage;
use crate::types::SqlType;

/// What the manual lists. The arguments of the first are those of its syntax, and not those that the planner sees.
pub const USAGES: &[Usage] = &[
    Usage("group_concat(value, ...)"),
    Usage("json_arrayagg(value)"),
    Usage("json_objectagg(name, value)"),
    Usage("stddev_pop|stddev|std(number)"),
    Usage("stddev_samp(number)"),
    Usage("var_pop|variance(number)"),
    Usage("var_samp(number)"),
    Usage("bit_and(number)"),
    Usage("bit_or(number)"),
    Usage("bit_xor(number)"),
    Usage("listagg(value[, separator])"),
    Usage("string_agg(value, separator)"),
    Usage("array_agg(value)"),
];

pub fn usage_of(name: &str) -> Option<Usage> {
    let name = name.strip_prefix(WINDOW_PREFIX).unwrap_or(name);
    USAGES.iter().copied().find(|usage| usage.names().any(|own| own == name))
}

pub struct Aggregate {
    pub function: Arc<AggregateUDF>,
    /// The scalar function that each argument goes through first.
    pub conversion: Option<&'static str>,
    pub result_type: SqlType,
}

pub fn choose(usage: Usage, is_window: bool, arguments: &Arguments<'_>) -> Result<Aggregate> {
    let name = usage.name();
    if let Ok(joining) = name.parse::<Joining>() {
        let result_type = match joining {
            Joining::JsonArrayagg | Joining::JsonObjectagg => SqlType::json(),
            Joining::GroupConcat => operand_text(arguments)?,
            Joining::Listagg | Joining::StringAgg => SqlType::text(arguments.collated),
        };
        let types = arguments.all.iter().map(|argument| argument.sql_type.clone()).collect();
        let function = joining::function(joining, is_window, Some(types), result_type.data_type.clone());
        return Ok(Aggregate { function, conversion: None, result_type });
    }
    if let Some(function) = bits::FUNCTIONS.iter().find(|function| function.name() == name) {
        let function = Arc::clone(function);
        return Ok(Aggregate { function, conversion: Some("cast_bits"), result_type: SqlType::unsigned() });
    }
    let function = match name {
        "stddev_pop" => stddev::stddev_pop_udaf(),
        "stddev_samp" => stddev::stddev_udaf(),
        "var_pop" => variance::var_pop_udaf(),
        "var_samp" => variance::var_samp_udaf(),
        _ => {
            let item = arguments.all[0].data_type().clone();
            let result_type = SqlType::of(arrow::datatypes::DataType::new_list(item, true));
            return Ok(Aggregate { function: array_agg::array_agg_udaf(), conversion: None, result_type });
        }
    };
    Ok(Aggregate { function, conversion: Some("cast_double"), result_type: SqlType::double() })
}

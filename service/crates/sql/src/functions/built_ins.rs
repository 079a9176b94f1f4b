//! The functions that are left to DataFusion. One that is not listed here cannot be called.

use crate::types::Dialect;

/// MySQL or Snowflake has each of these, and means the same by it.
pub const SAME_MEANING: &[&str] = &[
    "acosh",
    "asinh",
    "atanh",
    "cbrt",
    "chr",
    "coalesce",
    "contains",
    "cosh",
    "factorial",
    "ifnull",
    "nullif",
    "nvl",
    "nvl2",
    "regexp_count",
    "row",
    "sinh",
    "split_part",
    "tanh",
    "to_time",
    "translate",
    "trunc",
    "uuid",
];

/// These mean what they do in Snowflake. On a source's tables ours stand in, unless they take fewer arguments.
pub const SNOWFLAKES_MEANING: &[&str] = &[
    "abs", "acos", "asin", "atan", "atan2", "ceil", "cos", "cot", "degrees", "exp", "floor", "ln", "lower", "ltrim",
    "pi", "pow", "power", "radians", "round", "rtrim", "sin", "sqrt", "tan", "upper",
];

/// Neither MySQL nor Snowflake has these. Snowflake's `DECODE` has at least three arguments, and this one two.
pub const OWN: &[&str] = &[
    "arrow_cast",
    "arrow_field",
    "arrow_metadata",
    "arrow_try_cast",
    "arrow_typeof",
    "btrim",
    "cast_to_type",
    "date_bin",
    "decode",
    "ends_with",
    "file_row_index",
    "gcd",
    "get_field",
    "input_file_name",
    "isnan",
    "iszero",
    "lcm",
    "levenshtein",
    "make_date",
    "make_time",
    "named_struct",
    "nanvl",
    "regexp_match",
    "signum",
    "starts_with",
    "strpos",
    "struct",
    "substr_index",
    "timezone",
    "to_hex",
    "to_local_time",
    "to_timestamp_micros",
    "to_timestamp_millis",
    "to_timestamp_nanos",
    "to_timestamp_seconds",
    "to_unixtime",
    "try_cast_to_type",
    "union_extract",
    "union_tag",
    "unnest",
    "unnest_outer",
    "with_metadata",
];

/// Without the `$`, these are names of ours. They stand for the formats and units that only DataFusion knows.
pub const SHADOWED: &[&str] = &["$date_part", "$date_trunc", "$random", "$to_char", "$to_date", "$to_timestamp"];

pub const AGGREGATES: &[&str] = &[
    "any_value",
    "approx_distinct",
    "approx_median",
    "approx_percentile_cont",
    "approx_percentile_cont_with_weight",
    "array_agg",
    "avg",
    "bit_and",
    "bit_or",
    "bit_xor",
    "bool_and",
    "bool_or",
    "corr",
    "count",
    "covar",
    "covar_pop",
    "covar_samp",
    "grouping",
    "max",
    "mean",
    "median",
    "min",
    "percentile_cont",
    "quantile_cont",
    "regr_avgx",
    "regr_avgy",
    "regr_count",
    "regr_intercept",
    "regr_r2",
    "regr_slope",
    "regr_sxx",
    "regr_sxy",
    "regr_syy",
    "stddev",
    "stddev_pop",
    "stddev_samp",
    "sum",
    "var",
    "var_pop",
    "var_population",
    "var_samp",
    "var_sample",
];

pub const WINDOW_FUNCTIONS: &[&str] = &[
    "cume_dist",
    "dense_rank",
    "first_value",
    "lag",
    "last_value",
    "lead",
    "nth_value",
    "ntile",
    "percent_rank",
    "rank",
    "row_number",
];

pub fn has_scalar(name: &str) -> bool {
    [SAME_MEANING, SNOWFLAKES_MEANING, OWN].iter().any(|names| names.contains(&name))
}

pub fn has(name: &str) -> bool {
    has_scalar(name) || AGGREGATES.contains(&name) || WINDOW_FUNCTIONS.contains(&name)
}

/// Whether DataFusion's function is called even though we have one of that name.
pub fn is_preferred(name: &str, dialect: Dialect) -> bool {
    dialect == Dialect::Snowflake && SNOWFLAKES_MEANING.contains(&name)
}

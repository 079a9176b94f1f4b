//! The type of a managed table's column, from its declaration or from a query's column.

use arrow::datatypes::{DataType, Field};
use datafusion::sql::sqlparser::tokenizer::Token;
use snapflight_core::column_type::ColumnType;
use snapflight_core::{Error, Result};

use crate::syntax::parser::TokenParser;

const DEFAULT_PRECISION: u32 = 38;
const MAX_PRECISION: u32 = 76;

/// Reads a type in Snowflake's spelling or in MySQL's. As in Snowflake, all integers and floats have 64 bits.
pub fn parse_column_type(parser: &mut TokenParser<'_>) -> Result<ColumnType> {
    let name = parser.word()?.to_ascii_lowercase();
    parser.consume_any(&["precision", "varying"]);
    let modifiers: Vec<u32> =
        if *parser.peek(0) == Token::LParen { parser.list(TokenParser::number)? } else { Vec::new() };
    let length = modifiers.first().copied();
    let scale = modifiers.get(1).copied();
    parser.consume_any(&["with time zone", "with local time zone", "without time zone"]);
    let is_unsigned = parser.consume("unsigned");
    Ok(match name.as_str() {
        "number" | "numeric" | "decimal" | "dec" => decimal(length.unwrap_or(DEFAULT_PRECISION), scale.unwrap_or(0))?,
        "bigint" if is_unsigned => ColumnType::Unsigned,
        "int" | "integer" | "bigint" | "mediumint" | "smallint" | "tinyint" | "byteint" => ColumnType::Int64,
        "float" | "float4" | "float8" | "double" | "real" => ColumnType::Double,
        "boolean" | "bool" => ColumnType::Boolean,
        "string" => ColumnType::Text,
        "variant" | "object" | "array" => ColumnType::Json,
        _ if name.starts_with("timestamp") => ColumnType::Timestamp,
        _ => match ColumnType::of_mysql(&name, length, scale) {
            Some(ColumnType::Bits | ColumnType::Geometry) | None => {
                return Err(Error::invalid(format!("{name:?} is not a type that a table can hold")));
            }
            Some(column_type) => column_type,
        },
    })
}

fn decimal(precision: u32, scale: u32) -> Result<ColumnType> {
    if !(1..=MAX_PRECISION).contains(&precision) || scale > precision {
        return Err(Error::invalid("a decimal has from 1 to 76 digits, and no more than that after the point"));
    }
    Ok(ColumnType::decimal(precision, scale))
}

/// The type that holds all values of a query's column.
pub fn column_type_of(field: &Field) -> Result<ColumnType> {
    Ok(match field.data_type() {
        DataType::Boolean => ColumnType::Boolean,
        DataType::UInt64 => ColumnType::Unsigned,
        DataType::Int64 | DataType::UInt32 => ColumnType::Int64,
        smaller if smaller.is_integer() => ColumnType::Int32,
        DataType::Float32 => ColumnType::Float,
        DataType::Float64 => ColumnType::Double,
        DataType::Decimal128(precision, scale) | DataType::Decimal256(precision, scale) => {
            let digits = u32::from(*precision);
            let scale_digits = u32::from(scale.unsigned_abs());
            // A negative scale stands for zeros before the point.
            if *scale < 0 {
                ColumnType::decimal(digits + scale_digits, 0)
            } else {
                ColumnType::decimal(digits, scale_digits)
            }
        }
        DataType::Date32 => ColumnType::Date,
        DataType::Timestamp(..) => ColumnType::Timestamp,
        DataType::Duration(_) | DataType::Time32(_) | DataType::Time64(_) => ColumnType::Time,
        DataType::Binary | DataType::FixedSizeBinary(_) => ColumnType::Binary,
        DataType::Utf8 | DataType::Null => ColumnType::Text,
        DataType::List(_) | DataType::Struct(_) => ColumnType::Json,
        other => {
            let name = field.name();
            return Err(Error::invalid(format!(
                "column {name:?} is of type {other}, which a table cannot hold; cast it"
            )));
        }
    })
}

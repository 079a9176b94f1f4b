//! The kinds of value that a column can hold, each with one Arrow type.

use arrow::datatypes::{DataType, TimeUnit};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ColumnType {
    Int32,
    Int64,
    Unsigned,
    Bits,
    /// Precision and scale.
    Decimal(u8, u8),
    Float,
    Double,
    Date,
    Timestamp,
    Time,
    Text,
    Json,
    Binary,
    /// MySQL's own form: a four-byte SRID, then WKB.
    Geometry,
    /// Of managed tables only. MySQL has none.
    Boolean,
}

pub const WIDEST_DECIMAL: ColumnType = ColumnType::Decimal(65, 30);

pub fn timestamp_type() -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))
}

impl ColumnType {
    /// The kind of a MySQL type such as `BIGINT UNSIGNED`, given the numbers in its parentheses.
    pub fn of_mysql(type_name: &str, length: Option<u32>, scale: Option<u32>) -> Option<Self> {
        let name = type_name.to_ascii_lowercase();
        let unsigned = name.contains("unsigned") || name.contains("zerofill");
        Some(match name.split([' ', '(']).next()? {
            "tinyint" | "smallint" | "year" | "bool" | "boolean" | "int1" | "int2" => Self::Int32,
            "mediumint" | "middleint" | "int" | "integer" | "int3" | "int4" if unsigned => Self::Int64,
            "mediumint" | "middleint" | "int" | "integer" | "int3" | "int4" => Self::Int32,
            "bigint" | "int8" if !unsigned => Self::Int64,
            "bigint" | "int8" | "serial" => Self::Unsigned,
            "bit" => Self::Bits,
            "decimal" | "numeric" | "dec" | "fixed" => Self::decimal(length.unwrap_or(10), scale.unwrap_or(0)),
            "float" if scale.is_none() && length.is_some_and(|bits| bits > 24) => Self::Double,
            "float" | "float4" => Self::Float,
            "double" | "real" | "float8" => Self::Double,
            "date" => Self::Date,
            "datetime" | "timestamp" => Self::Timestamp,
            "time" => Self::Time,
            "json" => Self::Json,
            "long" if name.contains("varbinary") => Self::Binary,
            "char" | "character" | "varchar" | "nchar" | "nvarchar" | "national" | "long" | "enum" | "set" => {
                Self::Text
            }
            "tinytext" | "text" | "mediumtext" | "longtext" => Self::Text,
            "binary" | "varbinary" | "tinyblob" | "blob" | "mediumblob" | "longblob" => Self::Binary,
            "geometry" | "point" | "linestring" | "polygon" | "geometrycollection" | "geomcollection" => Self::Geometry,
            "multipoint" | "multilinestring" | "multipolygon" => Self::Geometry,
            _ => return None,
        })
    }

    /// A type as it is declared, such as `decimal(12,2)`, with its digits after the point.
    pub fn of_declaration(text: &str) -> Option<(Self, Option<u8>)> {
        let arguments = text.split(['(', ')']).nth(1).unwrap_or("");
        let mut numbers = arguments.split(',').map(|number| number.trim().parse().ok());
        let (length, scale) = (numbers.next().flatten(), numbers.next().flatten());
        Self::of_mysql(text.trim(), length, scale).map(|column_type| (column_type, column_type.declared_digits(length)))
    }

    /// The digits after the point of a decimal, or of a time that is declared with `length`.
    pub fn declared_digits(self, length: Option<u32>) -> Option<u8> {
        match self {
            Self::Decimal(_, scale) => Some(scale),
            Self::Timestamp | Self::Time => Some(length.unwrap_or(0).min(6) as u8),
            _ => None,
        }
    }

    /// A decimal within what Arrow can hold.
    pub fn decimal(precision: u32, scale: u32) -> Self {
        let scale = scale.min(76);
        Self::Decimal(precision.clamp(scale.max(1), 76) as u8, scale as u8)
    }

    pub fn data_type(self) -> DataType {
        match self {
            Self::Int32 => DataType::Int32,
            Self::Int64 => DataType::Int64,
            Self::Unsigned | Self::Bits => DataType::UInt64,
            Self::Decimal(precision @ ..=38, scale) => DataType::Decimal128(precision, scale as i8),
            Self::Decimal(precision, scale) => DataType::Decimal256(precision, scale as i8),
            Self::Float => DataType::Float32,
            Self::Double => DataType::Float64,
            Self::Date => DataType::Date32,
            Self::Timestamp => timestamp_type(),
            Self::Time => DataType::Duration(TimeUnit::Microsecond),
            Self::Text | Self::Json => DataType::Utf8,
            Self::Binary | Self::Geometry => DataType::Binary,
            Self::Boolean => DataType::Boolean,
        }
    }

    pub fn is_integer(self) -> bool {
        matches!(self, Self::Int32 | Self::Int64 | Self::Unsigned)
    }

    /// Digits before and after the point, for the exact numbers.
    fn digits(self) -> Option<(u8, u8)> {
        match self {
            Self::Int32 => Some((10, 0)),
            Self::Int64 => Some((19, 0)),
            Self::Unsigned => Some((20, 0)),
            Self::Decimal(precision, scale) => Some((precision - scale, scale)),
            _ => None,
        }
    }

    /// The narrowest kind that holds every value of both, if there is one.
    pub fn widen(self, other: Self) -> Option<Self> {
        match (self, other) {
            _ if self == other => Some(self),
            (Self::Int32, Self::Int64) | (Self::Int64, Self::Int32) => Some(Self::Int64),
            (Self::Float, Self::Double) | (Self::Double, Self::Float) => Some(Self::Double),
            (Self::Text, number) | (number, Self::Text) if number.is_integer() => Some(Self::Text),
            _ => {
                let ((whole, scale), (other_whole, other_scale)) = (self.digits()?, other.digits()?);
                let scale = scale.max(other_scale);
                let precision = whole.max(other_whole) + scale;
                (precision <= 76).then_some(Self::Decimal(precision, scale))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn widening_holds_both_ranges() {
        assert_eq!(ColumnType::Int32.widen(ColumnType::Int64), Some(ColumnType::Int64));
        assert_eq!(ColumnType::Int64.widen(ColumnType::Unsigned), Some(ColumnType::Decimal(20, 0)));
        assert_eq!(ColumnType::Decimal(12, 2).widen(ColumnType::Decimal(8, 4)), Some(ColumnType::Decimal(14, 4)));
        assert_eq!(ColumnType::Date.widen(ColumnType::Text), None);
    }
}

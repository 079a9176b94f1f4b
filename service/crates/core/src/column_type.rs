//! The types that a column can have, each with one Arrow type.

use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DECIMAL256_MAX_PRECISION, DataType, TimeUnit};
use serde::{Deserialize, Serialize};

/// The most digits after the point that a MySQL time has.
const MAX_TIME_DIGITS: u32 = 6;

/// The most bits of precision with which MySQL's `FLOAT(p)` is still single precision.
const MAX_FLOAT_BITS: u32 = 24;

/// A column's type. MySQL types whose values are read and held alike have the same one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ColumnType {
    Int32,
    Int64,
    /// `BIGINT UNSIGNED`. The narrower unsigned types fit a signed one.
    Unsigned,
    /// `BIT(n)`, as an unsigned number.
    Bits,
    /// A decimal with this precision and scale.
    Decimal(u8, u8),
    Float,
    Double,
    Date,
    /// `DATETIME` or `TIMESTAMP`.
    Timestamp,
    /// `TIME`, which is a duration: it may be negative or longer than a day.
    Time,
    Text,
    Json,
    Binary,
    /// A shape in MySQL's own form: a four-byte SRID, then WKB.
    Geometry,
    /// Only managed tables have this type. MySQL's `BOOLEAN` is an integer.
    Boolean,
}

/// The decimal with MySQL's greatest precision and scale.
pub const WIDEST_DECIMAL: ColumnType = ColumnType::Decimal(65, 30);

/// The Arrow type of instants and of timestamp columns.
pub fn timestamp_type() -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))
}

impl ColumnType {
    /// The column type for a MySQL type such as `BIGINT UNSIGNED`, given the numbers in its parentheses.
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
            "float" if scale.is_none() && length.is_some_and(|bits| bits > MAX_FLOAT_BITS) => Self::Double,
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

    /// Reads a declaration such as `decimal(12,2)`. Returns the type and its [`Self::declared_digits`].
    pub fn of_declaration(text: &str) -> Option<(Self, Option<u8>)> {
        let arguments = text.split(['(', ')']).nth(1).unwrap_or("");
        let mut numbers = arguments.split(',').map(|number| number.trim().parse().ok());
        let length = numbers.next().flatten();
        let scale = numbers.next().flatten();
        let column_type = Self::of_mysql(text.trim(), length, scale)?;
        Some((column_type, column_type.declared_digits(length)))
    }

    /// The digits after the point of a decimal, or of a time that is declared with `length`.
    pub fn declared_digits(self, length: Option<u32>) -> Option<u8> {
        match self {
            Self::Decimal(_, scale) => Some(scale),
            Self::Timestamp | Self::Time => Some(length.unwrap_or(0).min(MAX_TIME_DIGITS) as u8),
            _ => None,
        }
    }

    /// A decimal type, with the precision and scale clamped to what Arrow can hold.
    pub fn decimal(precision: u32, scale: u32) -> Self {
        let max_digits = u32::from(DECIMAL256_MAX_PRECISION);
        let scale = scale.min(max_digits);
        let precision = precision.clamp(scale.max(1), max_digits);
        Self::Decimal(precision as u8, scale as u8)
    }

    pub fn data_type(self) -> DataType {
        match self {
            Self::Int32 => DataType::Int32,
            Self::Int64 => DataType::Int64,
            Self::Unsigned | Self::Bits => DataType::UInt64,
            Self::Decimal(precision @ ..=DECIMAL128_MAX_PRECISION, scale) => {
                DataType::Decimal128(precision, scale as i8)
            }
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

    /// Whether this is one of MySQL's integer types, which `BIT` is not.
    pub fn is_integer(self) -> bool {
        matches!(self, Self::Int32 | Self::Int64 | Self::Unsigned)
    }

    /// The digits that every value of an integer or decimal type fits in.
    fn exact_digits(self) -> Option<Digits> {
        match self {
            Self::Int32 => Some(Digits { before_point: 10, after_point: 0 }),
            Self::Int64 => Some(Digits { before_point: 19, after_point: 0 }),
            Self::Unsigned => Some(Digits { before_point: 20, after_point: 0 }),
            Self::Decimal(precision, scale) => Some(Digits { before_point: precision - scale, after_point: scale }),
            _ => None,
        }
    }

    /// The narrowest type that holds every value of both, if there is one.
    pub fn widen(self, other: Self) -> Option<Self> {
        if self == other {
            return Some(self);
        }
        match (self, other) {
            (Self::Int32, Self::Int64) | (Self::Int64, Self::Int32) => Some(Self::Int64),
            (Self::Float, Self::Double) | (Self::Double, Self::Float) => Some(Self::Double),
            (Self::Text, number) | (number, Self::Text) if number.is_integer() => Some(Self::Text),
            _ => Self::decimal_holding(self.exact_digits()?, other.exact_digits()?),
        }
    }

    /// The narrowest decimal with room for both, unless that is wider than Arrow's widest.
    fn decimal_holding(left: Digits, right: Digits) -> Option<Self> {
        let scale = left.after_point.max(right.after_point);
        let precision = left.before_point.max(right.before_point) + scale;
        (precision <= DECIMAL256_MAX_PRECISION).then_some(Self::Decimal(precision, scale))
    }
}

/// The size of an exact number in decimal digits.
struct Digits {
    before_point: u8,
    after_point: u8,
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

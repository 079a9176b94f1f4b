//! The type of an expression, as MySQL sees it.

use arrow::datatypes::{DataType, TimeUnit};
use snapflight_core::column_type::{ColumnType, timestamp_type};

use super::collated::Collated;
use super::collation::Collation;
use super::labels::Labels;

/// Whose meaning a query has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Dialect {
    /// For a query that reads only sources' tables, and writes nothing.
    MySql,
    Snowflake,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    /// The type of a bare `NULL`.
    Null,
    /// A truth value, which is also the number 0 or 1.
    Boolean,
    /// The narrower unsigned types lie in signed arrays.
    Integer {
        unsigned: bool,
    },
    Year,
    Bits,
    /// `scale` digits are shown after the point. A quotient holds more, which count in further arithmetic.
    Decimal {
        scale: u8,
    },
    Float,
    Double,
    Date,
    /// An instant is counted in UTC. Any other value is a reading of the clock in the session's time zone.
    DateTime {
        digits: u8,
        is_instant: bool,
    },
    Time {
        digits: u8,
    },
    Text(Collated),
    Enum(Labels),
    Set(Labels),
    Json,
    Binary,
    /// A type that MySQL does not have, such as an interval.
    Other,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SqlType {
    pub data_type: DataType,
    pub kind: Kind,
}

impl SqlType {
    /// The type of values of which only the Arrow type is known. Such text is compared by its bytes.
    pub fn of(data_type: DataType) -> Self {
        let kind = match &data_type {
            DataType::Null => Kind::Null,
            DataType::Boolean => Kind::Boolean,
            integer if integer.is_integer() => Kind::Integer { unsigned: integer.is_unsigned_integer() },
            DataType::Decimal128(_, scale) | DataType::Decimal256(_, scale) => {
                Kind::Decimal { scale: u8::try_from(*scale).unwrap_or(0) }
            }
            DataType::Float32 => Kind::Float,
            DataType::Float64 => Kind::Double,
            DataType::Date32 => Kind::Date,
            DataType::Timestamp(..) => Kind::DateTime { digits: 6, is_instant: false },
            DataType::Duration(_) => Kind::Time { digits: 6 },
            DataType::Utf8 | DataType::Utf8View | DataType::LargeUtf8 => {
                Kind::Text(Collated::coercible(Collation::BYTES))
            }
            DataType::Binary | DataType::BinaryView | DataType::LargeBinary => Kind::Binary,
            _ => Kind::Other,
        };
        Self { data_type, kind }
    }

    pub fn boolean() -> Self {
        Self::of(DataType::Boolean)
    }

    pub fn signed() -> Self {
        Self::of(DataType::Int64)
    }

    pub fn unsigned() -> Self {
        Self::of(DataType::UInt64)
    }

    pub fn double() -> Self {
        Self::of(DataType::Float64)
    }

    /// The precision and the scale are clamped to what Arrow can hold.
    pub fn decimal(precision: u8, scale: u8) -> Self {
        Self::of(ColumnType::decimal(precision.into(), scale.into()).data_type())
    }

    pub fn date() -> Self {
        Self::of(DataType::Date32)
    }

    /// A reading of the clock in the session's time zone.
    pub fn datetime(digits: u8) -> Self {
        Self { data_type: timestamp_type(), kind: Kind::DateTime { digits, is_instant: false } }
    }

    pub fn time(digits: u8) -> Self {
        Self { data_type: DataType::Duration(TimeUnit::Microsecond), kind: Kind::Time { digits } }
    }

    pub fn text(collated: Collated) -> Self {
        Self { data_type: DataType::Utf8, kind: Kind::Text(collated) }
    }

    pub fn json() -> Self {
        Self { data_type: DataType::Utf8, kind: Kind::Json }
    }

    pub fn binary() -> Self {
        Self::of(DataType::Binary)
    }

    /// The collation of a type whose values are text.
    pub fn collated(&self) -> Option<Collated> {
        match &self.kind {
            Kind::Text(collated) => Some(*collated),
            Kind::Enum(labels) | Kind::Set(labels) => Some(Collated::implicit(labels.collation)),
            Kind::Json => Some(Collated::implicit(Collation::OF_JSON)),
            _ => None,
        }
    }
}

impl From<&SqlType> for Option<Collated> {
    fn from(sql_type: &SqlType) -> Self {
        sql_type.collated()
    }
}

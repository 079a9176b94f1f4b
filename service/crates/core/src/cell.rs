//! Single values, read from MySQL's text forms and gathered into Arrow arrays. Exports, events, defaults and filters
//! all pass through here, which is what makes one MySQL value one Arrow value.

use std::borrow::Cow;
use std::num::IntErrorKind;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BinaryBuilder, BooleanArray, NullBufferBuilder, PrimitiveArray, StringArray};
use arrow::datatypes::{
    ArrowPrimitiveType, Date32Type, Decimal128Type, Decimal256Type, DurationMicrosecondType, Float32Type, Float64Type,
    Int32Type, Int64Type, TimestampMicrosecondType, UInt64Type, i256,
};

use crate::column_type::ColumnType;
use crate::instant::{HOUR, MINUTE, SECOND, Written, days_since_1970};
use crate::{ErrorKind, Result, json};

#[derive(Clone, Debug, PartialEq)]
pub enum Cell<'a> {
    Null,
    /// Integers, days and microseconds. An unsigned value is held as its bit pattern.
    Int(i64),
    /// Unscaled.
    Decimal(i256),
    Float(f64),
    Bytes(Cow<'a, [u8]>),
}

/// Why a value does not fit its column.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueError {
    /// It is no value of this kind.
    Malformed,
    /// It is of this kind, but beyond the column's range or scale.
    OutOfRange,
}

pub type Parsed<'a> = Result<Cell<'a>, ValueError>;

impl<'a> Cell<'a> {
    pub fn text(text: Cow<'a, str>) -> Self {
        Self::Bytes(match text {
            Cow::Borrowed(text) => text.as_bytes().into(),
            Cow::Owned(text) => text.into_bytes().into(),
        })
    }

    pub fn into_owned(self) -> Cell<'static> {
        match self {
            Self::Null => Cell::Null,
            Self::Int(value) => Cell::Int(value),
            Self::Decimal(value) => Cell::Decimal(value),
            Self::Float(value) => Cell::Float(value),
            Self::Bytes(bytes) => Cell::Bytes(bytes.into_owned().into()),
        }
    }

    /// Reads a value as MySQL prints it.
    pub fn parse(column_type: ColumnType, text: &'a str) -> Parsed<'a> {
        match column_type {
            ColumnType::Int32 | ColumnType::Int64 | ColumnType::Unsigned | ColumnType::Bits => {
                Self::integer(column_type, parse_integer(text)?)
            }
            ColumnType::Decimal(_, scale) => Self::decimal(column_type, parse_unscaled(text, scale)?, scale),
            ColumnType::Float => {
                Ok(Self::Float(f64::from(text.parse::<f64>().map_err(|_| ValueError::Malformed)? as f32)))
            }
            ColumnType::Double => text.parse().map(Self::Float).map_err(|_| ValueError::Malformed),
            ColumnType::Date => Ok(parse_date(text)?.map_or(Self::Null, |at| Self::Int(days_since_1970(at.date)))),
            ColumnType::Timestamp => Ok(parse_date(text)?.map_or(Self::Null, |at| Self::Int(at.micros_in_utc()))),
            ColumnType::Time => parse_time(text).map(Self::Int).ok_or(ValueError::Malformed),
            ColumnType::Boolean => match text.to_ascii_lowercase().as_str() {
                "true" | "t" | "yes" | "y" | "on" | "1" => Ok(Self::Int(1)),
                "false" | "f" | "no" | "n" | "off" | "0" => Ok(Self::Int(0)),
                _ => Err(ValueError::Malformed),
            },
            ColumnType::Json => Ok(Self::text(json::mysql_spelling(text))),
            ColumnType::Text | ColumnType::Binary | ColumnType::Geometry => Ok(Self::text(text.into())),
        }
    }

    pub fn integer(column_type: ColumnType, value: i128) -> Parsed<'a> {
        let fitted = match column_type {
            ColumnType::Int32 | ColumnType::Date => i32::try_from(value).map(i64::from),
            ColumnType::Unsigned | ColumnType::Bits => u64::try_from(value).map(u64::cast_signed),
            ColumnType::Decimal(..) => return Self::decimal(column_type, i256::from_i128(value), 0),
            _ => i64::try_from(value),
        };
        fitted.map(Self::Int).map_err(|_| ValueError::OutOfRange)
    }

    /// The number `unscaled` / 10^`scale`, exactly.
    pub fn decimal(column_type: ColumnType, unscaled: i256, scale: u8) -> Parsed<'a> {
        let ColumnType::Decimal(precision, wanted) = column_type else {
            return Self::integer(
                column_type,
                rescale(unscaled, -i32::from(scale))?.to_i128().ok_or(ValueError::OutOfRange)?,
            );
        };
        let value = rescale(unscaled, i32::from(wanted) - i32::from(scale))?;
        let fits = <Decimal256Type as arrow::datatypes::DecimalType>::is_valid_decimal_precision(value, precision);
        if fits { Ok(Self::Decimal(value)) } else { Err(ValueError::OutOfRange) }
    }
}

fn parse_integer(text: &str) -> Result<i128, ValueError> {
    match text.parse::<i64>() {
        Ok(value) => Ok(value.into()),
        Err(error) if *error.kind() == IntErrorKind::Empty => Err(ValueError::Malformed),
        Err(_) if text.eq_ignore_ascii_case("true") => Ok(1),
        Err(_) if text.eq_ignore_ascii_case("false") => Ok(0),
        Err(_) => parse_unscaled(text, 0)?.to_i128().ok_or(ValueError::OutOfRange),
    }
}

fn rescale(value: i256, digits: i32) -> Result<i256, ValueError> {
    if digits == 0 || value == i256::ZERO {
        return Ok(value);
    }
    let factor = i256::from_i128(10).checked_pow(digits.unsigned_abs()).ok_or(ValueError::OutOfRange)?;
    let exact = match digits {
        1.. => value.checked_mul(factor),
        _ => (value % factor == i256::ZERO).then(|| value / factor),
    };
    exact.ok_or(ValueError::OutOfRange)
}

/// Decimal text, with or without an exponent, times 10^`scale`.
fn parse_unscaled(text: &str, scale: u8) -> Result<i256, ValueError> {
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let exponent = exponent.parse::<i16>().map_err(|_| ValueError::Malformed)?;
    let unsigned = mantissa.strip_prefix(['-', '+']).unwrap_or(mantissa);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    if whole.len() + fraction.len() == 0 || !whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit()) {
        return Err(ValueError::Malformed);
    }
    let fraction = fraction.trim_end_matches('0');
    let mut value = i256::ZERO;
    for digits in whole.as_bytes().chunks(18).chain(fraction.as_bytes().chunks(18)) {
        let part = digits.iter().fold(0, |part, digit| part * 10 + i64::from(digit - b'0'));
        let shifted = value.checked_mul(i256::from(10_i64.pow(digits.len() as u32)));
        value = shifted.and_then(|value| value.checked_add(part.into())).ok_or(ValueError::OutOfRange)?;
    }
    let fraction_digits = i32::try_from(fraction.len()).map_err(|_| ValueError::OutOfRange)?;
    let value = rescale(value, i32::from(scale) + i32::from(exponent) - fraction_digits)?;
    Ok(if mantissa.starts_with('-') { -value } else { value })
}

/// `None` for the dates that MySQL stores but no calendar has, such as `1999-00-20`.
fn parse_date(text: &str) -> Result<Option<Written>, ValueError> {
    if text.starts_with("0000-") {
        return Ok(None);
    }
    Written::parse(text).map(Some).or_else(|_| {
        let shape = |(byte, model): (u8, u8)| if model == b'-' { byte == b'-' } else { byte.is_ascii_digit() };
        let shaped = text.len() >= 10 && text.bytes().zip("9999-99-99".bytes()).all(shape);
        if shaped && Written::parse(&text[..10]).is_err() { Ok(None) } else { Err(ValueError::Malformed) }
    })
}

/// `[-]H:MM[:SS[.ffffff]][Z]`, with any number of hours.
fn parse_time(text: &str) -> Option<i64> {
    let text = text.trim_end_matches('Z');
    let (hours, rest) = text.strip_prefix('-').unwrap_or(text).split_once(':')?;
    let (minutes, seconds) = rest.split_once(':').unwrap_or((rest, "0"));
    let (seconds, fraction) = seconds.split_once('.').unwrap_or((seconds, ""));
    let whole = |text: &str, limit: u16| text.parse::<u16>().ok().filter(|value| *value < limit).map(i64::from);
    fraction.bytes().all(|byte| byte.is_ascii_digit()).then_some(())?;
    let micros = fraction.bytes().chain([b'0'; 6]).take(6).fold(0, |value, digit| value * 10 + i64::from(digit - b'0'));
    let total = whole(hours, 10_000)? * HOUR + whole(minutes, 60)? * MINUTE + whole(seconds, 60)? * SECOND + micros;
    Some(if text.starts_with('-') { -total } else { total })
}

enum Values {
    Ints(Vec<i64>),
    Decimals(Vec<i256>),
    Floats(Vec<f64>),
    Bytes(BinaryBuilder),
}

/// Gathers the cells of one kind.
pub struct ColumnBuilder {
    column_type: ColumnType,
    values: Values,
    nulls: NullBufferBuilder,
    overflowed: bool,
}

impl ColumnBuilder {
    pub fn new(column_type: ColumnType, rows: usize) -> Self {
        let values = match column_type {
            ColumnType::Decimal(..) => Values::Decimals(Vec::with_capacity(rows)),
            ColumnType::Float | ColumnType::Double => Values::Floats(Vec::with_capacity(rows)),
            ColumnType::Text | ColumnType::Json | ColumnType::Binary | ColumnType::Geometry => {
                Values::Bytes(BinaryBuilder::with_capacity(rows, 0))
            }
            _ => Values::Ints(Vec::with_capacity(rows)),
        };
        Self { column_type, values, nulls: NullBufferBuilder::new(rows), overflowed: false }
    }

    pub fn collect<'a>(column_type: ColumnType, cells: impl IntoIterator<Item = Cell<'a>>) -> Result<ArrayRef> {
        let cells = cells.into_iter();
        let mut builder = Self::new(column_type, cells.size_hint().0);
        cells.for_each(|cell| builder.push(&cell));
        builder.finish()
    }

    pub fn rows(&self) -> usize {
        self.nulls.len()
    }

    #[inline]
    pub fn push(&mut self, cell: &Cell<'_>) {
        self.nulls.append(!matches!(cell, Cell::Null));
        match (&mut self.values, cell) {
            (Values::Ints(values), Cell::Int(value)) => values.push(*value),
            (Values::Decimals(values), Cell::Decimal(value)) => values.push(*value),
            (Values::Floats(values), Cell::Float(value)) => values.push(*value),
            (Values::Bytes(values), Cell::Bytes(value)) => {
                self.overflowed |= values.values_slice().len() + value.len() > i32::MAX as usize;
                values.append_value(if self.overflowed { &[] } else { &value[..] });
            }
            (Values::Ints(values), _) => values.push(0),
            (Values::Decimals(values), _) => values.push(i256::ZERO),
            (Values::Floats(values), _) => values.push(0.0),
            (Values::Bytes(values), _) => values.append_null(),
        }
    }

    pub fn finish(mut self) -> Result<ArrayRef> {
        fn array<T: ArrowPrimitiveType>(
            column_type: ColumnType,
            values: Vec<T::Native>,
            nulls: &mut NullBufferBuilder,
        ) -> ArrayRef {
            Arc::new(PrimitiveArray::<T>::new(values.into(), nulls.finish()).with_data_type(column_type.data_type()))
        }
        fn narrowed<A: Copy, B>(values: &[A], narrow: impl Fn(A) -> B) -> Vec<B> {
            values.iter().copied().map(narrow).collect()
        }
        if self.overflowed {
            return Err(ErrorKind::TooLarge.error("one batch of a column holds more than 2 GiB"));
        }
        let (column_type, nulls) = (self.column_type, &mut self.nulls);
        let mut built = match (self.values, column_type) {
            (Values::Ints(values), ColumnType::Int32) => {
                array::<Int32Type>(column_type, narrowed(&values, |v| v as i32), nulls)
            }
            (Values::Ints(values), ColumnType::Date) => {
                array::<Date32Type>(column_type, narrowed(&values, |v| v as i32), nulls)
            }
            (Values::Ints(values), ColumnType::Int64) => array::<Int64Type>(column_type, values, nulls),
            (Values::Ints(values), ColumnType::Timestamp) => {
                array::<TimestampMicrosecondType>(column_type, values, nulls)
            }
            (Values::Ints(values), ColumnType::Time) => array::<DurationMicrosecondType>(column_type, values, nulls),
            (Values::Ints(values), ColumnType::Boolean) => {
                Arc::new(BooleanArray::new(values.iter().map(|value| *value != 0).collect(), nulls.finish()))
            }
            (Values::Ints(values), _) => array::<UInt64Type>(column_type, narrowed(&values, i64::cast_unsigned), nulls),
            (Values::Decimals(values), ColumnType::Decimal(..=38, _)) => {
                array::<Decimal128Type>(column_type, narrowed(&values, i256::as_i128), nulls)
            }
            (Values::Decimals(values), _) => array::<Decimal256Type>(column_type, values, nulls),
            (Values::Floats(values), ColumnType::Float) => {
                array::<Float32Type>(column_type, narrowed(&values, |v| v as f32), nulls)
            }
            (Values::Floats(values), _) => array::<Float64Type>(column_type, values, nulls),
            (Values::Bytes(mut values), ColumnType::Text | ColumnType::Json) => {
                Arc::new(StringArray::try_from_binary(values.finish())?)
            }
            (Values::Bytes(mut values), _) => Arc::new(values.finish()),
        };
        built.shrink_to_fit();
        Ok(built)
    }
}

#[cfg(test)]
mod tests {
    use arrow::util::display::array_value_to_string;

    use super::*;

    fn shown(column_type: ColumnType, text: &str) -> Result<String, ValueError> {
        let array = ColumnBuilder::collect(column_type, [Cell::parse(column_type, text)?]).unwrap();
        Ok(array_value_to_string(&array, 0).unwrap())
    }

    #[test]
    fn text_forms_are_read_exactly() {
        let long = "-12345678901234567890123456789012345.123456789012345678901234567890";
        for (column_type, text, expected) in [
            (ColumnType::Unsigned, "18446744073709551615", "18446744073709551615"),
            (ColumnType::Decimal(65, 30), long, long),
            (ColumnType::Decimal(12, 2), "1.5E+3", "1500.00"),
            (ColumnType::Decimal(4, 4), "-.0585", "-0.0585"),
            (ColumnType::Int32, "7.0", "7"),
            (ColumnType::Float, "3.140000104904175", "3.14"),
            (ColumnType::Date, "1000-01-01", "1000-01-01"),
            (ColumnType::Date, "2024-05-00", ""),
            (ColumnType::Timestamp, "0000-00-00 00:00:00", ""),
            (ColumnType::Timestamp, "9999-12-31T23:59:59.999999Z", "9999-12-31T23:59:59.999999Z"),
        ] {
            assert_eq!(shown(column_type, text).as_deref(), Ok(expected), "{text}");
        }
        assert_eq!(Cell::parse(ColumnType::Time, "-838:59:58.5"), Ok(Cell::Int(-3_020_398_500_000)));
    }

    #[test]
    fn nothing_is_rounded_or_wrapped_to_fit() {
        for (column_type, text) in
            [(ColumnType::Int32, "2147483648"), (ColumnType::Unsigned, "-1"), (ColumnType::Decimal(4, 2), "1.005")]
        {
            assert_eq!(shown(column_type, text), Err(ValueError::OutOfRange), "{text}");
        }
        for (column_type, text) in
            [(ColumnType::Int32, "seven"), (ColumnType::Timestamp, "2024-05-01 noon"), (ColumnType::Time, "1:61")]
        {
            assert_eq!(shown(column_type, text), Err(ValueError::Malformed), "{text}");
        }
    }
}

//! MySQL's date functions, on microseconds in UTC, over the whole range of DATETIME.

use std::fmt::Write;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type};
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility};
use jiff::civil::{Date, DateTime};
use jiff::{SignedDuration, Span};
use snapflight_core::cell::{Cell, ColumnBuilder};
use snapflight_core::column_type::{ColumnType, timestamp_type};
use snapflight_core::error::quoted;
use snapflight_core::instant::{DAY, HOUR, MINUTE, SECOND, Written, parse_zone};
use snapflight_core::{Error, Result, literal};

use self::Takes::{Number, Text, Time};
use crate::errors::to_datafusion;

const EPOCH: DateTime = Date::constant(1970, 1, 1).at(0, 0, 0, 0);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Takes {
    Time,
    Number,
    Text,
}

/// The arguments of one call, none of them null, by type and then in order.
#[derive(Default)]
struct Given<'a> {
    times: Vec<DateTime>,
    numbers: Vec<f64>,
    texts: Vec<&'a str>,
}

type Evaluate = fn(&Given<'_>) -> Result<Option<Cell<'static>>>;

fn micros(time: DateTime) -> i64 {
    time.duration_since(EPOCH).as_micros() as i64
}

fn from_micros(micros: i64) -> Option<DateTime> {
    EPOCH.checked_add(SignedDuration::from_micros(micros)).ok()
}

fn int(value: impl Into<i64>) -> Result<Option<Cell<'static>>> {
    Ok(Some(Cell::Int(value.into())))
}

fn string(value: String) -> Result<Option<Cell<'static>>> {
    Ok(Some(Cell::text(value.into())))
}

fn days(time: DateTime) -> i64 {
    micros(time).div_euclid(DAY)
}

/// With no kind, the result is a date for a date, and otherwise a timestamp. Dates and timestamps are both
/// evaluated as microseconds.
const FUNCTIONS: &[(&str, &[Takes], Option<ColumnType>, Evaluate)] = &[
    ("timestamp", &[Time], Some(ColumnType::Timestamp), |given| int(micros(given.times[0]))),
    ("date", &[Time], Some(ColumnType::Date), |given| int(micros(given.times[0]))),
    ("time", &[Time], Some(ColumnType::Time), |given| int(micros(given.times[0]).rem_euclid(DAY))),
    ("last_day", &[Time], Some(ColumnType::Date), |given| int(micros(given.times[0].last_of_month()))),
    ("year", &[Time], Some(ColumnType::Int32), |given| int(given.times[0].year())),
    ("quarter", &[Time], Some(ColumnType::Int32), |given| int((given.times[0].month() + 2) / 3)),
    ("month", &[Time], Some(ColumnType::Int32), |given| int(given.times[0].month())),
    ("day", &[Time], Some(ColumnType::Int32), |given| int(given.times[0].day())),
    ("dayofmonth", &[Time], Some(ColumnType::Int32), |given| int(given.times[0].day())),
    ("dayofyear", &[Time], Some(ColumnType::Int32), |given| int(given.times[0].day_of_year())),
    ("dayofweek", &[Time], Some(ColumnType::Int32), |given| int(given.times[0].weekday().to_sunday_one_offset())),
    ("weekday", &[Time], Some(ColumnType::Int32), |given| int(given.times[0].weekday().to_monday_zero_offset())),
    ("week", &[Time], Some(ColumnType::Int32), |given| {
        int((given.times[0].day_of_year() + 6 - i16::from(given.times[0].weekday().to_sunday_zero_offset())) / 7)
    }),
    ("weekofyear", &[Time], Some(ColumnType::Int32), |given| int(given.times[0].date().iso_week_date().week())),
    ("hour", &[Time], Some(ColumnType::Int32), |given| int(given.times[0].hour())),
    ("minute", &[Time], Some(ColumnType::Int32), |given| int(given.times[0].minute())),
    ("second", &[Time], Some(ColumnType::Int32), |given| int(given.times[0].second())),
    ("microsecond", &[Time], Some(ColumnType::Int32), |given| int(given.times[0].subsec_nanosecond() / 1000)),
    ("monthname", &[Time], Some(ColumnType::Text), |given| string(format(given.times[0], "%M")?)),
    ("dayname", &[Time], Some(ColumnType::Text), |given| string(format(given.times[0], "%W")?)),
    ("to_days", &[Time], Some(ColumnType::Int64), |given| int(days(given.times[0]) + 719_528)),
    ("unix_timestamp", &[Time], Some(ColumnType::Int64), |given| int(micros(given.times[0]).div_euclid(SECOND))),
    ("from_unixtime", &[Number], Some(ColumnType::Timestamp), |given| int((given.numbers[0] * 1e6).round() as i64)),
    ("datediff", &[Time, Time], Some(ColumnType::Int64), |given| int(days(given.times[0]) - days(given.times[1]))),
    ("timestampdiff", &[Text, Time, Time], Some(ColumnType::Int64), difference),
    ("add_to_date", &[Time, Number, Text], None, add),
    ("add_to_time", &[Time, Number, Text], Some(ColumnType::Timestamp), add),
    ("date_format", &[Time, Text], Some(ColumnType::Text), |given| string(format(given.times[0], given.texts[0])?)),
    ("str_to_date", &[Text, Text], Some(ColumnType::Timestamp), |given| {
        let parsed = jiff::fmt::strtime::parse(strftime(given.texts[1])?, given.texts[0]).ok();
        let time =
            parsed.and_then(|parsed| Some(parsed.to_date().ok()?.to_datetime(parsed.to_time().unwrap_or_default())));
        Ok(time.map(|time| Cell::Int(micros(time))))
    }),
    ("convert_tz", &[Time, Text, Text], Some(ColumnType::Timestamp), |given| {
        let (from, to) = (parse_zone(given.texts[0])?, parse_zone(given.texts[1])?);
        Ok(from.to_timestamp(given.times[0]).ok().map(|instant| Cell::Int(micros(to.to_datetime(instant)))))
    }),
];

enum Unit {
    Micros(i64),
    Months(i64),
}

fn unit(name: &str) -> Result<Unit> {
    Ok(match name {
        "microsecond" => Unit::Micros(1),
        "second" => Unit::Micros(SECOND),
        "minute" => Unit::Micros(MINUTE),
        "hour" => Unit::Micros(HOUR),
        "day" => Unit::Micros(DAY),
        "week" => Unit::Micros(7 * DAY),
        "month" => Unit::Months(1),
        "quarter" => Unit::Months(3),
        "year" => Unit::Months(12),
        _ => return Err(Error::invalid(format!("{} is not a unit from microsecond to year", quoted(name)))),
    })
}

fn add(given: &Given<'_>) -> Result<Option<Cell<'static>>> {
    let (time, amount) = (given.times[0], given.numbers[0] as i64);
    let shifted = match unit(given.texts[0])? {
        Unit::Micros(length) => from_micros(micros(time).saturating_add(amount.saturating_mul(length))),
        Unit::Months(length) => {
            Span::new().try_months(amount.saturating_mul(length)).and_then(|span| time.checked_add(span)).ok()
        }
    };
    Ok(shifted.map(|time| Cell::Int(micros(time))))
}

/// Whole units only.
fn difference(given: &Given<'_>) -> Result<Option<Cell<'static>>> {
    let (from, to) = (given.times[0], given.times[1]);
    match unit(given.texts[0])? {
        Unit::Micros(length) => int((micros(to) - micros(from)) / length),
        Unit::Months(length) => {
            let (early, late) = (from.min(to), from.max(to));
            let months =
                12 * (i64::from(late.year()) - i64::from(early.year())) + i64::from(late.month() - early.month());
            let whole = (months - i64::from((late.day(), late.time()) < (early.day(), early.time()))) / length;
            int(if from <= to { whole } else { -whole })
        }
    }
}

/// A MySQL format as a strftime one.
fn strftime(format: &str) -> Result<String> {
    let (mut out, mut chars) = (String::new(), format.chars());
    while let Some(c) = chars.next() {
        match (c, if c == '%' { chars.next() } else { None }) {
            ('%', None | Some('%')) => out.push_str("%%"),
            (_, None) => out.push(c),
            (_, Some(same @ ('a' | 'b' | 'd' | 'H' | 'I' | 'j' | 'm' | 'p' | 'S' | 'T' | 'U' | 'w' | 'Y' | 'y'))) => {
                out.extend(['%', same])
            }
            (_, Some(other)) => out.push_str(match other {
                'c' => "%-m",
                'e' => "%-d",
                'f' => "%6f",
                'h' => "%I",
                'i' => "%M",
                'k' => "%-H",
                'l' => "%-I",
                'M' => "%B",
                'r' => "%I:%M:%S %p",
                's' => "%S",
                'v' => "%V",
                'W' => "%A",
                'x' => "%G",
                _ => return Err(Error::invalid(format!("the date format specifier %{other} is not supported"))),
            }),
        }
    }
    Ok(out)
}

fn format(time: DateTime, mysql: &str) -> Result<String> {
    let mut out = String::new();
    write!(out, "{}", time.strftime(&strftime(mysql)?))
        .map_err(|_| Error::invalid(format!("{} is no date format", quoted(mysql))))?;
    Ok(out)
}

/// An argument, in the form that its function takes.
enum Column {
    Times(Vec<Option<i64>>),
    Numbers(ArrayRef),
    Texts(ArrayRef),
}

impl Column {
    fn new(array: &ArrayRef, takes: Takes) -> Result<Self> {
        let to = |data_type| cast(array, &data_type).map_err(|error| Error::invalid(error.to_string()));
        Ok(match (takes, array.data_type()) {
            (Number, _) => Self::Numbers(to(DataType::Float64)?),
            (Text, _) => Self::Texts(to(DataType::Utf8)?),
            (Time, DataType::Timestamp(..)) => Self::Times(literal::micros(array)?),
            (Time, DataType::Date32 | DataType::Date64 | DataType::Null) => {
                Self::Times(literal::micros(&to(timestamp_type())?)?)
            }
            (Time, DataType::Utf8 | DataType::Utf8View | DataType::LargeUtf8) => {
                let read = |text: Option<&str>| Some(Written::parse(text?).ok()?.micros_in_utc());
                Self::Times(to(DataType::Utf8)?.as_string::<i32>().iter().map(read).collect())
            }
            (Time, other) => return Err(Error::invalid(format!("a date function cannot take {other}"))),
        })
    }

    /// `None` for null.
    fn give<'a>(&'a self, row: usize, given: &mut Given<'a>) -> Option<()> {
        match self {
            Self::Times(micros) => given.times.push(from_micros(micros[row]?)?),
            Self::Numbers(array) => {
                given.numbers.push(array.is_valid(row).then(|| array.as_primitive::<Float64Type>().value(row))?)
            }
            Self::Texts(array) => given.texts.push(array.is_valid(row).then(|| array.as_string::<i32>().value(row))?),
        }
        Some(())
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct DateFunction {
    index: usize,
    signature: Signature,
}

impl DateFunction {
    fn kind(&self, first: Option<&DataType>) -> ColumnType {
        FUNCTIONS[self.index].2.unwrap_or(if first == Some(&DataType::Date32) {
            ColumnType::Date
        } else {
            ColumnType::Timestamp
        })
    }

    fn evaluate(&self, arrays: &[ArrayRef]) -> Result<ArrayRef> {
        let (_, takes, _, evaluate) = FUNCTIONS[self.index];
        let columns =
            arrays.iter().zip(takes).map(|(array, takes)| Column::new(array, *takes)).collect::<Result<Vec<_>>>()?;
        let (kind, rows) =
            (self.kind(arrays.first().map(|array| array.data_type())), arrays.first().map_or(0, |array| array.len()));
        let (mut results, mut given) = (ColumnBuilder::new(kind, rows), Given::default());
        for row in 0..rows {
            given.times.clear();
            given.numbers.clear();
            given.texts.clear();
            let complete = columns.iter().try_for_each(|column| column.give(row, &mut given));
            results.push(&match complete.map(|()| evaluate(&given)).transpose()?.flatten() {
                Some(Cell::Int(micros)) if kind == ColumnType::Date => Cell::Int(micros.div_euclid(DAY)),
                result => result.unwrap_or(Cell::Null),
            });
        }
        results.finish()
    }
}

impl ScalarUDFImpl for DateFunction {
    fn name(&self) -> &str {
        FUNCTIONS[self.index].0
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, arguments: &[DataType]) -> datafusion::error::Result<DataType> {
        Ok(self.kind(arguments.first()).data_type())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> datafusion::error::Result<ColumnarValue> {
        let results = self.evaluate(&ColumnarValue::values_to_arrays(&call.args)?).map_err(to_datafusion)?;
        if call.args.iter().all(|argument| matches!(argument, ColumnarValue::Scalar(_))) {
            return Ok(ColumnarValue::Scalar(datafusion::scalar::ScalarValue::try_from_array(&results, 0)?));
        }
        Ok(ColumnarValue::Array(results))
    }
}

pub fn functions() -> impl Iterator<Item = Arc<ScalarUDF>> {
    let function = |index: usize| DateFunction {
        index,
        signature: Signature::any(FUNCTIONS[index].1.len(), Volatility::Immutable),
    };
    (0..FUNCTIONS.len()).map(move |index| Arc::new(ScalarUDF::new_from_impl(function(index))))
}

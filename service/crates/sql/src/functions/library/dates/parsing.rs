//! Reads dates and times in MySQL's formats.

use jiff::civil::{Date, DateTime};
use snapflight_core::Result;
use snapflight_core::instant::DAY;

use crate::functions::arguments::Arguments;
use crate::functions::call::Call;
use crate::functions::definition::{Definition, define};
use crate::functions::outcome::{OrNull, Outcome, null_unless};
use crate::functions::values::calendar::{MAX_DIGITS, WeekMode, add_micros, from_micros, midnight};
use crate::functions::values::time_input::{Scanner, full_year, make_date, make_time_of_day};
use crate::functions::values::value::Value;
use crate::types::{Kind, SqlType};

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
const WEEKDAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

pub const FUNCTIONS: &[Definition] = &[define("str_to_date(text, format)", parsed_type, str_to_date)];

/// The specifiers of a literal format decide between a date, a time, and both.
fn parsed_type(arguments: &Arguments<'_>) -> Result<SqlType> {
    let Some(format) = arguments.constant_text(1) else { return Ok(SqlType::datetime(MAX_DIGITS)) };
    let format = format.replace("%%", "");
    let has_any = |specifiers: &str| specifiers.chars().any(|specifier| format.contains(&format!("%{specifier}")));
    let digits = if has_any("f") { MAX_DIGITS } else { 0 };
    Ok(match (has_any("MVUXYWabcjmvuxyw"), has_any("HISThiklrsf")) {
        (_, false) => SqlType::date(),
        (false, true) => SqlType::time(digits),
        (true, true) => SqlType::datetime(digits),
    })
}

fn str_to_date<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    let fields = Fields::parse(&mut Scanner(&call.text(0)?), &call.text(1)?).or_null()?;
    if let Kind::Time { .. } = call.result_kind() {
        null_unless(fields.day == 0)?;
        return fields.time_of_day().map(Value::time).or_null();
    }
    fields.datetime().map(Value::datetime).or_null()
}

/// What a text has said. A field that it has not is zero.
#[derive(Default)]
pub struct Fields {
    year: i64,
    month: i64,
    day: i64,
    day_of_year: i64,
    /// From Monday as 1 to Sunday as 7.
    weekday: i64,
    week: Option<NumberedWeek>,
    year_of_week: Option<i64>,
    hour: i64,
    has_half_day_hour: bool,
    is_afternoon: bool,
    minute: i64,
    second: i64,
    micros: i64,
}

struct NumberedWeek {
    number: i64,
    starts_on_sunday: bool,
}

impl Fields {
    /// The text may end before the format does, and what follows the format is left in the scanner.
    pub fn parse(scanner: &mut Scanner<'_>, format: &str) -> Option<Self> {
        let mut fields = Self::default();
        fields.read(scanner, format)?;
        Some(fields)
    }

    fn read(&mut self, scanner: &mut Scanner<'_>, format: &str) -> Option<()> {
        let mut format = format.chars();
        while let Some(character) = format.next() {
            scanner.skip_spaces();
            if scanner.0.is_empty() {
                break;
            }
            if character == '%' {
                self.read_field(scanner, format.next()?)?;
            } else if !character.is_whitespace() && !scanner.consume(character) {
                return None;
            }
        }
        Some(())
    }

    fn read_field(&mut self, scanner: &mut Scanner<'_>, specifier: char) -> Option<()> {
        match specifier {
            'Y' => {
                let digits = scanner.digits(4);
                let year = digits.parse().ok()?;
                self.year = if digits.len() <= 2 { full_year(year) } else { year };
            }
            'y' => self.year = full_year(scanner.number(2)?),
            'm' | 'c' => self.month = scanner.number(2)?,
            'M' => self.month = number_of_name(scanner, &MONTHS, usize::MAX)?,
            'b' => self.month = number_of_name(scanner, &MONTHS, 3)?,
            'd' | 'e' => self.day = scanner.number(2)?,
            'D' => {
                self.day = scanner.number(2)?;
                scanner.take_while(2, |_| true);
            }
            'j' => self.day_of_year = scanner.number(3)?,
            'W' => self.weekday = number_of_name(scanner, &WEEKDAYS, usize::MAX)?,
            'a' => self.weekday = number_of_name(scanner, &WEEKDAYS, 3)?,
            'w' => self.weekday = (scanner.number(1).filter(|day| *day < 7)? + 6) % 7 + 1,
            'U' | 'u' | 'V' | 'v' => {
                let number = scanner.number(2).filter(|number| *number <= 53)?;
                self.week = Some(NumberedWeek { number, starts_on_sunday: specifier.is_uppercase() });
            }
            'X' | 'x' => self.year_of_week = Some(scanner.number(4)?),
            'H' | 'k' => self.hour = scanner.number(2)?,
            'h' | 'I' | 'l' => {
                self.hour = scanner.number(2).filter(|hour| (1..=12).contains(hour))? % 12;
                self.has_half_day_hour = true;
            }
            'p' if self.has_half_day_hour => self.is_afternoon = number_of_name(scanner, &["am", "pm"], 2)? == 2,
            'i' => self.minute = scanner.number(2)?,
            's' | 'S' => self.second = scanner.number(2)?,
            'f' => self.micros = format!("{:0<6}", scanner.digits(MAX_DIGITS.into())).parse().ok()?,
            'T' => self.read(scanner, "%H:%i:%S")?,
            'r' => self.read(scanner, "%I:%i:%S %p")?,
            '.' => drop(scanner.take_while(usize::MAX, |byte| byte.is_ascii_punctuation())),
            '@' => drop(scanner.take_while(usize::MAX, |byte| byte.is_ascii_alphabetic())),
            '#' => drop(scanner.digits(usize::MAX)),
            _ => return None,
        }
        Some(())
    }

    fn date(&self) -> Option<Date> {
        if let Some(week) = &self.week
            && self.weekday > 0
        {
            let mode = WeekMode::numbered(i64::from(!week.starts_on_sunday));
            let days_into_week = if week.starts_on_sunday { self.weekday % 7 } else { self.weekday - 1 };
            let day = mode.first_day(self.year_of_week.unwrap_or(self.year)) + (week.number - 1) * 7 + days_into_week;
            return from_micros(day * DAY).map(DateTime::date);
        }
        if self.day_of_year > 0 {
            return add_micros(midnight(make_date(self.year, 1, 1)?), (self.day_of_year - 1) * DAY).map(DateTime::date);
        }
        make_date(self.year, self.month, self.day)
    }

    pub fn time_of_day(&self) -> Option<i64> {
        let time = make_time_of_day(self.hour + if self.is_afternoon { 12 } else { 0 }, self.minute, self.second)?;
        Some(time.duration_since(jiff::civil::Time::midnight()).as_micros() as i64 + self.micros)
    }

    pub fn datetime(&self) -> Option<DateTime> {
        add_micros(midnight(self.date()?), self.time_of_day()?)
    }
}

/// Reads a word that starts just one of some names, each cut to `length`. The first name has the number 1.
fn number_of_name(scanner: &mut Scanner<'_>, names: &[&str], length: usize) -> Option<i64> {
    let word = scanner.take_while(usize::MAX, |byte| byte.is_ascii_alphabetic()).to_ascii_lowercase();
    let mut numbers = (1..).zip(names).filter(|(_, name)| word.len() <= length && name.starts_with(&word));
    let (number, _) = numbers.next()?;
    numbers.next().is_none().then_some(number)
}

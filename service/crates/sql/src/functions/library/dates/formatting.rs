//! Writes dates and times in MySQL's formats, such as `%Y-%m-%d %H:%i`.

use jiff::civil::{Date, DateTime};

use crate::functions::arguments::new_text;
use crate::functions::call::Call;
use crate::functions::definition::{Definition, define};
use crate::functions::outcome::{OrNull, Outcome, null_unless};
use crate::functions::values::calendar::{Clock, WeekMode, time_of_day};
use crate::functions::values::value::Value;

pub const FUNCTIONS: &[Definition] = &[
    define("date_format(datetime, format)", new_text, |call| format_datetime(call, call.datetime(0)?)),
    define("time_format(time, format)", new_text, |call| format(call, None, Clock::of(call.time(0)?))),
];

/// The format is the second argument.
pub fn format_datetime<'a>(call: &Call<'a>, time: DateTime) -> Outcome<Value<'a>> {
    format(call, Some(time.date()), Clock::of(time_of_day(time)))
}

fn format<'a>(call: &Call<'a>, date: Option<Date>, clock: Clock) -> Outcome<Value<'a>> {
    let format = call.text(1)?;
    null_unless(!format.is_empty())?;
    let mut text = String::from(if clock.is_negative { "-" } else { "" });
    let mut characters = format.chars();
    while let Some(character) = characters.next() {
        if character == '%' {
            // A percent sign at the end stands for itself.
            call.append(&mut text, &field(characters.next().unwrap_or('%'), date, clock).or_null()?)?;
        } else {
            text.push(character);
        }
    }
    Ok(Value::text(text))
}

/// With no date, its numbers are zero and its names are missing. An unknown specifier stands for itself.
fn field(specifier: char, date: Option<Date>, clock: Clock) -> Option<String> {
    let (year, month, day) = date.map_or((0, 0, 0), |date| (date.year(), date.month(), date.day()));
    let week = |mode| Some(WeekMode::numbered(mode).week_of(date?));
    let half_day_hour = (clock.hours + 11) % 12 + 1;
    let half_day = if clock.hours % 24 < 12 { "AM" } else { "PM" };
    Some(match specifier {
        'Y' => format!("{year:04}"),
        'y' => format!("{:02}", year % 100),
        'm' => format!("{month:02}"),
        'c' => month.to_string(),
        'M' => date?.strftime("%B").to_string(),
        'b' => date?.strftime("%b").to_string(),
        'd' => format!("{day:02}"),
        'e' => day.to_string(),
        'D' => format!("{day}{}", ordinal_suffix(date?.day())),
        'j' => format!("{:03}", date?.day_of_year()),
        'W' => date?.strftime("%A").to_string(),
        'a' => date?.strftime("%a").to_string(),
        'w' => date?.weekday().to_sunday_zero_offset().to_string(),
        'U' => format!("{:02}", week(0)?.number),
        'u' => format!("{:02}", week(1)?.number),
        'V' => format!("{:02}", week(2)?.number),
        'v' => format!("{:02}", week(3)?.number),
        'X' => format!("{:04}", week(2)?.year),
        'x' => format!("{:04}", week(3)?.year),
        'H' => format!("{:02}", clock.hours),
        'k' => clock.hours.to_string(),
        'h' | 'I' => format!("{half_day_hour:02}"),
        'l' => half_day_hour.to_string(),
        'p' => half_day.to_owned(),
        'i' => format!("{:02}", clock.minutes),
        's' | 'S' => format!("{:02}", clock.seconds),
        'f' => format!("{:06}", clock.micros),
        'T' => Clock { is_negative: false, ..clock }.text(":", 0),
        'r' => format!("{half_day_hour:02}:{:02}:{:02} {half_day}", clock.minutes, clock.seconds),
        other => other.to_string(),
    })
}

fn ordinal_suffix(day: i8) -> &'static str {
    match day {
        1 | 21 | 31 => "st",
        2 | 22 => "nd",
        3 | 23 => "rd",
        _ => "th",
    }
}

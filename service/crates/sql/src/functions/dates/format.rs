//! Writes and reads times in MySQL's formats, such as `%Y-%m-%d %H:%i`.

use std::fmt::Write;

use jiff::civil::DateTime;
use jiff::fmt::strtime;
use snapflight_core::error::quoted;
use snapflight_core::{Error, Result};

pub fn format_time(time: DateTime, format: &str) -> Result<String> {
    let mut text = String::new();
    write!(text, "{}", time.strftime(&to_strftime(format)?))
        .map_err(|_| Error::invalid(format!("{} is no date format", quoted(format))))?;
    Ok(text)
}

/// Returns `None` if the text does not fit the format, or gives no date. A missing time of day is midnight.
pub fn parse_time(text: &str, format: &str) -> Result<Option<DateTime>> {
    let Ok(parsed) = strtime::parse(to_strftime(format)?, text) else { return Ok(None) };
    let Ok(date) = parsed.to_date() else { return Ok(None) };
    Ok(Some(date.to_datetime(parsed.to_time().unwrap_or_default())))
}

/// Translates one of MySQL's formats to one of `strftime`.
fn to_strftime(format: &str) -> Result<String> {
    let mut translated = String::new();
    let mut characters = format.chars();
    while let Some(character) = characters.next() {
        if character != '%' {
            translated.push(character);
            continue;
        }
        // A percent sign at the end stands for itself.
        let specifier = characters.next().unwrap_or('%');
        let replacement = match specifier {
            '%' | 'a' | 'b' | 'd' | 'H' | 'I' | 'j' | 'm' | 'p' | 'S' | 'T' | 'U' | 'w' | 'Y' | 'y' => {
                translated.extend(['%', specifier]);
                continue;
            }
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
            _ => return Err(Error::invalid(format!("the date format specifier %{specifier} is not supported"))),
        };
        translated.push_str(replacement);
    }
    Ok(translated)
}

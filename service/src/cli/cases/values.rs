//! Undoes what spreadsheets do to dates and whole numbers, where nothing was lost by it.

use anyhow::{Result, bail};
use snapflight_core::instant::Written;

const MONTHS: u8 = 12;
/// What may stand between the groups of a number's digits, or before its fraction.
const NUMBER_SEPARATORS: [char; 7] = [',', '.', ' ', '\'', '\u{2019}', '\u{a0}', '\u{202f}'];
const GROUP_DIGITS: usize = 3;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum DateOrder {
    /// 21/10/2025
    Dmy,
    /// 10/21/2025
    Mdy,
}

/// A date that ends in its year, so that either of its first two numbers may be the month.
struct YearLast<'a> {
    first: u8,
    second: u8,
    /// The text from the year on.
    rest: &'a str,
}

impl<'a> YearLast<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        let mut parts = text.splitn(3, ['/', '.', '-']);
        let first = day_or_month(parts.next()?)?;
        let second = day_or_month(parts.next()?)?;
        Some(Self { first, second, rest: parts.next()? })
    }
}

fn day_or_month(digits: &str) -> Option<u8> {
    if digits.len() > 2 {
        return None;
    }
    digits.parse().ok()
}

/// The one order in which all of the dates exist.
pub fn evident_order<'a>(texts: impl Iterator<Item = &'a str>) -> Option<DateOrder> {
    let mut first_is_day = false;
    let mut second_is_day = false;
    for date in texts.filter_map(YearLast::parse) {
        first_is_day |= date.first > MONTHS;
        second_is_day |= date.second > MONTHS;
    }
    match (first_is_day, second_is_day) {
        (true, false) => Some(DateOrder::Dmy),
        (false, true) => Some(DateOrder::Mdy),
        _ => None,
    }
}

/// An instant as the server reads it, with its year first.
pub fn instant(text: &str, order: Option<DateOrder>) -> Result<String> {
    let mut text = text.replace(['\u{a0}', '\u{202f}'], " ");
    if let Some(YearLast { first, second, rest }) = YearLast::parse(&text) {
        let (year, time) = rest.split_at(rest.bytes().take_while(u8::is_ascii_digit).count());
        if year.len() != 4 {
            bail!("{text:?} has no four-digit year; write it like 2025-10-21 09:00");
        }
        let (month, day) = match order {
            Some(DateOrder::Dmy) => (second, first),
            Some(DateOrder::Mdy) => (first, second),
            None if first == second => (first, second),
            None => bail!("{text:?} is ambiguous, as either number may be the month; give --date-order dmy or mdy"),
        };
        text = format!("{year}-{month:02}-{day:02}{time}");
    }
    Written::parse(&text)?;
    Ok(text)
}

/// A whole number as plain digits, without separators of thousands or a fraction of zeros.
pub fn whole_number(text: &str) -> Result<String> {
    let (sign, digits) = match text.strip_prefix(['-', '\u{2212}']) {
        Some(digits) => ("-", digits),
        None => ("", text.trim_start_matches('+')),
    };
    let mut groups: Vec<&str> = digits.split(NUMBER_SEPARATORS).collect();
    if groups.iter().any(|group| group.is_empty() || !group.bytes().all(|byte| byte.is_ascii_digit())) {
        bail!("{text:?} is not a whole number in full; format the column as text and save again");
    }
    if let Some((_, last)) = digits.rsplit_once([',', '.'])
        && last.bytes().all(|byte| byte == b'0')
    {
        let is_fraction = last.len() != GROUP_DIGITS;
        if is_fraction {
            groups.pop();
        } else if groups.len() == 2 {
            // 1.000 is one in some countries, and a thousand in others.
            bail!("{text:?} is ambiguous; write the number with no separator");
        }
    }
    if let [leading, thousands @ ..] = &groups[..]
        && !thousands.is_empty()
        && (leading.len() > GROUP_DIGITS || thousands.iter().any(|group| group.len() != GROUP_DIGITS))
    {
        bail!("{text:?} is not a whole number");
    }
    Ok(format!("{sign}{}", groups.concat()))
}

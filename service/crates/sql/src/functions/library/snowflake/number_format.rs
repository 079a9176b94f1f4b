//! Snowflake's formats of numbers with fixed positions, such as `FM$999,990.00`.

use bigdecimal::BigDecimal;
use snapflight_core::error::quoted;
use snapflight_core::{Error, Result};

use crate::functions::values::numbers::round_decimal;

const MAX_FORMAT_LENGTH: usize = 200;

/// Where the sign goes.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Sign {
    /// Before the digits, a minus or a space.
    Implicit,
    /// `S` before the digits, a minus or a plus.
    Leading,
    /// `S` after the digits.
    Trailing,
    /// `MI` after the digits, a minus or a space.
    TrailingMinus,
}

struct Format {
    /// `FM`: no spaces stand for what is left out.
    is_compact: bool,
    has_dollar: bool,
    sign: Sign,
    /// The `9`s, `0`s and commas before the point.
    whole: String,
    /// The `9`s and `0`s after the point, if there is one.
    fraction: Option<String>,
}

impl Format {
    fn parse(text: &str) -> Option<Self> {
        let text = text.to_ascii_uppercase().replace('G', ",").replace('D', ".");
        let mut rest = text.as_str();
        let mut take_prefix = |prefix: &str| rest.strip_prefix(prefix).map(|after| rest = after).is_some();
        let is_compact = take_prefix("FM");
        let mut sign = if take_prefix("S") { Sign::Leading } else { Sign::Implicit };
        let has_dollar = take_prefix("$");
        for (suffix, trailing) in [("S", Sign::Trailing), ("MI", Sign::TrailingMinus)] {
            if let (Sign::Implicit, Some(before)) = (sign, rest.strip_suffix(suffix)) {
                sign = trailing;
                rest = before;
            }
        }
        let (whole, fraction) = rest.split_once('.').map_or((rest, None), |(whole, fraction)| (whole, Some(fraction)));
        let is_known = whole.chars().all(|element| "90,".contains(element))
            && fraction.unwrap_or("").chars().all(|element| "90".contains(element))
            && (1..=MAX_FORMAT_LENGTH).contains(&rest.len());
        is_known.then(|| Self { is_compact, has_dollar, sign, whole: whole.into(), fraction: fraction.map(Into::into) })
    }

    /// The digits before the point, without the places that stay empty. It is `None` if they do not fit.
    fn whole_digits(&self, digits: &str) -> Option<String> {
        let first_zero = self.whole.find('0').unwrap_or(self.whole.len());
        let mut digits = digits.chars().rev().peekable();
        let mut reversed = String::new();
        for (index, element) in self.whole.char_indices().rev() {
            if digits.peek().is_none() && index < first_zero {
                break;
            }
            reversed.push(if element == ',' { ',' } else { digits.next().unwrap_or('0') });
        }
        digits.next().is_none().then(|| reversed.chars().rev().collect())
    }
}

/// A number that does not fit has a `#` for each digit.
pub fn format_number(number: &BigDecimal, format: &str) -> Result<String> {
    let Some(format) = Format::parse(format) else {
        let known = "9, 0, a comma, a point, $, S, MI and FM";
        return Err(Error::invalid(format!("the format {} is not supported; it may have {known}", quoted(format))));
    };
    let places = format.fraction.as_deref().unwrap_or("");
    let rounded = round_decimal(number, places.len() as i64);
    let digits = rounded.abs().to_plain_string();
    let (whole, fraction) = digits.split_once('.').unwrap_or((&digits, ""));
    let needed_places = fraction.trim_end_matches('0').len().max(places.rfind('0').map_or(0, |last| last + 1));
    let whole = if whole == "0" && needed_places > 0 { "" } else { whole };
    let (whole, fraction) = match format.whole_digits(whole) {
        Some(whole) => (whole, fraction[..needed_places].to_owned()),
        None => (format.whole.replace(['9', '0'], "#"), "#".repeat(places.len())),
    };

    let sign = match format.sign {
        _ if rounded < 0 => "-",
        Sign::Leading | Sign::Trailing => "+",
        Sign::Implicit | Sign::TrailingMinus => " ",
    };
    let (before, after) = if matches!(format.sign, Sign::Implicit | Sign::Leading) { (sign, "") } else { ("", sign) };
    let padding = " ".repeat(format.whole.len() - whole.len());
    let dollar = if format.has_dollar { "$" } else { "" };
    let point = if format.fraction.is_some() { "." } else { "" };
    let text = format!("{padding}{before}{dollar}{whole}{point}{fraction:<width$}{after}", width = places.len());
    Ok(if format.is_compact { text.replace(' ', "") } else { text })
}

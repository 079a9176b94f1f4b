//! Reads a column's default, and works out the value that MySQL stores for it in the rows that are there.

use arrow::datatypes::i256;
use snapflight_core::column_type::ColumnType;
use snapflight_core::conversion::round_decimal;
use snapflight_core::ddl::Fill;
use snapflight_core::declaration::Declaration;

use super::tokens::{Token, TokenCursor};

/// Under these introducers a string's characters are those of the statement.
const PLAIN_INTRODUCERS: [&str; 4] = ["_utf8mb4", "_utf8mb3", "_utf8", "_ascii"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DefaultValue {
    Null,
    /// A number as it was written, with its sign.
    Number(String),
    Text(String),
    /// A hexadecimal or bit literal.
    Bytes(Vec<u8>),
    /// An expression, or a literal whose value depends on the session.
    Computed,
}

impl DefaultValue {
    /// Reads what follows `DEFAULT`.
    pub fn read(tokens: &mut TokenCursor) -> Option<Self> {
        let Some(mut expression) = tokens.take_group() else { return Self::read_literal(tokens) };
        match Self::read_literal(&mut expression) {
            Some(literal) if expression.is_at_end() => Some(literal),
            _ => Some(Self::Computed),
        }
    }

    fn read_literal(tokens: &mut TokenCursor) -> Option<Self> {
        if tokens.take("-") {
            return Some(Self::Number(format!("-{}", tokens.take_keyword()?)));
        }
        tokens.take("+");
        let Some(word) = tokens.take_keyword() else { return Self::read_quoted(tokens) };
        if let Some(digits) = word.strip_prefix("0x") {
            return Some(bytes_of(digits, 4));
        }
        if let Some(digits) = word.strip_prefix("0b") {
            return Some(bytes_of(digits, 1));
        }
        Some(match word.as_str() {
            "null" => Self::Null,
            "true" => Self::Number("1".into()),
            "false" => Self::Number("0".into()),
            "date" | "time" | "timestamp" => Self::read_quoted(tokens)?,
            _ if word.starts_with(|first: char| first.is_ascii_digit() || first == '.') => Self::Number(word),
            _ if word.starts_with('_') => match Self::read_quoted(tokens)? {
                Self::Text(text) if text.is_ascii() || PLAIN_INTRODUCERS.contains(&word.as_str()) => Self::Text(text),
                _ => Self::Computed,
            },
            _ => {
                // The word is a function, such as `NOW(3)`.
                tokens.take_group();
                Self::Computed
            }
        })
    }

    fn read_quoted(tokens: &mut TokenCursor) -> Option<Self> {
        let mut text = match tokens.take_token()? {
            Token::Bits(digits) => return Some(bytes_of(&digits, 1)),
            Token::DoubleQuoted(text) if text.contains('\\') => return Some(Self::Computed),
            Token::String(text) | Token::DoubleQuoted(text) => text,
            _ => return None,
        };
        while matches!(tokens.peek(), Some(Token::String(_))) {
            text += &tokens.take_text()?;
        }
        // The tokenizer makes the first two of `\a` and `\f`, which MySQL does not. The last stands for lost bytes.
        if text.contains(['\u{7}', '\u{c}', char::REPLACEMENT_CHARACTER]) {
            return Some(Self::Computed);
        }
        Some(Self::Text(text))
    }
}

/// The bytes of a literal whose digits have so many bits each.
fn bytes_of(digits: &str, bits_per_digit: usize) -> DefaultValue {
    let bytes = digits.as_bytes().rchunks(8 / bits_per_digit).rev();
    let bytes = bytes.map(|byte| u8::from_str_radix(str::from_utf8(byte).ok()?, 1 << bits_per_digit).ok());
    bytes.collect::<Option<_>>().map_or(DefaultValue::Computed, DefaultValue::Bytes)
}

/// What the rows that were there hold in a column that is added with this default.
pub fn fill(declared: &Declaration, default: Option<&DefaultValue>) -> Fill {
    let Some(column_type) = declared.column_type() else { return Fill::Unknown };
    match default {
        _ if declared.auto_increment => Fill::Unknown,
        None if declared.not_null => implicit_default(declared, column_type),
        None | Some(DefaultValue::Null) => Fill::Null,
        Some(default) => stored_text(declared, column_type, default).map_or(Fill::Unknown, Fill::Value),
    }
}

/// The value that MySQL gives a `NOT NULL` column with no default.
fn implicit_default(declared: &Declaration, column_type: ColumnType) -> Fill {
    let text = match column_type {
        // The value is the zero date, which is served as null.
        ColumnType::Date | ColumnType::Timestamp => return Fill::Null,
        ColumnType::Geometry => None,
        ColumnType::Text if declared.is("enum") => declared.labels.first().cloned(),
        ColumnType::Text => Some(String::new()),
        ColumnType::Binary => Some(padded(declared, String::new())),
        ColumnType::Json => Some("null".into()),
        ColumnType::Time => Some("0:00".into()),
        _ => Some("0".into()),
    };
    text.map_or(Fill::Unknown, Fill::Value)
}

/// The stored value as MySQL prints it. `None` where that is not sure.
fn stored_text(declared: &Declaration, column_type: ColumnType, default: &DefaultValue) -> Option<String> {
    match (column_type, default) {
        (ColumnType::Int32, _) if declared.is("year") => year(default),
        (ColumnType::Bits, DefaultValue::Text(text)) => big_endian(text.as_bytes()),
        (ColumnType::Int32 | ColumnType::Int64 | ColumnType::Unsigned | ColumnType::Bits, _) => rounded(default, 0),
        (ColumnType::Decimal(_, scale), _) => rounded(default, scale.into()),
        (ColumnType::Float | ColumnType::Double, DefaultValue::Number(text) | DefaultValue::Text(text)) => {
            let fits_scale = |scale| Decimal::parse(text).is_some_and(|number| number.scale <= scale);
            declared.scale.is_none_or(fits_scale).then(|| text.clone())
        }
        (ColumnType::Text, DefaultValue::Text(text)) if declared.has_labels() => labels(declared, text),
        (ColumnType::Text, _) if declared.has_labels() => None,
        (ColumnType::Text, _) => characters(declared, default),
        (ColumnType::Binary, DefaultValue::Bytes(bytes)) => {
            Some(padded(declared, String::from_utf8(bytes.clone()).ok()?))
        }
        (ColumnType::Binary, _) => Some(padded(declared, printed(default).filter(|text| text.is_ascii())?)),
        (ColumnType::Json, DefaultValue::Text(text)) => matches!(text.as_str(), "{}" | "[]").then(|| text.clone()),
        (ColumnType::Date | ColumnType::Timestamp, DefaultValue::Number(text)) if text == "0" => {
            Some("0000-00-00".into())
        }
        (ColumnType::Date | ColumnType::Timestamp | ColumnType::Time, DefaultValue::Text(text)) => {
            is_plain_temporal(declared, text).then(|| text.clone())
        }
        _ => None,
    }
}

/// A number that is written with no exponent.
struct Decimal {
    unscaled: i256,
    scale: u32,
}

impl Decimal {
    fn parse(text: &str) -> Option<Self> {
        let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
        if !fraction.bytes().all(|digit| digit.is_ascii_digit()) {
            return None;
        }
        Some(Self {
            unscaled: i256::from_string(&format!("{whole}{fraction}"))?,
            scale: fraction.len().try_into().ok()?,
        })
    }

    fn printed(&self) -> String {
        let scale = self.scale as usize;
        let digits = format!("{:0>1$}", self.unscaled.wrapping_abs().to_string(), scale + 1);
        let (whole, fraction) = digits.split_at(digits.len() - scale);
        let sign = if self.unscaled.is_negative() { "-" } else { "" };
        if fraction.is_empty() { format!("{sign}{whole}") } else { format!("{sign}{whole}.{fraction}") }
    }
}

fn rounded(default: &DefaultValue, scale: u32) -> Option<String> {
    let text = match default {
        DefaultValue::Number(text) | DefaultValue::Text(text) => text,
        DefaultValue::Bytes(bytes) => return big_endian(bytes),
        DefaultValue::Null | DefaultValue::Computed => return None,
    };
    // A number with an exponent is left as it is, and later counts only if it needs no rounding.
    let Some(number) = Decimal::parse(text) else { return text.contains(['e', 'E']).then(|| text.clone()) };
    let unscaled = round_decimal(number.unscaled, i32::try_from(i64::from(scale) - i64::from(number.scale)).ok()?)?;
    Some(Decimal { unscaled, scale }.printed())
}

fn big_endian(bytes: &[u8]) -> Option<String> {
    let number = bytes.iter().try_fold(0_u64, |number, byte| number.checked_mul(256)?.checked_add((*byte).into()));
    Some(number?.to_string())
}

fn year(default: &DefaultValue) -> Option<String> {
    let (DefaultValue::Number(text) | DefaultValue::Text(text)) = default else { return None };
    let is_zero_year = matches!(default, DefaultValue::Number(_)) || text == "0000";
    let year = match text.parse::<u32>().ok()? {
        0 if is_zero_year => 0,
        short @ ..70 => 2000 + short,
        short @ 70..100 => 1900 + short,
        full => full,
    };
    Some(year.to_string())
}

/// The text that a literal gives a column of text or bytes.
fn printed(default: &DefaultValue) -> Option<String> {
    match default {
        DefaultValue::Text(text) => Some(text.clone()),
        DefaultValue::Number(text) => Some(Decimal::parse(text)?.printed()),
        DefaultValue::Bytes(bytes) if bytes.is_ascii() => String::from_utf8(bytes.clone()).ok(),
        _ => None,
    }
}

fn characters(declared: &Declaration, default: &DefaultValue) -> Option<String> {
    let is_wide = matches!(declared.charset.as_deref(), Some("ucs2" | "utf16" | "utf16le" | "utf32"));
    if is_wide && matches!(default, DefaultValue::Bytes(_)) {
        return None;
    }
    let text = printed(default)?;
    let text = if declared.is("char") { text.trim_end_matches(' ') } else { &text };
    let fits = declared.stated_length().is_none_or(|length| text.chars().count() <= length as usize);
    fits.then(|| text.to_owned())
}

fn padded(declared: &Declaration, mut bytes: String) -> String {
    if declared.is("binary") || declared.is("char") {
        let length = declared.stated_length().unwrap_or(1).min(u8::MAX.into()) as usize;
        bytes.extend(std::iter::repeat_n('\0', length.saturating_sub(bytes.len())));
    }
    bytes
}

/// The value of an `ENUM` or a `SET`, spelled and ordered as its labels are.
fn labels(declared: &Declaration, text: &str) -> Option<String> {
    if declared.is("set") && text.is_empty() {
        return Some(String::new());
    }
    let members = if declared.is("set") { text.split(',').collect() } else { vec![text] };
    let index_of = |member: &str| {
        let exact = declared.labels.iter().position(|label| label == member);
        exact.or_else(|| declared.labels.iter().position(|label| label.eq_ignore_ascii_case(member)))
    };
    let mut indexes = members.into_iter().map(index_of).collect::<Option<Vec<_>>>()?;
    indexes.sort_unstable();
    indexes.dedup();
    Some(indexes.into_iter().map(|index| declared.labels[index].as_str()).collect::<Vec<_>>().join(","))
}

/// Whether MySQL stores a date or a time as it is written: in the usual form, with no zone and nothing to round.
fn is_plain_temporal(declared: &Declaration, text: &str) -> bool {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let needs_rounding = fraction.trim_end_matches('0').len() > declared.length.unwrap_or(0) as usize;
    if needs_rounding || !fraction.bytes().all(|digit| digit.is_ascii_digit()) {
        return false;
    }
    let shape: String = whole.chars().map(|next| if next.is_ascii_digit() { '9' } else { next }).collect();
    match declared.type_name.as_str() {
        // Any other value is in the session's zone, which the event does not give.
        "timestamp" => whole.starts_with("0000-00-00"),
        "time" => matches!(shape.trim_start_matches('-').trim_start_matches('9'), ":99" | ":99:99"),
        _ => matches!(shape.as_str(), "9999-99-99" | "9999-99-99 99:99:99"),
    }
}

//! Snowflake's formats of dates and times, such as `YYYY-MM-DD HH24:MI`.

use jiff::civil::DateTime;
use jiff::tz::Offset;
use snapflight_core::error::quoted;
use snapflight_core::{Error, Result};

use crate::functions::library::dates::parsing::Fields;
use crate::functions::values::time_input::Scanner;

/// An element of a format, with the specifiers that `strftime` and MySQL have for it.
struct Element {
    name: &'static str,
    strftime: &'static str,
    mysql: &'static str,
}

const fn element(name: &'static str, strftime: &'static str, mysql: &'static str) -> Element {
    Element { name, strftime, mysql }
}

/// A name comes before those that it starts with.
const ELEMENTS: &[Element] = &[
    element("YYYY", "%Y", "%Y"),
    element("UUUU", "%Y", "%Y"),
    element("YY", "%y", "%y"),
    element("MMMM", "%B", "%M"),
    element("MON", "%b", "%b"),
    element("MM", "%m", "%m"),
    element("DD", "%d", "%d"),
    element("DY", "%a", "%a"),
    element("HH24", "%H", "%H"),
    element("HH12", "%I", "%h"),
    element("HH", "%H", "%H"),
    element("AM", "%p", "%p"),
    element("PM", "%p", "%p"),
    element("MI", "%M", "%i"),
    element("SS", "%S", "%s"),
];

enum Piece<'a> {
    Literal(&'a str),
    Element(&'static Element),
    Fraction { digits: usize },
    OffsetHours,
    OffsetMinutes,
}

fn pieces(format: &str) -> Vec<Piece<'_>> {
    let mut pieces = Vec::new();
    let mut rest = format;
    while let Some(first) = rest.chars().next() {
        let starts_with = |name: &str| rest.get(..name.len()).is_some_and(|start| start.eq_ignore_ascii_case(name));
        let (piece, length) = if let Some(element) = ELEMENTS.iter().find(|element| starts_with(element.name)) {
            (Piece::Element(element), element.name.len())
        } else if starts_with("FF") {
            let digit = Scanner(&rest[2..]).digits(1);
            (Piece::Fraction { digits: digit.parse().unwrap_or(9) }, 2 + digit.len())
        } else if starts_with("TZH") {
            (Piece::OffsetHours, 3)
        } else if starts_with("TZM") {
            (Piece::OffsetMinutes, 3)
        } else if let Some((literal, _)) = rest.strip_prefix('"').and_then(|inner| inner.split_once('"')) {
            (Piece::Literal(literal), literal.len() + 2)
        } else {
            (Piece::Literal(&rest[..first.len_utf8()]), first.len_utf8())
        };
        pieces.push(piece);
        rest = &rest[length..];
    }
    pieces
}

pub fn format_time(time: DateTime, offset: Offset, format: &str) -> String {
    let minutes = offset.seconds().abs() / 60;
    let texts = pieces(format).into_iter().map(|piece| match piece {
        Piece::Literal(literal) => literal.to_owned(),
        Piece::Element(element) => time.strftime(element.strftime).to_string(),
        Piece::Fraction { digits } => format!("{:09}", time.subsec_nanosecond())[..digits].to_owned(),
        Piece::OffsetHours => format!("{}{:02}", if offset.is_negative() { '-' } else { '+' }, minutes / 60),
        Piece::OffsetMinutes => format!("{:02}", minutes % 60),
    });
    texts.collect()
}

/// It is `None` unless the whole text fits the format and gives a date.
pub fn parse_time(text: &str, format: &str) -> Result<Option<DateTime>> {
    let mut translated = String::new();
    for piece in pieces(format) {
        translated.push_str(match piece {
            Piece::Literal(literal) => literal,
            Piece::Element(element) => element.mysql,
            Piece::Fraction { .. } => "%f%#",
            Piece::OffsetHours | Piece::OffsetMinutes => {
                return Err(Error::invalid(format!("TZH and TZM in {} cannot be read; cast the text", quoted(format))));
            }
        });
    }
    let mut scanner = Scanner(text);
    let fields = Fields::parse(&mut scanner, &translated).filter(|_| scanner.0.trim().is_empty());
    Ok(fields.and_then(|fields| fields.datetime()))
}

//! What a function knows of its arguments while a query is planned, and the result types that many functions share.

use arrow::datatypes::DataType;
use datafusion::logical_expr::Expr;
use snapflight_core::{Error, Result};

use super::values::calendar::MAX_DIGITS;
use super::values::reader::Reader;
use super::values::time_input::fraction_digits;
use super::values::value::Value;
use crate::types::{Coercibility, Collated, Collation, Dialect, Kind, SqlType, Typed};

/// The arguments that decide in which collation a function compares, and whether it works on bytes or on characters.
#[derive(Clone, Copy)]
pub enum Operands {
    None,
    /// The argument at this index.
    One(usize),
    FirstTwo,
    /// All arguments from this index on.
    From(usize),
}

pub struct Arguments<'a> {
    pub all: &'a [Typed],
    pub dialect: Dialect,
    /// The collation of the function's operands.
    pub collated: Collated,
    /// Whether the operands are bytes, and not characters.
    pub is_binary: bool,
    literal_collation: Collation,
}

impl<'a> Arguments<'a> {
    pub fn new(all: &'a [Typed], operands: Operands, dialect: Dialect, literal_collation: Collation) -> Result<Self> {
        let operands = match operands {
            Operands::None => None,
            Operands::One(index) => all.get(index..=index),
            Operands::FirstTwo => all.get(..2),
            Operands::From(index) => all.get(index..),
        };
        let operands = operands.unwrap_or_default();
        let collated = Collated::of_all(operands.iter().map(|operand| &operand.sql_type), literal_collation)?;
        let is_binary = operands
            .iter()
            .any(|operand| matches!(operand.kind(), Kind::Binary | Kind::Bits) && !gives_way(operand, collated));
        Ok(Self { all, dialect, collated, is_binary, literal_collation })
    }

    /// An argument that was left out is like a null.
    pub fn kind(&self, index: usize) -> &Kind {
        self.all.get(index).map_or(&Kind::Null, Typed::kind)
    }

    /// Reads an argument that is a literal other than null.
    pub fn constant<T>(&self, index: usize, read: fn(&Value<'_>) -> T) -> Option<T> {
        let argument = self.all.get(index)?;
        let Expr::Literal(literal, _) = &argument.expr else { return None };
        let reader = Reader::new(&literal.to_array().ok()?, &argument.sql_type, None).ok()?;
        let value = reader.value(0);
        (!value.is_null()).then(|| read(&value))
    }

    pub fn constant_text(&self, index: usize) -> Option<String> {
        self.constant(index, |value| value.to_text().into_owned())
    }

    pub fn constant_integer(&self, index: usize) -> Option<i128> {
        self.constant(index, |value| value.to_integer())
    }

    /// A size such as a cast's precision, which must be a literal.
    pub fn size(&self, index: usize, default: u8, most: u8) -> Result<u8> {
        if index >= self.all.len() {
            return Ok(default);
        }
        let size = self.constant_integer(index).and_then(|size| u8::try_from(size).ok()).filter(|size| *size <= most);
        size.ok_or_else(|| Error::invalid(format!("the number of digits must be a literal from 0 to {most}")))
    }

    /// The digits after the point that an argument has as a time, or as a number of seconds.
    pub fn digits(&self, index: usize) -> u8 {
        match self.kind(index) {
            Kind::DateTime { digits, .. } | Kind::Time { digits } => *digits,
            Kind::Decimal { scale } => MAX_DIGITS.min(*scale),
            Kind::Null | Kind::Boolean | Kind::Integer { .. } | Kind::Year | Kind::Bits | Kind::Date => 0,
            Kind::Text(_) if let Some(text) = self.constant_text(index) => fraction_digits(&text),
            _ => MAX_DIGITS,
        }
    }

    /// The most digits that an integer or a decimal has before its point.
    pub fn whole_digits(&self, index: usize) -> u8 {
        match self.all.get(index).map(Typed::data_type) {
            Some(DataType::Decimal128(precision, scale) | DataType::Decimal256(precision, scale)) => {
                (i16::from(*precision) - i16::from(*scale)).clamp(0, u8::MAX.into()) as u8
            }
            Some(DataType::Int32) => 10,
            _ => 20,
        }
    }
}

/// Whether bytes are taken for a text, where they meet texts that are `collated`.
pub fn gives_way(bytes: &Typed, collated: Collated) -> bool {
    collated.coercibility < coercibility_of_bytes(&bytes.expr)
}

/// Bytes give way to a text that is less coercible. Those that come of literals alone are as coercible as a literal,
/// unless a cast made them bytes, and so are those that a function has decoded from a text.
fn coercibility_of_bytes(bytes: &Expr) -> Coercibility {
    let least = |parts: &mut dyn Iterator<Item = &Expr>| parts.map(coercibility_of_bytes).min();
    let of_parts = match bytes {
        Expr::Literal(..) => None,
        Expr::Cast(cast) => Some(coercibility_of_bytes(&cast.expr)),
        Expr::Case(case) => {
            least(&mut case.when_then_expr.iter().map(|(_, result)| result).chain(&case.else_expr).map(AsRef::as_ref))
        }
        Expr::ScalarFunction(call) => match call.name() {
            "cast_binary" => Some(Coercibility::Implicit),
            "unhex" | "from_base64" | "uuid_to_bin" | "inet6_aton" | "char" => None,
            _ => least(&mut call.args.iter()),
        },
        _ => Some(Coercibility::Implicit),
    };
    of_parts.unwrap_or(Coercibility::Coercible)
}

pub fn boolean(_: &Arguments<'_>) -> Result<SqlType> {
    Ok(SqlType::boolean())
}

/// For a count, a position or a part of a date.
pub fn small_integer(_: &Arguments<'_>) -> Result<SqlType> {
    Ok(SqlType::of(DataType::Int32))
}

pub fn signed(_: &Arguments<'_>) -> Result<SqlType> {
    Ok(SqlType::signed())
}

pub fn unsigned(_: &Arguments<'_>) -> Result<SqlType> {
    Ok(SqlType::unsigned())
}

pub fn double(_: &Arguments<'_>) -> Result<SqlType> {
    Ok(SqlType::double())
}

pub fn date(_: &Arguments<'_>) -> Result<SqlType> {
    Ok(SqlType::date())
}

pub fn json(_: &Arguments<'_>) -> Result<SqlType> {
    Ok(SqlType::json())
}

pub fn binary(_: &Arguments<'_>) -> Result<SqlType> {
    Ok(SqlType::binary())
}

/// For a text that is made of the operands, and so has their collation or is bytes as they are.
pub fn operand_text(arguments: &Arguments<'_>) -> Result<SqlType> {
    Ok(if arguments.is_binary { SqlType::binary() } else { SqlType::text(arguments.collated) })
}

/// For a text that compares as a literal does.
pub fn new_text(arguments: &Arguments<'_>) -> Result<SqlType> {
    Ok(SqlType::text(Collated::coercible(arguments.literal_collation)))
}

/// For a text that compares as a column in the literals' collation would.
pub fn converted_text(arguments: &Arguments<'_>) -> Result<SqlType> {
    Ok(SqlType::text(Collated::implicit(arguments.literal_collation)))
}

/// For a text that comes out of a JSON document.
pub fn json_text(arguments: &Arguments<'_>) -> Result<SqlType> {
    let compares_bytes = arguments.literal_collation == Collation::BYTES;
    Ok(SqlType::text(Collated::coercible(if compares_bytes { Collation::BYTES } else { Collation::OF_JSON })))
}

//! Converts errors on their way into DataFusion and back.

use std::sync::LazyLock;

use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use datafusion::error::DataFusionError;
use regex::Regex;
use snapflight_core::error::quoted;
use snapflight_core::{Error, ErrorKind};

/// Wraps an error so that [`from_datafusion`] gives it back with its kind.
pub fn to_datafusion(error: Error) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}

/// Unwraps one of our errors. An error of DataFusion's own is blamed on the query, unless it is for lack of memory.
pub fn from_datafusion(error: DataFusionError) -> Error {
    match error.find_root() {
        DataFusionError::External(inner) if let Some(own) = inner.downcast_ref::<Error>() => own.clone(),
        DataFusionError::ResourcesExhausted(_) => {
            ErrorKind::TooLarge.error("the query needs more memory than SQL may use; narrow it, or raise --memory")
        }
        DataFusionError::ArrowError(error, _) if let Some(own) = from_arrow(error) => own,
        root => Error::invalid(root.strip_backtrace()),
    }
}

/// Arrow's words for a value that a cast refuses. They are all that tells the value and the type.
static FAILED_CASTS: LazyLock<Vec<Regex>> = LazyLock::new(|| {
    let patterns = [
        r"(?s)^Cannot cast (?:string|value) '(?<value>.*)' to value of (?<type>.+) type",
        r"(?s)^Can't cast value (?<value>.*) to type (?<type>.+)$",
        r"(?s)^Error parsing (?<type>timestamp|time|date) from '(?<value>.*)'",
        r"^(?<value>\S+) is too (?:large|small) to store in a (?<type>Decimal)",
    ];
    patterns.into_iter().filter_map(|pattern| Regex::new(pattern).ok()).collect()
});

/// Puts the errors that a query's values can cause into SQL's words.
fn from_arrow(error: &ArrowError) -> Option<Error> {
    let message = match error {
        ArrowError::OffsetOverflowError(_) => {
            return Some(
                ErrorKind::TooLarge.error("the query makes too many large values at once; ask for fewer rows"),
            );
        }
        ArrowError::CastError(message)
        | ArrowError::ParseError(message)
        | ArrowError::InvalidArgumentError(message) => message,
        _ => return None,
    };
    let parts = FAILED_CASTS.iter().find_map(|pattern| pattern.captures(message))?;
    Some(Error::invalid(format!("{} is not a value of type {}", quoted(&parts["value"]), sql_name(&parts["type"]))))
}

fn sql_name(arrow_name: &str) -> String {
    match arrow_name.parse() {
        Ok(DataType::Decimal128(precision, scale) | DataType::Decimal256(precision, scale)) => {
            format!("NUMBER({precision},{scale})")
        }
        Ok(integer) if integer.is_integer() => "INT".to_owned(),
        Ok(float) if float.is_floating() => "FLOAT".to_owned(),
        Ok(DataType::Date32 | DataType::Date64) => "DATE".to_owned(),
        Ok(DataType::Timestamp(..)) => "TIMESTAMP".to_owned(),
        Ok(DataType::Time32(_) | DataType::Time64(_) | DataType::Duration(_)) => "TIME".to_owned(),
        _ if arrow_name == "Decimal" => "NUMBER with so few digits".to_owned(),
        _ => arrow_name.to_uppercase(),
    }
}

//! Converts errors on their way into DataFusion and back.

use datafusion::error::DataFusionError;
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
        root => Error::invalid(root.strip_backtrace()),
    }
}

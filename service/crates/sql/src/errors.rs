//! Errors on their way into DataFusion and back.

use datafusion::error::DataFusionError;
use snapflight_core::{Error, ErrorKind};

pub fn to_datafusion(error: Error) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}

pub fn from_datafusion(error: DataFusionError) -> Error {
    match error.find_root() {
        DataFusionError::External(inner) if let Some(own) = inner.downcast_ref::<Error>() => own.clone(),
        DataFusionError::ResourcesExhausted(_) => {
            ErrorKind::TooLarge.error("the query needs more memory than SQL may use; narrow it, or raise --memory")
        }
        root => Error::invalid(root.strip_backtrace()),
    }
}

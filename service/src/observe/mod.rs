//! What is recorded of calls for operators: metrics, traces and the access log.

mod metrics;
mod outcome;
mod record;
mod recorder;
mod traces;

pub use self::record::{CallRecord, CallerName};
pub use self::recorder::Recorder;
pub use self::traces::Traces;

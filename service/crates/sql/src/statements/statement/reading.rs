//! What the statements have in common that only read, and need more of the server than a query does.

use futures::future::BoxFuture;
use snapflight_core::Result;
use snapflight_engine::read::{Answer, Session};

use crate::statements::context::ScriptInputs;

pub trait Reading: Send + Sync {
    fn answer<'a>(&'a self, inputs: ScriptInputs<'a>, session: &'a Session) -> BoxFuture<'a, Result<Answer>>;
}

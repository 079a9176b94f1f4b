//! Sessions and transactions for work that no caller has asked for.

use snapflight_core::{ErrorKind, Result};
use snapflight_engine::Engine;
use snapflight_engine::managed::Transaction;
use snapflight_engine::read::Session;
use snapflight_engine::request::{Headers, SessionOptions};

pub fn background_headers() -> Headers {
    Headers { is_background: true, ..Headers::default() }
}

/// A session that sees all that has committed.
pub async fn background_session(engine: &Engine) -> Result<Session> {
    engine.session(&SessionOptions::default(), &background_headers()).await
}

/// Commits what `change` makes of the present state, again and again until it does not lose a conflict.
pub async fn commit_with_retries<T>(
    engine: &Engine,
    change: &(dyn Fn(&mut Transaction) -> Result<T> + Sync),
) -> Result<T> {
    loop {
        let mut transaction = Transaction::begin(background_session(engine).await?)?;
        let outcome = change(&mut transaction)?;
        match transaction.commit().await {
            Ok(()) => return Ok(outcome),
            Err(error) if error.kind == ErrorKind::Conflict => continue,
            Err(error) => return Err(error),
        }
    }
}

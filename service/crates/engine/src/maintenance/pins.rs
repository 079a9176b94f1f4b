//! Creates, lists and drops pins on behalf of callers.

use std::sync::Arc;

use snapflight_core::Result;
use snapflight_core::access::Right;

use crate::log::{Pin, Pins};
use crate::read::Session;
use crate::runtime::Clock;

pub struct PinRegistry {
    pins: Arc<Pins>,
}

impl PinRegistry {
    pub(crate) fn new(pins: Arc<Pins>) -> Self {
        Self { pins }
    }

    /// Stores the session's log versions under `name`, with its ceiling if the caller has one of its own.
    pub async fn create(&self, session: &Session, name: &str) -> Result<Pin> {
        let scope = session.scope();
        let pin = Pin {
            name: name.to_owned(),
            log_versions: session.log_versions(),
            ceiling: scope.has_own_ceiling.then_some(scope.ceiling),
            created: Clock::System.now(),
        };
        self.pins.create(&pin).await?;
        Ok(pin)
    }

    pub async fn list(&self, session: &Session) -> Result<Vec<Pin>> {
        authorize(session, "list pins")?;
        self.pins.list().await
    }

    pub async fn remove(&self, session: &Session, name: &str) -> Result<()> {
        authorize(session, "drop a pin")?;
        self.pins.remove(name).await
    }
}

fn authorize(session: &Session, action: &str) -> Result<()> {
    session.scope().access.require(Right::Admin, action)?;
    session.scope().check_no_own_ceiling(action)
}

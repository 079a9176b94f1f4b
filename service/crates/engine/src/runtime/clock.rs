//! The server's own clock, which dates what is written to managed tables and paces tasks.

use std::time::Duration;

use snapflight_core::Instant;
use tokio::sync::watch;

/// A sleep ends after this long to look again, because the system's clock can be set.
const LONGEST_SLEEP: Duration = Duration::from_secs(30);

/// Where the server's time comes from. Source times, which events carry, never come from here.
#[derive(Clone, Debug, Default)]
pub enum Clock {
    #[default]
    System,
    /// A clock for tests, which stands still until the channel's sender moves it.
    Set(watch::Receiver<Instant>),
}

impl Clock {
    pub fn now(&self) -> Instant {
        match self {
            Self::System => Instant::floor(jiff::Timestamp::now()),
            Self::Set(time) => *time.borrow(),
        }
    }

    pub async fn sleep_until(&self, instant: Instant) {
        while let Some(remaining) = self.time_until(instant) {
            if let Self::Set(time) = self
                && time.clone().wait_for(|now| *now >= instant).await.is_ok()
            {
                continue;
            }
            tokio::time::sleep(remaining.min(LONGEST_SLEEP)).await;
        }
    }

    /// How far ahead `instant` lies, or `None` if it has been reached.
    fn time_until(&self, instant: Instant) -> Option<Duration> {
        let micros = instant.0.saturating_sub(self.now().0);
        (micros > 0).then(|| Duration::from_micros(micros.unsigned_abs()))
    }
}

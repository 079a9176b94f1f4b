//! Divides a read into shares that together give its rows. Every server divides one version of the log alike.

use snapflight_core::{Error, Result};

use super::Plan;

const MOST_SHARES: usize = 4096;

impl Plan {
    /// Into how many shares to divide it, where `wanted` are asked for.
    pub fn shares(&self, wanted: usize) -> Result<usize> {
        if !(1..=MOST_SHARES).contains(&wanted) {
            return Err(Error::invalid(format!("split is from 1 to {MOST_SHARES}")));
        }
        Ok(self
            .epochs
            .iter()
            .map(|epoch| epoch.members.len() * epoch.file_slice.parts().max(1))
            .sum::<usize>()
            .clamp(1, wanted))
    }

    /// Keeps a run of the instants, or where they are fewer than the shares, some parts of one.
    pub fn keep_share(&mut self, index: usize, shares: usize) -> Result<()> {
        if index >= shares || shares > MOST_SHARES {
            return Err(Error::invalid("share is [index, count], as GetFlightInfo gives it for a request with split"));
        }
        let instants = self.bounds.len();
        let first = index * instants / shares;
        let kept = if instants >= shares || instants == 0 {
            first..(index + 1) * instants / shares
        } else {
            let [start, end] = [first, first + 1].map(|instant| (instant * shares).div_ceil(instants));
            self.parts = (index - start, end - start);
            first..first + 1
        };
        self.epochs.iter_mut().for_each(|epoch| epoch.members.retain(|member| kept.contains(&(*member as usize))));
        self.epochs.retain(|epoch| !epoch.members.is_empty());
        Ok(())
    }
}

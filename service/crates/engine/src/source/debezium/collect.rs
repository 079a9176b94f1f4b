//! Runs a collector over a group of change files or of messages.
//!
//! Damage may show only at the end of an input, as a wrong gzip checksum does. By then the input's events are mixed
//! with the others, so the whole group is read again with that input marked as unreadable.

use std::collections::HashMap;

use snapflight_core::{Instant, Result};

use super::batch::Delivery;
use super::collected::Collected;
use super::collector::{Collector, FetchedFile};
use super::text::Corrupt;

pub fn collect_files(mut files: Vec<FetchedFile>) -> Result<Collected> {
    'group: loop {
        let mut collector = Collector::new();
        for file in &mut files {
            if let Err(Corrupt(reason)) = collector.read_file(file) {
                file.content = Err(reason);
                continue 'group;
            }
        }
        return collector.finish();
    }
}

/// A message's indexes within a group of deliveries.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct MessageIndex {
    delivery: usize,
    message: usize,
}

/// `safe_until` is the last instant that a message of no known time cannot affect.
pub fn collect_messages(deliveries: &[Delivery], safe_until: Instant) -> Result<Collected> {
    let mut corrupt: HashMap<MessageIndex, String> = HashMap::new();
    'group: loop {
        let mut collector = Collector::new();
        for (delivery_index, delivery) in deliveries.iter().enumerate() {
            collector.begin_delivery(&delivery.origin, safe_until);
            for (message_index, message) in delivery.messages.iter().enumerate() {
                let index = MessageIndex { delivery: delivery_index, message: message_index };
                if let Some(problem) = message.problem.as_ref().or(corrupt.get(&index)) {
                    collector.reject_message(message, problem);
                } else if let Err(Corrupt(reason)) = collector.read_message(message) {
                    corrupt.insert(index, reason);
                    continue 'group;
                }
            }
            collector.end_delivery();
        }
        return collector.finish();
    }
}

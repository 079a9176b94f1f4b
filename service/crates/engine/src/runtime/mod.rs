//! What all work draws on: the clock, threads, memory, the cache, and the counters of its request.

mod cache_key;
mod clock;
mod context;
mod panic;
mod progress;
mod resources;
mod statistics;
mod task;
mod threads;

pub use cache_key::{CacheKey, Digest};
pub use clock::Clock;
pub use context::Context;
pub use panic::catch_decoder_panic;
pub use progress::Progress;
pub use resources::{Memory, Resources};
pub use statistics::{Statistics, count};
pub use task::Task;
pub use threads::Threads;

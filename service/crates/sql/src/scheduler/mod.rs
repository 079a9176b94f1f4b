//! Runs tasks and pipes in the background: on a schedule, after each other, or when a stream or a stage has more.
//!
//! All that the scheduler knows is in the managed log. Each step of a run commits with the writes that it made, so a
//! restart goes on from there, and two servers on one state folder cannot make a step twice.

mod background;
mod compute;
mod dispatcher;
mod graph_runner;
mod handle;
mod memory_quota;
mod pipes;
mod task_runner;

pub use self::graph_runner::Failure;
pub use self::handle::Scheduler;

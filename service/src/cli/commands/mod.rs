//! The commands' flags, and what each command does with them.

pub mod doctor;
pub mod erase;
pub mod history;
pub mod hot;
pub mod incidents;
pub mod ingest;
pub mod instants;
pub mod lookup;
pub mod pins;
pub mod reads;
pub mod sandbox;
pub mod shell;
pub mod tasks;
pub mod verify;

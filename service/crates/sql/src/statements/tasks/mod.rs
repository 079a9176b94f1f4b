//! The statements that define tasks, and those that start and stop them. The scheduler is what runs them.

mod commands;
mod definition;
mod validation;

pub use self::commands::TaskCommand;
pub use self::definition::{AlterTask, CreateTask, DropTask};

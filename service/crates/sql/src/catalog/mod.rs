//! The definitions and records that SQL keeps in the managed log, and how they are found by name.
//!
//! Each is a document whose JSON is part of the state's format. Nothing here plans a query or parses a statement.

pub mod column_rules;
pub mod file_format;
pub mod listing;
pub mod loaded_file;
pub mod lookup;
pub mod pipe;
pub mod procedure;
pub mod schema;
pub mod stage;
pub mod storage_integration;
pub mod stream;
pub mod task;
pub mod task_graph;
pub mod task_runs;
pub mod temporary_space;
pub mod value_formats;
pub mod view;
pub mod warehouse;

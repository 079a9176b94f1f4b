//! Takes one query from its syntax tree to its rows.
//!
//! The [`resolver`] turns each table of the query into a read of the session before DataFusion sees it. DataFusion
//! then plans and runs the query over those tables, and no others.

mod column_flow;
pub mod constants;
mod engine_reads;
mod execution;
mod fixed_order;
mod flatten;
mod information_schema;
pub mod lineage;
mod plan_cache;
pub mod providers;
mod pushdown;
mod repeated_values;
mod resolved_table;
pub mod resolver;
pub mod scope;
mod series_aggregate;
mod snapshot_exec;
mod source_view;
pub mod state;
mod stream_functions;
pub mod task_condition;
mod text_lookup;
pub mod time_travel;
mod view_changes;
mod window_memory;

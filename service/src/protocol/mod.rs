//! What the server and its clients agree on: headers, actions, error codes, the sizes of messages, and task graphs.

pub mod actions;
pub mod headers;
pub mod http_reply;
pub mod sizing;
pub mod status;
pub mod task_graphs;

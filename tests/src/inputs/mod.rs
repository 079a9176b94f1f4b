//! Writes the model's database in the formats that the product reads.

pub mod aurora;
pub mod debezium;

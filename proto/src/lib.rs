//! The types, client and server of the `snapflight.v1` gRPC API, generated from the protos beside this crate.

pub mod v1 {
    tonic::include_proto!("snapflight.v1");
}

/// For server reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

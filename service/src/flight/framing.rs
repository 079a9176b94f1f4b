//! Writes `FlightData` messages straight into the HTTP body, so that a cached column reaches the socket uncopied.
//!
//! tonic would copy each batch twice. It still decodes the request: a handler returns an empty stream with the real
//! body attached, and [`SelfFramed`] puts that in its place.

use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};

use arrow::array::RecordBatch;
use arrow::buffer::Buffer;
use arrow::datatypes::Schema;
use arrow::ipc::MetadataVersion;
use arrow::ipc::writer::{IpcWriteOptions, StreamEncoder};
use arrow_flight::{FlightData, SchemaAsIpc};
use bytes::{Buf, BufMut, Bytes, BytesMut};
use futures::future::MapOk;
use futures::stream::BoxStream;
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};
use http_body::Frame;
use http_body_util::StreamBody;
use prost::encoding::{WireType, encode_key, encode_varint, encoded_len_varint, key_len};
use serde::Serialize;
use snapflight_core::{Error, ErrorKind, Result};
use tonic::Status;
use tonic::body::Body;
use tonic::server::NamedService;

use crate::api::Replies;
use crate::protocol::sizing::{self, MESSAGE_BYTES};
use crate::protocol::status;

/// The field numbers of `FlightData`.
const HEADER: u32 = 2;
const APP_METADATA: u32 = 3;
const BODY: u32 = 1000;
/// Decimals need this alignment, and a client that reads a message in place gets it only from us.
const ALIGNMENT: usize = 16;
/// A smaller buffer costs less to copy than to send by itself.
const COPIED_BYTES: usize = 16 << 10;
/// A gRPC message begins with one byte that says whether it is compressed, and four of length.
const GRPC_PREFIX_BYTES: usize = 5;
/// An IPC message begins with four bytes of continuation mark, and four of length.
const IPC_PREFIX_BYTES: usize = 8;

/// A batch, and what goes into its `app_metadata`.
pub struct Annotated {
    batch: RecordBatch,
    metadata: Bytes,
}

impl Annotated {
    pub fn plain(batch: RecordBatch) -> Self {
        Self { batch, metadata: Bytes::new() }
    }

    pub fn with_json(batch: RecordBatch, metadata: &impl Serialize) -> Result<Self> {
        Ok(Self { batch, metadata: serde_json::to_vec(metadata).map_err(Error::internal)?.into() })
    }
}

fn options() -> Result<IpcWriteOptions> {
    Ok(IpcWriteOptions::try_new(ALIGNMENT, false, MetadataVersion::V5)?)
}

/// The size of a length-delimited protobuf field, with its key and its length.
fn field_bytes(tag: u32, length: usize) -> usize {
    key_len(tag) + encoded_len_varint(length as u64) + length
}

/// Writes the key and the length of a length-delimited protobuf field.
fn open_field(out: &mut BytesMut, tag: u32, length: usize) {
    encode_key(tag, WireType::LengthDelimited, out);
    encode_varint(length as u64, out);
}

/// One gRPC message, as parts to send in turn. The IPC header is padded so that the body is aligned.
fn message(header: &[u8], metadata: &[u8], body: Vec<Bytes>) -> Result<Vec<Bytes>> {
    let body_bytes: usize = body.iter().map(Bytes::len).sum();
    let metadata_field = if metadata.is_empty() { 0 } else { field_bytes(APP_METADATA, metadata.len()) };
    let body_at =
        |header: usize| field_bytes(HEADER, header) + metadata_field + field_bytes(BODY, body_bytes) - body_bytes;
    // A flatbuffer may be followed by zeros.
    let padded = (header.len()..).find(|length| body_at(*length) % ALIGNMENT == 0).unwrap_or(header.len());
    let length = i32::try_from(body_at(padded) + body_bytes)
        .map_err(|_| ErrorKind::TooLarge.error("a row is above 2 GiB; ask for fewer columns"))?;

    let mut out = BytesMut::with_capacity(GRPC_PREFIX_BYTES + body_at(padded) + body_bytes.min(COPIED_BYTES));
    out.put_u8(0);
    out.put_i32(length);
    open_field(&mut out, HEADER, padded);
    out.put_slice(header);
    out.put_bytes(0, padded - header.len());
    if !metadata.is_empty() {
        open_field(&mut out, APP_METADATA, metadata.len());
        out.put_slice(metadata);
    }
    open_field(&mut out, BODY, body_bytes);
    let mut parts = Vec::new();
    for buffer in body {
        if buffer.len() < COPIED_BYTES {
            out.put_slice(&buffer);
        } else {
            parts.extend([out.split().freeze(), buffer]);
        }
    }
    parts.push(out.freeze());
    parts.retain(|part| !part.is_empty());
    Ok(parts)
}

/// Takes `count` bytes off the front of some buffers.
fn take(buffers: &mut [Bytes], count: usize) -> Result<Bytes> {
    let mut taken = BytesMut::with_capacity(count);
    for buffer in buffers {
        taken.put(buffer.split_to(buffer.len().min(count - taken.len())));
    }
    if taken.len() < count {
        return Err(Error::internal("an IPC message ends early"));
    }
    Ok(taken.freeze())
}

/// Takes the continuation mark, the length and the flatbuffer of an IPC message.
fn take_header(buffers: &mut [Bytes]) -> Result<Bytes> {
    let length = take(buffers, IPC_PREFIX_BYTES)?.slice(4..).get_u32_le();
    take(buffers, length as usize)
}

/// Lets `Bytes` point into an Arrow buffer.
struct Owner(Buffer);

impl AsRef<[u8]> for Owner {
    fn as_ref(&self) -> &[u8] {
        self.0.as_slice()
    }
}

/// Turns batches into the bytes of gRPC messages.
struct Encoder {
    ipc: StreamEncoder,
    /// The IPC encoder puts the schema ahead of its first batch.
    is_first: bool,
}

impl Encoder {
    fn encode(&mut self, Annotated { batch, metadata }: Annotated) -> Result<Vec<Bytes>> {
        let mut parts = Vec::new();
        for slice in sizing::split(batch, MESSAGE_BYTES) {
            let mut buffers: Vec<Bytes> =
                self.ipc.encode(&slice)?.into_iter().map(|buffer| Bytes::from_owner(Owner(buffer))).collect();
            if std::mem::take(&mut self.is_first) {
                take_header(&mut buffers)?;
            }
            let header = take_header(&mut buffers)?;
            parts.extend(message(&header, &metadata, buffers)?);
        }
        Ok(parts)
    }
}

/// The real body, as an extension of a response. An extension must be `Clone` and `Sync`, and a body is neither.
#[derive(Clone)]
struct Attached(Arc<Mutex<Option<Body>>>);

/// The response that streams `batches`. They must have the fields of `schema`, and no dictionaries.
pub fn response(
    schema: &Schema,
    batches: BoxStream<'static, Result<Annotated>>,
) -> Result<tonic::Response<Replies<FlightData>>> {
    let opening = message(&FlightData::from(SchemaAsIpc::new(schema, &options()?)).data_header, &[], Vec::new())?;
    let mut encoder = Encoder {
        ipc: StreamEncoder::try_new_with_options(&Schema::new(schema.fields().clone()), options()?)?,
        is_first: true,
    };
    let mut messages = stream::iter([Ok(opening)]).chain(batches.map(move |batch| encoder.encode(batch?)));
    let frames = async_stream::stream! {
        let ending = loop {
            match messages.try_next().await {
                Ok(Some(parts)) => for part in parts {
                    yield Frame::data(part);
                },
                Ok(None) => break Status::ok(""),
                Err(error) => break status::of(error),
            }
        };
        // The read gives back its memory before the client takes the trailers.
        drop(messages);
        yield Frame::trailers(status::trailers(&ending));
    };
    let body = Body::new(StreamBody::new(frames.map(Ok::<_, Status>)));
    let mut response = tonic::Response::new(stream::empty().boxed());
    response.extensions_mut().insert(Attached(Arc::new(Mutex::new(Some(body)))));
    Ok(response)
}

/// Sends the body that [`response`] attached.
#[derive(Clone)]
pub struct SelfFramed<S>(pub S);

impl<S: NamedService> NamedService for SelfFramed<S> {
    const NAME: &'static str = S::NAME;
}

type Response = http::Response<Body>;

impl<R, S: tower::Service<R, Response = Response>> tower::Service<R> for SelfFramed<S> {
    type Response = Response;
    type Error = S::Error;
    type Future = MapOk<S::Future, fn(Response) -> Response>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.0.poll_ready(context)
    }

    fn call(&mut self, request: R) -> Self::Future {
        self.0.call(request).map_ok(|mut response| {
            let attached = response.extensions_mut().remove::<Attached>();
            if let Some(body) = attached.and_then(|attached| attached.0.lock().ok()?.take()) {
                *response.body_mut() = body;
            }
            response
        })
    }
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::*;

    #[test]
    fn a_message_is_flight_data_with_an_aligned_body() {
        for (header, metadata) in [(8, 0), (120, 3), (127, 200), (16_380, 1)] {
            let body = vec![Bytes::from(vec![1; 16]), Bytes::from(vec![2; COPIED_BYTES]), Bytes::from(vec![3; 32])];
            let whole = message(&vec![9; header], &vec![7; metadata], body.clone()).unwrap().concat();
            let data = FlightData::decode(&whole[5..]).unwrap();
            assert_eq!((&whole[1..5]).get_u32() as usize, whole.len() - 5);
            assert_eq!(data.data_body, body.concat());
            assert_eq!(data.app_metadata, vec![7; metadata]);
            assert!(data.data_header.starts_with(&vec![9; header]));
            assert_eq!((whole.len() - 5 - data.data_body.len()) % ALIGNMENT, 0);
        }
    }
}

//! From Arrow batches to the typed API's chunks.

use std::sync::Arc;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type, Int64Type, Schema, UInt64Type};
use arrow::ipc::writer::StreamWriter;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use snapflight_core::render::Renderer;
use snapflight_core::{Error, Instant, Result, literal};
use snapflight_engine::read::{Answer, Receipt};
use snapflight_proto::v1::value::Kind;
use snapflight_proto::v1::{self, Chunk, Encoding};
use snapflight_sql::Landed;

use super::messages;
use crate::api::{Replies, Subscription};
use crate::protocol::sizing::{self, MESSAGE_BYTES};
use crate::protocol::status;

/// What protobuf adds to a value, at most. A null or a boolean takes a bit in Arrow.
const BYTES_PER_VALUE: usize = 48;

pub fn encoding(number: i32) -> Result<Encoding> {
    Encoding::try_from(number).map_err(|_| Error::invalid(format!("{number} is no Encoding")))
}

/// Makes each value one of a kind. A null has no kind.
fn wrap<T>(values: impl IntoIterator<Item = Option<T>>, kind: impl Fn(T) -> Kind) -> Vec<v1::Value> {
    values.into_iter().map(|value| v1::Value { kind: value.map(&kind) }).collect()
}

/// Makes the text of each value one of a kind.
fn wrap_texts(array: &dyn Array, kind: fn(String) -> Kind) -> Result<Vec<v1::Value>> {
    let renderer = Renderer::new(array)?;
    Ok(wrap((0..array.len()).map(|row| renderer.text(row)), kind))
}

fn values(array: &dyn Array) -> Result<Vec<v1::Value>> {
    Ok(match array.data_type() {
        DataType::Boolean => wrap(array.as_boolean(), Kind::Boolean),
        DataType::UInt64 => wrap(array.as_primitive::<UInt64Type>(), Kind::Unsigned),
        whole if whole.is_integer() => wrap(cast(array, &DataType::Int64)?.as_primitive::<Int64Type>(), Kind::Integer),
        real if real.is_floating() => wrap(cast(array, &DataType::Float64)?.as_primitive::<Float64Type>(), Kind::Real),
        exact if exact.is_numeric() => wrap_texts(array, Kind::Decimal)?,
        DataType::Date32 => wrap_texts(array, Kind::Date)?,
        DataType::Timestamp(..) => {
            wrap(literal::micros(array)?, |micros| Kind::Timestamp(messages::timestamp(Instant(micros))))
        }
        DataType::Duration(_) => wrap(literal::micros(array)?, |micros| Kind::Duration(messages::duration(micros))),
        DataType::Binary => wrap(array.as_binary::<i32>(), |bytes| Kind::Binary(bytes.to_vec())),
        DataType::List(_) => {
            let lists = array.as_list::<i32>().iter().map(|list| list.map(|list| values(&list)).transpose());
            wrap(lists.collect::<Result<Vec<_>>>()?, |values| Kind::List(v1::Row { values }))
        }
        _ => wrap_texts(array, Kind::Text)?,
    })
}

/// All of a batch as one chunk, however large.
pub fn chunk(batch: &RecordBatch, encoding: Encoding) -> Result<Chunk> {
    if encoding == Encoding::Arrow {
        let mut writer = StreamWriter::try_new(Vec::new(), batch.schema_ref())?;
        writer.write(batch)?;
        return Ok(Chunk { arrow: writer.into_inner()?, ..Chunk::default() });
    }
    let mut rows = vec![v1::Row::default(); batch.num_rows()];
    for column in batch.columns() {
        for (row, value) in rows.iter_mut().zip(values(column)?) {
            row.values.push(value);
        }
    }
    Ok(Chunk { rows, ..Chunk::default() })
}

/// A batch in chunks that a client accepts. An empty batch is one chunk.
pub fn chunks(batch: &RecordBatch, encoding: Encoding) -> Result<Vec<Chunk>> {
    // As protobuf, half of a message is for the values' own bytes, and half is for what protobuf adds to them.
    let (most_rows, most_bytes) = match encoding {
        Encoding::Arrow => (usize::MAX, MESSAGE_BYTES),
        _ => ((MESSAGE_BYTES / 2 / BYTES_PER_VALUE / batch.num_columns().max(1)).max(1), MESSAGE_BYTES / 2),
    };
    let firsts = (0..batch.num_rows().max(1)).step_by(most_rows);
    let slices = firsts.map(|first| batch.slice(first, most_rows.min(batch.num_rows() - first)));
    slices.flat_map(|slice| sizing::split(slice, most_bytes)).map(|part| chunk(&part, encoding)).collect()
}

/// Adds the columns and the receipt, which the first chunk of an answer has.
pub fn with_header(chunk: Chunk, schema: &Schema, receipt: Receipt) -> Chunk {
    Chunk { columns: messages::columns(schema), receipt: Some(messages::receipt(receipt)), ..chunk }
}

/// The first chunk has the columns and the receipt, and no rows.
pub fn of_answer(answer: Answer, encoding: Encoding) -> Result<Replies<Chunk>> {
    let Answer { schema, receipt, batches } = answer;
    let without_metadata = Arc::new(Schema::new(schema.fields().clone()));
    let empty = chunk(&RecordBatch::new_empty(Arc::clone(&without_metadata)), encoding)?;
    let rest = sizing::with_keepalives(without_metadata, batches).map(move |batch| chunks(&batch?, encoding));
    Ok(replies(with_header(empty, &schema, receipt), rest))
}

/// The first chunk has the columns. Each set of rows ends with a chunk that has only their receipt.
pub fn of_subscription(subscription: Subscription, encoding: Encoding) -> Result<Replies<Chunk>> {
    let Subscription { schema, landings } = subscription;
    let first = Chunk { columns: messages::columns(&schema), ..chunk(&RecordBatch::new_empty(schema), encoding)? };
    let rest = landings.map(move |landed| match landed? {
        Landed::Rows(batch) => chunks(&batch, encoding),
        Landed::End(receipt) => Ok(vec![Chunk { receipt: Some(messages::receipt(*receipt)), ..Chunk::default() }]),
    });
    Ok(replies(first, rest))
}

fn replies(first: Chunk, rest: impl Stream<Item = Result<Vec<Chunk>>> + Send + 'static) -> Replies<Chunk> {
    let rest = rest.map_ok(|chunks| stream::iter(chunks).map(Ok)).try_flatten();
    stream::iter([Ok(first)]).chain(rest).map_err(status::of).boxed()
}

//! Keys: values that DataFusion can compare by their bytes, in the place of those that MySQL compares otherwise.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryBuilder, StringBuilder};
use arrow::compute::SortOptions;
use arrow::datatypes::DataType;
use arrow::row::{RowConverter, SortField};
use datafusion::logical_expr::{Expr, ScalarUDF, SortExpr, lit};
use snapflight_core::{Error, Result};

use super::constant::{folded, value_of};
use super::conversion::{as_shown, cast_with, label_number, without_negative_zero};
use super::kernel::{Kernel, Operands, applied, apply, kernel_of};
use crate::functions::calls::CallContext;
use crate::types::{Collation, Kind, SqlType, Typed};

pub fn require_known(collation: Collation) -> Result<()> {
    if collation == Collation::UNKNOWN {
        return Err(Error::invalid(
            "a column's collation is not supported, so its text cannot be compared or sorted; name another with \
             COLLATE, or set --collation bytes",
        ));
    }
    Ok(())
}

/// The key of a constant stays a call, so that a scan can tell which text it is asked for.
pub fn text_key(text: Expr, collation: Collation) -> Result<Expr> {
    require_known(collation)?;
    Ok(if collation.is_bytewise() { text } else { apply(CollationKey(collation), vec![text]) })
}

/// The collation and the text of a key that [`text_key`] has made.
pub fn keyed_text(key: &Expr) -> Option<(Collation, &Expr)> {
    let (CollationKey(collation), [text]) = applied::<CollationKey>(key)? else { return None };
    Some((*collation, text))
}

/// The collation of the function that [`text_key`] calls.
pub fn collation_of_key(function: &ScalarUDF) -> Option<Collation> {
    kernel_of::<CollationKey>(function).map(|key| key.0)
}

/// Computes the key of a constant.
pub fn computed(key: Expr) -> Expr {
    value_of(&key).map_or(key, lit)
}

/// A key that is equal for the values that fall into one group.
pub fn group_key(value: Typed, context: &CallContext) -> Result<Expr> {
    match value.kind() {
        // No two labels of a column are equal in its collation.
        Kind::Enum(_) | Kind::Set(_) | Kind::Float | Kind::Double => Ok(value.expr),
        _ => sort_key(value, context),
    }
}

/// A key that is in the order of `ORDER BY`.
pub fn sort_key(value: Typed, context: &CallContext) -> Result<Expr> {
    Ok(match value.kind() {
        Kind::Text(collated) => text_key(value.expr.clone(), collated.collation)?,
        Kind::Enum(_) | Kind::Set(_) => label_number(value).expr,
        Kind::Json => cast_with("json_sort_key", value, &[], context)?.expr,
        Kind::Float | Kind::Double => without_negative_zero(value),
        _ => as_shown(value).expr,
    })
}

/// One key for several values. It is never null, and equal where all of them are equal or null.
pub fn row_key(values: impl IntoIterator<Item = Expr>) -> Expr {
    ordered_row_key(&values.into_iter().map(|value| value.sort(true, true)).collect::<Vec<_>>())
}

/// One key that is in the order of several.
pub fn ordered_row_key(keys: &[SortExpr]) -> Expr {
    if keys.is_empty() {
        return lit(Vec::<u8>::new());
    }
    let options = keys.iter().map(|key| SortOptions { descending: !key.asc, nulls_first: key.nulls_first });
    let key = apply(RowKey(options.collect()), keys.iter().map(|key| key.expr.clone()).collect());
    folded(Typed::new(key, SqlType::binary())).expr
}

/// Packs a text behind a row key, so that the least of such values holds the text with the least key.
pub fn packed_behind(key: Expr, text: Expr) -> Expr {
    apply(Pack, vec![key, text])
}

pub fn unpacked(packed: Expr) -> Expr {
    apply(Unpack, vec![packed])
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct CollationKey(Collation);

impl Kernel for CollationKey {
    const NAME: &'static str = "collation_key";

    fn result_type(&self, _: &[DataType]) -> DataType {
        DataType::Binary
    }

    fn evaluate(&self, operands: &Operands<'_>) -> datafusion::error::Result<ArrayRef> {
        let texts = operands.get_as(0, &DataType::Utf8)?;
        let mut keys = BinaryBuilder::with_capacity(operands.rows, 0);
        let mut key = Vec::new();
        for text in texts.as_string::<i32>() {
            let Some(text) = text else {
                keys.append_null();
                continue;
            };
            key.clear();
            self.0.push_sort_key(text, &mut key);
            append(&mut keys, &key)?;
        }
        Ok(Arc::new(keys.finish()))
    }

    fn may_fold(&self) -> bool {
        false
    }
}

/// An array's values may not take more than 2 GiB together.
fn append(keys: &mut BinaryBuilder, key: &[u8]) -> datafusion::error::Result<()> {
    if keys.values_slice().len() + key.len() > i32::MAX as usize {
        return Err(datafusion::error::DataFusionError::ResourcesExhausted("sort keys".to_owned()));
    }
    keys.append_value(key);
    Ok(())
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct RowKey(Vec<SortOptions>);

impl Kernel for RowKey {
    const NAME: &'static str = "row_key";

    fn result_type(&self, _: &[DataType]) -> DataType {
        DataType::Binary
    }

    fn evaluate(&self, operands: &Operands<'_>) -> datafusion::error::Result<ArrayRef> {
        let columns = operands.all()?;
        let fields = columns.iter().zip(&self.0);
        let fields = fields.map(|(column, options)| SortField::new_with_options(column.data_type().clone(), *options));
        Ok(Arc::new(RowConverter::new(fields.collect())?.convert_columns(&columns)?.try_into_binary()?))
    }
}

/// Gives the key, the text, and the text's length.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Pack;

impl Kernel for Pack {
    const NAME: &'static str = "pack";

    fn result_type(&self, _: &[DataType]) -> DataType {
        DataType::Binary
    }

    fn evaluate(&self, operands: &Operands<'_>) -> datafusion::error::Result<ArrayRef> {
        let keys = operands.get_as(0, &DataType::Binary)?;
        let texts = operands.get_as(1, &DataType::Utf8)?;
        let mut all = BinaryBuilder::with_capacity(operands.rows, 0);
        let mut packed = Vec::new();
        for pair in keys.as_binary::<i32>().iter().zip(texts.as_string::<i32>()) {
            let (Some(key), Some(text)) = pair else {
                all.append_null();
                continue;
            };
            packed.clear();
            for part in [key, text.as_bytes(), &(text.len() as u32).to_be_bytes()] {
                packed.extend_from_slice(part);
            }
            append(&mut all, &packed)?;
        }
        Ok(Arc::new(all.finish()))
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Unpack;

impl Kernel for Unpack {
    const NAME: &'static str = "unpack";

    fn result_type(&self, _: &[DataType]) -> DataType {
        DataType::Utf8
    }

    fn evaluate(&self, operands: &Operands<'_>) -> datafusion::error::Result<ArrayRef> {
        let mut texts = StringBuilder::with_capacity(operands.rows, 0);
        for packed in operands.get_as(0, &DataType::Binary)?.as_binary::<i32>() {
            texts.append_option(packed.and_then(text_within));
        }
        Ok(Arc::new(texts.finish()))
    }
}

fn text_within(packed: &[u8]) -> Option<&str> {
    let (rest, length) = packed.split_last_chunk()?;
    std::str::from_utf8(&rest[rest.len().checked_sub(u32::from_be_bytes(*length) as usize)?..]).ok()
}

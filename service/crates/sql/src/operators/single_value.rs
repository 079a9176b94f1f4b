//! The value of a column that is neither grouped nor aggregated.
//!
//! MySQL allows one where it can prove that the grouped columns determine it. The rows themselves are asked here: it is
//! an error if two rows of a group differ in it. That needs no keys, which not every source declares.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, BooleanArray, new_null_array};
use arrow::datatypes::{DataType, Field, FieldRef};
use arrow::row::{RowConverter, SortField};
use datafusion::error::Result;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, Expr, GroupsAccumulator, Signature, Volatility,
};
use datafusion::scalar::ScalarValue;
use snapflight_core::Error;

use crate::errors::to_datafusion;

/// `name` is what an error calls the column.
pub fn single_value(column: Expr, name: &str) -> Expr {
    let function = SingleValue { column: name.to_owned(), signature: Signature::any(1, Volatility::Immutable) };
    AggregateUDF::new_from_impl(function).call(vec![column])
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct SingleValue {
    column: String,
    signature: Signature,
}

impl SingleValue {
    fn values(&self, arguments: &AccumulatorArgs<'_>) -> Result<GroupValues> {
        let data_type = arguments.return_field.data_type().clone();
        let converter = RowConverter::new(vec![SortField::new(data_type.clone())])?;
        let null = converter.convert_columns(&[new_null_array(&data_type, 1)])?.row(0).data().into();
        Ok(GroupValues { column: self.column.clone(), converter, null, values: Vec::new(), bytes: 0 })
    }
}

impl AggregateUDFImpl for SingleValue {
    fn name(&self) -> &str {
        "single_value"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(arguments[0].clone())
    }

    fn state_fields(&self, arguments: StateFieldsArgs<'_>) -> Result<Vec<FieldRef>> {
        Ok(vec![Arc::new(Field::new(format!("{}[value]", arguments.name), DataType::Binary, true))])
    }

    fn accumulator(&self, arguments: AccumulatorArgs<'_>) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(OneGroup(GroupValues { values: vec![None], ..self.values(&arguments)? })))
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs<'_>) -> bool {
        true
    }

    fn create_groups_accumulator(&self, arguments: AccumulatorArgs<'_>) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(Box::new(self.values(&arguments)?))
    }
}

/// Holds each group's value in Arrow's row format, in which a null is a value like any other.
#[derive(Debug)]
struct GroupValues {
    column: String,
    converter: RowConverter,
    null: Box<[u8]>,
    /// A group has none until its first row comes.
    values: Vec<Option<Box<[u8]>>>,
    bytes: usize,
}

impl GroupValues {
    fn take(&mut self, emit_to: EmitTo) -> Vec<Option<Box<[u8]>>> {
        let taken = emit_to.take_needed(&mut self.values);
        self.bytes -= taken.iter().flatten().map(|value| value.len()).sum::<usize>();
        taken
    }
}

impl GroupsAccumulator for GroupValues {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        self.merge_batch(&self.convert_to_state(values, filter)?, groups, group_count)
    }

    fn convert_to_state(&self, values: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        let rows = self.converter.convert_columns(values)?;
        let counts = |row: usize| filter.is_none_or(|filter| filter.is_valid(row) && filter.value(row));
        let states = rows.iter().enumerate().map(|(index, row)| counts(index).then(|| row.data()));
        Ok(vec![Arc::new(states.collect::<BinaryArray>())])
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], group_count: usize) -> Result<()> {
        self.values.resize(group_count, None);
        for (value, group) in states[0].as_binary::<i32>().iter().zip(groups) {
            match (&self.values[*group], value) {
                (None, Some(first)) => {
                    self.bytes += first.len();
                    self.values[*group] = Some(first.into());
                }
                (Some(known), Some(other)) if **known != *other => {
                    return Err(to_datafusion(Error::invalid(format!(
                        "column {} has several values in one group; add it to GROUP BY, or use it in an aggregate",
                        self.column
                    ))));
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn state(&mut self, emit_to: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(vec![Arc::new(self.take(emit_to).into_iter().collect::<BinaryArray>())])
    }

    fn evaluate(&mut self, emit_to: EmitTo) -> Result<ArrayRef> {
        let values = self.take(emit_to);
        let parser = self.converter.parser();
        let rows = values.iter().map(|value| parser.parse(value.as_deref().unwrap_or(&self.null)));
        Ok(self.converter.convert_rows(rows)?.remove(0))
    }

    fn size(&self) -> usize {
        self.bytes + self.values.capacity() * size_of::<Option<Box<[u8]>>>()
    }
}

/// For a query with no `GROUP BY`.
#[derive(Debug)]
struct OneGroup(GroupValues);

impl Accumulator for OneGroup {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.0.update_batch(values, &vec![0; values[0].len()], None, 1)
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.0.merge_batch(states, &vec![0; states[0].len()], 1)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![ScalarValue::try_from_array(&self.0.state(EmitTo::All)?[0], 0)?])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        ScalarValue::try_from_array(&self.0.evaluate(EmitTo::All)?, 0)
    }

    fn size(&self) -> usize {
        self.0.size()
    }
}

//! The aggregates that join a group's values into one text or document, as DataFusion sees them.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::error::Result;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, Signature, Volatility};

pub use super::collector::Joining;
use super::collector::{Collector, Settings};
use crate::types::SqlType;

/// A call that has OVER gets this before its name. Its result is repeated for each row, and so has a tighter bound.
pub const WINDOW_PREFIX: &str = "$window_";

/// With no `argument_types`, Arrow's types say all that is known of the arguments.
pub fn function(
    joining: Joining,
    is_window: bool,
    argument_types: Option<Vec<SqlType>>,
    result_type: DataType,
) -> Arc<AggregateUDF> {
    let name = [if is_window { WINDOW_PREFIX } else { "" }, joining.into()].concat();
    let signature = Signature::variadic_any(Volatility::Immutable);
    Arc::new(AggregateUDF::new_from_impl(JoiningFunction { name, joining, argument_types, result_type, signature }))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct JoiningFunction {
    name: String,
    joining: Joining,
    argument_types: Option<Vec<SqlType>>,
    result_type: DataType,
    signature: Signature,
}

impl AggregateUDFImpl for JoiningFunction {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.result_type.clone())
    }

    fn accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        let of_arrow = || call.expr_fields.iter().map(|field| SqlType::of(field.data_type().clone())).collect();
        Ok(Box::new(Collector::new(Settings {
            joining: self.joining,
            argument_types: self.argument_types.clone().unwrap_or_else(of_arrow),
            is_binary: self.result_type == DataType::Binary,
            is_window: self.name.starts_with(WINDOW_PREFIX),
            is_distinct: call.is_distinct,
            sort_options: call.order_bys.iter().map(|key| key.options).collect(),
        })))
    }

    fn state_fields(&self, call: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let item = Field::new_list_field(DataType::Binary, true);
        Ok(vec![Arc::new(Field::new_list(format!("{}[entries]", call.name), item, true))])
    }

    /// The collector sorts for itself, so the aggregates of one query may each have their own order.
    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Beneficial
    }

    fn with_beneficial_ordering(self: Arc<Self>, _: bool) -> Result<Option<Arc<dyn AggregateUDFImpl>>> {
        Ok(Some(self))
    }
}

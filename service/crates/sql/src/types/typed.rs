//! An expression together with what MySQL knows of it.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::logical_expr::Expr;

use super::own_values::{OwnValue, OwnValues};
use super::sql_type::{Kind, SqlType};

/// An expression with its type.
#[derive(Clone, Debug, PartialEq)]
pub struct Typed {
    pub expr: Expr,
    pub sql_type: SqlType,
    own_values: Option<Arc<OwnValues>>,
}

impl Typed {
    pub fn new(expr: Expr, sql_type: SqlType) -> Self {
        Self { expr, sql_type, own_values: None }
    }

    pub fn with_own_values(self, values: Vec<OwnValue>) -> Self {
        let own_values = (!values.is_empty()).then(|| Arc::new(OwnValues { of: self.expr.clone(), values }));
        Self { own_values, ..self }
    }

    /// Of those that suit a reading, the first that is not null holds.
    pub fn own_values(&self) -> &[OwnValue] {
        self.own_values.as_ref().filter(|own| own.of == self.expr).map_or(&[], |own| &own.values)
    }

    pub fn kind(&self) -> &Kind {
        &self.sql_type.kind
    }

    pub fn data_type(&self) -> &DataType {
        &self.sql_type.data_type
    }
}

//! `JSON_TABLE`, which gives a row for each value that a path finds in a document.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Builder, ListBuilder, StringBuilder};
use arrow::datatypes::DataType;
use datafusion::common::UnnestOptions;
use datafusion::logical_expr::{Expr, JoinType, LogicalPlanBuilder};
use datafusion::sql::sqlparser::ast::{
    self, ExactNumberInfo, JoinConstraint, JsonTableColumn, JsonTableColumnErrorHandling, JsonTableNamedColumn,
    TableFactor,
};
use snapflight_core::{Result, json};

use super::binder::Binder;
use super::clauses::filter_rows;
use super::context::Context;
use super::joins::JoinClause;
use super::literals;
use super::nodes::{self, Computed, unsupported};
use super::operations::function;
use super::relation::{NamedValue, Relation, RowOrder, ascending};
use super::scope::Scope;
use crate::errors::from_datafusion;
use crate::operators::choice::first_that_holds;
use crate::operators::constant::{self, integer};
use crate::operators::conversion::{cast_with, to_condition};
use crate::operators::kernel::{Kernel, Operands, apply, checked};
use crate::types::{Collated, SqlType, Typed};

pub fn join_json_table(
    scope: Scope<'_>,
    left: Relation,
    clause: JoinClause<'_>,
    table: &TableFactor,
) -> Result<Relation> {
    let context = scope.context;
    let TableFactor::JsonTable { json_expr, json_path, columns, alias: Some(alias) } = table else {
        return Err(unsupported("JSON_TABLE with no alias"));
    };
    let condition = match (clause.join_type, clause.constraint) {
        (JoinType::Inner, JoinConstraint::None) => None,
        (JoinType::Inner, JoinConstraint::On(condition)) => Some(condition),
        (JoinType::Left, JoinConstraint::On(condition))
            if matches!(condition.to_string().as_str(), "true" | "1" | "1 = 1") =>
        {
            None
        }
        _ => return Err(unsupported("any join with JSON_TABLE but an inner one and LEFT JOIN ... ON TRUE")),
    };
    let mut binder = Binder::new(scope, &left.values, &left.order);
    let arguments = vec![binder.bind(json_expr)?, literals::value(&json_path.value, context.calls())?];
    let found = function(context, "json_table_rows", arguments)?.expr;
    let rows = binder.into_subqueries("JSON_TABLE")?.join_to(context, left.plan)?;

    let (element, ordinal) = (context.new_column("element"), context.new_column("ordinal"));
    let lists = vec![
        Computed { expr: apply(ListOf::Elements, vec![found.clone()]), column: element.clone() },
        Computed { expr: apply(ListOf::Ordinals, vec![found]), column: ordinal.clone() },
    ];
    let options = UnnestOptions::new().with_preserve_nulls(clause.join_type == JoinType::Left);
    let unnested = LogicalPlanBuilder::from(nodes::extend(rows, lists)?)
        .unnest_columns_with_options(vec![element.clone(), ordinal.clone()], options);
    let plan = unnested.and_then(LogicalPlanBuilder::build).map_err(from_datafusion)?;

    let element = Typed::new(Expr::Column(element), SqlType::json());
    let mut values = left.values;
    let mut computed = Vec::new();
    for definition in columns {
        let (name, value) = match definition {
            JsonTableColumn::ForOrdinality(name) => {
                (name, Typed::new(Expr::Column(ordinal.clone()), SqlType::signed()))
            }
            JsonTableColumn::Named(named) => (&named.name, column_value(context, &element, named)?),
            JsonTableColumn::Nested(_) => return Err(unsupported("NESTED PATH")),
        };
        let column = context.new_column("value");
        let named = NamedValue::new(name.value.clone(), Typed::new(Expr::Column(column.clone()), value.sql_type));
        values.push(NamedValue { table: Some(alias.name.value.as_str().into()), ..named });
        computed.push(Computed { expr: value.expr, column });
    }
    let mut order =
        RowOrder { keys: left.order.keys, is_over_series: left.order.is_over_series, ..RowOrder::default() };
    order.keys.push(ascending(Expr::Column(ordinal)));
    let rows = Relation::new(nodes::extend(plan, computed)?, values, order);
    match condition {
        Some(condition) => filter_rows(scope, rows, condition),
        None => Ok(rows),
    }
}

fn column_value(context: &Context<'_>, element: &Typed, column: &JsonTableNamedColumn) -> Result<Typed> {
    let calls = context.calls();
    let is_null = |handling: &Option<JsonTableColumnErrorHandling>| {
        matches!(handling, None | Some(JsonTableColumnErrorHandling::Null))
    };
    if !is_null(&column.on_empty) || !is_null(&column.on_error) {
        return Err(unsupported("DEFAULT or ERROR in a column of JSON_TABLE"));
    }
    let text = |text: &str| constant::text(text.to_owned(), Collated::coercible(calls.collation));
    let found = function(context, "json_extract", vec![element.clone(), literals::value(&column.path.value, calls)?])?;
    if column.exists {
        return first_that_holds(
            vec![found.expr.is_not_null(), element.expr.clone().is_not_null()],
            vec![integer(1), integer(0)],
            calls,
        );
    }
    if column.r#type == ast::DataType::JSON {
        return Ok(found);
    }
    // An array, an object and JSON's null all give null.
    let json_type = function(context, "json_type", vec![found.clone()])?.expr;
    let is_scalar = json_type.in_list(["ARRAY", "OBJECT", "NULL"].map(|name| text(name).expr).to_vec(), true);
    let spelled =
        first_that_holds(vec![is_scalar], vec![function(context, "json_unquote", vec![found.clone()])?], calls)?;
    let type_name = column.r#type.to_string().to_ascii_lowercase();
    let (cast, sizes) = match &column.r#type {
        ast::DataType::Varchar(length) | ast::DataType::Char(length) => {
            let value = Typed::new(spelled.expr, SqlType::text(Collated::implicit(calls.collation)));
            let Some(ast::CharacterLength::IntegerLength { length, .. }) = length else { return Ok(value) };
            let is_too_long =
                function(context, "char_length", vec![value.clone()])?.expr.gt(integer(*length as i64).expr);
            return Ok(Typed::new(
                checked(value.expr, is_too_long, "a text is too long for its column of JSON_TABLE"),
                value.sql_type,
            ));
        }
        ast::DataType::Text => return Ok(Typed::new(spelled.expr, SqlType::text(Collated::implicit(calls.collation)))),
        ast::DataType::Decimal(ExactNumberInfo::PrecisionAndScale(precision, scale)) => {
            ("cast_decimal", vec![*precision as i64, *scale])
        }
        ast::DataType::Double(_) => ("cast_double", Vec::new()),
        ast::DataType::Date => return cast_with("cast_date", spelled, &[], calls),
        ast::DataType::Datetime(digits) => {
            return cast_with("cast_datetime", spelled, &[digits.unwrap_or(0) as i64], calls);
        }
        _ if type_name == "int" || type_name == "bigint" => ("cast_double", Vec::new()),
        _ => return Err(unsupported(format_args!("the type {type_name} in JSON_TABLE"))),
    };
    let is_number =
        function(context, "regexp_like", vec![spelled.clone(), text(r"^-?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?$")])?;
    let spelled = checked(
        spelled.expr,
        !to_condition(is_number, calls)?,
        "a value is no number, as its column of JSON_TABLE needs",
    );
    let number =
        cast_with(cast, Typed::new(spelled, SqlType::text(Collated::implicit(calls.collation))), &sizes, calls)?;
    if !type_name.ends_with("int") {
        return Ok(number);
    }
    // A number with a fraction is a double in JSON, and so is rounded to the even neighbour.
    first_that_holds(vec![number.expr.is_not_null()], vec![cast_with("cast_signed", found, &[], calls)?], calls)
}

/// Splits a JSON array into a list. An empty array gives null, so that an outer join keeps its row.
#[derive(Debug, PartialEq, Eq, Hash)]
enum ListOf {
    Elements,
    Ordinals,
}

impl Kernel for ListOf {
    const NAME: &'static str = "json_list";

    fn result_type(&self, _: &[DataType]) -> DataType {
        DataType::new_list(if *self == Self::Elements { DataType::Utf8 } else { DataType::Int64 }, true)
    }

    fn evaluate(&self, operands: &Operands<'_>) -> datafusion::error::Result<ArrayRef> {
        let mut elements = ListBuilder::new(StringBuilder::new());
        let mut ordinals = ListBuilder::new(Int64Builder::new());
        for array in operands.get_as(0, &DataType::Utf8)?.as_string::<i32>() {
            let found = array.map(|array| json::elements(array).collect::<Vec<_>>()).filter(|found| !found.is_empty());
            ordinals.append_option(found.as_ref().map(|found| (1..=found.len() as i64).map(Some)));
            elements.append_option(found.map(|found| found.into_iter().map(Some)));
        }
        Ok(if *self == Self::Elements { Arc::new(elements.finish()) } else { Arc::new(ordinals.finish()) })
    }
}

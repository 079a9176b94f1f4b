//! Rewrites each FLATTEN as a lateral subquery that has its six columns, so that DataFusion can resolve the names
//! around it. The subquery's `value` is a call that holds FLATTEN's arguments, by which the plan finds it again.

use datafusion::sql::sqlparser::ast::{
    Expr, FunctionArg, Ident, Join, JoinConstraint, JoinOperator, ObjectName, Select, SelectItem, SetExpr, Statement,
    TableAlias, TableFactor, TableWithJoins,
};
use snapflight_core::{Error, Result};

use super::argument::Argument;
use super::expressions::{arguments, boolean, call, text};
use super::snippet::Snippet;
use super::walk::{Tree, Visitor, copy};

/// The function that takes FLATTEN's arguments in the order of `PARAMETERS`, and then whether THIS is wanted.
pub const MARKER: &str = "$flatten";
pub const COLUMNS: [&str; 6] = ["seq", "key", "path", "index", "value", "this"];
const PARAMETERS: [&str; 5] = ["input", "path", "outer", "recursive", "mode"];
const PLACEHOLDERS: &str = "select arrow_cast(null, 'Int64') as `seq`, arrow_cast(null, 'Utf8') as `key`, \
    arrow_cast(null, 'Utf8') as `path`, arrow_cast(null, 'Int64') as `index`, null as `value`, \
    arrow_cast(null, 'Utf8') as `this`";

/// Returns whether the statement has any FLATTEN.
pub fn rewrite_flatten(statement: &mut Statement) -> Result<bool> {
    let mut survey = Survey::default();
    statement.walk(&mut survey)?;
    if survey.has_flatten {
        statement.walk(&mut Rewriter { wants_this: survey.may_use_this, unnamed: 0 })?;
    }
    Ok(survey.has_flatten)
}

#[derive(Default)]
struct Survey {
    has_flatten: bool,
    /// THIS repeats a whole array for each of its elements, so it is left null unless something may read it.
    may_use_this: bool,
}

impl Visitor for Survey {
    fn enter_select(&mut self, select: &mut Select) -> Result<()> {
        let is_wildcard =
            |item: &SelectItem| matches!(item, SelectItem::Wildcard(_) | SelectItem::QualifiedWildcard(..));
        self.may_use_this |= select.from.iter().any(has_flatten) && select.projection.iter().any(is_wildcard);
        Ok(())
    }

    fn enter_table(&mut self, table: &mut TableFactor) -> Result<()> {
        self.has_flatten |= as_flatten(table).is_some();
        Ok(())
    }

    fn enter_identifier(&mut self, identifier: &mut Ident) {
        self.may_use_this |= identifier.value.eq_ignore_ascii_case("this");
    }
}

struct Rewriter {
    wants_this: bool,
    /// How many calls have had no alias.
    unnamed: usize,
}

impl Visitor for Rewriter {
    /// Up to the last FLATTEN, commas become joins. All that a call may refer to is then on its left in the plan.
    fn enter_select(&mut self, select: &mut Select) -> Result<()> {
        let Some(last) = select.from.iter().rposition(has_flatten) else { return Ok(()) };
        let items: Vec<TableWithJoins> = select.from.drain(1..=last).collect();
        for item in items {
            let cross_join = |relation| Join {
                relation,
                global: false,
                join_operator: JoinOperator::CrossJoin(JoinConstraint::None),
            };
            let joins = &mut select.from[0].joins;
            if has_flatten(&item) || item.joins.is_empty() {
                joins.push(cross_join(item.relation));
                joins.extend(item.joins);
            } else {
                joins.push(cross_join(TableFactor::NestedJoin { table_with_joins: Box::new(item), alias: None }));
            }
        }
        Ok(())
    }

    fn enter_table(&mut self, table: &mut TableFactor) -> Result<()> {
        let Some(FlattenCall { given, alias }) = as_flatten(table) else { return Ok(()) };
        let mut marker_arguments = in_order_of_parameters(given)?;
        marker_arguments.push(boolean(self.wants_this));
        let Statement::Query(mut subquery) = Snippet::of(PLACEHOLDERS).to_query()? else { return Ok(()) };
        if let SetExpr::Select(select) = &mut *subquery.body
            && let [.., SelectItem::ExprWithAlias { expr: value, .. }, _this] = &mut select.projection[..]
        {
            *value = call(MARKER, marker_arguments);
        }
        let alias = alias.cloned().unwrap_or_else(|| {
            self.unnamed += 1;
            let name = Ident::with_quote('`', format!("flatten#{}", self.unnamed));
            TableAlias { explicit: true, name, columns: Vec::new(), at: None }
        });
        if !alias.columns.is_empty() {
            return Err(Error::invalid("FLATTEN's columns cannot be renamed in its alias; use AS in the SELECT"));
        }
        *table = TableFactor::Derived { lateral: true, subquery, alias: Some(alias), sample: None };
        Ok(())
    }
}

struct FlattenCall<'a> {
    given: &'a [FunctionArg],
    alias: Option<&'a TableAlias>,
}

fn as_flatten(table: &TableFactor) -> Option<FlattenCall<'_>> {
    let (name, given, alias): (&ObjectName, &[FunctionArg], _) = match table {
        TableFactor::Function { name, args, alias, .. } => (name, args, alias),
        TableFactor::Table { name, args: Some(args), alias, .. } => (name, &args.args, alias),
        TableFactor::TableFunction { expr: Expr::Function(call), alias } => (&call.name, arguments(call), alias),
        _ => return None,
    };
    name.to_string().eq_ignore_ascii_case("flatten").then_some(FlattenCall { given, alias: alias.as_ref() })
}

fn has_flatten(item: &TableWithJoins) -> bool {
    as_flatten(&item.relation).is_some() || item.joins.iter().any(|join| as_flatten(&join.relation).is_some())
}

/// A value for each parameter, which is its default where the call has none.
fn in_order_of_parameters(given: &[FunctionArg]) -> Result<Vec<Expr>> {
    let usage = || Error::invalid("FLATTEN takes INPUT, and then PATH, OUTER, RECURSIVE and MODE if they are needed");
    let mut values = [None, Some(text("")), Some(boolean(false)), Some(boolean(false)), Some(text("both"))];
    for (position, argument) in given.iter().enumerate() {
        let Argument { name, value } = Argument::parse(argument)?;
        let position = match name {
            Some(name) => PARAMETERS.iter().position(|parameter| *parameter == name).ok_or_else(usage)?,
            None => position,
        };
        *values.get_mut(position).ok_or_else(usage)? = Some(copy(value));
    }
    values.into_iter().map(|value| value.ok_or_else(usage)).collect()
}

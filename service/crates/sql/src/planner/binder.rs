//! Binds the expressions of one `SELECT`: finds what each name refers to, and gives each part its type.

use datafusion::logical_expr::expr::NullTreatment;
use datafusion::logical_expr::{Expr, Operator, SortExpr};
use datafusion::sql::sqlparser::ast::{
    self, BinaryOperator, DuplicateTreatment, FunctionArg, FunctionArgExpr, FunctionArgumentClause, FunctionArguments,
    NamedWindowDefinition, OrderByExpr, OrderBySort,
};
use snapflight_core::name::unknown;
use snapflight_core::{Error, ErrorKind, Result};

use super::computed::{BoundAggregate, LaterColumns, is_aggregate};
use super::foreign::{operand, plan_form};
use super::literals;
use super::nodes::unsupported;
use super::operations::{self, ambiguous_bars, comparison_operator, truth};
use super::relation::{NamedValue, Relation, RowOrder, ascending};
use super::scope::{Scope, find};
use super::subqueries::Subqueries;
use super::windows::{Clauses, Window};
use crate::functions::calls::takes_json_values;
use crate::operators::choice::{coalesce, first_that_holds};
use crate::operators::comparison::{compare_rows, is_case};
use crate::operators::constant::integer;
use crate::operators::conversion::{Class, as_shown, to_condition};
use crate::operators::keys::{group_key, sort_key};
use crate::operators::like::like;
use crate::operators::lists::{is_between, is_in, is_row_in};
use crate::syntax::expressions::{arguments, positional};
use crate::syntax::walk::copy;
use crate::types::Typed;

pub struct Binder<'a> {
    scope: Scope<'a>,
    input: &'a [NamedValue],
    input_order: &'a RowOrder,
    pub named_windows: &'a [NamedWindowDefinition],
    /// The values of the select list, once that is bound. A column of the same name comes first.
    pub aliases: &'a [NamedValue],
    /// In `HAVING`, the keys of `GROUP BY`. An alias then comes before any column that is not one of them.
    pub group_keys: Option<&'a [Typed]>,
    pub is_grouped: bool,
    /// With `GROUP BY` and no `ROLLUP`, MySQL stores what it aggregates, which rounds a quotient.
    pub is_rolled_up: bool,
    is_in_aggregate: bool,
    pub later: LaterColumns,
    pub subqueries: Subqueries,
}

impl<'a> Binder<'a> {
    pub fn new(scope: Scope<'a>, input: &'a [NamedValue], input_order: &'a RowOrder) -> Self {
        Self {
            scope,
            input,
            input_order,
            named_windows: &[],
            aliases: &[],
            group_keys: None,
            is_grouped: false,
            is_rolled_up: false,
            is_in_aggregate: false,
            later: LaterColumns::default(),
            subqueries: Subqueries::default(),
        }
    }

    /// The subqueries of a clause in which no aggregate or window function may stand.
    pub fn into_subqueries(self, clause: &str) -> Result<Subqueries> {
        let LaterColumns { aggregates, windows, groupings, .. } = &self.later;
        if aggregates.is_empty() && windows.is_empty() && groupings.is_empty() {
            return Ok(self.subqueries);
        }
        Err(Error::invalid(format!("{clause} cannot hold an aggregate or a window function")))
    }

    pub fn condition(&mut self, expr: &ast::Expr) -> Result<Expr> {
        to_condition(self.bind(expr)?, self.scope.calls())
    }

    pub fn bind(&mut self, expr: &ast::Expr) -> Result<Typed> {
        let context = self.scope.context;
        match expr {
            ast::Expr::Nested(inner) => self.bind(inner),
            ast::Expr::Value(_) if let Some(name) = self.quoted_name(expr) => self.bind(&name),
            ast::Expr::Value(value) => literals::value(&value.value, context.calls()),
            ast::Expr::Identifier(_) | ast::Expr::CompoundIdentifier(_) => {
                let named = self.name(expr)?;
                named.assumption.iter().for_each(|assumption| context.assume(assumption));
                Ok(named.value)
            }
            ast::Expr::BinaryOp { left, op, right } => match comparison_operator(op) {
                Some(operator) => self.comparison(left, operator, right).map(truth),
                None => operations::binary(context, self.bind(left)?, op, self.bind(right)?),
            },
            ast::Expr::UnaryOp { op, expr } => operations::unary(context, *op, self.bind(expr)?),
            ast::Expr::Function(call) => self.call(call),
            other => self.bind_rarer(other),
        }
    }

    /// It is apart from [`Self::bind`] so that a long chain of operators takes little stack.
    fn bind_rarer(&mut self, expr: &ast::Expr) -> Result<Typed> {
        let context = self.scope.context;
        let calls = context.calls();
        match expr {
            ast::Expr::Prefixed { prefix, value } => literals::introduced(&prefix.value, self.bind(value)?, calls),
            ast::Expr::Collate { expr, collation } => literals::collate(self.bind(expr)?, collation, calls),
            ast::Expr::Case { operand, conditions, else_result, .. } => {
                self.case(operand.as_deref(), conditions, else_result.as_deref())
            }
            ast::Expr::Subquery(_) | ast::Expr::Tuple(_) => match <[Typed; 1]>::try_from(self.row(expr)?) {
                Ok([value]) => Ok(value),
                Err(row) => Err(Error::invalid(format!("{} values stand where one is expected", row.len()))),
            },
            ast::Expr::MatchAgainst { .. } => Err(unsupported("full-text search with MATCH ... AGAINST")),
            other => match self.predicate(other)? {
                Some(condition) => Ok(truth(condition)),
                None => self.foreign(other),
            },
        }
    }

    /// What a name refers to. An answer that only passes the value on does not rest on its collation.
    pub fn name(&mut self, expr: &ast::Expr) -> Result<NamedValue> {
        let (table, name) = match expr {
            ast::Expr::Identifier(name) => (None, name.value.as_str()),
            ast::Expr::CompoundIdentifier(parts) if let [table, name] = &parts[..] => {
                (Some(table.value.as_str()), name.value.as_str())
            }
            other => return Err(unsupported(other)),
        };
        let column = find(self.input, table, name);
        let prefers_alias = self.group_keys.is_some_and(|keys| {
            let is_key = |column: &NamedValue| keys.iter().any(|key| key.expr == column.value.expr);
            !self.is_in_aggregate && !matches!(column, Ok(Some(column)) if is_key(column))
        });
        if table.is_none()
            && (prefers_alias || !matches!(column, Ok(Some(_))))
            && let Some(alias) = find(self.aliases, None, name)?
        {
            self.scope.context.count_repeated(&alias.value.expr)?;
            return Ok(alias.clone());
        }
        if let Some(column) = column? {
            return Ok(column.clone());
        }
        self.scope.find_outer(table, name)?.ok_or_else(|| self.unknown_column(table, name))
    }

    /// Double quotes hold a text in MySQL, and a name elsewhere. They hold a name if something in sight has it.
    pub fn quoted_name(&self, expr: &ast::Expr) -> Option<ast::Expr> {
        let name = double_quoted(expr)?.to_lowercase();
        let is_column = self.input.iter().chain(self.aliases).any(|value| value.name == name);
        let is_outer = || !matches!(self.scope.find_outer(None, &name), Ok(None));
        (is_column || is_outer()).then(|| ast::Expr::Identifier(ast::Ident::new(name)))
    }

    /// In `kind = "email"`, the quotes may well hold a text although a column has that name.
    fn check_quotes(&self, left: &ast::Expr, bound: &[Typed], right: &ast::Expr) -> Result<()> {
        if let (None, Some(quoted), [value]) = (double_quoted(left), double_quoted(right), bound)
            && Class::of(value) == Class::Text
            && self.quoted_name(right).is_some()
        {
            return Err(Error::invalid(format!(
                "\"{quoted}\" may be a text or a column; write '{quoted}' or `{quoted}`"
            )));
        }
        Ok(())
    }

    fn unknown_column(&self, table: Option<&str>, name: &str) -> Error {
        let in_sight = self.input.iter().filter(|column| table.is_none() || column.table.as_deref() == table);
        match table {
            Some(table) if in_sight.clone().next().is_none() => {
                Error::invalid(format!("no table is named {table} where {table}.{name} stands"))
            }
            _ => unknown(ErrorKind::Invalid, "column", name, in_sight.map(|column| column.name.as_str())),
        }
    }

    /// The values of `(a, b)` or of a subquery, or else the one value.
    pub fn row(&mut self, expr: &ast::Expr) -> Result<Vec<Typed>> {
        match expr {
            ast::Expr::Nested(inner) => self.row(inner),
            ast::Expr::Tuple(items) => self.bind_all(items),
            ast::Expr::Function(call) if function_name(call) == "row" => self.arguments(call),
            ast::Expr::Subquery(query) => {
                let rows = self.subquery(query)?;
                self.subqueries.row(self.scope.context, rows)
            }
            other => Ok(vec![self.bind(other)?]),
        }
    }

    pub fn subquery(&mut self, query: &ast::Query) -> Result<Relation> {
        let rows = self.scope.plan_subquery(query, self.input)?;
        rows.values
            .iter()
            .flat_map(|value| &value.assumption)
            .for_each(|assumption| self.scope.context.assume(assumption));
        Ok(rows)
    }

    fn bind_all<'e>(&mut self, exprs: impl IntoIterator<Item = &'e ast::Expr>) -> Result<Vec<Typed>> {
        exprs.into_iter().map(|expr| self.bind(expr)).collect()
    }

    fn comparison(&mut self, left: &ast::Expr, operator: Operator, right: &ast::Expr) -> Result<Expr> {
        // This is how `a = 'x' || b = 'y'` is parsed.
        if let ast::Expr::BinaryOp { op, right: middle, .. } = left
            && comparison_operator(op).is_some()
            && matches!(**middle, ast::Expr::BinaryOp { op: BinaryOperator::StringConcat, .. })
        {
            return Err(ambiguous_bars());
        }
        let values = self.row(left)?;
        self.check_quotes(left, &values, right)?;
        let is_of_rows = values.len() > 1;
        let condition = compare_rows(values, operator, self.row(right)?, self.scope.calls())?;
        if is_of_rows {
            self.scope.context.count_repeated(&condition)?;
        }
        Ok(condition)
    }

    /// It is `None` for an expression that is no predicate.
    fn predicate(&mut self, expr: &ast::Expr) -> Result<Option<Expr>> {
        let context = self.scope.context;
        let calls = context.calls();
        let (condition, negated) = match expr {
            ast::Expr::IsNull(value) | ast::Expr::IsUnknown(value) => (self.bind(value)?.expr.is_null(), false),
            ast::Expr::IsNotNull(value) | ast::Expr::IsNotUnknown(value) => {
                (self.bind(value)?.expr.is_not_null(), false)
            }
            ast::Expr::IsTrue(value) => (self.condition(value)?.is_true(), false),
            ast::Expr::IsNotTrue(value) => (self.condition(value)?.is_not_true(), false),
            ast::Expr::IsFalse(value) => (self.condition(value)?.is_false(), false),
            ast::Expr::IsNotFalse(value) => (self.condition(value)?.is_not_false(), false),
            ast::Expr::IsNotDistinctFrom(left, right) => {
                (self.comparison(left, Operator::IsNotDistinctFrom, right)?, false)
            }
            ast::Expr::IsDistinctFrom(left, right) => {
                (self.comparison(left, Operator::IsNotDistinctFrom, right)?, true)
            }
            ast::Expr::Between { expr, negated, low, high } => {
                (is_between(self.bind(expr)?, self.bind(low)?, self.bind(high)?, calls)?, *negated)
            }
            ast::Expr::InList { expr, list, negated } => (self.in_list(expr, list)?, *negated),
            ast::Expr::Like { negated, any: false, expr, pattern, escape_char } => {
                let escape = escape_char.as_deref().map(|escape| self.bind(escape)).transpose()?;
                (like(self.bind(expr)?, self.bind(pattern)?, escape.as_ref(), calls)?, *negated)
            }
            ast::Expr::Exists { subquery, negated } => {
                let rows = self.scope.plan_subquery(subquery, self.input)?;
                (self.subqueries.exists(context, rows)?, *negated)
            }
            ast::Expr::InSubquery { expr, subquery, negated } => (self.any(expr, Operator::Eq, subquery)?, *negated),
            ast::Expr::AnyOp { left, compare_op, right, .. }
                if let (Some(operator), ast::Expr::Subquery(query)) = (comparison_operator(compare_op), &**right) =>
            {
                (self.any(left, operator, query)?, false)
            }
            // All rows meet a comparison if none meets its opposite.
            ast::Expr::AllOp { left, compare_op, right }
                if let Some(opposite) = comparison_operator(compare_op).and_then(|operator| operator.negate())
                    && let ast::Expr::Subquery(query) = &**right =>
            {
                (self.any(left, opposite, query)?, true)
            }
            _ => return Ok(None),
        };
        if matches!(expr, ast::Expr::Between { .. } | ast::Expr::InList { .. } | ast::Expr::InSubquery { .. }) {
            context.count_repeated(&condition)?;
        }
        Ok(Some(if negated { !condition } else { condition }))
    }

    fn any(&mut self, left: &ast::Expr, operator: Operator, query: &ast::Query) -> Result<Expr> {
        let left = self.row(left)?;
        let rows = self.subquery(query)?;
        self.subqueries.any(self.scope.context, left, operator, rows)
    }

    fn in_list(&mut self, value: &ast::Expr, items: &[ast::Expr]) -> Result<Expr> {
        let calls = self.scope.calls();
        let left = self.row(value)?;
        items.iter().try_for_each(|item| self.check_quotes(value, &left, item))?;
        if let [value] = &left[..] {
            return is_in(value, self.bind_all(items)?, calls);
        }
        let rows = items.iter().map(|item| self.row(item)).collect::<Result<Vec<_>>>()?;
        is_row_in(&left, &rows, calls)
    }

    fn case(
        &mut self,
        value: Option<&ast::Expr>,
        branches: &[ast::CaseWhen],
        otherwise: Option<&ast::Expr>,
    ) -> Result<Typed> {
        let calls = self.scope.calls();
        let value = value.map(|value| self.bind(value)).transpose()?;
        let mut conditions = Vec::new();
        for branch in branches {
            let Some(value) = &value else {
                conditions.push(self.condition(&branch.condition)?);
                continue;
            };
            self.scope.context.count_repeated(&value.expr)?;
            conditions.push(is_case(value.clone(), self.bind(&branch.condition)?, calls)?);
        }
        let results = self.bind_all(branches.iter().map(|branch| &branch.result).chain(otherwise))?;
        self.scope.context.counting_own_values(first_that_holds(conditions, results, calls)?)
    }

    fn foreign(&mut self, expr: &ast::Expr) -> Result<Typed> {
        let mut form = copy(expr);
        let operands: Vec<&mut Box<ast::Expr>> = match &mut form {
            ast::Expr::Cast { expr, .. } | ast::Expr::AtTimeZone { timestamp: expr, .. } => vec![expr],
            ast::Expr::ILike { expr, pattern, .. } | ast::Expr::SimilarTo { expr, pattern, .. } => vec![expr, pattern],
            ast::Expr::Interval(_) | ast::Expr::TypedString(_) => Vec::new(),
            _ => return Err(unsupported(expr)),
        };
        let mut bound = Vec::new();
        for (index, place) in operands.into_iter().enumerate() {
            let replaced = std::mem::replace(place, operand(index));
            bound.push(self.bind(&replaced)?);
        }
        plan_form(self.scope.context, form, bound)
    }

    fn call(&mut self, call: &ast::Function) -> Result<Typed> {
        let context = self.scope.context;
        let name = function_name(call);
        if name == "arrow_cast"
            && let Some(instant) = literals::instant(call)
        {
            return Ok(instant);
        }
        let window = call.over.as_ref().map(|over| self.window(over)).transpose()?;
        if let Some(window) = &window
            && context.inputs.state.window_functions().contains_key(name)
        {
            let arguments = self.arguments(call)?;
            return self.later.window_function(context, name, arguments, null_treatment(call), window);
        }
        if is_aggregate(context, name) {
            let bound = self.aggregate(call, name, window.is_some())?;
            return self.later.aggregate(context, name, bound, window.as_ref());
        }
        let has_clauses = matches!(&call.args, FunctionArguments::List(list) if !list.clauses.is_empty() || list.duplicate_treatment.is_some());
        if window.is_some() || has_clauses || call.filter.is_some() || !call.within_group.is_empty() {
            return Err(Error::invalid(format!("{name} is no aggregate or window function, and takes only arguments")));
        }
        let mut arguments = self.arguments(call)?;
        match name {
            "grouping" => Ok(self.later.grouping(context, arguments)),
            "any_value" if arguments.len() == 1 => {
                self.later.arbitrary.extend(arguments[0].expr.column_refs().into_iter().cloned());
                Ok(arguments.remove(0))
            }
            _ => operations::function(context, name, arguments),
        }
    }

    fn arguments(&mut self, call: &ast::Function) -> Result<Vec<Typed>> {
        let mut bound = Vec::new();
        for argument in arguments(call) {
            let value = positional(argument).ok_or_else(|| unsupported(format_args!("the argument {argument}")))?;
            bound.push(self.bind(value)?);
        }
        Ok(bound)
    }

    fn aggregate(&mut self, call: &ast::Function, name: &str, has_window: bool) -> Result<BoundAggregate> {
        if self.is_in_aggregate {
            return Err(Error::invalid(format!("{name} stands within another aggregate")));
        }
        self.is_in_aggregate = !has_window;
        let counts_rows =
            name == "count" && matches!(arguments(call), [FunctionArg::Unnamed(FunctionArgExpr::Wildcard)]);
        let mut arguments = if counts_rows { Vec::new() } else { self.arguments(call)? };
        if self.is_grouped && !self.is_rolled_up && !has_window && !takes_json_values(name) {
            arguments = arguments.into_iter().map(as_shown).collect();
        }
        let mut distinct = false;
        let mut order_by = Vec::new();
        if let FunctionArguments::List(list) = &call.args {
            distinct = list.duplicate_treatment == Some(DuplicateTreatment::Distinct);
            for clause in &list.clauses {
                let FunctionArgumentClause::OrderBy(keys) = clause else { return Err(unsupported(clause)) };
                order_by = self.order_within_aggregate(name, keys, &arguments)?;
            }
        }
        order_by.extend(self.order_within_aggregate(name, &call.within_group, &arguments)?);
        if matches!(name, "group_concat" | "json_arrayagg" | "json_objectagg") && !has_window {
            // MySQL finds the distinct values by sorting them. It takes others as the rows come, mostly by their key.
            for argument in arguments.iter().filter(|_| distinct) {
                order_by.push(ascending(sort_key(argument.clone(), self.scope.calls())?));
            }
            let mut ties = self.input_order.clone();
            // It puts each value ahead of those that it ties with.
            if !order_by.is_empty() {
                ties.keys = ties.keys.iter().map(SortExpr::reverse).collect();
            }
            order_by = ties.after(order_by);
        }
        // Of texts that are equal, MySQL keeps the first. A window's rows may be groups, which have another order.
        let has_rows_of_input = !has_window || (!self.is_grouped && self.later.aggregates.is_empty());
        if matches!(name, "min" | "max") && has_rows_of_input && !self.input_order.is_over_series {
            order_by = self.input_order.after(Vec::new());
        }
        let filter = call.filter.as_deref().map(|filter| self.condition(filter)).transpose()?;
        self.is_in_aggregate = false;
        Ok(BoundAggregate { arguments, distinct, order_by, filter })
    }

    /// A number is the position of an argument.
    fn order_within_aggregate(
        &mut self,
        name: &str,
        keys: &[OrderByExpr],
        arguments: &[Typed],
    ) -> Result<Vec<SortExpr>> {
        let takes_null_for_zero = name == "group_concat";
        let mut bound = Vec::new();
        for key in keys {
            let mut value = match position_of(&key.expr, arguments.len())? {
                Some(index) => arguments[index].clone(),
                None => self.bind(&key.expr)?,
            };
            if takes_null_for_zero && Class::of(&value).is_number() {
                value = coalesce(vec![value, integer(0)], self.scope.calls())?;
            }
            bound.push(ordered_by(self.scope, value, key)?);
        }
        Ok(bound)
    }

    fn window(&mut self, over: &ast::WindowType) -> Result<Window> {
        let calls = self.scope.calls();
        if self.is_in_aggregate {
            return Err(Error::invalid("a window function stands within an aggregate"));
        }
        // A named window whose keys call a function over itself would be bound without end.
        let definitions = std::mem::take(&mut self.named_windows);
        let clauses = Clauses::of(over, definitions)?;
        let partition_by = self.bind_all(clauses.partition_by)?.into_iter().map(|key| group_key(key, calls));
        let partition_by = partition_by.collect::<Result<_>>()?;
        let mut order_by = Vec::new();
        for key in clauses.order_by {
            let value = self.bind(&key.expr)?;
            order_by.push(ordered_by(self.scope, value, key)?);
        }
        self.named_windows = definitions;
        Window::new(partition_by, order_by, clauses.frame)
    }
}

fn double_quoted(expr: &ast::Expr) -> Option<&str> {
    match expr {
        ast::Expr::Value(ast::ValueWithSpan { value: ast::Value::DoubleQuotedString(text), .. }) => Some(text),
        _ => None,
    }
}

/// Names are in lower case by now.
fn function_name(call: &ast::Function) -> &str {
    match &call.name.0[..] {
        [only] => only.as_ident().map_or("", |name| &name.value),
        _ => "of a database",
    }
}

fn null_treatment(call: &ast::Function) -> Option<NullTreatment> {
    let clauses = if let FunctionArguments::List(list) = &call.args { &list.clauses[..] } else { &[] };
    let among_arguments = clauses.iter().find_map(|clause| match clause {
        FunctionArgumentClause::IgnoreOrRespectNulls(treatment) => Some(*treatment),
        _ => None,
    });
    call.null_treatment.or(among_arguments).map(NullTreatment::from)
}

/// The index that a key such as that of `ORDER BY 2` stands for, among `count` values.
pub fn position_of(key: &ast::Expr, count: usize) -> Result<Option<usize>> {
    let ast::Expr::Value(ast::ValueWithSpan { value: ast::Value::Number(digits, _), .. }) = key else {
        return Ok(None);
    };
    match digits.parse::<usize>() {
        Ok(position) if (1..=count).contains(&position) => Ok(Some(position - 1)),
        Ok(position) => Err(Error::invalid(format!("{position} is not the position of one of the {count} columns"))),
        Err(_) => Ok(None),
    }
}

/// The order that a key of `ORDER BY` asks of its value. Null is the least value, unless the key says where it goes.
pub fn ordered_by(scope: Scope<'_>, value: Typed, key: &OrderByExpr) -> Result<SortExpr> {
    scope.context.note_sorted(&value.expr);
    let value = sort_key(value, scope.calls())?;
    let is_ascending = match key.options.sort {
        None | Some(OrderBySort::Asc) => true,
        Some(OrderBySort::Desc) => false,
        Some(OrderBySort::Using(_)) => return Err(unsupported("ORDER BY ... USING")),
    };
    Ok(value.sort(is_ascending, key.options.nulls_first.unwrap_or(is_ascending)))
}

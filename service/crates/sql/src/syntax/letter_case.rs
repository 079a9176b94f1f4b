//! Names are matched in any letter case, as in MySQL. DataFusion sees them all in lower case, and the answer's
//! columns get their spelling back.

use std::collections::{HashMap, HashSet};

use arrow::datatypes::{Fields, Schema};
use datafusion::sql::sqlparser::ast::{Expr, Ident, Select, SelectItem, SetExpr, Statement, Value};
use snapflight_core::Result;

use super::expressions::text;
use super::walk::{Tree, Visitor, copy};

/// What becomes of a word in double quotes that some column or alias of the statement has for its name.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DoubleQuotes {
    Name,
    /// It is a name, and so is any other word in double quotes, which is then an error.
    AlwaysName,
    /// It becomes a double-quoted text, for the planner to decide by what is in sight there.
    LeftOpen,
}

/// The spelling of each name, by its lower case. The first one that is noted wins.
#[derive(Default)]
pub struct Spellings(HashMap<String, String>);

impl Spellings {
    /// Notes a name's spelling, and returns the name as DataFusion is to see it.
    pub fn note(&mut self, name: &str) -> String {
        self.0.entry(name.to_lowercase()).or_insert_with(|| name.to_owned());
        name.to_lowercase()
    }

    /// Notes the spellings of a table's columns, and returns its schema as DataFusion is to see it.
    pub fn note_schema(&mut self, schema: &Schema) -> Schema {
        let fields = schema.fields().iter().map(|field| field.as_ref().clone().with_name(self.note(field.name())));
        Schema::new(fields.collect::<Fields>())
    }

    /// Another name with the same spelling, for a column whose own name an earlier column of the answer has taken.
    pub fn note_repeat(&mut self, lower_case: &str, position: usize) -> String {
        let name = format!("{lower_case}#{position}");
        self.0.insert(name.clone(), self.spelling_of(lower_case).to_owned());
        name
    }

    pub fn spelling_of<'a>(&'a self, lower_case: &'a str) -> &'a str {
        self.0.get(lower_case).map_or(lower_case, String::as_str)
    }

    /// Names each computed column of a query's answer by its text. Call it before anything is rewritten.
    pub fn name_outputs(&mut self, statement: &mut Statement) {
        let Statement::Query(query) = statement else { return };
        let Some(select) = first_select(&mut query.body) else { return };
        for item in &mut select.projection {
            match item {
                SelectItem::ExprWithAlias { alias, .. } => {
                    self.note(&alias.value);
                }
                SelectItem::UnnamedExpr(expr) if column_name(expr).is_none() => {
                    let name = expr.to_string();
                    self.note(&name);
                    *item = aliased(expr, name);
                }
                _ => {}
            }
        }
    }

    /// Puts every name of a statement in lower case. Call it after the tables' columns have been noted.
    pub fn lower_names(&mut self, statement: &mut Statement, double_quotes: DoubleQuotes) -> Result<()> {
        statement.walk(&mut AliasNoter(self))?;
        statement.walk(&mut NameLowerer { spellings: self, double_quotes })
    }

    fn is_noted(&self, name: &str) -> bool {
        self.0.contains_key(&name.to_lowercase())
    }
}

/// A schema as DataFusion is to see it, for a table whose spellings no answer needs.
pub fn lower_case_schema(schema: &Schema) -> Schema {
    Spellings::default().note_schema(schema)
}

/// Gives each column of a query a name of its own, which DataFusion insists on. It is for a query whose columns are
/// taken by position.
pub fn make_output_names_unique(statement: &mut Statement) {
    if let Statement::Query(query) = statement {
        rename_repeated_outputs(&mut query.body);
    }
}

fn rename_repeated_outputs(body: &mut SetExpr) {
    match body {
        SetExpr::SetOperation { left, right, .. } => {
            rename_repeated_outputs(left);
            rename_repeated_outputs(right);
        }
        SetExpr::Query(inner) => rename_repeated_outputs(&mut inner.body),
        SetExpr::Select(select) => {
            // A wildcard may bring any name.
            let has_wildcard = select.projection.iter().any(is_wildcard);
            let mut taken = HashSet::new();
            for (index, item) in select.projection.iter_mut().enumerate() {
                let SelectItem::UnnamedExpr(expr) = item else { continue };
                let is_new_name = column_name(expr).is_some_and(|name| taken.insert(name.value.to_lowercase()));
                if has_wildcard || !is_new_name {
                    *item = aliased(expr, format!("#{index}"));
                }
            }
        }
        _ => {}
    }
}

/// The SELECT that names the columns of a query.
fn first_select(mut body: &mut SetExpr) -> Option<&mut Select> {
    loop {
        body = match body {
            SetExpr::SetOperation { left, .. } => left,
            SetExpr::Query(inner) => &mut inner.body,
            SetExpr::Select(select) => return Some(select),
            _ => return None,
        };
    }
}

fn is_wildcard(item: &SelectItem) -> bool {
    matches!(item, SelectItem::Wildcard(_) | SelectItem::QualifiedWildcard(..))
}

/// The name of the column, if the expression is a column and no more.
fn column_name(expr: &Expr) -> Option<&Ident> {
    match expr {
        Expr::Identifier(name) => Some(name),
        Expr::CompoundIdentifier(parts) => parts.last(),
        _ => None,
    }
}

fn aliased(expr: &Expr, alias: String) -> SelectItem {
    SelectItem::ExprWithAlias { expr: copy(expr), alias: Ident::with_quote('`', alias) }
}

struct AliasNoter<'a>(&'a mut Spellings);

impl Visitor for AliasNoter<'_> {
    fn enter_select(&mut self, select: &mut Select) -> Result<()> {
        for item in &select.projection {
            if let SelectItem::ExprWithAlias { alias, .. } = item {
                self.0.note(&alias.value);
            }
        }
        Ok(())
    }
}

struct NameLowerer<'a> {
    spellings: &'a Spellings,
    double_quotes: DoubleQuotes,
}

impl Visitor for NameLowerer<'_> {
    fn enter_expression(&mut self, expr: &mut Expr) {
        match expr {
            Expr::Identifier(_) if self.double_quotes == DoubleQuotes::AlwaysName => {}
            // Double quotes hold a name in Snowflake and a string in MySQL. It is a name if something has that name.
            Expr::Identifier(name) if name.quote_style == Some('"') && !self.spellings.is_noted(&name.value) => {
                *expr = text(&name.value);
            }
            Expr::Identifier(name) if name.quote_style == Some('"') && self.double_quotes == DoubleQuotes::LeftOpen => {
                *expr = Expr::value(Value::DoubleQuotedString(std::mem::take(&mut name.value)));
            }
            // DataFusion knows a table by its alias, which has no database.
            Expr::CompoundIdentifier(parts) if parts.len() > 2 => {
                parts.drain(..parts.len() - 2);
            }
            _ => {}
        }
    }

    fn enter_identifier(&mut self, identifier: &mut Ident) {
        identifier.value = identifier.value.to_lowercase();
    }
}

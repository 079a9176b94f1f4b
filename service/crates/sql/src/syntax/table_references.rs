//! Takes the tables out of a query, with their arguments and time travel clauses, which DataFusion must not see.

use std::collections::{BTreeSet, HashSet};

use datafusion::sql::sqlparser::ast::{
    Expr, FunctionArg, FunctionArguments, Ident, ObjectName, ObjectNamePart, Query, Select, Statement, TableAlias,
    TableFactor, TableVersion, TableWithJoins,
};
use snapflight_core::{Error, Result};

pub use super::argument::Argument;
use super::expressions::arguments;
use super::name::Name;
use super::walk::{Tree, Visitor, copy_query};

/// A table as a query refers to it.
pub struct TableReference {
    /// The name that stands in its place, under which DataFusion is to know it.
    pub registered_name: String,
    pub name: Name,
    /// The AT, BEFORE, CHANGES or AS OF clause.
    pub version: Option<TableVersion>,
    /// The arguments, if the table is called as a function.
    arguments: Option<Vec<FunctionArg>>,
    /// The names in the query that start with `_`, in lower case. They may be of columns that a call has on request.
    pub reserved_names: BTreeSet<String>,
}

impl TableReference {
    /// A reference to a name that stays in the query as it is.
    pub fn bare(name: &str) -> Self {
        Self {
            registered_name: name.to_owned(),
            name: Name::new(vec![name.to_owned()]),
            version: None,
            arguments: None,
            reserved_names: BTreeSet::new(),
        }
    }

    /// Whether it is a name and no more.
    pub fn is_plain(&self) -> bool {
        self.arguments.is_none() && self.version.is_none()
    }

    pub fn is_call(&self) -> bool {
        self.arguments.is_some()
    }

    pub fn arguments(&self) -> Result<Vec<Argument<'_>>> {
        self.arguments.iter().flatten().map(Argument::parse).collect()
    }
}

/// A clause of the form `KEYWORD(kind => value)`, such as `AT(OFFSET => -60)`.
pub struct Clause<'a> {
    /// The keyword, in lower case.
    pub keyword: String,
    /// The argument's name in lower case, which is `timestamp` if none is given.
    pub kind: String,
    pub value: &'a Expr,
}

impl<'a> Clause<'a> {
    pub fn parse(expr: &'a Expr) -> Result<Self> {
        if let Expr::Function(call) = expr
            && let [argument] = arguments(call)
        {
            let Argument { name, value } = Argument::parse(argument)?;
            let kind = name.unwrap_or_else(|| "timestamp".to_owned());
            return Ok(Self { keyword: call.name.to_string().to_lowercase(), kind, value });
        }
        Err(Error::invalid(format!("{expr} is not a clause like AT(TIMESTAMP => '2025-10-21 09:00')")))
    }
}

/// The name by which the rest of a query knows a table or a subquery, if it has one.
pub fn exposed_name(table: &TableFactor) -> Option<&Ident> {
    match table {
        TableFactor::Table { alias: Some(alias), .. } | TableFactor::Derived { alias: Some(alias), .. } => {
            Some(&alias.name)
        }
        TableFactor::Table { name, .. } => name.0.last()?.as_ident(),
        _ => None,
    }
}

/// A name without its database or its table.
pub fn last_part(name: &ObjectName) -> &str {
    name.0.last().and_then(ObjectNamePart::as_ident).map_or("", |name| &name.value)
}

/// Whether a query, or one within it, has a table of this name in its `FROM`.
pub fn reads_table(query: &Query, name: &str) -> bool {
    struct Finder<'a> {
        name: &'a str,
        is_found: bool,
    }
    impl Visitor for Finder<'_> {
        fn enter_table(&mut self, table: &mut TableFactor) -> Result<()> {
            self.is_found |= matches!(table, TableFactor::Table { name, .. } if last_part(name) == self.name);
            Ok(())
        }
    }
    let mut finder = Finder { name, is_found: false };
    Statement::Query(Box::new(copy_query(query))).walk(&mut finder).is_ok() && finder.is_found
}

pub struct TakenTables {
    pub references: Vec<TableReference>,
    pub has_common_tables: bool,
}

/// Replaces each table by a name of its own, and returns what stood there. Common table expressions stay, and so do
/// the functions for whose name in lower case `is_builtin_function` holds.
pub fn take_table_references(
    statement: &mut Statement,
    is_builtin_function: &dyn Fn(&str) -> bool,
) -> Result<TakenTables> {
    let mut collector = Collector {
        is_builtin_function,
        common_tables: HashSet::new(),
        references: Vec::new(),
        reserved_names: BTreeSet::new(),
    };
    statement.walk(&mut collector)?;
    for call in collector.references.iter_mut().filter(|reference| reference.is_call()) {
        call.reserved_names.clone_from(&collector.reserved_names);
    }
    Ok(TakenTables { references: collector.references, has_common_tables: !collector.common_tables.is_empty() })
}

struct Collector<'a> {
    is_builtin_function: &'a dyn Fn(&str) -> bool,
    /// The names of the common table expressions so far, in lower case and whatever their scope.
    common_tables: HashSet<String>,
    reserved_names: BTreeSet<String>,
    references: Vec<TableReference>,
}

impl Collector<'_> {
    /// The name of a table that is ours to resolve, and not DataFusion's.
    fn name_to_resolve(&self, table: &TableFactor) -> Result<Option<Name>> {
        let (name, is_call, has_version) = match table {
            TableFactor::Table { partitions, sample, .. } if !partitions.is_empty() || sample.is_some() => {
                return Err(Error::invalid("PARTITION and SAMPLE are not supported; use WHERE"));
            }
            TableFactor::Table { name, args, version, .. } => (name, args.is_some(), version.is_some()),
            TableFactor::TableFunction { expr: Expr::Function(call), .. } => (&call.name, true, false),
            _ => return Ok(None),
        };
        let name = Name::new(name.0.iter().map(unquoted).collect());
        let lower_case = name.to_string().to_lowercase();
        let is_builtin = is_call && (self.is_builtin_function)(&lower_case);
        let is_common_table = !is_call && !has_version && self.common_tables.contains(&lower_case);
        Ok(if is_builtin || is_common_table { None } else { Some(name) })
    }
}

impl Visitor for Collector<'_> {
    fn enter_identifier(&mut self, identifier: &mut Ident) {
        if identifier.value.starts_with('_') {
            self.reserved_names.insert(identifier.value.to_lowercase());
        }
    }

    fn enter_query(&mut self, query: &mut Query) {
        let common_tables = query.with.iter().flat_map(|with| &with.cte_tables);
        self.common_tables.extend(common_tables.map(|table| table.alias.name.value.to_lowercase()));
        // A read sees one version of the log, so there is nothing to lock.
        query.locks.clear();
    }

    fn enter_select(&mut self, select: &mut Select) -> Result<()> {
        if let [TableWithJoins { relation: TableFactor::Table { name, args: None, .. }, joins }] = &select.from[..]
            && let [ObjectNamePart::Identifier(Ident { value, quote_style: None, .. })] = &name.0[..]
            && value.eq_ignore_ascii_case("dual")
            && joins.is_empty()
        {
            select.from.clear();
        }
        Ok(())
    }

    fn enter_table(&mut self, table: &mut TableFactor) -> Result<()> {
        let Some(name) = self.name_to_resolve(table)? else { return Ok(()) };
        let registered_name = format!("{}#{}", name.to_string().to_lowercase(), self.references.len() + 1);
        let mut reference =
            TableReference { registered_name, name, version: None, arguments: None, reserved_names: BTreeSet::new() };
        let alias = match table {
            TableFactor::Table { args, version, alias, .. } => {
                reference.arguments = args.take().map(|args| args.args);
                reference.version = version.take();
                alias.take()
            }
            TableFactor::TableFunction { expr: Expr::Function(call), alias } => {
                reference.arguments = Some(match &mut call.args {
                    FunctionArguments::List(list) => std::mem::take(&mut list.args),
                    _ => Vec::new(),
                });
                alias.take()
            }
            _ => None,
        };
        *table = stand_in(&reference, alias);
        self.references.push(reference);
        Ok(())
    }
}

fn unquoted(part: &ObjectNamePart) -> String {
    part.as_ident().map_or_else(|| part.to_string(), |name| name.value.clone())
}

/// The registered name, with an alias by which the rest of the query still finds the table.
fn stand_in(reference: &TableReference, alias: Option<TableAlias>) -> TableFactor {
    let alias = alias.unwrap_or_else(|| {
        let name = Ident::with_quote('`', reference.name.last_part());
        TableAlias { explicit: true, name, columns: Vec::new(), at: None }
    });
    TableFactor::Table {
        name: ObjectName::from(vec![Ident::with_quote('`', &reference.registered_name)]),
        alias: Some(alias),
        args: None,
        with_hints: Vec::new(),
        version: None,
        with_ordinality: false,
        partitions: Vec::new(),
        json_path: None,
        sample: None,
        index_hints: Vec::new(),
    }
}

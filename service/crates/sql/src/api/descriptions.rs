//! What drivers ask ahead of a query: the types of its parameters, and the views that there are.

use std::collections::HashMap;

use arrow::datatypes::{DataType, SchemaRef};
use snapflight_core::name::position_of;
use snapflight_core::{ErrorKind, Result, TableName};
use snapflight_engine::read::Session;
use snapflight_engine::request::SqlRequest;

use super::sql::Sql;
use crate::catalog::view::View;
use crate::statements::dispatch::parse_script;
use crate::statements::statement::Statement;
use crate::syntax::parameter_uses::{ParameterUse, ParameterUses};

/// The views that the caller may list.
pub fn view_names(session: &Session) -> Result<Vec<TableName>> {
    if session.scope().require_admin("see views").is_err() {
        return Ok(Vec::new());
    }
    Ok(session.documents().list::<View>("")?.into_iter().map(|view| view.name).collect())
}

/// The columns of a table or a view whose name is spelled as SQL. One that cannot be read has none.
pub async fn columns_of(sql: &Sql, session: &Session, spelled: &str) -> Result<Option<SchemaRef>> {
    match sql.describe(session, &SqlRequest::new(format!("select * from {spelled}"))).await {
        Ok(schema) => Ok(Some(schema)),
        Err(error) if error.kind == ErrorKind::Unavailable => Err(error),
        Err(_) => Ok(None),
    }
}

/// The types of the parameters that a query compares with columns or counts rows by, by their numbers.
pub async fn parameter_types(sql: &Sql, session: &Session, script: &str) -> Result<HashMap<usize, DataType>> {
    let ParameterUses { uses, tables } = match &mut parse_script(script)?[..] {
        [Statement::Query(query)] => ParameterUses::of(&mut **query)?,
        _ => return Ok(HashMap::new()),
    };
    let mut schemas = HashMap::new();
    for table in tables.iter().filter(|_| !uses.is_empty()) {
        if !schemas.contains_key(&table.spelled) {
            schemas.insert(&table.spelled, columns_of(sql, session, &table.spelled).await?);
        }
    }
    let type_of = |usage: &ParameterUse| {
        let ParameterUse::BesideColumn { table, column } = usage else { return Some(DataType::Int64) };
        let named =
            tables.iter().filter(|own| table.as_ref().is_none_or(|table| table.eq_ignore_ascii_case(&own.alias)));
        let mut types = named.filter_map(|table| {
            let fields = schemas.get(&table.spelled)?.as_ref()?.fields();
            Some(fields[position_of(column, fields.iter().map(|field| field.name().as_str()))?].data_type())
        });
        // Columns of one name may differ between the tables of a query and of its subqueries.
        let first = types.next()?;
        types.all(|other| other == first).then(|| first.clone())
    };
    Ok(uses.iter().filter_map(|(number, usage)| Some((*number, type_of(usage)?))).collect())
}

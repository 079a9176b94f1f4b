//! The whole names that a table's name may stand for in a session.

use crate::catalog::DEFAULT_DATABASE;

/// Lists them from the one that wins. `database` is the session's, which may be Snowflake's `database.schema`.
pub(super) fn spellings(typed: &str, database: Option<&str>, temporary: Option<&str>) -> impl Iterator<Item = String> {
    let is_bare = !typed.contains('.');
    let mut names: Vec<String> = database.map(|database| format!("{database}.{typed}")).into_iter().collect();
    if let Some((outer, _)) = database.and_then(|database| database.split_once('.'))
        && !is_bare
    {
        names.push(format!("{outer}.{typed}"));
    }
    names.push(typed.to_owned());

    let mut of_temporary = Vec::new();
    if let Some(temporary) = temporary {
        let in_default = (is_bare && database.is_none()).then(|| format!("{DEFAULT_DATABASE}.{typed}"));
        of_temporary.extend(names.iter().chain(&in_default).map(|name| format!("{temporary}.{name}")));
    }
    let twins = names.clone().into_iter().filter_map(|name| twin_in_default_schema(&name));
    of_temporary.into_iter().chain(names).chain(twins)
}

/// In Snowflake, `db.table` under `USE DATABASE db` is `db.public.table`. Gives either name for the other.
pub fn twin_in_default_schema(name: &str) -> Option<String> {
    match name.split('.').collect::<Vec<_>>()[..] {
        [database, table] => Some(format!("{database}.{DEFAULT_DATABASE}.{table}")),
        [database, schema, table] if schema.eq_ignore_ascii_case(DEFAULT_DATABASE) => {
            Some(format!("{database}.{table}"))
        }
        _ => None,
    }
}

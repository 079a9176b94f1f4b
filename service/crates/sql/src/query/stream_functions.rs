//! The SYSTEM$STREAM functions. They are answered before DataFusion sees the query, as they must ask the engine.

use datafusion::sql::sqlparser::ast::Expr;
use snapflight_core::Result;
use snapflight_engine::managed::Stream;
use strum::EnumString;

use super::constants;
use super::scope::QueryScope;
use crate::catalog::lookup::require;
use crate::catalog::stream::{after_consuming, has_data};
use crate::syntax::expressions::{arguments, boolean, positional, timestamp};
use crate::syntax::name::Name;
use crate::syntax::walk::Tree;

#[derive(Clone, Copy, EnumString)]
#[strum(ascii_case_insensitive)]
enum StreamFunction {
    #[strum(serialize = "system$stream_has_data")]
    HasData,
    /// The instant of its table at which a stream's rows start.
    #[strum(serialize = "system$stream_get_table_timestamp")]
    StartTimestamp,
    /// The instant of its table at which they end.
    #[strum(serialize = "system$stream_end_timestamp")]
    EndTimestamp,
}

/// A call of one of the functions, with the stream that it names.
struct StreamCall {
    function: StreamFunction,
    stream: Stream,
}

/// Puts its value in the place of each call.
pub async fn evaluate_calls(scope: &QueryScope<'_>, tree: &mut dyn Tree) -> Result<()> {
    let session = &scope.stream_session;
    let mut values = Vec::new();
    for StreamCall { function, stream } in find_calls(scope, tree)? {
        values.push(match function {
            StreamFunction::HasData => boolean(has_data(session, &stream).await?),
            StreamFunction::StartTimestamp => timestamp(stream.instant()),
            StreamFunction::EndTimestamp => timestamp(after_consuming(session, &stream)?.instant()),
        });
    }
    if values.is_empty() {
        return Ok(());
    }
    let mut values = values.into_iter();
    tree.edit_expressions(&mut |expr| {
        if as_call(expr).is_some()
            && let Some(value) = values.next()
        {
            *expr = value;
        }
        Ok(())
    })
}

/// The stream of each call, in order.
pub fn streams_named(scope: &QueryScope<'_>, tree: &mut dyn Tree) -> Result<Vec<Stream>> {
    Ok(find_calls(scope, tree)?.into_iter().map(|call| call.stream).collect())
}

fn find_calls(scope: &QueryScope<'_>, tree: &mut dyn Tree) -> Result<Vec<StreamCall>> {
    let mut calls = Vec::new();
    tree.edit_expressions(&mut |expr| {
        let Some((function, argument)) = as_call(expr) else { return Ok(()) };
        let session = scope.stream_lookup_session();
        session.scope().check_no_ceiling("read a stream")?;
        let name = Name::from_text(&constants::text(scope, argument)?.unwrap_or_default());
        calls.push(StreamCall { function, stream: require(&session, &name)? });
        Ok(())
    })?;
    Ok(calls)
}

/// The function and its argument, if an expression is a call of one of these.
fn as_call(expr: &Expr) -> Option<(StreamFunction, &Expr)> {
    let Expr::Function(call) = expr else { return None };
    let [argument] = arguments(call) else { return None };
    Some((call.name.to_string().parse().ok()?, positional(argument)?))
}

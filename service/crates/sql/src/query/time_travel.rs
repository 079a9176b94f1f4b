//! Works out the instants at which a query wants a table, from AT, BEFORE, AS OF or the table's arguments.

use datafusion::sql::sqlparser::ast::{Expr, TableVersion};
use snapflight_core::instant::parse_zoned;
use snapflight_core::literal::Literal;
use snapflight_core::position::ReadBound;
use snapflight_core::{Error, Instant, Result};
use snapflight_engine::read::{When, find_transaction};

use super::constants;
use super::scope::QueryScope;
use crate::catalog::stream::require_stream;
use crate::syntax::expressions::string_literal;
use crate::syntax::table_references::{Argument, Clause, TableReference};

/// Where a table stands that is read for its rows, and not for its CHANGES.
pub async fn time_of(scope: &QueryScope<'_>, reference: &TableReference) -> Result<When> {
    match &reference.version {
        None => time_of_arguments(scope, reference, &reference.arguments()?),
        Some(TableVersion::ForSystemTimeAsOf(at) | TableVersion::TimestampAsOf(at)) if !reference.is_call() => {
            time_of_arguments(scope, reference, &[Argument { name: None, value: at }])
        }
        Some(TableVersion::Function(clause)) if !reference.is_call() => {
            Ok(read_bound(scope, clause).await?.map_or_else(|| scope.default_time.clone(), When::One))
        }
        Some(_) => {
            Err(Error::invalid(format!("{}: use either the table's function or AT, BEFORE or CHANGES", reference.name)))
        }
    }
}

/// The time of `table()`, `table(at)` or `table(from, to, interval)`.
fn time_of_arguments(scope: &QueryScope<'_>, reference: &TableReference, arguments: &[Argument<'_>]) -> Result<When> {
    let usage = || Error::invalid(format!("call {} with (from) or with (from, to, interval)", reference.name));
    if arguments.iter().any(|argument| argument.name.is_some()) {
        return Err(usage());
    }
    // With a null `to` there is no series, whatever the interval.
    let arguments = match arguments {
        [_, to] | [_, to, _] if is_null(scope, to.value)? => &arguments[..1],
        all => all,
    };
    let texts: Option<Vec<String>> =
        arguments.iter().map(|argument| constants::text(scope, argument.value)).collect::<Result<_>>()?;
    match texts.as_deref() {
        None | Some([]) => Ok(scope.default_time.clone()),
        Some([at]) => {
            let bound = Instant::parse(at, scope.zone())?.into();
            scope.check_before_transaction(bound)?;
            Ok(When::One(bound))
        }
        Some([from, to, interval]) => {
            let instants = scope.session.scope().series(from, to, interval)?;
            for instant in &instants {
                scope.check_before_transaction((*instant).into())?;
            }
            Ok(When::Several(instants))
        }
        Some(_) => Err(usage()),
    }
}

fn is_null(scope: &QueryScope<'_>, argument: &Expr) -> Result<bool> {
    Ok(string_literal(argument).is_none() && constants::literal(scope, argument)? == Literal::Null)
}

/// The read bound of an AT, BEFORE or END clause. It is `None` if the clause's value is not known yet.
pub async fn read_bound(scope: &QueryScope<'_>, expr: &Expr) -> Result<Option<ReadBound>> {
    let clause = Clause::parse(expr)?;
    let Some(text) = constants::text(scope, clause.value)? else { return Ok(None) };
    let is_before = clause.keyword == "before";
    let bound = match clause.kind.as_str() {
        "timestamp" if is_before => Instant::just_before(parse_zoned(&text, scope.zone())?.timestamp()).into(),
        "timestamp" => Instant::parse(&text, scope.zone())?.into(),
        "offset" => {
            let Ok(seconds) = text.parse::<f64>() else {
                return Err(Error::invalid(format!("OFFSET takes seconds, not {}", clause.value)));
            };
            let at = scope.now.plus((seconds * 1e6).round() as i64);
            ReadBound::from(if is_before { at.plus(-1) } else { at })
        }
        "stream" => require_stream(&scope.session, &text)?.instant().into(),
        "transaction" | "statement" => {
            let bounds = find_transaction(&scope.session, &text).await?;
            if is_before { bounds.before } else { bounds.after }
        }
        _ => return Err(Error::invalid(format!("{expr}: use TIMESTAMP, OFFSET, TRANSACTION or STREAM"))),
    };
    scope.check_before_transaction(bound)?;
    Ok(Some(bound))
}

//! From the typed API's messages to the engine's requests.

use serde_json::json;
use serde_json::value::RawValue;
use snapflight_core::error::quoted;
use snapflight_core::literal::Literal;
use snapflight_core::render::mysql_time;
use snapflight_core::{Error, Instant, Result};
use snapflight_engine::HotChange;
use snapflight_engine::request::{
    ChangeMode, ChangesRequest, Conditions, HistoryRequest, InstantFields, Instants, Json, Operation, Request,
    SessionOptions, SnapshotRequest, SqlRequest, StreamRequest, TransactionUse, Wait, to_json,
};
use snapflight_proto::v1;
use snapflight_proto::v1::instant::Form;
use snapflight_proto::v1::stream_snapshots_request::When;
use snapflight_proto::v1::update_hot_tier_request::Change;
use snapflight_proto::v1::value::Kind;

/// Proto3 has no unset text, so an empty one stands for it.
pub fn given(text: String) -> Option<String> {
    Some(text).filter(|text| !text.is_empty())
}

/// Proto3 has no unset list, so an empty one stands for it.
pub fn listed(names: Vec<String>) -> Option<Vec<String>> {
    Some(names).filter(|names| !names.is_empty())
}

fn micros(seconds: i64, nanos: i32) -> i64 {
    seconds.saturating_mul(1_000_000).saturating_add(i64::from(nanos).div_euclid(1000))
}

/// An instant that is there and empty is an error, so that a forgotten field never reads the latest state.
pub fn instant(instant: v1::Instant) -> Result<String> {
    match instant.form {
        Some(Form::Text(text)) => Ok(text),
        Some(Form::Timestamp(time)) => {
            let time = jiff::Timestamp::new(time.seconds, time.nanos);
            Ok(time.map_err(|error| Error::invalid(format!("a timestamp is out of range: {error}")))?.to_string())
        }
        None => Err(Error::invalid("an instant has neither timestamp nor text; set one")),
    }
}

pub fn optional_instant(given: Option<v1::Instant>) -> Result<Option<String>> {
    given.map(instant).transpose()
}

pub fn instants(all: Vec<v1::Instant>) -> Result<Instants> {
    all.into_iter().map(instant).collect::<Result<_>>().map(Instants::Listed)
}

/// A value as a filter in JSON would spell it.
fn text(value: &v1::Value) -> Result<Option<String>> {
    let Some(kind) = &value.kind else { return Ok(None) };
    Ok(Some(match kind {
        Kind::Integer(number) => number.to_string(),
        Kind::Unsigned(number) => number.to_string(),
        Kind::Real(number) => number.to_string(),
        Kind::Boolean(truth) => truth.to_string(),
        Kind::Decimal(text) | Kind::Text(text) | Kind::Date(text) => text.clone(),
        Kind::Binary(bytes) => format!("0x{}", hex::encode(bytes)),
        Kind::Timestamp(time) => Instant(micros(time.seconds, time.nanos)).timestamp()?.to_string(),
        Kind::Duration(time) => mysql_time(micros(time.seconds, time.nanos)),
        Kind::List(_) => return Err(Error::invalid("a list cannot be a key, a filter's value or a parameter")),
    }))
}

pub fn literal(value: &v1::Value) -> Result<Literal> {
    Ok(match &value.kind {
        Some(Kind::Binary(bytes)) => Literal::Bytes(bytes.to_vec()),
        _ => text(value)?.map_or(Literal::Null, Literal::Text),
    })
}

/// Some values as a JSON list.
fn values(values: &[v1::Value]) -> Result<Json> {
    to_json(&values.iter().map(text).collect::<Result<Vec<_>>>()?)
}

/// A parameter of SQL, as a request in JSON would spell it.
fn parameter(value: &v1::Value) -> Result<Json> {
    let (Some(kind), Some(text)) = (&value.kind, text(value)?) else {
        return to_json(&serde_json::Value::Null);
    };
    match kind {
        Kind::Integer(_) | Kind::Unsigned(_) | Kind::Real(_) | Kind::Decimal(_) | Kind::Boolean(_) => unquoted(&text),
        Kind::Timestamp(_) => to_json(&json!({ "timestamp": text })),
        Kind::Date(_) => to_json(&json!({ "date": text })),
        Kind::Binary(_) => to_json(&json!({ "binary": text })),
        Kind::Text(_) | Kind::Duration(_) | Kind::List(_) => to_json(&text),
    }
}

/// A number or a boolean as JSON. A decimal is the caller's own text, so it must not pass as any other JSON.
fn unquoted(text: &str) -> Result<Json> {
    let is_number_or_boolean = text.parse::<f64>().is_ok() || text.parse::<bool>().is_ok();
    if is_number_or_boolean && let Ok(json) = RawValue::from_string(text.to_owned()) {
        return Ok(json);
    }
    Err(Error::invalid(format!("{} is not a number", quoted(text))))
}

fn conditions(given: Vec<v1::Condition>) -> Result<Option<Conditions>> {
    let mut all = Conditions::new();
    for condition in given {
        if all.insert(condition.column.clone(), values(&condition.values)?).is_some() {
            return Err(Error::invalid(format!("column {:?} has two conditions; give it one", condition.column)));
        }
    }
    Ok(Some(all))
}

pub fn session_options(scope: Option<v1::Scope>) -> Result<SessionOptions> {
    let scope = scope.unwrap_or_default();
    Ok(SessionOptions {
        as_of: optional_instant(scope.as_of)?,
        ceiling: optional_instant(scope.ceiling)?,
        pin: given(scope.pin),
        time_zone: given(scope.time_zone),
        database: given(scope.database),
        require_complete: scope.require_complete,
        ..SessionOptions::default()
    })
}

fn wait(scope: Option<&v1::Scope>) -> Result<Option<Wait>> {
    match scope {
        Some(scope) if scope.wait_seconds != 0.0 => Ok(Some(Wait::from_seconds(scope.wait_seconds)?)),
        _ => Ok(None),
    }
}

fn snapshot_instants(when: Option<When>) -> Result<Instants> {
    match when {
        None => Ok(Instants::Now),
        Some(When::At(at)) => Ok(Instants::At(instant(at)?)),
        Some(When::Listed(listed)) => instants(listed.instants),
        Some(When::Series(series)) => Instants::try_from(InstantFields {
            from: optional_instant(series.from)?,
            to: optional_instant(series.to)?,
            interval: Some(series.interval),
            ..InstantFields::default()
        }),
        Some(When::Before(before)) => Ok(Instants::Before(instant(before)?)),
        Some(When::BeforeTransaction(id)) => Ok(Instants::BeforeTransaction(id)),
    }
}

pub fn snapshots(asked: v1::StreamSnapshotsRequest) -> Result<Request> {
    let snapshot = SnapshotRequest {
        table: asked.table,
        columns: listed(asked.columns),
        filter: conditions(asked.r#where)?,
        instants: snapshot_instants(asked.when)?,
        provenance: asked.provenance,
        limit: asked.limit,
        wait: wait(asked.scope.as_ref())?,
        ..SnapshotRequest::default()
    };
    Ok(Request { operation: Operation::Snapshot(snapshot), options: session_options(asked.scope)? })
}

fn change_mode(number: i32) -> Result<ChangeMode> {
    match v1::ChangeMode::try_from(number) {
        Ok(v1::ChangeMode::Unspecified | v1::ChangeMode::Net) => Ok(ChangeMode::Net),
        Ok(v1::ChangeMode::AppendOnly) => Ok(ChangeMode::AppendOnly),
        Ok(v1::ChangeMode::All) => Ok(ChangeMode::All),
        Err(_) => Err(Error::invalid(format!("{number} is no ChangeMode"))),
    }
}

pub fn changes(asked: v1::StreamChangesRequest) -> Result<Request> {
    let changes = ChangesRequest {
        table: asked.table,
        mode: change_mode(asked.mode)?,
        to: optional_instant(asked.to)?,
        columns: listed(asked.columns),
        filter: conditions(asked.r#where)?,
        filter_before: conditions(asked.where_before)?,
        filter_after: conditions(asked.where_after)?,
        changed: Some(asked.changed),
        limit: asked.limit,
        wait: wait(asked.scope.as_ref())?,
        from: ChangesRequest::require_from(optional_instant(asked.from)?)?,
    };
    Ok(Request { operation: Operation::Changes(changes), options: session_options(asked.scope)? })
}

pub fn history(asked: v1::StreamHistoryRequest) -> Result<Request> {
    let history = HistoryRequest {
        table: asked.table,
        key: values(&asked.key)?,
        from: optional_instant(asked.from)?,
        to: optional_instant(asked.to)?,
        columns: listed(asked.columns),
        limit: None,
        wait: wait(asked.scope.as_ref())?,
    };
    Ok(Request { operation: Operation::History(history), options: session_options(asked.scope)? })
}

pub fn query(asked: v1::QueryRequest) -> Result<Request> {
    let sql = SqlRequest {
        sql: asked.sql,
        parameters: Some(asked.parameters.iter().map(parameter).collect::<Result<_>>()?),
        before_transaction: given(asked.before_transaction),
        limit: None,
        wait: wait(asked.scope.as_ref())?,
        read_only: asked.read_only,
        transaction: TransactionUse::from_field(asked.transaction),
        ..SqlRequest::default()
    };
    Ok(Request { operation: Operation::Sql(sql), options: session_options(asked.scope)? })
}

/// A read of a stream that does not follow it.
pub fn stream(asked: v1::ReadStreamRequest) -> Result<Request> {
    let stream = StreamRequest { stream: asked.stream, follow: false, wait: wait(asked.scope.as_ref())? };
    Ok(Request { operation: Operation::Stream(stream), options: session_options(asked.scope)? })
}

pub fn hot_change(asked: v1::UpdateHotTierRequest) -> Result<HotChange> {
    let table = asked.table;
    match asked.change {
        Some(Change::KeepNewestDays(days)) => Ok(HotChange::KeepDays { table, days }),
        Some(Change::PinDate(date)) => Ok(HotChange::PinDate { table, date }),
        Some(Change::UnpinDate(date)) => Ok(HotChange::UnpinDate { table, date }),
        Some(Change::LoadDate(date)) => Ok(HotChange::Load { table, date: given(date) }),
        None => Err(Error::invalid("set one of keep_newest_days, pin_date, unpin_date and load_date")),
    }
}

//! A request as a whole: which kind it is, and its JSON form.

use snapflight_core::name::unknown;
use snapflight_core::{Error, ErrorKind, Result};

use super::fields::{FieldWriter, Fields, RequestKind};
use super::listings::{
    CheckRequest, CoverageRequest, DefinitionRequest, DescribeRequest, ErasuresRequest, IngestedRequest,
    RejectsRequest, TablesRequest, TransactionsRequest, VerifyRequest,
};
use super::options::{SessionOptions, Wait};
use super::reads::{ChangesRequest, HistoryRequest, LookupRequest, SnapshotRequest};
use super::sql::{SqlRequest, StreamRequest};

/// What a request asks for.
#[derive(Clone, Debug)]
pub enum Operation {
    Snapshot(SnapshotRequest),
    Changes(ChangesRequest),
    History(HistoryRequest),
    Lookup(LookupRequest),
    Sql(SqlRequest),
    Stream(StreamRequest),
    Tables(TablesRequest),
    Describe(DescribeRequest),
    Definition(DefinitionRequest),
    Transactions(TransactionsRequest),
    Coverage(CoverageRequest),
    Check(CheckRequest),
    Verify(VerifyRequest),
    Ingested(IngestedRequest),
    Rejects(RejectsRequest),
    Erasures(ErasuresRequest),
}

/// How one kind of request is recognised and read.
struct Syntax {
    name: &'static str,
    fields: &'static [&'static str],
    read: fn(&Fields<'_>) -> Result<Operation>,
}

impl Syntax {
    const fn of<Kind: RequestKind>(read: fn(&Fields<'_>) -> Result<Operation>) -> Self {
        Self { name: Kind::NAME, fields: Kind::FIELDS, read }
    }

    fn takes(&self, field: &str) -> bool {
        field == self.name || self.fields.contains(&field) || SessionOptions::FIELDS.contains(&field)
    }
}

/// A request that names two kinds is of the one that comes first here, and the other's name is refused as a field.
const KINDS: [Syntax; 16] = [
    Syntax::of::<SnapshotRequest>(|fields| RequestKind::read(fields).map(Operation::Snapshot)),
    Syntax::of::<ChangesRequest>(|fields| RequestKind::read(fields).map(Operation::Changes)),
    Syntax::of::<HistoryRequest>(|fields| RequestKind::read(fields).map(Operation::History)),
    Syntax::of::<LookupRequest>(|fields| RequestKind::read(fields).map(Operation::Lookup)),
    Syntax::of::<SqlRequest>(|fields| RequestKind::read(fields).map(Operation::Sql)),
    Syntax::of::<StreamRequest>(|fields| RequestKind::read(fields).map(Operation::Stream)),
    Syntax::of::<TablesRequest>(|fields| RequestKind::read(fields).map(Operation::Tables)),
    Syntax::of::<DescribeRequest>(|fields| RequestKind::read(fields).map(Operation::Describe)),
    Syntax::of::<DefinitionRequest>(|fields| RequestKind::read(fields).map(Operation::Definition)),
    Syntax::of::<TransactionsRequest>(|fields| RequestKind::read(fields).map(Operation::Transactions)),
    Syntax::of::<CoverageRequest>(|fields| RequestKind::read(fields).map(Operation::Coverage)),
    Syntax::of::<CheckRequest>(|fields| RequestKind::read(fields).map(Operation::Check)),
    Syntax::of::<VerifyRequest>(|fields| RequestKind::read(fields).map(Operation::Verify)),
    Syntax::of::<IngestedRequest>(|fields| RequestKind::read(fields).map(Operation::Ingested)),
    Syntax::of::<RejectsRequest>(|fields| RequestKind::read(fields).map(Operation::Rejects)),
    Syntax::of::<ErasuresRequest>(|fields| RequestKind::read(fields).map(Operation::Erasures)),
];

/// The fields that any kind takes. One may come more than once.
fn known_fields() -> impl Iterator<Item = &'static str> {
    let own_fields = KINDS.iter().flat_map(|kind| kind.fields);
    KINDS.iter().map(|kind| kind.name).chain(own_fields.chain(SessionOptions::FIELDS).copied())
}

impl Operation {
    /// Refuses a field that would be ignored, as the caller must have meant something by it.
    fn read(fields: &Fields<'_>) -> Result<Self> {
        if let Some(name) = fields.names().find(|name| known_fields().all(|known| known != *name)) {
            return Err(unknown(ErrorKind::Invalid, "field", name, known_fields()));
        }
        let Some(kind) = KINDS.iter().find(|kind| fields.is_given(kind.name)) else {
            let names = KINDS.map(|kind| kind.name).join(", ");
            return Err(Error::invalid(format!("the request asks for nothing; give one of the fields {names}")));
        };
        if let Some(name) = fields.names().find(|name| !kind.takes(name) && fields.is_given(name)) {
            let kind = kind.name;
            return Err(Error::invalid(format!("field {name:?} has no meaning in a {kind:?} request; remove it")));
        }
        (kind.read)(fields)
    }

    fn write(&self, out: &mut FieldWriter) -> Result<()> {
        match self {
            Self::Snapshot(request) => request.write(out),
            Self::Changes(request) => request.write(out),
            Self::History(request) => request.write(out),
            Self::Lookup(request) => request.write(out),
            Self::Sql(request) => request.write(out),
            Self::Stream(request) => request.write(out),
            Self::Tables(request) => request.write(out),
            Self::Describe(request) => request.write(out),
            Self::Definition(request) => request.write(out),
            Self::Transactions(request) => request.write(out),
            Self::Coverage(request) => request.write(out),
            Self::Check(request) => request.write(out),
            Self::Verify(request) => request.write(out),
            Self::Ingested(request) => request.write(out),
            Self::Rejects(request) => request.write(out),
            Self::Erasures(request) => request.write(out),
        }
    }

    pub fn wait(&self) -> Option<Wait> {
        match self {
            Self::Snapshot(SnapshotRequest { wait, .. })
            | Self::Changes(ChangesRequest { wait, .. })
            | Self::History(HistoryRequest { wait, .. })
            | Self::Sql(SqlRequest { wait, .. })
            | Self::Stream(StreamRequest { wait, .. })
            | Self::Definition(DefinitionRequest { wait, .. })
            | Self::Check(CheckRequest { wait, .. }) => *wait,
            _ => None,
        }
    }

    pub fn without_wait(mut self) -> Self {
        if let Self::Snapshot(SnapshotRequest { wait, .. })
        | Self::Changes(ChangesRequest { wait, .. })
        | Self::History(HistoryRequest { wait, .. })
        | Self::Sql(SqlRequest { wait, .. })
        | Self::Stream(StreamRequest { wait, .. })
        | Self::Definition(DefinitionRequest { wait, .. })
        | Self::Check(CheckRequest { wait, .. }) = &mut self
        {
            *wait = None;
        }
        self
    }
}

#[derive(Clone, Debug)]
pub struct Request {
    pub operation: Operation,
    pub options: SessionOptions,
}

impl From<Operation> for Request {
    fn from(operation: Operation) -> Self {
        Self { operation, options: SessionOptions::default() }
    }
}

impl Request {
    /// Reads a JSON object, in which the operation's fields and the session's options stand side by side.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let fields = Fields::parse(bytes)?;
        Ok(Self { operation: Operation::read(&fields)?, options: SessionOptions::read(&fields)? })
    }

    pub fn to_json(&self) -> Result<String> {
        let mut out = FieldWriter::default();
        self.operation.write(&mut out)?;
        self.options.write(&mut out)?;
        Ok(out.finish())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_request_is_told_which_field_is_wrong() {
        for (request, expected) in [
            (r#"{"table": "t", "intervall": "1 day"}"#, r#"unknown field "intervall"; the nearest is "interval""#),
            (r#"{"table": "t", "columns": "a"}"#, r#"field "columns": invalid type: string "a", expected a sequence"#),
            (r#"{"table": "t", "at": 5}"#, r#"field "at": expected a text, or a list of texts"#),
            (r#"{"table": "t", "mode": "all"}"#, r#"field "mode" has no meaning in a "table" request; remove it"#),
            (r#"{"table": "t", "sql": "q"}"#, r#"field "sql" has no meaning in a "table" request; remove it"#),
            (r#"{"table": "t", "at": "a", "before": "b"}"#, "give only one of at, from, before and before_transaction"),
            (r#"{"table": "t", "wait": -1}"#, "wait is from 0 to 3600 seconds"),
            (r#"{"changes": "t"}"#, "changes need the field from"),
            (r#"{"history": "t"}"#, "history needs the field key"),
        ] {
            assert_eq!(Request::parse(request.as_bytes()).unwrap_err().message, expected);
        }
    }

    #[test]
    fn every_field_of_every_kind_survives_a_ticket() {
        for text in [
            r#"{"table":"t","where":{"a":[12345678901234567890.123456789]}}"#,
            r#"{"table":"t","at":["a"],"columns":["c"],"provenance":true,"limit":1,"explain":true,"wait":0.5}"#,
            r#"{"table":"t","from":"a","to":"b","interval":"c","split":2,"share":[0,2]}"#,
            r#"{"table":"t","before":"a","as_of":"b","ceiling":"c","pin":"d","time_zone":"e","database":"f"}"#,
            r#"{"table":"t","before_transaction":"a","require_complete":true,"statistics":true,"log_versions":{"s":7}}"#,
            r#"{"changes":"t","from":"a","to":"b","mode":"all","columns":[],"where":{},"limit":1,"wait":1.0}"#,
            r#"{"changes":"t","from":"a","mode":"net","where_before":{"a":1},"where_after":{"a":2},"changed":["a"]}"#,
            r#"{"history":"t","key":[1,"a"],"from":"a","to":"b","columns":["c"],"limit":1,"wait":1.0}"#,
            r#"{"lookup":"t","columns":["c"],"provenance":true}"#,
            r#"{"sql":"q","parameters":[1],"before_transaction":"a","limit":1,"wait":1.0,"read_only":true}"#,
            r#"{"sql":"q","transaction":""}"#,
            r#"{"sql":"q","transaction":"a"}"#,
            r#"{"stream":"s","follow":true,"wait":1.0}"#,
            r#"{"tables":true}"#,
            r#"{"describe":"t","at":"a"}"#,
            r#"{"definition":"d","before_transaction":"a","wait":1.0}"#,
            r#"{"transactions":"*","from":"a","to":"b"}"#,
            r#"{"coverage":"*"}"#,
            r#"{"check":["t"],"at":"a","wait":1.0}"#,
            r#"{"verify":"t","from":"a","to":"b"}"#,
            r#"{"ingested":true,"limit":1}"#,
            r#"{"rejects":true,"limit":1}"#,
            r#"{"erasures":true,"limit":1}"#,
        ] {
            assert_eq!(Request::parse(text.as_bytes()).unwrap().to_json().unwrap(), text);
        }
    }

    #[test]
    fn a_null_field_is_not_given() {
        let request = Request::parse(br#"{"table": null, "sql": "q", "mode": null, "limit": null}"#).unwrap();
        assert_eq!(request.to_json().unwrap(), r#"{"sql":"q"}"#);
    }
}

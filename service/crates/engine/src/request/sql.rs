//! Requests that the SQL crate answers: statements, and the rows of a stream.

use snapflight_core::Result;

use super::fields::{FieldWriter, Fields, RequestKind};
use super::options::Wait;
use super::values::Json;

/// Whether a request's transaction outlasts the request.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum TransactionUse {
    /// A transaction that the statements begin must also end in them.
    #[default]
    SelfContained,
    /// A transaction that the statements begin stays open, and the receipt gives its id.
    KeepOpen,
    /// The statements run in the open transaction with this id.
    Within(String),
}

impl TransactionUse {
    /// Reads the field `transaction`, in which an empty text stands for [`Self::KeepOpen`].
    pub fn from_field(field: Option<String>) -> Self {
        match field {
            None => Self::SelfContained,
            Some(id) if id.is_empty() => Self::KeepOpen,
            Some(id) => Self::Within(id),
        }
    }

    /// The id of the transaction that is open already, if there is one.
    pub fn open_id(&self) -> Option<&str> {
        match self {
            Self::Within(id) => Some(id),
            Self::SelfContained | Self::KeepOpen => None,
        }
    }
}

/// Asks to run one query, or a script of statements.
#[derive(Clone, Debug, Default)]
pub struct SqlRequest {
    pub sql: String,
    /// The values of the placeholders. A prepared statement has none until they are bound.
    pub parameters: Option<Vec<Json>>,
    /// The id of a source's transaction. Tables with no instant of their own are read as it found them.
    pub before_transaction: Option<String>,
    pub limit: Option<u64>,
    pub wait: Option<Wait>,
    /// Whether a statement that writes is refused.
    pub read_only: bool,
    pub transaction: TransactionUse,
    /// An id that the caller has made up. Requests that have the same one share their temporary tables.
    pub session: Option<String>,
    /// Whether nothing is run, and the answer lists the statements that would fail.
    pub check: bool,
}

impl SqlRequest {
    pub fn new(sql: impl Into<String>) -> Self {
        Self { sql: sql.into(), ..Self::default() }
    }
}

impl RequestKind for SqlRequest {
    const NAME: &str = "sql";
    const FIELDS: &[&str] =
        &["parameters", "before_transaction", "limit", "wait", "read_only", "transaction", "session", "check"];

    fn read(fields: &Fields<'_>) -> Result<Self> {
        Ok(Self {
            sql: fields.get_or_default(Self::NAME)?,
            parameters: fields.get("parameters")?,
            before_transaction: fields.get("before_transaction")?,
            limit: fields.get("limit")?,
            wait: Wait::read(fields)?,
            read_only: fields.get_or_default("read_only")?,
            transaction: TransactionUse::from_field(fields.get("transaction")?),
            session: fields.get("session")?,
            check: fields.get_or_default("check")?,
        })
    }

    fn write(&self, out: &mut FieldWriter) -> Result<()> {
        out.put(Self::NAME, &self.sql)?;
        out.put_if_given("parameters", &self.parameters)?;
        out.put_if_given("before_transaction", &self.before_transaction)?;
        out.put_if_given("limit", &self.limit)?;
        out.put_if_given("wait", &self.wait)?;
        out.put_if_true("read_only", self.read_only)?;
        out.put_if_given("session", &self.session)?;
        out.put_if_true("check", self.check)?;
        match &self.transaction {
            TransactionUse::SelfContained => Ok(()),
            TransactionUse::KeepOpen => out.put("transaction", &""),
            TransactionUse::Within(id) => out.put("transaction", id),
        }
    }
}

/// Asks for the rows that a stream has not consumed yet.
#[derive(Clone, Debug, Default)]
pub struct StreamRequest {
    pub stream: String,
    /// Whether to go on with each change as it arrives.
    pub follow: bool,
    pub wait: Option<Wait>,
}

impl RequestKind for StreamRequest {
    const NAME: &str = "stream";
    const FIELDS: &[&str] = &["follow", "wait"];

    fn read(fields: &Fields<'_>) -> Result<Self> {
        Ok(Self {
            stream: fields.get_or_default(Self::NAME)?,
            follow: fields.get_or_default("follow")?,
            wait: Wait::read(fields)?,
        })
    }

    fn write(&self, out: &mut FieldWriter) -> Result<()> {
        out.put(Self::NAME, &self.stream)?;
        out.put_if_true("follow", self.follow)?;
        out.put_if_given("wait", &self.wait)
    }
}

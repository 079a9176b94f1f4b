//! Requests about tables and inputs, as opposed to their rows.

use snapflight_core::Result;

use super::fields::{FieldWriter, Fields, RequestKind};
use super::instants::Instants;
use super::options::Wait;
use super::values::OneOrMany;

/// Asks for the list of tables.
#[derive(Clone, Debug, Default)]
pub struct TablesRequest;

impl RequestKind for TablesRequest {
    const NAME: &str = "tables";
    const FIELDS: &[&str] = &[];

    fn read(fields: &Fields<'_>) -> Result<Self> {
        fields.get::<bool>(Self::NAME)?;
        Ok(Self)
    }

    fn write(&self, out: &mut FieldWriter) -> Result<()> {
        out.put(Self::NAME, &true)
    }
}

/// Asks for a table's columns.
#[derive(Clone, Debug, Default)]
pub struct DescribeRequest {
    pub table: String,
    pub at: Option<String>,
}

impl RequestKind for DescribeRequest {
    const NAME: &str = "describe";
    const FIELDS: &[&str] = &["at"];

    fn read(fields: &Fields<'_>) -> Result<Self> {
        let instants = fields.get::<OneOrMany>("at")?.map(OneOrMany::into_vec).unwrap_or_default();
        Ok(Self { table: fields.get_or_default(Self::NAME)?, at: instants.into_iter().next() })
    }

    fn write(&self, out: &mut FieldWriter) -> Result<()> {
        out.put(Self::NAME, &self.table)?;
        out.put_if_given("at", &self.at)
    }
}

/// Asks for the statements that make a table, or each table of a database, as it was defined at an instant.
#[derive(Clone, Debug, Default)]
pub struct DefinitionRequest {
    pub name: String,
    pub instants: Instants,
    pub wait: Option<Wait>,
}

impl RequestKind for DefinitionRequest {
    const NAME: &str = "definition";
    const FIELDS: &[&str] = &["at", "before", "before_transaction", "wait"];

    fn read(fields: &Fields<'_>) -> Result<Self> {
        Ok(Self {
            name: fields.get_or_default(Self::NAME)?,
            instants: Instants::read(fields)?,
            wait: Wait::read(fields)?,
        })
    }

    fn write(&self, out: &mut FieldWriter) -> Result<()> {
        out.put(Self::NAME, &self.name)?;
        self.instants.write(out)?;
        out.put_if_given("wait", &self.wait)
    }
}

/// Asks which transactions were committed, and how many rows each changed in each table.
#[derive(Clone, Debug, Default)]
pub struct TransactionsRequest {
    /// One transaction's id, or `*` for all after `from`, up to and including `to`.
    pub id: String,
    pub from: Option<String>,
    pub to: Option<String>,
}

impl RequestKind for TransactionsRequest {
    const NAME: &str = "transactions";
    const FIELDS: &[&str] = &["from", "to"];

    fn read(fields: &Fields<'_>) -> Result<Self> {
        Ok(Self { id: fields.get_or_default(Self::NAME)?, from: fields.get("from")?, to: fields.get("to")? })
    }

    fn write(&self, out: &mut FieldWriter) -> Result<()> {
        out.put(Self::NAME, &self.id)?;
        out.put_if_given("from", &self.from)?;
        out.put_if_given("to", &self.to)
    }
}

/// Asks for the ranges of time in which a table is served and complete.
#[derive(Clone, Debug, Default)]
pub struct CoverageRequest {
    /// A table, or `*` for all.
    pub table: String,
}

impl RequestKind for CoverageRequest {
    const NAME: &str = "coverage";
    const FIELDS: &[&str] = &[];

    fn read(fields: &Fields<'_>) -> Result<Self> {
        Ok(Self { table: fields.get_or_default(Self::NAME)? })
    }

    fn write(&self, out: &mut FieldWriter) -> Result<()> {
        out.put(Self::NAME, &self.table)
    }
}

/// Asks whether reads at some instants would be served and complete.
#[derive(Clone, Debug, Default)]
pub struct CheckRequest {
    /// Tables, or only `*` for all.
    pub tables: Vec<String>,
    pub instants: Instants,
    pub wait: Option<Wait>,
}

impl RequestKind for CheckRequest {
    const NAME: &str = "check";
    const FIELDS: &[&str] = &["at", "from", "to", "interval", "wait"];

    fn read(fields: &Fields<'_>) -> Result<Self> {
        Ok(Self {
            tables: fields.get::<OneOrMany>(Self::NAME)?.map(OneOrMany::into_vec).unwrap_or_default(),
            instants: Instants::read(fields)?,
            wait: Wait::read(fields)?,
        })
    }

    fn write(&self, out: &mut FieldWriter) -> Result<()> {
        out.put(Self::NAME, &self.tables)?;
        self.instants.write(out)?;
        out.put_if_given("wait", &self.wait)
    }
}

/// Asks to compare exports with what the changes before them lead to.
#[derive(Clone, Debug, Default)]
pub struct VerifyRequest {
    /// A table, or `*` for all.
    pub table: String,
    /// With no `from`, only the newest export is compared.
    pub from: Option<String>,
    pub to: Option<String>,
}

impl RequestKind for VerifyRequest {
    const NAME: &str = "verify";
    const FIELDS: &[&str] = &["from", "to"];

    fn read(fields: &Fields<'_>) -> Result<Self> {
        Ok(Self { table: fields.get_or_default(Self::NAME)?, from: fields.get("from")?, to: fields.get("to")? })
    }

    fn write(&self, out: &mut FieldWriter) -> Result<()> {
        out.put(Self::NAME, &self.table)?;
        out.put_if_given("from", &self.from)?;
        out.put_if_given("to", &self.to)
    }
}

/// Defines a request for a list, which takes only a limit.
macro_rules! list_request {
    ($(#[$documentation:meta])* $type:ident, $name:literal) => {
        $(#[$documentation])*
        #[derive(Clone, Debug, Default)]
        pub struct $type {
            pub limit: Option<u64>,
        }

        impl RequestKind for $type {
            const NAME: &str = $name;
            const FIELDS: &[&str] = &["limit"];

            fn read(fields: &Fields<'_>) -> Result<Self> {
                fields.get::<bool>(Self::NAME)?;
                Ok(Self { limit: fields.get("limit")? })
            }

            fn write(&self, out: &mut FieldWriter) -> Result<()> {
                out.put(Self::NAME, &true)?;
                out.put_if_given("limit", &self.limit)
            }
        }
    };
}

list_request! {
    /// Asks for the change files that have been read.
    IngestedRequest, "ingested"
}

list_request! {
    /// Asks for the input that could not be read as events.
    RejectsRequest, "rejects"
}

list_request! {
    /// Asks for the keys that have been erased.
    ErasuresRequest, "erasures"
}

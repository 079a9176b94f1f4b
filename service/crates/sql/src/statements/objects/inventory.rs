//! SHOW and DESCRIBE for warehouses, storage integrations and procedures.

use std::sync::Arc;

use arrow::array::{RecordBatch, Scalar, StringArray};
use arrow::compute::filter_record_batch;
use arrow::compute::kernels::comparison::ilike;
use futures::future::BoxFuture;
use snapflight_core::name::unknown;
use snapflight_core::{ErrorKind, Result};
use snapflight_engine::managed::{Document, sql_type_name};
use snapflight_engine::read::{Answer, Receipt, Session, flags, listing, numbers};

use crate::catalog::listing::Rows;
use crate::catalog::procedure::Procedure;
use crate::catalog::storage_integration::StorageIntegration;
use crate::catalog::warehouse::StoredWarehouse;
use crate::statements::context::ScriptInputs;
use crate::statements::environment::Warehouse;
use crate::statements::statement::reading::Reading;
use crate::syntax::parser::TokenParser;

enum Subject {
    Warehouses,
    Integrations,
    /// The integration with this name in lower case.
    Integration(String),
    Procedures,
}

pub struct Inventory {
    subject: Subject,
    /// A pattern as for ILIKE.
    name_pattern: Option<String>,
}

impl Inventory {
    /// Reads such a statement, if one comes next.
    pub fn parse(parser: &mut TokenParser<'_>) -> Result<Option<Self>> {
        let describing = ["describe storage integration", "desc storage integration"];
        let is_named = !matches!(parser.peek(2).to_string().as_str(), "EOF" | ";" | ".");
        let subject = if parser.consume("show warehouses") {
            Subject::Warehouses
        } else if parser.consume_any(&["show storage integrations", "show integrations"]) {
            Subject::Integrations
        } else if parser.consume_any(&["show user procedures", "show procedures"]) {
            Subject::Procedures
        } else if parser.consume_any(&describing)
            || (is_named && parser.consume_any(&["describe integration", "desc integration"]))
        {
            Subject::Integration(parser.word()?.to_lowercase())
        } else {
            return Ok(None);
        };
        Ok(Some(Self { subject, name_pattern: parser.optional("like", TokenParser::string)? }))
    }

    fn rows(&self, inputs: ScriptInputs<'_>, session: &Session) -> Result<RecordBatch> {
        session.scope().require_admin("see warehouses, integrations or procedures")?;
        let documents = session.documents();
        let all = match &self.subject {
            Subject::Warehouses => warehouses(&inputs.environment.warehouses, documents.list("")?)?,
            Subject::Integrations => integrations(&documents.list("")?)?,
            Subject::Integration(name) => {
                let known = documents.names::<StorageIntegration>("");
                let missing = || unknown(ErrorKind::NotFound, StorageIntegration::KIND, name, known);
                integrations(&[documents.get(name)?.ok_or_else(missing)?])?
            }
            Subject::Procedures => procedures(&documents.list("")?)?,
        };
        let pattern = Scalar::new(StringArray::from(vec![self.name_pattern.as_deref().unwrap_or("%")]));
        Ok(filter_record_batch(&all, &ilike(all.column(0), &pattern)?)?)
    }
}

impl Reading for Inventory {
    fn answer<'a>(&'a self, inputs: ScriptInputs<'a>, session: &'a Session) -> BoxFuture<'a, Result<Answer>> {
        Box::pin(async move { Ok(Answer::of_batch(self.rows(inputs, session)?, Receipt::new(session))) })
    }
}

struct WarehouseRow {
    name: String,
    size: String,
    concurrency: u64,
    is_configured: bool,
}

fn warehouses(configured: &[Warehouse], stored: Vec<StoredWarehouse>) -> Result<RecordBatch> {
    let mut all = Vec::new();
    for Warehouse { name, slots, memory } in configured {
        let size = format!("{} MiB", memory >> 20);
        all.push(WarehouseRow { name: name.clone(), size, concurrency: u64::from(*slots), is_configured: true });
    }
    for warehouse in stored {
        let size = warehouse.options.text("WAREHOUSE_SIZE")?.unwrap_or("XSMALL").to_uppercase();
        let concurrency = warehouse.concurrency()? as u64;
        all.push(WarehouseRow { name: warehouse.name, size, concurrency, is_configured: false });
    }
    let rows = Rows(&all);
    listing([
        ("name", rows.text(|warehouse| &warehouse.name)),
        ("size", rows.text(|warehouse| &warehouse.size)),
        ("max_concurrency_level", numbers(all.iter().map(|warehouse| warehouse.concurrency))),
        ("is_configured", flags(all.iter().map(|warehouse| warehouse.is_configured))),
    ])
}

fn integrations(integrations: &[StorageIntegration]) -> Result<RecordBatch> {
    let joined = |locations: fn(&StorageIntegration) -> Result<Vec<String>>| -> Result<StringArray> {
        integrations.iter().map(|integration| Ok(Some(locations(integration)?.join(",")))).collect()
    };
    let enabled = integrations.iter().map(StorageIntegration::is_enabled).collect::<Result<Vec<_>>>()?;
    let rows = Rows(integrations);
    listing([
        ("name", rows.text(|integration| &integration.name)),
        ("enabled", flags(enabled.into_iter())),
        ("storage_allowed_locations", Arc::new(joined(StorageIntegration::allowed_locations)?)),
        ("storage_blocked_locations", Arc::new(joined(StorageIntegration::blocked_locations)?)),
        ("created_on", rows.timestamp(|integration| integration.created)),
    ])
}

fn procedures(procedures: &[Procedure]) -> Result<RecordBatch> {
    let rows = Rows(procedures);
    listing([
        ("name", rows.text(|procedure| &procedure.name.table)),
        ("database_name", rows.text(|procedure| &procedure.name.database)),
        ("arguments", rows.text(signature)),
        ("definition", rows.text(|procedure| &procedure.body)),
        ("created_on", rows.timestamp(|procedure| procedure.created)),
        ("comment", rows.optional_text(|procedure| procedure.comment.as_ref())),
    ])
}

fn signature(procedure: &Procedure) -> String {
    let parameters = procedure.parameters.iter();
    let parameters: Vec<_> = parameters.map(|it| format!("{} {}", it.name, sql_type_name(it.column_type))).collect();
    format!("({}) RETURNS {}", parameters.join(", "), procedure.returns.map_or("TABLE".to_owned(), sql_type_name))
}

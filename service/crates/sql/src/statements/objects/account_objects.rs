//! CREATE, ALTER and DROP for warehouses and storage integrations, whose names have no database.

use std::marker::PhantomData;

use arrow::array::RecordBatch;
use snapflight_core::name::{same_name, unknown};
use snapflight_core::{Error, ErrorKind, Instant, Result};
use snapflight_engine::managed::Document;

use super::clauses::{CreateClause, ExistingName};
use crate::catalog::storage_integration::{ANY_LOCATION, StorageIntegration};
use crate::catalog::warehouse::StoredWarehouse;
use crate::statements::change::{Change, Report, status};
use crate::statements::context::StatementContext;
use crate::syntax::name::Name;
use crate::syntax::options::{Options, OptionsChange};
use crate::syntax::parser::TokenParser;

/// An object that is a name and some options.
pub trait AccountObject: Document + 'static {
    const OPTIONS: &'static [&'static str];

    fn new(name: String, options: Options, created: Instant) -> Self;

    fn options_mut(&mut self) -> &mut Options;

    fn check(&self, context: &mut StatementContext<'_>) -> Result<()>;

    /// Whether the server's config has an object of this name, which SQL does not change.
    fn is_configured(_context: &StatementContext<'_>, _name: &Name) -> bool {
        false
    }
}

impl AccountObject for StoredWarehouse {
    /// Only the first two have an effect.
    const OPTIONS: &'static [&'static str] = &[
        "WAREHOUSE_SIZE",
        "MAX_CONCURRENCY_LEVEL",
        "WAREHOUSE_TYPE",
        "AUTO_SUSPEND",
        "AUTO_RESUME",
        "INITIALLY_SUSPENDED",
        "MIN_CLUSTER_COUNT",
        "MAX_CLUSTER_COUNT",
        "SCALING_POLICY",
        "RESOURCE_MONITOR",
        "ENABLE_QUERY_ACCELERATION",
        "QUERY_ACCELERATION_MAX_SCALE_FACTOR",
        "STATEMENT_QUEUED_TIMEOUT_IN_SECONDS",
        "STATEMENT_TIMEOUT_IN_SECONDS",
        "WAIT_FOR_COMPLETION",
        "COMMENT",
    ];

    fn new(name: String, options: Options, created: Instant) -> Self {
        Self { name, options, created }
    }

    fn options_mut(&mut self) -> &mut Options {
        &mut self.options
    }

    fn check(&self, _: &mut StatementContext<'_>) -> Result<()> {
        self.memory_parts()?;
        self.concurrency().map(drop)
    }

    fn is_configured(context: &StatementContext<'_>, name: &Name) -> bool {
        context.inputs.environment.warehouses.iter().any(|warehouse| same_name(&warehouse.name, &name.to_string()))
    }
}

impl AccountObject for StorageIntegration {
    /// Only the first three have an effect, as files are reached with the server's own credentials.
    const OPTIONS: &'static [&'static str] = &[
        "STORAGE_ALLOWED_LOCATIONS",
        "STORAGE_BLOCKED_LOCATIONS",
        "ENABLED",
        "TYPE",
        "STORAGE_PROVIDER",
        "STORAGE_AWS_ROLE_ARN",
        "STORAGE_AWS_EXTERNAL_ID",
        "STORAGE_AWS_OBJECT_ACL",
        "USE_PRIVATELINK_ENDPOINT",
        "COMMENT",
    ];

    fn new(name: String, options: Options, created: Instant) -> Self {
        Self { name, options, created }
    }

    fn options_mut(&mut self) -> &mut Options {
        &mut self.options
    }

    fn check(&self, context: &mut StatementContext<'_>) -> Result<()> {
        self.is_enabled()?;
        self.blocked_locations()?;
        let allowed = self.allowed_locations()?;
        if allowed.is_empty() {
            return Err(Error::invalid("give STORAGE_ALLOWED_LOCATIONS, each under the server's stage_locations"));
        }
        let session = context.session()?;
        for url in allowed.iter().filter(|url| *url != ANY_LOCATION) {
            context.stages().location(&session, url, "")?;
        }
        Ok(())
    }
}

enum Action {
    Create(CreateClause, Options),
    Alter(ExistingName, OptionsChange),
    Drop(ExistingName),
}

pub struct AccountChange<T> {
    action: Action,
    kind: PhantomData<fn() -> T>,
}

impl<T: AccountObject> AccountChange<T> {
    fn of(action: Action) -> Self {
        Self { action, kind: PhantomData }
    }

    pub fn parse_create(parser: &mut TokenParser<'_>, clause: CreateClause) -> Result<Self> {
        parser.consume("with");
        Ok(Self::of(Action::Create(clause, Options::parse(parser, T::OPTIONS)?)))
    }

    pub fn parse_alter(parser: &mut TokenParser<'_>) -> Result<Self> {
        let name = ExistingName::parse(parser)?;
        // An idle warehouse costs nothing here, so these have no effect.
        let is_start_or_stop = parser.consume_any(&["resume if suspended", "resume", "suspend"]);
        let change =
            if is_start_or_stop { OptionsChange::default() } else { OptionsChange::parse(parser, T::OPTIONS)? };
        Ok(Self::of(Action::Alter(name, change)))
    }

    pub fn parse_drop(parser: &mut TokenParser<'_>) -> Result<Self> {
        Ok(Self::of(Action::Drop(ExistingName::parse(parser)?)))
    }

    fn run(&self, context: &mut StatementContext<'_>) -> Result<RecordBatch> {
        let kind = T::KIND;
        let name = match &self.action {
            Action::Create(clause, _) => &clause.name,
            Action::Alter(existing, _) | Action::Drop(existing) => &existing.name,
        };
        if T::is_configured(context, name) {
            return status(format!("{kind} {name} is in the server's config, and stays as that says"));
        }
        let key = name.to_string().to_lowercase();
        match (&self.action, context.transaction.get::<T>(&key)?) {
            (Action::Create(clause, _), Some(_)) if clause.keeps_existing(kind)? => clause.report_kept(),
            (Action::Create(_, options), _) => {
                let object = T::new(name.to_string(), options.clone(), context.now);
                object.check(context)?;
                context.transaction.put(&key, &object)?;
                status(format!("created {kind} {name}"))
            }
            (Action::Alter(existing, _) | Action::Drop(existing), None) => {
                let known = context.transaction.base().documents().names::<T>("");
                existing.allow_missing::<()>(Err(unknown(ErrorKind::NotFound, kind, &key, known)))?;
                existing.report_missing()
            }
            (Action::Alter(_, change), Some(mut object)) => {
                object.options_mut().merge(change.set.clone());
                change.unset.iter().for_each(|name| object.options_mut().remove(name));
                object.check(context)?;
                context.transaction.put(&key, &object)?;
                status(format!("altered {kind} {name}"))
            }
            (Action::Drop(_), Some(_)) => {
                context.transaction.remove::<T>(&key);
                status(format!("dropped {kind} {name}"))
            }
        }
    }
}

impl<T: AccountObject> Change for AccountChange<T> {
    fn apply<'a>(&'a self, context: &'a mut StatementContext<'_>) -> Report<'a> {
        Box::pin(std::future::ready(self.run(context)))
    }
}

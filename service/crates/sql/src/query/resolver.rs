//! Resolves each table of a query to a read, and plans the query over those reads.
//!
//! A table may be a view or a stream on a view, whose query is planned in the same way, within that of its reader.
//! A query that only reads sources' tables and views on them has MySQL's meaning, and any other has Snowflake's.

use std::borrow::Cow;
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::datasource::ViewTable;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::sqlparser::ast::{Statement, TableVersion};
use futures::future::BoxFuture;
use futures::{FutureExt, TryFutureExt};
use snapflight_core::{Error, ErrorKind, Instant, Result};
use snapflight_engine::managed::Stream;
use snapflight_engine::read::{Answer, Delta, Offset, Origins, Plan, Receipt, Session, Table, TableDetails, When};

use super::engine_reads::{self, ChangesClauses, EngineRead, HistoryRead};
use super::fixed_order::{in_fixed_order, with_fixed_limits};
use super::lineage::Lineage;
use super::providers::{NamedTable, SnapshotKind, SnapshotTable, StreamedTable};
use super::resolved_table::{ResolvedTable, SourceFacts};
use super::scope::{Purpose, QueryScope};
use super::source_view::SourceReads;
use super::time_travel::time_of;
use super::view_changes::{self, TableChanges};
use super::{execution, information_schema, stream_functions};
use crate::catalog::lookup::{find, key_of};
use crate::catalog::stream::{after_consuming, delta_of, view_of};
use crate::catalog::view::View;
use crate::errors::from_datafusion;
use crate::functions::calls::CallContext;
use crate::functions::rewriter::Rewriter;
use crate::planner::source_table::SourceTable;
use crate::planner::{Inputs, plan_size, plan_statement};
use crate::syntax::expansion::{check_expansion, plan_too_large};
use crate::syntax::flatten::rewrite_flatten;
use crate::syntax::join_using::qualify_join_columns;
use crate::syntax::letter_case::{DoubleQuotes, Spellings};
use crate::syntax::snippet::Snippet;
use crate::syntax::table_references::{TableReference, take_table_references};
use crate::types::{Collation, Dialect};

const MAX_VIEW_DEPTH: usize = 16;
/// A view is planned anew wherever it is read, so a few that each read the last one twice come to very many.
const MAX_VIEWS_PLANNED: usize = 256;
const MAX_ASSUMED_COLLATIONS: usize = 20;
const TEXT_BY_BYTES: &str = "a source's text is compared by its bytes within a view and beside a managed table, and not by its \
                             collation; compare it in a query on only sources' tables and their views";

/// What one read of a stream gives.
pub struct StreamRows {
    pub rows: Arc<dyn TableProvider>,
    /// The stream as it stands once those rows are consumed.
    pub consumed: Stream,
}

/// An answer, with the origins of each of its columns.
pub struct TracedAnswer {
    pub answer: Answer,
    pub origins: Vec<Origins>,
}

/// Whether literals too are compared by their bytes. A query with no table goes by the first source that has one.
fn compares_bytes(session: &Session, tables: &[SourceTable]) -> bool {
    match tables.first() {
        Some(first) => first.details.compares_bytes,
        None => session.tables().first().is_some_and(|table| TableDetails::compares_bytes(table)),
    }
}

/// Plans one query, and gathers what its answer needs from the tables that it reads.
pub struct Resolver<'a> {
    scope: QueryScope<'a>,
    /// The tables that a statement supplies to its own query.
    supplied: Vec<NamedTable>,
    /// How many views are being planned within each other.
    view_depth: usize,
    views_planned: usize,
    spellings: Spellings,
    receipt: Receipt,
    consumed_streams: Vec<Stream>,
    /// Only the tables of a query whose rows are written somewhere are noted here.
    lineage: Lineage,
    source_reads: SourceReads,
}

impl<'a> Resolver<'a> {
    pub fn new(scope: QueryScope<'a>) -> Self {
        Self {
            receipt: Receipt::new(&scope.session),
            scope,
            supplied: Vec::new(),
            view_depth: 0,
            views_planned: 0,
            spellings: Spellings::default(),
            consumed_streams: Vec::new(),
            lineage: Lineage::default(),
            source_reads: SourceReads::default(),
        }
    }

    /// Lets the query read a table that is not the session's.
    pub fn supply(&mut self, table: NamedTable) {
        self.supplied.push(table);
    }

    /// The streams that the query names, each as it would stand once consumed.
    pub fn consumed_streams(&self) -> &[Stream] {
        &self.consumed_streams
    }

    pub fn answer(&mut self, statement: Statement) -> BoxFuture<'_, Result<Answer>> {
        Box::pin(async move {
            let plan = self.plan(statement).await?;
            execution::execute(&self.scope, &plan, &self.spellings, self.receipt.clone()).await
        })
    }

    /// Answers a query whose rows a statement writes. `supplied` has the lineage of the tables that were supplied.
    pub fn traced_answer(&mut self, statement: Statement, supplied: Lineage) -> BoxFuture<'_, Result<TracedAnswer>> {
        Box::pin(async move {
            self.lineage = supplied;
            let plan = self.plan(statement).await?;
            let answer = execution::execute(&self.scope, &plan, &self.spellings, self.receipt.clone()).await?;
            Ok(TracedAnswer { answer, origins: self.lineage.of_answer(&plan) })
        })
    }

    fn note_lineage(&mut self, provider: &Arc<dyn TableProvider>, table: &Table, since: Instant) -> Result<()> {
        if self.scope.purpose != Purpose::Write {
            return Ok(());
        }
        self.lineage.note_table(&self.scope.session, provider, table, since)
    }

    /// Plans a view's rows, with its tables standing at `time`.
    pub fn plan_view<'s>(&'s mut self, view: &'s View, time: When) -> BoxFuture<'s, Result<LogicalPlan>> {
        Box::pin(async move {
            if self.view_depth >= MAX_VIEW_DEPTH {
                let name = &view.name;
                return Err(Error::invalid(format!(
                    "view {name} is part of a cycle, or lies over {MAX_VIEW_DEPTH} deep"
                )));
            }
            self.views_planned += 1;
            if self.views_planned > MAX_VIEWS_PLANNED {
                return Err(plan_too_large());
            }
            let statement = Snippet::stored(&view.query)?.to_query()?;
            let session = self.scope.session.in_database(view.database.as_deref());
            let view_scope = QueryScope { session, default_time: time, ..self.scope.clone() };

            let reader_scope = std::mem::replace(&mut self.scope, view_scope);
            self.view_depth += 1;
            let plan = self.plan(statement).await;
            self.view_depth -= 1;
            self.scope = reader_scope;
            self.name_view_columns(view, plan?)
        })
    }

    /// Plans a stream's rows. The stream does not move.
    pub fn read_stream<'s>(&'s mut self, stream: &'s Stream) -> BoxFuture<'s, Result<StreamRows>> {
        Box::pin(async move {
            let consumed = after_consuming(&self.scope.stream_session, stream)?;
            let rows = match view_of(&self.scope.stream_session, stream)? {
                Some(view) => self.changes_of_view(&view, stream, &consumed).await,
                None => self.changes_of_table(stream, &consumed).await,
            };
            let rows = rows.map_err(|error| error.within(format_args!("stream {}", stream.name)))?;
            Ok(StreamRows { rows, consumed })
        })
    }

    /// The tables of a view, each once. It is an error if no stream can follow the view.
    pub fn tables_to_follow<'s>(&'s mut self, view: &'s View) -> BoxFuture<'s, Result<Vec<Arc<Table>>>> {
        Box::pin(async move {
            let plan = self.plan_view(view, When::Now).await?;
            if !view_changes::can_follow(&plan)? || self.reads_clock(view, &plan).await? {
                return Err(Error::invalid(format!(
                    "a stream cannot follow view {}, which may use only projection, filters, inner joins and UNION ALL \
                     on tables, with no clock, chance or time travel",
                    view.name
                )));
            }
            Ok(view_changes::scanned_tables(&plan))
        })
    }

    /// The clock is a constant by the time that there is a plan, so it shows only as a difference between two plans.
    async fn reads_clock(&self, view: &View, plan: &LogicalPlan) -> Result<bool> {
        let mut later = Self::new(QueryScope { now: self.scope.now.plus(1), ..self.scope.clone() });
        let later_plan = later.plan_view(view, When::Now).await?;
        Ok(plan.display_indent().to_string() != later_plan.display_indent().to_string())
    }

    fn plan(&mut self, mut statement: Statement) -> BoxFuture<'_, Result<LogicalPlan>> {
        Box::pin(async move {
            check_expansion(&mut statement)?;
            self.spellings.name_outputs(&mut statement);
            self.scope.parameters.bind(&mut statement)?;
            self.scope.name_database(&mut statement)?;
            stream_functions::evaluate_calls(&self.scope, &mut statement).await?;
            let has_flatten = rewrite_flatten(&mut statement)?;
            let tables = self.resolve_tables(&mut statement).await?;
            let reads_only_sources = !has_flatten && tables.iter().all(|table| table.source.is_some());
            // A view has Snowflake's meaning whoever reads it, so that it agrees with a stream on it.
            let plan = if reads_only_sources && self.scope.purpose != Purpose::Write && self.view_depth == 0 {
                self.plan_as_mysql(statement, tables)?
            } else {
                self.source_reads.note(&tables);
                self.source_reads.other_reads += usize::from(has_flatten);
                self.plan_as_snowflake(statement, tables).await?
            };
            plan_size::check(&plan)?;
            Ok(plan)
        })
    }

    fn plan_as_mysql(&mut self, mut statement: Statement, tables: Vec<ResolvedTable>) -> Result<LogicalPlan> {
        let scope = &self.scope;
        self.spellings.lower_names(&mut statement, DoubleQuotes::LeftOpen)?;
        Rewriter { dialect: Dialect::MySql, ..scope.rewriter() }.rewrite(&mut statement)?;
        let tables: Vec<SourceTable> = tables.into_iter().filter_map(ResolvedTable::into_source_table).collect();
        let collation = if compares_bytes(&scope.session, &tables) { Collation::BYTES } else { Collation::DEFAULT };
        let calls = CallContext { dialect: Dialect::MySql, zone: scope.zone().clone(), now: scope.now, collation };
        let inputs = Inputs { state: scope.state, tables: &tables, calls, is_repeatable: scope.is_repeatable() };
        let planned = plan_statement(&inputs, &statement, &mut self.spellings)?;
        self.receipt.assumes.extend(planned.assumptions.into_iter().take(MAX_ASSUMED_COLLATIONS).map(Cow::Owned));
        Ok(planned.plan)
    }

    async fn plan_as_snowflake(&mut self, mut statement: Statement, tables: Vec<ResolvedTable>) -> Result<LogicalPlan> {
        // With no table there is no name to misspell, and a stored view may have a text in double quotes.
        let may_hold_text = tables.is_empty() || self.view_depth > 0;
        let double_quotes = if may_hold_text { DoubleQuotes::Name } else { DoubleQuotes::AlwaysName };
        self.spellings.lower_names(&mut statement, double_quotes)?;
        qualify_join_columns(&mut statement)?;
        self.scope.rewriter().rewrite(&mut statement)?;
        let tables = tables.into_iter().map(|table| NamedTable { name: table.name, provider: table.provider });
        let plan = execution::logical_plan(self.scope.state, statement, tables.collect()).await?;
        plan_size::check(&plan)?;
        if self.scope.purpose == Purpose::Read && self.source_reads.may_ignore_collation(&plan) {
            self.receipt.assumes.extend([Cow::Borrowed(TEXT_BY_BYTES)]);
        }
        if !self.scope.is_repeatable() {
            return Ok(plan);
        }
        if self.view_depth > 0 { with_fixed_limits(plan) } else { in_fixed_order(plan) }.map_err(from_datafusion)
    }

    /// Gives each table of a statement a name of its own, and returns the read for each name.
    async fn resolve_tables(&mut self, statement: &mut Statement) -> Result<Vec<ResolvedTable>> {
        let state = self.scope.state;
        let taken = take_table_references(statement, &|name| state.table_functions().contains_key(name))?;
        let mut tables = Vec::new();
        for reference in taken.references {
            tables.push(self.resolve(&reference).await?);
        }
        if !taken.has_common_tables {
            return Ok(tables);
        }
        // A name that a WITH clause also defines is a table only where that definition is out of scope.
        for name in execution::table_names(state, statement)? {
            let reference = TableReference::bare(&name);
            if tables.iter().all(|table| table.name != name) && self.exists(&reference) {
                tables.push(self.resolve(&reference).await?);
            }
        }
        Ok(tables)
    }

    /// Whether a bare name is that of a view, a stream or a table.
    fn exists(&self, reference: &TableReference) -> bool {
        matches!(find::<View>(&self.scope.session, &reference.name), Ok(Some(_)))
            || matches!(find::<Stream>(&self.scope.stream_lookup_session(), &reference.name), Ok(Some(_)))
            || self.scope.session.table(&reference.registered_name).is_ok()
    }

    async fn resolve(&mut self, reference: &TableReference) -> Result<ResolvedTable> {
        let name = reference.name.to_string();
        let arguments = reference.arguments()?;
        if let Some(table) = self.supplied.iter().find(|table| table.name == name) {
            return Ok(ResolvedTable::new(reference, Arc::clone(&table.provider)));
        }
        if let Some(view_name) = information_schema::view_name(&reference.name) {
            let rows = information_schema::read(&self.scope, view_name, &arguments).await?;
            let rows = StreamedTable::in_memory(self.spellings.note_schema(&rows.schema()), vec![rows]);
            return Ok(ResolvedTable::new(reference, Arc::new(rows)));
        }
        if let Some(HistoryRead { table, read }) = engine_reads::history(&self.scope, reference, &arguments)? {
            return self.changes(reference, read, &table).await;
        }
        if let Some(table) = self.resolve_view_or_stream(reference).await? {
            return Ok(table);
        }
        let table = self.scope.session.table(&name)?;
        if let Some(TableVersion::Changes { changes, at, end }) = &reference.version
            && !reference.is_call()
        {
            let clauses = ChangesClauses { changes, at, end: end.as_ref() };
            let read = engine_reads::changes(&self.scope, Arc::clone(&table), clauses).await?;
            return self.changes(reference, read, &table).await;
        }
        self.snapshots(&table, reference).await
    }

    async fn snapshots(&mut self, table: &Arc<Table>, reference: &TableReference) -> Result<ResolvedTable> {
        let time = time_of(&self.scope, reference).await?;
        let plan = Plan::new(&self.scope.session, table, time).await?;
        self.receipt.merge(&plan.receipt);
        let kind = if reference.is_call() {
            SnapshotKind::Series
        } else if reference.is_plain() && self.scope.reads_present() {
            SnapshotKind::Present
        } else {
            SnapshotKind::Fixed
        };
        let since = plan.instants().min().unwrap_or(Instant::MAX);
        let source = SourceFacts::of(table, kind == SnapshotKind::Series, || TableDetails::of_plan(&plan));
        let provider: Arc<dyn TableProvider> =
            Arc::new(SnapshotTable::new(plan, kind, &mut self.spellings).with_added_columns(&reference.reserved_names));
        self.note_lineage(&provider, table, since)?;
        Ok(ResolvedTable { source, ..ResolvedTable::new(reference, provider) })
    }

    /// The rows of `CHANGES` or of `history`.
    async fn changes(&mut self, reference: &TableReference, read: EngineRead, table: &Table) -> Result<ResolvedTable> {
        let provider = self.table_of_read(read, table, Instant::MIN).await?;
        let schema = provider.schema();
        let texts =
            schema.fields().iter().filter(|field| field.data_type().is_string()).map(|field| field.name().as_str());
        let source = SourceFacts::of(table, false, || TableDetails::of_changes(table, self.scope.now, texts));
        Ok(ResolvedTable { source, ..ResolvedTable::new(reference, provider) })
    }

    /// The rows of the view or the stream of that name, if there is one. Under a ceiling, one that was created later
    /// is unknown.
    async fn resolve_view_or_stream(&mut self, reference: &TableReference) -> Result<Option<ResolvedTable>> {
        let ceiling = self.scope.session.scope().ceiling;
        let stream_session = self.scope.stream_lookup_session();
        let view = find::<View>(&self.scope.session, &reference.name)?.filter(|view| view.created <= ceiling);
        let stream = find::<Stream>(&stream_session, &reference.name)?.filter(|stream| stream.created <= ceiling);
        if view.is_none() && stream.is_none() {
            return Ok(None);
        }
        let key = key_of(&self.scope.session, &reference.name);
        self.check_not_also_table(reference, &key)?;

        if let Some(stream) = stream
            && reference.is_plain()
            && self.scope.reads_present()
        {
            let StreamRows { rows, consumed } = self.read_stream(&stream).await?;
            self.consumed_streams.push(consumed);
            return Ok(Some(ResolvedTable::new(reference, rows)));
        }
        let Some(view) = view else {
            return Err(Error::invalid(format!("{key} is a stream, which has no past; use CHANGES on its table")));
        };
        if reference.is_call() || matches!(reference.version, Some(TableVersion::Changes { .. })) {
            return Err(Error::invalid(format!("{key} is a view, which takes only AT and BEFORE")));
        }
        self.view(&view, reference).await.map(Some)
    }

    async fn view(&mut self, view: &View, reference: &TableReference) -> Result<ResolvedTable> {
        let time = time_of(&self.scope, reference).await?;
        let other_reads_before = self.source_reads.other_reads;
        let mut plan = self.plan_view(view, time).await?;
        let mut source = None;
        if self.source_reads.other_reads == other_reads_before && self.source_reads.has_tables() {
            // MySQL's planner relies on the types of the view's columns, which are final only after this.
            if self.view_depth == 0 && self.scope.purpose != Purpose::Write {
                plan = execution::with_final_types(self.scope.state, plan)?;
            }
            source = Some(SourceFacts::of_view(view, self.source_reads.details_of_view(&plan)));
        }
        Ok(ResolvedTable { source, ..ResolvedTable::new(reference, Arc::new(ViewTable::new(plan, None))) })
    }

    /// In a session with no database, a bare name may also be that of a table in any database.
    fn check_not_also_table(&self, reference: &TableReference, key: &str) -> Result<()> {
        let session = &self.scope.session;
        if let [name] = reference.name.parts()
            && session.scope().database.is_none()
            && let Ok(table) = session.table(name)
        {
            return Err(Error::invalid(format!("{name:?} may be {key} or {}; write it exactly", table.label)));
        }
        Ok(())
    }

    /// Gives the columns of a view's query the names that the view's readers know.
    fn name_view_columns(&mut self, view: &View, plan: LogicalPlan) -> Result<LogicalPlan> {
        let columns = plan.schema().columns();
        let names = match &view.columns {
            Some(names) => names.clone(),
            None => columns.iter().map(|column| column.name.clone()).collect(),
        };
        if names.len() != columns.len() {
            return Err(Error::invalid(format!(
                "view {} names {} columns, and its query has {}",
                view.name,
                names.len(),
                columns.len()
            )));
        }
        let named = columns.into_iter().zip(&names);
        let named: Vec<Expr> =
            named.map(|(column, name)| Expr::Column(column).alias(self.spellings.note(name))).collect();
        LogicalPlanBuilder::from(plan).project(named).and_then(LogicalPlanBuilder::build).map_err(from_datafusion)
    }

    async fn changes_of_table(&mut self, stream: &Stream, consumed: &Stream) -> Result<Arc<dyn TableProvider>> {
        let (Some(from), Some(to)) = (stream.offsets.first(), consumed.offsets.first()) else {
            return Err(Error::internal("it has no offset"));
        };
        self.delta(from, to, delta_of(stream)).await
    }

    async fn changes_of_view(
        &mut self,
        view: &View,
        stream: &Stream,
        consumed: &Stream,
    ) -> Result<Arc<dyn TableProvider>> {
        let delta = delta_of(stream);
        let mut tables = Vec::new();
        for (from, to) in stream.offsets.iter().zip(&consumed.offsets) {
            tables.push(TableChanges {
                table: to.table_at_version(&self.scope.stream_session).await?,
                rows_before: self.delta(from, from, Delta::Whole).await?,
                rows_after: self.delta(to, to, Delta::Whole).await?,
                changes: self.delta(from, to, delta).await?,
            });
        }
        let plan = self.plan_view(view, When::Now).await?;
        if !view_changes::can_follow(&plan)? {
            return Err(ErrorKind::OutOfRange.error("it is stale, as a view within its view was replaced"));
        }
        Ok(Arc::new(ViewTable::new(view_changes::plan_changes(&plan, &tables, delta)?, None)))
    }

    async fn delta(&mut self, from: &Offset, to: &Offset, delta: Delta) -> Result<Arc<dyn TableProvider>> {
        let table = to.table_at_version(&self.scope.session).await?;
        self.table_of_read(engine_reads::delta(&self.scope, from, to, delta), &table, from.bound.at).await
    }

    /// A table that asks the engine again each time that it is scanned. `read` gives rows of `table` from `since` on.
    async fn table_of_read(
        &mut self,
        read: EngineRead,
        table: &Table,
        since: Instant,
    ) -> Result<Arc<dyn TableProvider>> {
        let first = read().await?;
        self.receipt.merge(&first.receipt);
        let schema = Arc::new(self.spellings.note_schema(&first.schema));
        let provider: Arc<dyn TableProvider> =
            Arc::new(StreamedTable::new(schema, move || read().map_ok(|answer| answer.batches).boxed()));
        self.note_lineage(&provider, table, since)?;
        Ok(provider)
    }
}

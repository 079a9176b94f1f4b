//! Finds the tables of a query, with the instants at which it wants them, and resolves each to a read.

use std::collections::HashSet;
use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::datasource::ViewTable;
use datafusion::execution::SessionState;
use datafusion::sql::sqlparser::ast::{
    Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, Ident, ObjectName, Query, Statement, TableAlias,
    TableFactor, TableVersion, VisitMut, VisitorMut,
};
use futures::FutureExt;
use snapflight_core::instant::parse_zoned;
use snapflight_core::literal::Literal;
use snapflight_core::position::ReadBound;
use snapflight_core::{Error, Instant, Result};
use snapflight_engine::managed::Stream;
use snapflight_engine::read::{Answer, ChangesQuery, GivenKey, Session, When};
use snapflight_engine::request::ChangeMode;

use crate::information;
use crate::mysql::timestamp_text;
use crate::objects::Name;
use crate::options::{Options, Value};
use crate::provider::{Snapshots, Streamed};
use crate::resolver::Resolver;
use crate::views::View;

/// A table as the query mentions it.
pub struct Mention {
    /// What DataFusion knows it by.
    pub registered: String,
    pub name: Name,
    /// For a call of the table as a function.
    arguments: Option<Vec<FunctionArg>>,
    version: Option<TableVersion>,
}

impl Mention {
    pub fn bare(name: &str) -> Self {
        Self { registered: name.to_owned(), name: Name(vec![name.to_owned()]), arguments: None, version: None }
    }

    /// Whether it is a name and no more.
    pub fn is_plain(&self) -> bool {
        self.arguments.is_none() && self.version.is_none()
    }
}

/// Replaces each table by a name of its own, and returns what stood there.
pub fn take_mentions(statement: &mut Statement, state: &SessionState) -> Result<Vec<Mention>> {
    let mut taker = Taker { state, common: HashSet::new(), mentions: Vec::new() };
    statement.visit(&mut taker).break_value().map_or(Ok(taker.mentions), Err)
}

struct Taker<'a> {
    state: &'a SessionState,
    /// The names of common table expressions, in lower case.
    common: HashSet<String>,
    mentions: Vec<Mention>,
}

impl VisitorMut for Taker<'_> {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        let common = query.with.iter().flat_map(|with| &with.cte_tables);
        self.common.extend(common.map(|table| table.alias.name.value.to_lowercase()));
        // A read sees one version of the log, so there is nothing to lock.
        query.locks.clear();
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Error> {
        let (name, arguments, version, alias) = match factor.clone() {
            TableFactor::Table { partitions, sample, .. } if !partitions.is_empty() || sample.is_some() => {
                return ControlFlow::Break(Error::invalid("PARTITION and SAMPLE are not supported; use WHERE"));
            }
            TableFactor::Table { name, args, version, alias, .. } => (name, args.map(|args| args.args), version, alias),
            TableFactor::TableFunction { expr: Expr::Function(call), alias } => {
                (call.name.clone(), Some(arguments(&call).to_vec()), None, alias)
            }
            _ => return ControlFlow::Continue(()),
        };
        let name: Vec<String> = name
            .0
            .iter()
            .map(|part| part.as_ident().map_or_else(|| part.to_string(), |name| name.value.clone()))
            .collect();
        let lower = name.join(".").to_lowercase();
        let is_builtin = arguments.is_some() && self.state.table_functions().contains_key(&lower);
        if is_builtin || (arguments.is_none() && version.is_none() && self.common.contains(&lower)) {
            return ControlFlow::Continue(());
        }
        let registered = format!("{lower}#{}", self.mentions.len() + 1);
        let own_name = Ident::with_quote('`', name.last().cloned().unwrap_or_default());
        *factor = TableFactor::Table {
            name: ObjectName::from(vec![Ident::with_quote('`', &registered)]),
            alias: alias.or(Some(TableAlias { explicit: true, name: own_name, columns: Vec::new(), at: None })),
            args: None,
            with_hints: Vec::new(),
            version: None,
            with_ordinality: false,
            partitions: Vec::new(),
            json_path: None,
            sample: None,
            index_hints: Vec::new(),
        };
        self.mentions.push(Mention { registered, name: Name(name), arguments, version });
        ControlFlow::Continue(())
    }
}

pub fn arguments(call: &Function) -> &[FunctionArg] {
    if let FunctionArguments::List(list) = &call.args { &list.args } else { &[] }
}

/// An argument's name in lower case, if it has one, and its value.
fn split(argument: &FunctionArg) -> Result<(Option<String>, &Expr)> {
    match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => Ok((None, value)),
        FunctionArg::Named { name, arg: FunctionArgExpr::Expr(value), .. } => {
            Ok((Some(name.value.to_lowercase()), value))
        }
        other => Err(Error::invalid(format!("{other} is no argument for a table"))),
    }
}

/// The parts of `CLAUSE(name => value)`, the first two in lower case.
pub fn clause(expr: &Expr) -> Result<(String, String, &Expr)> {
    if let Expr::Function(call) = expr
        && let [argument] = arguments(call)
    {
        let (name, value) = split(argument)?;
        return Ok((call.name.to_string().to_lowercase(), name.unwrap_or_else(|| "timestamp".into()), value));
    }
    Err(Error::invalid(format!("{expr} is not a clause like AT(TIMESTAMP => '2025-10-21 09:00')")))
}

impl Resolver<'_> {
    pub fn is_readable(&self, mention: &Mention) -> bool {
        let is_view = mention.name.seen::<View>(&self.session).is_ok_and(|view| view.is_some());
        is_view
            || self.stream(mention).is_ok_and(|stream| stream.is_some())
            || self.session.table(&mention.registered).is_ok()
    }

    fn stream(&self, mention: &Mention) -> Result<Option<Stream>> {
        mention.name.seen(&self.base.in_database(self.session.scope().database.as_deref()))
    }

    pub async fn resolve(&mut self, mention: &Mention) -> Result<Arc<dyn TableProvider>> {
        let (session, name) = (&self.session.clone(), mention.name.to_string());
        let given = mention.arguments.iter().flatten().map(split).collect::<Result<Vec<_>>>()?;
        if let Some((_, table)) = self.given.iter().find(|(own, _)| *own == name) {
            return Ok(Arc::clone(table));
        }
        if let [.., schema, view] = &mention.name.0[..]
            && schema.eq_ignore_ascii_case("information_schema")
        {
            let named = |(name, value): &(Option<String>, &Expr)| {
                Ok((
                    name.clone().unwrap_or_default().to_uppercase(),
                    Value::Text(self.text(value)?.unwrap_or_default()),
                ))
            };
            let batch =
                information::view(session, view, &Options(given.iter().map(named).collect::<Result<_>>()?)).await?;
            return Ok(Streamed::held(self.spellings.lowered(&batch.schema()), vec![batch]));
        }
        if mention.arguments.is_some() && name.eq_ignore_ascii_case("history") && self.names_table(&given) {
            return self.history(&given).await;
        }
        if let Some(defined) = self.defined(mention).await? {
            return Ok(defined);
        }
        let table = session.table(&name)?;
        let when = match (&mention.version, &mention.arguments) {
            (Some(TableVersion::Changes { changes, at, end }), None) => {
                return self.changes(&name, changes, at, end.as_ref()).await;
            }
            (None, Some(_)) => self.instants(&name, &given)?,
            _ => self.stated(mention).await?,
        };
        let plan = session.plan(&table, when).await?;
        self.receipt.merge(&plan.receipt);
        let mut snapshots = Snapshots::new(plan, mention.arguments.is_some(), &mut self.spellings);
        snapshots.is_plain = mention.is_plain() && matches!(self.plain, When::Now);
        Ok(Arc::new(snapshots))
    }

    /// Where a mention stands that is no call, and has no CHANGES.
    async fn stated(&self, mention: &Mention) -> Result<When> {
        let name = mention.name.to_string();
        match (&mention.version, &mention.arguments) {
            (None, None) => Ok(self.plain.clone()),
            (Some(TableVersion::ForSystemTimeAsOf(at) | TableVersion::TimestampAsOf(at)), None) => {
                self.instants(&name, &[(None, at)])
            }
            (Some(TableVersion::Function(point)), None) => Ok(self.moment(point).await?.map_or(When::Now, When::One)),
            _ => Err(Error::invalid(format!("{name}: use either the table's function or AT, BEFORE or CHANGES"))),
        }
    }

    /// The view or the stream of that name, if there is one. Under a ceiling, one that came later is unknown.
    async fn defined(&mut self, mention: &Mention) -> Result<Option<Arc<dyn TableProvider>>> {
        let (key, scope) = (mention.name.key(&self.session), self.session.scope());
        let view = mention.name.seen::<View>(&self.session)?.filter(|view| view.created <= scope.ceiling);
        let stream = self.stream(mention)?.filter(|stream| stream.created <= scope.ceiling);
        if view.is_none() && stream.is_none() {
            return Ok(None);
        }
        if let ([name], None) = (&mention.name.0[..], &scope.database)
            && let Ok(table) = self.session.table(name)
        {
            return Err(Error::invalid(format!("{name:?} may be {key} or {}; write it exactly", table.label)));
        }
        match (view, stream) {
            (_, Some(stream)) if mention.is_plain() && matches!(self.plain, When::Now) => {
                self.consume(stream).await.map(Some)
            }
            (Some(view), _)
                if mention.arguments.is_none() && !matches!(mention.version, Some(TableVersion::Changes { .. })) =>
            {
                let when = self.stated(mention).await?;
                Ok(Some(Arc::new(ViewTable::new(self.view(&view, when).await?, None))))
            }
            (Some(_), _) => Err(Error::invalid(format!("{key} is a view, which takes only AT and BEFORE"))),
            _ => Err(Error::invalid(format!("{key} is a stream, which has no past; use CHANGES on its table"))),
        }
    }

    /// Tells `history('db.table', key)` from the function of a table that is itself named history.
    fn names_table(&self, given: &[(Option<String>, &Expr)]) -> bool {
        let first = given.first().and_then(|(_, first)| timestamp_text(first));
        first.is_some_and(|text| parse_zoned(text, &self.session.scope().zone).is_err())
    }

    fn literal(&self, expr: &Expr) -> Result<Literal> {
        let value = self.formula(expr).and_then(|formula| formula.values(1));
        let value = value.map_err(|error| error.within(format_args!("{expr} must be a constant")))?;
        Ok(Literal::from_array(&value)?.pop().unwrap_or(Literal::Null))
    }

    /// A constant as text. A literal keeps its own offset, which calendar arithmetic needs.
    pub fn text(&self, expr: &Expr) -> Result<Option<String>> {
        match timestamp_text(expr).map_or_else(|| self.literal(expr), |text| Ok(Literal::Text(text.to_owned())))? {
            Literal::Text(text) => Ok(Some(text)),
            Literal::Micros(micros) => Ok(Some(Instant(micros).to_string())),
            Literal::Null if self.describing => Ok(None),
            Literal::Null | Literal::Bytes(_) => {
                Err(Error::invalid(format!("{expr} is null or binary; give an instant or a text")))
            }
        }
    }

    fn instant(&self, expr: &Expr) -> Result<Option<Instant>> {
        self.session.instant(self.text(expr)?.as_ref())
    }

    fn instants(&self, table: &str, given: &[(Option<String>, &Expr)]) -> Result<When> {
        let usage = || Error::invalid(format!("call {table} with (from) or with (from, to, interval)"));
        if given.iter().any(|(name, _)| name.is_some()) {
            return Err(usage());
        }
        let texts: Option<Vec<String>> = given.iter().map(|(_, value)| self.text(value)).collect::<Result<_>>()?;
        match texts.as_deref() {
            None | Some([]) => Ok(self.plain.clone()),
            Some([at]) => Ok(When::One(Instant::parse(at, &self.session.scope().zone)?.into())),
            Some([from, to, interval]) => self.session.series(from, to, interval).map(When::Several),
            Some(_) => Err(usage()),
        }
    }

    /// The moment of an AT, BEFORE or END clause.
    pub async fn moment(&self, expr: &Expr) -> Result<Option<ReadBound>> {
        let (word, kind, value) = clause(expr)?;
        let Some(text) = self.text(value)? else { return Ok(None) };
        let before = word == "before";
        Ok(Some(match kind.as_str() {
            "timestamp" if before => {
                Instant::just_before(parse_zoned(&text, &self.session.scope().zone)?.timestamp()).into()
            }
            "timestamp" => Instant::parse(&text, &self.session.scope().zone)?.into(),
            "offset" => {
                let seconds: f64 =
                    text.parse().map_err(|_| Error::invalid(format!("OFFSET takes seconds, not {value}")))?;
                self.now.plus((seconds * 1e6).round() as i64).plus(-i64::from(before)).into()
            }
            "stream" => {
                self.session.scope().check_no_ceiling("read a stream")?;
                Name::spelled(&text).find::<Stream>(&self.session)?.instant().into()
            }
            "transaction" | "statement" => {
                let (earlier, later) = self.session.around_transaction(&text).await?;
                if before { earlier } else { later }
            }
            _ => return Err(Error::invalid(format!("{expr}: use TIMESTAMP, OFFSET, TRANSACTION or STREAM"))),
        }))
    }

    async fn changes(
        &mut self,
        name: &str,
        changes: &Expr,
        at: &Expr,
        end: Option<&Expr>,
    ) -> Result<Arc<dyn TableProvider>> {
        let table = self.session.table(name)?;
        let mode = match clause(changes)?.2.to_string().trim_matches('\'').to_lowercase().as_str() {
            "default" | "net" => ChangeMode::Net,
            "append_only" => ChangeMode::AppendOnly,
            "all" | "events" => ChangeMode::All,
            _ => return Err(Error::invalid(format!("{changes}: INFORMATION is DEFAULT, APPEND_ONLY or 'ALL'"))),
        };
        let present = if let When::One(moment) = self.plain { moment } else { self.session.now(&table).into() };
        let from = self.moment(at).await?.unwrap_or(present);
        let to = match end {
            Some(end) => self.moment(end).await?,
            None => None,
        };
        let to = to.unwrap_or(if present.at < from.at { from } else { present });
        let query = ChangesQuery { from, to, mode, columns: None, filters: Default::default(), changed: Vec::new() };
        self.streamed(move |session| {
            let (table, query) = (Arc::clone(&table), query.clone());
            async move { session.changes(&table, query).await }
        })
        .await
    }

    /// `history('db.table', key, ... [, since => t] [, until => t])`.
    async fn history(&mut self, given: &[(Option<String>, &Expr)]) -> Result<Arc<dyn TableProvider>> {
        let table = self.session.table(&self.text(given[0].1)?.unwrap_or_default())?;
        let (mut key, mut from) = (Vec::new(), None);
        let mut to = if let When::One(moment) = self.plain { Some(moment.settled()) } else { None };
        for (name, value) in &given[1..] {
            match name.as_deref() {
                None => key.push(self.literal(value)?),
                Some("since") => from = self.instant(value)?,
                Some("until") => to = self.instant(value)?,
                Some(other) => {
                    return Err(Error::invalid(format!("history has no argument {other:?}; it has since and until")));
                }
            }
        }
        self.streamed(move |session| {
            let (table, key) = (Arc::clone(&table), GivenKey::InOrder(key.clone()));
            async move { session.history(&table, &key, from, to, None).await }
        })
        .await
    }

    /// A table that asks the engine again each time that it is scanned.
    pub async fn streamed<F>(
        &mut self,
        ask: impl Fn(Session) -> F + Send + Sync + 'static,
    ) -> Result<Arc<dyn TableProvider>>
    where
        F: Future<Output = Result<Answer>> + Send + 'static,
    {
        let session = self.session.clone();
        let first = ask(session.clone()).await?;
        self.receipt.merge(&first.receipt);
        let schema = Arc::new(self.spellings.lowered(&first.schema));
        Ok(Arc::new(Streamed::new(schema, move || ask(session.clone()).map(|answer| Ok(answer?.batches)).boxed())))
    }
}

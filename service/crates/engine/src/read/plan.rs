//! Resolves instants to windows and columns. Nothing about a read is decided after this.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use snapflight_core::column_type::ColumnType;
use snapflight_core::ddl::Fill;
use snapflight_core::instant::parse_zoned;
use snapflight_core::interval::{Interval, check_count};
use snapflight_core::name::{position_of, same_name};
use snapflight_core::position::ReadBound;
use snapflight_core::schema::VersionColumn;
use snapflight_core::{Error, ErrorKind, Instant, Result};

use super::policy::AccessPolicy;
use super::projection::is_added;
use super::{Receipt, Session};
use crate::file_slice::{FileSlice, no_key};
use crate::managed::ROW_NUMBER;
use crate::request::{OneOrMany, Request};
use crate::table::{Table, UNTOLD};

const WINDOWS_AT_ONCE: usize = 4;

#[derive(Clone, Debug)]
pub enum When {
    /// The session's `as_of`, else the latest state.
    Now,
    One(ReadBound),
    /// Those that cannot be served are left out, and listed in the receipt.
    Several(Vec<Instant>),
}

/// Moments that share a window and a set of columns.
#[derive(Clone)]
pub(crate) struct SchemaEpoch {
    pub file_slice: Arc<FileSlice>,
    pub columns: Arc<[VersionColumn]>,
    /// Indexes into the moments asked for, ascending.
    pub members: Vec<u32>,
    pub policy: Arc<AccessPolicy>,
}

impl SchemaEpoch {
    pub fn column(&self, name: &str) -> Option<&VersionColumn> {
        position_of(name, self.columns.iter().map(|column| column.name.as_str())).map(|index| &self.columns[index])
    }

    /// The names of the key's columns, as they are in this step.
    pub fn key_names(&self) -> Vec<String> {
        let name = |field_id: &usize| {
            self.columns.iter().find(|column| column.field_id == *field_id).map(|column| column.name.clone())
        };
        self.file_slice.key().iter().filter_map(name).collect()
    }
}

/// A table's columns over some instants: each name once, with the widest kind that it has.
#[derive(Clone, Debug, Default)]
pub(crate) struct OutputSchema {
    pub columns: Vec<(String, ColumnType)>,
    pub key: Vec<String>,
}

impl OutputSchema {
    pub fn of<'a>(table: &Table, epochs: impl IntoIterator<Item = &'a SchemaEpoch>) -> Result<Self> {
        let mut output_schema = Self::default();
        for epoch in epochs {
            for column in epoch.columns.iter() {
                let Some(index) = output_schema.position(&column.name) else {
                    output_schema.columns.push((column.name.clone(), column.column_type));
                    continue;
                };
                let known = &mut output_schema.columns[index].1;
                *known = known.widen(column.column_type).ok_or_else(|| {
                    let (label, name, was, is) =
                        (&table.label, &column.name, known.data_type(), column.column_type.data_type());
                    Error::invalid(format!(
                        "{label}: column {name:?} changes from {was} to {is} within the range; split the range"
                    ))
                })?;
            }
            output_schema.key = epoch.key_names();
        }
        Ok(output_schema)
    }

    /// The columns of an answer that names none. A managed table's own row number is not among them.
    pub fn shown(&self) -> impl Iterator<Item = usize> + '_ {
        (0..self.columns.len()).filter(|index| self.columns[*index].0 != ROW_NUMBER)
    }

    pub fn names(&self) -> Vec<String> {
        self.shown().map(|index| self.columns[index].0.clone()).collect()
    }

    pub fn position(&self, name: &str) -> Option<usize> {
        position_of(name, self.columns.iter().map(|(name, _)| name.as_str()))
    }

    /// The index of a column, or an error that names the nearest.
    pub fn require(&self, table: &Table, name: &str) -> Result<usize> {
        let names = self.columns.iter().map(|(name, _)| name.as_str());
        self.position(name).ok_or_else(|| {
            snapflight_core::name::unknown(ErrorKind::NotFound, "column", name, names).within(&table.label)
        })
    }

    pub fn require_key(&self, table: &Table) -> Result<()> {
        if self.key.is_empty() { Err(ErrorKind::Unsettled.error(no_key(table)).within(&table.label)) } else { Ok(()) }
    }
}

/// Snapshots of one table, resolved and ready to scan.
pub struct Plan {
    pub(crate) session: Session,
    pub(crate) table: Arc<Table>,
    pub(crate) bounds: Vec<ReadBound>,
    /// In the order of the moments. The members of each are consecutive.
    pub(crate) epochs: Vec<SchemaEpoch>,
    pub(crate) output_schema: OutputSchema,
    /// Which share of each window's parts to scan, and of how many.
    pub(crate) parts: (usize, usize),
    pub receipt: Receipt,
}

impl Plan {
    pub fn table(&self) -> &Arc<Table> {
        &self.table
    }

    pub fn label(&self) -> &str {
        &self.table.label
    }

    pub fn instants(&self) -> impl Iterator<Item = Instant> + '_ {
        self.bounds.iter().map(|bound| bound.at)
    }

    /// Adds the named columns that the table has only at other instants, up to the ceiling. They read as null, so
    /// that one request works on both sides of a schema change.
    pub(crate) async fn include(&mut self, names: impl Iterator<Item = &String>) -> Result<()> {
        let lacking: Vec<_> =
            names.filter(|name| self.output_schema.position(name).is_none() && !is_added(name)).collect();
        if lacking.is_empty() {
            return Ok(());
        }
        let ever = self.session.output_schema_ever(&self.table).await?;
        let named = |(column, _): &(String, ColumnType)| lacking.iter().any(|name| same_name(name, column));
        self.output_schema.columns.extend(ever.columns.into_iter().filter(named));
        Ok(())
    }
}

impl Session {
    /// The instants that a request asks for.
    pub async fn when(&self, request: &Request) -> Result<When> {
        let zone = &self.scope().zone;
        let given = [
            request.at.is_some(),
            request.from.is_some(),
            request.before.is_some(),
            request.before_transaction.is_some(),
        ];
        if given.into_iter().filter(|given| *given).count() > 1 {
            return Err(Error::invalid("give only one of at, from, before and before_transaction"));
        }
        match (&request.from, &request.to, &request.interval) {
            (Some(from), Some(to), Some(interval)) => return self.series(from, to, interval).map(When::Several),
            (Some(from), None, None) => return Ok(When::One(Instant::parse(from, zone)?.into())),
            (None, None, None) => {}
            _ => {
                return Err(Error::invalid(
                    "a series needs all of from, to and interval; for one instant, give only from",
                ));
            }
        }
        Ok(match (&request.at, &request.before, &request.before_transaction) {
            (Some(OneOrMany::One(at)), ..) => When::One(Instant::parse(at, zone)?.into()),
            (Some(OneOrMany::Many(listed)), ..) => {
                check_count(listed.len())?;
                When::Several(listed.iter().map(|at| Instant::parse(at, zone)).collect::<Result<_>>()?)
            }
            (_, Some(before), _) => When::One(Instant::just_before(parse_zoned(before, zone)?.timestamp()).into()),
            (.., Some(transaction)) => When::One(self.before_transaction(transaction).await?),
            _ => When::Now,
        })
    }

    /// Calendar arithmetic uses the caller's time zone if it named one, else the offset of `from`.
    pub fn series(&self, from: &str, to: &str, interval: &str) -> Result<Vec<Instant>> {
        let scope = self.scope();
        let (from, to) = (parse_zoned(from, &scope.zone)?, parse_zoned(to, &scope.zone)?);
        let from = if scope.zone_name.is_some() { from.with_time_zone(scope.zone.clone()) } else { from };
        Interval::parse(interval)?.series(&from, &to)
    }

    pub(crate) fn watermark(&self, table: &Table) -> Option<Instant> {
        table
            .watermark()
            .filter(|watermark| *watermark != Instant::MIN)
            .map(|watermark| watermark.min(self.scope().ceiling))
    }

    /// The base that serves a moment, or why none may or can.
    pub(crate) fn base(&self, table: &Table, bound: ReadBound) -> Result<usize> {
        let scope = self.scope();
        scope.check(bound.at)?;
        table.timeline.choose(bound.settled(), scope.ceiling).map_err(|refusal| {
            let mut error = refusal.kind.error(format!("{} {refusal}", table.label));
            if let Some(export) = table.log.unfinished.iter().rfind(|export| export.started <= scope.ceiling) {
                error.message += &format!(". Note that export {} does not list it as COMPLETE", export.task);
            }
            self.with_problems(error)
        })
    }

    pub async fn plan(&self, table: &Arc<Table>, when: When) -> Result<Plan> {
        let mut receipt = Receipt::of_table(self, table);
        let bounds = match when {
            When::Now => vec![self.now(table).into()],
            When::One(bound) => vec![bound],
            When::Several(instants) => {
                instants.iter().try_for_each(|instant| self.scope().check(*instant))?;
                let (served, skipped): (Vec<_>, Vec<_>) =
                    instants.into_iter().partition(|at| table.timeline.base_at(*at).is_some());
                if let Some(Err(refusal)) = skipped.first().map(|first| self.base(table, (*first).into())) {
                    if served.is_empty() {
                        return Err(refusal);
                    }
                    receipt.skip(&skipped, &refusal.message);
                }
                served.into_iter().map(ReadBound::from).collect()
            }
        };
        let groups = self.epochs(table, &bounds, Some(&mut receipt)).await?;
        receipt.enforce(self)?;
        let output_schema = match groups[..] {
            [] => self.output_schema(table, self.now(table), self.now(table)).await?,
            _ => OutputSchema::of(table, &groups)?,
        };
        let mut epochs = Vec::new();
        for group in &groups {
            let runs = group.members.chunk_by(|a, b| a + 1 == *b);
            epochs.extend(runs.map(|run| SchemaEpoch {
                file_slice: Arc::clone(&group.file_slice),
                columns: Arc::clone(&group.columns),
                members: run.to_vec(),
                policy: Arc::clone(&group.policy),
            }));
        }
        epochs.sort_by_key(|epoch| epoch.members[0]);
        Ok(Plan {
            session: self.clone(),
            table: Arc::clone(table),
            bounds,
            epochs,
            output_schema,
            parts: (0, 1),
            receipt,
        })
    }

    /// Groups moments by window and columns, in the order of time. With a receipt, each window's events are
    /// replayed now, so that all doubts are known before the first row is sent.
    pub(crate) async fn epochs(
        &self,
        table: &Arc<Table>,
        bounds: &[ReadBound],
        mut receipt: Option<&mut Receipt>,
    ) -> Result<Vec<SchemaEpoch>> {
        let mut by_base: BTreeMap<usize, Vec<u32>> = BTreeMap::new();
        for (bound, index) in bounds.iter().zip(0..) {
            by_base.entry(self.base(table, *bound)?).or_default().push(index);
        }
        let judged = receipt.is_some();
        if let Some(audit) = self.scope().audit.as_ref().filter(|_| judged) {
            audit.note(&table.label, bounds.iter().map(|bound| bound.at));
        }
        let resolve = |(base, members)| self.epochs_in(table, base, bounds, members, judged);
        let resolved: Vec<_> =
            stream::iter(by_base).map(resolve).buffered(WINDOWS_AT_ONCE).boxed().try_collect().await?;
        let mut all = Vec::new();
        for (epochs, doubts) in resolved {
            if let Some(receipt) = receipt.as_deref_mut() {
                receipt.exports.extend(
                    epochs
                        .iter()
                        .filter_map(|epoch| Some(epoch.file_slice.manifest.export.as_ref()?.export.task.clone())),
                );
                doubts.iter().for_each(|doubt| receipt.doubt(table, doubt));
            }
            all.extend(epochs);
        }
        Ok(all)
    }

    async fn epochs_in(
        &self,
        table: &Arc<Table>,
        base: usize,
        bounds: &[ReadBound],
        members: Vec<u32>,
        judged: bool,
    ) -> Result<(Vec<SchemaEpoch>, Vec<String>)> {
        let within =
            |error: Error| if error.message.starts_with(&table.label) { error } else { error.within(&table.label) };
        let file_slice = FileSlice::open(self.context(), table, base).await.map_err(within)?;
        let schema = file_slice.schema();
        let levels = match judged || schema.versions.len() > 1 {
            true => Some(file_slice.levels(self.context()).await.map_err(within)?),
            false => None,
        };
        let instants = || members.iter().map(|member| bounds[*member as usize].at);
        let (earliest, latest) = (instants().min().unwrap_or(Instant::MAX), instants().max().unwrap_or(Instant::MIN));

        let appearances: Vec<Instant> = schema.fields.iter().filter_map(|field_id| field_id.appears).collect();
        let mut by_columns: BTreeMap<(usize, Option<Instant>), Vec<u32>> = BTreeMap::new();
        for member in members {
            let bound = bounds[member as usize];
            let version = levels.as_ref().map_or(0, |levels| levels.version_at(&file_slice, bound));
            let last_appeared = appearances.iter().copied().filter(|appears| *appears <= bound.settled()).max();
            by_columns.entry((version, last_appeared)).or_default().push(member);
        }
        let mut epochs = Vec::new();
        for ((version, appeared), members) in by_columns {
            let columns = schema.columns_at(version, appeared.unwrap_or(Instant::MIN)).cloned().collect();
            epochs.push(self.epoch(table, &file_slice, columns, members).await?);
        }

        let mut doubts = Vec::new();
        if let Some(levels) = levels.filter(|_| judged) {
            epochs.iter().try_for_each(|epoch| epoch.policy.check_scope(table))?;
            let at = |instant| table.doubts(base, instant, self.scope());
            let told =
                |doubt: &String| if self.scope().access.is_restricted() { UNTOLD.to_owned() } else { doubt.clone() };
            self.note_need(table, latest);
            doubts.extend(at(latest).into_iter().chain(if earliest < latest { at(earliest) } else { Vec::new() }));
            doubts.extend(file_slice.key().is_empty().then(|| no_key(table)));
            doubts.extend(levels.doubt().filter(|(since, _)| *since <= latest).map(|(_, doubt)| told(doubt)));
            for column in epochs.iter().flat_map(|epoch| epoch.columns.iter()) {
                let field_id = &schema.fields[column.field_id];
                if field_id.fill == Fill::Unknown && field_id.exported.is_none() {
                    doubts.push(format!(
                        "nothing says what column {:?} holds in rows older than it, so they have null",
                        column.name
                    ));
                }
            }
        }
        Ok((epochs, doubts))
    }

    /// The columns that the table has at any time in a range. It opens only the windows where they may change.
    pub(crate) async fn output_schema(&self, table: &Arc<Table>, from: Instant, to: Instant) -> Result<OutputSchema> {
        let (timeline, mut instants) = (&table.timeline, vec![from, to]);
        let layout = |index: usize| table.export_of(&timeline.bases()[index]).map(|export| Arc::as_ptr(&export.layout));
        for index in (0..timeline.bases().len()).filter(|index| *index == 0 || layout(*index) != layout(index - 1)) {
            instants.extend([timeline.bases()[index].usable_from.plus(-1), timeline.bases()[index].usable_from]);
        }
        for (_, ddl) in table.ddl.iter().filter(|(_, ddl)| ddl.definition().is_some()) {
            let window_ends = timeline.base_at(ddl.time).map(|base| timeline.last_instant(base).min(to));
            instants.extend([ddl.time.plus(-1), ddl.time].into_iter().chain(window_ends));
        }
        instants.extend(timeline.ranges(to).last().map(|(_, end)| *end));
        instants.retain(|instant| (from..=to).contains(instant) && timeline.base_at(*instant).is_some());
        if instants.is_empty() {
            self.base(table, to.into())?;
        }
        let bounds: Vec<ReadBound> = instants.into_iter().map(ReadBound::from).collect();
        OutputSchema::of(table, &self.epochs(table, &bounds, None).await?)
    }

    /// All the columns that the table has had, up to the ceiling.
    pub(crate) async fn output_schema_ever(&self, table: &Arc<Table>) -> Result<OutputSchema> {
        self.output_schema(table, Instant::MIN, table.latest().min(self.scope().ceiling)).await
    }

    /// A moment in each window that a range touches, and on each side of every break. All of them must be served.
    pub(crate) fn landmarks(&self, table: &Table, from: Instant, to: Instant) -> Vec<ReadBound> {
        let starts = table.timeline.bases().iter().flat_map(|base| [base.usable_from.plus(-1), base.usable_from]);
        let mut instants: Vec<Instant> =
            starts.filter(|instant| from < *instant && *instant < to).chain([from, to]).collect();
        instants.sort_unstable();
        instants.into_iter().map(ReadBound::from).collect()
    }
}

//! Works out a table's columns over one window, from its schema changes, its export and its events.
//!
//! A *slot* is one column's storage for the whole window: it keeps its values through renames, and has the widest
//! kind that the column takes. A *version* maps the names of some stretch of the log to slots.

use crate::Instant;
use crate::ddl::{Action, Column, Ddl, Definition, Fill};
use crate::kind::{Kind, WIDEST_DECIMAL};
use crate::name::{position_of, same_name};
use crate::position::Position;
use crate::wire::{Hint, Seen};

/// A field of the events' row images.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Observed {
    pub name: String,
    pub hint: Option<Hint>,
    pub seen: Seen,
    /// The times of the first and the last event that had it.
    pub first: Instant,
    pub last: Instant,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Slot {
    /// The column's last name in the window.
    pub name: String,
    pub kind: Kind,
    /// Which of the export's columns holds it.
    pub exported: Option<usize>,
    /// The value in rows written before the column existed.
    pub fill: Fill,
    /// For a column that only events reveal: when it first appears.
    pub appears: Option<Instant>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Named {
    pub name: String,
    pub slot: usize,
    pub kind: Kind,
    pub digits: Option<u8>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Version {
    /// The schema change that began it, with its source time. The first version has none.
    pub begins: Option<(Position, Instant)>,
    pub columns: Vec<Named>,
}

impl Version {
    pub fn find(&self, name: &str) -> Option<&Named> {
        position_of(name, self.columns.iter().map(|column| column.name.as_str())).map(|index| &self.columns[index])
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct WindowSchema {
    pub slots: Vec<Slot>,
    pub versions: Vec<Version>,
}

/// Everything that says what a window's columns are.
pub struct Evidence<'a> {
    /// The table's schema changes in log order, through the end of the window.
    pub changes: &'a [(Position, &'a Ddl)],
    /// How many of `changes` precede every event of the window.
    pub settled: usize,
    /// The first definition after the window, which can still sharpen an export's bare types.
    pub later: Option<&'a Definition>,
    /// The export's columns, with the earliest and the latest instant that it may show.
    pub export: Option<(&'a [Column], Instant, Instant)>,
    pub observed: &'a [Observed],
}

type Defined<'a> = (Position, &'a Ddl, &'a Definition);

impl WindowSchema {
    pub fn resolve(evidence: &Evidence<'_>) -> Self {
        let defined =
            |changes: &[(Position, &'_ Ddl)]| changes.iter().filter(|(_, ddl)| ddl.definition().is_some()).count();
        let all = evidence.changes.iter().filter_map(|(position, ddl)| Some((*position, *ddl, ddl.definition()?)));
        let in_force = defined(&evidence.changes[..evidence.settled]).saturating_sub(1);
        let mut changes: Vec<Defined<'_>> = all.skip(in_force).collect();
        let mut schema = Self::default();
        let mut anchor = None;
        if let Some((exported, earliest, latest)) = evidence.export {
            anchor = version_exported(&changes, exported, earliest, latest);
            if anchor.is_none() {
                let before = changes.iter().take_while(|(_, ddl, _)| ddl.time <= latest).count();
                let nearest = changes.get(before.saturating_sub(1)).map(|change| change.2).or(evidence.later);
                let columns = exported.iter().map(|column| sharpened(column, nearest, evidence.observed)).collect();
                schema.add_version(None, &Definition { columns, key: vec![], renamed: vec![], dropped: vec![] }, false);
                changes.drain(..before);
            }
        }
        for (position, ddl, definition) in changes {
            let begins = (!schema.versions.is_empty()).then_some((position, ddl.time));
            schema.add_version(begins, definition, matches!(ddl.action, Action::Found(_)));
        }
        if schema.versions.is_empty() {
            schema.versions.push(Version { begins: None, columns: Vec::new() });
        }
        if let Some((exported, ..)) = evidence.export {
            for column in &schema.versions[anchor.unwrap_or(0)].columns {
                schema.slots[column.slot].exported =
                    position_of(&column.name, exported.iter().map(|c| c.name.as_str()));
            }
        }
        schema.add_observed(evidence.observed, evidence.export.map(|(.., latest)| latest));
        schema
    }

    /// `found` says that the definition was only come across, so that nobody saw its new columns being added.
    fn add_version(&mut self, begins: Option<(Position, Instant)>, definition: &Definition, found: bool) {
        let mut columns = Vec::new();
        for column in &definition.columns {
            let earlier = self.versions.last().and_then(|previous| previous.find(name_before(definition, column)?));
            let kept =
                earlier.and_then(|earlier| Some((earlier.slot, self.slots[earlier.slot].kind.widen(column.kind)?)));
            let slot = match kept {
                Some((slot, kind)) => {
                    (self.slots[slot].kind, self.slots[slot].name) = (kind, column.name.clone());
                    slot
                }
                None => {
                    let fill = match () {
                        () if self.versions.is_empty() => Fill::Null,
                        () if earlier.is_some() || found => Fill::Unknown,
                        () => column.fill.clone(),
                    };
                    self.slots.push(Slot {
                        name: column.name.clone(),
                        kind: column.kind,
                        exported: None,
                        fill,
                        appears: None,
                    });
                    self.slots.len() - 1
                }
            };
            columns.push(Named { name: column.name.clone(), slot, kind: column.kind, digits: column.digits });
        }
        self.versions.push(Version { begins, columns });
    }

    /// Adds the fields that no definition names.
    fn add_observed(&mut self, observed: &[Observed], exported_by: Option<Instant>) {
        let first_event = observed.iter().map(|field| field.first).min();
        for field in observed {
            let gone_by_export = exported_by.is_some_and(|latest| field.last < latest);
            if gone_by_export || self.versions.iter().any(|version| version.find(&field.name).is_some()) {
                continue;
            }
            let kind = field.hint.map_or_else(|| inferred(field.seen), |hint| hint.kind);
            let original = exported_by.is_none() && Some(field.first) == first_event;
            let fill = if exported_by.is_some() { Fill::Unknown } else { Fill::Null };
            let appears = (!original).then_some(field.first);
            self.slots.push(Slot { name: field.name.clone(), kind, exported: None, fill, appears });
            let named = Named { name: field.name.clone(), slot: self.slots.len() - 1, kind, digits: None };
            self.versions.iter_mut().for_each(|version| version.columns.push(named.clone()));
        }
    }

    /// The version under which an event at `position` was written.
    pub fn version_at(&self, position: Position) -> usize {
        self.versions[1..].partition_point(|version| version.begins.is_some_and(|(begins, _)| begins <= position))
    }

    /// The columns that exist at `instant`, under the version then in force.
    pub fn columns_at(&self, version: usize, instant: Instant) -> impl Iterator<Item = &Named> {
        let exists = move |column: &&Named| self.slots[column.slot].appears.is_none_or(|appears| appears <= instant);
        self.versions[version].columns.iter().filter(exists)
    }
}

/// The latest version that the export can show, judged by its column names.
fn version_exported(changes: &[Defined<'_>], exported: &[Column], earliest: Instant, latest: Instant) -> Option<usize> {
    let oldest = changes.iter().take_while(|(_, ddl, _)| ddl.time < earliest).count().saturating_sub(1);
    let newest = changes.iter().take_while(|(_, ddl, _)| ddl.time <= latest).count();
    (oldest..newest).rev().find(|index| {
        let columns = &changes[*index].2.columns;
        let is_exported = |column: &Column| exported.iter().any(|other| same_name(&other.name, &column.name));
        exported.is_empty() || (columns.len() == exported.len() && columns.iter().all(is_exported))
    })
}

/// The name that a column had before the change, or `None` if the change made it anew.
fn name_before<'a>(definition: &'a Definition, column: &'a Column) -> Option<&'a str> {
    if let Some((old, _)) = definition.renamed.iter().find(|(_, new)| same_name(new, &column.name)) {
        return Some(old);
    }
    let mut vacated = definition.dropped.iter().chain(definition.renamed.iter().map(|(old, _)| old));
    (!vacated.any(|name| same_name(name, &column.name))).then_some(&column.name)
}

/// An export gives bare types. A definition or a Connect schema that agrees with it gives the rest.
fn sharpened(column: &Column, definition: Option<&Definition>, observed: &[Observed]) -> Column {
    let open_decimal = matches!(column.kind, Kind::Decimal(..)) && column.digits.is_none();
    let agrees = |kind: Kind| match (column.kind, kind) {
        (Kind::Decimal(_, scale), Kind::Decimal(_, other)) => open_decimal || scale == other,
        (Kind::Int32, Kind::Int64) => true,
        (exported, kind) => exported == kind,
    };
    let mut defined = definition.iter().flat_map(|definition| &definition.columns);
    if let Some(defined) = defined.find(|other| same_name(&other.name, &column.name) && agrees(other.kind)) {
        let kind = if open_decimal { defined.kind } else { defined.kind.widen(column.kind).unwrap_or(defined.kind) };
        return Column { kind, digits: defined.digits, ..column.clone() };
    }
    let hint = observed.iter().find(|field| same_name(&field.name, &column.name)).and_then(|field| field.hint);
    match (column.kind, hint.map(|hint| hint.kind)) {
        (_, Some(kind @ Kind::Decimal(_, scale))) if open_decimal => {
            Column { kind, digits: Some(scale), ..column.clone() }
        }
        (Kind::Decimal(..), Some(kind @ Kind::Decimal(..))) | (Kind::Int32, Some(kind @ Kind::Int64)) => {
            Column { kind: column.kind.widen(kind).unwrap_or(column.kind), ..column.clone() }
        }
        _ => column.clone(),
    }
}

/// The kind that holds a field's values as they are, when nothing says what they mean.
fn inferred(seen: Seen) -> Kind {
    match () {
        () if seen.has(Seen::STRING) => Kind::Text,
        () if seen.has(Seen::OBJECT) => Kind::Json,
        () if seen.has(Seen::LONG_NUMBER) => WIDEST_DECIMAL,
        () if seen.has(Seen::FRACTION) => Kind::Double,
        () if seen.has(Seen::INTEGER) => Kind::Int64,
        () => Kind::Text,
    }
}

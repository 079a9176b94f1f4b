//! Takes settings out of a TOML table one at a time, so that those left at the end are known to be misspelled.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result};
use jiff::tz::TimeZone;
use serde::de::DeserializeOwned;
use snapflight_core::name::unknown;
use snapflight_core::{ErrorKind, Instant};
use snapflight_engine::request::OneOrMany;
use toml::{Table, Value};

use super::units;

pub struct Keys {
    table: Table,
    /// The keys that have been asked for, from which an error suggests the nearest.
    known: Vec<&'static str>,
}

impl Keys {
    pub fn new(table: Table) -> Self {
        Self { table, known: Vec::new() }
    }

    /// How many keys have not been taken.
    pub fn remaining(&self) -> usize {
        self.table.len()
    }

    fn take_value(&mut self, key: &'static str) -> Option<Value> {
        self.known.push(key);
        self.table.remove(key).map(with_dates_as_text)
    }

    pub fn take<T: DeserializeOwned>(&mut self, key: &'static str) -> Result<Option<T>> {
        self.take_value(key).map(Value::try_into).transpose().context(key)
    }

    /// Takes a boolean that is false unless it is set.
    pub fn switch(&mut self, key: &'static str) -> Result<bool> {
        Ok(self.take(key)?.unwrap_or(false))
    }

    /// Takes one text or a list of them.
    pub fn texts(&mut self, key: &'static str) -> Result<Vec<String>> {
        Ok(self.take::<OneOrMany>(key)?.map(OneOrMany::into_vec).unwrap_or_default())
    }

    /// Takes a value of any type, and parses its text.
    pub fn parsed<T>(&mut self, key: &'static str, parse: impl Fn(&str) -> Result<T>) -> Result<Option<T>> {
        self.take_value(key).map(|value| parse(&text_of(value))).transpose().context(key)
    }

    pub fn duration(&mut self, key: &'static str) -> Result<Option<Duration>> {
        self.parsed(key, units::duration)
    }

    pub fn size(&mut self, key: &'static str) -> Result<Option<u64>> {
        self.parsed(key, units::size)
    }

    pub fn instant(&mut self, key: &'static str, zone: &TimeZone) -> Result<Option<Instant>> {
        self.parsed(key, |text| Ok(Instant::parse(text, zone)?))
    }

    /// Takes a table whose names may hold dots. `shop.invoices = 1` is a nested table to TOML, and one name here.
    pub fn map<T: DeserializeOwned>(&mut self, key: &'static str) -> Result<BTreeMap<String, T>> {
        let mut map = BTreeMap::new();
        for (name, value) in flatten(self.take(key)?.unwrap_or_default()) {
            let value = value.try_into().with_context(|| format!("{key}: {name}"))?;
            map.insert(name, value);
        }
        Ok(map)
    }

    /// Fails if a key is left.
    pub fn finish(self) -> Result<()> {
        match self.table.keys().next() {
            Some(key) => Err(unknown(ErrorKind::Invalid, "setting", key, self.known).into()),
            None => Ok(()),
        }
    }
}

/// A string's own text, or any other value as TOML spells it.
pub fn text_of(value: Value) -> String {
    match value {
        Value::String(text) => text,
        other => other.to_string(),
    }
}

/// The leaves of nested tables, each under its path with dots.
fn flatten(table: Table) -> BTreeMap<String, Value> {
    let mut leaves = BTreeMap::new();
    for (name, value) in table {
        if let Value::Table(inner) = value {
            leaves.extend(flatten(inner).into_iter().map(|(path, leaf)| (format!("{name}.{path}"), leaf)));
        } else {
            leaves.insert(name, value);
        }
    }
    leaves
}

fn with_dates_as_text(value: Value) -> Value {
    match value {
        Value::Datetime(time) => time.to_string().into(),
        Value::Array(items) => Value::Array(items.into_iter().map(with_dates_as_text).collect()),
        Value::Table(table) => {
            Value::Table(table.into_iter().map(|(key, value)| (key, with_dates_as_text(value))).collect())
        }
        other => other,
    }
}

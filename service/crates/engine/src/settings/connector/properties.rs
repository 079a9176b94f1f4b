//! Reads a connector's settings as names and values, from a properties file or from JSON.

use std::collections::BTreeMap;

use serde_json::Value;
use snapflight_core::{Error, Result};

/// Debezium Server's prefixes, each with what Kafka Connect has in its place. The first that fits applies.
const SERVER_PREFIXES: [(&str, &str); 4] = [
    ("debezium.source.", ""),
    ("debezium.transforms", "transforms"),
    ("debezium.format.value", "value.converter"),
    ("debezium.format.", "value.converter."),
];

/// Settings under the names that Kafka Connect gives them. They hold secrets, and so cannot be printed.
pub struct Properties(BTreeMap<String, String>);

impl Properties {
    /// No error quotes the text.
    pub fn parse(text: &str) -> Result<Self> {
        let text = text.trim_start_matches('\u{feff}').trim_start();
        let entries = if text.starts_with(['{', '[']) { json_entries(text)? } else { properties_entries(text) };
        let renamed = entries.into_iter().map(|(name, value)| (connect_name(name), value.trim().to_owned()));
        Ok(Self(renamed.filter(|(_, value)| !value.is_empty()).collect()))
    }

    /// The value of a setting that is not empty. It is an error if a config provider has yet to fill it in.
    pub fn get(&self, name: &str) -> Result<Option<&str>> {
        let Some(value) = self.0.get(name) else { return Ok(None) };
        if value.contains("${") {
            let name = without_salt(name);
            return Err(Error::invalid(format!("{name} holds a placeholder; give a copy that has its value")));
        }
        Ok(Some(value))
    }

    /// The value in lower case, for a setting that takes one of a few words.
    pub fn word(&self, name: &str) -> Result<Option<String>> {
        Ok(self.get(name)?.map(str::to_lowercase))
    }

    pub fn switch(&self, name: &str) -> Result<Option<bool>> {
        match self.word(name)?.as_deref() {
            None => Ok(None),
            Some("true") => Ok(Some(true)),
            Some("false") => Ok(Some(false)),
            Some(_) => Err(Error::invalid(format!("{name} is true or false"))),
        }
    }

    /// The items of a setting that is a list with commas.
    pub fn list(&self, name: &str) -> Result<Vec<&str>> {
        Ok(self.get(name)?.unwrap_or("").split(',').map(str::trim).filter(|item| !item.is_empty()).collect())
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }
}

/// A setting's name as it may be shown. That of `column.mask.hash` goes on with the salt.
pub fn without_salt(name: &str) -> &str {
    const HASH: &str = "column.mask.hash";
    if name.starts_with(HASH) { HASH } else { name }
}

fn connect_name(name: String) -> String {
    let renamed = SERVER_PREFIXES.iter().find_map(|(old, new)| Some(format!("{new}{}", name.strip_prefix(old)?)));
    renamed.unwrap_or(name)
}

/// Reads an object of settings, which may stand under `config`, as Kafka Connect's REST API has it.
fn json_entries(text: &str) -> Result<BTreeMap<String, String>> {
    let document: Value =
        serde_json::from_str(text).map_err(|error| Error::invalid(format!("it is not valid JSON: {error}")))?;
    let Value::Object(settings) = document.get("config").unwrap_or(&document) else {
        return Err(Error::invalid("it is not a JSON object of settings"));
    };
    Ok(settings.iter().map(|(name, value)| (name.clone(), json_text(value))).collect())
}

fn json_text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(json_text).collect::<Vec<_>>().join(","),
        other => other.to_string(),
    }
}

/// Reads the format of Java's `Properties`. Of two lines with one name, the last wins.
fn properties_entries(text: &str) -> BTreeMap<String, String> {
    let mut entries = BTreeMap::new();
    let mut lines = text.lines().map(str::trim_start);
    while let Some(first) = lines.next() {
        if first.is_empty() || first.starts_with(['#', '!']) {
            continue;
        }
        let mut line = first.to_owned();
        while ends_in_escape(&line) {
            line.pop();
            line.push_str(lines.next().unwrap_or(""));
        }
        let (name, rest) = line.split_at(name_length(&line));
        let rest = rest.trim_start();
        entries.insert(unescaped(name), unescaped(rest.strip_prefix(['=', ':']).unwrap_or(rest)));
    }
    entries
}

/// Whether the text ends in a backslash that no other escapes.
pub fn ends_in_escape(text: &str) -> bool {
    text.bytes().rev().take_while(|byte| *byte == b'\\').count() % 2 == 1
}

/// A name ends at the first `=`, `:` or space that is not escaped.
fn name_length(line: &str) -> usize {
    let mut separators = line.match_indices(['=', ':', ' ', '\t']).map(|(index, _)| index);
    separators.find(|index| !ends_in_escape(&line[..*index])).unwrap_or(line.len())
}

fn unescaped(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    let mut characters = text.chars();
    while let Some(character) = characters.next() {
        if character != '\\' {
            out.push(character);
            continue;
        }
        out.extend(match characters.next() {
            Some('t') => Some('\t'),
            Some('n') => Some('\n'),
            Some('r') => Some('\r'),
            Some('f') => Some('\u{c}'),
            Some('u') => {
                let digits: String = characters.by_ref().take(4).collect();
                u32::from_str_radix(&digits, 16).ok().and_then(char::from_u32)
            }
            other => other,
        });
    }
    out
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_format_gives_the_same_setting() {
        for text in [
            "# a comment \\\ntable.include.list = shop\\\\.a,\\\n    shop.\\u0062\r\n",
            "\u{feff}table.include.list:shop\\\\.a,shop.b",
            "debezium.source.table.include.list=shop\\\\.a,shop.b",
            r#"{"table.include.list": ["shop\\.a", "shop.b"]}"#,
            r#"{"name": "shop", "config": {"table.include.list": "shop\\.a,shop.b", "tasks.max": 1}}"#,
        ] {
            let properties = Properties::parse(text).unwrap();
            assert_eq!(properties.get("table.include.list").unwrap(), Some(r"shop\.a,shop.b"), "{text}");
        }
    }

    #[test]
    fn an_error_quotes_no_secret() {
        let broken = Properties::parse(r#"{"database.password": "hunter2" "#).err().unwrap();
        assert!(!broken.message.contains("hunter2"));
        let name = "column.mask.hash.SHA-256.with.salt.hunter2";
        let unfilled = Properties::parse(&format!("{name}=${{env:COLUMNS}}")).unwrap().get(name).unwrap_err();
        assert!(unfilled.message.starts_with("column.mask.hash holds a placeholder"));
    }
}

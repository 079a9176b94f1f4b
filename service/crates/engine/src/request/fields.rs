//! Reads and writes the fields of a request's JSON object.

use std::borrow::Cow;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use snapflight_core::{Error, Result, json};

const EXAMPLE: &str = r#"a request is a JSON object, such as {"table": "shop.invoices", "at": "2025-10-21 09:00"}"#;

/// One kind of request, with its JSON form.
pub(super) trait RequestKind: Sized {
    /// The field whose presence says that a request is of this kind.
    const NAME: &str;
    /// The other fields that this kind takes, besides those that every kind takes.
    const FIELDS: &[&str];

    fn read(fields: &Fields<'_>) -> Result<Self>;
    fn write(&self, out: &mut FieldWriter) -> Result<()>;
}

struct Field<'a> {
    name: Cow<'a, str>,
    /// The value as JSON text.
    value: &'a str,
}

/// The fields of a JSON object. A field that is null counts as not given, and of two with one name the last counts.
pub(super) struct Fields<'a>(Vec<Field<'a>>);

impl<'a> Fields<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        let object: &RawValue =
            serde_json::from_slice(bytes).map_err(|error| Error::invalid(format!("{EXAMPLE} ({error})")))?;
        if !object.get().starts_with('{') {
            return Err(Error::invalid(EXAMPLE));
        }
        let fields = json::members(object.get())
            .map(|(name, value)| Field { name: json::unquote(name).unwrap_or_default(), value });
        Ok(Self(fields.collect()))
    }

    /// The name of every field, null or not.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|field| &*field.name)
    }

    pub fn is_given(&self, name: &str) -> bool {
        self.text_of(name).is_some()
    }

    fn text_of(&self, name: &str) -> Option<&'a str> {
        let last = self.0.iter().rfind(|field| field.name == name)?;
        (last.value != "null").then_some(last.value)
    }

    pub fn get<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let Some(text) = self.text_of(name) else { return Ok(None) };
        serde_json::from_str(text).map(Some).map_err(|error| wrong_type(name, &error))
    }

    pub fn get_or_default<T: DeserializeOwned + Default>(&self, name: &str) -> Result<T> {
        Ok(self.get(name)?.unwrap_or_default())
    }
}

/// serde_json's line and column are left out, as they count from the start of the value and not of the request.
fn wrong_type(name: &str, error: &serde_json::Error) -> Error {
    let message = error.to_string();
    let problem = message.split(" at line ").next().unwrap_or_default();
    Error::invalid(format!("field {name:?}: {problem}"))
}

/// Builds a JSON object.
#[derive(Default)]
pub(super) struct FieldWriter {
    members: Vec<String>,
}

impl FieldWriter {
    pub fn put(&mut self, name: &'static str, value: &impl Serialize) -> Result<()> {
        let value = serde_json::to_string(value).map_err(Error::internal)?;
        self.members.push(format!("\"{name}\":{value}"));
        Ok(())
    }

    pub fn put_if_given<T: Serialize>(&mut self, name: &'static str, value: &Option<T>) -> Result<()> {
        match value {
            Some(value) => self.put(name, value),
            None => Ok(()),
        }
    }

    pub fn put_if_true(&mut self, name: &'static str, flag: bool) -> Result<()> {
        if flag { self.put(name, &true) } else { Ok(()) }
    }

    pub fn finish(self) -> String {
        format!("{{{}}}", self.members.join(","))
    }
}

//! A JSON document as a tree. Between functions it travels as text in MySQL's spelling.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::de::IgnoredAny;
use snapflight_core::{Error, Result, json};

use crate::functions::values::calendar::MAX_DIGITS;
use crate::functions::values::value::Value;

/// The deepest nesting that MySQL allows.
const MAX_DEPTH: usize = 100;
/// A tree takes some 32 times the memory of its shortest text, so the number of values is bounded too.
const MAX_VALUES: usize = 2 << 20;

#[derive(Clone, Debug)]
pub enum Json {
    Null,
    Boolean(bool),
    /// A number as MySQL prints it, which tells an integer, a double and most decimals apart.
    Number(String),
    String(String),
    Array(Vec<Json>),
    Object(Members),
}

/// The members of an object in MySQL's order: by the length of their names, and then by their names' bytes.
#[derive(Clone, Debug, Default)]
pub struct Members(Vec<Member>);

#[derive(Clone, Debug)]
pub struct Member {
    pub name: String,
    pub value: Json,
}

impl Members {
    /// Of the members with one name, the last is kept.
    pub fn new(mut members: Vec<Member>) -> Self {
        members.reverse();
        members.sort_by(|left, right| (left.name.len(), &left.name).cmp(&(right.name.len(), &right.name)));
        members.dedup_by(|later, earlier| later.name == earlier.name);
        Self(members)
    }

    pub fn as_slice(&self) -> &[Member] {
        &self.0
    }

    pub fn into_vec(self) -> Vec<Member> {
        self.0
    }

    fn position(&self, name: &str) -> Result<usize, usize> {
        self.0.binary_search_by(|member| (member.name.len(), member.name.as_str()).cmp(&(name.len(), name)))
    }

    pub fn get(&self, name: &str) -> Option<&Json> {
        self.position(name).ok().map(|index| &self.0[index].value)
    }

    pub fn get_mut(&mut self, name: &str) -> Option<&mut Json> {
        self.position(name).ok().map(|index| &mut self.0[index].value)
    }

    pub fn set(&mut self, name: String, value: Json) {
        match self.position(&name) {
            Ok(index) => self.0[index].value = value,
            Err(index) => self.0.insert(index, Member { name, value }),
        }
    }

    pub fn remove(&mut self, name: &str) -> Option<Json> {
        self.position(name).ok().map(|index| self.0.remove(index).value)
    }
}

impl Json {
    /// Reads a text that a user wrote.
    pub fn parse(text: &str) -> Result<Self> {
        Self::parse_printed(&json::mysql_spelling(text))
    }

    /// Reads a text in MySQL's spelling.
    pub fn parse_printed(text: &str) -> Result<Self> {
        serde_json::from_str::<IgnoredAny>(text)
            .map_err(|error| Error::invalid(format!("the text is not valid JSON: {error}")))?;
        Self::of_token(text.trim(), 0, &mut 0)
    }

    /// `values` counts those of the whole document.
    fn of_token(token: &str, depth: usize, values: &mut usize) -> Result<Self> {
        *values += 1;
        if *values > MAX_VALUES {
            return Err(snapflight_core::ErrorKind::TooLarge
                .error(format!("a JSON function takes documents of up to {MAX_VALUES} values")));
        }
        let unquote = |token| {
            json::unquote(token).map(String::from).ok_or_else(|| Error::invalid("a JSON string has a broken escape"))
        };
        Ok(match token.as_bytes().first() {
            Some(b'{' | b'[') if depth >= MAX_DEPTH => return Err(too_deep()),
            Some(b'{') => {
                let mut members = Vec::new();
                for (name, value) in json::members(token) {
                    members.push(Member { name: unquote(name)?, value: Self::of_token(value, depth + 1, values)? });
                }
                Self::Object(Members::new(members))
            }
            Some(b'[') => {
                let elements = json::elements(token).map(|element| Self::of_token(element, depth + 1, values));
                Self::Array(elements.collect::<Result<_>>()?)
            }
            Some(b'"') => Self::String(unquote(token)?),
            Some(b'n') => Self::Null,
            Some(b't') => Self::Boolean(true),
            Some(b'f') => Self::Boolean(false),
            _ if token == "-0" => Self::Number("0".to_owned()),
            _ => Self::Number(token.to_owned()),
        })
    }

    /// A value of SQL within a document. A text becomes a string, and is not parsed.
    pub fn of_value(value: &Value<'_>) -> Result<Self> {
        let opaque = |type_number: u8| format!("base64:type{type_number}:{}", BASE64_STANDARD.encode(value.to_bytes()));
        Ok(match value {
            Value::Null => Self::Null,
            Value::Json(document) => Self::parse_printed(document)?,
            Value::Boolean(truth) => Self::Boolean(*truth),
            Value::Integer(_) | Value::Decimal(_) => Self::Number(value.to_text().into()),
            Value::Float(_) | Value::Double(_) => Self::parse(&format!("{:e}", value.to_double()))?,
            Value::Text(_) | Value::Labels { .. } | Value::Date(_) => Self::String(value.to_text().into()),
            Value::DateTime { time, .. } => {
                Self::String(Value::DateTime { time: *time, digits: MAX_DIGITS }.to_text().into())
            }
            Value::Time { micros, .. } => {
                Self::String(Value::Time { micros: *micros, digits: MAX_DIGITS }.to_text().into())
            }
            Value::Bytes(_) => Self::String(opaque(15)),
            Value::Bits(_) => Self::String(opaque(16)),
        })
    }

    /// The elements of an array, or the values of an object's members.
    pub fn children(&self) -> impl Iterator<Item = &Self> {
        let elements = if let Self::Array(elements) = self { elements.as_slice() } else { &[] };
        let members = if let Self::Object(members) = self { members.as_slice() } else { &[] };
        elements.iter().chain(members.iter().map(|member| &member.value))
    }

    /// The elements of an array. Any other value counts as an array that holds it alone.
    pub fn as_elements(&self) -> &[Self] {
        if let Self::Array(elements) = self { elements } else { std::slice::from_ref(self) }
    }

    pub fn into_elements(self) -> Vec<Self> {
        if let Self::Array(elements) = self { elements } else { vec![self] }
    }

    pub fn depth(&self) -> usize {
        1 + self.children().map(Self::depth).max().unwrap_or(0)
    }

    pub fn check_depth(&self) -> Result<()> {
        if self.depth() > MAX_DEPTH + 1 { Err(too_deep()) } else { Ok(()) }
    }

    pub fn to_value(&self) -> Value<'static> {
        Value::Json(self.to_text().into())
    }

    pub fn to_text(&self) -> String {
        let mut text = String::new();
        self.write(&mut text, None);
        text
    }

    /// The text with each element and member on a line of its own.
    pub fn to_indented_text(&self) -> String {
        let mut text = String::new();
        self.write(&mut text, Some(0));
        text
    }

    fn write(&self, out: &mut String, indent: Option<usize>) {
        let inner = indent.map(|levels| levels + 1);
        let start_line = |out: &mut String, indent: Option<usize>| {
            if let Some(levels) = indent {
                out.push('\n');
                out.push_str(&"  ".repeat(levels));
            }
        };
        let brackets = match self {
            Self::Null => return out.push_str("null"),
            Self::Boolean(truth) => return out.push_str(if *truth { "true" } else { "false" }),
            Self::Number(number) => return out.push_str(number),
            Self::String(text) => return out.push_str(&quoted(text)),
            Self::Array(_) => ['[', ']'],
            Self::Object(_) => ['{', '}'],
        };
        out.push(brackets[0]);
        for (index, child) in self.children().enumerate() {
            if index > 0 {
                out.push_str(if indent.is_some() { "," } else { ", " });
            }
            start_line(out, inner);
            if let Self::Object(members) = self {
                out.push_str(&quoted(&members.as_slice()[index].name));
                out.push_str(": ");
            }
            child.write(out, inner);
        }
        if self.children().next().is_some() {
            start_line(out, indent);
        }
        out.push(brackets[1]);
    }
}

/// A text as a JSON string.
pub fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

fn too_deep() -> Error {
    Error::invalid(format!("a JSON document may be {MAX_DEPTH} levels deep"))
}

//! Turns text in any of MySQL's character sets into UTF-8, as the server itself would.
//!
//! MySQL's tables differ from the standard ones in places, so those of the legacy character sets are taken from it.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use encoding_rs::{Encoding, GB18030, UTF_8, UTF_16BE, UTF_16LE};

/// The most bytes of a character in a table. Only `gb18030` has longer ones, which follow the standard.
const LONGEST_LISTED: usize = 3;
const LONGEST_CHARACTER: usize = 4;

/// The character for each sequence of bytes that is one.
pub type CharacterTable = HashMap<Vec<u8>, char, foldhash::fast::RandomState>;

#[derive(Clone)]
pub enum Charset {
    Standard(&'static Encoding),
    Utf32,
    Listed { characters: Arc<CharacterTable>, keeps_ascii: bool, is_gb18030: bool },
}

impl Charset {
    /// `None` for bytes that are no text in this character set.
    pub fn decode<'a>(&self, bytes: &'a [u8]) -> Option<Cow<'a, str>> {
        match self {
            Self::Standard(encoding) => encoding.decode_without_bom_handling_and_without_replacement(bytes),
            Self::Utf32 => {
                bytes.chunks(4).map(|unit| char::from_u32(u32::from_be_bytes(unit.try_into().ok()?))).collect()
            }
            Self::Listed { keeps_ascii: true, .. } if bytes.is_ascii() => str::from_utf8(bytes).ok().map(Cow::from),
            Self::Listed { characters, is_gb18030, .. } => decode_listed(characters, *is_gb18030, bytes).map(Cow::from),
        }
    }
}

fn decode_listed(characters: &CharacterTable, is_gb18030: bool, mut bytes: &[u8]) -> Option<String> {
    let mut text = String::with_capacity(2 * bytes.len());
    while !bytes.is_empty() {
        let listed = (1..=LONGEST_LISTED).find_map(|length| Some((length, characters.get(bytes.get(..length)?)?)));
        if let Some((length, character)) = listed {
            text.push(*character);
            bytes = &bytes[length..];
            continue;
        }
        if !is_gb18030 {
            return None;
        }
        let (long_character, rest) = bytes.split_at_checked(LONGEST_CHARACTER)?;
        text += &GB18030.decode_without_bom_handling_and_without_replacement(long_character)?;
        bytes = rest;
    }
    Some(text)
}

/// The name of a character set whose table has yet to be fetched.
pub struct MissingCharset(pub String);

#[derive(Default)]
pub struct Charsets(HashMap<String, Charset>);

impl Charsets {
    pub fn get(&self, name: &str) -> Result<Charset, MissingCharset> {
        match name {
            // The text of a statement is taken for UTF-8 where its client sends plain bytes.
            "utf8mb4" | "utf8mb3" | "utf8" | "binary" => Ok(Charset::Standard(UTF_8)),
            "ucs2" | "utf16" => Ok(Charset::Standard(UTF_16BE)),
            "utf16le" => Ok(Charset::Standard(UTF_16LE)),
            "utf32" => Ok(Charset::Utf32),
            _ => self.0.get(name).cloned().ok_or_else(|| MissingCharset(name.to_owned())),
        }
    }

    pub fn add(&mut self, name: String, characters: CharacterTable) {
        let keeps_ascii = (0..0x80_u8).all(|byte| characters.get(&[byte][..]) == Some(&char::from(byte)));
        let charset = Charset::Listed { characters: Arc::new(characters), keeps_ascii, is_gb18030: name == "gb18030" };
        self.0.insert(name, charset);
    }
}

/// The character set of a collation. A character set's own name gives itself.
pub fn charset_of(collation: &str) -> &str {
    match collation.split('_').next().unwrap_or(collation) {
        "utf8" => "utf8mb3",
        other => other,
    }
}

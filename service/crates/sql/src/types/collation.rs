//! MySQL's collations: which texts are equal, and in what order the others stand.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::fmt;
use std::hash::{Hash, Hasher};

use snapflight_core::error::quoted;
use snapflight_core::{Error, Result};

use super::weight_table::{PackedTable, WeightTable};

static PRIMARY_0900: PackedTable = PackedTable::new(include_bytes!("weights/0900_primary.bin"));
static ACCENTS_0900: PackedTable = PackedTable::new(include_bytes!("weights/0900_accents.bin"));
static CASE_0900: PackedTable = PackedTable::new(include_bytes!("weights/0900_case.bin"));
static GENERAL: PackedTable = PackedTable::new(include_bytes!("weights/general.bin"));
static UNICODE: PackedTable = PackedTable::new(include_bytes!("weights/unicode.bin"));
static UNICODE_520: PackedTable = PackedTable::new(include_bytes!("weights/unicode_520.bin"));
static LATIN1_SWEDISH: PackedTable = PackedTable::new(include_bytes!("weights/latin1_swedish.bin"));
static LATIN1_GENERAL: PackedTable = PackedTable::new(include_bytes!("weights/latin1_general.bin"));
static LATIN1_BIN: PackedTable = PackedTable::new(include_bytes!("weights/latin1_bin.bin"));

/// Whether the shorter of two texts is compared as if it had spaces at its end.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Padding {
    Spaces,
    None,
}

struct Definition {
    name: &'static str,
    /// A later level only decides between texts that are equal at the earlier ones. With no level, bytes are compared.
    levels: &'static [&'static PackedTable],
    padding: Padding,
}

static DEFINITIONS: [Definition; 19] = [
    Definition { name: "utf8mb4_0900_ai_ci", levels: &[&PRIMARY_0900], padding: Padding::None },
    Definition { name: "utf8mb4_0900_bin", levels: &[], padding: Padding::None },
    Definition { name: "utf8mb4_bin", levels: &[], padding: Padding::Spaces },
    Definition { name: "utf8mb3_general_ci", levels: &[&GENERAL], padding: Padding::Spaces },
    Definition { name: "utf8mb4_0900_as_ci", levels: &[&PRIMARY_0900, &ACCENTS_0900], padding: Padding::None },
    Definition {
        name: "utf8mb4_0900_as_cs",
        levels: &[&PRIMARY_0900, &ACCENTS_0900, &CASE_0900],
        padding: Padding::None,
    },
    Definition { name: "utf8mb4_general_ci", levels: &[&GENERAL], padding: Padding::Spaces },
    Definition { name: "utf8mb4_unicode_ci", levels: &[&UNICODE], padding: Padding::Spaces },
    Definition { name: "utf8mb4_unicode_520_ci", levels: &[&UNICODE_520], padding: Padding::Spaces },
    Definition { name: "utf8mb3_unicode_ci", levels: &[&UNICODE], padding: Padding::Spaces },
    Definition { name: "utf8mb3_unicode_520_ci", levels: &[&UNICODE_520], padding: Padding::Spaces },
    Definition { name: "utf8mb3_bin", levels: &[], padding: Padding::Spaces },
    Definition { name: "latin1_swedish_ci", levels: &[&LATIN1_SWEDISH], padding: Padding::Spaces },
    Definition { name: "latin1_general_ci", levels: &[&LATIN1_GENERAL], padding: Padding::Spaces },
    Definition { name: "latin1_bin", levels: &[&LATIN1_BIN], padding: Padding::Spaces },
    Definition { name: "ascii_general_ci", levels: &[&GENERAL], padding: Padding::Spaces },
    Definition { name: "ascii_bin", levels: &[], padding: Padding::Spaces },
    // It stands for the setting that has all text compared by its bytes, and so outranks any other in `Collated`.
    Definition { name: "bytes", levels: &[], padding: Padding::None },
    Definition { name: "unknown", levels: &[], padding: Padding::None },
];

/// In a padded sort key, each space is followed by one of these, by what comes after its run of spaces.
const BEFORE_LIGHTER: u8 = 0;
const AT_END: u8 = 1;
const BEFORE_HEAVIER: u8 = 2;

#[derive(Clone, Copy)]
pub struct Collation(&'static Definition);

impl Collation {
    /// The default of MySQL 8, for columns and for a connection's literals.
    pub const DEFAULT: Self = Self(&DEFINITIONS[0]);
    /// The collation of the text that JSON functions give.
    pub const OF_JSON: Self = Self(&DEFINITIONS[2]);
    /// The collation of `N'text'`.
    pub const NATIONAL: Self = Self(&DEFINITIONS[3]);
    pub const BYTES: Self = Self(&DEFINITIONS[17]);
    /// It stands for each collation whose weights are not known. Such text can be read, and cannot be compared.
    pub const UNKNOWN: Self = Self(&DEFINITIONS[18]);

    /// The collation of this name in lower case, if its weights are known.
    pub fn named(name: &str) -> Option<Self> {
        let has_name = |definition: &&Definition| match name.strip_prefix("utf8_") {
            Some(rest) => definition.name.strip_prefix("utf8mb3_") == Some(rest),
            None => definition.name == name,
        };
        DEFINITIONS.iter().find(has_name).map(Self).filter(|collation| *collation != Self::UNKNOWN)
    }

    pub fn name(self) -> &'static str {
        self.0.name
    }

    pub fn charset(self) -> &'static str {
        self.0.name.split_once('_').map_or("utf8mb4", |(charset, _)| charset)
    }

    pub fn is_case_sensitive(self) -> bool {
        !self.0.name.ends_with("_ci")
    }

    /// Whether texts are equal, and in order, just as their bytes are.
    pub fn is_bytewise(self) -> bool {
        self.weighs_bytes() && self.0.padding == Padding::None
    }

    /// Whether nothing but spaces at the end sets it apart from a comparison of bytes.
    pub fn weighs_bytes(self) -> bool {
        self.0.levels.is_empty()
    }

    pub fn compare(self, left: &str, right: &str) -> Ordering {
        let weigh_bytes = |text| str::bytes(text).map(u16::from);
        match (self.0.levels, self.0.padding) {
            ([], Padding::None) => left.cmp(right),
            ([], Padding::Spaces) => compare_padded(weigh_bytes(left), weigh_bytes(right), b' '.into()),
            ([level, ..], Padding::Spaces) => {
                let table = level.get();
                compare_padded(weigh(table, left), weigh(table, right), weight_of_space(table))
            }
            (levels, Padding::None) => {
                let mut orders = levels.iter().map(|level| weigh(level.get(), left).cmp(weigh(level.get(), right)));
                orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
            }
        }
    }

    /// Bytes that are equal, and in order, just as the texts are.
    pub fn sort_key(self, text: &str) -> Vec<u8> {
        let mut key = Vec::new();
        self.push_sort_key(text, &mut key);
        key
    }

    pub fn push_sort_key(self, text: &str, key: &mut Vec<u8>) {
        match (self.0.levels, self.0.padding) {
            ([], Padding::None) => key.extend_from_slice(text.as_bytes()),
            ([], Padding::Spaces) => push_padded(text.bytes().map(|byte| [byte]), [b' '], key),
            ([level, ..], Padding::Spaces) => {
                let table = level.get();
                push_padded(weigh(table, text).map(u16::to_be_bytes), weight_of_space(table).to_be_bytes(), key);
            }
            (levels, Padding::None) => {
                for (index, level) in levels.iter().enumerate() {
                    if index > 0 {
                        key.extend_from_slice(&[0, 0]);
                    }
                    weigh(level.get(), text).for_each(|weight| key.extend_from_slice(&weight.to_be_bytes()));
                }
            }
        }
    }

    /// For each sort key, a text of printable ASCII that has it. No other such text has it but in another letter case,
    /// or with spaces at its end. `None` if there is a key for which no text is found.
    pub fn plain_texts_with_keys(self, keys: &[Vec<u8>]) -> Option<Vec<String>> {
        let first_level = self.0.levels.first().map(|level| level.get());
        let weight_of = |character: char| match first_level {
            Some(table) => table.weights_of(character).next(),
            None => Some(character as u16),
        };
        // Of two characters with one weight, the later stays, which is the one in lower case.
        let characters: HashMap<u16, char> =
            (' '..='~').filter_map(|character| Some((weight_of(character)?, character))).collect();
        let weight_bytes = if first_level.is_some() { 2 } else { 1 };
        let text_with = |key: &Vec<u8>| {
            let text = self.spell_out(key, weight_bytes, &characters);
            (self.sort_key(&text) == *key).then_some(text)
        };
        keys.iter().map(text_with).collect()
    }

    /// Reads a sort key for as long as its weights are those of `characters`.
    fn spell_out(self, mut key: &[u8], weight_bytes: usize, characters: &HashMap<u16, char>) -> String {
        let mut text = String::new();
        while let Some((weight, rest)) = key.split_at_checked(weight_bytes)
            && let Some(character) = characters.get(&weight.iter().fold(0, |high, low| high << 8 | u16::from(*low)))
        {
            let has_mark = *character == ' ' && self.0.padding == Padding::Spaces;
            if has_mark && rest == [AT_END] {
                break;
            }
            text.push(*character);
            key = rest.get(usize::from(has_mark)..).unwrap_or_default();
        }
        text
    }

    /// Appends bytes that are the same for two characters just if the collation takes them for equal.
    pub fn push_weights(self, character: char, weights: &mut Vec<u8>) {
        if self.weighs_bytes() {
            weights.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
        }
        for level in self.0.levels {
            weights.extend(level.get().weights_of(character).flat_map(u16::to_be_bytes));
        }
    }

    /// Whether `LIKE` takes two characters for the same.
    pub fn is_same_character(self, left: char, right: char) -> bool {
        let weighs_alike = |level: &&PackedTable| level.get().weights_of(left).eq(level.get().weights_of(right));
        left == right || (!self.weighs_bytes() && self.0.levels.iter().all(weighs_alike))
    }
}

/// The name of a collation that a setting gives, as snapflight spells it.
pub fn parse_collation(name: &str) -> Result<String> {
    let Some(collation) = Collation::named(&name.to_ascii_lowercase()) else {
        let known = DEFINITIONS.iter().filter_map(|definition| Collation::named(definition.name));
        let known: Vec<&str> = known.map(Collation::name).collect();
        return Err(Error::invalid(format!("{} is no known collation; use one of {}", quoted(name), known.join(", "))));
    };
    Ok(collation.name().to_owned())
}

fn weigh<'a>(table: &'a WeightTable, text: &'a str) -> impl Iterator<Item = u16> + 'a {
    text.chars().flat_map(|character| table.weights_of(character))
}

fn weight_of_space(table: &WeightTable) -> u16 {
    table.weights_of(' ').next().unwrap_or_default()
}

fn compare_padded(mut left: impl Iterator<Item = u16>, mut right: impl Iterator<Item = u16>, space: u16) -> Ordering {
    loop {
        let order = match (left.next(), right.next()) {
            (None, None) => return Ordering::Equal,
            (left, right) => left.unwrap_or(space).cmp(&right.unwrap_or(space)),
        };
        if order.is_ne() {
            return order;
        }
    }
}

/// A text stands as if endless spaces followed it, so `a` comes after `a\t` and before `a b`. Its key therefore ends
/// in one space, and each space says whether a lighter character follows, a heavier one or none.
fn push_padded<const WIDTH: usize>(weights: impl Iterator<Item = [u8; WIDTH]>, space: [u8; WIDTH], key: &mut Vec<u8>) {
    let mut pending_spaces = 0;
    for weight in weights {
        if weight == space {
            pending_spaces += 1;
            continue;
        }
        for _ in 0..std::mem::take(&mut pending_spaces) {
            key.extend_from_slice(&space);
            key.push(if weight < space { BEFORE_LIGHTER } else { BEFORE_HEAVIER });
        }
        key.extend_from_slice(&weight);
    }
    key.extend_from_slice(&space);
    key.push(AT_END);
}

impl PartialEq for Collation {
    fn eq(&self, other: &Self) -> bool {
        self.name() == other.name()
    }
}

impl Eq for Collation {}

impl Hash for Collation {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.name().hash(hasher);
    }
}

impl fmt::Debug for Collation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXTS: [&str; 20] = [
        "", " ", "\t", "a", "A", "a ", "a\t", "a b", "a  b", "a \t", "á", "ab", "ß", "ss", "s", "か", "カ", "が", "🍣",
        "🍺",
    ];

    #[test]
    fn sort_keys_are_in_the_order_of_comparisons() {
        for collation in DEFINITIONS.iter().map(Collation) {
            for left in TEXTS {
                for right in TEXTS {
                    let by_keys = collation.sort_key(left).cmp(&collation.sort_key(right));
                    assert_eq!(by_keys, collation.compare(left, right), "{left:?} and {right:?} in {collation:?}");
                }
            }
        }
    }

    #[test]
    fn every_table_has_weights() {
        for collation in DEFINITIONS.iter().map(Collation) {
            assert!(collation.compare("a", "b").is_lt(), "{collation:?}");
            assert_eq!(collation.compare("a", "A").is_ne(), collation.is_case_sensitive(), "{collation:?}");
        }
    }

    #[test]
    fn the_constants_are_the_collations_of_their_names() {
        let constants = [Collation::DEFAULT, Collation::OF_JSON, Collation::NATIONAL, Collation::BYTES];
        assert_eq!(
            constants.map(Collation::name),
            ["utf8mb4_0900_ai_ci", "utf8mb4_bin", "utf8mb3_general_ci", "bytes"]
        );
    }

    #[test]
    fn each_printable_ascii_character_has_one_weight_that_only_its_other_case_shares() {
        for collation in DEFINITIONS.iter().map(Collation) {
            for character in ' '..='~' {
                if let Some(level) = collation.0.levels.first() {
                    assert_eq!(level.get().weights_of(character).count(), 1, "{character} in {}", collation.name());
                }
                for other in (' '..='~').filter(|other| collation.is_same_character(character, *other)) {
                    let is_other_case = !collation.is_case_sensitive() && other.eq_ignore_ascii_case(&character);
                    assert!(other == character || is_other_case, "{character} and {other} in {}", collation.name());
                }
            }
        }
    }

    #[test]
    fn a_sort_key_leads_back_to_a_plain_text() {
        let plain = |name, text| {
            let collation = Collation::named(name).unwrap();
            collation.plain_texts_with_keys(&[collation.sort_key(text)]).map(|texts| texts.concat())
        };
        assert_eq!(plain("utf8mb4_0900_ai_ci", "Café 1 ").as_deref(), Some("cafe 1 "));
        assert_eq!(plain("utf8mb4_general_ci", "A  b-C ").as_deref(), Some("a  b-c"));
        assert_eq!(plain("utf8mb4_bin", "A b ").as_deref(), Some("A b"));
        assert_eq!(plain("utf8mb4_0900_ai_ci", "a日"), None);
    }
}

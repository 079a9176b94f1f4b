//! Lists the changes of type that keep every value, and those that are computed. Any other is unknown.

use std::ops::RangeInclusive;

use arrow::datatypes::i256;

use super::rule::{Conversion, Rule, greatest_decimal};
use crate::column_type::ColumnType;
use crate::declaration::Declaration;

/// The most bytes that a character takes in any character set.
const MAX_CHARACTER_BYTES: u64 = 4;
/// The most characters that an integer or a decimal is printed with.
const MAX_NUMBER_CHARACTERS: u64 = 67;
/// These character sets hold the characters of every other one.
const UNIVERSAL_CHARSETS: [&str; 4] = ["utf8mb4", "utf16", "utf16le", "utf32"];

/// What is known of a column before a change. An export gives no declaration.
#[derive(Clone, Copy)]
pub struct OldColumn<'a> {
    pub column_type: ColumnType,
    pub declared: Option<&'a Declaration>,
}

/// What a change of a column's type does to its values.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TypeChange {
    /// Every value stays. The conversion only gives it the new Arrow type.
    Keeps(Conversion),
    Rewrites(Conversion),
    Unknown,
}

impl TypeChange {
    /// The effect of `MODIFY` or `CHANGE`.
    pub fn of(old: OldColumn<'_>, new: &Declaration) -> Self {
        let Some(to) = new.column_type() else { return Self::Unknown };
        let Some(rule) = rule(old, new, to) else { return Self::Unknown };
        // Zeros and nulls are given new numbers.
        let starts_numbering = new.auto_increment && old.declared.is_some_and(|old| !old.auto_increment);
        let fills_nulls = new.not_null && !old.declared.is_some_and(|old| old.not_null);
        // A null TIMESTAMP becomes the time of the statement, and there is no zero shape.
        let has_no_zero = new.is("timestamp") || to == ColumnType::Geometry;
        if starts_numbering || (fills_nulls && has_no_zero) {
            return Self::Unknown;
        }
        let keeps_values = rule == Rule::Same && !fills_nulls;
        let conversion = Conversion { rule, to, fills_nulls };
        if keeps_values { Self::Keeps(conversion) } else { Self::Rewrites(conversion) }
    }

    /// The effect of `CONVERT TO CHARACTER SET`, which makes room for the converted text.
    pub fn of_charset(old: OldColumn<'_>, to: ColumnType, charset: &str) -> Self {
        let is_text = old.column_type == ColumnType::Text;
        if to != old.column_type || (is_text && !holds_characters_of(Some(charset), old)) {
            return Self::Unknown;
        }
        Self::Keeps(Conversion { rule: Rule::Same, to, fills_nulls: false })
    }
}

fn rule(old: OldColumn<'_>, new: &Declaration, to: ColumnType) -> Option<Rule> {
    match to {
        ColumnType::Int32 if new.is("year") => same_if(old.declared?.is("year")),
        ColumnType::Int32 | ColumnType::Int64 | ColumnType::Unsigned | ColumnType::Decimal(..) => {
            to_exact_number(old, new, to)
        }
        ColumnType::Float | ColumnType::Double => to_floating_point(old, new, to),
        ColumnType::Text if new.has_labels() => to_labels(old, new),
        ColumnType::Text => to_text(old, new),
        ColumnType::Binary => to_bytes(old, new),
        ColumnType::Timestamp if old.column_type == ColumnType::Date => same_if(new.is("datetime")),
        // Between DATETIME and TIMESTAMP the session's time zone applies, and its mode says how fractions are rounded.
        ColumnType::Timestamp | ColumnType::Time => {
            let old = old.declared?;
            same_if(old.type_name == new.type_name && old.length.unwrap_or(0) <= new.length.unwrap_or(0))
        }
        ColumnType::Bits => {
            let old = old.declared?;
            same_if(old.is("bit") && old.length.unwrap_or(1) <= new.length.unwrap_or(1))
        }
        ColumnType::Date | ColumnType::Json | ColumnType::Geometry | ColumnType::Boolean => {
            same_if(old.column_type == to)
        }
    }
}

fn same_if(keeps_values: bool) -> Option<Rule> {
    keeps_values.then_some(Rule::Same)
}

/// The unscaled values of an integer or decimal type.
fn exact_range(column_type: ColumnType, declared: Option<&Declaration>) -> Option<RangeInclusive<i256>> {
    let integers = match column_type {
        ColumnType::Decimal(precision, _) => {
            let greatest = greatest_decimal(precision);
            let is_unsigned = declared.is_some_and(|declared| declared.unsigned);
            return Some(if is_unsigned { i256::ZERO } else { -greatest }..=greatest);
        }
        ColumnType::Int32 => i32::MIN.into()..=i32::MAX.into(),
        ColumnType::Int64 => i64::MIN.into()..=i64::MAX.into(),
        ColumnType::Unsigned => 0..=u64::MAX.into(),
        _ => return None,
    };
    let integers = declared.and_then(Declaration::integer_range).unwrap_or(integers);
    Some(i256::from_i128(*integers.start())..=i256::from_i128(*integers.end()))
}

fn scale_of(column_type: ColumnType) -> u8 {
    if let ColumnType::Decimal(_, scale) = column_type { scale } else { 0 }
}

fn to_exact_number(old: OldColumn<'_>, new: &Declaration, to: ColumnType) -> Option<Rule> {
    let old_range = exact_range(old.column_type, old.declared)?;
    let new_range = exact_range(to, Some(new))?;
    let added_digits = scale_of(to).checked_sub(scale_of(old.column_type));
    let factor = added_digits.and_then(|digits| i256::from_i128(10).checked_pow(digits.into()));
    let fits = |value: &i256| factor.and_then(|by| value.checked_mul(by)).is_some_and(|new| new_range.contains(&new));
    if fits(old_range.start()) && fits(old_range.end()) {
        return Some(Rule::Same);
    }
    Some(Rule::Clamp(new_range))
}

fn to_floating_point(old: OldColumn<'_>, new: &Declaration, to: ColumnType) -> Option<Rule> {
    let is_exact = match old.column_type {
        ColumnType::Float => true,
        ColumnType::Double | ColumnType::Int32 => to == ColumnType::Double,
        _ => false,
    };
    // A scale rounds values, and UNSIGNED clamps them.
    let has_no_limits = new.scale.is_none() && !new.unsigned;
    let had_same_limits = old.declared.is_some_and(|old| {
        old.type_name == new.type_name
            && old.length == new.length
            && old.scale == new.scale
            && old.unsigned == new.unsigned
    });
    same_if(is_exact && (has_no_limits || had_same_limits))
}

/// Whether a character set has every character that the old column can hold. Two that are not known count as one.
fn holds_characters_of(charset: Option<&str>, old: OldColumn<'_>) -> bool {
    let old_charset = old.declared.and_then(|old| old.charset.as_deref());
    match (old_charset, charset) {
        _ if old_charset == charset => true,
        (_, Some(new)) if UNIVERSAL_CHARSETS.contains(&new) => true,
        (Some(old), Some("utf8mb3")) => !UNIVERSAL_CHARSETS.contains(&old) && old != "gb18030",
        (Some("ascii"), Some("latin1")) => true,
        _ => false,
    }
}

/// The most characters or bytes in a value of a type of text or of bytes.
fn longest_value(declared: &Declaration) -> Option<u64> {
    if declared.has_labels() {
        let labels_and_commas = declared.labels.iter().map(|label| label.chars().count() as u64 + 1);
        return Some(labels_and_commas.sum());
    }
    declared.stated_length().map(u64::from).or_else(|| declared.byte_capacity())
}

fn to_text(old: OldColumn<'_>, new: &Declaration) -> Option<Rule> {
    let longest = match old.column_type {
        ColumnType::Text if holds_characters_of(new.charset.as_deref(), old) => old.declared.and_then(longest_value),
        // These two are printed with leading zeros.
        _ if old.declared.is_some_and(|old| old.zerofill || old.is("year")) => return None,
        ColumnType::Int32 => Some(i32::MIN.to_string().len() as u64),
        ColumnType::Int64 | ColumnType::Unsigned => Some(u64::MAX.to_string().len() as u64),
        ColumnType::Decimal(..) if old.declared.is_some() => Some(MAX_NUMBER_CHARACTERS),
        _ => return None,
    };
    let Some(characters) = new.stated_length() else {
        return same_if(new.is("longtext") || fits_in_bytes(old.declared?, longest?, new));
    };
    let strips_spaces = new.is("char") && !old.declared.is_some_and(|old| old.is("char"));
    if !strips_spaces && longest.is_some_and(|longest| longest <= characters.into()) {
        return Some(Rule::Same);
    }
    Some(Rule::Cut { characters: characters as usize, strips_spaces: new.is("char") })
}

/// Whether a `TEXT` type, whose limit is in bytes, holds any value of up to `longest` characters of the old type.
fn fits_in_bytes(old: &Declaration, longest: u64, new: &Declaration) -> bool {
    let keeps_bytes = old.charset == new.charset
        || (old.charset.as_deref() == Some("utf8mb3") && new.charset.as_deref() == Some("utf8mb4"));
    let is_counted_in_bytes = old.byte_capacity().is_some() && keeps_bytes;
    let bytes = if is_counted_in_bytes { longest } else { longest * MAX_CHARACTER_BYTES };
    new.byte_capacity().is_some_and(|capacity| bytes <= capacity)
}

fn to_labels(old: OldColumn<'_>, new: &Declaration) -> Option<Rule> {
    let old = old.declared.filter(|old| old.type_name == new.type_name && !old.labels.is_empty())?;
    if new.is("set") {
        // A value lists its members in the order of the labels.
        let mut new_labels = new.labels.iter();
        return same_if(old.labels.iter().all(|label| new_labels.any(|new| new == label)));
    }
    let removed: Vec<&String> = old.labels.iter().filter(|label| !new.labels.contains(label)).collect();
    if removed.is_empty() {
        return Some(Rule::Same);
    }
    // MySQL finds a label by the column's collation, and takes a number for an index.
    let is_surely_gone = |label: &&String| {
        label.is_ascii()
            && label.trim().parse::<i64>().is_err()
            && new.labels.iter().all(|new| new.is_ascii() && !new.eq_ignore_ascii_case(label))
    };
    removed.iter().all(is_surely_gone).then(|| Rule::Labels(new.labels.clone()))
}

fn to_bytes(old: OldColumn<'_>, new: &Declaration) -> Option<Rule> {
    if old.column_type != ColumnType::Binary {
        return None;
    }
    let bytes = longest_value(new)?;
    let is_fixed = |declared: &Declaration| declared.is("binary") || declared.is("char");
    let longest = old.declared.and_then(longest_value);
    let keeps_values = if is_fixed(new) {
        // A null that is filled has to be padded too.
        old.declared.is_some_and(|old| is_fixed(old) && (old.not_null || !new.not_null)) && longest == Some(bytes)
    } else {
        longest.is_some_and(|longest| longest <= bytes)
    };
    if keeps_values || new.is("longblob") {
        return Some(Rule::Same);
    }
    // A value that is too long for a BLOB type is not simply cut.
    Some(Rule::Resize { bytes: new.stated_length()? as usize, pads: is_fixed(new) })
}

#[cfg(test)]
mod tests {
    use arrow::util::display::array_value_to_string;

    use super::*;
    use crate::cell::{Cell, ColumnBuilder};

    fn declared(type_name: &str, numbers: &[u32]) -> Declaration {
        Declaration {
            length: numbers.first().copied(),
            scale: numbers.get(1).copied(),
            ..Declaration::of_type(type_name)
        }
    }

    fn change(old: &Declaration, new: &Declaration) -> TypeChange {
        TypeChange::of(OldColumn { column_type: old.column_type().unwrap(), declared: Some(old) }, new)
    }

    #[test]
    fn values_are_rounded_clamped_and_cut() {
        for (old, new, value, expected) in [
            (declared("decimal", &[6, 3]), declared("int", &[]), "-2.5", "-3"),
            (declared("decimal", &[6, 3]), declared("decimal", &[4, 2]), "999.995", "99.99"),
            (declared("int", &[]), declared("bigint unsigned", &[]), "-1", "0"),
            (declared("int", &[]), declared("varchar", &[3]), "123456", "123"),
            (declared("varchar", &[9]), declared("char", &[4]), "äb  c", "äb"),
        ] {
            let TypeChange::Rewrites(conversion) = change(&old, &new) else { panic!("{value}") };
            let old_type = old.column_type().unwrap();
            let values = ColumnBuilder::collect(old_type, [Cell::parse(old_type, value).unwrap()]).unwrap();
            assert_eq!(array_value_to_string(&conversion.apply(&values).unwrap(), 0).unwrap(), expected);
        }
    }

    #[test]
    fn what_depends_on_the_session_is_unknown() {
        assert_eq!(change(&declared("datetime", &[]), &declared("timestamp", &[])), TypeChange::Unknown);
        assert_eq!(change(&declared("datetime", &[6]), &declared("datetime", &[])), TypeChange::Unknown);
        assert!(matches!(change(&declared("datetime", &[]), &declared("datetime", &[6])), TypeChange::Keeps(_)));
    }
}

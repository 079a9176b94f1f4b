//! The labels of an `ENUM` or a `SET`, by which its values are also numbers.

use std::sync::Arc;

use super::collation::Collation;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Labels {
    pub names: Arc<[String]>,
    /// Whether a value is any number of labels with commas between them, and not one.
    pub is_set: bool,
    pub collation: Collation,
}

impl Labels {
    /// An `ENUM` value's position counted from one, or the bits of a `SET` value. It is zero for the empty text.
    pub fn number_of(&self, value: &str) -> u64 {
        let position = |label: &str| self.names.iter().position(|name| name == label);
        if !self.is_set {
            return position(value).map_or(0, |position| position as u64 + 1);
        }
        let bits = value.split(',').filter_map(position).filter_map(|position| 1_u64.checked_shl(position as u32));
        bits.fold(0, |all, bit| all | bit)
    }
}

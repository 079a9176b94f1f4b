//! Which collation holds where texts of several collations meet.

use std::cmp::Ordering;

use snapflight_core::{Error, Result};

use super::collation::Collation;

/// How readily a text gives up its collation. The lowest wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Coercibility {
    /// A `COLLATE` clause names it.
    Explicit,
    /// It was made from texts whose collations conflict, and cannot be compared.
    Conflicting,
    /// It is a column's.
    Implicit,
    /// It is a literal's.
    Coercible,
    /// It is that of a number or a time that became text.
    Numeric,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Collated {
    pub collation: Collation,
    pub coercibility: Coercibility,
}

impl Collated {
    pub fn explicit(collation: Collation) -> Self {
        Self { collation, coercibility: Coercibility::Explicit }
    }

    pub fn implicit(collation: Collation) -> Self {
        Self { collation, coercibility: Coercibility::Implicit }
    }

    pub fn coercible(collation: Collation) -> Self {
        Self { collation, coercibility: Coercibility::Coercible }
    }

    /// The collation in which several operands are joined. It is `fallback` if none of them is text.
    pub fn of_all<T: Into<Option<Self>>>(operands: impl IntoIterator<Item = T>, fallback: Collation) -> Result<Self> {
        let operands: Vec<Self> = operands.into_iter().filter_map(Into::into).collect();
        let Some(lowest) = operands.iter().map(|operand| operand.coercibility).min() else {
            return Ok(Self { collation: fallback, coercibility: Coercibility::Numeric });
        };
        let mut contenders = operands.into_iter().filter(|operand| operand.coercibility == lowest);
        let first = contenders.next().unwrap_or(Self::coercible(fallback));
        contenders.try_fold(first, Self::winner)
    }

    /// The same for operands that are compared, which is an error if no collation wins.
    pub fn for_comparison<T: Into<Option<Self>>>(
        operands: impl IntoIterator<Item = T>,
        fallback: Collation,
    ) -> Result<Collation> {
        let chosen = Self::of_all(operands, fallback)?;
        if chosen.coercibility == Coercibility::Conflicting {
            return Err(Error::invalid("texts of different collations cannot be compared; choose one with COLLATE"));
        }
        Ok(chosen.collation)
    }

    /// Decides between two of the same coercibility.
    fn winner(self, other: Self) -> Result<Self> {
        if self == other || self.coercibility == Coercibility::Conflicting {
            return Ok(self);
        }
        let order = precedence(self.collation).cmp(&precedence(other.collation));
        match order {
            Ordering::Greater if self.coercibility != Coercibility::Explicit => Ok(self),
            Ordering::Less if self.coercibility != Coercibility::Explicit => Ok(other),
            _ if self.coercibility != Coercibility::Explicit => {
                Ok(Self { collation: Collation::OF_JSON, coercibility: Coercibility::Conflicting })
            }
            _ => Err(Error::invalid(format!(
                "the collations {} and {} cannot be mixed; choose one with COLLATE",
                self.collation.name(),
                other.collation.name()
            ))),
        }
    }
}

/// The wider character set wins, and within one character set a binary collation does.
fn precedence(collation: Collation) -> u8 {
    let of_charset = match collation.charset() {
        _ if collation == Collation::BYTES => 4,
        "utf8mb4" => 3,
        "utf8mb3" => 2,
        "latin1" => 1,
        _ => 0,
    };
    of_charset * 2 + u8::from(collation.name().ends_with("_bin"))
}

//! Collections that successive versions of a log share, so that a new version copies only what it changes.

use std::ops::{Deref, DerefMut, RangeBounds};
use std::sync::Arc;

use imbl::OrdMap;

/// A value that is copied when it is changed while another version has it. It suits what few commits change.
#[derive(Clone, Debug, Default)]
pub struct Shared<T>(Arc<T>);

impl<T> Shared<T> {
    /// Returns true only if neither has been changed since one was cloned from the other.
    pub fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl<T> From<T> for Shared<T> {
    fn from(value: T) -> Self {
        Self(Arc::new(value))
    }
}

impl<T> Deref for Shared<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: Clone> DerefMut for Shared<T> {
    fn deref_mut(&mut self) -> &mut T {
        Arc::make_mut(&mut self.0)
    }
}

impl<'a, T> IntoIterator for &'a Shared<Vec<T>> {
    type Item = &'a T;
    type IntoIter = std::slice::Iter<'a, T>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.iter()
    }
}

/// A list that changes only at its end. A clone costs nothing, and a change costs the logarithm of the length.
#[derive(Clone, Debug)]
pub struct SharedList<T>(OrdMap<usize, T>);

impl<T> Default for SharedList<T> {
    fn default() -> Self {
        Self(OrdMap::new())
    }
}

impl<T: Clone> SharedList<T> {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns true only if neither has been changed since one was cloned from the other.
    pub fn is_same(&self, other: &Self) -> bool {
        self.0.ptr_eq(&other.0)
    }

    pub fn get(&self, index: usize) -> Option<&T> {
        self.0.get(&index)
    }

    pub fn last(&self) -> Option<&T> {
        self.0.get_max().map(|(_, item)| item)
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &T> + Clone {
        self.0.iter().map(|(_, item)| item)
    }

    pub fn range<R: RangeBounds<usize>>(
        &self,
        indexes: R,
    ) -> impl DoubleEndedIterator<Item = &T> + Clone + use<'_, T, R> {
        self.0.range(indexes).map(|(_, item)| item)
    }

    pub fn push(&mut self, item: T) {
        self.0.insert(self.len(), item);
    }

    pub fn pop(&mut self) -> Option<T> {
        self.0.remove(&self.len().checked_sub(1)?)
    }

    /// How many items at the start pass `test`, which gets each with its index. No item passes after one that fails.
    pub fn partition_point(&self, test: impl Fn(usize, &T) -> bool) -> usize {
        let mut undecided = 0..self.len();
        while !undecided.is_empty() {
            let middle = undecided.start.midpoint(undecided.end);
            if self.get(middle).is_some_and(|item| test(middle, item)) {
                undecided.start = middle + 1;
            } else {
                undecided.end = middle;
            }
        }
        undecided.start
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_keeps_its_items_when_its_clone_changes() {
        let mut list = SharedList::default();
        (0..1000).for_each(|number| list.push(number));
        let mut later = list.clone();
        assert!(later.is_same(&list));
        for expected in (400..1000).rev() {
            assert_eq!(later.pop(), Some(expected));
        }
        later.push(7000);

        assert!(list.iter().copied().eq(0..1000));
        assert!(later.range(398..).copied().eq([398, 399, 7000]));
        assert_eq!(later.partition_point(|index, item| list.get(index) == Some(item)), 400);
        for split in [0, 1, 15, 16, 17, 256, 999, 1000] {
            assert!(list.range(split..).copied().eq(split..1000));
            assert!(list.range(..split).rev().copied().eq((0..split).rev()));
        }
    }
}

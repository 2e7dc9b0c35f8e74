//! The objects of one kind.

use std::{
    collections::{BTreeMap, btree_map},
    ops::{Deref, DerefMut},
    sync::Arc,
};

/// Ordered, so that nothing depends on the order in which objects arrived.
///
/// Clones share the map until one of them writes. A busy kind thus never causes a copy of a large, quiet one.
#[derive(Clone, Debug, PartialEq)]
pub struct Table<K, T>(Arc<BTreeMap<K, Arc<T>>>);

impl<K, T> Default for Table<K, T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<K, T> Deref for Table<K, T> {
    type Target = BTreeMap<K, Arc<T>>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<K: Clone, T> DerefMut for Table<K, T> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        Arc::make_mut(&mut self.0)
    }
}

impl<K: Ord, T> FromIterator<(K, Arc<T>)> for Table<K, T> {
    fn from_iter<I: IntoIterator<Item = (K, Arc<T>)>>(entries: I) -> Self {
        Self(Arc::new(entries.into_iter().collect()))
    }
}

impl<'a, K, T> IntoIterator for &'a Table<K, T> {
    type Item = (&'a K, &'a Arc<T>);
    type IntoIter = btree_map::Iter<'a, K, Arc<T>>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clone_shares_the_map_until_it_is_written() {
        let first: Table<_, _> = [("a", Arc::new(1))].into_iter().collect();
        let mut second = first.clone();
        assert!(std::ptr::eq(&*first, &*second));
        second.remove("a");
        assert_eq!((first.len(), second.len()), (1, 0));
    }
}

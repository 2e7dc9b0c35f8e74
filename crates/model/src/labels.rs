//! Labels, and ways to read several sets of them as one.

use std::{collections::BTreeMap, rc::Rc, sync::Arc};

pub type Labels = BTreeMap<String, String>;

/// Something that a selector can be tried on.
pub trait Labelled {
    fn label(&self, key: &str) -> Option<&str>;
}

/// The first set of labels laid over the second, without copying either.
pub struct Over<A, B>(pub A, pub B);

impl<A: Labelled, B: Labelled> Labelled for Over<A, B> {
    fn label(&self, key: &str) -> Option<&str> {
        self.0.label(key).or_else(|| self.1.label(key))
    }
}

impl Labelled for Labels {
    fn label(&self, key: &str) -> Option<&str> {
        self.get(key).map(String::as_str)
    }
}

impl<T: Labelled + ?Sized> Labelled for &T {
    fn label(&self, key: &str) -> Option<&str> {
        T::label(self, key)
    }
}

impl<T: Labelled> Labelled for Rc<T> {
    fn label(&self, key: &str) -> Option<&str> {
        T::label(self, key)
    }
}

impl<T: Labelled> Labelled for Arc<T> {
    fn label(&self, key: &str) -> Option<&str> {
        T::label(self, key)
    }
}

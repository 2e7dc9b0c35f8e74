//! Makes equal objects share what they have in common, which is most of their memory.

use std::{collections::HashSet, hash::Hash, sync::Arc};

use crate::{ClaimTerms, Labels, NodeClaim, Pod, PodShape};

#[derive(Debug, Default)]
pub struct Interner {
    shapes: Shared<PodShape>,
    labels: Shared<Labels>,
    terms: Shared<ClaimTerms>,
}

impl Interner {
    pub fn intern(&mut self, pod: &mut Pod) {
        self.shapes.share(&mut pod.shape);
        self.labels.share(&mut pod.labels);
    }

    pub fn intern_claim(&mut self, claim: &mut NodeClaim) {
        self.terms.share(&mut claim.terms);
        self.labels.share(&mut claim.other_annotations);
    }
}

#[derive(Debug)]
struct Shared<T> {
    values: HashSet<Arc<T>>,
    purge_at: usize,
}

impl<T> Default for Shared<T> {
    fn default() -> Self {
        Self { values: HashSet::new(), purge_at: 0 }
    }
}

impl<T: Eq + Hash> Shared<T> {
    fn share(&mut self, value: &mut Arc<T>) {
        if let Some(known) = self.values.get(value) {
            *value = Arc::clone(known);
            return;
        }
        if self.values.len() >= self.purge_at {
            self.values.retain(|known| Arc::strong_count(known) > 1);
            self.purge_at = 2 * self.values.len() + 64;
        }
        self.values.insert(Arc::clone(value));
    }
}

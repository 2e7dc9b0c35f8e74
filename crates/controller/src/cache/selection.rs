//! The few NodeClaims that a loop has work for, kept current without a look at the others.

use std::{collections::BTreeSet, sync::Arc};

use tenon_model::{NodeClaim, Snapshot};

use super::{Cache, Feed, Scope};

pub(crate) struct ClaimSelection {
    changes: Arc<Feed>,
    selects: fn(&NodeClaim) -> bool,
    names: BTreeSet<String>,
}

impl ClaimSelection {
    pub(crate) fn new(cache: &Cache, selects: fn(&NodeClaim) -> bool) -> Self {
        Self { changes: cache.follow(&["NodeClaim"]), selects, names: BTreeSet::new() }
    }

    /// The cluster at this moment, and its selected NodeClaims by name.
    pub(crate) fn take(&mut self, cache: &Cache) -> (Arc<Snapshot>, Vec<Arc<NodeClaim>>) {
        let (changed, snapshot) = (self.changes.take(), cache.snapshot());
        match changed {
            Scope::All => self.names.extend(snapshot.node_claims.keys().cloned()),
            Scope::Only(names) => self.names.extend(names),
        }
        let mut selected = Vec::new();
        self.names.retain(|name| {
            let claim = snapshot.node_claims.get(name).filter(|claim| (self.selects)(claim));
            selected.extend(claim.cloned());
            claim.is_some()
        });
        (snapshot, selected)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_claim_is_selected_for_as_long_as_it_passes_the_test() {
        let cache = Cache::default();
        let observe = |name: &str, id: Option<&str>| {
            let spec = json!({"nodeClassRef": {"group": "g", "kind": "k", "name": "n"}, "requirements": []});
            let claim = json!({"metadata": {"name": name}, "spec": spec, "status": {"providerID": id}});
            cache.observe("NodeClaim", &claim.to_string());
        };
        observe("older", None);
        let mut unlaunched = ClaimSelection::new(&cache, |claim| claim.provider_id().is_none());
        for (name, id, expected) in [
            ("launched", Some("i-1"), &["older"][..]),
            ("new", None, &["new", "older"]),
            ("older", Some("i-2"), &["new"]),
            ("launched", None, &["launched", "new"]),
        ] {
            observe(name, id);
            let selected = unlaunched.take(&cache).1;
            assert_eq!(Vec::from_iter(selected.iter().map(|claim| &claim.name)), expected);
        }
    }
}

//! The sets of pods that affinities and spreads count, and which of them a pod is in.

use rustc_hash::FxHashMap;
use tenon_api::keys;
use tenon_model::{
    AffinityTerm, Labels, Namespace, ObjectKey, Peers, PodShape, Requirements, Snapshot, Spread, Table, Test,
    canonical_key,
};

use super::{RuleKind, needs::Needs};

pub(super) type SelectionId = usize;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Selection {
    /// The pods that pass every filter.
    Matching(Vec<Peers>),
    /// The pods that name one ResourceClaim or one volume claim.
    Sharing(&'static str, ObjectKey),
}

/// One affinity, anti-affinity or spread of a pod, before any site is known.
#[derive(Clone, Debug)]
pub(crate) struct Term {
    pub kind: RuleKind,
    pub selection: SelectionId,
    pub key: String,
    /// Set for a preference.
    pub weight: Option<i32>,
    pub spread: Option<Spread>,
    /// The claim that the pod shares, where that is what this term stands for.
    pub tie: Option<String>,
}

#[derive(Default)]
pub(super) struct Selections {
    all: Vec<Selection>,
    ids: FxHashMap<Selection, SelectionId>,
    /// Most selections need one of a few values for some label, and are found through it.
    by_label: FxHashMap<String, FxHashMap<String, Vec<SelectionId>>>,
    unindexed: Vec<SelectionId>,
    namespaces: Table<String, Namespace>,
}

impl Selections {
    pub(super) fn new(snapshot: &Snapshot) -> Self {
        Self { namespaces: snapshot.namespaces.clone(), ..Self::default() }
    }

    pub(super) fn len(&self) -> usize {
        self.all.len()
    }

    /// A pod's terms: the required ones, and the preferred ones if asked for.
    pub(super) fn terms(&mut self, namespace: &str, shape: &PodShape, needs: &Needs, preferences: bool) -> Vec<Term> {
        let mut terms = self.required_anti_affinity(namespace, shape);
        // kube-scheduler counts only the pods that match all of a pod's required affinity terms at once.
        let all_at_once = Selection::Matching(shape.affinity.iter().map(|term| term.peers(namespace)).collect());
        for term in &shape.affinity {
            terms.push(self.term(RuleKind::Near, all_at_once.clone(), &term.topology_key, None));
        }
        for spread in shape.spreads.iter().filter(|spread| spread.required || preferences) {
            // An empty selector counts no pod here, unlike anywhere else.
            let labels = spread.selector.clone().filter(|selector| !selector.0.is_empty());
            let peers = Peers { namespaces: [namespace.to_owned()].into(), namespace_selector: None, labels };
            let weight = (!spread.required).then_some(0);
            let term = self.term(RuleKind::Spread, Selection::Matching(vec![peers]), &spread.topology_key, weight);
            terms.push(Term { spread: Some(spread.clone()), ..term });
        }
        let preferred =
            [(RuleKind::Near, &shape.preferred_affinity), (RuleKind::Apart, &shape.preferred_anti_affinity)];
        for (kind, list) in preferred.into_iter().filter(|_| preferences) {
            for wish in list {
                let peers = Selection::Matching(vec![wish.term.peers(namespace)]);
                terms.push(self.term(kind, peers, &wish.term.topology_key, Some(wish.weight)));
            }
        }
        let claims = needs.shared_claims.iter().map(|(claim, _)| ("ResourceClaim", claim, keys::HOSTNAME));
        for (kind, claim, key) in claims.chain(needs.shared_volumes.iter().map(|claim| ("volume", claim, keys::ZONE))) {
            let term = self.term(RuleKind::Near, Selection::Sharing(kind, claim.clone()), key, None);
            terms.push(Term { tie: Some(claim.name.clone()), ..term });
        }
        terms
    }

    /// These are the only terms of a running pod that bind other pods.
    pub(super) fn required_anti_affinity(&mut self, namespace: &str, shape: &PodShape) -> Vec<Term> {
        (shape.anti_affinity.iter())
            .map(|term| {
                self.term(RuleKind::Apart, Selection::Matching(vec![term.peers(namespace)]), &term.topology_key, None)
            })
            .collect()
    }

    /// The selection of an anti-affinity term that [`Self::required_anti_affinity`] has seen.
    pub(super) fn find(&self, namespace: &str, term: &AffinityTerm) -> Option<SelectionId> {
        self.ids.get(&Selection::Matching(vec![term.peers(namespace)])).copied()
    }

    /// The selections that a pod is in by its labels, in order.
    pub(super) fn containing(&self, namespace: &str, labels: &Labels) -> Vec<SelectionId> {
        let indexed = labels.iter().filter_map(|(key, value)| self.by_label.get(key)?.get(value)).flatten();
        let contains = |&id: &SelectionId| match &self.all[id] {
            Selection::Matching(filters) => {
                filters.iter().all(|filter| filter.include(namespace, labels, &self.namespaces))
            }
            Selection::Sharing(..) => false,
        };
        let mut ids: Vec<_> = indexed.chain(&self.unindexed).copied().filter(contains).collect();
        ids.sort_unstable();
        ids
    }

    /// The pods of a selection, in words.
    pub(super) fn describe(&self, id: SelectionId) -> String {
        match &self.all[id] {
            Selection::Sharing(kind, claim) => format!("the pods that share {kind} {}", claim.name),
            Selection::Matching(filters) => {
                let tests = filters.iter().flat_map(|filter| &filter.labels).flat_map(Requirements::iter);
                let tests: Vec<_> = tests.map(ToString::to_string).collect();
                if tests.is_empty() {
                    "the selected pods".to_owned()
                } else {
                    format!("pods with {}", tests.join(", "))
                }
            }
        }
    }

    fn term(&mut self, kind: RuleKind, selection: Selection, key: &str, weight: Option<i32>) -> Term {
        let selection = self.ids.get(&selection).copied().unwrap_or_else(|| self.add(selection));
        Term { kind, selection, key: canonical_key(key).to_owned(), weight, spread: None, tie: None }
    }

    fn add(&mut self, selection: Selection) -> SelectionId {
        let id = self.all.len();
        if let Selection::Matching(filters) = &selection {
            let tests = filters.iter().flat_map(|filter| &filter.labels).flat_map(Requirements::iter);
            let mut listed = tests.filter_map(|wanted| match &wanted.test {
                Test::In(values) => Some((&wanted.key, values)),
                _ => None,
            });
            match listed.next() {
                Some((key, values)) => {
                    let by_value = self.by_label.entry(key.clone()).or_default();
                    values.iter().for_each(|value| by_value.entry(value.clone()).or_default().push(id));
                }
                None => self.unindexed.push(id),
            }
        }
        self.ids.insert(selection.clone(), id);
        self.all.push(selection);
        id
    }
}

//! The demands that depend on where other pods are: affinity, anti-affinity and spread.

use itertools::Itertools;
use tenon_model::{Requirement, Test};

use super::{Sieve, distance};
use crate::{
    Blocker,
    scene::{Rule, RuleKind},
    solve::Verdict,
};

impl Sieve<'_, '_> {
    pub(super) fn sift_rule(&mut self, rule: &Rule) {
        let scene = self.scene;
        let (key, peers) = (scene.topology.counters[rule.counter].key(), scene.describe(rule.counter));
        if rule.kind != RuleKind::Apart {
            self.sift_requirement(
                "a topology rule of the pod",
                &Requirement { key: key.to_owned(), test: Test::Exists },
            );
        }
        let mut passing = match self.solver.verdict(self.id, rule) {
            Verdict::Only(sites) => sites,
            Verdict::InCompany => rule.daemons.clone().unwrap_or_else(|| scene.sites.none()),
            Verdict::Anywhere | Verdict::Capped(_) => scene.sites.all(),
        };
        rule.daemons
            .iter()
            .filter(|_| rule.kind == RuleKind::Apart)
            .for_each(|daemons| passing.difference_with(daemons));
        self.keep(&passing, distance::ONE_EDIT, |sieve| {
            let (counts, offered) = (sieve.counts(rule), sieve.values_of(key));
            let on_hosts = scene.topology.counters[rule.counter].column.is_none();
            match (rule.kind, &rule.tie) {
                (RuleKind::Near, Some(claim)) if on_hosts => Blocker::SharedClaim(claim.clone()),
                (RuleKind::Near, _) if sieve.solver.state.census(rule.counter).total == 0 && !rule.counts_self => {
                    Blocker::Affinity(format!("the pod must share a {key} with {peers}, and there are none"))
                }
                (RuleKind::Near, _) if on_hosts => Blocker::Affinity(format!(
                    "the pod must share a node with {peers}, and none of theirs has room for it"
                )),
                (RuleKind::Near, _) => Blocker::Affinity(format!(
                    "the pod must share a {key} with {peers} ({counts}), and its nodes would have {offered}"
                )),
                (RuleKind::Apart, _) if on_hosts => Blocker::AntiAffinity(format!(
                    "the pod must keep away from {peers}, and a DaemonSet puts one on every node"
                )),
                (RuleKind::Apart, _) => Blocker::AntiAffinity(format!(
                    "the pod must keep away from {peers}, and every {key} on offer has one ({counts})"
                )),
                (RuleKind::Spread, _) => {
                    let domains = sieve.solver.spread_domains(sieve.id, rule).len();
                    let too_few =
                        (domains < rule.min_domains as usize).then(|| format!(" and minDomains {}", rule.min_domains));
                    Blocker::Spread(format!(
                        "{peers} spread over {key} ({counts}) with maxSkew {}{}, and its nodes would have {offered}",
                        rule.max_skew,
                        too_few.unwrap_or_default(),
                    ))
                }
            }
        });
    }

    /// A rule's counted pods by domain, in words.
    fn counts(&self, rule: &Rule) -> String {
        let Some(column) = &self.scene.topology.counters[rule.counter].column else { return String::new() };
        let pods = &self.solver.state.census(rule.counter).pods;
        let domains = match rule.kind {
            RuleKind::Spread => self.solver.spread_domains(self.id, rule),
            RuleKind::Near | RuleKind::Apart => pods.iter().positions(|&pods| pods > 0).collect(),
        };
        let counts =
            domains.iter().take(8).map(|&domain| format!("{} in {}", pods[domain], column.values[domain])).join(", ");
        if counts.is_empty() { "none so far".to_owned() } else { counts }
    }

    pub(super) fn sift_guards(&mut self) {
        let scene = self.scene;
        for (counter, domain) in self.solver.guarded_against(self.id) {
            let (key, peers) = (scene.topology.counters[counter].key(), scene.describe(counter));
            self.remove(domain, distance::ONE_EDIT, |_| {
                Blocker::AntiAffinity(format!("every {key} on offer has a pod whose anti-affinity keeps out {peers}"))
            });
        }
    }
}

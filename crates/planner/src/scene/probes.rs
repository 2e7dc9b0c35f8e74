//! What a pod relies on that only a running node can show. Each such question gets one probe node at a time.

use std::{collections::BTreeSet, sync::Arc};

use tenon_dra::Allocation;
use tenon_model::Labelled;

use super::{Group, Scene};
use crate::predict::{Doubt, Setup, Use};

/// On a NodeClaim: the questions that it was launched to answer, joined by commas.
pub(crate) const PROBES: &str = "tenon.sh/probes";

pub(crate) struct Question {
    /// Equal for all pods and nodes that one probe answers for.
    pub key: String,
    /// A clause about the pool.
    pub message: String,
}

impl From<&Doubt> for Question {
    fn from(doubt: &Doubt) -> Self {
        Self { key: doubt.subject.to_string(), message: doubt.message.clone() }
    }
}

impl Scene<'_> {
    /// What is in doubt if a pod of the group is the first on a new node.
    pub(crate) fn questions(&self, offer: usize, group: &Group<'_>) -> Vec<Question> {
        let (device_set, mut taken) = (self.empty_nodes.of(offer).device_set, Vec::new());
        self.device_needs.walk(device_set, &group.need_counts(), |allocation| taken.push(Taken::from(allocation)));
        let offer = &self.offers()[offer];
        self.questions_on(&offer.build.setup, offer, group, &taken)
    }

    pub(crate) fn questions_on(
        &self,
        setup: &Setup,
        labels: &dyn Labelled,
        group: &Group<'_>,
        taken: &[Taken],
    ) -> Vec<Question> {
        let mut questions = Vec::new();
        if setup.has_doubts() {
            let needs = group.device_need.iter().chain(&group.shared_device_needs);
            let claims: Vec<_> = needs.flat_map(|&need| self.device_needs.claims(need)).collect();
            let drivers: Vec<_> = taken.iter().flat_map(|taken| &taken.drivers).map(|driver| &**driver).collect();
            let pod =
                Use { shape: &group.shape, requests: &group.requests, claims: &claims, drivers: &drivers, labels };
            questions.extend(setup.doubts_for(&pod).into_iter().map(Question::from));
        }
        questions.extend(taken.iter().flat_map(|taken| &taken.unknown).map(|attribute| Question {
            key: format!("value:{attribute}"),
            message: format!("a selector depends on {attribute}, which is unknown before launch"),
        }));
        questions
    }

    /// The questions that nodes on their way will answer.
    pub(super) fn open_probes(&self) -> BTreeSet<String> {
        let starting = self.sites.hosts.iter().filter(|host| host.expected.is_some() && !host.is_leaving);
        let lists = starting.filter_map(|host| host.machine.claim?.annotation(PROBES));
        lists.flat_map(|list| list.split(',')).map(str::to_owned).collect()
    }
}

/// The part of an allocation that can be in doubt.
pub(crate) struct Taken {
    drivers: BTreeSet<Arc<str>>,
    unknown: Option<Arc<str>>,
}

impl From<&Allocation> for Taken {
    fn from(allocation: &Allocation) -> Self {
        let drivers = allocation.devices.iter().map(|pick| pick.driver.clone()).collect();
        Self { drivers, unknown: allocation.unknown.clone() }
    }
}

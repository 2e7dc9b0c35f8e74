//! The record of a launch, written to its NodeClaims before EC2 hears of it.
//!
//! Two rules make a record safe to act on after a crash. The request is sent only once every member holds the record.
//! And no member loses the record until every instance has been written to a member's status. So a member that exists
//! without it proves that there is nothing to send.

pub mod shortages;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tenon_api::keys;
use tenon_cloud::LaunchRequest;
use tenon_model::{NodeClaim, Snapshot};

/// Fields may be added with a default, but never changed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    version: u32,
    pub written: Timestamp,
    /// The names of the NodeClaims that share the launch.
    pub members: Vec<String>,
    pub request: LaunchRequest,
}

impl Record {
    pub fn new(members: Vec<String>, request: LaunchRequest, now: Timestamp) -> Self {
        Self { version: 1, written: now, members, request }
    }

    pub fn of(claim: &NodeClaim) -> Option<Self> {
        serde_json::from_str(claim.annotation(keys::LAUNCH)?).ok()
    }

    pub fn is_on(&self, claim: &NodeClaim) -> bool {
        claim.annotation(keys::LAUNCH).is_some_and(|text| text.contains(&self.request.token))
    }

    /// Whether the request may have been sent without its outcome being written down.
    pub fn is_open(&self, snapshot: &Snapshot) -> bool {
        let members = || self.members.iter().filter_map(|name| snapshot.node_claims.get(name));
        members().all(|claim| self.is_on(claim)) && members().any(|claim| claim.provider_id().is_none())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tenon_cloud::Market;

    use super::*;
    use crate::testing;

    #[test]
    fn a_launch_is_open_only_while_every_member_holds_it_and_one_lacks_an_instance() {
        let request = LaunchRequest {
            token: "t".into(),
            count: 2,
            market: Market::OnDemand,
            tags: Default::default(),
            subnets: Default::default(),
            templates: Vec::new(),
            placement_group: None,
            context: None,
        };
        let record = Record::new(vec!["a".into(), "b".into()], request, testing::at(0));
        let text = serde_json::to_string(&record).unwrap();
        let member = |name, recorded: bool, launched: bool| {
            testing::claim(
                name,
                json!({
                    "metadata": {"annotations": {keys::LAUNCH: recorded.then_some(&text)}},
                    "status": {"providerID": launched.then_some("aws:///z/i-1")},
                }),
            )
        };
        for (case, claims, open) in [
            ("recorded everywhere", vec![member("a", true, false), member("b", true, false)], true),
            ("outcome half written", vec![member("a", true, true), member("b", true, false)], true),
            ("a member was removed by force", vec![member("b", true, false)], true),
            ("record half written", vec![member("a", true, false), member("b", false, false)], false),
            ("outcome written", vec![member("a", true, true), member("b", true, true)], false),
            ("short fleet, record half removed", vec![member("a", false, true), member("b", true, false)], false),
        ] {
            assert_eq!(record.is_open(&testing::snapshot(claims)), open, "{case}");
        }
    }
}

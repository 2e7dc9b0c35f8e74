//! Repair by reboot. A replaced GPU instance may not be had again, while a rebooted one keeps its capacity.
//!
//! The condition `Rebooting` says how far a reboot has come, and the annotation `tenon.sh/reboots` counts them.

use std::time::Duration;

use jiff::Timestamp;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use tenon_api::{self as api, Condition, ConditionStatus, duration::spell, keys, nodeclaim::REBOOTING};
use tenon_model::{Node, NodeClaim};

use super::Wish;
use crate::{machine::set_condition, time::elapsed};

/// The NVIDIA XID errors that a reboot clears.
const CURABLE_XIDS: [u32; 14] = [46, 48, 54, 62, 63, 95, 109, 110, 136, 140, 143, 155, 156, 158];
const MOST_REBOOTS: u32 = 2;
const PATIENCE: Duration = Duration::from_mins(20);

const REQUESTED: &str = "RebootRequested";
const ISSUED: &str = "RebootIssued";
const SUCCEEDED: &str = "RebootSucceeded";
const FAILED: &str = "RebootFailed";

/// Fields may be added with a default, but never changed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Reboots {
    count: u32,
    /// The node's boot id before the latest.
    boot_id: String,
    /// When the latest was sent to EC2.
    issued: Option<Timestamp>,
}

impl Reboots {
    fn read(text: Option<&str>) -> Self {
        text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }

    fn edit(claim: &mut api::NodeClaim, change: impl FnOnce(&mut Self)) {
        let mut reboots = Self::read(claim.annotations().get(keys::REBOOTS).map(String::as_str));
        change(&mut reboots);
        claim
            .annotations_mut()
            .extend(serde_json::to_string(&reboots).ok().map(|text| (keys::REBOOTS.to_owned(), text)));
    }
}

/// `reason` is that of the condition `AcceleratedHardwareReady`, as EKS's node monitor sets it.
pub(super) fn cures(reason: &str) -> bool {
    let xid = reason.strip_prefix("NvidiaXID").and_then(|rest| rest.strip_suffix("Error")?.parse().ok());
    xid.is_some_and(|xid| CURABLE_XIDS.contains(&xid))
}

/// Why a node is not rebooted again.
pub(super) fn exhausted(claim: &NodeClaim) -> Option<String> {
    let count = Reboots::read(claim.annotation(keys::REBOOTS)).count;
    failure(claim).or_else(|| (count >= MOST_REBOOTS).then(|| format!("{count} reboots have not mended it")))
}

pub(super) fn failure(claim: &NodeClaim) -> Option<String> {
    claim.condition(REBOOTING).filter(|it| it.reason == FAILED).map(|it| it.message.clone())
}

/// When the latest reboot ended well. A fault that shows afterwards is timed from then.
pub(super) fn succeeded_at(claim: &NodeClaim) -> Option<Timestamp> {
    claim.condition(REBOOTING).filter(|it| it.reason == SUCCEEDED).map(Condition::since)
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// Evict the pods, and then ask EC2.
    Drain,
    AwaitBoot,
    /// With the cause, if it failed.
    End(Option<String>),
}

/// The next step of a reboot that is under way.
pub fn next(claim: &NodeClaim, node: &Node, now: Timestamp) -> Option<Step> {
    let began = claim.condition(REBOOTING).filter(|it| it.is_true())?.since();
    let Reboots { boot_id, issued, .. } = Reboots::read(claim.annotation(keys::REBOOTS));
    let has_booted = node.boot_id != boot_id;
    let late = |what: &str| Step::End(Some(format!("{what} within {}", spell(PATIENCE))));
    Some(match issued {
        _ if has_booted && node.is_ready() => Step::End(None),
        Some(issued) if elapsed(issued, now) >= PATIENCE => late("it did not come back from a reboot"),
        None if elapsed(began, now) >= PATIENCE => late("it could not be drained for a reboot"),
        None if !has_booted => Step::Drain,
        _ => Step::AwaitBoot,
    })
}

/// The annotation is written before the condition, so a repeat after a crash finds its own boot id and counts once.
pub fn request(claim: &mut api::NodeClaim, node: &Node, wish: &Wish, now: Timestamp) {
    Reboots::edit(claim, |reboots| {
        let is_repeat = reboots.count > 0 && reboots.boot_id == node.boot_id;
        *reboots =
            Reboots { count: reboots.count + u32::from(!is_repeat), boot_id: node.boot_id.clone(), issued: None };
    });
    set_condition(claim, Condition::new(REBOOTING, ConditionStatus::True, REQUESTED, &wish.message), now);
}

pub fn note_issued(claim: &mut api::NodeClaim, now: Timestamp) {
    Reboots::edit(claim, |reboots| reboots.issued = Some(now));
    set_condition(
        claim,
        Condition::new(REBOOTING, ConditionStatus::True, ISSUED, "EC2 is rebooting the instance"),
        now,
    );
}

/// The condition with which a reboot ends.
pub fn outcome(failure: Option<String>) -> Condition {
    match failure {
        Some(cause) => Condition::failed(REBOOTING, FAILED, cause),
        None => Condition::failed(REBOOTING, SUCCEEDED, "the node has booted again and is Ready"),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{at, claim, node};

    #[test]
    fn only_some_xids_are_cured() {
        let reasons = ["NvidiaXID48Error", "NvidiaXID79Error", "NvidiaFabricError", "NvidiaXIDError"];
        assert_eq!(reasons.map(cures), [true, false, false, false]);
    }

    #[test]
    fn a_reboot_has_worked_only_once_the_boot_id_has_changed() {
        let booted = |id: &str| node("n", json!({"status": {"nodeInfo": {"bootID": id}}}));
        let mut object = claim("c", json!({})).to_api();
        let step = |object: &api::NodeClaim, id, second| next(&object.try_into().unwrap(), &booted(id), at(second));
        assert_eq!(step(&object, "a", 0), None);
        for _ in 0..2 {
            request(&mut object, &booted("a"), &Wish::unused("test"), at(0));
        }
        assert_eq!(exhausted(&(&object).try_into().unwrap()), None, "a repeated request counts once");
        assert_eq!(step(&object, "a", 1), Some(Step::Drain));
        note_issued(&mut object, at(10));
        assert_eq!(step(&object, "a", 1209), Some(Step::AwaitBoot));
        assert!(matches!(step(&object, "a", 1210), Some(Step::End(Some(_)))));
        assert_eq!(step(&object, "b", 1210), Some(Step::End(None)));
    }
}

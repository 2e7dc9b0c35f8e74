//! Whether a node still is what its pool and class would launch.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;
use tenon_api::{Conditions, condition::READY, ec2nodeclass::EC2NodeClassStatus, keys, nodeclaim::DRIFTED};
use tenon_catalog::{Catalog, image_for, labels};
use tenon_cloud::Instance;
use tenon_model::{CapacityType, Machine, NodeClaim, NodeClass, NodePool, Requirement, canonical_key};

use crate::{nodeclass, nodepool, time::elapsed};

/// EC2's listings can lag behind what it launches.
const TYPE_GRACE: Duration = Duration::from_hours(1);

/// The reasons that rest on a listing of instances, which may be a minute old.
pub const BY_INSTANCE: [&str; 3] = ["SecurityGroupDrift", "SubnetDrift", "CapacityReservationDrift"];

/// What EC2 says of an instance, as far as drift and lapsed reservations turn on it.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Attachments {
    pub subnet: String,
    pub security_groups: BTreeSet<String>,
    pub capacity_type: CapacityType,
    pub reservation: Option<String>,
}

impl From<&Instance> for Attachments {
    fn from(instance: &Instance) -> Self {
        Self {
            subnet: instance.subnet.clone(),
            security_groups: instance.security_groups.iter().cloned().collect(),
            capacity_type: instance.capacity_type,
            reservation: instance.reservation.clone(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Current,
    /// A reason and a message.
    Drifted(&'static str, String),
    /// Something could not be compared, so the last verdict stands.
    Unknown,
}

/// What the nodes of one pool are compared with.
pub struct Standard<'a> {
    pool: &'a NodePool,
    pool_hash: String,
    class: Option<(&'a NodeClass, String)>,
    catalog: &'a Catalog,
}

impl<'a> Standard<'a> {
    pub fn new(pool: &'a NodePool, class: Option<&'a NodeClass>, catalog: &'a Catalog) -> Self {
        let class = class.map(|class| (class, nodeclass::hash(&class.object.spec)));
        Self { pool, pool_hash: nodepool::hash(&pool.object), class, catalog }
    }

    /// The first difference wins. A check that cannot be made upholds only a drift of its own finding.
    pub fn judge(
        &self,
        claim: &NodeClaim,
        machine: Machine,
        instance: Option<&Attachments>,
        now: Timestamp,
    ) -> Verdict {
        let status = self.ready_status();
        let checks: [(&[&str], &dyn Fn() -> Verdict); 6] = [
            (&["NodePoolDrifted"], &|| self.template(claim)),
            (&["RequirementsDrifted"], &|| self.requirements(machine)),
            (&["InstanceTypeNotFound"], &|| self.offering(claim, now)),
            (&["NodeClassDrift"], &|| self.class_spec(claim)),
            (&["AMIDrift", "PlacementGroupDrift"], &|| {
                status.map_or(Verdict::Unknown, |it| self.selections(claim, it))
            }),
            (&BY_INSTANCE, &|| status.zip(instance).map_or(Verdict::Unknown, |(status, it)| attachments(status, it))),
        ];
        let standing = claim.condition(DRIFTED).map_or("", |drift| drift.reason.as_str());
        let finding = |(reasons, check): (&[&str], &dyn Fn() -> Verdict)| match check() {
            Verdict::Current => None,
            Verdict::Unknown if !reasons.contains(&standing) => None,
            verdict => Some(verdict),
        };
        checks.into_iter().find_map(finding).unwrap_or(Verdict::Current)
    }

    fn template(&self, claim: &NodeClaim) -> Verdict {
        let stamp = (keys::NODE_POOL_HASH, keys::NODE_POOL_HASH_VERSION, nodepool::HASH_VERSION);
        compare(claim, stamp, &self.pool_hash, || {
            Verdict::Drifted("NodePoolDrifted", format!("the template of NodePool {} has changed", self.pool.name))
        })
    }

    fn requirements(&self, machine: Machine) -> Verdict {
        // Other labels may still be on their way to a node that is starting.
        let is_settled = machine.claim.is_some_and(NodeClaim::is_initialized);
        let is_unmet = |required: &&Requirement| {
            let key = canonical_key(&required.key);
            let value = machine.claim.and_then(|claim| claim.label(key)).or_else(|| machine.label(key));
            let value = value.or((key == labels::TENANCY).then_some("default"));
            !required.admits(value) && (value.is_some() || is_settled)
        };
        self.pool.requirements.iter().find(is_unmet).map_or(Verdict::Current, |required| {
            Verdict::Drifted("RequirementsDrifted", format!("NodePool {} now requires {required}", self.pool.name))
        })
    }

    /// Goes by what EC2 lists, so neither a shortage nor a missing price counts.
    fn offering(&self, claim: &NodeClaim, now: Timestamp) -> Verdict {
        let Some(offered) = &self.catalog.offered else { return Verdict::Unknown };
        let [Some(name), Some(zone), Some(bought)] =
            [keys::INSTANCE_TYPE, keys::ZONE, keys::CAPACITY_TYPE].map(|key| claim.label(key))
        else {
            return Verdict::Unknown;
        };
        let in_zone = offered.get(name).is_some_and(|zones| zones.contains(zone));
        let is_listed = self.catalog.facts(name).is_some_and(|facts| match bought.parse() {
            // A reservation can hold what is not for sale.
            Ok(CapacityType::Reserved) => true,
            Ok(CapacityType::Spot) => in_zone && facts.spot,
            _ => in_zone,
        });
        if is_listed || claim.created().is_none_or(|created| elapsed(created, now) < TYPE_GRACE) {
            return Verdict::Current;
        }
        Verdict::Drifted("InstanceTypeNotFound", format!("EC2 no longer offers {bought} {name} in {zone}"))
    }

    fn class_spec(&self, claim: &NodeClaim) -> Verdict {
        let Some((class, hash)) = &self.class else { return Verdict::Unknown };
        let stamp = (keys::NODE_CLASS_HASH, keys::NODE_CLASS_HASH_VERSION, nodeclass::HASH_VERSION);
        compare(claim, stamp, hash, || {
            Verdict::Drifted("NodeClassDrift", format!("EC2NodeClass {} has changed", class.name))
        })
    }

    /// A class that is not ready may select nothing at all, which is no reason to replace its nodes.
    fn ready_status(&self) -> Option<&'a EC2NodeClassStatus> {
        let class = &self.class.as_ref()?.0.object;
        let status = class.status.as_ref()?;
        let ready = status.conditions.find(READY)?;
        (ready.is_true() && ready.observed_generation == class.metadata.generation).then_some(status)
    }

    fn selections(&self, claim: &NodeClaim, status: &EC2NodeClassStatus) -> Verdict {
        // Where several of the class's images suit a node, Karpenter may have chosen another than Tenon would.
        let is_selected = |id: &str| {
            status.amis.iter().any(|it| it.id == id && image_for(std::slice::from_ref(it), claim.labels()).is_some())
        };
        if let Some((booted, image)) =
            claim.image().filter(|id| !is_selected(id)).zip(image_for(&status.amis, claim.labels()))
        {
            return Verdict::Drifted("AMIDrift", format!("it runs {booted}, and its class now selects {}", image.id));
        }
        let group = self.catalog.placement_groups.get(self.pool.class_name()).map(|group| group.id.as_str());
        if let Some((own, group)) =
            claim.label(labels::PLACEMENT_GROUP_ID).zip(group).filter(|(own, group)| own != group)
        {
            return Verdict::Drifted(
                "PlacementGroupDrift",
                format!("it is in {own}, and its class now selects {group}"),
            );
        }
        Verdict::Current
    }
}

/// `stamp` names the annotations of a hash and of its version, and gives the version that can be compared.
fn compare(claim: &NodeClaim, stamp: (&str, &str, &str), current: &str, drifted: impl Fn() -> Verdict) -> Verdict {
    match (claim.annotation(stamp.0), claim.annotation(stamp.1)) {
        (Some(_), version) if version != Some(stamp.2) => Verdict::Unknown,
        (Some(hash), _) if hash != current => drifted(),
        _ => Verdict::Current,
    }
}

fn attachments(status: &EC2NodeClassStatus, instance: &Attachments) -> Verdict {
    let groups: BTreeSet<_> = status.security_groups.iter().map(|group| group.id.clone()).collect();
    let deselected = |reason, id: &str| Verdict::Drifted(reason, format!("its class no longer selects {id}"));
    // EC2 lists neither subnet nor groups for an instance that is ending.
    if instance.subnet.is_empty() || instance.security_groups.is_empty() {
        Verdict::Unknown
    } else if let Some(group) = instance.security_groups.symmetric_difference(&groups).next() {
        Verdict::Drifted("SecurityGroupDrift", format!("it and its class differ in security group {group}"))
    } else if status.subnets.iter().all(|subnet| subnet.id != instance.subnet) {
        deselected("SubnetDrift", &instance.subnet)
    } else {
        let gone = instance.reservation.as_ref().filter(|id| status.capacity_reservations.iter().all(|r| r.id != **id));
        gone.map_or(Verdict::Current, |id| deselected("CapacityReservationDrift", id))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::{at, claim, class, merged, passed, pool};

    fn instance() -> Attachments {
        Attachments {
            subnet: "subnet-1".into(),
            security_groups: ["sg-1".to_owned()].into(),
            capacity_type: CapacityType::OnDemand,
            reservation: None,
        }
    }

    /// The verdict on a node of the plain pool and class, after these changes to them and to its claim.
    fn after(pool_patch: Value, class_patch: Value, claim_patch: Value) -> &'static str {
        let status = json!({"status": {
            "subnets": [{"id": "subnet-1", "zone": "z"}], "securityGroups": [{"id": "sg-1"}],
            "amis": [{"id": "ami-1", "requirements": []}],
            "conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": at(0)}],
        }});
        let annotations = json!({
            keys::NODE_POOL_HASH: nodepool::hash(&pool("pool", json!({})).object),
            keys::NODE_POOL_HASH_VERSION: nodepool::HASH_VERSION,
            keys::NODE_CLASS_HASH: nodeclass::hash(&class(json!({})).object.spec),
            keys::NODE_CLASS_HASH_VERSION: nodeclass::HASH_VERSION,
        });
        let metadata = json!({"metadata": {"annotations": annotations, "labels": {keys::ZONE: "z"}}});
        let claim = claim("c", merged(merged(passed(&["Initialized"], 0), metadata), claim_patch));
        let (pool, class, catalog) =
            (pool("pool", pool_patch), class(merged(status, class_patch)), Catalog::of([], [].into()));
        let machine = Machine { claim: Some(&claim), node: None };
        match Standard::new(&pool, Some(&class), &catalog).judge(&claim, machine, Some(&instance()), at(0)) {
            Verdict::Current => "current",
            Verdict::Unknown => "unknown",
            Verdict::Drifted(reason, _) => reason,
        }
    }

    #[test]
    fn a_pool_drifts_its_nodes_by_its_template_or_by_narrowing() {
        let requires = |key, values| json!({"requirements": [{"key": key, "operator": "In", "values": values}]});
        for (template, expected) in [
            (json!({}), "current"),
            (json!({"expireAfter": "1h"}), "NodePoolDrifted"),
            (requires(keys::ZONE, ["y", "z"]), "current"),
            (requires(labels::TENANCY, ["default", "dedicated"]), "current"),
            (requires(keys::ZONE, ["x", "y"]), "RequirementsDrifted"),
            (requires("team", ["a", "b"]), "RequirementsDrifted"),
        ] {
            assert_eq!(
                after(json!({"spec": {"template": {"spec": template}}}), json!({}), json!({})),
                expected,
                "{template}"
            );
        }
    }

    #[test]
    fn a_class_drifts_its_nodes_by_its_spec_or_by_what_it_selects_once_it_is_ready() {
        for (patch, expected) in [
            (json!({"spec": {"userData": "x"}}), "NodeClassDrift"),
            (json!({"status": {"amis": [{"id": "ami-2", "requirements": []}]}}), "AMIDrift"),
            (
                json!({"status": {"amis": [{"id": "ami-2", "requirements": []}, {"id": "ami-1", "requirements": []}]}}),
                "current",
            ),
            (json!({"status": {"securityGroups": [{"id": "sg-1"}, {"id": "sg-2"}]}}), "SecurityGroupDrift"),
            (json!({"status": {"subnets": [{"id": "subnet-2", "zone": "z"}]}}), "SubnetDrift"),
            (json!({"status": {"subnets": [], "conditions": []}}), "current"),
            (json!({"metadata": {"generation": 2}, "status": {"subnets": []}}), "current"),
        ] {
            assert_eq!(after(json!({}), patch.clone(), json!({})), expected, "{patch}");
        }
    }

    #[test]
    fn an_old_node_drifts_once_ec2_stops_listing_its_offering() {
        let offered = [("g5.xlarge".to_owned(), ["z".to_owned()].into())];
        let catalog = Catalog { offered: Some(std::sync::Arc::new(offered.into())), ..Catalog::builtin() };
        let pool = pool("pool", json!({}));
        for (name, zone, bought, second, drifts) in [
            ("g5.xlarge", "z", "spot", 3600, false),
            ("g5.xlarge", "y", "on-demand", 3600, true),
            ("g5.xlarge", "y", "on-demand", 3599, false),
            ("g5.xlarge", "y", "reserved", 3600, false),
            ("g0.xlarge", "z", "reserved", 3600, true),
        ] {
            let labels = json!({keys::INSTANCE_TYPE: name, keys::ZONE: zone, keys::CAPACITY_TYPE: bought});
            let claim = claim("c", json!({"metadata": {"labels": labels}}));
            let machine = Machine { claim: Some(&claim), node: None };
            let verdict = Standard::new(&pool, None, &catalog).judge(&claim, machine, None, at(second));
            assert_eq!(matches!(verdict, Verdict::Drifted("InstanceTypeNotFound", _)), drifts, "{labels} at {second}");
        }
    }

    #[test]
    fn a_hash_of_karpenters_is_not_compared() {
        let foreign =
            json!({"metadata": {"annotations": {keys::NODE_CLASS_HASH: "1", keys::NODE_CLASS_HASH_VERSION: "v6"}}});
        assert_eq!(after(json!({}), json!({}), foreign), "current");
    }

    #[test]
    fn an_unready_class_upholds_its_own_drift_but_not_one_that_was_undone() {
        for (reason, expected) in [("AMIDrift", "unknown"), ("SubnetDrift", "unknown"), ("NodePoolDrifted", "current")]
        {
            let drifted = json!({"type": DRIFTED, "status": "True", "reason": reason, "lastTransitionTime": at(0)});
            let (unready, claim) =
                (json!({"status": {"conditions": []}}), json!({"status": {"conditions": [drifted]}}));
            assert_eq!(after(json!({}), unready, claim), expected, "{reason}");
        }
    }
}

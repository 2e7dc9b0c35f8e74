//! Names of labels, annotations, taints and finalizers.

// Labels that Kubernetes defines.
pub const ARCH: &str = "kubernetes.io/arch";
pub const HOSTNAME: &str = "kubernetes.io/hostname";
pub const INSTANCE_TYPE: &str = "node.kubernetes.io/instance-type";
pub const OS: &str = "kubernetes.io/os";
pub const REGION: &str = "topology.kubernetes.io/region";
pub const WINDOWS_BUILD: &str = "node.kubernetes.io/windows-build";
pub const ZONE: &str = "topology.kubernetes.io/zone";
pub const EXCLUDE_FROM_LOAD_BALANCERS: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

// Labels that Karpenter's API defines.
pub const CAPACITY_TYPE: &str = "karpenter.sh/capacity-type";
pub const DO_NOT_SYNC_TAINTS: &str = "karpenter.sh/do-not-sync-taints";
pub const INITIALIZED: &str = "karpenter.sh/initialized";
/// Names the node class, and so marks a Node as managed.
pub const NODE_CLASS: &str = "karpenter.k8s.aws/ec2nodeclass";
pub const NODE_POOL: &str = "karpenter.sh/nodepool";
pub const REGISTERED: &str = "karpenter.sh/registered";

// Annotations that Karpenter's API defines.
pub const CAPACITY_OVERLAY_APPLIED: &str = "karpenter.sh/capacity-overlay-applied";
pub const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";
pub const DO_NOT_REPAIR: &str = "karpenter.sh/do-not-repair";
pub const INSTANCE_PROFILE_NAME: &str = "karpenter.k8s.aws/instance-profile-name";
pub const MIN_VALUES_RELAXED: &str = "karpenter.sh/nodeclaim-min-values-relaxed";
pub const NODE_CLASS_HASH: &str = "karpenter.k8s.aws/ec2nodeclass-hash";
pub const NODE_CLASS_HASH_VERSION: &str = "karpenter.k8s.aws/ec2nodeclass-hash-version";
pub const NODE_POOL_HASH: &str = "karpenter.sh/nodepool-hash";
pub const NODE_POOL_HASH_VERSION: &str = "karpenter.sh/nodepool-hash-version";
pub const PRICE_OVERLAY_APPLIED: &str = "karpenter.sh/price-overlay-applied";
pub const REQUESTED_DRA_DRIVERS: &str = "karpenter.sh/requested-dra-drivers";
pub const TERMINATION_TIMESTAMP: &str = "karpenter.sh/nodeclaim-termination-timestamp";

/// Cluster Autoscaler's, on a pod.
pub const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";

// Annotations that Tenon writes.
/// On a NodePool: its fruitless launches, and the images that are known to work.
pub const BRAKE: &str = "tenon.sh/brake";
/// On a NodeClaim: what it was bought for, and its place in the order in which nodes open.
pub const PURPOSE: &str = "tenon.sh/purpose";
/// On a NodePool: where its real nodes have differed from the prediction.
pub const LEARNT: &str = "tenon.sh/learnt";
/// On a NodePool: how long the pods that consolidation could have moved have run before they ended by themselves.
pub const LIFETIMES: &str = "tenon.sh/lifetimes";
/// On the Lease: since when no leader has counted what the nodes cost.
pub const UNCOUNTED_SINCE: &str = "tenon.sh/uncounted-since";
/// On a NodeClaim: digests of the DeviceProfiles that were in force at its launch.
pub const DEVICE_PROFILES: &str = "tenon.sh/device-profiles";
/// On a NodeClaim: the shapes of the pods that it was bought for, with their counts.
pub const BOOKING: &str = "tenon.sh/booking";
/// On a NodeClaim: the launch that is under way, until its outcome is in the status.
pub const LAUNCH: &str = "tenon.sh/launch";
/// On a ProvisioningRequest: the latest attempt to find it room.
pub const ATTEMPT: &str = "tenon.sh/attempt";
/// On a NodeClaim: how many pods of each of a ProvisioningRequest's pod sets it is booked for.
pub const SEATS: &str = "tenon.sh/seats";
/// A label, on the nodes of a ProvisioningRequest: the request's UID.
pub const BOOKED_FOR: &str = "tenon.sh/booked-for";
/// On a Node: Tenon has cordoned it until its turn to open comes.
pub const HELD: &str = "tenon.sh/held";
/// On a NodeClaim that Karpenter made: when Tenon took it over, in RFC 3339.
pub const ADOPTED: &str = "tenon.sh/adopted";
/// On a NodeClaim: the move that is about to remove it.
pub const DISRUPTION: &str = "tenon.sh/disruption";
/// On a NodeClaim that a move launched: the NodeClaims that it replaces, separated by commas.
pub const REPLACES: &str = "tenon.sh/replaces";
/// On a NodeClaim that a staged move launched: the NodeClaims of its later stages, separated by commas.
pub const AWAITS: &str = "tenon.sh/awaits";
/// On a NodeClaim: when its node's present spell of ill health began, in RFC 3339.
pub const UNHEALTHY_SINCE: &str = "tenon.sh/unhealthy-since";
/// On a Node that should go: Tenon has cordoned it until its protected pods end.
pub const AWAITING_JOBS: &str = "tenon.sh/awaiting-jobs";
/// On a Node: Tenon has cordoned it, and opens it only for pods that are worth its price.
pub const CLOSED_FOR_COST: &str = "tenon.sh/closed-for-cost";
/// On a NodeClaim: when it was first closed to wait for its protected pods, in RFC 3339.
pub const WAITING_SINCE: &str = "tenon.sh/waiting-since";
/// On a NodeClaim that Tenon has decided to delete: the cause.
pub const REMOVAL: &str = "tenon.sh/removal";
/// On a NodeClaim: failed status checks and scheduled maintenance that AWS has reported.
pub const NOTICES: &str = "tenon.sh/notices";
/// On a NodeClaim: how often it has been rebooted for repair, and the boot id before the last time.
pub const REBOOTS: &str = "tenon.sh/reboots";

/// On a NodePool, as `false`: its nodes take any pod that fits, whatever they cost.
pub const CLOSE_COSTLY_NODES: &str = "tenon.sh/close-costly-nodes";
/// On a NodePool, as `true`: its GPU pods may be evicted whatever owns them.
pub const EVICT_GPU_JOBS: &str = "tenon.sh/evict-gpu-jobs";

// Annotations that a user may put on a NodePool, each a duration.
pub const LAUNCH_TIMEOUT: &str = "tenon.sh/launch-timeout";
pub const REGISTRATION_TIMEOUT: &str = "tenon.sh/registration-timeout";
pub const INITIALIZATION_TIMEOUT: &str = "tenon.sh/initialization-timeout";
pub const REPAIR_AFTER: &str = "tenon.sh/repair-after";

/// `NoSchedule`, on a node that is being replaced or removed.
pub const DISRUPTED_TAINT: &str = "karpenter.sh/disrupted";
/// `NoSchedule`, on a node that is being rebooted for repair.
pub const REBOOTING_TAINT: &str = "karpenter.sh/rebooting";
/// `NoExecute`, from boot until the Node has been given its claim's labels and taints.
pub const UNREGISTERED_TAINT: &str = "karpenter.sh/unregistered";
/// `NoSchedule`, until kube-controller-manager has seen the node ready.
pub const NOT_READY_TAINT: &str = "node.kubernetes.io/not-ready";
/// On NodeClaims and their Nodes, until the instance has ended.
pub const TERMINATION_FINALIZER: &str = "karpenter.sh/termination";
/// On a node class, until its NodeClaims have gone.
pub const NODE_CLASS_FINALIZER: &str = "karpenter.k8s.aws/termination";

/// The group of the one kind of node class that Tenon serves.
pub const NODE_CLASS_GROUP: &str = "karpenter.k8s.aws";
pub const NODE_CLASS_KIND: &str = "EC2NodeClass";

/// The current name of a label that also has a beta name.
pub fn normalize(key: &str) -> &str {
    match key {
        "failure-domain.beta.kubernetes.io/zone" => ZONE,
        "failure-domain.beta.kubernetes.io/region" => REGION,
        "beta.kubernetes.io/arch" => ARCH,
        "beta.kubernetes.io/os" => OS,
        "beta.kubernetes.io/instance-type" => INSTANCE_TYPE,
        _ => key,
    }
}

/// Whether the API server accepts `key` as the key of a label or a taint.
pub fn is_qualified_name(key: &str) -> bool {
    let is_word = |word: &str, inner: fn(char) -> bool| {
        let is_edge = |c: char| c.is_ascii_alphanumeric();
        word.starts_with(is_edge) && word.ends_with(is_edge) && word.chars().all(inner)
    };
    let is_dns_label = |label| is_word(label, |c| matches!(c, 'a'..='z' | '0'..='9' | '-'));
    let (domain, name) = key.split_once('/').map_or((None, key), |(domain, name)| (Some(domain), name));
    domain.is_none_or(|domain| domain.len() <= 253 && domain.split('.').all(is_dns_label))
        && name.len() <= 63
        && is_word(name, |c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

/// Whether a label is one that no template or requirement may name.
pub fn is_restricted(key: &str) -> bool {
    let in_domain = |(domain, _): (&str, &str)| domain == "karpenter.sh" || domain.ends_with(".karpenter.sh");
    key == HOSTNAME || (key != CAPACITY_TYPE && key != NODE_POOL && key.split_once('/').is_some_and(in_domain))
}

/// Whether a taint is one that a healthy node loses by itself while it boots.
pub fn is_ephemeral_taint(key: &str, effect: &str) -> bool {
    key.starts_with("readiness.k8s.io/")
        || matches!(
            (key, effect),
            (NOT_READY_TAINT | UNREGISTERED_TAINT, "NoSchedule" | "NoExecute")
                | ("node.kubernetes.io/unreachable" | "node.cloudprovider.kubernetes.io/uninitialized", "NoSchedule")
        )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_hostname_and_unknown_keys_of_the_api_group_are_restricted() {
        for key in [HOSTNAME, REGISTERED, "sub.karpenter.sh/x"] {
            assert!(is_restricted(key), "{key}");
        }
        for key in [CAPACITY_TYPE, NODE_POOL, ZONE, "notkarpenter.sh/x", "karpenter.sh", "node-role.kubernetes.io/x"] {
            assert!(!is_restricted(key), "{key}");
        }
    }
}

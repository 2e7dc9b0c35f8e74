//! What to do about each reason.

pub(super) fn for_reason(reason: &str) -> String {
    let advice = match reason {
        "DraIgnored" => "Unset IGNORE_DRA_REQUESTS, on Kubernetes 1.34 or later, or ask for GPUs by nvidia.com/gpu.",
        "MissingReference" | "PodTemplateNotFound" | "ScalableRefNotFound" => {
            "Create that object, or correct its name."
        }
        "VolumeNotUsable" => "Fix the claim or its StorageClass. A class for new nodes needs WaitForFirstConsumer.",
        "NoNodePool" | "NoRoom" => "Apply a NodePool that can run the pod; config/samples has examples.",
        "NodePoolUnusable" | "NotReady" => "Run `tenon doctor`, which checks each pool and its class.",
        "UntoleratedTaint" => "Add the toleration to the pod, or a pool without the taint.",
        "NoMatchingLabels" | "MinValuesNotMet" => {
            "Loosen the pod's selector or the pool's requirements. `tenon catalog TYPE` shows a type's labels."
        }
        "OnlyFractionalGpus" => "Allow a family with whole GPUs in the pool, or select the fraction in the pod.",
        "InsufficientResources" => "Lower the request, or allow larger types in the pool; `tenon catalog` lists them.",
        "DriverWillNotRun" => "Give the driver's DaemonSet the toleration, or the pool the label, that is named above.",
        "HostPortConflict" => "Use another host port, or keep the DaemonSet off this pool.",
        "CapacityUnavailable" | "ReservationFull" | "CapacityIsNotFound" => {
            "Tenon keeps trying. More instance types, zones or capacity types in the pool improve the odds."
        }
        "TopologySpread" | "PodAffinity" | "PodAntiAffinity" => "Loosen the rule, or give the pool more zones.",
        "SharedClaimNodeFull" => {
            "Pods that share a claim share a node: run fewer, or give each a claim from a template."
        }
        "NodePoolLimit" => "Raise the pool's limits, or free some of its nodes.",
        "LaunchesHeld" => {
            "See `tenon explain nodepool/NAME`. Once the cause is fixed, any edit of the pool or its class lifts the hold."
        }
        "AwaitingProvisioningRequest" => "See `tenon explain provisioningrequest/NAME`.",
        "LaunchPending" => {
            "The controller does this within seconds. If the Events do not say why it has not, run `tenon doctor`."
        }
        "SchedulingGated" => "Whatever set the gate, often Kueue, must remove it.",
        "Unusable" | "InvalidRequest" | "GangInvalid" => "Correct that field.",
        "FleetLimit" => "Raise the FleetLimit that is named, or wait for nodes to go; `tenon status` shows what runs.",
        "GangOverQuota" => "Raise the quota of the queue that is named, or wait for its other jobs to end.",
        "GangIncomplete" | "GangNotFound" => {
            "Check the job's replicas against its group's minimum, and that the group exists."
        }
        "DeviceProfileContradicted" => {
            "Correct the DeviceProfile, or the driver's settings: real nodes differ from it."
        }
        "WriteRefused" => "Look for an admission policy or a missing RBAC rule. Tenon tries again by itself.",
        "NodeNotFound" => {
            "Wait: an instance takes a minute or two to join. After that, check the node role's access entry, the route to \
             the cluster and the instance's console output."
        }
        "NodeNotReady" => "Wait a minute. After that, check the pod of the network plugin on the node.",
        "ResourceNotRegistered" | "DRADriverPoolsNotPublished" | "GpusNotPartitioned" | "LabelNotSet" => {
            "Wait a few minutes for the driver. After that, check its pod as the message says, and run `tenon doctor`."
        }
        "StartupTaintsExist" | "KnownEphemeralTaintsExist" | "DeviceStartupTaintsExist" | "UndeclaredTaintsExist" => {
            "Check that whatever should remove the taint runs on the node, or declare it in the pool."
        }
        "DisruptionBlocked" | "Draining" => {
            "Wait, or lift the protection or budget that is named. A pool's terminationGracePeriod bounds such waits."
        }
        "NodeRepairBlocked" => {
            "Look for a cause that the nodes share, or lift what is named. Deleting the node replaces it."
        }
        "AwaitingVolumeDetachment" => "Wait. If it lasts, check the CSI driver.",
        "Unconsolidatable" => "Nothing. `tenon plan --from-cluster --consolidate` shows what could be saved.",
        "Expired" | "CapacityReservationTimeExpired" => "Fix the cause that is quoted, if any, and make a new request.",
        "AwaitingProbe" | "LaunchDeferred" | "NodesStarting" | "RequiresNewCapacity" | "AttemptReleased" => {
            "Wait for the nodes that are starting; `tenon status` shows them."
        }
        "Ready"
        | "Bound"
        | "Finished"
        | "Terminating"
        | "DaemonPod"
        | "NotManaged"
        | "NotACandidate"
        | "FitsExistingNode"
        | "FitsExistingCapacity"
        | "CapacityIsFound"
        | "CapacityIsProvisioned"
        | "Empty"
        | "Underutilized"
        | "Drifted"
        | "Retired"
        | "RebootRequested"
        | "RebootIssued"
        | "OtherClass"
        | "NotServed" => "Nothing.",
        _ if reason.contains("Device") || reason.contains("Selector") => {
            "Compare the claim with `tenon catalog TYPE -o yaml`, which shows what each type publishes."
        }
        _ => return format!("Follow the message above. docs/troubleshooting.md has a row for {reason}."),
    };
    advice.to_owned()
}

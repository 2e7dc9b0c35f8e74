//! What to do about each reason. Those of a starting node are not here: their messages hold the fix.

pub(super) fn for_reason(reason: &str) -> Option<&'static str> {
    Some(match reason {
        "DraIgnored" => "Unset IGNORE_DRA_REQUESTS, on Kubernetes 1.34 or later, or ask for GPUs by nvidia.com/gpu.",
        "MissingReference" | "PodTemplateNotFound" | "ScalableRefNotFound" => {
            "Create that object, or correct its name."
        }
        "VolumeNotUsable" => "Mend the claim or its StorageClass. A class for new nodes needs WaitForFirstConsumer.",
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
            "See `tenon explain nodepool/NAME`. Once the cause is mended, any edit of the pool or its class lifts the hold."
        }
        "AwaitingProvisioningRequest" => "See `tenon explain provisioningrequest/NAME`.",
        "LaunchPending" => {
            "The controller does this within seconds. If the Events do not say why it has not, run `tenon doctor`."
        }
        "SchedulingGated" => "Whatever set the gate, often Kueue, must remove it.",
        "Unusable" | "InvalidRequest" => "Correct that field.",
        _ if reason.contains("Device") || reason.contains("Selector") => {
            "Compare the claim with `tenon catalog TYPE -o yaml`, which shows what each type publishes."
        }
        _ => return None,
    })
}

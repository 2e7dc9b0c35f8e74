//! Where each framework's kinds keep their pod templates and counts. A new kind is a row.
//!
//! A path names fields from the object's root, or from a role's own part of it. `*` stands for each item of a list, or
//! each value of a mapping.

use tenon_model::gang::{leader_worker_set, volcano};

pub(super) struct Framework {
    pub kind: &'static str,
    /// Any version of it is read.
    pub group: &'static str,
    /// Where the paths of its roles start.
    pub root: &'static str,
    pub roles: &'static [Role],
    /// The labels in which its pods carry its name, and the name of their role.
    pub name_label: Option<&'static str>,
    pub role_label: Option<&'static str>,
    /// A field that holds back all its pods while it is true.
    pub suspend: Option<&'static str>,
    /// For a kind that runs to an end: a field of its status, and the values that mean the end.
    pub end: Option<(&'static str, &'static [&'static str])>,
    /// A field that has its operator make a PodGroup, with `minAvailable` and `queue`.
    pub gang_policy: Option<&'static str>,
}

/// Some pods of one template.
pub(super) struct Role {
    pub at: &'static str,
    pub name: Name,
    /// The first that is present.
    pub templates: &'static [&'static str],
    /// How many pods: the product of these.
    pub count: &'static [Count],
    pub layout: Layout,
}

pub(super) enum Name {
    /// The kind has one role, so its pods are named `<name>-<index>`.
    None,
    Fixed(&'static str),
    Field(&'static str),
    /// The role's key in its mapping.
    Key,
}

pub(super) struct Count {
    pub field: &'static str,
    pub default: usize,
    pub at_least: Option<&'static str>,
    pub at_most: Option<&'static str>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Layout {
    Flat,
    /// The first count is of numbered groups, each of which has one leader.
    Leaders,
    /// The second count is the size of each group, with its leader.
    Workers,
}

/// As the field of an `end`: the types of the conditions that are true.
pub(super) const CONDITIONS: &str = "conditions";

const fn count(field: &'static str, default: usize) -> Count {
    Count { field, default, at_least: None, at_most: None }
}

const fn role(at: &'static str, name: Name, templates: &'static [&str], count: &'static [Count]) -> Role {
    Role { at, name, templates, count, layout: Layout::Flat }
}

const TEMPLATE: &[&str] = &["template"];
const REPLICAS: &[Count] = &[count("replicas", 1)];

const PLAIN: Framework = Framework {
    kind: "",
    group: "",
    root: "spec",
    roles: &[role("", Name::None, TEMPLATE, REPLICAS)],
    name_label: None,
    role_label: None,
    suspend: None,
    end: None,
    gang_policy: None,
};

const JOB_SET: Framework = Framework {
    kind: "JobSet",
    group: "jobset.x-k8s.io",
    roles: &[role(
        "replicatedJobs.*",
        Name::Field("name"),
        &["template.spec.template"],
        &[
            count("replicas", 1),
            Count { at_most: Some("template.spec.completions"), ..count("template.spec.parallelism", 1) },
        ],
    )],
    name_label: Some("jobset.sigs.k8s.io/jobset-name"),
    role_label: Some("jobset.sigs.k8s.io/replicatedjob-name"),
    suspend: Some("spec.suspend"),
    end: Some((CONDITIONS, &["Completed", "Complete", "Failed"])),
    ..PLAIN
};

pub(super) const RAY_CLUSTER_LABEL: &str = "ray.io/cluster";

const RAY_WORKERS: &[Count] = &[
    Count { at_least: Some("minReplicas"), at_most: Some("maxReplicas"), ..count("replicas", 0) },
    count("numOfHosts", 1),
];

const RAY: Framework = Framework {
    kind: "RayCluster",
    group: "ray.io",
    roles: &[
        role("headGroupSpec", Name::Fixed("headgroup"), TEMPLATE, &[]),
        role("workerGroupSpecs.*", Name::Field("groupName"), TEMPLATE, RAY_WORKERS),
    ],
    name_label: Some(RAY_CLUSTER_LABEL),
    role_label: Some("ray.io/group"),
    suspend: Some("spec.suspend"),
    ..PLAIN
};

const KUBEFLOW: Framework = Framework {
    group: "kubeflow.org",
    roles: &[role("*", Name::Key, TEMPLATE, REPLICAS)],
    name_label: Some("training.kubeflow.org/job-name"),
    role_label: Some("training.kubeflow.org/replica-type"),
    suspend: Some("spec.runPolicy.suspend"),
    end: Some((CONDITIONS, &["Succeeded", "Failed"])),
    gang_policy: Some("spec.runPolicy.schedulingPolicy"),
    ..PLAIN
};

pub(super) const FRAMEWORKS: &[Framework] = &[
    JOB_SET,
    Framework {
        kind: "LeaderWorkerSet",
        group: "leaderworkerset.x-k8s.io",
        roles: &[
            Role {
                layout: Layout::Leaders,
                ..role(
                    "",
                    Name::None,
                    &["leaderWorkerTemplate.leaderTemplate", "leaderWorkerTemplate.workerTemplate"],
                    REPLICAS,
                )
            },
            Role {
                layout: Layout::Workers,
                ..role(
                    "",
                    Name::None,
                    &["leaderWorkerTemplate.workerTemplate"],
                    &[count("replicas", 1), count("leaderWorkerTemplate.size", 1)],
                )
            },
        ],
        name_label: Some(leader_worker_set::NAME),
        ..PLAIN
    },
    RAY,
    Framework {
        kind: "RayJob",
        roles: &[
            role("rayClusterSpec.headGroupSpec", Name::Fixed("headgroup"), TEMPLATE, &[]),
            role("rayClusterSpec.workerGroupSpecs.*", Name::Field("groupName"), TEMPLATE, RAY_WORKERS),
            role("", Name::Fixed("submitter"), &["submitterPodTemplate"], &[]),
        ],
        end: Some(("jobDeploymentStatus", &["Complete", "Failed"])),
        ..RAY
    },
    Framework {
        kind: "RayService",
        root: "spec.rayClusterConfig",
        suspend: Some("spec.rayClusterConfig.suspend"),
        ..RAY
    },
    Framework { kind: "PyTorchJob", root: "spec.pytorchReplicaSpecs", ..KUBEFLOW },
    Framework { kind: "TFJob", root: "spec.tfReplicaSpecs", ..KUBEFLOW },
    Framework { kind: "XGBoostJob", root: "spec.xgbReplicaSpecs", ..KUBEFLOW },
    Framework { kind: "PaddleJob", root: "spec.paddleReplicaSpecs", ..KUBEFLOW },
    Framework { kind: "JAXJob", root: "spec.jaxReplicaSpecs", ..KUBEFLOW },
    Framework { kind: "MXJob", root: "spec.mxReplicaSpecs", ..KUBEFLOW },
    Framework {
        kind: "MPIJob",
        root: "spec.mpiReplicaSpecs",
        roles: &[
            role("Launcher", Name::Fixed("launcher"), TEMPLATE, REPLICAS),
            role("Worker", Name::Fixed("worker"), TEMPLATE, &[count("replicas", 0)]),
        ],
        role_label: Some("training.kubeflow.org/job-role"),
        ..KUBEFLOW
    },
    // `runtime` fills in the JobSet that it stands for.
    Framework { kind: "TrainJob", group: "trainer.kubeflow.org", gang_policy: Some("spec.podGroupPolicy"), ..JOB_SET },
    Framework {
        kind: "Job",
        group: "batch.volcano.sh",
        roles: &[role("tasks.*", Name::Field("name"), TEMPLATE, &[count("replicas", 0)])],
        name_label: Some(volcano::JOB_NAME),
        role_label: Some(volcano::TASK),
        end: Some((
            "state.phase",
            &["Completing", "Completed", "Failed", "Aborting", "Aborted", "Terminating", "Terminated"],
        )),
        ..PLAIN
    },
    // `runtime` fills in its components.
    Framework {
        kind: "InferenceService",
        group: "serving.kserve.io",
        roles: &[role("components.*", Name::Key, TEMPLATE, REPLICAS)],
        name_label: Some("serving.kserve.io/inferenceservice"),
        role_label: Some("component"),
        ..PLAIN
    },
    Framework { kind: "Rollout", group: "argoproj.io", ..PLAIN },
    Framework { kind: "ReplicationController", ..PLAIN },
    Framework {
        kind: "CronJob",
        group: "batch",
        root: "spec.jobTemplate.spec",
        roles: &[role("", Name::None, TEMPLATE, &[Count { at_most: Some("completions"), ..count("parallelism", 1) }])],
        ..PLAIN
    },
];

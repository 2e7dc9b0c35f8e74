//! Reading manifests, through the crate's public interface.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod files;
mod frameworks;
mod refusals;
mod spellings;
mod warnings;
mod workloads;

use tenon_manifest::Loaded;
use tenon_model::Pod;

const POD: &str = "\
apiVersion: v1
kind: Pod
metadata:
  name: job
spec:
  containers:
  - name: main
    resources:
      requests:
        cpu: '1'
        memory: 2Gi
";

const POOL: &str = "\
apiVersion: karpenter.sh/v1
kind: NodePool
metadata:
  name: gpu
spec:
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
      requirements:
      - key: karpenter.k8s.aws/instance-family
        operator: In
        values: [g5]
";

fn load(text: &str) -> Loaded {
    tenon_manifest::from_str(text).unwrap_or_else(|error| panic!("{error}\n{text}"))
}

fn refusal(text: &str) -> String {
    tenon_manifest::from_str(text).err().unwrap_or_else(|| panic!("accepted:\n{text}")).to_string()
}

fn pods(loaded: &Loaded) -> Vec<Pod> {
    loaded.snapshot.pods.values().map(|pod| Pod::clone(pod)).collect()
}

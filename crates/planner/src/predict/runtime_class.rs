//! What the API server's admission adds to a pod that is made from a template.

use std::sync::Arc;

use tenon_model::{DaemonSet, PodShape, Snapshot};

/// A shape with its RuntimeClass applied. A live pod has been through that already, and comes out the same.
///
/// Manifests often name a RuntimeClass that the cluster has and the input leaves out, so a missing one is no fault.
pub(crate) fn admitted(snapshot: &Snapshot, shape: &Arc<PodShape>) -> Arc<PodShape> {
    let Some(class) = shape.runtime_class.as_ref().and_then(|name| snapshot.runtime_classes.get(name)) else {
        return Arc::clone(shape);
    };
    let mut shape = PodShape::clone(shape);
    if !shape.has_overhead {
        shape.requests.add(&class.overhead);
    }
    shape.node_selector.0.extend(class.node_selector.iter().cloned());
    shape.tolerations.extend(class.tolerations.iter().cloned());
    Arc::new(shape)
}

/// The shape of a DaemonSet's pods, with the default requests of its namespace's LimitRanges too.
pub(crate) fn admitted_daemon(snapshot: &Snapshot, set: &DaemonSet) -> Arc<PodShape> {
    let mut shape = Arc::clone(&set.shape);
    let mut ranges = Snapshot::in_namespace(&snapshot.limit_ranges, &set.key.namespace).peekable();
    if ranges.peek().is_some() {
        let mut spec = (*set.spec).clone();
        ranges.for_each(|(_, range)| range.set_default_requests(&mut spec));
        if let Ok(defaulted) = PodShape::of_template(&spec, &set.labels) {
            Arc::make_mut(&mut shape).requests = defaulted.requests;
        }
    }
    admitted(snapshot, &shape)
}

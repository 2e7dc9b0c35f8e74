//! Cordons and taints on a Node. A cordon lasts as long as one of its recorded reasons does.

use k8s_openapi::api::core::v1 as core;
use kube::ResourceExt;
use tenon_model::{Closure, Effect, Taint};

fn is_ours(node: &core::Node) -> bool {
    Closure::ALL.iter().any(|closure| node.annotations().contains_key(closure.annotation()))
}

/// Somebody else's cordon is not taken over, so that it is never lifted.
pub fn close(node: &mut core::Node, closure: Closure) {
    let was_open = node.spec.get_or_insert_default().unschedulable.replace(true) != Some(true);
    if was_open || is_ours(node) {
        node.annotations_mut().insert(closure.annotation().to_owned(), "true".to_owned());
    }
}

pub fn open(node: &mut core::Node, closure: Closure) {
    if node.annotations_mut().remove(closure.annotation()).is_some() && !is_ours(node) {
        node.spec.get_or_insert_default().unschedulable = None;
        // Its controller would remove the taint too, but at a moment that we could not put in order.
        untaint(node, &Taint::cordon().key);
    }
}

pub fn taint(node: &mut core::Node, key: &str) {
    let taints = node.spec.get_or_insert_default().taints.get_or_insert_default();
    if taints.iter().all(|taint| taint.key != key) {
        taints.push(Taint::new(key, "", Effect::NoSchedule).to_api());
    }
}

pub fn untaint(node: &mut core::Node, key: &str) {
    node.spec.iter_mut().flat_map(|spec| &mut spec.taints).for_each(|taints| taints.retain(|taint| taint.key != key));
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_cordoned(node: &core::Node) -> bool {
        node.spec.as_ref().unwrap().unschedulable == Some(true)
    }

    #[test]
    fn a_node_opens_when_its_last_reason_goes() {
        let mut node = core::Node::default();
        close(&mut node, Closure::Turn);
        close(&mut node, Closure::Removal);
        open(&mut node, Closure::Turn);
        assert!(is_cordoned(&node));
        open(&mut node, Closure::Removal);
        assert!(!is_cordoned(&node));
    }

    #[test]
    fn somebody_elses_cordon_is_not_lifted() {
        let mut node = core::Node::default();
        node.spec.get_or_insert_default().unschedulable = Some(true);
        close(&mut node, Closure::Turn);
        open(&mut node, Closure::Turn);
        assert!(is_cordoned(&node));
    }
}

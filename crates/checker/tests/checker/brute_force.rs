//! On tiny clusters, the plan is as good as the best of all layouts.

use std::cmp::Reverse;

use serde_json::Value;
use tenon_checker::generate::{self, Feature, catalog};
use tenon_checker::{Cluster, Outcome, for_seeds, plan};

fn is_the_best(objects: &[Value]) -> Result<(), String> {
    let plan = plan(objects, catalog());
    let planned = Outcome { placed: Reverse(plan.binding_order.len()), price: plan.price() };
    let (best, layout) = Cluster::new(objects, catalog()).best();
    if planned == best { Ok(()) } else { Err(format!("the plan has {planned:?}, and the best {best:?}: {layout:?}")) }
}

#[test]
fn price_and_refusals_match_on_an_empty_cluster() {
    for_seeds(80, |seed| generate::cluster(seed, &Feature::LOCAL, 5), is_the_best);
}

#[test]
fn price_and_refusals_match_beside_an_existing_node() {
    let features = [&Feature::LOCAL[..], &[Feature::ExistingNodes]].concat();
    for_seeds(60, |seed| generate::cluster(seed, &features, 4), is_the_best);
}

use serde_json::json;
use tenon_api::nodeclaim::LAUNCHED;

use super::*;
use crate::testing::{at, claim, merged, passed, pod, pool, snapshot};

const BACKOFF: Duration = Duration::from_mins(15);
const SHAPE: &str = "00000000000000aa";

fn purpose(planned: i64, image: &str, price: f64) -> Purpose {
    let (image, revision) = (image.to_owned(), "0//0/".to_owned());
    Purpose {
        version: 1,
        planned: at(planned),
        shapes: [SHAPE.into()].into(),
        image,
        price,
        revision,
        ..Purpose::default()
    }
}

fn bought(name: &str, planned: i64, state: serde_json::Value) -> NodeClaim {
    let text = serde_json::to_string(&purpose(planned, "ami-1", 60.0)).unwrap();
    claim(name, merged(state, json!({"metadata": {"annotations": {keys::PURPOSE: text}}})))
}

fn working(name: &str, since: i64) -> NodeClaim {
    bought(name, 0, merged(passed(&[INITIALIZED], since), json!({"status": {"nodeName": name}})))
}

/// A pool whose rounds failed at these seconds.
fn struck(seconds: &[i64]) -> NodePool {
    let mut ledger = Ledger::read(None, "0//0/".into());
    for &second in seconds {
        let (shapes, planned) = ([SHAPE.into()].into(), at(second - 1));
        ledger.strike(
            &Failure {
                planned,
                against_pool: true,
                lengthens_wait: true,
                shapes,
                reason: PODS_NOT_BOUND.into(),
                cause: "c".into(),
            },
            at(second),
        );
    }
    pool("pool", json!({"metadata": {"annotations": {keys::BRAKE: ledger.annotation()}}}))
}

#[test]
fn a_struck_pool_gets_one_probe_when_its_wait_is_over_and_none_is_under_way() {
    let probe = || vec![bought("probe", 0, passed(&[LAUNCHED], 0))];
    let joined = |planned| vec![bought("joined", planned, json!({"status": {"nodeName": "joined"}}))];
    for (case, strikes, claims, second, allowed) in [
        ("never struck", &[][..], probe(), 0, None),
        ("struck once", &[10], vec![], 10, Some(1)),
        ("a probe is under way", &[10], probe(), 10, Some(0)),
        ("a probe has joined", &[10], joined(10), 20, Some(0)),
        ("the unfit node still waits", &[10], joined(9), 20, Some(1)),
        ("struck twice", &[10, 20], vec![], 919, Some(0)),
        ("the wait is over", &[10, 20], vec![], 920, Some(1)),
        ("a node worked before", &[10, 20], vec![working("old", 19)], 30, Some(0)),
        ("a node worked since", &[10, 20], vec![working("new", 21)], 30, None),
    ] {
        let throttle = Brake::of(&snapshot(claims), &struck(strikes), BACKOFF, at(second)).throttle();
        assert_eq!(throttle.and_then(|throttle| throttle.max_nodes), allowed, "{case}");
    }
}

#[test]
fn a_shape_stays_held_until_work_runs_on_a_node_that_was_bought_for_it() {
    let (mut cluster, pool) = (snapshot([working("new", 21)]), struck(&[10, 20]));
    let held =
        |cluster: &Snapshot| Brake::of(cluster, &pool, BACKOFF, at(30)).throttle().map(|it| it.held_shapes.len());
    assert_eq!(held(&cluster), Some(1));
    let pod = pod("p", json!({"spec": {"nodeName": "new"}}));
    cluster.insert(pod.key.clone(), pod);
    assert_eq!(held(&cluster), None);
}

#[test]
fn one_bad_node_among_good_ones_is_not_held_against_the_pool() {
    let (bad, pool) = (bought("bad", 10, json!({})), struck(&[]));
    let against_pool = |others| failure(&snapshot(others), &pool, &bad, "R", "c").unwrap().against_pool;
    assert_eq!([against_pool(vec![working("sibling", 60)]), against_pool(vec![working("old", 5)])], [false, true]);
}

#[test]
fn an_unproven_image_gets_one_node_at_any_price_and_more_only_within_the_limit() {
    let admitted = |claims, prices: [f64; 3]| {
        let mut brake = Brake::of(&snapshot(claims), &struck(&[]), BACKOFF, at(0));
        prices.map(|price| brake.admit(&purpose(0, "ami-1", price), 100.0).is_ok())
    };
    assert_eq!(admitted(vec![], [140.0, 140.0, 1.0]), [true, false, false]);
    assert_eq!(admitted(vec![bought("starting", 0, json!({}))], [30.0, 10.0, 1.0]), [true, true, false]);
    assert_eq!(admitted(vec![working("proof", 0)], [140.0, 140.0, 140.0]), [true, true, true]);
}

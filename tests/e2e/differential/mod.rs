//! Gives the same slices, rules and claims to our allocator and to the real kube-scheduler.
//!
//! `DIFFERENTIAL_CASES` and `DIFFERENTIAL_SEED` make a longer or another run. Case N of a run has the seed plus N.

mod generate;

use std::collections::BTreeMap;

use tenon_dra::{Allocator, SharedUsage};
use tenon_model::{ObjectKey, Snapshot};
use tenon_testbed::{ControlPlane, ControlPlaneOptions, Object, Value, documents, eventually, json};

use crate::project_file;
use generate::{Case, object};

const BATCH: usize = 100;
/// Nothing is cleaned up, so the scheduler slows as cases pile up.
const CASES_PER_CONTROL_PLANE: usize = 300;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Outcome {
    Fit,
    NoFit,
    Error,
}

#[derive(Debug)]
struct Answer {
    outcome: Outcome,
    /// The devices in the order of the pod's claims and requests, or the message.
    detail: String,
    /// The scheduler's own results, claim by claim.
    results: Vec<Vec<Value>>,
}

#[tokio::test]
async fn the_allocator_agrees_with_kube_scheduler() {
    let setting = |name, default| std::env::var(name).map_or(default, |value: String| value.parse().unwrap());
    let (count, seed) = (setting("DIFFERENTIAL_CASES", 300), setting("DIFFERENTIAL_SEED", 0));
    let cases: Vec<_> = (seed..seed + count).map(Case::generate).collect();
    let (mut tally, mut disagreements) = (BTreeMap::<String, u64>::new(), Vec::new());
    for cases in cases.chunks(CASES_PER_CONTROL_PLANE) {
        let plane = control_plane().await;
        for batch in cases.chunks(BATCH) {
            for (case, theirs) in batch.iter().zip(schedule(&plane, batch).await) {
                let ours = allocate(&case.objects, case);
                let same_devices = ours.outcome != Outcome::Fit || !case.has_one_order || ours.detail == theirs.detail;
                let kind = match ours.outcome == theirs.outcome && same_devices {
                    true => format!("{:?}", ours.outcome),
                    false => version_difference(case, &theirs).unwrap_or("disagreement").to_owned(),
                };
                if kind == "disagreement" {
                    disagreements.push(format!(
                        "{}: ours {ours:?}, theirs {theirs:?}\n{}",
                        case.name,
                        json!(case.objects)
                    ));
                }
                *tally.entry(kind).or_default() += 1;
            }
        }
    }
    println!("{tally:?}");
    assert!(disagreements.is_empty(), "{tally:?}\n{}", disagreements.join("\n\n"));
    assert!(["Fit", "NoFit"].iter().all(|kind| tally[*kind] * 5 > count) && tally["Error"] > 0, "{tally:?}");
}

#[tokio::test]
async fn kube_scheduler_gives_each_selector_of_the_table_its_verdict() {
    let plane = control_plane().await;
    let (table, slice) =
        (project_file("crates/dra/tests/selectors.txt"), project_file("crates/dra/tests/subject.yaml"));
    let rows = table.lines().filter(|line| !line.starts_with('#')).filter_map(|line| line.split_once(' '));
    let (mut cases, mut expected, mut wrong) = (Vec::new(), Vec::new(), Vec::new());
    for (number, (verdict, expression)) in rows.enumerate() {
        let case = Case::of_selector(number, documents(&slice).remove(0), expression.trim());
        let refusal = plane.try_apply_object(case.objects.last().unwrap()).await.err().map(|error| error.message);
        match (verdict, refusal) {
            ("refused", Some(_)) => {}
            (_, refusal @ Some(_)) | ("refused", refusal) => wrong.push(format!("{expression}: {refusal:?}")),
            (_, None) => {
                cases.push(case);
                expected.push((verdict, expression));
            }
        }
    }
    for ((verdict, expression), answer) in expected.into_iter().zip(schedule(&plane, &cases).await) {
        if !matches!(
            (verdict, answer.outcome),
            ("true", Outcome::Fit) | ("false", Outcome::NoFit) | ("error", Outcome::Error)
        ) {
            wrong.push(format!("{expression}: {answer:?}"));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

/// Where the scheduler here (1.34) is known to differ from the releases that Tenon follows. Each needs proof: the
/// scheduler's own answer shows it, or our allocator agrees once the case is rewritten as 1.34 reads it.
fn version_difference(case: &Case, theirs: &Answer) -> Option<&'static str> {
    let mut objects = case.objects.clone();
    let mut agrees_after = |kind: &str, change: &dyn Fn(&mut Value)| {
        objects.iter_mut().filter(|object| object["kind"] == kind).for_each(|object| change(&mut object["spec"]));
        let ours = allocate(&objects, case);
        objects != case.objects && ours.outcome == theirs.outcome
    };
    let complete = |spec: &mut Value| {
        let same = |other: &&Value| other["spec"]["driver"] == spec["driver"] && other["spec"]["pool"] == spec["pool"];
        spec["pool"]["resourceSliceCount"] = json!(case.objects.iter().filter(same).count());
    };
    let forget_distinct = |spec: &mut Value| {
        let several = spec["devices"].items("/requests").iter().any(|request| {
            request
                .items("/firstAvailable")
                .iter()
                .chain([&request["exactly"]])
                .any(|one| one["count"].as_u64() > Some(1) || one["allocationMode"] == "All")
        });
        if let Some(constraints) =
            spec["devices"].get_mut("constraints").and_then(Value::as_array_mut).filter(|_| several)
        {
            constraints.retain(|constraint| constraint["distinctAttribute"].is_null());
        }
    };
    if case.has_invalid_pool && theirs.outcome == Outcome::Error && theirs.detail.contains("is invalid") {
        Some("1.34 fails on an invalid pool")
    } else if agrees_after("ResourceSlice", &complete) {
        Some("1.34 allocates from an incomplete pool")
    } else if repeats_a_distinct_value(case, theirs)
        || theirs.outcome != Outcome::Fit && agrees_after("ResourceClaim", &forget_distinct)
    {
        Some("distinctAttribute lets repeats through")
    } else if theirs.outcome == Outcome::Fit
        && counters_by_slice(case).is_some_and(|objects| allocate(&objects, case).outcome == Outcome::Fit)
    {
        Some("1.34 keeps counters by slice")
    } else {
        None
    }
}

/// The case with each slice as a pool of its own, if it has a pool with counters in two slices.
fn counters_by_slice(case: &Case) -> Option<Vec<Value>> {
    let slices: Vec<_> =
        case.objects.iter().filter(|object| !object.items("/spec/sharedCounters").is_empty()).collect();
    let [first, second] = slices[..] else { return None };
    if first["spec"]["pool"] != second["spec"]["pool"] || case.has_invalid_pool {
        return None;
    }
    let mut objects = case.objects.clone();
    for object in &mut objects {
        if object == first {
            object["spec"]["pool"]["resourceSliceCount"] = json!(1);
        } else if object == second {
            object["spec"]["pool"] = json!({"name": "second", "generation": 1, "resourceSliceCount": 1});
        }
        if let Some(held) = object.pointer_mut("/status/allocation/devices/results/0")
            && second.items("/spec/devices").iter().any(|device| device["name"] == held["device"])
        {
            held["pool"] = json!("second");
        }
    }
    Some(objects)
}

/// Whether the scheduler's own allocation breaks a `distinctAttribute` constraint.
fn repeats_a_distinct_value(case: &Case, theirs: &Answer) -> bool {
    let value = |result: &Value, attribute: &str| {
        let pool = case.objects.iter().filter(|object| object["spec"]["pool"]["name"] == result["pool"]);
        let device = pool.flat_map(|slice| slice.items("/spec/devices")).find(|it| it["name"] == result["device"]);
        let name = attribute.strip_prefix(&format!("{}/", result.text("/driver"))).unwrap_or(attribute);
        device.unwrap()["attributes"][name].clone()
    };
    case.claims.iter().zip(&theirs.results).any(|(name, results)| {
        let claim = case.objects.iter().find(|it| it["kind"] == "ResourceClaim" && it.name() == name).unwrap();
        claim.items("/spec/devices/constraints").iter().any(|constraint| {
            let Some(attribute) = constraint["distinctAttribute"].as_str() else { return false };
            let paths = constraint.items("/requests");
            let covered = results.iter().filter(|result| {
                paths.is_empty() || paths.iter().any(|path| result.text("/request").starts_with(path.text("")))
            });
            let values: Vec<_> = covered.map(|result| value(result, attribute)).collect();
            (1..values.len()).any(|index| values[..index].contains(&values[index]))
        })
    })
}

fn allocate(objects: &[Value], case: &Case) -> Answer {
    let list =
        json!({"apiVersion": "v1", "kind": "List", "items": objects.iter().chain([&case.pod]).collect::<Vec<_>>()});
    let snapshot: Snapshot = tenon_manifest::from_str(&list.to_string()).unwrap().snapshot;
    let (allocator, node) = (Allocator::new(&snapshot.devices), &snapshot.nodes[&case.name]);
    let key = |name: &str| ObjectKey::new("default", name);
    let extended = allocator.extended(&snapshot.pods[&key(&case.name)].shape.requests, &node.allocatable);
    let own = case.claims.iter().map(|name| &*snapshot.devices.claims[&key(name)].spec);
    let claims: Vec<_> = own.chain(extended.iter().map(|extended| &extended.claim)).collect();
    match allocator.allocate(&allocator.published(&node.name, &node.labels), &SharedUsage::default(), &claims) {
        Ok(allocation) => {
            let named = allocation.devices.iter().filter(|pick| pick.claim < case.claims.len());
            Answer {
                outcome: Outcome::Fit,
                results: Vec::new(),
                detail: named.map(|pick| pick.device.name.as_str()).collect::<Vec<_>>().join(" "),
            }
        }
        Err(refusal) => Answer {
            outcome: if refusal.is_error() { Outcome::Error } else { Outcome::NoFit },
            results: Vec::new(),
            detail: refusal.to_string(),
        },
    }
}

async fn control_plane() -> ControlPlane {
    let feature_gates = vec!["DRADeviceBindingConditions=true".to_owned()];
    let plane = ControlPlane::with(ControlPlaneOptions {
        controller_manager: false,
        feature_gates,
        ..ControlPlaneOptions::default()
    })
    .await;
    plane
        .patch("namespace", "default", json!({"metadata": {"labels": {"resource.kubernetes.io/admin-access": "true"}}}))
        .await;
    plane
}

async fn schedule(plane: &ControlPlane, cases: &[Case]) -> Vec<Answer> {
    // The scheduler's caches lag. It can place this last pod only once it has seen every kind of object up to the end.
    let last = Case::trivial(&format!("after-{}", cases[0].name));
    let taint = json!({"deviceSelector": {"pool": last.name}, "taint": {"key": "test/wait", "effect": "NoSchedule"}});
    plane.apply_object(&object("DeviceTaintRule", &last.name, taint)).await;
    plane.apply_all(&cases.iter().flat_map(|case| case.objects.clone()).collect::<Vec<_>>()).await;
    plane.delete("devicetaintrule", &last.name).await;
    plane.apply_all(&last.objects).await;
    plane.apply_object(&last.pod).await;
    plane.wait_bound(&last.name).await;

    plane.apply_all(&cases.iter().map(|case| case.pod.clone()).collect::<Vec<_>>()).await;
    let by_name =
        |objects: Vec<Value>| objects.into_iter().map(|it| (it.name().to_owned(), it)).collect::<BTreeMap<_, _>>();
    let answers = eventually("the scheduler has tried every pod", async || {
        let log = std::fs::read_to_string(plane.folder().join("kube-scheduler.log")).unwrap();
        assert!(!log.contains("Observed a panic"), "{:.3000}", &log[log.find("Observed a panic").unwrap()..]);
        let (pods, claims) =
            (by_name(plane.list("pods").await), by_name(plane.select("resourceclaims", "asked").await));
        cases.iter().map(|case| answer(case, &pods[&case.name], &claims)).collect::<Option<Vec<_>>>()
    })
    .await;
    plane.delete_all("pods", "default").await;
    answers
}

fn answer(case: &Case, pod: &Value, claims: &BTreeMap<String, Value>) -> Option<Answer> {
    let allocations: Vec<_> = case.claims.iter().map(|name| &claims[name]["status"]["allocation"]).collect();
    // A pod whose devices have binding conditions is not bound, but its claims are allocated.
    if allocations.iter().all(|allocation| !allocation.is_null()) {
        let devices = allocations.iter().flat_map(|allocation| allocation.items("/devices/results"));
        return Some(Answer {
            outcome: Outcome::Fit,
            results: allocations.iter().map(|it| it.items("/devices/results").to_vec()).collect(),
            detail: devices.map(|it| it.text("/device")).collect::<Vec<_>>().join(" "),
        });
    }
    let verdict = pod.items("/status/conditions").iter().find(|condition| condition["status"] == "False")?;
    let detail = verdict.text("/message").to_owned();
    let failed = verdict["reason"] == "SchedulerError" || detail.contains("does not exist");
    Some(Answer { outcome: if failed { Outcome::Error } else { Outcome::NoFit }, detail, results: Vec::new() })
}

//! The files in `tests/workloads`, against the best prices known for them.

use serde_json::Value;
use tenon_catalog::Catalog;
use tenon_checker::Cluster;

use crate::{items, path, plan_of, read};

/// Name, pods and dollars an hour, from an integer program over node fillings.
const BEST_KNOWN: [(&str, usize, f64); 6] = [
    ("two-pods", 2, 2.012),
    ("inference", 112, 88.166),
    ("llm-serving", 79, 173.906),
    ("training", 24, 637.939),
    ("services", 306, 22.793),
    ("platform", 186, 444.286),
];

/// Each workload by `nvidia.com/gpu` and, where it has GPU pods, by claim.
fn files() -> impl Iterator<Item = (String, usize, f64)> {
    BEST_KNOWN.into_iter().flat_map(|(name, pods, price)| {
        let spellings = if name == "services" { &[""][..] } else { &["", "-dra"] };
        spellings.iter().map(move |spelling| (format!("tests/workloads/{name}{spelling}.yaml"), pods, price))
    })
}

#[test]
fn prices_are_within_one_percent_of_the_best_on_average_and_never_three_above() {
    let ratio = |(file, pods, best): (String, usize, f64)| {
        let plan = plan_of(&path(&file)).json();
        let placed: usize = items(&plan["nodes"]).iter().map(|node| items(&node["pods"]).len()).sum();
        assert_eq!(placed, pods, "{file}");
        let ratio = plan["pricePerHour"].as_f64().unwrap() / best;
        println!("{file}: {ratio:.4}");
        assert!(ratio <= 1.03, "{file} costs {ratio:.4} times the best known price");
        ratio
    };
    let ratios: Vec<_> = files().map(ratio).collect();
    assert!(ratios.iter().sum::<f64>() / ratios.len() as f64 <= 1.01, "{ratios:?}");
}

#[test]
fn no_price_is_won_by_overfilling_a_node() {
    let mut catalog = Catalog::builtin();
    let families = ["g4dn", "g5", "g6", "g6e", "p4d", "p5", "c6i", "m6i", "r6i", "c6a", "m6a", "r6a"];
    let used = catalog.types.values().filter(|facts| families.contains(&facts.family()));
    catalog.set_types(used.map(|facts| (**facts).clone()).collect::<Vec<_>>());
    for (file, ..) in files() {
        let objects: Vec<Value> = serde_saphyr::from_multiple(&read(&file)).unwrap();
        let plan = tenon_checker::plan(&objects, &catalog);
        let layout = tenon_checker::Layout::of(&plan, "new");
        assert_eq!(Cluster::new(&objects, &catalog).check(&layout), Ok(()), "{file}");
    }
}

//! Spreads, affinities, preferences and host ports.

use crate::fixture::*;

fn spread(app: &str, key: &str, more: &str) -> String {
    let when = if more.contains("ScheduleAnyway") { "" } else { "whenUnsatisfiable: DoNotSchedule," };
    format!(
        "topologySpreadConstraints: [{{maxSkew: 1, topologyKey: {key}, labelSelector: {{matchLabels: {{app: {app}}}}}, {when} {more}}}]"
    )
}

fn term(app: &str, key: &str, more: &str) -> String {
    format!("{{topologyKey: {key}, labelSelector: {{matchLabels: {{app: {app}}}}}, {more}}}")
}

fn required(kind: &str, term: &str) -> String {
    format!("affinity: {{{kind}: {{requiredDuringSchedulingIgnoredDuringExecution: [{term}]}}}}")
}

fn in_zone(zone: &str) -> String {
    format!("nodeSelector: {{{ZONE}: us-east-1{zone}}}")
}

#[test]
fn a_spread_evens_out_what_already_runs() {
    let plan = plan(&[
        pool("m6i").yaml(),
        node("full", "a", 2),
        running("old-1", "web", "full", "ReplicaSet", &cpu(1), ""),
        running("old-2", "web", "full", "ReplicaSet", &cpu(1), ""),
        app("web", 4, &cpu(1), &spread("web", ZONE, "")),
    ]);
    assert_eq!(zones(&plan, "web"), "b2 c2");
}

#[test]
fn min_domains_leaves_pods_pending_and_says_so() {
    let plan = plan(&[pool("m6i").yaml(), app("web", 5, &cpu(1), &spread("web", ZONE, "minDomains: 4"))]);
    let (pods, reason, message) = refused(&plan);
    assert_eq!((zones(&plan, "web").as_str(), pods, reason), ("a1 b1 c1", 2, "TopologySpread"));
    assert!(message.contains("minDomains 4"), "{message}");
}

#[test]
fn the_node_affinity_policy_decides_whether_other_zones_count() {
    for (policy, placed) in [("Honor", "a3"), ("Ignore", "a1")] {
        let rules = format!("{}, {}", in_zone("a"), spread("web", ZONE, &format!("nodeAffinityPolicy: {policy}")));
        let plan = plan(&[pool("m6i").yaml(), node("other", "b", 0), app("web", 3, &cpu(1), &rules)]);
        assert_eq!(zones(&plan, "web"), placed, "{policy}");
    }
}

#[test]
fn a_spread_stays_even_when_a_limit_cuts_it_short() {
    let limited = Pool { spec: "limits: {nodes: 4}", ..pool("g4dn") };
    let only_small = "nodeSelector: {node.kubernetes.io/instance-type: g4dn.xlarge}";
    let plan = plan(&[limited.yaml(), app("web", 9, GPU, &format!("{only_small}, {}", spread("web", ZONE, "")))]);
    assert_eq!((zones(&plan, "web").as_str(), refused(&plan).1), ("a2 b1 c1", "NodePoolLimit"));
}

#[test]
fn pods_that_need_a_node_each_still_share_it_with_others() {
    let apart = required("podAntiAffinity", &term("web", HOST, ""));
    let plan = plan(&[pool("m6i").yaml(), app("web", 3, &cpu(1), &apart), app("side", 3, &cpu("800m"), "")]);
    assert_eq!(types(&plan), ["m6i.large"; 3]);
}

#[test]
fn zonal_anti_affinity_is_solved_in_one_pass() {
    let apart = required("podAntiAffinity", &term("db", ZONE, ""));
    let plan = plan(&[pool("m6i").yaml(), app("db", 4, &cpu(1), &apart)]);
    assert_eq!((zones(&plan, "db").as_str(), refused(&plan).1), ("a1 b1 c1", "PodAntiAffinity"));
}

#[test]
fn a_running_pods_anti_affinity_holds_against_newcomers_from_its_namespaces() {
    for (scope, zone) in [("", "b1"), ("namespaces: [elsewhere]", "a1"), ("namespaceSelector: {}", "b1")] {
        let guard =
            running("guard", "guard", "full", "Job", &cpu(1), &required("podAntiAffinity", &term("web", ZONE, scope)));
        let plan = plan(&[pool("m6i").yaml(), node("full", "a", 1), guard, app("web", 1, &cpu(1), "")]);
        assert_eq!(zones(&plan, "web"), zone, "{scope}");
    }
}

#[test]
fn a_group_tied_to_one_zone_gets_the_zone_that_suits_all_of_it() {
    let only_c = "{key: topology.kubernetes.io/zone, operator: In, values: [us-east-1c]}";
    let gpus = Pool { name: "gpu", requirements: only_c, ..pool("g4dn") };
    let near = required("podAffinity", &term("head", ZONE, ""));
    let plan = plan(&[pool("m6i").yaml(), gpus.yaml(), app("head", 1, &cpu(4), ""), app("worker", 2, GPU, &near)]);
    assert_eq!((zones(&plan, "head"), zones(&plan, "worker")), ("c1".to_owned(), "c2".to_owned()));
}

#[test]
fn pods_that_must_share_a_node_get_one_that_holds_them_all() {
    let near = required("podAffinity", &term("cache", HOST, ""));
    let plan =
        plan(&[pool("g4dn").yaml(), node("small", "a", 1), app("cache", 1, &cpu(1), ""), app("job", 3, GPU, &near)]);
    assert_eq!((types(&plan), plan.nodes[0].pods.len()), (vec!["g4dn.12xlarge"], 4));
}

#[test]
fn affinity_to_nothing_launches_nothing() {
    let plan = plan(&[pool("m6i").yaml(), app("web", 1, &cpu(1), &required("podAffinity", &term("db", ZONE, "")))]);
    let expected =
        "NodePool main: the pod must share a topology.kubernetes.io/zone with pods with app=db, and there are none";
    assert_eq!((types(&plan).len(), refused(&plan).2.as_str()), (0, expected));
}

#[test]
fn a_preference_is_dropped_only_when_it_must_be() {
    let wish = |weight, key: &str, value: &str| {
        format!(
            "{{weight: {weight}, preference: {{matchExpressions: [{{key: {key}, operator: In, values: [{value}]}}]}}}}"
        )
    };
    let type_key = "node.kubernetes.io/instance-type";
    let wishes = [wish(90, type_key, "m6i.large"), wish(50, ZONE, "us-east-1c"), wish(10, type_key, "m6i.4xlarge")];
    let rules = format!(
        "affinity: {{nodeAffinity: {{preferredDuringSchedulingIgnoredDuringExecution: [{}]}}}}",
        wishes.join(", ")
    );
    let plan = plan(&[pool("m6i").yaml(), app("web", 1, &cpu(3), &rules)]);
    assert_eq!((types(&plan), zones(&plan, "web").as_str()), (vec!["m6i.4xlarge"], "c1"));
}

#[test]
fn a_preferred_spread_gives_way_to_a_limit() {
    let wish = spread("web", HOST, "whenUnsatisfiable: ScheduleAnyway");
    for (spec, nodes) in [("", 4), ("limits: {nodes: 2}", 2)] {
        let plan = plan(&[Pool { spec, ..pool("m6i") }.yaml(), app("web", 4, &cpu("100m"), &wish)]);
        assert_eq!((plan.nodes.len(), plan.unplaced.len()), (nodes, 0), "{spec}");
    }
}

#[test]
fn host_ports_clash_by_port_protocol_and_address() {
    let listener = |name: &str, port: &str| {
        app(name, 1, "", "")
            .replace("image: app,", &format!("image: app, ports: [{{containerPort: 80, hostPort: 80, {port}}}],"))
    };
    for (first, second, nodes) in [
        ("", "", 2),
        ("", "protocol: UDP", 1),
        ("hostIP: 10.0.0.1", "", 2),
        ("hostIP: 10.0.0.1", "hostIP: 10.0.0.2", 1),
    ] {
        let plan = plan(&[pool("m6i").yaml(), listener("one", first), listener("two", second)]);
        assert_eq!(plan.nodes.len(), nodes, "{first} and {second}");
    }
}

#[test]
fn a_pod_with_a_choice_of_zones_leaves_the_only_zone_of_the_pods_that_it_avoids() {
    let apart = required("podAntiAffinity", &term("bound", ZONE, ""));
    let plan = plan(&[pool("m6i").yaml(), app("averse", 2, &cpu(2), &apart), app("bound", 1, &cpu(1), &in_zone("a"))]);
    assert_eq!((zones(&plan, "averse"), zones(&plan, "bound")), ("b2".to_owned(), "a1".to_owned()));
}

#[test]
fn a_spread_pod_that_may_go_anywhere_joins_a_node_that_is_bought_anyway() {
    let plan =
        plan(&[pool("g4dn").yaml(), app("job", 1, GPU, &in_zone("c")), app("web", 1, "", &spread("web", ZONE, ""))]);
    assert_eq!((types(&plan), zones(&plan, "web").as_str()), (vec!["g4dn.xlarge"], "c1"));
}

#[test]
fn pods_that_others_follow_are_spread_out_when_that_is_cheaper() {
    let near = required("podAffinity", &term("cache", HOST, ""));
    let plan = plan(&[pool("g6").yaml(), app("cache", 4, &cpu("100m"), ""), app("job", 4, GPU, &near)]);
    assert_eq!(types(&plan), ["g6.xlarge"; 4]);
}

#[test]
fn a_spread_over_a_label_that_no_node_has_names_the_label() {
    let plan = plan(&[pool("m6i").yaml(), app("web", 1, "", &spread("web", "rack", ""))]);
    let expected =
        "NodePool main: a topology rule of the pod needs a label rack, and its nodes would have no such label";
    assert_eq!(refused(&plan).2, expected);
}

#[test]
fn default_spreads_hold_for_each_workload_that_has_none_of_its_own() {
    let loose = format!(
        "topologySpreadConstraints: [{{maxSkew: 9, topologyKey: {ZONE}, whenUnsatisfiable: DoNotSchedule, \
         labelSelector: {{matchLabels: {{app: own}}}}}}]"
    );
    let apps = [app("web", 3, GPU, ""), app("api", 3, GPU, ""), app("own", 3, GPU, &loose)];
    let cluster = snapshot(&[pool("g6").yaml(), apps.concat()]);
    let own = &cluster.pods[&tenon_model::ObjectKey::new("default", "own-0")].shape.spreads[0];
    let default_spreads = vec![tenon_model::Spread { max_skew: 1, selector: None, ..own.clone() }];
    let plan =
        tenon_planner::plan(&cluster, &CATALOG, &tenon_planner::Options { default_spreads, ..Default::default() });
    assert_eq!(["web", "api", "own"].map(|app| zones(&plan, app)), ["a1 b1 c1", "a1 b1 c1", "a3"]);
}

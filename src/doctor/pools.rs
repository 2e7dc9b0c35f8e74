//! Checks of each NodePool: whether it can launch, and whether exactly one program will serve its GPUs.

use std::collections::BTreeMap;

use itertools::Itertools;
use tenon_catalog::{Catalog, InstanceType};
use tenon_model::{Labelled, NodeClass, NodePool, Over, Snapshot};
use tenon_planner::predict::{self, PoolDoubt, Predictor, Service};

use super::{Finding, Level};

pub(super) fn check(snapshot: &Snapshot, catalog: &Catalog) -> Vec<Finding> {
    let predictor = Predictor::new(snapshot, catalog);
    let unusable = snapshot.unusable.iter().map(|(object, fault)| {
        Finding::warning(object, format!("it cannot be read and is left out: {fault}"), "correct that field")
    });
    let profiles = snapshot.devices.profiles.values().filter_map(|profile| {
        let message = format!("it is ignored: {}", profile.problem.as_ref()?);
        Some(Finding::fault(format!("DeviceProfile/{}", profile.name), message, "correct that field"))
    });
    let slips = predict::slips(snapshot, catalog).into_iter().map(|slip| {
        Finding::warning(slip.object, slip.message, format!("see {} in docs/troubleshooting.md", slip.reason))
    });
    let mut findings: Vec<_> = unusable.chain(profiles).chain(slips).collect();
    let doubts = predict::doubts(snapshot, catalog);

    let pools: Vec<_> = snapshot.node_pools.values().filter(|pool| pool.is_managed()).collect();
    if pools.is_empty() {
        findings.push(Finding::warning("Pools", "there is no NodePool", "apply one; config/samples has examples"));
    }
    for pool in pools {
        let subject = format!("NodePool/{}", pool.name);
        match snapshot.node_classes.get(pool.class_name()) {
            Some(class) => {
                let verdicts = drivers(&predictor, catalog, pool, class, &subject);
                // One cause is reported once, in the words that `plan` uses.
                let own: Vec<_> = doubts.iter().filter(|doubt| doubt.pool == pool.name).collect();
                let is_said =
                    |it: &Finding| it.level == Level::Warning && own.iter().any(|d| it.message.contains(&d.message));
                findings.extend(own.iter().map(|doubt| doubted(&subject, doubt)));
                findings.extend(verdicts.into_iter().filter(|verdict| !is_said(verdict)));
            }
            None => {
                let message = format!("its EC2NodeClass {} does not exist", pool.class_name());
                findings.push(Finding::fault(subject, message, "create the class, or correct nodeClassRef"));
            }
        }
    }
    findings
}

fn doubted(subject: &str, doubt: &PoolDoubt) -> Finding {
    let scope = if doubt.is_whole_pool { "its".to_owned() } else { doubt.families.join(", ") };
    Finding::warning(
        subject,
        format!("{scope} nodes may not suit their pods, so one node is tried first: {}", doubt.message),
        doubt.advice,
    )
}

fn drivers(
    predictor: &Predictor,
    catalog: &Catalog,
    pool: &NodePool,
    class: &NodeClass,
    subject: &str,
) -> Vec<Finding> {
    let types = catalog.instance_types(&class.object);
    let allowed: Vec<_> = types.iter().filter(|instance_type| allows(pool, instance_type)).collect();
    if allowed.is_empty() {
        return vec![Finding::fault(
            subject,
            "no instance type meets its requirements",
            "compare them with `tenon catalog`",
        )];
    }
    let mut verdicts = BTreeMap::<_, Vec<_>>::new();
    for instance_type in allowed.iter().filter(|instance_type| instance_type.facts.is_accelerated()) {
        let labels = Over(&pool.labels, &instance_type.labels);
        for service in predictor.services(pool, class, instance_type, &labels) {
            verdicts.entry(service).or_default().push(instance_type.facts.family());
        }
    }
    // A pool for CPU work often admits GPU types without meaning to.
    let is_for_accelerators = allowed.iter().all(|instance_type| instance_type.facts.is_accelerated());
    verdicts.retain(|service, _| is_for_accelerators || !matches!(service, Service::Unseen(_)));
    if verdicts.is_empty() {
        return vec![Finding::ok(subject, format!("{} instance types meet its requirements", allowed.len()))];
    }
    let finding = |(service, families): (Service, Vec<&str>)| {
        let finding = describe(subject, &service, &families.into_iter().dedup().join(", "));
        let is_harmless = !is_for_accelerators && matches!(service, Service::Unserved(_));
        if is_harmless { Finding { level: Level::Warning, ..finding } } else { finding }
    };
    verdicts.into_iter().map(finding).collect()
}

fn allows(pool: &NodePool, instance_type: &InstanceType) -> bool {
    instance_type.offerings.iter().any(|offering| {
        let labels = Over(&instance_type.labels, offering.labels());
        pool.requirements.iter().all(|requirement| {
            let key = &requirement.key;
            let value = labels.label(key);
            // A custom key takes whatever value the pool asks for.
            let is_given = key.starts_with("karpenter.k8s.aws/instance-") && !key.ends_with("tenancy");
            requirement.admits(value) || value.is_none() && !is_given
        })
    })
}

fn describe(subject: &str, service: &Service, families: &str) -> Finding {
    match service {
        Service::Served(program) => Finding::ok(subject, format!("{program} will run on {families}")),
        Service::ServedTwice(programs) => Finding::fault(
            subject,
            format!("both {programs} will run on {families}, and each would hand out the same devices"),
            "keep one of them off this pool, by a label of the pool and a nodeSelector on that DaemonSet",
        ),
        Service::Doubtful(cause) => Finding::warning(
            subject,
            format!("no driver may run on {families}: {cause}"),
            "add that label to the pool's template, unless something sets it after boot",
        ),
        Service::Unseen(programs) => Finding::warning(
            subject,
            format!("no DaemonSet of {programs} was found for {families}"),
            "install one; if the image brings its own, say so in a DeviceProfile",
        ),
        Service::Unserved(cause) => Finding::fault(
            subject,
            format!("no driver will run on {families}: {cause}"),
            "give the DaemonSet the toleration, or the pool the label, that this names",
        ),
    }
}

//! Whether a whole layout holds, and whether a plan says what it does.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use serde_json::{Value, json};
use tenon_catalog::{InstanceType, Offering};
use tenon_model::{CapacityType, Labels, Price};
use tenon_planner::{NewNode, Options, Plan};

use crate::cluster::{Amounts, Cluster, GPU, HOSTNAME, Node, POOL, amounts, name, sum};
use crate::filter::{Fault, Rule, Scheduler, ensure};
use crate::select::{self, labels, list, text};

/// A node to buy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Purchase {
    pub name: String,
    pub pool: String,
    pub instance_type: String,
    pub zone: String,
    pub capacity_type: CapacityType,
    /// Besides those that the pool's template, the type and the offering give.
    pub labels: Labels,
}

/// Nodes to buy, and pods to bind once all of them are there.
#[derive(Clone, Debug, Default)]
pub struct Layout {
    pub purchases: Vec<Purchase>,
    /// Pod and node, in the order of binding.
    pub bindings: Vec<(String, String)>,
}

impl Layout {
    /// What a plan asks for, with its new nodes named `<prefix>-<index>`.
    pub fn of(plan: &Plan, prefix: &str) -> Self {
        let purchase = |(index, node): (usize, &NewNode)| Purchase {
            name: format!("{prefix}-{index}"),
            pool: node.pool.clone(),
            instance_type: node.choice.instance_type.clone(),
            zone: node.choice.zone.clone(),
            capacity_type: node.choice.capacity_type,
            labels: node.labels.clone(),
        };
        let purchases: Vec<_> = plan.nodes.iter().enumerate().map(purchase).collect();
        let on_new = plan.nodes.iter().zip(&purchases).map(|(node, purchase)| (&node.pods, &purchase.name));
        let on_existing = plan.existing.iter().map(|node| (&node.pods, &node.name));
        let turn: BTreeMap<_, _> = plan.binding_order.iter().zip(0..).collect();
        let bindings = (on_new.chain(on_existing))
            .flat_map(|(pods, node)| pods.iter().map(move |pod| (pod, node)))
            .sorted_by_key(|(pod, _)| turn.get(pod))
            .map(|(pod, node)| (pod.to_string(), node.clone()))
            .collect();
        Self { purchases, bindings }
    }
}

impl Cluster<'_> {
    pub fn check_plan(&self, plan: &Plan) -> Result<(), Fault> {
        let layout = Layout::of(plan, "new");
        let placed = || layout.bindings.iter().map(|(pod, _)| pod.clone());
        let listed = placed().chain(plan.unplaced.iter().map(|unplaced| unplaced.pod.to_string())).sorted();
        ensure(listed.eq(self.pending()), Rule::Accounts, || "each pending pod must be listed exactly once".into())?;
        let in_order = plan.binding_order.iter().map(ToString::to_string).eq(placed());
        ensure(in_order, Rule::Accounts, || "the binding order must list each placed pod once".into())?;
        self.check(&layout)?;
        (0..plan.nodes.len()).try_for_each(|index| self.check_claim(&plan.nodes[index], index, &layout))
    }

    pub fn check(&self, layout: &Layout) -> Result<(), Fault> {
        let mut scheduler = self.scheduler(&layout.purchases)?;
        for (pod, node) in &layout.bindings {
            let index = scheduler.nodes.iter().position(|(one, _)| one.name == *node);
            let missing = || Fault { rule: Rule::Accounts, detail: format!("there is no node {node}") };
            scheduler.bind(&self.pods[pod], index.ok_or_else(missing)?)?;
        }
        Ok(())
    }

    pub(crate) fn scheduler(&self, purchases: &[Purchase]) -> Result<Scheduler<'_>, Fault> {
        self.check_limits(purchases)?;
        let nodes: Result<Vec<_>, _> = purchases.iter().map(|purchase| self.launch(purchase)).collect();
        Ok(Scheduler::new(self, nodes?))
    }

    pub(crate) fn offering(&self, purchase: &Purchase) -> Result<(&InstanceType, &Offering), Fault> {
        let is_it = |one: &&Offering| one.zone == purchase.zone && one.capacity_type == purchase.capacity_type;
        let instance_type = self.types.get(&purchase.instance_type);
        let found =
            instance_type.and_then(|one| Some((one, one.offerings.iter().filter(is_it).find(|o| o.available)?)));
        found.ok_or_else(|| Fault { rule: Rule::Offering, detail: format!("{purchase:?} is not on offer") })
    }

    pub(crate) fn price(&self, purchase: &Purchase) -> Price {
        self.offering(purchase).map(|(_, offering)| offering.price).expect("a purchase that is on offer")
    }

    pub(crate) fn pool(&self, name: &str) -> &Value {
        &self.find("NodePool", "", name)["spec"]
    }

    /// The node that a purchase gives, if its pool allows it.
    pub(crate) fn launch(&self, purchase: &Purchase) -> Result<Node, Fault> {
        let (instance_type, offering) = self.offering(purchase)?;
        let template = &self.pool(&purchase.pool)["template"];
        let mut all = purchase.labels.clone();
        all.extend(labels(&template["metadata"]["labels"]));
        all.extend(instance_type.labels.to_map().into_iter().chain(offering.labels()));
        all.extend([(POOL.to_owned(), purchase.pool.clone()), (HOSTNAME.to_owned(), purchase.name.clone())]);
        let allowed = !template.is_null() && select::meets_all(&template["spec"]["requirements"], &all);
        ensure(allowed, Rule::PoolRequirements, || format!("{purchase:?} is outside its pool"))?;

        let gpus = instance_type.facts.gpus.as_ref().map_or(0, |gpus| i64::from(gpus.count));
        let mut allocatable = amounts(&json!(instance_type.allocatable.to_api()));
        allocatable.insert(GPU.to_owned(), gpus * 1000);
        Ok(Node {
            name: purchase.name.clone(),
            labels: all,
            taints: list(&template["spec"]["taints"]).to_vec(),
            cordoned: false,
            allocatable,
            claimable_gpus: gpus,
            attach_limit: None,
            is_new: true,
        })
    }

    fn check_limits(&self, purchases: &[Purchase]) -> Result<(), Fault> {
        for pool in purchases.iter().map(|purchase| &purchase.pool).unique() {
            let limits = amounts(&self.pool(pool)["limits"]);
            if limits.is_empty() {
                continue;
            }
            let usage = |types: &mut dyn Iterator<Item = &String>| {
                let capacity = |name: &String| amounts(&json!(self.types[name].capacity.to_api()));
                let node = Amounts::from([("nodes".to_owned(), 1000)]);
                types.fold(Amounts::new(), |total, name| sum(sum(total, &capacity(name)), &node))
            };
            let members = self.nodes.iter().filter(|node| node.labels.get(POOL) == Some(pool));
            let before = usage(&mut members.map(|node| &node.labels["node.kubernetes.io/instance-type"]));
            let added = usage(&mut purchases.iter().filter(|one| one.pool == *pool).map(|one| &one.instance_type));
            for (resource, limit) in limits {
                let of = |amounts: &Amounts| amounts.get(&resource).copied().unwrap_or(0);
                let holds = of(&added) == 0 || of(&before) + of(&added) <= limit;
                ensure(holds, Rule::PoolLimit, || format!("pool {pool} goes over its limit of {resource}"))?;
            }
        }
        Ok(())
    }

    /// EC2 may pick any offering that a NodeClaim's requirements admit, so each must do as well as the first choice.
    fn check_claim(&self, node: &NewNode, index: usize, layout: &Layout) -> Result<(), Fault> {
        const TRIED: usize = 4;
        let first = &layout.purchases[index];
        ensure(!node.pods.is_empty(), Rule::Accounts, || format!("{} holds no pod", first.name))?;
        ensure(node.choice.price == self.price(first), Rule::Accounts, || format!("{} is mispriced", first.name))?;

        let requirements = json!(node.requirements);
        let admitted = self.offers(first).filter_map(|other| {
            let labels = self.labels_on_offer(&other)?;
            select::meets_all(&requirements, &labels).then_some((other, labels))
        });
        let (admitted, their_labels): (Vec<_>, Vec<_>) = admitted.unzip();
        ensure(admitted.contains(first), Rule::Accounts, || format!("{} rules out its first choice", first.name))?;

        // Where a pool's limits leave no room for the further types, the limits win and the NodeClaim must say so.
        let is_relaxed =
            node.annotations.get("karpenter.sh/nodeclaim-min-values-relaxed").is_some_and(|it| it == "true")
                && !self.pool(&node.pool)["limits"].is_null();
        let mut is_capped = true;
        for requirement in list(&self.pool(&node.pool)["template"]["spec"]["requirements"]) {
            let (key, Some(least)) = (text(&requirement["key"]), requirement["minValues"].as_u64()) else { continue };
            let found = their_labels.iter().filter_map(|labels| labels.get(key)).collect::<BTreeSet<_>>().len();
            ensure(found as u64 >= least || is_relaxed, Rule::MinValues, || {
                format!("{} has {found} of {key}", first.name)
            })?;
            is_capped = false;
        }
        let cap = node.choice.price.times(Options::default().fallback_price_ratio);
        let dear = admitted.iter().find(|other| is_capped && self.price(other) > cap);
        ensure(dear.is_none(), Rule::Accounts, || format!("{dear:?} is over the cap of {cap}"))?;

        admitted.iter().rev().step_by(admitted.len().div_ceil(TRIED)).try_for_each(|other| {
            let mut layout = layout.clone();
            layout.purchases[index] = other.clone();
            let as_fallback = |fault: Fault| Fault { detail: format!("{}, with {other:?}", fault.detail), ..fault };
            self.check(&layout).map_err(as_fallback)
        })
    }

    fn labels_on_offer(&self, purchase: &Purchase) -> Option<Labels> {
        let (instance_type, offering) = self.offering(purchase).ok()?;
        Some(
            purchase.labels.clone().into_iter().chain(instance_type.labels.to_map()).chain(offering.labels()).collect(),
        )
    }

    /// `like` as every type, in every zone and capacity type.
    fn offers<'p>(&'p self, like: &'p Purchase) -> impl Iterator<Item = Purchase> + 'p {
        self.types.values().flat_map(move |instance_type| {
            instance_type.offerings.iter().map(move |offering| Purchase {
                instance_type: instance_type.name.clone(),
                zone: offering.zone.to_string(),
                capacity_type: offering.capacity_type,
                ..like.clone()
            })
        })
    }

    /// Every node that some pool could buy, cheapest first.
    pub(crate) fn purchases(&self, node_name: &str) -> Vec<(Purchase, Node)> {
        let mut all = Vec::new();
        for pool in self.all("NodePool") {
            let requirements = list(&pool["spec"]["template"]["spec"]["requirements"]).iter();
            let custom = requirements.filter(|one| !text(&one["key"]).contains('/')).map(|one| {
                list(&one["values"]).iter().map(|value| (text(&one["key"]).to_owned(), text(value).to_owned()))
            });
            for labels in custom.multi_cartesian_product() {
                let like = Purchase {
                    name: node_name.to_owned(),
                    pool: name(pool).to_owned(),
                    instance_type: String::new(),
                    zone: String::new(),
                    capacity_type: CapacityType::OnDemand,
                    labels: labels.into_iter().collect(),
                };
                all.extend(self.offers(&like).filter_map(|one| self.launch(&one).ok().map(|node| (one, node))));
            }
        }
        all.sort_by_cached_key(|(purchase, _)| self.price(purchase));
        all
    }
}

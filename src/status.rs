//! `tenon status`: what is running, what it costs, and why each node stays.

use std::{
    io::{self, Write},
    sync::Arc,
};

use itertools::Itertools;
use serde::Serialize;
use tenon_api::keys;
use tenon_model::{NodePool, Pod, Price};
use tenon_planner::Warning;
use tenon_policy::{
    cost::{self, NodeCost},
    nodepool,
};

use crate::{
    findings::{View, node, pool::Rollout},
    live::{self, Cluster, ClusterArgs},
    outcome::Verdict,
    output::{
        self, DOUBTFUL, Format, HEADING, Report, paragraph,
        table::{
            self,
            Column::{Left, Right},
        },
        words,
    },
};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[arg(short, long, value_enum, default_value_t, help = output::FORMAT_HELP)]
    output: Format,
    #[command(flatten)]
    cluster: ClusterArgs,
}

/// Fields may be added here and below, and never changed or removed.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    node_pools: Vec<Pool>,
    nodes: Vec<Node>,
    #[serde(flatten)]
    usage: Usage,
    warnings: Vec<Warning>,
}

#[derive(Serialize)]
struct Pool {
    name: String,
    nodes: usize,
    #[serde(flatten)]
    usage: Usage,
    /// Why it can launch nothing.
    #[serde(skip_serializing_if = "Option::is_none")]
    obstacle: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    rollout: Option<Rollout>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Node {
    /// The NodeClaim's, until there is a Node.
    name: String,
    node_claim: String,
    node_pool: String,
    instance_type: String,
    capacity_type: String,
    zone: String,
    #[serde(flatten)]
    usage: Usage,
    cordoned: bool,
    reason: String,
    message: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Usage {
    gpus: u32,
    gpus_used: u32,
    price_per_hour: f64,
    /// The part of the price that no pod holds.
    idle_price_per_hour: f64,
}

pub(crate) fn execute(args: &Args) -> anyhow::Result<Verdict> {
    output::print(args.output, &live::block_on(status(args))?)?;
    Ok(Verdict::Fine)
}

async fn status(args: &Args) -> anyhow::Result<Status> {
    let live = Cluster::connect(&args.cluster).await?;
    let snapshot = live.snapshot().await?;
    let ((catalog, warnings), serves_dra) = tokio::join!(live.catalog(&snapshot, &args.cluster), live.serves_dra());
    let view = View::new(&snapshot, &catalog, &live.settings.policy, serves_dra);
    let costs = cost::nodes(&snapshot, &catalog);
    let node = |cost: &NodeCost<'_>| Node::of(&view, cost, snapshot.residents(&cost.machine).all());
    let pools = snapshot.node_pools.values().filter(|pool| pool.is_managed());
    Ok(Status {
        node_pools: pools.map(|pool| Pool::of(&view, pool, &costs)).collect(),
        nodes: costs.iter().map(node).sorted_by(|a, b| (&a.node_pool, &a.name).cmp(&(&b.node_pool, &b.name))).collect(),
        usage: Usage::of(costs.iter()),
        warnings,
    })
}

impl Pool {
    fn of(view: &View<'_>, pool: &NodePool, costs: &[NodeCost<'_>]) -> Self {
        let own = costs.iter().filter(|cost| cost.claim.pool_name() == Some(&pool.name));
        Self {
            name: pool.name.clone(),
            nodes: own.clone().count(),
            usage: Usage::of(own),
            obstacle: nodepool::obstacle(view.snapshot, pool),
            rollout: Rollout::of(view, &pool.name),
        }
    }

    fn row(&self) -> [String; 7] {
        let notes = self.obstacle.iter().cloned().chain(self.rollout.iter().map(Rollout::to_string));
        let [gpus, price, idle] = self.usage.cells();
        [
            self.name.clone(),
            words::counted(self.nodes, "node"),
            String::new(),
            gpus,
            price,
            idle,
            notes.map(words::sentence).join(" "),
        ]
    }
}

impl Node {
    fn of(view: &View<'_>, cost: &NodeCost<'_>, pods: &[Arc<Pod>]) -> Self {
        let (state, label) =
            (node::state(view, cost.machine, pods), |key| cost.machine.label(key).unwrap_or_default().to_owned());
        Self {
            name: cost.machine.name().to_owned(),
            node_claim: cost.claim.name.clone(),
            node_pool: label(keys::NODE_POOL),
            instance_type: label(keys::INSTANCE_TYPE),
            capacity_type: label(keys::CAPACITY_TYPE),
            zone: label(keys::ZONE),
            usage: Usage::of([cost].into_iter()),
            cordoned: cost.machine.node.is_some_and(|node| node.cordoned),
            reason: state.reason,
            message: state.summary,
        }
    }

    fn row(&self) -> [String; 7] {
        let [gpus, price, idle] = self.usage.cells();
        let state = format!("{}{}", if self.cordoned { "Cordoned. " } else { "" }, self.message);
        [format!("  {}", self.name), self.instance_type.clone(), self.capacity_type.clone(), gpus, price, idle, state]
    }
}

impl Usage {
    fn of<'a>(costs: impl Iterator<Item = &'a NodeCost<'a>> + Clone) -> Self {
        Self {
            gpus: costs.clone().map(|cost| cost.gpus).sum(),
            gpus_used: costs.clone().map(|cost| cost.gpus_used).sum(),
            price_per_hour: costs.clone().map(|cost| cost.price).sum::<Price>().dollars(),
            idle_price_per_hour: costs.map(NodeCost::idle_price).sum::<Price>().dollars(),
        }
    }

    fn cells(&self) -> [String; 3] {
        let gpus = if self.gpus > 0 { format!("{}/{}", self.gpus_used, self.gpus) } else { String::new() };
        [gpus, hourly(self.price_per_hour), hourly(self.idle_price_per_hour)]
    }
}

fn hourly(dollars: f64) -> String {
    words::hourly(Price::from_dollars(dollars))
}

impl Report for Status {
    fn write_text(&self, out: &mut dyn Write) -> io::Result<()> {
        let (mut nodes, mut rows) = (self.nodes.iter().into_group_map_by(|node| node.node_pool.as_str()), Vec::new());
        for pool in &self.node_pools {
            rows.push(pool.row());
            rows.extend(nodes.remove(pool.name.as_str()).into_iter().flatten().map(Node::row));
        }
        if !nodes.is_empty() {
            rows.push(std::array::from_fn(|column| if column == 0 { "(no pool)".to_owned() } else { String::new() }));
            rows.extend(self.nodes.iter().filter(|node| nodes.contains_key(node.node_pool.as_str())).map(Node::row));
        }
        if !rows.is_empty() {
            #[rustfmt::skip]
            let columns = [
                Left("POOL/NODE"), Left("TYPE"), Left("CAPACITY"), Right("GPUS USED"), Right("PER HOUR"), Right("IDLE"), Left("STATE"),
            ];
            table::write(out, 0, columns, rows)?;
            writeln!(out)?;
        }
        for warning in &self.warnings {
            write!(out, "{DOUBTFUL}Warning:{DOUBTFUL:#}")?;
            paragraph(out, 1, &words::sentence(&warning.message))?;
        }
        let Usage { gpus, gpus_used, price_per_hour, idle_price_per_hour } = self.usage;
        let (count, cost) =
            (words::counted(self.nodes.len(), "node"), words::cost(Price::from_dollars(price_per_hour)));
        let idle = hourly(idle_price_per_hour);
        writeln!(
            out,
            "{HEADING}{count}: {cost}.{HEADING:#} {gpus_used} of {gpus} GPUs are in use, and {idle} an hour is idle."
        )
    }
}

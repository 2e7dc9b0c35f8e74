//! A plan for people. Equal nodes share a row, and pods with one reason share a paragraph.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

use tenon_catalog::Catalog;
use tenon_model::{Price, Resources};
use tenon_planner::{NewNode, Plan, Warning};

use super::report::{Answer, PlanReport};
use crate::output::table::{self, Column::Left, Column::Right};
use crate::output::{BAD, DOUBTFUL, FAINT, HEADING, Report, paragraph, printable, words};

impl Report for PlanReport<'_> {
    fn write_text(&self, out: &mut dyn Write) -> io::Result<()> {
        if !self.plan.nodes.is_empty() {
            writeln!(out, "{HEADING}New nodes{HEADING:#}")?;
            new_nodes(out, &self.plan.nodes, self.catalog)?;
            writeln!(out)?;
        }
        existing(out, self.plan)?;
        answers(out, "ProvisioningRequests", &self.provisioning_requests)?;
        answers(out, "Gangs", &self.gangs)?;
        answers(out, "CapacityBuffers", &self.capacity_buffers)?;
        unplaced(out, self.plan)?;
        self.drift.iter().try_for_each(|drift| drift.write_text(out))?;
        warnings(out, &self.plan.warnings)?;
        let Some(consolidation) = &self.consolidation else { return summary(out, self.plan) };
        if !(self.plan.nodes.is_empty() && self.plan.existing.is_empty() && self.plan.unplaced.is_empty()) {
            summary(out, self.plan)?;
            writeln!(out)?;
        }
        consolidation.write_text(out)
    }
}

fn new_nodes(out: &mut dyn Write, nodes: &[NewNode], catalog: &Catalog) -> io::Result<()> {
    let mut groups = BTreeMap::<_, Vec<&NewNode>>::new();
    for node in nodes {
        let choice = &node.choice;
        let workloads: BTreeSet<_> = node.pods.iter().map(|pod| (&pod.namespace, words::stem(&pod.name))).collect();
        let fill = [gauge(node, Resources::CPU), gauge(node, Resources::MEMORY), devices(node, catalog)];
        let order = (&node.pool, Reverse(choice.price), &choice.instance_type, &choice.zone, choice.capacity_type);
        groups.entry((order, workloads, fill)).or_default().push(node);
    }
    let rows = groups.into_iter().map(|(((pool, _, instance_type, zone, capacity_type), _, fill), nodes)| {
        let [cpu, memory, devices] = fill;
        [
            words::grouped(nodes.len() as u64),
            instance_type.clone(),
            pool.clone(),
            zone.clone(),
            capacity_type.to_string(),
            cpu,
            memory,
            devices,
            words::hourly(nodes.iter().map(|node| node.choice.price).sum()),
            words::pods(nodes.iter().flat_map(|node| &node.pods)),
        ]
    });
    #[rustfmt::skip]
    let columns = [
        Right("NODES"), Left("TYPE"), Left("POOL"), Left("ZONE"), Left("CAPACITY"),
        Left("CPU"), Left("MEMORY"), Left("DEVICES"), Right("PER HOUR"), Left("PODS"),
    ];
    table::write(out, 2, columns, rows)
}

/// `███░░  64%`: the share of what is allocatable that pods request.
fn gauge(node: &NewNode, resource: &str) -> String {
    const CELLS: usize = 5;
    let share = (node.requests.get(resource) as f64 / node.allocatable.get(resource).max(1) as f64).clamp(0.0, 1.0);
    let full = (share * CELLS as f64).round() as usize;
    format!("{}{} {:>3.0}%", "█".repeat(full), "░".repeat(CELLS - full), share * 100.0)
}

/// `3/4 A10G, 1/1 efa`: every GPU that is paid for, and the other devices that pods use.
fn devices(node: &NewNode, catalog: &Catalog) -> String {
    let gpus = catalog.facts(&node.choice.instance_type).and_then(|facts| facts.gpus.as_ref());
    let claimed =
        node.devices.iter().map(|devices| (devices.driver.as_str(), devices.used as i64, devices.total as i64));
    let counted = node.allocatable.iter().filter(|(name, _)| name.contains('/'));
    let counted = counted.map(|(name, total)| (name, node.requests.get(name), total));

    let mut parts = Vec::new();
    let mut idle_gpus = gpus.map(|gpus| format!("0/{} {}", gpus.count, gpus.name));
    for (name, used, total) in claimed.chain(counted).filter(|(_, used, _)| *used > 0) {
        let is_gpu = name.starts_with("gpu.") || name.contains("/gpu") || name.contains("/mig-");
        let model = gpus.filter(|_| is_gpu).map(|gpus| gpus.name.as_str());
        idle_gpus = idle_gpus.filter(|_| !is_gpu);
        parts.push(format!("{used}/{total} {}", model.or(name.rsplit('/').next()).unwrap_or(name)));
    }
    idle_gpus.into_iter().chain(parts).collect::<Vec<_>>().join(", ")
}

fn existing(out: &mut dyn Write, plan: &Plan) -> io::Result<()> {
    if plan.existing.is_empty() {
        return Ok(());
    }
    writeln!(out, "{HEADING}Existing nodes{HEADING:#}")?;
    let rows = plan.existing.iter().map(|node| [node.name.clone(), words::pods(&node.pods)]);
    table::write(out, 2, [Left("NODE"), Left("PODS")], rows)?;
    writeln!(out)
}

fn answers(out: &mut dyn Write, heading: &str, answers: &[Answer<'_>]) -> io::Result<()> {
    if answers.is_empty() {
        return Ok(());
    }
    writeln!(out, "{HEADING}{heading}{HEADING:#}")?;
    answers.iter().try_for_each(|answer| paragraph(out, 2, &format!("{}: {}", answer.name, answer.message)))?;
    writeln!(out)
}

fn unplaced(out: &mut dyn Write, plan: &Plan) -> io::Result<()> {
    if plan.unplaced.is_empty() {
        return Ok(());
    }
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for unplaced in &plan.unplaced {
        groups.entry((unplaced.refusal.reason(), unplaced.refusal.to_string())).or_default().push(&unplaced.pod);
    }
    writeln!(out, "{BAD}Unplaced{BAD:#}")?;
    for ((reason, message), pods) in groups {
        writeln!(out, "  {}  {FAINT}{reason}{FAINT:#}", printable(&words::pods(pods)))?;
        paragraph(out, 4, &message)?;
    }
    writeln!(out)
}

fn warnings(out: &mut dyn Write, warnings: &[Warning]) -> io::Result<()> {
    if warnings.is_empty() {
        return Ok(());
    }
    writeln!(out, "{DOUBTFUL}Warnings{DOUBTFUL:#}")?;
    for Warning { object, reason, message } in warnings {
        writeln!(out, "  {}  {FAINT}{reason}{FAINT:#}", printable(&object.to_string()))?;
        paragraph(out, 4, message)?;
    }
    writeln!(out)
}

fn summary(out: &mut dyn Write, plan: &Plan) -> io::Result<()> {
    let pods = |count| words::counted(count, "pod");
    let on_new: usize = plan.nodes.iter().map(|node| node.pods.len()).sum();
    let on_existing: usize = plan.existing.iter().map(|node| node.pods.len()).sum();
    let verb = |count, one, many| if count == 1 { one } else { many };

    let mut sentences = Vec::new();
    if plan.nodes.is_empty() {
        sentences.push(format!("{HEADING}Nothing to launch.{HEADING:#}"));
    } else {
        let (nodes, cost) = (words::counted(plan.nodes.len(), "node"), words::cost(plan.price()));
        let purpose = if on_new > 0 { format!(" for {}", pods(on_new)) } else { String::new() };
        sentences.push(format!("{HEADING}Launch {nodes}{purpose}: {cost}.{HEADING:#}"));
    }
    if plan.nodes.iter().any(|node| node.choice.reservation.is_some() && node.choice.price == Price::ZERO) {
        sentences.push("Reserved capacity counts as paid for.".to_owned());
    }
    if on_existing > 0 {
        sentences.push(format!("{} {} on existing nodes.", pods(on_existing), verb(on_existing, "fits", "fit")));
    }
    match plan.unplaced.len() {
        0 if on_new + on_existing == 0 && plan.nodes.is_empty() => sentences.push("No pod is pending.".to_owned()),
        0 => {}
        count => sentences.push(format!("{BAD}{} {} unplaced.{BAD:#}", pods(count), verb(count, "stays", "stay"))),
    }
    writeln!(out, "{}", sentences.join(" "))
}

//! `tenon catalog`: the built-in instance types, their prices and the devices that they will publish.

use std::{
    collections::BTreeMap,
    io::{self, Write},
};

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use serde::Serialize;
use tenon_api::EC2NodeClass;
use tenon_aws::Aws;
use tenon_catalog::{Catalog, InstanceFacts, InstanceType, PRICES_DATE, PRICES_REGION};
use tenon_cloud::Offers;
use tenon_model::{Labels, Price, Resources, device::ResourceSliceTemplate};

use crate::{
    outcome::{Verdict, bad_usage},
    output::{
        self, FAINT, Format, HEADING, Report,
        table::{
            self,
            Column::{Left, Right},
        },
        words,
    },
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// An instance type (g6.xlarge), a family (g6), a GPU model (L4) or a prefix (g6*); all types if left out
    #[arg(value_name = "TYPE")]
    wanted: Vec<String>,

    /// Only types with GPUs or other accelerators
    #[arg(long)]
    gpus: bool,

    /// How to print the result; json and yaml include the predicted ResourceSlices
    #[arg(short, long, value_enum, default_value_t)]
    output: Format,

    /// Ask EC2 for its instance types, and print the CSV for crates/catalog/data/instance-types.csv
    #[arg(long, exclusive = true)]
    regenerate: bool,
}

pub(crate) fn execute(args: &Args) -> anyhow::Result<Verdict> {
    if args.regenerate {
        return regenerate();
    }
    let (catalog, class) = (Catalog::builtin(), EC2NodeClass::default());
    let mut types = catalog.instance_types(&class);
    if let Some(unknown) = args.wanted.iter().find(|word| !types.iter().any(|one| is_named(&one.facts, word))) {
        let names = types.iter().flat_map(|one| [one.name.as_str(), one.facts.family()]);
        let hint = tenon_manifest::nearest(unknown, names).map(|name| format!("; did you mean {name}?"));
        return Err(bad_usage(format!(
            "no instance type, family or GPU is called {unknown:?}{}",
            hint.unwrap_or_default()
        )));
    }
    types.retain(|one| args.wanted.is_empty() || args.wanted.iter().any(|word| is_named(&one.facts, word)));
    types.retain(|one| !args.gpus || one.facts.is_accelerated());

    let mut entries: Vec<_> = types.iter().map(|one| Entry::new(one, &catalog, &class)).collect();
    entries.sort_by_key(|entry| (entry.facts.family(), entry.price.is_none(), entry.price, entry.facts.vcpus));
    output::print(args.output, &Listing { region: PRICES_REGION, prices_date: PRICES_DATE, instance_types: entries })?;
    Ok(Verdict::Fine)
}

/// Region, credentials and endpoint are the SDK's usual ones.
fn regenerate() -> anyhow::Result<Verdict> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let types = runtime.block_on(async { Aws::connect(Default::default()).await?.instance_types().await })?;
    let table = tenon_catalog::regenerate_table(types)?;
    output::print_raw(|out| out.write_all(table.as_bytes()))?;
    Ok(Verdict::Fine)
}

fn is_named(facts: &InstanceFacts, word: &str) -> bool {
    let word = word.to_lowercase();
    match word.strip_suffix('*') {
        Some(prefix) => facts.name.starts_with(prefix),
        None => {
            let is_model = accelerators(facts).is_some_and(|(model, ..)| model.eq_ignore_ascii_case(&word));
            facts.name == word || facts.family() == word || is_model
        }
    }
}

/// The model, the number of devices and the memory of one, in MiB.
fn accelerators(facts: &InstanceFacts) -> Option<(&str, u32, u32)> {
    let others = facts.accelerators.as_ref().map(|one| (one.name.as_str(), one.count, one.memory_mib));
    facts.gpus.as_ref().map(|one| (one.name.as_str(), one.count, one.memory_mib)).or(others)
}

/// Fields may be added here, and never changed or removed.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Listing<'a> {
    region: &'static str,
    prices_date: &'static str,
    instance_types: Vec<Entry<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Entry<'a> {
    name: &'a str,
    price_per_hour: Option<f64>,
    labels: Labels,
    capacity: BTreeMap<String, Quantity>,
    allocatable: BTreeMap<String, Quantity>,
    resource_slice_templates: Vec<ResourceSliceTemplate>,
    #[serde(skip)]
    facts: &'a InstanceFacts,
    #[serde(skip)]
    room: &'a Resources,
    #[serde(skip)]
    price: Option<Price>,
}

impl<'a> Entry<'a> {
    fn new(instance_type: &'a InstanceType, catalog: &Catalog, class: &EC2NodeClass) -> Self {
        let price = catalog.on_demand_price(&instance_type.name);
        Self {
            name: &instance_type.name,
            price_per_hour: price.map(Price::dollars),
            labels: instance_type.labels.to_map(),
            capacity: instance_type.capacity.to_api(),
            allocatable: instance_type.allocatable.to_api(),
            resource_slice_templates: tenon_catalog::devices::slices(&instance_type.facts, &class.spec),
            facts: &instance_type.facts,
            room: &instance_type.allocatable,
            price,
        }
    }

    fn row(&self) -> [String; 10] {
        let mebibytes = |amount: u32| words::gibibytes(i64::from(amount) << 20);
        let devices = accelerators(self.facts);
        let fraction = self.facts.gpus.as_ref().and_then(|gpus| gpus.fraction);
        let per_gpu = |(price, (_, count, _)): (Price, (&str, u32, u32))| {
            price.times(f64::from(fraction.unwrap_or(1)) / f64::from(count.max(1)))
        };
        [
            self.name.to_owned(),
            self.facts.arch.to_string(),
            self.facts.vcpus.to_string(),
            mebibytes(self.facts.memory_mib),
            devices.map_or_else(String::new, |(model, count, _)| match fraction {
                Some(parts) => format!("1/{parts} {model}"),
                None => format!("{count} × {model}"),
            }),
            devices.map(|(.., memory)| mebibytes(memory)).unwrap_or_default(),
            Some(self.facts.network.efas).filter(|efas| *efas > 0).map(|efas| efas.to_string()).unwrap_or_default(),
            self.price.map(words::hourly).unwrap_or_default(),
            self.price.map(words::monthly).unwrap_or_default(),
            self.price.zip(devices).map(per_gpu).map(words::hourly).unwrap_or_default(),
        ]
    }

    fn write_details(&self, out: &mut dyn Write) -> io::Result<()> {
        let cpus = self.room.get(Resources::CPU) as f64 / 1000.0;
        let (memory, pods) = (words::gibibytes(self.room.get(Resources::MEMORY)), self.room.get(Resources::PODS));
        writeln!(out, "\n{HEADING}Allocatable{HEADING:#}\n  {cpus} CPUs, {memory} of memory, {pods} pods")?;
        if !self.resource_slice_templates.is_empty() {
            writeln!(out, "\n{HEADING}DRA devices{HEADING:#} {FAINT}(-o yaml shows their attributes){FAINT:#}")?;
        }
        for slice in &self.resource_slice_templates {
            writeln!(out, "  {}: {}", slice.driver, words::counted(slice.devices.len(), "device"))?;
        }
        writeln!(out, "\n{HEADING}Labels{HEADING:#}")?;
        self.labels.iter().try_for_each(|(key, value)| writeln!(out, "  {key}={value}"))
    }
}

impl Report for Listing<'_> {
    fn write_text(&self, out: &mut dyn Write) -> io::Result<()> {
        #[rustfmt::skip]
        let columns = [
            Left("TYPE"), Left("ARCH"), Right("VCPUS"), Right("MEMORY"), Left("GPUS"), Right("GPU MEMORY"),
            Right("EFAS"), Right("PER HOUR"), Right("PER MONTH"), Right("PER GPU HOUR"),
        ];
        table::write(out, 0, columns, self.instance_types.iter().map(Entry::row))?;
        if let [only] = self.instance_types.as_slice() {
            only.write_details(out)?;
        }
        writeln!(out, "\n{FAINT}On-demand list prices of {}, as of {}.{FAINT:#}", self.region, self.prices_date)
    }
}

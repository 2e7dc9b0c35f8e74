//! NVIDIA GPUs as the DRA driver, the device plugin and GPU Feature Discovery show them.

use std::collections::BTreeMap;

use tenon_model::device::{
    Attribute, Capacity, ConsumableShares, Device, GpuSetup, Partitioning, RequestPolicy, ResourceSliceTemplate,
    Sharing, UnknownKind,
};
use tenon_model::{Labels, Quantity, Resources};

use super::mig::{self, Geometry, Partition};
use super::models::{Mig, Model};
use super::{device, pcie};
use crate::{Gpus, InstanceFacts};

pub const GPU_DRIVER: &str = "gpu.nvidia.com";
pub const COMPUTE_DOMAIN_DRIVER: &str = "compute-domain.nvidia.com";

/// The GPUs of one type, as one setup cuts and shares them.
pub struct Layout<'a> {
    facts: &'a InstanceFacts,
    gpus: &'a Gpus,
    model: Option<&'static Model>,
    cut: Cut,
    sharing: Option<Sharing>,
    shares: ConsumableShares,
}

enum Cut {
    Whole,
    Static { partitions: Vec<Partition>, mixed: bool },
    Dynamic(&'static Geometry),
}

/// What every node that runs the compute domain plugin has.
pub fn compute_domain() -> ResourceSliceTemplate {
    let of_type = |kind: &str| device(format!("{kind}-0"), [("type", kind.into()), ("id", Attribute::Int(0))]);
    ResourceSliceTemplate::new(COMPUTE_DOMAIN_DRIVER, ["channel", "daemon"].map(of_type))
}

/// Whether the DRA driver's dynamic MIG takes effect without anyone having switched the GPUs to MIG mode.
pub fn partitions_on_demand(facts: &InstanceFacts) -> bool {
    geometry(facts).is_some_and(|geometry| !geometry.needs_mode)
}

/// Every GPU filled with one profile, given by name or by the number of parts.
pub fn uniform_partitioning(facts: &InstanceFacts, wanted: &str, mixed: bool) -> Partitioning {
    let (profile, count) = geometry(facts).and_then(|geometry| geometry.uniform(wanted)).unwrap_or((wanted, 1));
    Partitioning::Static { profiles: [(profile.to_owned(), count)].into(), mixed }
}

/// The MIG manager's layout `all-balanced`.
pub fn balanced_partitioning(facts: &InstanceFacts) -> Partitioning {
    Partitioning::Static { profiles: geometry(facts).map(Geometry::balanced).unwrap_or_default(), mixed: true }
}

/// Whether the GPUs can be partitioned. A model that is newer than our table is taken to.
pub fn has_mig(facts: &InstanceFacts) -> bool {
    facts.nvidia_gpus().is_some_and(|gpus| Model::of(gpus).is_none_or(|model| !matches!(model.mig, Mig::Unable)))
}

/// Whether our table has the sizes and placements of the GPUs' partitions.
pub fn has_known_partitions(facts: &InstanceFacts) -> bool {
    geometry(facts).is_some()
}

/// How many partitions of a profile fit on one GPU.
pub fn most_partitions(facts: &InstanceFacts, profile: &str) -> Option<u32> {
    Some(geometry(facts)?.uniform(profile)?.1)
}

fn geometry(facts: &InstanceFacts) -> Option<&'static Geometry> {
    match Model::of(facts.nvidia_gpus()?)?.mig {
        Mig::Known(geometry) => Some(geometry),
        Mig::Unable | Mig::Unconfirmed => None,
    }
}

impl<'a> Layout<'a> {
    /// Nothing for a type without NVIDIA GPUs, and an error where they cannot be partitioned as the setup says.
    pub fn of(facts: &'a InstanceFacts, setup: &GpuSetup) -> Result<Option<Self>, String> {
        let Some(gpus) = facts.nvidia_gpus() else { return Ok(None) };
        let model = Model::of(gpus);
        let cut = match (&setup.partitioning, model.map_or(Mig::Unconfirmed, |model| model.mig)) {
            (None, _) | (_, Mig::Unable) => Cut::Whole,
            (Some(_), Mig::Unconfirmed) => {
                return Err(format!(
                    "the MIG partitions of the {} are not known; list them in a DeviceProfile",
                    gpus.name
                ));
            }
            (Some(Partitioning::Dynamic), Mig::Known(geometry)) => Cut::Dynamic(geometry),
            (Some(Partitioning::Static { profiles, mixed }), Mig::Known(geometry)) => {
                let partitions = geometry.place(profiles).map_err(|cause| format!("the {} {cause}", gpus.name))?;
                Cut::Static { partitions, mixed: *mixed }
            }
        };
        let shares = setup.consumable_shares.unwrap_or(ConsumableShares::Disabled);
        Ok(Some(Self { facts, gpus, model, cut, sharing: setup.sharing, shares }))
    }

    /// What the DRA driver publishes.
    pub fn slice(&self) -> ResourceSliceTemplate {
        let mut devices: Vec<_> = (0..self.gpus.count).flat_map(|gpu| self.devices_of(gpu)).collect();
        devices.iter_mut().for_each(|device| make_shareable(device, self.shares));
        let mut slice = ResourceSliceTemplate::new(GPU_DRIVER, devices);
        if let Cut::Dynamic(geometry) = self.cut {
            slice.shared_counters = (0..self.gpus.count).map(|gpu| counters(gpu, geometry.whole())).collect();
        }
        slice
    }

    /// What the device plugin advertises.
    pub fn resources(&self) -> Resources {
        let names: Vec<String> = match &self.cut {
            Cut::Whole | Cut::Dynamic(_) => vec![Resources::NVIDIA_GPU.to_owned()],
            Cut::Static { partitions, mixed: false } => vec![Resources::NVIDIA_GPU.to_owned(); partitions.len()],
            Cut::Static { partitions, mixed: true } => {
                partitions.iter().map(|one| format!("nvidia.com/mig-{}", one.profile().replace('+', "."))).collect()
            }
        };
        let each = i64::from(self.gpus.count) * self.sharing.map_or(1, |sharing| sharing.replicas.into());
        let suffix = if self.sharing.is_some_and(|sharing| sharing.renamed) { ".shared" } else { "" };
        let mut resources = Resources::default();
        for name in names.into_iter().map(|name| name + suffix) {
            resources.set(&name, resources.get(&name).saturating_add(each));
        }
        resources
    }

    /// What GPU Feature Discovery adds to the node, as far as the hardware decides it.
    pub fn feature_labels(&self) -> Labels {
        let (Some(model), Some(mut product)) = (self.model, self.product()) else { return Labels::new() };
        let (mut count, mut memory, mut strategy) = (self.gpus.count, self.memory_mib(|model| model.usual_mib), None);
        if let Cut::Static { partitions, mixed } = &self.cut {
            strategy = Some(if *mixed { "mixed" } else { "single" });
            if let Some(partition) = partitions.first().filter(|_| !mixed) {
                product = format!("{product} MIG {}", partition.profile().replace('+', "."));
                (count, memory) = (count.saturating_mul(partitions.len() as u32), partition.memory_mib());
            }
        }
        if self.sharing.is_some_and(|sharing| !sharing.renamed) {
            product += " SHARED";
        }
        let sharing = self.sharing.map_or("none", |sharing| if sharing.mps { "mps" } else { "time-slicing" });
        let labels = [
            ("gpu.product", Some(product.replace(' ', "-"))),
            ("gpu.family", Some(model.architecture.to_ascii_lowercase().replace(' ', "-"))),
            ("gpu.machine", Some(self.facts.name.clone())),
            ("gpu.count", Some(count.to_string())),
            ("gpu.memory", Some(memory.to_string())),
            ("gpu.replicas", Some(self.sharing.map_or(1, |sharing| sharing.replicas).to_string())),
            ("gpu.sharing-strategy", Some(sharing.to_owned())),
            ("gpu.compute.major", model.capability.map(|(major, _)| major.to_string())),
            ("gpu.compute.minor", model.capability.map(|(_, minor)| minor.to_string())),
            ("mig.capable", Some((!matches!(model.mig, Mig::Unable)).to_string())),
            ("mig.strategy", strategy.map(str::to_owned)),
            ("mps.capable", Some((sharing == "mps").to_string())),
        ];
        labels.into_iter().filter_map(|(key, value)| Some((format!("nvidia.com/{key}"), value?))).collect()
    }

    fn devices_of(&self, gpu: u32) -> Vec<Device> {
        let memory = Quantity::from_mebibytes(self.memory_mib(|model| model.least_mib).into());
        let whole = Device { capacity: [("memory".to_owned(), memory.into())].into(), ..self.whole(gpu) };
        match &self.cut {
            Cut::Whole => vec![whole],
            Cut::Static { partitions, .. } => partitions.iter().map(|&one| self.fixed(gpu, one)).collect(),
            Cut::Dynamic(geometry) => {
                let drawing =
                    |device, partition| Device { consumes_counters: [counters(gpu, partition)].into(), ..device };
                let whole = drawing(Device { capacity: capacities(geometry.whole()), ..whole }, geometry.whole());
                let partitions = geometry.every_partition().map(|one| drawing(self.partition(gpu, one), one));
                let mut devices: Vec<_> = partitions.chain((!geometry.needs_mode).then_some(whole)).collect();
                devices.sort_by(|left, right| left.name.cmp(&right.name));
                devices
            }
        }
    }

    fn whole(&self, gpu: u32) -> Device {
        let (name, model) = (format!("gpu-{gpu}"), self.model);
        let text =
            |known: Option<&str>| known.map_or_else(|| Attribute::unknown("node", UnknownKind::String), Into::into);
        let version = || Attribute::unknown("node", UnknownKind::Version);
        let capability = model.and_then(|model| model.capability).map(|(major, minor)| format!("{major}.{minor}.0"));
        let brand = if self.gpus.fraction.is_some() { Some("NvidiaVWS") } else { model.and_then(|model| model.brand) };
        device(
            name.clone(),
            [
                ("type", "gpu".into()),
                ("uuid", Attribute::unique(&name, "GPU-")),
                ("productName", text(self.product().as_deref())),
                ("brand", text(brand)),
                ("architecture", text(model.map(|model| model.architecture))),
                ("cudaComputeCapability", capability.map_or_else(version, Attribute::Version)),
                ("driverVersion", version()),
                ("cudaDriverVersion", Attribute::unknown("cuda", UnknownKind::Version)),
                ("addressingMode", text(model.and_then(|model| model.addressing))),
                ("resource.kubernetes.io/pciBusID", Attribute::unknown(&name, UnknownKind::String)),
                (pcie::ROOT, pcie::gpu_root(self.facts, gpu)),
            ],
        )
    }

    fn partition(&self, gpu: u32, partition: Partition) -> Device {
        let mut attributes = self.whole(gpu).attributes;
        let parent = attributes.remove("uuid").map(|uuid| ("parentUUID".to_owned(), uuid));
        attributes.extend([("type".to_owned(), "mig".into()), ("profile".to_owned(), partition.profile().into())]);
        attributes.extend(parent);
        Device { name: partition.device_name(gpu), attributes, capacity: capacities(partition), ..Device::default() }
    }

    /// A partition that exists already, and so has an identity and a place.
    fn fixed(&self, gpu: u32, partition: Partition) -> Device {
        let mut device = self.partition(gpu, partition);
        device.attributes.insert("uuid".to_owned(), Attribute::unique(&device.name, "MIG-"));
        let slices =
            partition.memory_slices().map(|slice| (format!("memorySlice{slice}"), Quantity::from_units(1).into()));
        device.capacity.extend(slices);
        device
    }

    fn product(&self) -> Option<String> {
        let product = self.model?.product;
        Some(match self.gpus.fraction {
            Some(_) => format!("{product}-{}Q", self.memory_mib(|model| model.least_mib) / 1024),
            None => product.to_owned(),
        })
    }

    fn memory_mib(&self, figure: impl Fn(&Model) -> u32) -> u32 {
        let sold = self.gpus.memory_mib;
        match (self.model, self.gpus.fraction) {
            // EC2 gives a fraction's size in decimal gigabytes, and the guest sees as many binary ones.
            (_, Some(_)) => sold.next_multiple_of(1024),
            // The one type on which this GPU has been seen with nothing set aside.
            (Some(_), None) if self.facts.name == "g5g.metal" => sold,
            (Some(model), None) => figure(model),
            // No known model sets aside more than a sixteenth.
            (None, None) => sold - sold / 16,
        }
    }
}

fn capacities(partition: Partition) -> BTreeMap<String, Capacity> {
    mig::RESOURCES
        .iter()
        .zip(partition.amounts())
        .map(|((name, _), amount)| ((*name).to_owned(), amount.into()))
        .collect()
}

fn counters(gpu: u32, partition: Partition) -> (String, BTreeMap<String, Quantity>) {
    let resources = mig::RESOURCES.iter().map(|(_, name)| (*name).to_owned()).zip(partition.amounts());
    let slices = partition.memory_slices().map(|slice| (format!("memory-slice-{slice}"), Quantity::from_units(1)));
    (format!("gpu-{gpu}-counter-set"), resources.chain(slices).collect())
}

fn make_shareable(device: &mut Device, shares: ConsumableShares) {
    let Some(memory) = device.capacity.get("memory").map(|memory| memory.value) else { return };
    let ranged = |value, least, step, default| {
        let (min, max, step, default) = (Some(least), Some(value), Some(step), Some(default));
        Capacity {
            value,
            request_policy: Some(Box::new(RequestPolicy { default, min, max, step, valid_values: Vec::new() })),
        }
    };
    let (one, mebibyte) = (Quantity::from_units(1), Quantity::from_mebibytes(1));
    let memory = match shares {
        ConsumableShares::Disabled => return,
        ConsumableShares::Memory => ranged(memory, mebibyte, mebibyte, memory),
        ConsumableShares::Unlimited | ConsumableShares::Count(_) => {
            ranged(memory, Quantity::ZERO, mebibyte, Quantity::ZERO)
        }
    };
    device.allow_multiple_allocations = true;
    device.capacity.insert("memory".to_owned(), memory);
    if let ConsumableShares::Count(count) = shares {
        device.capacity.insert("shares".to_owned(), ranged(Quantity::from_units(count.into()), one, one, one));
    }
}

//! Multi-Instance GPU: the partitions that a GPU can be cut into, and where each can sit.

use std::collections::BTreeMap;

use tenon_model::Quantity;

/// A partition's capacities, and the counters that stand for them.
pub(super) const RESOURCES: [(&str, &str); 7] = [
    ("memory", "memory"),
    ("multiprocessors", "multiprocessors"),
    ("copyEngines", "copy-engines"),
    ("decoders", "decoders"),
    ("encoders", "encoders"),
    ("jpegEngines", "jpeg-engines"),
    ("ofaEngines", "ofa-engines"),
];

/// NVML's id, where a partition can start and how many memory slices it takes. The same on every model here.
const SHAPES: [(u8, &[u8], u8); 7] = [
    (19, &[0, 1, 2, 3, 4, 5, 6], 1),
    (20, &[0, 1, 2, 3, 4, 5, 6], 1),
    (15, &[0, 2, 4, 6], 2),
    (14, &[0, 2, 4], 2),
    (9, &[0, 4], 4),
    (5, &[0], 4),
    (0, &[0], 8),
];
const OPTICAL_FLOW_ENGINES: [u8; 7] = [0, 1, 0, 0, 0, 0, 1];

/// One column for each of [`SHAPES`]. Where drivers differ, memory is the lowest seen.
pub(super) struct Geometry {
    /// Ampere offers either the whole GPU or its partitions, by a mode that only a reset changes.
    pub(super) needs_mode: bool,
    names: [&'static str; 7],
    memory_mib: [u32; 7],
    multiprocessors: [u8; 7],
    copy_engines: [u8; 7],
    decoders: [u8; 7],
    jpeg_engines: [u8; 7],
}

pub(super) const A100_40: Geometry = Geometry {
    needs_mode: true,
    names: ["1g.5gb", "1g.5gb+me", "1g.10gb", "2g.10gb", "3g.20gb", "4g.20gb", "7g.40gb"],
    memory_mib: [4_864, 4_864, 9_856, 9_856, 19_968, 19_968, 40_192],
    multiprocessors: [14, 14, 14, 28, 42, 56, 98],
    copy_engines: [1, 1, 1, 2, 3, 4, 7],
    decoders: [0, 1, 1, 1, 2, 2, 5],
    jpeg_engines: [0, 1, 0, 0, 0, 0, 1],
};
pub(super) const A100_80: Geometry = Geometry {
    names: ["1g.10gb", "1g.10gb+me", "1g.20gb", "2g.20gb", "3g.40gb", "4g.40gb", "7g.80gb"],
    memory_mib: [9_728, 9_728, 19_968, 19_968, 40_192, 40_192, 80_896],
    ..A100_40
};
pub(super) const H100: Geometry = Geometry {
    needs_mode: false,
    names: A100_80.names,
    memory_mib: [9_984, 9_984, 20_096, 20_096, 40_448, 40_448, 81_152],
    multiprocessors: [16, 16, 26, 32, 60, 64, 132],
    copy_engines: [1, 1, 1, 2, 3, 4, 8],
    decoders: [1, 1, 1, 2, 3, 4, 7],
    jpeg_engines: [1, 1, 1, 2, 3, 4, 7],
};
pub(super) const H200: Geometry = Geometry {
    names: ["1g.18gb", "1g.18gb+me", "1g.35gb", "2g.35gb", "3g.71gb", "4g.71gb", "7g.141gb"],
    memory_mib: [16_384, 16_384, 33_024, 33_024, 71_168, 71_168, 143_104],
    ..H100
};
pub(super) const B200: Geometry = Geometry {
    names: ["1g.23gb", "1g.23gb+me", "1g.45gb", "2g.45gb", "3g.90gb", "4g.90gb", "7g.180gb"],
    memory_mib: [20_992, 20_992, 45_312, 45_312, 91_136, 91_136, 182_784],
    multiprocessors: [18, 18, 30, 36, 70, 72, 148],
    copy_engines: [2, 2, 2, 4, 6, 8, 16],
    ..H100
};

/// One profile at one placement.
#[derive(Clone, Copy)]
pub(super) struct Partition {
    geometry: &'static Geometry,
    column: usize,
    start: u8,
}

impl Partition {
    pub(super) fn profile(self) -> &'static str {
        self.geometry.names[self.column]
    }

    pub(super) fn memory_mib(self) -> u32 {
        self.geometry.memory_mib[self.column]
    }

    pub(super) fn device_name(self, gpu: u32) -> String {
        let profile = self.profile().replace('.', "").replace('+', "-");
        format!("gpu-{gpu}-mig-{profile}-{}-{}", SHAPES[self.column].0, self.start)
    }

    pub(super) fn memory_slices(self) -> std::ops::Range<u8> {
        self.start..self.start + SHAPES[self.column].2
    }

    /// In the order of [`RESOURCES`].
    pub(super) fn amounts(self) -> [Quantity; 7] {
        let Self { geometry, column, .. } = self;
        let count = |counts: [u8; 7]| Quantity::from_units(counts[column].into());
        [
            Quantity::from_mebibytes(self.memory_mib().into()),
            count(geometry.multiprocessors),
            count(geometry.copy_engines),
            count(geometry.decoders),
            Quantity::ZERO,
            count(geometry.jpeg_engines),
            count(OPTICAL_FLOW_ENGINES),
        ]
    }
}

impl Geometry {
    /// The partition that is the whole GPU.
    pub(super) fn whole(&'static self) -> Partition {
        Partition { geometry: self, column: SHAPES.len() - 1, start: 0 }
    }

    pub(super) fn every_partition(&'static self) -> impl Iterator<Item = Partition> {
        (0..SHAPES.len()).flat_map(|column| self.placements(column))
    }

    /// The profile that cuts the GPU into this many equal parts, or that has this name, and how many of it fit.
    pub(super) fn uniform(&self, wanted: &str) -> Option<(&'static str, u32)> {
        const MOST: [u32; 7] = [7, 1, 4, 3, 2, 1, 1];
        let mut profiles = self.names.into_iter().zip(MOST).rev();
        profiles.find(|(name, most)| *name == wanted || wanted.parse() == Ok(*most))
    }

    /// The MIG manager's `all-balanced`: two of the smallest profile, one of two compute slices and one of three.
    pub(super) fn balanced(&self) -> BTreeMap<String, u32> {
        [(0, 2), (3, 1), (4, 1)].map(|(column, count)| (self.names[column].to_owned(), count)).into()
    }

    /// Finds places on one GPU for so many partitions of each profile.
    pub(super) fn place(&'static self, counts: &BTreeMap<String, u32>) -> Result<Vec<Partition>, String> {
        let mut columns = Vec::new();
        for (profile, &count) in counts {
            let column = self.names.iter().position(|name| name == profile);
            let column =
                column.ok_or_else(|| format!("has no MIG profile {profile}, only {}", self.names.join(", ")))?;
            columns.extend((0..count.min(8)).map(|_| column));
        }
        columns.sort_unstable_by(|left, right| right.cmp(left));
        let mut placed = Vec::new();
        let total = |placed: &[Partition], index: usize| {
            placed.iter().fold(Quantity::ZERO, |sum, one| sum + one.amounts()[index])
        };
        let fits = self.place_rest(&columns, &mut placed)
            && self.whole().amounts().into_iter().enumerate().all(|(index, limit)| total(&placed, index) <= limit);
        if fits { Ok(placed) } else { Err("has no room for that set of MIG partitions".to_owned()) }
    }

    fn place_rest(&'static self, columns: &[usize], placed: &mut Vec<Partition>) -> bool {
        let Some((&column, rest)) = columns.split_first() else { return true };
        for partition in self.placements(column) {
            let taken = |slice| placed.iter().any(|other| other.memory_slices().contains(&slice));
            let out_of_order = placed.last().is_some_and(|last| last.column == column && last.start > partition.start);
            if out_of_order || partition.memory_slices().any(taken) {
                continue;
            }
            placed.push(partition);
            if self.place_rest(rest, placed) {
                return true;
            }
            placed.pop();
        }
        false
    }

    fn placements(&'static self, column: usize) -> impl Iterator<Item = Partition> {
        SHAPES[column].1.iter().map(move |&start| Partition { geometry: self, column, start })
    }
}

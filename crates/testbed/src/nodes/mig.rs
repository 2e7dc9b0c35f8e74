//! MIG geometry.

use crate::hardware::NvidiaGpu;

#[derive(Clone, Copy)]
pub(super) struct Profile {
    pub(super) name: &'static str,
    pub(super) id: u64,
    pub(super) starts: &'static [u64],
    /// How many of the GPU's eight memory slices it takes.
    pub(super) size: u64,
    pub(super) memory_mib: u64,
    pub(super) multiprocessors: u64,
}

impl Profile {
    /// A GPU has one, so only one of its partitions can have the media extensions.
    pub(super) fn ofa_engines(&self) -> u8 {
        matches!(self.id, 0 | 20).into()
    }
}

/// Each profile's id, placements and size, which all these GPUs share.
const SHAPES: [(u64, &[u64], u64); 7] = [
    (20, &[0, 1, 2, 3, 4, 5, 6], 1),
    (19, &[0, 1, 2, 3, 4, 5, 6], 1),
    (15, &[0, 2, 4, 6], 2),
    (14, &[0, 2, 4], 2),
    (9, &[0, 4], 4),
    (5, &[0], 4),
    (0, &[0], 8),
];

/// Smallest first; empty for a GPU without MIG.
pub(super) fn profiles(gpu: &NvidiaGpu) -> Vec<Profile> {
    let (names, memory, multiprocessors) = match gpu.product {
        "NVIDIA A100-SXM4-40GB" => (
            ["1g.5gb+me", "1g.5gb", "1g.10gb", "2g.10gb", "3g.20gb", "4g.20gb", "7g.40gb"],
            [4864, 4864, 9984, 9984, 20096, 20096, 40448],
            [14, 14, 14, 28, 42, 56, 98],
        ),
        "NVIDIA A100-SXM4-80GB" => (
            ["1g.10gb+me", "1g.10gb", "1g.20gb", "2g.20gb", "3g.40gb", "4g.40gb", "7g.80gb"],
            [9728, 9728, 19968, 19968, 40192, 40192, 80896],
            [14, 14, 14, 28, 42, 56, 98],
        ),
        "NVIDIA H100 80GB HBM3" => (
            ["1g.10gb+me", "1g.10gb", "1g.20gb", "2g.20gb", "3g.40gb", "4g.40gb", "7g.80gb"],
            [9984, 9984, 20096, 20096, 40448, 40448, 81152],
            [16, 16, 26, 32, 60, 64, 132],
        ),
        "NVIDIA H200" => (
            ["1g.18gb+me", "1g.18gb", "1g.35gb", "2g.35gb", "3g.71gb", "4g.71gb", "7g.141gb"],
            [16384, 16384, 33024, 33280, 71168, 71168, 143360],
            [16, 16, 26, 32, 60, 64, 132],
        ),
        _ => return Vec::new(),
    };
    let profile = |(index, (id, starts, size))| Profile {
        name: names[index],
        memory_mib: memory[index],
        multiprocessors: multiprocessors[index],
        id,
        starts,
        size,
    };
    SHAPES.into_iter().enumerate().map(profile).collect()
}

/// Finds a profile by name, or (as Bottlerocket allows) by how many fit on one GPU.
pub(super) fn profile(gpu: &NvidiaGpu, wanted: &str) -> Option<Profile> {
    profiles(gpu).into_iter().rfind(|profile| profile.name == wanted || wanted.parse() == Ok(profile.starts.len()))
}

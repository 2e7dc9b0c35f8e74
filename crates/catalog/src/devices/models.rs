//! NVIDIA's GPU models on EC2, as NVML reports them.
//!
//! The figures come from ResourceSlices and `nvidia-smi` output that others have published from real machines.

use super::mig::{self, Geometry};
use crate::Gpus;

pub(super) struct Model {
    /// As EC2 spells it.
    name: &'static str,
    /// Tells apart the models that share a name, by EC2's figure.
    up_to_mib: u32,
    pub(super) product: &'static str,
    pub(super) architecture: &'static str,
    pub(super) capability: Option<(u8, u8)>,
    /// The lowest that any driver has been seen to publish, so that no selector is promised more than it gets.
    pub(super) least_mib: u32,
    /// What `nvidia-smi` usually shows.
    pub(super) usual_mib: u32,
    pub(super) brand: Option<&'static str>,
    pub(super) addressing: Option<&'static str>,
    pub(super) mig: Mig,
}

#[derive(Clone, Copy)]
pub(super) enum Mig {
    Unable,
    /// The GPU can be partitioned, but the sizes and placements are not confirmed.
    Unconfirmed,
    Known(&'static Geometry),
}

impl Model {
    const fn new(
        name: &'static str,
        product: &'static str,
        architecture: &'static str,
        capability: (u8, u8),
        mib: u32,
    ) -> Self {
        let (capability, brand) = (Some(capability), Some("Nvidia"));
        let (least_mib, usual_mib) = (mib, mib);
        Self {
            name,
            up_to_mib: u32::MAX,
            product,
            architecture,
            capability,
            least_mib,
            usual_mib,
            brand,
            addressing: None,
            mig: Mig::Unable,
        }
    }

    pub(super) fn of(gpus: &Gpus) -> Option<&'static Self> {
        MODELS.iter().find(|model| model.name.eq_ignore_ascii_case(&gpus.name) && gpus.memory_mib <= model.up_to_mib)
    }
}

const HMM: Option<&str> = Some("HMM");
const ATS: Option<&str> = Some("ATS");

#[rustfmt::skip]
static MODELS: [Model; 19] = [
    Model { brand: None, ..Model::new("K80", "Tesla K80", "Kepler", (3, 7), 11_441) },
    Model { brand: None, capability: None, usual_mib: 7_679, ..Model::new("M60", "Tesla M60", "Maxwell", (5, 2), 7_618) },
    Model { brand: None, up_to_mib: 16_384, ..Model::new("V100", "Tesla V100-SXM2-16GB", "Volta", (7, 0), 16_384) },
    Model { brand: Some("Tesla"), ..Model::new("V100", "Tesla V100-SXM2-32GB", "Volta", (7, 0), 32_768) },
    Model { addressing: HMM, ..Model::new("T4", "Tesla T4", "Turing", (7, 5), 15_360) },
    Model::new("T4g", "NVIDIA T4G", "Turing", (7, 5), 15_360),
    Model::new("A10G", "NVIDIA A10G", "Ampere", (8, 6), 23_028),
    Model::new("L4", "NVIDIA L4", "Ada Lovelace", (8, 9), 23_034),
    Model::new("L40S", "NVIDIA L40S", "Ada Lovelace", (8, 9), 46_068),
    Model { up_to_mib: 40_960, usual_mib: 40_960, addressing: HMM, mig: Mig::Known(&mig::A100_40),
        ..Model::new("A100", "NVIDIA A100-SXM4-40GB", "Ampere", (8, 0), 40_320) },
    Model { addressing: HMM, mig: Mig::Known(&mig::A100_80),
        ..Model::new("A100", "NVIDIA A100-SXM4-80GB", "Ampere", (8, 0), 81_920) },
    Model { usual_mib: 81_559, addressing: HMM, mig: Mig::Known(&mig::H100),
        ..Model::new("H100", "NVIDIA H100 80GB HBM3", "Hopper", (9, 0), 81_152) },
    Model { usual_mib: 143_771, mig: Mig::Known(&mig::H200),
        ..Model::new("H200", "NVIDIA H200", "Hopper", (9, 0), 143_360) },
    Model { usual_mib: 183_359, mig: Mig::Known(&mig::B200),
        ..Model::new("B200", "NVIDIA B200", "Blackwell", (10, 0), 182_784) },
    Model { usual_mib: 275_040, mig: Mig::Unconfirmed,
        ..Model::new("B300", "NVIDIA B300 SXM6 AC", "Blackwell", (10, 3), 274_432) },
    Model { addressing: ATS, mig: Mig::Unconfirmed, ..Model::new("GB200", "NVIDIA GB200", "Blackwell", (10, 0), 189_471) },
    Model { addressing: ATS, mig: Mig::Unconfirmed, ..Model::new("GB300", "NVIDIA GB300", "Blackwell", (10, 3), 284_208) },
    Model { brand: None, mig: Mig::Unconfirmed,
        ..Model::new("RTX PRO 4500", "NVIDIA RTX PRO 4500 Blackwell Server Edition", "Blackwell", (12, 0), 32_623) },
    Model { mig: Mig::Unconfirmed,
        ..Model::new("RTX PRO Server 6000", "NVIDIA RTX PRO 6000 Blackwell Server Edition", "Blackwell", (12, 0), 97_887) },
];

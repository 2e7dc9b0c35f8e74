//! Amounts of named resources, as integers.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::api::resource::Quantity as ApiQuantity;

use crate::{Invalid, Quantity};

/// Resource amounts in kube-scheduler's units: CPU in millicores, all else in whole units. Sums saturate.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
pub struct Resources(BTreeMap<String, i64>);

impl Resources {
    pub const CPU: &str = "cpu";
    pub const MEMORY: &str = "memory";
    pub const PODS: &str = "pods";
    pub const EPHEMERAL_STORAGE: &str = "ephemeral-storage";
    /// Not a resource of a node, but something that a pool can limit.
    pub const NODES: &str = "nodes";
    pub const NVIDIA_GPU: &str = "nvidia.com/gpu";

    /// Reads a resource list from its quantities' text. A fault's field is the resource's name.
    pub fn parse<'a, T: AsRef<str>>(list: impl IntoIterator<Item = (&'a String, T)>) -> Result<Self, Invalid> {
        list.into_iter()
            .map(|(name, text)| {
                let quantity: Quantity = text.as_ref().trim().parse().map_err(|cause| Invalid::new(name, cause))?;
                if quantity < Quantity::ZERO {
                    return Err(Invalid::new(name, format_args!("{quantity} is negative")));
                }
                Ok((name, if name == Self::CPU { quantity.millis() } else { quantity.units() }))
            })
            .collect()
    }

    /// Reads the resource list found at `field`.
    pub fn from_api(field: &str, list: Option<&BTreeMap<String, ApiQuantity>>) -> Result<Self, Invalid> {
        Self::parse(list.into_iter().flatten().map(|(name, quantity)| (name, &quantity.0)))
            .map_err(|fault| fault.within(field))
    }

    pub fn to_api(&self) -> BTreeMap<String, ApiQuantity> {
        self.iter().map(|(name, amount)| (name.to_owned(), ApiQuantity(Self::spell(name, amount)))).collect()
    }

    /// An amount of the resource `name` as a quantity's text.
    pub fn spell(name: &str, amount: i64) -> String {
        match name {
            Self::CPU if amount % 1000 == 0 => (amount / 1000).to_string(),
            Self::CPU => format!("{amount}m"),
            _ if name.contains('/') || name == Self::PODS || name == Self::NODES => amount.to_string(),
            _ => Quantity::from_units(amount).to_string(),
        }
    }

    /// The amount of `name`; zero when absent.
    pub fn get(&self, name: &str) -> i64 {
        self.0.get(name).copied().unwrap_or(0)
    }

    pub fn contains(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    pub fn set(&mut self, name: impl Into<String>, amount: i64) {
        self.0.insert(name.into(), amount);
    }

    pub fn remove(&mut self, name: &str) {
        self.0.remove(name);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, i64)> {
        self.0.iter().map(|(name, amount)| (name.as_str(), *amount))
    }

    pub fn add(&mut self, other: &Self) {
        self.merge(other, i64::saturating_add);
    }

    /// Raises each amount to at least `other`'s.
    pub fn raise_to(&mut self, other: &Self) {
        self.merge(other, i64::max);
    }

    /// Takes each amount that `other` names.
    pub fn override_with(&mut self, other: &Self) {
        self.merge(other, |_, theirs| theirs);
    }

    pub fn fits_in(&self, room: &Self) -> bool {
        self.iter().all(|(name, amount)| amount <= room.get(name))
    }

    fn merge(&mut self, other: &Self, combine: impl Fn(i64, i64) -> i64) {
        for (name, theirs) in other.iter() {
            match self.0.get_mut(name) {
                Some(ours) => *ours = combine(*ours, theirs),
                None => self.set(name, theirs),
            }
        }
    }
}

impl<Name: Into<String>> FromIterator<(Name, i64)> for Resources {
    fn from_iter<I: IntoIterator<Item = (Name, i64)>>(amounts: I) -> Self {
        Self(amounts.into_iter().map(|(name, amount)| (name.into(), amount)).collect())
    }
}

//! Amounts of named resources, as integers.

use std::collections::BTreeMap;

use compact_str::CompactString;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity as ApiQuantity;

use crate::{Invalid, Quantity};

/// Resource amounts in kube-scheduler's units: CPU in millicores, all else in whole units. Sums saturate.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Resources(
    /// By name. There are a handful, so this takes one allocation where a map would take one for each.
    Vec<(CompactString, i64)>,
);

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
        self.position(name).map_or(0, |at| self.0[at].1)
    }

    pub fn contains(&self, name: &str) -> bool {
        self.position(name).is_some()
    }

    pub fn set(&mut self, name: impl AsRef<str>, amount: i64) {
        let name = name.as_ref();
        match self.position(name) {
            Some(at) => self.0[at].1 = amount,
            None => self.0.insert(self.0.partition_point(|(own, _)| own.as_str() < name), (name.into(), amount)),
        }
    }

    pub fn remove(&mut self, name: &str) {
        self.0.retain(|(own, _)| own != name);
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

    fn position(&self, name: &str) -> Option<usize> {
        // Most comparisons for equality end at the lengths, so a scan is faster on the usual handful.
        if self.0.len() <= 8 {
            return self.0.iter().position(|(own, _)| own == name);
        }
        self.0.binary_search_by(|(own, _)| own.as_str().cmp(name)).ok()
    }

    fn merge(&mut self, other: &Self, combine: impl Fn(i64, i64) -> i64) {
        for (name, theirs) in other.iter() {
            match self.position(name) {
                Some(at) => self.0[at].1 = combine(self.0[at].1, theirs),
                None => self.set(name, theirs),
            }
        }
    }
}

/// Of several amounts for one name, the last counts.
impl<Name: AsRef<str>> FromIterator<(Name, i64)> for Resources {
    fn from_iter<I: IntoIterator<Item = (Name, i64)>>(amounts: I) -> Self {
        let mut resources = Self::default();
        amounts.into_iter().for_each(|(name, amount)| resources.set(name, amount));
        resources
    }
}

impl serde::Serialize for Resources {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl<'de> serde::Deserialize<'de> for Resources {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        BTreeMap::<String, i64>::deserialize(deserializer).map(Self::from_iter)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amounts_are_kept_once_and_by_name_and_stored_as_a_map() {
        let mut resources = Resources::from_iter([("pods", 1), ("cpu", 2), ("pods", 3)]);
        resources.add(&Resources::from_iter([("memory", 4), ("cpu", 5)]));
        let stored = r#"{"cpu":7,"memory":4,"pods":3}"#;
        assert_eq!(serde_json::to_string(&resources).unwrap(), stored);
        assert_eq!(serde_json::from_str::<Resources>(stored).unwrap(), resources);
    }
}

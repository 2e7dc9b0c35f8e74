//! Node taints and the tolerations of pods.

use std::fmt;

use k8s_openapi::api::core::v1 as core;

use crate::{Invalid, meta::non_empty};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
pub enum Effect {
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}

impl Effect {
    pub fn parse(text: &str) -> Result<Self, Invalid> {
        [Self::NoSchedule, Self::PreferNoSchedule, Self::NoExecute]
            .into_iter()
            .find(|effect| effect.as_str() == text)
            .ok_or_else(|| {
                Invalid::new("effect", format_args!("{text:?} is not NoSchedule, PreferNoSchedule or NoExecute"))
            })
    }

    pub const fn as_str(self) -> &'static str {
        match self {
            Self::NoSchedule => "NoSchedule",
            Self::PreferNoSchedule => "PreferNoSchedule",
            Self::NoExecute => "NoExecute",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
pub struct Taint {
    pub key: String,
    pub value: String,
    pub effect: Effect,
}

impl Taint {
    pub fn new(key: impl Into<String>, value: impl Into<String>, effect: Effect) -> Self {
        Self { key: key.into(), value: value.into(), effect }
    }

    /// What a cordon amounts to.
    pub fn cordon() -> Self {
        Self::new("node.kubernetes.io/unschedulable", "", Effect::NoSchedule)
    }

    /// A node holds at most one taint of a key and effect.
    pub fn is_same_as(&self, other: &Self) -> bool {
        self.key == other.key && self.effect == other.effect
    }

    /// Whether every node has this taint for a while as it boots.
    pub fn is_ephemeral(&self) -> bool {
        tenon_api::keys::is_ephemeral_taint(&self.key, self.effect.as_str())
    }

    pub fn is_tolerated_by(&self, tolerations: &[Toleration]) -> bool {
        tolerations.iter().any(|toleration| toleration.tolerates(self))
    }

    /// Whether this taint keeps off a pod with these tolerations.
    pub fn repels(&self, tolerations: &[Toleration]) -> bool {
        self.effect != Effect::PreferNoSchedule && !self.is_tolerated_by(tolerations)
    }

    pub fn to_api(&self) -> core::Taint {
        core::Taint {
            key: self.key.clone(),
            value: Some(self.value.clone()).filter(|value| !value.is_empty()),
            effect: self.effect.as_str().to_owned(),
            time_added: None,
        }
    }
}

impl TryFrom<&core::Taint> for Taint {
    type Error = Invalid;

    fn try_from(taint: &core::Taint) -> Result<Self, Invalid> {
        Ok(Self::new(&taint.key, taint.value.as_deref().unwrap_or_default(), Effect::parse(&taint.effect)?))
    }
}

impl fmt::Display for Taint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let equals = if self.value.is_empty() { "" } else { "=" };
        write!(f, "{}{equals}{}:{}", self.key, self.value, self.effect.as_str())
    }
}

/// Each part that is `None` matches anything.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Toleration {
    pub key: Option<String>,
    pub value: Option<TolerationValue>,
    pub effect: Option<Effect>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum TolerationValue {
    Equal(String),
    Above(i64),
    Below(i64),
}

impl Toleration {
    pub fn of_key(key: &str, effect: Effect) -> Self {
        Self { key: Some(key.to_owned()), value: None, effect: Some(effect) }
    }

    pub fn tolerates(&self, taint: &Taint) -> bool {
        self.effect.is_none_or(|effect| effect == taint.effect)
            && self.key.as_ref().is_none_or(|key| *key == taint.key)
            && self.value.as_ref().is_none_or(|value| match value {
                TolerationValue::Equal(value) => *value == taint.value,
                TolerationValue::Above(bound) => taint.value.parse().is_ok_and(|value: i64| value > *bound),
                TolerationValue::Below(bound) => taint.value.parse().is_ok_and(|value: i64| value < *bound),
            })
    }
}

impl TryFrom<&core::Toleration> for Toleration {
    type Error = Invalid;

    fn try_from(toleration: &core::Toleration) -> Result<Self, Invalid> {
        let text = toleration.value.as_deref().unwrap_or_default();
        let bound = || text.parse().map_err(|_| Invalid::new("value", format_args!("{text:?} is not an integer")));
        let value = match toleration.operator.as_deref().unwrap_or_default() {
            "" | "Equal" => Some(TolerationValue::Equal(text.to_owned())),
            "Exists" => None,
            "Gt" => Some(TolerationValue::Above(bound()?)),
            "Lt" => Some(TolerationValue::Below(bound()?)),
            other => return Err(Invalid::new("operator", format_args!("{other:?} is not Equal or Exists"))),
        };
        let effect = non_empty(&toleration.effect).as_deref().map(Effect::parse).transpose()?;
        Ok(Self { key: non_empty(&toleration.key), value, effect })
    }
}

//! The NVIDIA device plugin's configuration file.

use serde::Deserialize;
use tenon_model::Resources;
use tenon_model::device::Sharing;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct PluginConfig {
    flags: Option<Flags>,
    sharing: Option<Strategies>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Flags {
    mig_strategy: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Strategies {
    time_slicing: Option<Replication>,
    mps: Option<Replication>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Replication {
    rename_by_default: bool,
    fail_requests_greater_than_one: bool,
    resources: Vec<Replicated>,
}

#[derive(Clone, Debug, Deserialize)]
struct Replicated {
    name: String,
    replicas: u32,
}

impl PluginConfig {
    pub fn parse(text: &str) -> Result<Self, String> {
        // The parser's message goes on to quote the text, over several lines.
        serde_saphyr::from_str(text).map_err(|error| error.to_string().lines().next().unwrap_or_default().to_owned())
    }

    pub fn mig_strategy(&self) -> Option<&str> {
        self.flags.as_ref()?.mig_strategy.as_deref()
    }

    /// How the plugin shares a resource. The file may leave out the `nvidia.com/` of its name.
    pub fn sharing_of(&self, resource: &str) -> Option<Sharing> {
        let (strategies, short) = (self.sharing.as_ref()?, resource.trim_start_matches("nvidia.com/"));
        [(&strategies.mps, true), (&strategies.time_slicing, false)].into_iter().find_map(|(replication, mps)| {
            let replication = replication.as_ref()?;
            let listed = replication.resources.iter().find(|listed| listed.name == resource || listed.name == short)?;
            (listed.replicas > 1).then_some(Sharing {
                mps,
                replicas: listed.replicas,
                renamed: replication.rename_by_default,
                one_per_container: mps || replication.fail_requests_greater_than_one,
            })
        })
    }

    /// What the plugin advertises of GPUs and partitions that would otherwise give these resources.
    pub fn share(&self, unshared: &Resources) -> Resources {
        let shared = unshared.iter().map(|(name, count)| match self.sharing_of(name) {
            Some(Sharing { replicas, renamed, .. }) => {
                (format!("{name}{}", if renamed { ".shared" } else { "" }), count.saturating_mul(replicas.into()))
            }
            None => (name.to_owned(), count),
        });
        shared.collect()
    }
}

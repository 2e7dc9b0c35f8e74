//! Reads YAML and JSON manifests into a snapshot.
//!
//! Input takes the way that it would take through `kubectl` and the API server. `source` turns files into text and
//! `yaml` text into trees. `kinds` says how each tree is decoded and checked, by `validate` for the built-in kinds and
//! by `schema` for ours. Once all is read, `workload` makes the pods that Deployments and their like stand for,
//! and `framework` those of other projects' workloads.
//!
//! What the API server would refuse is an [`Error`], and nothing is loaded. Other oddities are [`Warning`]s.

mod error;
mod framework;
mod kinds;
pub mod limits;
mod loader;
mod schema;
mod source;
mod upgrade;
mod validate;
mod workload;
mod yaml;

pub use error::{Error, Warning, nearest};
pub use framework::{pods_of, workload_kind};
pub use loader::{Loaded, Loader};

/// Loads manifests that are already text. Messages call it `<text>`.
pub fn from_str(text: &str) -> Result<Loaded, Error> {
    let mut loader = Loader::default();
    loader.read_text("<text>", text)?;
    loader.finish()
}

//! Gathers objects from any number of inputs into one snapshot.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use k8s_openapi::api::core::v1 as core;
use tenon_model::{Interner, ObjectKey, ObjectRef, Pod, Snapshot};

use crate::error::{Error, Fault, Origin, Warning};
use crate::framework::{self, Frameworks, unknown};
use crate::workload::Workloads;
use crate::yaml::{self, Node, UnknownField};
use crate::{kinds, source};

#[derive(Debug)]
pub struct Loaded {
    pub snapshot: Snapshot,
    pub warnings: Vec<Warning>,
}

#[derive(Default)]
pub struct Loader {
    store: Store,
    origins: HashMap<ObjectRef, Origin>,
    /// How many names each `generateName` has given.
    generated: HashMap<String, usize>,
    /// The built-in kinds' unknown fields that were warned of. Every object of a newer cluster may have them.
    unknown_fields: HashSet<(&'static str, String)>,
    /// The names of the unknown kinds that were warned of.
    unknown_kinds: HashSet<&'static str>,
    include_suspended: bool,
    warnings: Vec<Warning>,
}

/// Where the objects go.
#[derive(Default)]
pub(crate) struct Store {
    pub snapshot: Snapshot,
    pub interner: Interner,
    pub workloads: Workloads,
    pub frameworks: Frameworks,
    /// Pending pods that no API server has seen. A LimitRange that is read later still applies to them.
    pub unadmitted: BTreeMap<ObjectKey, Box<core::Pod>>,
}

impl Loader {
    /// Reads as if applying to a cluster: an object replaces the one of its name in `snapshot`.
    pub fn onto(snapshot: Snapshot) -> Self {
        Self { store: Store { snapshot, ..Store::default() }, ..Self::default() }
    }

    /// Whether suspended and scheduled workloads make their pods, as if they ran now.
    #[must_use]
    pub fn include_suspended(self, include_suspended: bool) -> Self {
        Self { include_suspended, ..self }
    }

    /// Reads a file, or every manifest under a folder.
    pub fn read_path(&mut self, path: &Path) -> Result<(), Error> {
        if !path.is_dir() {
            return self.read_text(&path.display().to_string(), &source::read_file(path)?);
        }
        for file in source::manifests_in(path)? {
            self.read_objects(&file.display().to_string(), &source::read_file(&file)?, true)?;
        }
        Ok(())
    }

    /// Reads bytes in UTF-8 or UTF-16. `name` is for messages.
    pub fn read(&mut self, name: &str, input: impl Read) -> Result<(), Error> {
        self.read_text(name, &source::read(name, input)?)
    }

    pub fn read_text(&mut self, name: &str, text: &str) -> Result<(), Error> {
        self.read_objects(name, text, false)
    }

    pub fn finish(mut self) -> Result<Loaded, Error> {
        self.store.apply_limit_ranges();
        let Store { mut snapshot, mut workloads, frameworks, .. } = self.store;
        if self.include_suspended {
            snapshot.gangs.kueue_workloads.retain(|_, workload| !workload.is_queued());
        }
        let owners = frameworks.add_pods(&mut snapshot, &workloads, self.include_suspended, &mut self.warnings)?;
        workloads.forget_children_of(&owners);
        workloads.add_pods(&mut snapshot, self.include_suspended, &mut self.warnings)?;
        workloads.add_scalables(&mut snapshot);
        Ok(Loaded { snapshot, warnings: self.warnings })
    }

    fn read_objects(&mut self, name: &str, text: &str, in_folder: bool) -> Result<(), Error> {
        let file = Arc::from(name);
        let mut is_empty = true;
        let take = |node: Node<'_>| {
            is_empty = false;
            // A folder may hold a chart's values or other settings beside its manifests.
            if in_folder && node.get("apiVersion").is_none() && node.get("kind").is_none() {
                let message = "a document without apiVersion and kind is skipped".to_owned();
                let warning = Warning { object: ObjectRef::cluster("File", name), reason: "NotAManifest", message };
                self.warnings.extend((self.warnings.last() != Some(&warning)).then_some(warning));
                return Ok(());
            }
            self.add(Origin { file: Arc::clone(&file), line: node.line }, node)
        };
        yaml::objects(text, |fault| fault.into_error(name, None), take)?;
        if is_empty && !in_folder {
            let message = "it holds no object; did the command that wrote it fail?".to_owned();
            self.warnings.push(Warning { object: ObjectRef::cluster("File", name), reason: "NotAManifest", message });
        }
        Ok(())
    }

    fn add(&mut self, origin: Origin, mut node: Node<'_>) -> Result<(), Error> {
        let kind = kinds::of(&node).map_err(|fault| fault.into_error(&origin.file, None))?;
        let framework = node.text_of("apiVersion").zip(node.text_of("kind"));
        match framework.and_then(|(api_version, name)| framework::Kind::of(api_version, name)) {
            Some(framework) => self.add_to_frameworks(framework, &origin, &mut node),
            None if kind.is_none() => self.warn_of_unknown(&node),
            None => {}
        }
        let Some(kind) = kind else { return Ok(()) };
        let name = match self.name(&mut node) {
            Ok(name) => name,
            Err(_) if kind.is_foreign() => return Ok(()),
            Err(fault) => return Err(fault.into_error(&origin.file, Some(kind.name.to_owned()))),
        };
        let reference = kind.refer(&node, name);

        let mut object = kind.object(node, origin.clone());
        if let Err(fault) = kind.read(&mut object, &mut self.store) {
            return Err(with_likely_slip(fault, &object.unknown).into_error(&origin.file, Some(reference.to_string())));
        }
        for field in object.unknown {
            if kind.is_custom() || self.is_news(kind.name, &field) {
                let message = format!("{}:{}: {field}", origin.file, field.line);
                self.warnings.push(Warning { object: reference.clone(), reason: "UnknownField", message });
            }
        }
        if let Some(earlier) = self.origins.insert(reference.clone(), origin.clone()) {
            let message = format!("{origin} replaces the one at {earlier}");
            self.warnings.push(Warning { object: reference, reason: "DuplicateObject", message });
        }
        Ok(())
    }

    fn add_to_frameworks(&mut self, kind: framework::Kind, origin: &Origin, node: &mut Node<'_>) {
        let json = self.name(node).and_then(|_| yaml::decode(node, &mut Vec::new()));
        match json {
            Ok(json) => self.store.frameworks.add(kind, key_of(node), json, origin.clone()),
            Err(fault) => {
                let object = ObjectRef::namespaced(kind.name, &key_of(node));
                self.warnings.push(framework::skipped(object, format_args!("{origin}: {fault}")));
            }
        }
    }

    fn warn_of_unknown(&mut self, node: &Node<'_>) {
        let (Some(sign), Some(name)) = (unknown::sign_of_pods(node), node.text_of("kind")) else { return };
        // A reference needs a kind that lives for ever. Each is kept once, and only by a command that ends soon.
        let kind = self.unknown_kinds.get(name).copied().unwrap_or_else(|| name.escape_debug().to_string().leak());
        self.unknown_kinds.insert(kind);
        let api_version = node.text_of("apiVersion").unwrap_or_default().escape_debug();
        let cause = format!("it {sign}, and Tenon does not know the kind {kind} of {api_version}");
        self.warnings.push(framework::skipped(ObjectRef::namespaced(kind, &key_of(node)), cause));
    }

    fn name(&mut self, node: &mut Node<'_>) -> Result<String, Fault> {
        let missing = Fault::in_field(node.line_of("metadata"), "metadata.name", "is required");
        let metadata = node.get_mut("metadata").ok_or_else(|| missing.clone())?;
        if let Some(name) = metadata.text_of("name") {
            return Ok(name.to_owned());
        }
        let prefix = metadata.text_of("generateName").ok_or(missing)?;
        let count = self.generated.entry(prefix.to_owned()).or_default();
        *count += 1;
        let name = format!("{prefix}new{count}");
        metadata.set("name", name.clone());
        Ok(name)
    }

    fn is_news(&mut self, kind: &'static str, field: &UnknownField) -> bool {
        // A field at the root that starts with `x-` is the usual place for anchors.
        let is_harmless = field.path.starts_with("x-") || field.path.starts_with("status.") && field.nearest.is_none();
        let without_indexes = field.path.replace(|character: char| character.is_ascii_digit(), "");
        !is_harmless && (field.nearest.is_some() || self.unknown_fields.insert((kind, without_indexes)))
    }
}

fn key_of(node: &Node<'_>) -> ObjectKey {
    let field = |name| node.get("metadata")?.text_of(name);
    let name = field("name").or_else(|| field("generateName")).unwrap_or_default();
    ObjectKey::new(field("namespace").unwrap_or("default"), name)
}

/// A field that is missing is most often one that was misspelled.
fn with_likely_slip(fault: Fault, unknown: &[UnknownField]) -> Fault {
    let cause = fault.to_string();
    let explains = |field: &&UnknownField| {
        field.nearest.as_ref().is_some_and(|name| cause.ends_with(&format!("{name}: is required")))
    };
    match unknown.iter().find(explains) {
        Some(field) => fault.with_note(format_args!("line {} has the unknown field {}", field.line, field.path)),
        None => fault,
    }
}

impl Store {
    fn apply_limit_ranges(&mut self) {
        for (range_key, range) in &self.snapshot.limit_ranges {
            let apply = |key: &ObjectKey, source: &mut core::Pod, pod: &mut Pod| {
                if let Some(spec) = source.spec.as_mut().filter(|_| key.namespace == range_key.namespace) {
                    range.set_default_requests(spec);
                    if let Ok(admitted) = Pod::admitted(source) {
                        pod.shape = admitted.shape;
                    }
                }
            };
            for (key, source) in &mut self.unadmitted {
                self.snapshot.pods.edit(key, |pod| {
                    apply(key, source, pod);
                    self.interner.intern(pod);
                });
            }
            for ((_, key), (workload, _)) in &mut self.workloads.0 {
                apply(key, &mut workload.template, &mut workload.prototype);
            }
        }
    }
}

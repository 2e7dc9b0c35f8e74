//! The instance types of one node class, resolved on demand.

use std::{cell::RefCell, collections::HashMap, rc::Rc, sync::Arc};

use tenon_api::EC2NodeClass;
use tenon_model::Requirements;

use crate::{Catalog, InstanceFacts, InstanceType, labels, resolve::Resolver};

/// Resolving all types takes longer than a small plan, and most pools allow few of them.
pub struct ClassTypes<'a> {
    catalog: &'a Catalog,
    resolver: Resolver<'a>,
    known: RefCell<HashMap<&'a str, Option<Rc<InstanceType>>>>,
}

impl<'a> ClassTypes<'a> {
    pub fn new(catalog: &'a Catalog, class: &'a EC2NodeClass) -> Self {
        Self { catalog, resolver: Resolver::new(catalog, class), known: RefCell::default() }
    }

    /// `None` if the class cannot launch it.
    pub fn named(&self, name: &str) -> Option<Rc<InstanceType>> {
        self.resolve(self.catalog.facts(name)?)
    }

    /// By name, the types whose hardware meets the requirements. Those on anything else are left to the caller.
    pub fn meeting(&self, requirements: &Requirements) -> Vec<Rc<InstanceType>> {
        let tests: Vec<_> = requirements.iter().filter_map(|it| Some((it, labels::reader(&it.key)?))).collect();
        let passes = |facts: &&Arc<InstanceFacts>| tests.iter().all(|(it, read)| it.admits(read(facts).as_deref()));
        self.catalog.types.values().filter(passes).filter_map(|facts| self.resolve(facts)).collect()
    }

    fn resolve(&self, facts: &'a Arc<InstanceFacts>) -> Option<Rc<InstanceType>> {
        self.known.borrow_mut().entry(&facts.name).or_insert_with(|| self.resolver.resolve(facts).map(Rc::new)).clone()
    }
}

#[cfg(test)]
mod tests {
    use tenon_api::keys;
    use tenon_model::Requirement;

    use super::*;

    #[test]
    fn the_hardware_picks_the_types_that_their_labels_would() {
        let spec = r#"{"subnetSelectorTerms": [], "securityGroupSelectorTerms": [], "amiSelectorTerms": []}"#;
        let (catalog, class) = (Catalog::builtin(), EC2NodeClass::new("default", serde_json::from_str(spec).unwrap()));
        let (all, types) = (catalog.instance_types(&class), ClassTypes::new(&catalog, &class));
        let picked = |requirement: &Requirement| -> Vec<_> {
            types.meeting(&Requirements(vec![requirement.clone()])).iter().map(|it| it.name.clone()).collect()
        };
        for (key, operator, value) in [
            (labels::FAMILY, "In", "g6"),
            (labels::GPU_COUNT, "Gt", "0"),
            (labels::GPU_NAME, "NotIn", "t4"),
            (labels::LOCAL_NVME, "DoesNotExist", ""),
        ] {
            let requirement = Requirement::parse(key, operator, &[value.to_owned()]).unwrap();
            let expected: Vec<_> =
                all.iter().filter(|it| requirement.matches(&it.labels)).map(|it| &*it.name).collect();
            assert_eq!(picked(&requirement), expected, "{requirement}");
        }
        for key in [keys::ZONE, labels::NVIDIA_GPU_PRESENT, "team"] {
            assert_eq!(
                picked(&Requirement::equals(key, "x")).len(),
                all.len(),
                "{key} is not the hardware's to decide"
            );
        }
    }
}

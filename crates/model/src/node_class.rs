//! EC2NodeClasses. Only the catalog and the launcher look inside one, so it is kept as it came.

use tenon_api as api;

use crate::{Invalid, meta::name_of};

#[derive(Clone, Debug, PartialEq)]
pub struct NodeClass {
    pub name: String,
    pub object: api::EC2NodeClass,
}

impl TryFrom<&api::EC2NodeClass> for NodeClass {
    type Error = Invalid;

    fn try_from(class: &api::EC2NodeClass) -> Result<Self, Invalid> {
        let mut object = class.clone();
        object.metadata.managed_fields = None;
        Ok(Self { name: name_of(&class.metadata), object })
    }
}

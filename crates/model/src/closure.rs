//! Why Tenon has cordoned a node. Each reason is an annotation on the Node, which opens when the last one goes.

use tenon_api::keys;

use crate::Node;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Closure {
    /// It is new, and opens when the nodes that should fill before it have their pods.
    Turn,
    /// It should be removed, and waits for its protected pods to end.
    Removal,
    /// It would run most pods at a loss, and opens for those that it suits.
    Cost,
}

impl Closure {
    pub const ALL: [Self; 3] = [Self::Turn, Self::Removal, Self::Cost];

    pub fn annotation(self) -> &'static str {
        match self {
            Self::Turn => keys::HELD,
            Self::Removal => keys::AWAITING_JOBS,
            Self::Cost => keys::CLOSED_FOR_COST,
        }
    }
}

impl Node {
    pub fn is_closed_for(&self, closure: Closure) -> bool {
        self.annotations.contains_key(closure.annotation())
    }

    /// Whether it is cordoned, and Tenon would not open it for a pod that is planned onto it.
    pub fn stays_cordoned(&self) -> bool {
        let opens = self.is_closed_for(Closure::Turn) || self.is_closed_for(Closure::Cost);
        self.cordoned && (!opens || self.is_closed_for(Closure::Removal))
    }
}

//! Applies the prices of NodeOverlays. Their resources are part of the prediction.

use std::cmp::Reverse;

use tenon_model::{CapacityType, NodeOverlay, Price, PriceChange, Snapshot};

use crate::Options;

/// Strongest first.
pub(super) struct Overlays<'a>(Vec<&'a NodeOverlay>);

impl<'a> Overlays<'a> {
    pub(super) fn new(snapshot: &'a Snapshot, options: &Options) -> Self {
        let mut overlays: Vec<_> = snapshot.node_overlays.values().filter(|_| options.use_overlays).collect();
        overlays.sort_by_key(|&overlay| Reverse((overlay.weight, &overlay.name)));
        Self(overlays.into_iter().map(|overlay| &**overlay).collect())
    }

    /// The price that an overlay gives a node with these labels. Reserved capacity is paid for already, and stays free.
    pub(super) fn price<'l>(
        &self,
        label: impl Fn(&str) -> Option<&'l str>,
        bought: CapacityType,
        listed: Option<Price>,
    ) -> Option<Price> {
        let applies =
            |overlay: &&&NodeOverlay| overlay.requirements.iter().all(|wanted| wanted.admits(label(&wanted.key)));
        let change = self.0.iter().filter(applies).find_map(|overlay| overlay.price)?;
        let base = listed.or(matches!(change, PriceChange::To(_)).then_some(Price::ZERO))?;
        (bought != CapacityType::Reserved).then(|| change.apply(base))
    }
}

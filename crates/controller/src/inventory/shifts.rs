//! Keeps launches out of the zones that the cluster has been shifted away from.

use std::{collections::BTreeSet, time::Duration};

use tenon_cloud::CloudResult;
use tokio::time::sleep;
use tracing::{info, warn};

use super::Inventory;

const EVERY: Duration = Duration::from_secs(30);

impl Inventory {
    pub(super) async fn follow_shifts(&self) {
        let mut last_reason = None;
        loop {
            match self.read_shifts().await {
                Ok(false) => return,
                Ok(true) => last_reason = None,
                Err(error) if last_reason.replace(error.reason) != Some(error.reason) => {
                    warn!(%error, "cannot read zonal shifts; is zonal shift enabled on the cluster, and allowed by the role?");
                }
                Err(_) => {}
            }
            sleep(EVERY).await;
        }
    }

    /// Tells whether shifts are followed at all.
    pub(super) async fn read_shifts(&self) -> CloudResult<bool> {
        let found = self.cloud.shifted_zones().await;
        match &found {
            Ok(Some(zones)) => self.set_shifts(zones.clone()),
            // An outage is when a shift matters, but one that can never be read again must not last for ever.
            Err(error) if error.is_final() => self.set_shifts(BTreeSet::new()),
            _ => {}
        }
        found.map(|zones| zones.is_some())
    }

    fn set_shifts(&self, zones: BTreeSet<String>) {
        if self.catalog().shifted_zones != zones {
            info!(?zones, "the zones that the cluster is shifted away from have changed");
            self.change(|catalog| catalog.shifted_zones = zones);
        }
    }
}

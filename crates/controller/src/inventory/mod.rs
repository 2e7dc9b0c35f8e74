//! The live [`Catalog`]: what the region sells, kept fresh, less what EC2 has lately refused.

mod prices;
mod shifts;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use kube::ResourceExt;
use parking_lot::Mutex;
use tenon_api::EC2NodeClass;
use tenon_catalog::{Catalog, Overhead, PlacementGroup, PlacementStrategy, Zone};
use tenon_cloud::{Cloud, CloudError, CloudResult, FoundReservation, LaunchOutcome, LaunchRequest, Market};
use tenon_model::Snapshot;
use tenon_policy::launch::shortages::Shortages;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep, sleep_until, timeout},
};
use tracing::{info, warn};

use self::prices::Prices;

const TYPES_AND_LIST_PRICES_EVERY: Duration = Duration::from_hours(12);
const SPOT_PRICES_EVERY: Duration = Duration::from_hours(1);
/// The price list may be out of reach, and the built-in prices are good enough to start on.
const WAIT_FOR_PRICES: Duration = Duration::from_secs(10);

pub struct Inventory {
    cloud: Arc<dyn Cloud>,
    catalog: watch::Sender<Arc<Catalog>>,
    loaded: watch::Sender<bool>,
    prices: Mutex<Prices>,
    shortages: Mutex<Shortages>,
    /// What the times of shortages are counted from.
    started: Instant,
    shortage_added: Notify,
}

impl Inventory {
    /// Starts from the built-in catalog. A shortage is first remembered for `backoff`.
    pub fn new(cloud: Arc<dyn Cloud>, overhead: Overhead, backoff: Duration) -> Self {
        let catalog = Catalog { region: cloud.region().to_owned(), overhead, ..Catalog::builtin() };
        Self {
            cloud,
            catalog: watch::Sender::new(Arc::new(catalog)),
            loaded: watch::Sender::new(false),
            shortages: Mutex::new(Shortages::new(backoff)),
            prices: Mutex::default(),
            started: Instant::now(),
            shortage_added: Notify::new(),
        }
    }

    pub fn catalog(&self) -> Arc<Catalog> {
        Arc::clone(&self.catalog.borrow())
    }

    /// Marked as changed whenever the catalog does.
    pub fn changed(&self) -> watch::Receiver<Arc<Catalog>> {
        self.catalog.subscribe()
    }

    /// Ends once [`Self::run`] has read the region's types from EC2.
    pub async fn loaded(&self) {
        drop(self.loaded.subscribe().wait_for(|loaded| *loaded).await);
    }

    /// Keeps the catalog fresh, for ever.
    pub async fn run(&self) {
        let [types, list_prices, spot_prices] = [(); 3].map(|()| Notify::new());
        let announce = async {
            types.notified().await;
            drop(timeout(WAIT_FOR_PRICES, futures::future::join(list_prices.notified(), spot_prices.notified())).await);
            self.loaded.send_replace(true);
        };
        tokio::join!(
            announce,
            repeat("instance types", TYPES_AND_LIST_PRICES_EVERY, || async {
                self.read_types().await.inspect(|()| types.notify_one())
            }),
            repeat("on-demand prices", TYPES_AND_LIST_PRICES_EVERY, || notify_after(
                self.read_list_prices(),
                &list_prices
            )),
            repeat("spot prices", SPOT_PRICES_EVERY, || notify_after(self.read_spot_prices(), &spot_prices)),
            self.expire_shortages(),
            self.follow_shifts(),
        );
    }

    /// Reads everything once, in place of [`Self::run`]. Returns the failures that the built-in prices make up for.
    pub async fn load(&self, snapshot: &Snapshot) -> CloudResult<Vec<CloudError>> {
        let list_prices = timeout(6 * WAIT_FOR_PRICES, self.read_list_prices());
        let (types, list_prices, spot_prices) = tokio::join!(self.read_types(), list_prices, self.read_spot_prices());
        types?;
        self.survey(snapshot).await;
        let list_prices =
            list_prices.unwrap_or_else(|_| Err(CloudError::unreachable("GetProducts", "no answer in time")));
        Ok(list_prices.err().or_else(|| self.lack_of_list_prices()).into_iter().chain(spot_prices.err()).collect())
    }

    /// Reads what the classes' status has no field for. Planning before this would buy what is already reserved, or
    /// in a zone that is being avoided.
    pub async fn survey(&self, snapshot: &Snapshot) {
        // The controller's own polling reports a failure.
        drop(timeout(WAIT_FOR_PRICES, self.read_shifts()).await);
        for class in snapshot.node_classes.values() {
            let (reserved, placed) =
                tokio::join!(self.read_reservations(&class.object), self.read_placement(&class.object));
            if let Err(error) = reserved.and(placed) {
                warn!(class = class.name, %error, "cannot read a node class's reservations or placement group");
            }
        }
    }

    pub(crate) async fn read_reservations(&self, class: &EC2NodeClass) -> CloudResult<Vec<FoundReservation>> {
        let found = self.cloud.reservations(class).await?;
        for found in &found {
            let (id, free) = (&found.reservation.id, if found.mismatch.is_none() { found.free } else { 0 });
            let known = self.catalog();
            if known.free_slots.get(id) != Some(&free) || known.dedicated_reservations.contains(id) != found.dedicated {
                self.change(|catalog| {
                    catalog.free_slots.insert(id.clone(), free);
                    catalog.dedicated_reservations.remove(id);
                    catalog.dedicated_reservations.extend(found.dedicated.then(|| id.clone()));
                });
            }
        }
        Ok(found)
    }

    pub(crate) async fn read_placement(&self, class: &EC2NodeClass) -> CloudResult<Option<PlacementGroup>> {
        let group = match &class.spec.placement_group_selector {
            Some(selector) => self.cloud.placement_group(selector).await?,
            None => None,
        };
        let name = class.name_any();
        if self.catalog().placement_groups.get(&name) != group.as_ref() {
            self.change(|catalog| {
                catalog.placement_groups.remove(&name);
                catalog.placement_groups.extend(group.clone().map(|group| (name, group)));
            });
        }
        Ok(group)
    }

    /// Learns from a launch. When this returns, the catalog no longer offers what has just failed.
    pub fn record(&self, request: &LaunchRequest, reply: &CloudResult<LaunchOutcome>) {
        if let Some(error) = reply.as_ref().map_or_else(Some, LaunchOutcome::fault) {
            self.update_shortages(|shortages, _, now| shortages.record_refusal(request, error, now));
        }
        let Ok(outcome) = reply else { return };
        if let Some(id) = request.market.reservation() {
            let sold_out = outcome.failures.iter().any(|failure| failure.error.is_shortage());
            self.take_slots(
                id,
                if sold_out { u32::MAX } else { outcome.instances.len().try_into().unwrap_or(u32::MAX) },
            );
        } else {
            self.update_shortages(|shortages, catalog, now| shortages.record(request, outcome, catalog, now));
        }
        // A Capacity Block's instances are launched outside the class's placement group.
        let placed = request.placement_group.as_ref().filter(|_| !matches!(request.market, Market::CapacityBlock(_)));
        if let Some((id, instance)) = placed.zip(outcome.instances.first()) {
            self.change(|catalog| {
                let groups = catalog.placement_groups.values_mut().filter(|group| group.id == *id);
                for group in groups.filter(|group| group.strategy == PlacementStrategy::Cluster) {
                    group.zone = Some(instance.zone.clone());
                }
            });
        }
    }

    /// EC2 is taking spot instances of this type back, so it has none to give.
    pub fn record_spot_interruption(&self, instance_type: &str, zone: &str) {
        self.update_shortages(|shortages, _, now| shortages.record_spot_interruption(instance_type, zone, now));
    }

    /// Holds until the reservation is next read.
    pub fn take_slots(&self, reservation: &str, count: u32) {
        self.change(|catalog| {
            catalog.free_slots.entry(reservation.to_owned()).and_modify(|free| *free = free.saturating_sub(count));
        });
    }

    fn update_shortages(&self, update: impl FnOnce(&mut Shortages, &Catalog, Duration)) {
        let (mut shortages, before, now) = (self.shortages.lock(), self.catalog(), self.started.elapsed());
        update(&mut shortages, &before, now);
        let current = shortages.current(now);
        if current != before.shortages {
            current.difference(&before.shortages).for_each(|shortage| info!(%shortage, "avoiding a shortage"));
            self.change(|catalog| catalog.shortages = current);
            self.shortage_added.notify_one();
        }
    }

    async fn expire_shortages(&self) {
        loop {
            let now = self.started.elapsed();
            self.update_shortages(|shortages, _, now| shortages.forget_old(now));
            let next = self.shortages.lock().next_end(now);
            tokio::select! {
                biased;
                () = self.shortage_added.notified() => {}
                () = sleep_until(self.started + next.unwrap_or(now)), if next.is_some() => {}
            }
        }
    }

    async fn read_types(&self) -> CloudResult<()> {
        let (types, offered) = tokio::try_join!(self.cloud.instance_types(), self.cloud.offered_zones())?;
        if types.is_empty() || offered.is_empty() {
            return Err(CloudError::unreachable("DescribeInstanceTypes", "the reply lists no type, or no zone"));
        }
        let zones: BTreeSet<_> = offered.values().flatten().cloned().collect();
        self.change(|catalog| {
            catalog.set_types(types);
            catalog.zones = zones.into_iter().map(|name| Zone { name, id: String::new() }).collect();
            catalog.offered = Some(Arc::new(offered));
        });
        Ok(())
    }

    fn change(&self, change: impl FnOnce(&mut Catalog)) {
        self.catalog.send_modify(|catalog| change(Arc::make_mut(catalog)));
    }
}

/// Reads now and then `every` so often, and sooner after a failure.
async fn repeat<F: Future<Output = CloudResult<()>>>(what: &str, every: Duration, read: impl Fn() -> F) {
    const FIRST_RETRY: Duration = Duration::from_secs(1);
    let mut retry = FIRST_RETRY;
    loop {
        if let Err(error) = read().await {
            warn!(%error, "cannot read {what}; what is built in or was last read stays in use");
            sleep(retry).await;
            retry = every.min(retry * 3);
        } else {
            retry = FIRST_RETRY;
            sleep(every).await;
        }
    }
}

async fn notify_after<T>(work: impl Future<Output = T>, done: &Notify) -> T {
    let outcome = work.await;
    done.notify_one();
    outcome
}

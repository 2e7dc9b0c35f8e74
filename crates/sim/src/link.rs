//! The way from the controller to the world: calls take time, meet faults, and end with the process.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, sleep},
};

use crate::{
    fault::{Call, Effect},
    world::{World, between},
};

/// Ties the world's timestamps to tokio's paused clock.
#[derive(Clone, Copy)]
pub(crate) struct Epoch {
    pub start: Timestamp,
    pub instant: Instant,
}

impl Epoch {
    pub(crate) fn now(self) -> Timestamp {
        self.start + self.instant.elapsed()
    }

    pub(crate) fn instant_of(self, time: Timestamp) -> Instant {
        self.instant + between(self.start, time)
    }
}

pub(crate) struct Shared {
    pub world: Mutex<World>,
    pub epoch: Epoch,
    /// Wakes the loop that runs the agenda.
    pub stirred: Notify,
}

/// One life of the controller.
#[derive(Clone)]
pub(crate) struct Link {
    pub shared: Arc<Shared>,
    pub life: u32,
}

pub(crate) enum Failure {
    /// With an HTTP status, and AWS's error code.
    Refused(u16, String),
    Lost,
}

impl Link {
    /// `latency` is the time each way.
    pub(crate) async fn call<T>(
        &self,
        call: Call<'_>,
        latency: Duration,
        act: impl FnOnce(&mut World) -> T,
    ) -> Result<T, Failure> {
        sleep(latency).await;
        let Some((outcome, delay)) = self.arrive(&call, act) else { return std::future::pending().await };
        sleep(latency + delay).await;
        outcome
    }

    /// The reply and how late it is, or `None` if nobody lives to hear it.
    fn arrive<T>(&self, call: &Call<'_>, act: impl FnOnce(&mut World) -> T) -> Option<(Result<T, Failure>, Duration)> {
        let world = &mut *self.shared.world.lock();
        if world.life != self.life {
            return None;
        }
        let before = (world.store.version, world.next_due());
        world.catch_up(self.shared.epoch.now());
        world.controller_acts = true;
        let reply = match world.fault_for(call) {
            None => Some((Ok(act(world)), Duration::ZERO)),
            Some(Effect::Delay(delay)) => Some((Ok(act(world)), delay)),
            Some(Effect::Refuse(status, code)) => Some((Err(Failure::Refused(status, code)), Duration::ZERO)),
            Some(Effect::LoseReply) => {
                act(world);
                Some((Err(Failure::Lost), Duration::ZERO))
            }
            Some(Effect::KillAfter) => {
                act(world);
                None
            }
            Some(Effect::KillBefore) => None,
        };
        world.controller_acts = false;
        world.life += u32::from(reply.is_none());
        if reply.is_none() || before != (world.store.version, world.next_due()) {
            self.shared.stirred.notify_one();
        }
        reply
    }
}

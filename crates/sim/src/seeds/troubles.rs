//! What goes wrong.

use std::time::Duration;

use rand::{RngExt, seq::IndexedRandom};
use tenon_model::CapacityType;

use super::Run;
use crate::{Fault, ZONES, days, minutes, seconds};

const KINDS: [&str; 6] = ["NodeClaim", "NodeClaim", "Node", "Pod", "NodePool", "ProvisioningRequest"];
const AWS_CALLS: [&str; 8] =
    ["launch", "launch", "terminate", "prepare", "instance", "instances", "launched_with", "*"];

impl Run<'_> {
    pub(super) fn make_trouble(&mut self) {
        let sim = self.sim;
        match self.rng.random_range(0..20) {
            0..8 => {
                let fault = self.fault();
                sim.inject(fault);
            }
            8 => sim.kill(),
            9 => {
                sim.stop();
                let outage = seconds(self.pick(&[1, 60, 900]));
                self.pass(outage);
                sim.start();
            }
            10 => sim.lag_watch(self.pick(&KINDS), Duration::from_millis(self.pick(&[200, 2000, 15_000]))),
            11 => sim.expire_watches(),
            12 => sim.set_stock(
                self.pick(&["*", "g4dn.*", "g5.*", "m6i.*"]),
                self.pick(&[ZONES[0], ZONES[1], "*"]),
                self.pick(&[0, 0, 2]),
            ),
            13 => {
                let fault = self.rng.random_range(0..3);
                sim.boot(|boot| {
                    (boot.is_silent, boot.not_ready, boot.missing_gpus) =
                        (fault == 0, fault == 1, u32::from(fault == 2) * 8)
                });
            }
            14 | 15 => {
                sim.heal();
                sim.boot(|boot| *boot = self.boot.clone());
            }
            _ => self.trouble_a_machine(),
        }
    }

    fn fault(&mut self) -> Fault {
        let (kind, call) = (self.pick(&KINDS), self.pick(&AWS_CALLS));
        let is_aws = self.chance(0.4);
        let fault = if is_aws { Fault::aws(call) } else { Fault::api(self.pick(&["write", "write", "*"]), kind) };
        let fault = fault.chance(self.pick(&[1.0, 0.3, 0.1])).times(self.pick(&[1, 3, 20]));
        match self.rng.random_range(0..8) {
            0 => fault.kill_before(),
            1 | 2 => fault.kill_after(),
            3 | 4 => fault.lose_reply(),
            5 => fault.delay(seconds(self.pick(&[1, 10, 45]))),
            _ if is_aws => fault.error(self.pick(&["RequestLimitExceeded", "InternalError", "UnauthorizedOperation"])),
            _ => fault.status(self.pick(&[403, 429, 500])),
        }
    }

    fn trouble_a_machine(&mut self) {
        let sim = self.sim;
        let Some(machine) = sim.machines().choose(&mut self.rng).cloned() else { return };
        let node = &machine.node;
        match self.rng.random_range(0..8) {
            0..4 if machine.instance.capacity_type == CapacityType::Spot => sim.interrupt_spot(node),
            0 | 1 => sim.schedule_maintenance(node, self.pick(&[minutes(10), minutes(90), days(14)])),
            2 | 4 => sim.terminate(node),
            3 => sim.fail_status_check(node, true),
            5 => sim.change(node, |boot| boot.is_silent = true),
            6 => sim.change(node, |boot| boot.not_ready = true),
            _ => sim.change(node, |boot| boot.missing_gpus = 1),
        }
    }
}

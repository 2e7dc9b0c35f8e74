//! Remembers what EC2 refused, for longer each time that it refuses again.
//!
//! Moments here are the time since some fixed start, since nothing is stored.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use tenon_catalog::{Catalog, QuotaGroup, Shortage};
use tenon_cloud::{CloudError, ErrorKind, LaunchFailure, LaunchOutcome, LaunchRequest};
use tenon_model::CapacityType;

/// GPU capacity comes and goes within the hour, so the wait stops growing at 16 times the first.
const MOST_DOUBLINGS: u32 = 4;
/// A failure this long after a wait has ended is a new one, not a repeat.
const MEMORY: Duration = Duration::from_mins(30);
/// Keeps sums of durations in range, whatever is configured.
const LONGEST_FIRST_WAIT: Duration = Duration::from_hours(24);

pub struct Shortages {
    first_wait: Duration,
    marks: BTreeMap<Shortage, Mark>,
}

struct Mark {
    until: Duration,
    repeats: u32,
}

impl Shortages {
    pub fn new(first_wait: Duration) -> Self {
        Self { first_wait: first_wait.clamp(Duration::from_secs(1), LONGEST_FIRST_WAIT), marks: BTreeMap::new() }
    }

    pub fn record(&mut self, request: &LaunchRequest, outcome: &LaunchOutcome, catalog: &Catalog, now: Duration) {
        for launched in &outcome.instances {
            self.marks.remove(&sold_out(request, &launched.instance_type, &launched.zone));
        }
        for shortage in outcome.failures.iter().filter_map(|failure| shortage(request, failure, catalog)) {
            self.mark(shortage, now);
        }
    }

    /// Closes a reservation that EC2 will not launch into, whatever the cause, so that other capacity gets its turn.
    pub fn record_refusal(&mut self, request: &LaunchRequest, error: &CloudError, now: Duration) {
        // A launch template that has gone is simply made again.
        if let Some(id) = request.market.reservation().filter(|_| error.is_final() && error.kind != ErrorKind::NotFound)
        {
            // The wait never grows, since reserved capacity is paid for while it is avoided.
            let mark = Mark { until: now + self.first_wait, repeats: 0 };
            self.marks.insert(Shortage::Reservation { id: id.to_owned() }, mark);
        }
    }

    pub fn record_spot_interruption(&mut self, instance_type: &str, zone: &str, now: Duration) {
        let (instance_type, zone) = (instance_type.to_owned(), zone.to_owned());
        self.mark(
            Shortage::Capacity { instance_type, zone, capacity_type: CapacityType::Spot, placement_group: None },
            now,
        );
    }

    fn mark(&mut self, shortage: Shortage, now: Duration) {
        let repeats = match self.marks.get(&shortage) {
            // Launches that were under way together fail together: that is one failure.
            Some(mark) if now < mark.until => return,
            Some(mark) if now < mark.until + MEMORY => MOST_DOUBLINGS.min(mark.repeats + 1),
            _ => 0,
        };
        self.marks.insert(shortage, Mark { until: now + self.first_wait * (1 << repeats), repeats });
    }

    pub fn forget_old(&mut self, now: Duration) {
        self.marks.retain(|_, mark| now < mark.until + MEMORY);
    }

    pub fn current(&self, now: Duration) -> BTreeSet<Shortage> {
        self.marks.iter().filter(|(_, mark)| now < mark.until).map(|(shortage, _)| shortage.clone()).collect()
    }

    pub fn next_end(&self, now: Duration) -> Option<Duration> {
        self.marks.values().map(|mark| mark.until).filter(|until| now < *until).min()
    }
}

/// How far a failure reaches.
fn shortage(request: &LaunchRequest, failure: &LaunchFailure, catalog: &Catalog) -> Option<Shortage> {
    Some(match failure.error.kind {
        ErrorKind::Capacity => sold_out(request, &failure.instance_type, &failure.zone),
        ErrorKind::Quota => Shortage::Quota {
            group: QuotaGroup::of(&failure.instance_type),
            capacity_type: request.market.capacity_type(),
            vcpus: catalog.facts(&failure.instance_type)?.vcpus,
        },
        ErrorKind::Addresses => Shortage::Addresses { subnet: request.subnets.get(&failure.zone)?.clone() },
        ErrorKind::NoSpot => Shortage::Spot,
        _ => return None,
    })
}

fn sold_out(request: &LaunchRequest, instance_type: &str, zone: &str) -> Shortage {
    Shortage::Capacity {
        instance_type: instance_type.to_owned(),
        zone: zone.to_owned(),
        capacity_type: request.market.capacity_type(),
        placement_group: request.placement_group.clone(),
    }
}

#[cfg(test)]
mod tests {
    use tenon_api::EC2NodeClass;

    use super::*;

    const MINUTE: Duration = Duration::from_mins(1);

    fn fail(shortages: &mut Shortages, instance_type: &str, code: &str, now: Duration) {
        let request = r#"{"token": "t", "count": 1, "market": "onDemand", "tags": {}, "subnets": {}, "templates": []}"#;
        let error = CloudError::from_code("CreateFleet", code, "");
        let failure = LaunchFailure { instance_type: instance_type.into(), zone: "us-east-1a".into(), error };
        let outcome = LaunchOutcome { instances: Vec::new(), failures: vec![failure] };
        shortages.record(&serde_json::from_str(request).unwrap(), &outcome, &Catalog::builtin(), now);
    }

    /// How many of its six offerings each type has lost.
    fn lost<const N: usize>(shortages: &Shortages, types: [&str; N]) -> [usize; N] {
        let catalog = Catalog { shortages: shortages.current(Duration::ZERO), ..Catalog::builtin() };
        let offerings = |name| catalog.instance_type(&EC2NodeClass::default(), name).unwrap().offerings;
        types.map(|name| offerings(name).iter().filter(|offering| !offering.available).count())
    }

    #[test]
    fn each_repeat_doubles_the_wait_up_to_a_limit_and_a_quiet_spell_resets_it() {
        let (mut shortages, mut now) = (Shortages::new(MINUTE), Duration::ZERO);
        for (pause, minutes) in [(0, 1), (0, 2), (5, 4), (0, 8), (0, 16), (0, 16), (30, 1)] {
            now += pause * MINUTE;
            fail(&mut shortages, "p5.48xlarge", "InsufficientInstanceCapacity", now);
            fail(&mut shortages, "p5.48xlarge", "InsufficientInstanceCapacity", now + MINUTE / 2);
            assert_eq!(shortages.next_end(now), Some(now + minutes * MINUTE));
            now += minutes * MINUTE;
            assert_eq!(shortages.current(now), BTreeSet::new());
        }
    }

    #[test]
    fn any_lasting_refusal_closes_a_reservation_for_the_first_wait() {
        let request = r#"{"token": "t", "count": 1, "market": {"reservation": "cr-1"}, "tags": {}, "subnets": {}, "templates": []}"#;
        let mut shortages = Shortages::new(MINUTE);
        for (minute, code, closes) in [
            (0, "InvalidParameterCombination", true),
            (2, "UnauthorizedOperation", true),
            (4, "RequestLimitExceeded", false),
            (6, "InvalidLaunchTemplateName.NotFoundException", false),
        ] {
            let (error, now) = (CloudError::from_code("CreateFleet", code, ""), minute * MINUTE);
            shortages.record_refusal(&serde_json::from_str(request).unwrap(), &error, now);
            assert_eq!(shortages.next_end(now), closes.then_some(now + MINUTE), "{code}");
        }
    }

    #[test]
    fn a_sold_out_offering_is_one_type_in_one_zone() {
        let mut shortages = Shortages::new(MINUTE);
        fail(&mut shortages, "g5.xlarge", "InsufficientInstanceCapacity", Duration::ZERO);
        fail(&mut shortages, "g5.2xlarge", "UnauthorizedOperation", Duration::ZERO);
        assert_eq!(lost(&shortages, ["g5.xlarge", "g5.2xlarge"]), [1, 0]);
    }

    #[test]
    fn a_quota_covers_every_zone_and_family_of_its_group_but_not_smaller_sizes() {
        let mut shortages = Shortages::new(MINUTE);
        fail(&mut shortages, "g5.2xlarge", "VcpuLimitExceeded", Duration::ZERO);
        let types = ["g5.2xlarge", "g6e.12xlarge", "vt1.3xlarge", "g5.xlarge", "p4d.24xlarge"];
        assert_eq!(lost(&shortages, types), [3, 3, 3, 0, 0]);
        let words = shortages.current(Duration::ZERO).first().unwrap().to_string();
        assert!(words.contains("\"Running On-Demand G and VT instances\""), "{words}");
    }
}

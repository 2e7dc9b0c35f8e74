//! What can go wrong with a call: the rate limits of EC2 and SSM, which always apply, and faults that tests ask for.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    /// Refused for the request rate, with no effect.
    Throttle,
    /// Refused with this code, with no effect.
    Error(&'static str),
    /// Takes effect, and then the connection breaks.
    LostReply,
    /// Takes effect, and is never answered.
    Stall,
    /// Takes effect only after this long, even if the caller has gone by then.
    Delay(Duration),
}

#[derive(Default)]
pub(super) struct Faults {
    /// By action: a fault, and how many more calls it is for.
    scripted: BTreeMap<String, VecDeque<(Fault, usize)>>,
    random: Option<(StdRng, f64)>,
    buckets: BTreeMap<String, Bucket>,
}

struct Bucket {
    tokens: f64,
    at: Instant,
}

impl Faults {
    pub(super) fn script(&mut self, action: &str, fault: Fault, times: usize) {
        self.scripted.entry(action.to_owned()).or_default().extend((times > 0).then_some((fault, times)));
    }

    pub(super) fn randomize(&mut self, seed: u64, share: f64) {
        self.random = Some((StdRng::seed_from_u64(seed), share));
    }

    pub(super) fn has_scripted(&self) -> bool {
        self.scripted.values().any(|script| !script.is_empty())
    }

    pub(super) fn clear(&mut self) {
        (self.scripted, self.random) = Default::default();
    }

    pub(super) fn next(&mut self, action: &str, is_ec2: bool) -> Option<Fault> {
        if (is_ec2 || action == "GetParameter") && !self.take_token(action) {
            return Some(Fault::Throttle);
        }
        self.next_scripted(action).or_else(|| {
            let (random, share) = self.random.as_mut()?;
            let faults = [Fault::Throttle, Fault::LostReply, Fault::Error("InternalError")];
            random.random_bool(*share).then(|| faults[random.random_range(0..faults.len())])
        })
    }

    fn next_scripted(&mut self, action: &str) -> Option<Fault> {
        let script = self.scripted.get_mut(action)?;
        let (fault, times) = script.pop_front()?;
        if times > 1 {
            script.push_front((fault, times - 1));
        }
        Some(fault)
    }

    fn take_token(&mut self, action: &str) -> bool {
        let (burst, per_second) = match action {
            "CreateTags" => (100.0, 10.0),
            "TerminateInstances" => (100.0, 5.0),
            "RunInstances" => (5.0, 2.0),
            "GetParameter" => (40.0, 40.0),
            _ if action.starts_with("Describe") => (100.0, 20.0),
            _ => (50.0, 5.0),
        };
        let now = Instant::now();
        let bucket = self.buckets.entry(action.to_owned()).or_insert(Bucket { tokens: burst, at: now });
        let tokens = f64::min(burst, bucket.tokens + (now - bucket.at).as_secs_f64() * per_second);
        *bucket = Bucket { tokens: if tokens >= 1.0 { tokens - 1.0 } else { tokens }, at: now };
        tokens >= 1.0
    }
}

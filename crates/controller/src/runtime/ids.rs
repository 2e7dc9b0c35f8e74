//! The one source of ids, and of randomness.

use parking_lot::Mutex;
use rand::{RngExt, SeedableRng, rngs::StdRng};

pub struct Ids(Mutex<StdRng>);

impl Ids {
    #[expect(clippy::disallowed_methods, reason = "this is the one source")]
    pub fn random() -> Self {
        Self(Mutex::new(StdRng::from_rng(&mut rand::rng())))
    }

    /// One seed gives one sequence.
    pub fn seeded(seed: u64) -> Self {
        Self(Mutex::new(StdRng::seed_from_u64(seed)))
    }

    pub fn number(&self) -> u64 {
        self.0.lock().random()
    }

    /// 32 hexadecimal digits.
    pub fn token(&self) -> String {
        format!("{:032x}", self.0.lock().random::<u128>())
    }
}

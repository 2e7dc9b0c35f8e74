//! Cost limits. A unit is one step of evaluation, one list element or ten bytes of text, much as in Kubernetes.

use super::value::Fault;

/// Kubernetes' limit for one evaluation.
const EVALUATION_LIMIT: u64 = 1_000_000;
/// What any evaluation may cost, whatever others have spent. Everyday selectors cost under 100.
const ALLOWANCE: u64 = 5_000;
/// What the evaluations of one plan may cost beyond their allowances. Without it, a selector just under Kubernetes'
/// limit would hold up planning for minutes on a cluster with thousands of devices.
const RESERVE: u64 = 20_000_000;
/// The part of the reserve that one expression may use up.
const RESERVE_PER_EXPRESSION: u64 = 4_000_000;

#[derive(Default)]
pub(super) struct Reserve {
    drawn: u64,
}

pub(super) struct Meter {
    spent: u64,
    limit: u64,
}

impl Reserve {
    pub(super) fn meter(&self, drawn_by_expression: u64) -> Meter {
        let left = RESERVE.saturating_sub(self.drawn).min(RESERVE_PER_EXPRESSION.saturating_sub(drawn_by_expression));
        Meter { spent: 0, limit: EVALUATION_LIMIT.min(ALLOWANCE + left) }
    }

    /// Takes what an evaluation cost beyond its allowance, and returns that amount.
    pub(super) fn settle(&mut self, meter: &Meter) -> u64 {
        let excess = meter.spent.saturating_sub(ALLOWANCE);
        self.drawn += excess;
        excess
    }
}

impl Meter {
    /// Call before doing the work: a refused charge is not counted.
    pub(super) fn charge(&mut self, units: usize) -> Result<(), Fault> {
        let spent = self.spent.saturating_add(units as u64);
        if spent > self.limit {
            return Err(Fault::TooCostly);
        }
        self.spent = spent;
        Ok(())
    }

    pub(super) fn charge_bytes(&mut self, bytes: usize) -> Result<(), Fault> {
        self.charge(bytes / 10)
    }

    pub(super) fn complaint(&self) -> String {
        if self.limit == EVALUATION_LIMIT {
            format!("it exceeds the cost limit of {EVALUATION_LIMIT}")
        } else {
            format!("it costs over {} for one device, and costly selectors have used up this plan's budget", self.limit)
        }
    }
}

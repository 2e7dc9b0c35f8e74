//! Names the one thing that kept a pod's claims from fitting.

use tenon_model::device::{Amount, Relation};

use crate::cel::Selectors;
use crate::filter::Assessment;
use crate::node::View;
use crate::problem::{Problem, Request, Want};
use crate::refusal::Refusal;

/// Looks for a request that fails by itself. If each could be met alone, constraints or their sum are to blame.
pub(crate) fn lone_failure(problem: &Problem, view: &View, cel: &mut Selectors) -> Option<Refusal> {
    let viable = |want: &Want| {
        want.has_enough() && want.candidates.iter().all(|one| one.snag.is_none() && one.fits(&problem.room))
    };
    let mut failing = problem.requests.iter().filter(|request| !request.wants.iter().any(viable));
    failing.find_map(|request| {
        let refusals: Option<Vec<_>> =
            request.wants.iter().map(|want| funnel(request, want, problem, view, cel)).collect();
        // The earliest alternative wins a tie.
        refusals?.into_iter().rev().max_by_key(Refusal::nearness)
    })
}

pub(crate) fn constraints(problem: &Problem) -> Refusal {
    let spelled = problem.constraints.iter().map(|constraint| match constraint.relation {
        Relation::Match => format!("matchAttribute {}", constraint.attribute),
        Relation::Distinct => format!("distinctAttribute {}", constraint.attribute),
    });
    let mut spelled: Vec<_> = spelled.collect();
    spelled.dedup();
    Refusal::Constraint { constraints: spelled.join(" and ") }
}

pub(crate) fn together(problem: &Problem) -> Refusal {
    let least = problem.requests.iter().filter_map(|request| request.wants.iter().map(|want| want.need).min());
    Refusal::NotTogether { wanted: least.sum() }
}

/// Follows the devices through each test of one alternative, and names the test after which too few are left.
fn funnel(owner: &Request, want: &Want, problem: &Problem, view: &View, cel: &mut Selectors) -> Option<Refusal> {
    let (filter, alternative) = (&want.filter, want.filter.alternative);
    let (mut of_class, mut matching, mut untainted, mut lacking) = (0, 0, 0, false);
    let (mut unselected, mut too_small, mut taint) = (None, None, None);
    for seen in view.devices() {
        match filter.assess(seen, cel) {
            Assessment::OtherClass | Assessment::Error(_) => continue,
            Assessment::Unselected { selector, particular } => unselected = Some((selector, particular)),
            Assessment::TooSmall(name) => {
                let capacity = seen.slot.device.capacity.get(name);
                let most = capacity.map(|capacity| {
                    let policy = capacity.request_policy.as_ref();
                    policy
                        .and_then(|policy| policy.valid_values.last().copied().or(policy.max))
                        .unwrap_or(capacity.value)
                });
                too_small = too_small.max(Some((most, name)));
            }
            Assessment::Accepted { .. } => {
                let untolerated = filter.untolerated(seen.slot);
                matching += 1;
                untainted += usize::from(untolerated.is_none());
                taint = taint.or(untolerated);
                lacking |= problem.constraints.iter().filter(|one| one.covers(owner.source, alternative)).any(|one| {
                    let (domain, id) = one.attribute.split_once('/').unwrap_or_default();
                    seen.slot.device.attribute(&seen.pool.driver, domain, id).is_none()
                });
            }
        }
        of_class += 1;
    }
    let (request, class) = (owner.source.path(alternative), alternative.class.clone());
    let wanted = if alternative.amount == Amount::All { matching.max(1) } else { want.need };
    let free = want.candidates.iter().filter(|one| one.snag.is_none() && one.fits(&problem.room)).count();
    Some(match (matching, too_small, unselected, taint) {
        (0, Some((most, name)), ..) => Refusal::CapacityTooSmall {
            request,
            capacity: name.to_owned(),
            wanted: *alternative.capacity.get(name)?,
            most,
        },
        (0, _, Some((_, Some(attribute))), _) => Refusal::ParticularDevice { request, attribute },
        (0, _, Some((selector, _)), _) => {
            Refusal::Unselected { request, class, of_class, selector: cel.excerpt(selector) }
        }
        (0, ..) => match &view.defective {
            Some(pool) => Refusal::DefectivePool {
                request,
                class,
                pool: format!("{}/{}", pool.driver, pool.name),
                defect: pool.defect.clone()?,
            },
            None => Refusal::NoDeviceOfClass { request, class },
        },
        _ if matching < wanted => Refusal::TooFew { request, wanted, matching },
        (.., Some((taint, rule))) if untainted < wanted => {
            Refusal::Tainted { request, taint: taint.clone(), rule: rule.clone() }
        }
        _ if lacking => return None,
        _ => Refusal::InUse { request, wanted, free, matching },
    })
}

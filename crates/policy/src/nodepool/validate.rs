//! The rules for a pool that its CRD's schema cannot state.

use std::collections::HashSet;

use tenon_api::{Operator, keys};
use tenon_model::{CapacityType, Invalid, NodePool};

pub(super) fn validate(pool: &NodePool) -> Result<(), Invalid> {
    let template = &pool.object.spec.template;
    let mut seen = HashSet::new();
    let mut taints = template.spec.taints.iter().chain(&template.spec.startup_taints);
    if let Some(taint) = taints.find(|taint| !seen.insert((&taint.key, &taint.effect))) {
        let cause = format!("{}:{} is given twice among taints and startupTaints", taint.key, taint.effect);
        return Err(Invalid::new("spec.template.spec.taints", cause));
    }
    let requirements = &template.spec.requirements;
    let keys = template.metadata.labels.keys().chain(requirements.iter().map(|requirement| &requirement.key));
    for key in keys.chain(template.spec.taints.iter().chain(&template.spec.startup_taints).map(|taint| &taint.key)) {
        if !keys::is_qualified_name(key) {
            return Err(Invalid::new("spec.template", format!("{key:?} is not a valid key for a label or a taint")));
        }
    }
    for requirement in requirements.iter().filter(|it| it.key == keys::CAPACITY_TYPE && it.operator == Operator::In) {
        let known = requirement.values.iter().filter(|value| value.parse::<CapacityType>().is_ok()).count();
        let least = requirement.min_values.and_then(|count| usize::try_from(count).ok()).unwrap_or(1);
        if known < least {
            let cause = format!("{} must list at least {least} of reserved, spot and on-demand", keys::CAPACITY_TYPE);
            return Err(Invalid::new("spec.template.spec.requirements", cause));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::pool_with_template;

    #[test]
    fn validation_names_what_the_schema_lets_through() {
        let taint = json!({"key": "a", "effect": "NoSchedule"});
        let types =
            |values| json!({"requirements": [{"key": keys::CAPACITY_TYPE, "operator": "In", "values": values}]});
        for (spec, cause) in [
            (json!({"taints": [taint], "startupTaints": [taint]}), Some("a:NoSchedule is given twice")),
            (types(json!(["ondemand"])), Some("must list at least 1 of")),
            (types(json!(["ondemand", "spot"])), None),
            (json!({"requirements": [{"key": "x".repeat(64), "operator": "Exists"}]}), Some("is not a valid key")),
        ] {
            let found = validate(&pool_with_template(spec)).err().map(|fault| fault.cause);
            assert_eq!(found.is_some(), cause.is_some(), "{found:?}");
            assert!(found.unwrap_or_default().contains(cause.unwrap_or_default()));
        }
    }
}

//! How selectors match labels and tolerations match taints.

use serde_json::Value;
use tenon_model::Labels;

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn labels(value: &Value) -> Labels {
    value.as_object().into_iter().flatten().map(|(key, value)| (key.clone(), text(value).to_owned())).collect()
}

pub fn has_all(wanted: &Value, labels: &Labels) -> bool {
    wanted.as_object().into_iter().flatten().all(|(key, value)| labels.get(key).is_some_and(|found| value == found))
}

pub fn meets_all(expressions: &Value, labels: &Labels) -> bool {
    list(expressions).iter().all(|expression| meets(expression, labels.get(text(&expression["key"]))))
}

fn meets(expression: &Value, found: Option<&String>) -> bool {
    let is_listed = found.is_some_and(|found| list(&expression["values"]).iter().any(|value| value == found));
    let number = |text: &str| text.parse::<i64>().ok();
    let order = || Some(number(found?)?.cmp(&number(text(&expression["values"][0]))?));
    // A StorageClass's expressions have no operator.
    match expression["operator"].as_str().unwrap_or("In") {
        "In" => is_listed,
        "NotIn" => !is_listed,
        "Exists" => found.is_some(),
        "DoesNotExist" => found.is_none(),
        "Gt" => order().is_some_and(|order| order.is_gt()),
        "Gte" => order().is_some_and(|order| order.is_ge()),
        "Lt" => order().is_some_and(|order| order.is_lt()),
        "Lte" => order().is_some_and(|order| order.is_le()),
        other => panic!("unknown operator {other}"),
    }
}

/// An absent label selector matches nothing, and an empty one everything.
pub fn selects(selector: &Value, labels: &Labels) -> bool {
    !selector.is_null() && has_all(&selector["matchLabels"], labels) && meets_all(&selector["matchExpressions"], labels)
}

/// An absent node selector matches every node.
pub fn selects_node(selector: &Value, name: &str, labels: &Labels) -> bool {
    let fields = Labels::from([("metadata.name".to_owned(), name.to_owned())]);
    let term_matches = |term: &Value| {
        let (on_labels, on_fields) = (&term["matchExpressions"], &term["matchFields"]);
        list(on_labels).len() + list(on_fields).len() > 0
            && meets_all(on_labels, labels)
            && meets_all(on_fields, &fields)
    };
    selector.is_null() || list(&selector["nodeSelectorTerms"]).iter().any(term_matches)
}

pub fn tolerates_all(tolerations: &[Value], taints: &[Value]) -> bool {
    let tolerates = |toleration: &Value, taint: &Value| {
        let agrees = |field| text(&toleration[field]).is_empty() || toleration[field] == taint[field];
        let value_agrees = toleration["operator"] == "Exists" || text(&toleration["value"]) == text(&taint["value"]);
        agrees("key") && agrees("effect") && value_agrees
    };
    let mut binding = taints.iter().filter(|taint| taint["effect"] != "PreferNoSchedule");
    binding.all(|taint| tolerations.iter().any(|toleration| tolerates(toleration, taint)))
}

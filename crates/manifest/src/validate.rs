//! What the API server would refuse of the built-in kinds, in the fields that bear on a plan.
//!
//! Decoding checks types and quantities, and the model's conversions what they cannot represent. These are the other
//! rules, as tables of field patterns in which `*` stands for every item of a list or every value of a mapping.

use tenon_model::Quantity;

use crate::error::{Fault, quoted};
use crate::yaml::{Node, Path, Scalar};

/// Rules, each with the fields that it applies to.
pub(crate) type Rules = &'static [(&'static str, Rule)];

pub(crate) enum Rule {
    OneOf(&'static [&'static str]),
    Between(i64, i64),
    /// These fields are present and not empty.
    Needs(&'static [&'static str]),
    Check(fn(&Node<'_>) -> Result<(), Complaint>),
    All(Rules),
}

/// A field, from the value that was checked, and what is wrong with it.
type Complaint = (String, String);

use Rule::{All, Between, Check, Needs, OneOf};

const COUNT: Rule = Between(0, i32::MAX as i64);
const EFFECT: Rule = OneOf(&["NoSchedule", "PreferNoSchedule", "NoExecute"]);

pub(crate) const ANY_OBJECT: Rules = &[
    ("metadata.labels", Check(labels)),
    ("metadata.namespace", Check(dns_label)),
    ("metadata.name", Check(dns_subdomain)),
];

pub(crate) const POD: Rules = &[("", Needs(&["spec"])), ("spec", All(POD_SPEC))];
pub(crate) const POD_TEMPLATE: Rules = &[("template", All(POD)), ("template.metadata.labels", Check(labels))];

pub(crate) const WORKLOAD: Rules = &[
    ("", Needs(&["spec"])),
    ("spec", Needs(&["template"])),
    ("spec", All(POD_TEMPLATE)),
    ("spec.replicas", COUNT),
    ("spec.parallelism", COUNT),
    ("spec.completions", COUNT),
    ("spec.ordinals.start", COUNT),
    ("spec.selector", All(LABEL_SELECTOR)),
    ("spec", Check(selects_its_template)),
];

pub(crate) const NODE: Rules = &[
    ("spec.taints.*", Needs(&["key", "effect"])),
    ("spec.taints.*.effect", EFFECT),
    ("status.capacity.*", Check(not_negative)),
    ("status.allocatable.*", Check(not_negative)),
];

pub(crate) const STORAGE_CLASS: Rules =
    &[("", Needs(&["provisioner"])), ("volumeBindingMode", OneOf(&["Immediate", "WaitForFirstConsumer"]))];
pub(crate) const VOLUME: Rules = &[("spec.nodeAffinity.required.nodeSelectorTerms.*", All(NODE_SELECTOR_TERM))];
pub(crate) const DISRUPTION_BUDGET: Rules = &[("spec.selector", All(LABEL_SELECTOR))];

const POD_SPEC: Rules = &[
    ("", Needs(&["containers"])),
    ("containers.*", All(CONTAINER)),
    ("initContainers.*", All(CONTAINER)),
    ("containers", Check(distinct_names)),
    ("resources", Check(resources)),
    ("overhead.*", Check(not_negative)),
    ("nodeSelector", Check(labels)),
    ("tolerations.*.operator", OneOf(&["Equal", "Exists", "Gt", "Lt"])),
    ("tolerations.*.effect", EFFECT),
    ("tolerations.*", Check(toleration)),
    ("affinity.nodeAffinity", All(NODE_AFFINITY)),
    ("affinity.podAffinity", All(POD_AFFINITY)),
    ("affinity.podAntiAffinity", All(POD_AFFINITY)),
    ("topologySpreadConstraints.*", All(SPREAD)),
    ("resourceClaims", Check(distinct_names)),
    ("", Check(claims_are_declared)),
];

const CONTAINER: Rules = &[
    ("resources", Check(resources)),
    ("ports.*.containerPort", Between(1, 65535)),
    ("ports.*.hostPort", Between(0, 65535)),
    ("ports.*.protocol", OneOf(&["TCP", "UDP", "SCTP"])),
];

const NODE_AFFINITY: Rules = &[
    ("requiredDuringSchedulingIgnoredDuringExecution", Needs(&["nodeSelectorTerms"])),
    ("requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms.*", All(NODE_SELECTOR_TERM)),
    ("preferredDuringSchedulingIgnoredDuringExecution.*.weight", Between(1, 100)),
    ("preferredDuringSchedulingIgnoredDuringExecution.*.preference", All(NODE_SELECTOR_TERM)),
];

const NODE_SELECTOR_TERM: Rules = &[
    ("matchExpressions.*.operator", OneOf(&["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"])),
    ("matchExpressions.*", All(EXPRESSION)),
    ("matchFields.*.key", OneOf(&["metadata.name"])),
    ("matchFields.*.operator", OneOf(&["In", "NotIn"])),
];

const POD_AFFINITY: Rules = &[
    ("requiredDuringSchedulingIgnoredDuringExecution.*", All(POD_AFFINITY_TERM)),
    ("preferredDuringSchedulingIgnoredDuringExecution.*.weight", Between(1, 100)),
    ("preferredDuringSchedulingIgnoredDuringExecution.*.podAffinityTerm", All(POD_AFFINITY_TERM)),
];

const POD_AFFINITY_TERM: Rules = &[
    ("", Needs(&["topologyKey"])),
    ("labelSelector", All(LABEL_SELECTOR)),
    ("namespaceSelector", All(LABEL_SELECTOR)),
];

const SPREAD: Rules = &[
    ("", Needs(&["maxSkew", "topologyKey", "whenUnsatisfiable"])),
    ("maxSkew", Between(1, i32::MAX as i64)),
    ("minDomains", Between(1, i32::MAX as i64)),
    ("whenUnsatisfiable", OneOf(&["DoNotSchedule", "ScheduleAnyway"])),
    ("nodeAffinityPolicy", OneOf(&["Honor", "Ignore"])),
    ("nodeTaintsPolicy", OneOf(&["Honor", "Ignore"])),
    ("labelSelector", All(LABEL_SELECTOR)),
];

const LABEL_SELECTOR: Rules = &[
    ("matchLabels", Check(labels)),
    ("matchExpressions.*.operator", OneOf(&["In", "NotIn", "Exists", "DoesNotExist"])),
    ("matchExpressions.*", All(EXPRESSION)),
];

const EXPRESSION: Rules = &[("", Needs(&["key", "operator"])), ("", Check(expression))];

pub(crate) fn validate(object: &Node<'_>, rules: Rules) -> Result<(), Fault> {
    All(rules).apply(object, &Path::Root)
}

impl Rule {
    fn apply_at(&self, pattern: &str, node: &Node<'_>, path: &Path<'_>) -> Result<(), Fault> {
        match pattern.split_once('.').unwrap_or((pattern, "")) {
            ("", _) => self.apply(node, path),
            ("*", rest) => {
                let mut items = node.items().iter().enumerate();
                items.try_for_each(|(index, item)| self.apply_at(rest, item, &Path::Item(path, index)))?;
                node.entries().iter().try_for_each(|(key, value)| self.apply_at(rest, value, &Path::Field(path, key)))
            }
            (name, rest) => node.get(name).map_or(Ok(()), |child| self.apply_at(rest, child, &Path::Field(path, name))),
        }
    }

    fn apply(&self, node: &Node<'_>, path: &Path<'_>) -> Result<(), Fault> {
        let refuse = |cause: String| Err(Fault::in_field(node.line, path, cause));
        let is_set = |name: &str| node.get(name).is_some_and(|value| !value.is_empty());
        match self {
            OneOf(allowed) => match node.spelling().filter(|text| !text.is_empty() && !allowed.contains(text)) {
                Some(text) => refuse(format!("{} is not one of {}", quoted(text), allowed.join(", "))),
                None => Ok(()),
            },
            Between(least, most) => match node.scalar().and_then(Scalar::as_int) {
                Some(number) if number < *least => refuse(format!("must be at least {least}, and is {number}")),
                Some(number) if number > *most => refuse(format!("must be at most {most}, and is {number}")),
                _ => Ok(()),
            },
            Needs(names) => match names.iter().find(|name| !is_set(name)) {
                Some(name) => Err(Fault::in_field(node.line, Path::Field(path, name), "is required")),
                None => Ok(()),
            },
            Check(check) => check(node).map_err(|(field, cause)| {
                let full = format!("{path}{field}");
                Fault::in_field(node.line_of(&field), full.trim_start_matches('.'), cause)
            }),
            All(rules) => rules.iter().try_for_each(|(pattern, rule)| rule.apply_at(pattern, node, path)),
        }
    }
}

fn ensure(holds: bool, complaint: impl FnOnce() -> Complaint) -> Result<(), Complaint> {
    if holds { Ok(()) } else { Err(complaint()) }
}

/// At most `longest` characters, alphanumeric at both ends, with only `inside` beside them.
fn is_word(text: &str, longest: usize, inside: &[char]) -> bool {
    let alphanumeric = |character: char| character.is_ascii_alphanumeric();
    text.len() <= longest
        && text.starts_with(alphanumeric)
        && text.ends_with(alphanumeric)
        && text.chars().all(|character| alphanumeric(character) || inside.contains(&character))
}

fn is_dns_subdomain(text: &str) -> bool {
    text.len() <= 253
        && !text.contains(|character: char| character.is_ascii_uppercase())
        && text.split('.').all(|part| is_word(part, 253, &['-']))
}

fn is_qualified_name(text: &str) -> bool {
    let (domain, name) = text.split_once('/').map_or((None, text), |(domain, name)| (Some(domain), name));
    domain.is_none_or(is_dns_subdomain) && is_word(name, 63, &['-', '_', '.'])
}

fn dns_subdomain(node: &Node<'_>) -> Result<(), Complaint> {
    let name = node.spelling().unwrap_or_default();
    let rule = "at most 253 lower-case letters, digits, `-` and `.`, with a letter or digit at each end";
    ensure(name.is_empty() || is_dns_subdomain(name), || (String::new(), format!("{} must be {rule}", quoted(name))))
}

fn dns_label(node: &Node<'_>) -> Result<(), Complaint> {
    let name = node.spelling().unwrap_or_default();
    let rule = "at most 63 lower-case letters, digits and `-`, with a letter or digit at each end";
    let holds = name.is_empty() || is_dns_subdomain(name) && is_word(name, 63, &['-']);
    ensure(holds, || (String::new(), format!("{} must be {rule}", quoted(name))))
}

fn labels(node: &Node<'_>) -> Result<(), Complaint> {
    const RULE: &str = "at most 63 letters, digits, `-`, `_` and `.`, with a letter or digit at each end";
    node.entries().iter().try_for_each(|(key, value)| {
        let complain = |cause| (format!("[{}]", key.escape_debug()), cause);
        ensure(is_qualified_name(key), || complain(format!("a label's key must be {RULE}, after any `domain/`")))?;
        let text = value.spelling().unwrap_or_default();
        let holds = value.is_empty() || is_word(text, 63, &['-', '_', '.']);
        ensure(holds, || complain(format!("{} must be {RULE}", quoted(text))))
    })
}

fn selects_its_template(spec: &Node<'_>) -> Result<(), Complaint> {
    let labels = spec.get("template").and_then(|template| template.get("metadata")?.get("labels"));
    let wanted = spec.get("selector").and_then(|selector| selector.get("matchLabels"));
    wanted.map_or(&[][..], Node::entries).iter().try_for_each(|(key, value)| {
        let holds = value.is_empty() || labels.and_then(|labels| labels.text_of(key)) == value.spelling();
        ensure(holds, || (format!(".selector.matchLabels[{key}]"), "does not match the template's labels".to_owned()))
    })
}

fn expression(node: &Node<'_>) -> Result<(), Complaint> {
    let key = node.text_of("key").unwrap_or_default();
    ensure(is_qualified_name(key), || (".key".to_owned(), format!("{} is not a label's key", quoted(key))))?;
    let count = node.get("values").map_or(0, |values| values.items().len());
    let operator = node.text_of("operator").unwrap_or_default();
    let (holds, wanted) = match operator {
        "In" | "NotIn" => (count > 0, "at least one value"),
        "Gt" | "Lt" => (count == 1, "exactly one value"),
        _ => (count == 0, "no values"),
    };
    ensure(holds, || (".values".to_owned(), format!("the operator {operator} takes {wanted}")))
}

fn toleration(node: &Node<'_>) -> Result<(), Complaint> {
    if node.text_of("operator") == Some("Exists") {
        ensure(node.text_of("value").is_none(), || (".value".to_owned(), "must be empty with Exists".to_owned()))
    } else {
        ensure(node.text_of("key").is_some(), || (".operator".to_owned(), "must be Exists without a key".to_owned()))
    }
}

fn distinct_names(list: &Node<'_>) -> Result<(), Complaint> {
    let mut seen = std::collections::HashSet::new();
    let mut named = list.items().iter().enumerate().filter_map(|(index, item)| Some((index, item.text_of("name")?)));
    named.try_for_each(|(index, name)| {
        ensure(seen.insert(name), || (format!("[{index}].name"), format!("{} is used twice", quoted(name))))
    })
}

fn claims_are_declared(spec: &Node<'_>) -> Result<(), Complaint> {
    fn list<'n, 'a>(node: Option<&'n Node<'a>>) -> &'n [Node<'a>] {
        node.map_or(&[], Node::items)
    }
    let declared = list(spec.get("resourceClaims"));
    for group in ["initContainers", "containers"] {
        for (index, container) in list(spec.get(group)).iter().enumerate() {
            let used = list(container.get("resources").and_then(|resources| resources.get("claims")));
            for name in used.iter().filter_map(|claim| claim.text_of("name")) {
                ensure(declared.iter().any(|claim| claim.text_of("name") == Some(name)), || {
                    let cause = format!("{} is not among the pod's resourceClaims", quoted(name));
                    (format!(".{group}[{index}].resources.claims"), cause)
                })?;
            }
        }
    }
    Ok(())
}

fn amount(node: &Node<'_>) -> Option<Quantity> {
    node.quantity_text()?.parse().ok()
}

fn not_negative(node: &Node<'_>) -> Result<(), Complaint> {
    let holds = amount(node).is_none_or(|amount| amount >= Quantity::ZERO);
    ensure(holds, || (String::new(), "must not be negative".to_owned()))
}

fn resources(node: &Node<'_>) -> Result<(), Complaint> {
    for list in ["limits", "requests"] {
        for (name, value) in node.get(list).map_or(&[][..], Node::entries) {
            let limit = node.get("limits").and_then(|limits| limits.get(name));
            resource(name, value, limit).map_err(|cause| (format!(".{list}[{}]", name.escape_debug()), cause))?;
        }
    }
    Ok(())
}

fn resource(name: &str, value: &Node<'_>, limit: Option<&Node<'_>>) -> Result<(), String> {
    let is_standard = matches!(name, "cpu" | "memory" | "ephemeral-storage") || name.starts_with("hugepages-");
    if !(is_standard || name.contains('/') && is_qualified_name(name)) {
        return Err(
            "a resource is cpu, memory, ephemeral-storage, hugepages-*, or has a domain, as nvidia.com/gpu".into()
        );
    }
    not_negative(value).map_err(|(_, cause)| cause)?;
    let Some(wanted) = amount(value) else { return Ok(()) };
    let is_extended = name.contains('/') && !name.contains("kubernetes.io/");
    let spelled = limit.and_then(Node::spelling).unwrap_or_default();
    match limit.and_then(amount) {
        _ if is_extended && !wanted.is_integer() => Err("must be a whole number".into()),
        None if is_extended => Err("needs a limit of the same amount".into()),
        Some(limit) if is_extended && limit != wanted => Err(format!("must equal its limit of {spelled}")),
        Some(limit) if wanted > limit => Err(format!("is over its limit of {spelled}")),
        _ => Ok(()),
    }
}

//! Kubelet settings that are CEL expressions over an instance type's figures.

use std::{cell::OnceCell, collections::BTreeMap};

use cel::{Context, IdedExpr, Value};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use tenon_api::ec2nodeclass::Kubelet;
use tenon_model::{Quantity, Resources};

use crate::InstanceFacts;

/// Expressions have no loops, so these two bound the time and the stack that one takes.
const MAX_BYTES: usize = 512;
const MAX_DEPTH: u16 = 32;
const VARIABLES: [&str; 6] = ["vcpus", "memory_mib", "default_enis", "ips_per_eni", "max_pods", "instance_type"];

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ExpressionError {
    #[error("spec.kubelet.{field} is neither an amount nor a valid expression: {cause}")]
    Invalid { field: String, cause: String },
    #[error("spec.kubelet.{field} has no value for {instance_type}: {cause}")]
    Failed { field: String, instance_type: String, cause: String },
}

/// The reservations that are expressions, worked out for one type and spelled as quantities.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Computed {
    pub kube_reserved: BTreeMap<String, String>,
    pub system_reserved: BTreeMap<String, String>,
}

struct Expression {
    field: String,
    tree: IdedExpr,
}

/// Those of one class.
pub(crate) struct Expressions {
    max_pods: Option<Expression>,
    kube_reserved: BTreeMap<String, Expression>,
    system_reserved: BTreeMap<String, Expression>,
    /// Costly to make, and most classes need none.
    functions: OnceCell<Context<'static, 'static>>,
}

impl Expressions {
    pub(crate) fn of(kubelet: &Kubelet) -> Result<Self, ExpressionError> {
        let of_map = |name: &str, amounts: &BTreeMap<String, String>| {
            let expressions = amounts.iter().filter(|(_, text)| text.parse::<Quantity>().is_err());
            expressions
                .map(|(key, text)| Ok((key.clone(), parse(format!("{name}.{key}"), text)?)))
                .collect::<Result<_, _>>()
        };
        let max_pods = match &kubelet.max_pods {
            Some(IntOrString::String(text)) => Some(parse("maxPods".to_owned(), text)?),
            _ => None,
        };
        Ok(Self {
            max_pods,
            kube_reserved: of_map("kubeReserved", &kubelet.kube_reserved)?,
            system_reserved: of_map("systemReserved", &kubelet.system_reserved)?,
            functions: OnceCell::new(),
        })
    }

    /// `None` if `maxPods` is no expression. To one that is, `max_pods` means `default`.
    pub(crate) fn max_pods(&self, facts: &InstanceFacts, default: i64) -> Result<Option<i64>, ExpressionError> {
        self.max_pods.as_ref().map(|expression| self.evaluate(expression, facts, default)).transpose()
    }

    pub(crate) fn reserved(&self, facts: &InstanceFacts, max_pods: i64) -> Result<Computed, ExpressionError> {
        let of_map = |expressions: &BTreeMap<String, Expression>| {
            let one = |(key, it): (&String, _)| Ok((key.clone(), spell(key, self.evaluate(it, facts, max_pods)?)));
            expressions.iter().map(one).collect::<Result<_, _>>()
        };
        Ok(Computed { kube_reserved: of_map(&self.kube_reserved)?, system_reserved: of_map(&self.system_reserved)? })
    }

    fn evaluate(&self, expression: &Expression, facts: &InstanceFacts, max_pods: i64) -> Result<i64, ExpressionError> {
        let network = &facts.network;
        let figures = [facts.vcpus, facts.memory_mib, network.interfaces_per_card, network.ipv4_per_interface];
        let numbers = figures.map(i64::from).into_iter().chain([max_pods]).map(Value::Int);
        let mut scope = self.functions.get_or_init(functions).new_inner_scope();
        for (name, value) in VARIABLES.into_iter().zip(numbers.chain([facts.name.as_str().into()])) {
            scope.add_variable_from_value(name, value);
        }
        let most = i64::from(i32::MAX);
        let cause = match scope.resolve(&expression.tree) {
            Ok(Value::Int(number)) if (0..=most).contains(&number) => return Ok(number),
            Ok(Value::Float(number)) if (0.0..=most as f64).contains(&number) => return Ok(number as i64),
            Ok(other) => format!("it comes to {:.60}, not to a number from 0 to {most}", format!("{other:?}")),
            Err(error) => format!("{:.200}", error.to_string()),
        };
        Err(ExpressionError::Failed { field: expression.field.clone(), instance_type: facts.name.clone(), cause })
    }
}

fn functions() -> Context<'static, 'static> {
    let mut context = Context::default();
    // These fail only if the standard library has the name already, which serves as well.
    drop(context.add_function("min", cel::functions::min));
    drop(context.add_function("max", cel::functions::max));
    context
}

fn parse(field: String, text: &str) -> Result<Expression, ExpressionError> {
    let invalid = |cause| ExpressionError::Invalid { field: field.clone(), cause };
    if text.len() > MAX_BYTES {
        return Err(invalid(format!("it is over {MAX_BYTES} bytes long")));
    }
    // The empty environment has no macros, which are CEL's only loops.
    let parser = cel::Env::default().parser().max_recursion_depth(MAX_DEPTH).error_recovery_limit(1);
    let tree = parser.parse(text).map_err(|failure| {
        invalid(failure.errors.first().map_or_else(String::new, |error| format!("{:.120}", error.msg)))
    })?;
    if let Some(name) = tree.references().variables().into_iter().filter(|name| !VARIABLES.contains(name)).min() {
        return Err(invalid(format!("it refers to {name}, and the variables are {}", VARIABLES.join(", "))));
    }
    Ok(Expression { field, tree })
}

/// Rounded up, so that similar types share a launch template.
fn spell(resource: &str, amount: i64) -> String {
    let rounded = |step| amount.unsigned_abs().next_multiple_of(step);
    match resource {
        Resources::CPU => format!("{}m", rounded(10)),
        Resources::MEMORY => format!("{}Mi", rounded(16)),
        Resources::EPHEMERAL_STORAGE => format!("{amount}Gi"),
        _ => amount.to_string(),
    }
}

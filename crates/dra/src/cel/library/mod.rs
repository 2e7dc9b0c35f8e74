//! The functions of the environment.
//!
//! Each module is one library: a function from a name and operands to a result, or to nothing if it has no such
//! overload. A method's receiver is its first operand. Reading every operand once is paid for before a library is
//! asked; whatever does more work than that, or builds something larger, charges for it first.

mod collections;
mod conversions;
mod formats;
mod measures;
mod network;
mod operators;
mod patterns;
mod printf;
mod strings;
mod time;

pub(super) use collections::sort_by_key;
pub(super) use network::{Cidr, Url};
pub(super) use patterns::Regexes;

use super::meter::Meter;
use super::value::{Fault, Outcome, Value};

type Overloads = fn(&str, &[Value], &mut Context) -> Result<Option<Value>, Fault>;

struct Library {
    functions: &'static [&'static str],
    methods: &'static [&'static str],
    overloads: Overloads,
}

const LIBRARIES: [Library; 9] = [
    operators::LIBRARY,
    conversions::LIBRARY,
    strings::LIBRARY,
    patterns::LIBRARY,
    measures::LIBRARY,
    collections::LIBRARY,
    network::LIBRARY,
    formats::LIBRARY,
    time::LIBRARY,
];

/// These take an unknown value as it is: they only pass it on, or compare it.
const AWARE_OF_UNKNOWNS: [&str; 8] = ["_==_", "_!=_", "@in", "includes", "dyn", "type", "optional.of", "value"];

pub(super) struct Context<'a> {
    pub(super) meter: &'a mut Meter,
    pub(super) regexes: &'a mut Regexes,
}

pub(super) struct Function {
    name: &'static str,
    overloads: Vec<Overloads>,
}

pub(super) fn function(name: &str) -> Option<Function> {
    resolve(name, |library| library.functions)
}

pub(super) fn method(name: &str) -> Option<Function> {
    resolve(name, |library| library.methods)
}

fn resolve(name: &str, names: impl Fn(&Library) -> &'static [&'static str]) -> Option<Function> {
    let known = LIBRARIES.iter().flat_map(&names).find(|known| **known == name)?;
    let overloads = LIBRARIES.iter().filter(|library| names(library).contains(known)).map(|library| library.overloads);
    Some(Function { name: known, overloads: overloads.collect() })
}

impl Function {
    pub(super) fn call(&self, operands: &[Value], context: &mut Context) -> Outcome {
        context.meter.charge(operands.iter().map(Value::weight).sum())?;
        let unknown = operands.iter().find_map(|operand| match operand {
            Value::Unknown(unknown) if !AWARE_OF_UNKNOWNS.contains(&self.name) => Some(unknown),
            _ => None,
        });
        let Some(unknown) = unknown else { return self.dispatch(operands, context) };
        if !unknown.has_known_type() {
            return Err(unknown.fault());
        }
        // Nobody can spell any part of a value that does not exist yet, beyond its fixed prefix.
        if let (Some(prefix), [_, Value::Text(part)]) = (unknown.unique_prefix(), operands) {
            match self.name {
                "startsWith" => return Ok(Value::Bool(prefix.starts_with(&**part))),
                "contains" => return Ok(Value::Bool(prefix.contains(&**part))),
                "endsWith" => return Ok(Value::Bool(part.is_empty())),
                _ => {}
            }
        }
        let typed = operands.iter().map(|operand| match operand {
            Value::Unknown(unknown) => unknown.stand_in(),
            known => known.clone(),
        });
        match self.dispatch(&typed.collect::<Vec<_>>(), context) {
            Err(fault @ (Fault::Overload(_) | Fault::TooCostly)) => Err(fault),
            _ => Err(unknown.fault()),
        }
    }

    fn dispatch(&self, operands: &[Value], context: &mut Context) -> Outcome {
        let mut results =
            self.overloads.iter().filter_map(|overloads| overloads(self.name, operands, context).transpose());
        results.next().unwrap_or_else(|| Err(Fault::overload(self.name, operands)))
    }
}

//! The meaning of a compiled selector for one device.

use std::rc::Rc;

use super::library::{self, Context, Function, Regexes};
use super::meter::Meter;
use super::program::{Loop, LoopKind, Node};
use super::subject::Subject;
use super::value::{Fault, Outcome, Value, find};

/// What it costs to copy the maps under `device`, which hold 32 values at most.
const DEVICE_MAP_COST: usize = 32;

pub(super) struct Evaluation<'a> {
    pub(super) subject: Subject<'a>,
    pub(super) meter: Meter,
    /// An attribute that is new on every node and was compared with something.
    pub(super) particular: Option<Rc<str>>,
    regexes: &'a mut Regexes,
    /// A fault that is bound to a name counts only where the name is used.
    variables: Vec<Outcome>,
}

/// Folds the operands of `&&` or `||`. A deciding operand wins over a fault, in either order.
struct Junction {
    decided_by: bool,
    fault: Option<Fault>,
}

impl Junction {
    /// Whether this operand decides the result.
    fn decides(&mut self, operand: Result<bool, Fault>) -> Result<bool, Fault> {
        match operand {
            Ok(value) => return Ok(value == self.decided_by),
            Err(Fault::TooCostly) => return Err(Fault::TooCostly),
            // `unknown || error` may yet be true, while `unknown && error` never is.
            Err(fault) if self.fault.is_none() || matches!(fault, Fault::Unknown(_)) == self.decided_by => {
                self.fault = Some(fault);
            }
            Err(_) => {}
        }
        Ok(false)
    }

    fn undecided(self) -> Outcome {
        self.fault.map_or(Ok(Value::Bool(!self.decided_by)), Err)
    }
}

impl<'a> Evaluation<'a> {
    pub(super) fn new(subject: Subject<'a>, meter: Meter, regexes: &'a mut Regexes) -> Self {
        Self { subject, meter, particular: None, regexes, variables: Vec::new() }
    }

    pub(super) fn run(&mut self, node: &Node) -> Outcome {
        self.meter.charge(1)?;
        match node {
            Node::Constant(value) => Ok(value.clone()),
            Node::Variable(position) => {
                self.variables.get(*position).cloned().unwrap_or_else(|| Err(Fault::error("unbound")))
            }
            Node::Lookup { operand, key, optional } => self.lookup(operand, key, *optional),
            Node::Has(operand, field) => self.has(operand, field),
            Node::List(elements) => self.list(elements),
            Node::Map(entries) => self.map(entries),
            Node::Logic { decided_by, operands } => self.logic(*decided_by, operands),
            Node::Choice(parts) => {
                let [test, then, otherwise] = &**parts;
                if self.test(test)? { self.run(then) } else { self.run(otherwise) }
            }
            Node::Bind(parts) => self.bind(parts),
            Node::MapOptional { parts, flat } => self.map_optional(parts, *flat),
            Node::Fallback { parts, unwrap } => match self.optional(&parts[0])? {
                Some(value) if *unwrap => Ok(value),
                Some(value) => Ok(Value::optional(Some(value))),
                None => self.run(&parts[1]),
            },
            Node::Loop(macro_) => self.iterate(macro_),
            Node::Call(function, arguments) => self.call(function, arguments),
        }
    }

    fn test(&mut self, node: &Node) -> Result<bool, Fault> {
        truth(self.run(node))
    }

    fn plain(&mut self, node: &Node) -> Outcome {
        let value = self.run(node)?;
        if matches!(value, Value::Domains(_) | Value::Domain(..)) {
            self.meter.charge(DEVICE_MAP_COST)?;
        }
        Ok(self.subject.plain(value))
    }

    fn optional(&mut self, node: &Node) -> Result<Option<Value>, Fault> {
        match self.run(node)? {
            Value::Optional(value) => Ok(value.map(Rc::unwrap_or_clone)),
            other => Err(Fault::overload("optional", &[other])),
        }
    }

    fn with(&mut self, bound: &[Value], node: &Node) -> Outcome {
        let outer = self.variables.len();
        self.variables.extend(bound.iter().cloned().map(Ok));
        let outcome = self.run(node);
        self.variables.truncate(outer);
        outcome
    }

    fn bind(&mut self, [value, body]: &[Node; 2]) -> Outcome {
        let value = self.run(value);
        if matches!(value, Err(Fault::TooCostly)) {
            return value;
        }
        self.variables.push(value);
        let outcome = self.run(body);
        self.variables.pop();
        outcome
    }

    fn map_optional(&mut self, [source, body]: &[Node; 2], flat: bool) -> Outcome {
        let Some(value) = self.optional(source)? else { return Ok(Value::Optional(None)) };
        let mapped = self.with(&[value], body)?;
        Ok(if flat { mapped } else { Value::optional(Some(mapped)) })
    }

    fn logic(&mut self, decided_by: bool, operands: &[Node]) -> Outcome {
        let mut junction = Junction { decided_by, fault: None };
        for operand in operands {
            if junction.decides(self.test(operand))? {
                return Ok(Value::Bool(decided_by));
            }
        }
        junction.undecided()
    }

    fn lookup(&mut self, operand: &Node, key: &Node, optional: bool) -> Outcome {
        let (operand, key) = (self.run(operand)?, self.run(key)?);
        // Once a chain is optional, the rest of it is.
        let found = match &operand {
            Value::Optional(None) => None,
            Value::Optional(Some(inner)) => self.member(inner, &key)?,
            _ => self.member(&operand, &key)?,
        };
        if optional || matches!(operand, Value::Optional(_)) {
            return Ok(Value::optional(found));
        }
        found.ok_or_else(|| match (&operand, key) {
            (Value::List(_), _) => Fault::error("index out of bounds"),
            (_, Value::Text(key)) => Fault::error(format_args!("no such key: {key:.100}")),
            _ => Fault::error("no such key"),
        })
    }

    fn has(&mut self, operand: &Node, field: &Rc<str>) -> Outcome {
        let operand = match self.run(operand)? {
            Value::Optional(None) => return Ok(Value::Bool(false)),
            Value::Optional(Some(inner)) => Rc::unwrap_or_clone(inner),
            other => other,
        };
        Ok(Value::Bool(self.member(&operand, &Value::Text(field.clone()))?.is_some()))
    }

    fn member(&mut self, operand: &Value, key: &Value) -> Result<Option<Value>, Fault> {
        self.meter.charge(key.weight())?;
        match (operand, key) {
            (Value::Device, Value::Text(field)) => Ok(self.subject.field(field)),
            // A domain that the device lacks reads as an empty map.
            (Value::Domains(table), Value::Text(domain)) => Ok(Some(Value::Domain(*table, domain.clone()))),
            (Value::Domain(table, domain), Value::Text(id)) => Ok(self.subject.read(*table, domain, id)),
            (Value::Map(entries), _) => Ok(find(entries, key, &mut self.meter)?.cloned()),
            (_, Value::Unknown(unknown)) => Err(unknown.fault()),
            (Value::List(items), Value::Int(_) | Value::Uint(_)) => {
                Ok(key.as_integer().and_then(|index| items.get(usize::try_from(index).ok()?)).cloned())
            }
            _ => Err(Fault::overload("index", &[operand.clone(), key.clone()])),
        }
    }

    fn element(&mut self, node: &Node, optional: bool) -> Result<Option<Value>, Fault> {
        if optional { self.optional(node) } else { self.plain(node).map(Some) }
    }

    fn list(&mut self, elements: &[(Node, bool)]) -> Outcome {
        let items = elements.iter().filter_map(|(node, optional)| self.element(node, *optional).transpose());
        items.collect::<Result<_, _>>().map(Value::List)
    }

    fn map(&mut self, entries: &[(Node, Node, bool)]) -> Outcome {
        let mut map = Vec::new();
        for (key, value, optional) in entries {
            let key = self.run(key)?;
            if let Some(value) = self.element(value, *optional)? {
                self.insert(&mut map, key, value)?;
            }
        }
        Ok(Value::Map(map.into()))
    }

    fn insert(&mut self, map: &mut Vec<(Value, Value)>, key: Value, value: Value) -> Result<(), Fault> {
        if find(map, &key, &mut self.meter)?.is_some() {
            return Err(Fault::error("a map has the same key twice"));
        }
        map.push((key, value));
        Ok(())
    }

    fn call(&mut self, function: &Function, arguments: &[Node]) -> Outcome {
        let operands = arguments.iter().map(|argument| self.plain(argument)).collect::<Result<Vec<_>, _>>()?;
        let unique = operands.iter().find_map(|operand| match operand {
            Value::Unknown(unknown) if unknown.unique_prefix().is_some() => Some(unknown.name.clone()),
            _ => None,
        });
        self.particular = self.particular.take().or(unique);
        function.call(&operands, &mut Context { meter: &mut self.meter, regexes: self.regexes })
    }

    fn iterate(&mut self, macro_: &Loop) -> Outcome {
        let range = self.plain(&macro_.range)?;
        self.meter.charge(range.weight())?;
        // Both variables of each turn. A macro with one variable sees a list's elements, but a map's keys.
        let (turns, single): (Vec<[Value; 2]>, _) = match range {
            Value::List(items) => {
                (items.iter().enumerate().map(|(i, item)| [Value::count(i), item.clone()]).collect(), 1)
            }
            Value::Map(entries) => (entries.iter().map(|(key, value)| [key.clone(), value.clone()]).collect(), 0),
            other => return Err(Fault::overload("iteration", &[other])),
        };
        let bound = if macro_.two_variables { 0..2 } else { single..single + 1 };
        let turns = turns.iter().map(|turn| &turn[bound.clone()]);
        match macro_.kind {
            LoopKind::All | LoopKind::Exists => {
                let decided_by = macro_.kind == LoopKind::Exists;
                let mut junction = Junction { decided_by, fault: None };
                for turn in turns {
                    if junction.decides(truth(self.with(turn, &macro_.body)))? {
                        return Ok(Value::Bool(decided_by));
                    }
                }
                junction.undecided()
            }
            kind => {
                let mut results = Vec::new();
                for turn in turns {
                    if macro_.filter.as_ref().map_or(Ok(true), |filter| truth(self.with(turn, filter)))? {
                        let result = self.with(turn, &macro_.body)?;
                        results.push((turn[0].clone(), self.subject.plain(result)));
                    }
                }
                self.gather(kind, results)
            }
        }
    }

    /// Builds a macro's value from each turn's first variable and result.
    fn gather(&mut self, kind: LoopKind, results: Vec<(Value, Value)>) -> Outcome {
        let passing = |results: Vec<(Value, Value)>| -> Result<Rc<[Value]>, Fault> {
            results
                .into_iter()
                .filter_map(|(item, test)| truth(Ok(test)).map(|t| t.then_some(item)).transpose())
                .collect()
        };
        match kind {
            LoopKind::Filter => passing(results).map(Value::List),
            LoopKind::ToList => Ok(Value::List(results.into_iter().map(|(_, result)| result).collect())),
            LoopKind::ToMap => Ok(Value::Map(results.into())),
            LoopKind::SortBy => library::sort_by_key(results, &mut self.meter),
            LoopKind::ToEntries => {
                let mut map = Vec::new();
                for (_, result) in results {
                    let Value::Map(entries) = result else {
                        return Err(Fault::overload("transformMapEntry", &[result]));
                    };
                    entries.iter().try_for_each(|(key, value)| self.insert(&mut map, key.clone(), value.clone()))?;
                }
                Ok(Value::Map(map.into()))
            }
            LoopKind::ExistsOne | LoopKind::All | LoopKind::Exists => Ok(Value::Bool(passing(results)?.len() == 1)),
        }
    }
}

fn truth(outcome: Outcome) -> Result<bool, Fault> {
    match outcome? {
        Value::Bool(value) => Ok(value),
        other => Err(Fault::overload("condition", &[other])),
    }
}

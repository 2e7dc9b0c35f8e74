//! From text to a tree whose names are resolved and whose depth is bounded.

use std::collections::BTreeSet;
use std::rc::Rc;

use cel::IdedExpr;
use cel::common::ast::{CallExpr, EntryExpr, Expr, ListExpr, LiteralValue, MapExpr, operators};

use super::library::{self, Function};
use super::meter::Meter;
use super::value::Value;

/// The API server's limit.
const MAX_BYTES: usize = 10_240;
/// Parsing and evaluation recurse, and must fit the stack of any thread.
const MAX_DEPTH: u16 = 64;
const PARSING_COST_PER_BYTE: usize = 10;
const DEVICE_FIELDS: [&str; 4] = ["driver", "attributes", "capacity", "allowMultipleAllocations"];
const TYPES: [&str; 11] =
    ["bool", "bytes", "double", "int", "list", "map", "null_type", "optional_type", "string", "type", "uint"];

pub(super) struct Program {
    pub(super) root: Node,
    /// Every field name and string in the expression.
    pub(super) words: BTreeSet<Rc<str>>,
}

pub(super) enum Node {
    Constant(Value),
    /// By position on the stack of bound variables.
    Variable(usize),
    /// `a.b` and `a[b]`, or with `optional`, `a.?b` and `a[?b]`.
    Lookup {
        operand: Box<Node>,
        key: Box<Node>,
        optional: bool,
    },
    Has(Box<Node>, Rc<str>),
    /// The flags mark `?element` and `?key`.
    List(Vec<(Node, bool)>),
    Map(Vec<(Node, Node, bool)>),
    /// `||` is decided by true, and `&&` by false.
    Logic {
        decided_by: bool,
        operands: Vec<Node>,
    },
    Choice(Box<[Node; 3]>),
    Bind(Box<[Node; 2]>),
    /// `optMap`, or with `flat`, `optFlatMap`.
    MapOptional {
        parts: Box<[Node; 2]>,
        flat: bool,
    },
    /// `or`, or with `unwrap`, `orValue`.
    Fallback {
        parts: Box<[Node; 2]>,
        unwrap: bool,
    },
    Loop(Box<Loop>),
    Call(Function, Vec<Node>),
}

pub(super) struct Loop {
    pub(super) kind: LoopKind,
    pub(super) range: Node,
    /// Whether the body sees index and element, or key and value.
    pub(super) two_variables: bool,
    pub(super) filter: Option<Node>,
    pub(super) body: Node,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum LoopKind {
    All,
    Exists,
    ExistsOne,
    Filter,
    ToList,
    ToMap,
    ToEntries,
    SortBy,
}

impl Program {
    pub(super) fn compile(text: &str, meter: &mut Meter) -> Result<Self, String> {
        if text.len() > MAX_BYTES {
            return Err(format!("it has {} bytes, and at most {MAX_BYTES} are allowed", text.len()));
        }
        meter.charge(text.len() * PARSING_COST_PER_BYTE).map_err(|_| meter.complaint())?;
        // This environment has no macros, so they reach us as calls, and we need not undo their expansion.
        let parser = cel::Env::default().parser().max_recursion_depth(MAX_DEPTH).error_recovery_limit(1);
        let tree = parser.enable_ident_escape_syntax(true).parse(text).map_err(|failure| {
            let first = failure.errors.iter().find(|error| error.pos.0 > 0).or(failure.errors.first());
            let cause = first.map(|error| format!(" at {}:{}: {:.120}", error.pos.0, error.pos.1, error.msg));
            format!("it does not parse{}", cause.unwrap_or_default())
        })?;
        let mut lowering = Lowering::default();
        let root = lowering.node(&tree)?;
        Ok(Self { root, words: lowering.words })
    }
}

#[derive(Default)]
struct Lowering<'a> {
    scope: Vec<&'a str>,
    depth: u16,
    words: BTreeSet<Rc<str>>,
}

type Lowered = Result<Node, String>;

impl<'a> Lowering<'a> {
    fn node(&mut self, tree: &'a IdedExpr) -> Lowered {
        if self.depth == MAX_DEPTH {
            return Err(format!("it is nested more than {MAX_DEPTH} deep"));
        }
        self.depth += 1;
        let node = match &tree.expr {
            Expr::Literal(literal) => Ok(Node::Constant(self.literal(literal))),
            Expr::Ident(name) => self.identifier(name),
            Expr::Select(select) => self.select(&select.operand, &select.field),
            Expr::List(list) => self.list(list),
            Expr::Map(map) => self.map(map),
            Expr::Call(call) => self.call(call),
            Expr::Struct(_) | Expr::Comprehension(_) | Expr::Unspecified => Err("it builds a message".to_owned()),
        };
        self.depth -= 1;
        node
    }

    fn within(&mut self, variables: &'a [IdedExpr], tree: &'a IdedExpr) -> Lowered {
        let outer = self.scope.len();
        for variable in variables {
            let Expr::Ident(name) = &variable.expr else { return Err("a macro's variable must be a name".to_owned()) };
            self.scope.push(name);
        }
        let node = self.node(tree);
        self.scope.truncate(outer);
        node
    }

    fn word(&mut self, word: &str) -> Rc<str> {
        let word = Rc::<str>::from(word);
        self.words.insert(word.clone());
        word
    }

    fn literal(&mut self, literal: &LiteralValue) -> Value {
        match literal {
            LiteralValue::Null => Value::Null,
            LiteralValue::Boolean(value) => Value::Bool(*value.inner()),
            LiteralValue::Int(value) => Value::Int(*value.inner()),
            LiteralValue::UInt(value) => Value::Uint(*value.inner()),
            LiteralValue::Double(value) => Value::Double(*value.inner()),
            LiteralValue::Bytes(value) => Value::Bytes(value.inner().into()),
            LiteralValue::String(value) => Value::Text(self.word(value.inner())),
        }
    }

    fn identifier(&self, name: &str) -> Lowered {
        if let Some(position) = self.scope.iter().rposition(|variable| *variable == name) {
            return Ok(Node::Variable(position));
        }
        match TYPES.into_iter().find(|known| *known == name) {
            Some(name) => Ok(Node::Constant(Value::Type(name))),
            None if name == "device" => Ok(Node::Constant(Value::Device)),
            None => Err(format!("it refers to {name}, and the only variable is device")),
        }
    }

    fn select(&mut self, operand: &'a IdedExpr, field: &str) -> Lowered {
        let operand = Box::new(self.node(operand)?);
        if matches!(*operand, Node::Constant(Value::Device)) && !DEVICE_FIELDS.contains(&field) {
            return Err(format!("device has no field {field}, only {}", DEVICE_FIELDS.join(", ")));
        }
        Ok(Node::Lookup { operand, key: Box::new(Node::Constant(Value::Text(self.word(field)))), optional: false })
    }

    fn list(&mut self, list: &'a ListExpr) -> Lowered {
        let elements = list.elements.iter().enumerate();
        let lowered = elements.map(|(index, item)| Ok((self.node(item)?, list.optional_indices.contains(&index))));
        lowered.collect::<Result<_, _>>().map(Node::List)
    }

    fn map(&mut self, map: &'a MapExpr) -> Lowered {
        let entries = map.entries.iter().map(|entry| match &entry.expr {
            EntryExpr::MapEntry(entry) => Ok((self.node(&entry.key)?, self.node(&entry.value)?, entry.optional)),
            EntryExpr::StructField(_) => Err("it builds a message".to_owned()),
        });
        entries.collect::<Result<_, _>>().map(Node::Map)
    }

    fn all(&mut self, trees: impl IntoIterator<Item = &'a IdedExpr>) -> Result<Vec<Node>, String> {
        trees.into_iter().map(|tree| self.node(tree)).collect()
    }

    fn call(&mut self, call: &'a CallExpr) -> Lowered {
        let (name, arguments) = (call.func_name.as_str(), call.args.as_slice());
        match call.target.as_deref() {
            None => self.global(name, arguments),
            Some(IdedExpr { expr: Expr::Ident(namespace), .. }) if self.identifier(namespace).is_err() => {
                self.global(&format!("{namespace}.{name}"), arguments)
            }
            Some(target) => self.method(target, name, arguments),
        }
    }

    fn global(&mut self, name: &str, arguments: &'a [IdedExpr]) -> Lowered {
        Ok(match (name, arguments) {
            (operators::LOGICAL_AND, _) => Node::Logic { decided_by: false, operands: self.all(arguments)? },
            (operators::LOGICAL_OR, _) => Node::Logic { decided_by: true, operands: self.all(arguments)? },
            (operators::CONDITIONAL, [test, then, otherwise]) => {
                Node::Choice(Box::new([self.node(test)?, self.node(then)?, self.node(otherwise)?]))
            }
            (operators::INDEX | operators::OPT_INDEX | operators::OPT_SELECT, [operand, key]) => Node::Lookup {
                operand: Box::new(self.node(operand)?),
                key: Box::new(self.node(key)?),
                optional: name != operators::INDEX,
            },
            ("has", [IdedExpr { expr: Expr::Select(select), .. }]) => {
                Node::Has(Box::new(self.node(&select.operand)?), self.word(&select.field))
            }
            ("has", _) => return Err("has takes a field selection, as in has(a.b)".to_owned()),
            ("cel.bind", [variable, value, body]) => {
                Node::Bind(Box::new([self.node(value)?, self.within(std::slice::from_ref(variable), body)?]))
            }
            _ => Node::Call(library::function(name).ok_or_else(|| unknown(name))?, self.all(arguments)?),
        })
    }

    fn method(&mut self, target: &'a IdedExpr, name: &str, arguments: &'a [IdedExpr]) -> Lowered {
        let target = self.node(target)?;
        if let Some((kind, variables)) = loop_kind(name, arguments.len()) {
            let (variables, parts) = arguments.split_at(variables);
            let mut parts = parts.iter().map(|part| self.within(variables, part)).collect::<Result<Vec<_>, _>>()?;
            let (body, filter) = (parts.pop().ok_or_else(|| unknown(name))?, parts.pop());
            return Ok(Node::Loop(Box::new(Loop {
                kind,
                range: target,
                two_variables: variables.len() == 2,
                filter,
                body,
            })));
        }
        Ok(match (name, arguments) {
            ("optMap" | "optFlatMap", [variable, body]) => Node::MapOptional {
                parts: Box::new([target, self.within(std::slice::from_ref(variable), body)?]),
                flat: name == "optFlatMap",
            },
            ("or" | "orValue", [fallback]) => {
                Node::Fallback { parts: Box::new([target, self.node(fallback)?]), unwrap: name == "orValue" }
            }
            _ => {
                let function = library::method(name).ok_or_else(|| unknown(name))?;
                Node::Call(function, std::iter::once(target).chain(self.all(arguments)?).collect())
            }
        })
    }
}

/// The macro with this name and number of arguments, and how many of those are variables.
fn loop_kind(name: &str, arguments: usize) -> Option<(LoopKind, usize)> {
    Some(match (name, arguments) {
        ("all", 2 | 3) => (LoopKind::All, arguments - 1),
        ("exists", 2 | 3) => (LoopKind::Exists, arguments - 1),
        ("exists_one" | "existsOne", 2 | 3) => (LoopKind::ExistsOne, arguments - 1),
        ("filter", 2) => (LoopKind::Filter, 1),
        ("map", 2 | 3) => (LoopKind::ToList, 1),
        ("sortBy", 2) => (LoopKind::SortBy, 1),
        ("transformList", 3 | 4) => (LoopKind::ToList, 2),
        ("transformMap", 3 | 4) => (LoopKind::ToMap, 2),
        ("transformMapEntry", 3 | 4) => (LoopKind::ToEntries, 2),
        _ => return None,
    })
}

fn unknown(function: &str) -> String {
    format!("it calls {function}, which device selectors do not have")
}

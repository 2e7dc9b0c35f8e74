//! Arithmetic, comparison and membership.

use std::cmp::Ordering;

use super::{Context, Library};
use crate::cel::value::Value::{Bool, Bytes, Double, Int, List, Map, Text, Uint};
use crate::cel::value::{Fault, Value, find, position};

pub(super) const LIBRARY: Library = Library {
    functions: &["!_", "-_", "_+_", "_-_", "_*_", "_/_", "_%_", "_==_", "_!=_", "_<_", "_<=_", "_>_", "_>=_", "@in"],
    methods: &[],
    overloads,
};

fn overloads(name: &str, operands: &[Value], context: &mut Context) -> Result<Option<Value>, Fault> {
    Ok(Some(match (name, operands) {
        ("!_", [Bool(value)]) => Bool(!value),
        ("-_", [Int(value)]) => Int(value.checked_neg().ok_or_else(Fault::overflow)?),
        ("-_", [Double(value)]) => Double(-value),
        ("_==_", [left, right]) => Bool(left.equals(right, context.meter)?),
        ("_!=_", [left, right]) => Bool(!left.equals(right, context.meter)?),
        ("_<_" | "_<=_" | "_>_" | "_>=_", [left, right]) => {
            return Ok(left.order(right).map(|order| Bool(satisfies(name, order))));
        }
        ("@in", [item, List(items)]) => Bool(position(items, item, context.meter)?.is_some()),
        ("@in", [key, Map(entries)]) => Bool(find(entries, key, context.meter)?.is_some()),
        ("@in", _) => return Ok(None),
        ("_+_", [Text(left), Text(right)]) => Value::text([&**left, &**right].concat()),
        ("_+_", [Bytes(left), Bytes(right)]) => Bytes([&**left, &**right].concat().into()),
        ("_+_", [List(left), List(right)]) => List([&**left, &**right].concat().into()),
        ("_+_", [Double(left), Double(right)]) => Double(left + right),
        ("_-_", [Double(left), Double(right)]) => Double(left - right),
        ("_*_", [Double(left), Double(right)]) => Double(left * right),
        ("_/_", [Double(left), Double(right)]) => Double(left / right),
        (_, [Int(left), Int(right)]) => Int(integer(name, *left, *right)?),
        (_, [Uint(left), Uint(right)]) => Uint(integer(name, *left, *right)?),
        _ => return Ok(None),
    }))
}

fn satisfies(operator: &str, order: Ordering) -> bool {
    match operator {
        "_<_" => order.is_lt(),
        "_<=_" => order.is_le(),
        "_>_" => order.is_gt(),
        _ => order.is_ge(),
    }
}

pub(super) fn integer<T: Into<i128> + TryFrom<i128>>(operator: &str, left: T, right: T) -> Result<T, Fault> {
    let (left, right): (i128, i128) = (left.into(), right.into());
    let result = match operator {
        "_+_" => left.checked_add(right),
        "_-_" => left.checked_sub(right),
        "_*_" => left.checked_mul(right),
        _ if right == 0 => return Err(Fault::error("division by zero")),
        "_/_" => left.checked_div(right),
        _ => left.checked_rem(right),
    };
    result.and_then(|result| T::try_from(result).ok()).ok_or_else(Fault::overflow)
}

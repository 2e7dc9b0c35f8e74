//! Lists and sets.

use std::cmp::Ordering;

use super::operators::integer;
use super::{Context, Library};
use crate::cel::meter::Meter;
use crate::cel::value::Value::{Bool, Double, Duration, Int, List, Uint};
use crate::cel::value::{Fault, Outcome, Value, position};

pub(super) const LIBRARY: Library = Library {
    functions: &["lists.range", "sets.contains", "sets.equivalent", "sets.intersects"],
    methods: &[
        "isSorted",
        "sum",
        "min",
        "max",
        "indexOf",
        "lastIndexOf",
        "slice",
        "flatten",
        "sort",
        "distinct",
        "reverse",
        "includes",
    ],
    overloads,
};

fn overloads(name: &str, operands: &[Value], context: &mut Context) -> Result<Option<Value>, Fault> {
    let meter = &mut *context.meter;
    let index = |found: Option<usize>| found.map_or(Int(-1), Value::count);
    let reversed = |items: &[Value]| items.iter().rev().cloned().collect::<Vec<_>>();
    let empty = || Fault::error(format_args!("{name} of an empty list"));
    Ok(Some(match (name, operands) {
        ("lists.range", [Int(end)]) => {
            meter.charge(usize::try_from(*end).unwrap_or(0))?;
            List((0..*end).map(Int).collect())
        }
        ("sets.contains", [List(all), List(some)]) => Bool(common(some, all, meter)? == some.len()),
        ("sets.intersects", [List(left), List(right)]) => Bool(common(left, right, meter)? > 0),
        ("sets.equivalent", [List(left), List(right)]) => {
            Bool(common(left, right, meter)? == left.len() && common(right, left, meter)? == right.len())
        }
        ("includes", [List(items), item]) => Bool(position(items, item, meter)?.is_some()),
        ("includes", [scalar, item]) => Bool(scalar.is(item, meter)?),
        ("indexOf", [List(items), item]) => index(position(items, item, meter)?),
        ("lastIndexOf", [List(items), item]) => {
            index(position(&reversed(items), item, meter)?.map(|from_end| items.len() - 1 - from_end))
        }
        ("reverse", [List(items)]) => List(reversed(items).into()),
        ("slice", [List(items), Int(from), Int(to)]) => {
            let range = usize::try_from(*from).ok().zip(usize::try_from(*to).ok());
            List(
                range
                    .and_then(|(from, to)| items.get(from..to))
                    .ok_or_else(|| Fault::error("bad slice bounds"))?
                    .into(),
            )
        }
        ("flatten", [List(items)]) => List(flatten(items, 1, meter)?.into()),
        ("flatten", [List(items), Int(depth @ 0..)]) => List(flatten(items, *depth, meter)?.into()),
        ("distinct", [List(items)]) => distinct(items, meter)?,
        ("sum", [List(items)]) => items.iter().skip(1).try_fold(items.first().cloned().unwrap_or(Int(0)), add)?,
        ("sort", [List(items)]) => sort_by_key(items.iter().map(|item| (item.clone(), item.clone())).collect(), meter)?,
        ("isSorted", [List(items)]) => Bool(ordered(items, meter)?.is_sorted_by(|a, b| order(a, b).is_le())),
        ("min", [List(items)]) => ordered(items, meter)?.iter().min_by(|a, b| order(a, b)).ok_or_else(empty)?.clone(),
        ("max", [List(items)]) => ordered(items, meter)?.iter().max_by(|a, b| order(a, b)).ok_or_else(empty)?.clone(),
        _ => return Ok(None),
    }))
}

/// Sorts the first of each pair by the second.
pub(in crate::cel) fn sort_by_key(mut pairs: Vec<(Value, Value)>, meter: &mut Meter) -> Outcome {
    let keys: Vec<_> = pairs.iter().map(|(_, key)| key.clone()).collect();
    for _ in 0..=keys.len().max(1).ilog2() {
        ordered(&keys, meter)?;
    }
    pairs.sort_by(|(_, left), (_, right)| order(left, right));
    Ok(List(pairs.into_iter().map(|(item, _)| item).collect()))
}

/// Checks that the items are of one type with a total order, and charges for one pass of comparisons.
fn ordered<'a>(items: &'a [Value], meter: &mut Meter) -> Result<&'a [Value], Fault> {
    for item in items {
        meter.charge(1 + item.weight())?;
        match item {
            Value::Unknown(unknown) => return Err(unknown.fault()),
            _ if item.order(item).is_some() && items.first().map(Value::type_name) == Some(item.type_name()) => {}
            _ => return Err(Fault::overload("ordering", std::slice::from_ref(item))),
        }
    }
    Ok(items)
}

fn order(left: &Value, right: &Value) -> Ordering {
    left.order(right).unwrap_or(Ordering::Equal)
}

/// How many of `some` are in `all`.
fn common(some: &[Value], all: &[Value], meter: &mut Meter) -> Result<usize, Fault> {
    some.iter().map(|item| Ok(usize::from(position(all, item, meter)?.is_some()))).sum()
}

fn distinct(items: &[Value], meter: &mut Meter) -> Outcome {
    let mut kept = Vec::new();
    for item in items {
        if position(&kept, item, meter)?.is_none() {
            kept.push(item.clone());
        }
    }
    Ok(List(kept.into()))
}

fn flatten(items: &[Value], depth: i64, meter: &mut Meter) -> Result<Vec<Value>, Fault> {
    meter.charge(items.len())?;
    let mut flat = Vec::new();
    for item in items {
        match item {
            List(inner) if depth > 0 => flat.extend(flatten(inner, depth - 1, meter)?),
            other => flat.push(other.clone()),
        }
    }
    Ok(flat)
}

fn add(sum: Value, item: &Value) -> Outcome {
    match (&sum, item) {
        (Int(left), Int(right)) => integer("_+_", *left, *right).map(Int),
        (Uint(left), Uint(right)) => integer("_+_", *left, *right).map(Uint),
        (Double(left), Double(right)) => Ok(Double(left + right)),
        (Duration(left), Duration(right)) => left.checked_add(*right).map(Duration).ok_or_else(Fault::overflow),
        (Value::Unknown(unknown), _) | (_, Value::Unknown(unknown)) => Err(unknown.fault()),
        _ => Err(Fault::overload("sum", &[sum.clone(), item.clone()])),
    }
}

//! Quantities and semantic versions.

use std::cmp::Ordering;
use std::rc::Rc;

use super::{Context, Library};
use crate::cel::value::Value::{Bool, Double, Int, Quantity, Semver, Text};
use crate::cel::value::{Fault, Value};

pub(super) const LIBRARY: Library = Library {
    functions: &["quantity", "isQuantity", "sign", "semver", "isSemver"],
    methods: &[
        "compareTo",
        "isGreaterThan",
        "isLessThan",
        "add",
        "sub",
        "isInteger",
        "asInteger",
        "asApproximateFloat",
        "sign",
        "major",
        "minor",
        "patch",
    ],
    overloads,
};

fn overloads(name: &str, operands: &[Value], _: &mut Context) -> Result<Option<Value>, Fault> {
    let units = tenon_model::Quantity::from_units;
    let part = |number: u64| Int(number.cast_signed());
    Ok(Some(match (name, operands) {
        ("quantity", [Text(text)]) => Quantity(text.parse().map_err(Fault::error)?),
        ("isQuantity", [Text(text)]) => Bool(text.parse::<tenon_model::Quantity>().is_ok()),
        ("sign", [Quantity(amount)]) => Int(amount.nanos().cmp(&0) as i64),
        ("add", [Quantity(left), Quantity(right)]) => Quantity(*left + *right),
        ("add", [Quantity(left), Int(right)]) => Quantity(*left + units(*right)),
        ("sub", [Quantity(left), Quantity(right)]) => Quantity(*left - *right),
        ("sub", [Quantity(left), Int(right)]) => Quantity(*left - units(*right)),
        ("isInteger", [Quantity(amount)]) => Bool(amount.is_integer()),
        ("asInteger", [Quantity(amount)]) if amount.is_integer() => Int(amount.units()),
        ("asInteger", [Quantity(amount)]) => return Err(Fault::error(format_args!("{amount} is no integer"))),
        ("asApproximateFloat", [Quantity(amount)]) => Double(amount.as_f64()),
        ("semver", [Text(text)]) => Semver(Rc::new(version(text, false)?)),
        ("semver", [Text(text), Bool(lenient)]) => Semver(Rc::new(version(text, *lenient)?)),
        ("isSemver", [Text(text)]) => Bool(version(text, false).is_ok()),
        ("isSemver", [Text(text), Bool(lenient)]) => Bool(version(text, *lenient).is_ok()),
        ("major", [Semver(version)]) => part(version.major),
        ("minor", [Semver(version)]) => part(version.minor),
        ("patch", [Semver(version)]) => part(version.patch),
        (_, [Quantity(left), Quantity(right)]) => return Ok(compared(name, left.cmp(right))),
        (_, [Semver(left), Semver(right)]) => return Ok(compared(name, left.cmp_precedence(right))),
        _ => return Ok(None),
    }))
}

fn compared(name: &str, order: Ordering) -> Option<Value> {
    match name {
        "compareTo" => Some(Int(order as i64)),
        "isGreaterThan" => Some(Bool(order.is_gt())),
        "isLessThan" => Some(Bool(order.is_lt())),
        _ => None,
    }
}

fn version(text: &str, lenient: bool) -> Result<semver::Version, Fault> {
    let parsed = if lenient { normalized(text).parse() } else { text.parse() };
    parsed.map_err(|_| Fault::error(format_args!("{text:.64} is no semantic version of three parts")))
}

/// Drops a leading `v` and leading zeros, and pads to three parts.
fn normalized(text: &str) -> String {
    let without_zeros = |part: &str| match part.trim_start_matches('0') {
        rest if rest.len() == part.len() || rest.starts_with(|c: char| c.is_ascii_digit()) => rest.to_owned(),
        rest => format!("0{rest}"),
    };
    let mut parts: Vec<_> = text.strip_prefix('v').unwrap_or(text).splitn(3, '.').map(without_zeros).collect();
    parts.resize(3, "0".to_owned());
    parts.join(".")
}

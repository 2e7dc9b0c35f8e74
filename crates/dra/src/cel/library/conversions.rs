//! Conversions between types, `size`, and optionals.

use super::{Context, Library};
use crate::cel::value::Value::{Bool, Bytes, Double, Int, List, Map, Null, Optional, Text, Uint};
use crate::cel::value::{Fault, Value};

pub(super) const LIBRARY: Library = Library {
    functions: &[
        "bool",
        "bytes",
        "double",
        "dyn",
        "int",
        "size",
        "string",
        "type",
        "uint",
        "optional.of",
        "optional.none",
        "optional.ofNonZeroValue",
        "optional.unwrap",
    ],
    methods: &["size", "hasValue", "value", "first", "last", "unwrapOpt"],
    overloads,
};

fn overloads(name: &str, operands: &[Value], _: &mut Context) -> Result<Option<Value>, Fault> {
    Ok(Some(match (name, operands) {
        ("size", [Text(text)]) => Value::count(text.chars().count()),
        ("size", [Bytes(bytes)]) => Value::count(bytes.len()),
        ("size", [List(items)]) => Value::count(items.len()),
        ("size", [Map(entries)]) => Value::count(entries.len()),
        ("type", [value]) => Value::Type(value.type_name()),
        (_, [value]) if name == "dyn" || name == value.type_name() => value.clone(),
        ("int", [Uint(value)]) => Int((*value).try_into().map_err(|_| Fault::overflow())?),
        ("int", [Double(value)]) => Int(truncated(*value)?),
        ("int", [Text(text)]) => Int(text.parse().map_err(Fault::error)?),
        ("uint", [Int(value)]) => Uint((*value).try_into().map_err(|_| Fault::overflow())?),
        ("uint", [Double(value)]) => Uint(truncated(*value)?),
        ("uint", [Text(text)]) => Uint(text.parse().map_err(Fault::error)?),
        ("double", [Text(text)]) => Double(text.parse().map_err(Fault::error)?),
        ("double", [value]) => return Ok(value.as_double().map(Double)),
        ("bool", [Text(text)]) => match &**text {
            "1" | "t" | "T" | "true" | "True" | "TRUE" => Bool(true),
            "0" | "f" | "F" | "false" | "False" | "FALSE" => Bool(false),
            _ => return Err(Fault::error("the string is no bool")),
        },
        ("bytes", [Text(text)]) => Bytes(text.as_bytes().into()),
        ("string", [Bool(value)]) => Value::text(value.to_string()),
        ("string", [Int(value)]) => Value::text(value.to_string()),
        ("string", [Uint(value)]) => Value::text(value.to_string()),
        ("string", [Double(value)]) => Value::text(value.to_string()),
        ("string", [Bytes(bytes)]) => Value::text(str::from_utf8(bytes).map_err(Fault::error)?),
        ("optional.none", []) => Optional(None),
        ("optional.of", [value]) => Value::optional(Some(value.clone())),
        ("optional.ofNonZeroValue", [value]) => Value::optional((!is_zero(value)).then(|| value.clone())),
        ("optional.unwrap" | "unwrapOpt", [List(items)]) => List(items.iter().filter_map(present).collect()),
        ("hasValue", [Optional(value)]) => Bool(value.is_some()),
        ("value", [value @ Optional(_)]) => {
            present(value).ok_or_else(|| Fault::error("optional.none() dereference"))?
        }
        ("first", [List(items)]) => Value::optional(items.first().cloned()),
        ("last", [List(items)]) => Value::optional(items.last().cloned()),
        _ => return Ok(None),
    }))
}

fn truncated<T: TryFrom<i128>>(value: f64) -> Result<T, Fault> {
    T::try_from(value as i128).ok().filter(|_| value.is_finite()).ok_or_else(Fault::overflow)
}

fn present(value: &Value) -> Option<Value> {
    match value {
        Optional(inner) => inner.as_deref().cloned(),
        _ => None,
    }
}

fn is_zero(value: &Value) -> bool {
    match value {
        Null | Bool(false) => true,
        Text(text) => text.is_empty(),
        Bytes(bytes) => bytes.is_empty(),
        List(items) => items.is_empty(),
        Map(entries) => entries.is_empty(),
        other => other.as_double() == Some(0.0),
    }
}

//! Strings. Positions count code points.

use super::{Context, Library, printf};
use crate::cel::value::Value::{Bool, Int, List, Text};
use crate::cel::value::{Fault, Outcome, Value};

pub(super) const LIBRARY: Library = Library {
    functions: &["strings.quote"],
    methods: &[
        "contains",
        "startsWith",
        "endsWith",
        "charAt",
        "indexOf",
        "lastIndexOf",
        "lowerAscii",
        "upperAscii",
        "replace",
        "split",
        "substring",
        "trim",
        "join",
        "format",
    ],
    overloads,
};

fn overloads(name: &str, operands: &[Value], context: &mut Context) -> Result<Option<Value>, Fault> {
    Ok(Some(match (name, operands) {
        ("contains", [Text(text), Text(part)]) => Bool(text.contains(&**part)),
        ("startsWith", [Text(text), Text(part)]) => Bool(text.starts_with(&**part)),
        ("endsWith", [Text(text), Text(part)]) => Bool(text.ends_with(&**part)),
        ("lowerAscii", [Text(text)]) => Value::text(text.to_ascii_lowercase()),
        ("upperAscii", [Text(text)]) => Value::text(text.to_ascii_uppercase()),
        ("trim", [Text(text)]) => Value::text(text.trim()),
        ("charAt", [Text(text), Int(at)]) => {
            Value::text(text[offset(text, *at)?..].chars().take(1).collect::<String>())
        }
        ("indexOf", [Text(text), Text(part)]) => index(text, text.find(&**part)),
        ("indexOf", [Text(text), Text(part), Int(from)]) => {
            let from = offset(text, *from)?;
            index(text, text[from..].find(&**part).map(|found| from + found))
        }
        ("lastIndexOf", [Text(text), Text(part)]) => index(text, text.rfind(&**part)),
        ("lastIndexOf", [Text(text), Text(part), Int(latest)]) => {
            let end = text.floor_char_boundary(offset(text, *latest)? + part.len());
            index(text, text[..end].rfind(&**part))
        }
        ("substring", [Text(text), Int(from)]) => Value::text(&text[offset(text, *from)?..]),
        ("substring", [Text(text), Int(from), Int(to)]) => {
            Value::text(text.get(offset(text, *from)?..offset(text, *to)?).ok_or_else(out_of_range)?)
        }
        ("replace", [Text(text), Text(old), Text(new)]) => replace(text, old, new, -1, context)?,
        ("replace", [Text(text), Text(old), Text(new), Int(most)]) => replace(text, old, new, *most, context)?,
        ("split", [Text(text), Text(separator)]) => split(text, separator, -1, context)?,
        ("split", [Text(text), Text(separator), Int(most)]) => split(text, separator, *most, context)?,
        ("join", [List(items)]) => join(items, "", context)?,
        ("join", [List(items), Text(separator)]) => join(items, separator, context)?,
        ("format", [Text(template), List(arguments)]) => printf::format(template, arguments, context.meter)?,
        ("strings.quote", [Text(text)]) => Value::text(quote(text)),
        _ => return Ok(None),
    }))
}

/// A negative limit is none.
pub(super) fn limit(most: i64) -> usize {
    usize::try_from(most).unwrap_or(usize::MAX)
}

fn out_of_range() -> Fault {
    Fault::error("index out of range")
}

/// The byte offset of a position, which may be the end.
fn offset(text: &str, position: i64) -> Result<usize, Fault> {
    let mut offsets = text.char_indices().map(|(offset, _)| offset).chain([text.len()]);
    offsets.nth(limit(position)).ok_or_else(out_of_range)
}

fn index(text: &str, offset: Option<usize>) -> Value {
    offset.map_or(Int(-1), |offset| Value::count(text[..offset].chars().count()))
}

fn replace(text: &str, old: &str, new: &str, most: i64, context: &mut Context) -> Outcome {
    let count = text.matches(old).take(limit(most)).count();
    context.meter.charge_bytes(count.saturating_mul(new.len() + 10))?;
    Ok(Value::text(text.replacen(old, new, count)))
}

fn split(text: &str, separator: &str, most: i64, context: &mut Context) -> Outcome {
    context.meter.charge(text.matches(separator).count())?;
    if !separator.is_empty() {
        return Ok(List(text.splitn(limit(most), separator).map(Value::text).collect()));
    }
    let starts: Vec<_> = text.char_indices().map(|(offset, _)| offset).take(limit(most)).collect();
    let ends = starts.iter().copied().skip(1).chain([text.len()]);
    Ok(List(starts.iter().zip(ends).map(|(&start, end)| Value::text(&text[start..end])).collect()))
}

fn join(items: &[Value], separator: &str, context: &mut Context) -> Outcome {
    let mut parts = Vec::new();
    for item in items {
        match item {
            Text(text) => parts.push(&**text),
            Value::Unknown(unknown) => return Err(unknown.fault()),
            other => return Err(Fault::overload("join", std::slice::from_ref(other))),
        }
    }
    context.meter.charge_bytes(parts.iter().map(|part| part.len() + separator.len()).sum())?;
    Ok(Value::text(parts.join(separator)))
}

pub(super) fn quote(text: &str) -> String {
    const ESCAPED: &str = "\x07\x08\x0c\n\r\t\x0b\\\"";
    const LETTERS: &[u8] = b"abfnrtv\\\"";
    let mut quoted = String::from('"');
    for character in text.chars() {
        match ESCAPED.find(character) {
            Some(index) => quoted.extend(['\\', char::from(LETTERS[index])]),
            None => quoted.push(character),
        }
    }
    quoted + "\""
}

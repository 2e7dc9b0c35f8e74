//! `'%s has %d'.format([..])`.

use super::strings::quote;
use crate::cel::meter::Meter;
use crate::cel::value::Value::{Bool, Bytes, Double, Int, List, Map, Null, Text, Uint};
use crate::cel::value::{Fault, Outcome, Value};

const DEFAULT_PRECISION: u8 = 6;

pub(super) fn format(template: &str, arguments: &[Value], meter: &mut Meter) -> Outcome {
    let (mut output, mut rest, mut arguments) = (String::new(), template, arguments.iter());
    while let Some((literal, clause)) = rest.split_once('%') {
        output.push_str(literal);
        let (precision, verb, after) = parse_clause(clause).ok_or_else(|| Fault::error("a bad formatting clause"))?;
        rest = after;
        if verb == '%' {
            output.push('%');
            continue;
        }
        let argument = arguments.next().ok_or_else(|| Fault::error("too few arguments to format"))?;
        meter.charge(argument.weight() + usize::from(precision))?;
        output.push_str(&render(verb, precision.into(), argument, meter)?);
    }
    Ok(Value::text(output + rest))
}

fn parse_clause(clause: &str) -> Option<(u8, char, &str)> {
    let (precision, rest) = match clause.strip_prefix('.') {
        Some(digits) => {
            let (number, rest) = digits.split_at(digits.find(|c: char| !c.is_ascii_digit())?);
            (number.parse().ok()?, rest)
        }
        None => (DEFAULT_PRECISION, clause),
    };
    let mut characters = rest.chars();
    Some((precision, characters.next()?, characters.as_str()))
}

fn render(verb: char, precision: usize, argument: &Value, meter: &mut Meter) -> Result<String, Fault> {
    let hex = |bytes: &[u8]| bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
    let sign = if argument.as_integer().is_some_and(i128::is_negative) { "-" } else { "" };
    Ok(match (verb, argument, argument.as_integer().map(i128::unsigned_abs)) {
        (_, Value::Unknown(unknown), _) => return Err(unknown.fault()),
        ('s', Text(text), _) => text.to_string(),
        ('s', Bytes(bytes), _) => String::from_utf8_lossy(bytes).into_owned(),
        ('s', Double(value), _) => value.to_string(),
        ('s', ..) => show(argument, meter)?,
        ('f', Double(value), _) => format!("{value:.precision$}"),
        ('e', Double(value), _) => format!("{value:.precision$e}"),
        ('d', _, Some(magnitude)) => format!("{sign}{magnitude}"),
        ('b', _, Some(magnitude)) => format!("{sign}{magnitude:b}"),
        ('o', _, Some(magnitude)) => format!("{sign}{magnitude:o}"),
        ('x', _, Some(magnitude)) => format!("{sign}{magnitude:x}"),
        ('b', Bool(value), _) => u8::from(*value).to_string(),
        ('x', Text(text), _) => hex(text.as_bytes()),
        ('x', Bytes(bytes), _) => hex(bytes),
        ('X', ..) => render('x', precision, argument, meter)?.to_ascii_uppercase(),
        _ => return Err(Fault::error(format_args!("%{verb} cannot format a {}", argument.type_name()))),
    })
}

/// A value as it appears inside a list or map.
fn show(value: &Value, meter: &mut Meter) -> Result<String, Fault> {
    meter.charge(1 + value.weight())?;
    Ok(match value {
        Null => "null".to_owned(),
        Bool(value) => value.to_string(),
        Int(value) => value.to_string(),
        Uint(value) => value.to_string(),
        Double(value) => format!("{value:.6}"),
        Text(text) => quote(text),
        Bytes(bytes) => format!("b{}", quote(&String::from_utf8_lossy(bytes))),
        Value::Type(name) => (*name).to_owned(),
        List(items) => {
            format!("[{}]", items.iter().map(|item| show(item, meter)).collect::<Result<Vec<_>, _>>()?.join(", "))
        }
        Map(entries) => {
            let shown = entries.iter().map(|(key, value)| Ok(format!("{}:{}", show(key, meter)?, show(value, meter)?)));
            let mut shown = shown.collect::<Result<Vec<_>, Fault>>()?;
            shown.sort();
            format!("{{{}}}", shown.join(", "))
        }
        Value::Unknown(unknown) => return Err(unknown.fault()),
        other => return Err(Fault::error(format_args!("%s cannot format a {}", other.type_name()))),
    })
}

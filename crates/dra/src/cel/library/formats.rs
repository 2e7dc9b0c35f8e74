//! Named formats, as in `format.dns1123Label().validate(name)`.

use super::network::Url;
use super::{Context, Library};
use crate::cel::value::Value::{Format, List, Text};
use crate::cel::value::{Fault, Value};

pub(super) const LIBRARY: Library = Library {
    functions: &[
        "format.named",
        "format.dns1123Label",
        "format.dns1123Subdomain",
        "format.dns1035Label",
        "format.qualifiedName",
        "format.dns1123LabelPrefix",
        "format.dns1123SubdomainPrefix",
        "format.dns1035LabelPrefix",
        "format.labelValue",
        "format.uri",
        "format.uuid",
        "format.byte",
        "format.date",
        "format.datetime",
    ],
    methods: &["validate"],
    overloads,
};

fn overloads(name: &str, operands: &[Value], _: &mut Context) -> Result<Option<Value>, Fault> {
    Ok(match (name, operands) {
        ("format.named", [Text(name)]) => Some(Value::optional(named(name))),
        ("validate", [Format(format), Text(text)]) => {
            let complaints = || List([Value::text(format!("is no valid {format}"))].into());
            Some(Value::optional((!conforms(format, text)).then(complaints)))
        }
        (_, []) => name.strip_prefix("format.").and_then(named),
        _ => None,
    })
}

fn named(name: &str) -> Option<Value> {
    let mut formats = LIBRARY.functions.iter().filter_map(|function| function.strip_prefix("format."));
    formats.find(|format| *format == name && name != "named").map(Format)
}

fn conforms(format: &str, text: &str) -> bool {
    if let Some(whole) = format.strip_suffix("Prefix") {
        return conforms(whole, &text.strip_suffix('-').map_or_else(|| text.to_owned(), |stem| format!("{stem}a")));
    }
    let dns = |text: &str| word(text, "-") && !text.contains(|c: char| c.is_ascii_uppercase());
    match format {
        "dns1123Label" => text.len() <= 63 && dns(text),
        "dns1035Label" => conforms("dns1123Label", text) && text.starts_with(|c: char| c.is_ascii_lowercase()),
        "dns1123Subdomain" => text.len() <= 253 && text.split('.').all(dns),
        "labelValue" => text.is_empty() || text.len() <= 63 && word(text, "-_."),
        "qualifiedName" => {
            let (prefix, name) = text.split_once('/').map_or((None, text), |(prefix, name)| (Some(prefix), name));
            prefix.is_none_or(|prefix| conforms("dns1123Subdomain", prefix)) && name.len() <= 63 && word(name, "-_.")
        }
        "uri" => Url::parse(text).is_some(),
        "uuid" => {
            text.split('-').map(str::len).eq([8, 4, 4, 4, 12])
                && text.chars().all(|c| c == '-' || c.is_ascii_hexdigit())
        }
        "byte" => {
            let digits = text.trim_end_matches('=');
            let base64 = digits.chars().all(|c| c.is_ascii_alphanumeric() || "+/".contains(c));
            base64 && text.len().is_multiple_of(4) && text.len() - digits.len() <= 2
        }
        "date" => text.len() == 10 && text.parse::<jiff::civil::Date>().is_ok(),
        _ => text.parse::<jiff::Timestamp>().is_ok(),
    }
}

/// Letters and digits, with `inner` characters allowed between them.
fn word(text: &str, inner: &str) -> bool {
    let plain = |c: char| c.is_ascii_alphanumeric();
    text.starts_with(plain) && text.ends_with(plain) && text.chars().all(|c| plain(c) || inner.contains(c))
}

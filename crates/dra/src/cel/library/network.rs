//! IP addresses, CIDR ranges and URLs.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::rc::Rc;

use super::{Context, Library};
use crate::cel::value::Value::{Bool, Int, Ip, List, Map, Text};
use crate::cel::value::{Fault, Value};

pub(in crate::cel) use ipnet::IpNet as Cidr;

pub(super) const LIBRARY: Library = Library {
    functions: &["ip", "isIP", "ip.isCanonical", "cidr", "isCIDR", "url", "isURL", "string"],
    methods: &[
        "family",
        "isUnspecified",
        "isLoopback",
        "isLinkLocalMulticast",
        "isLinkLocalUnicast",
        "isGlobalUnicast",
        "containsIP",
        "containsCIDR",
        "ip",
        "masked",
        "prefixLength",
        "getScheme",
        "getHost",
        "getHostname",
        "getPort",
        "getEscapedPath",
        "getQuery",
    ],
    overloads,
};

/// An absolute URL or an absolute path, with its parts as they were written.
#[derive(Debug, Default, PartialEq, Eq)]
pub(in crate::cel) struct Url {
    scheme: String,
    host: String,
    path: String,
    query: String,
}

fn overloads(name: &str, operands: &[Value], context: &mut Context) -> Result<Option<Value>, Fault> {
    Ok(Some(match (name, operands) {
        ("ip", [Text(text)]) => Ip(ip(text)?),
        ("isIP", [Text(text)]) => Bool(ip(text).is_ok()),
        ("ip.isCanonical", [Text(text)]) => Bool(ip(text)?.to_string() == **text),
        ("cidr", [Text(text)]) => Value::Cidr(cidr(text)?),
        ("isCIDR", [Text(text)]) => Bool(cidr(text).is_ok()),
        ("url", [Text(text)]) => {
            Value::Url(Rc::new(Url::parse(text).ok_or_else(|| Fault::error("the string is no URL"))?))
        }
        ("isURL", [Text(text)]) => Bool(Url::parse(text).is_some()),
        ("string", [Ip(address)]) => Value::text(address.to_string()),
        ("string", [Value::Cidr(range)]) => Value::text(range.to_string()),
        ("containsIP", [Value::Cidr(range), Ip(address)]) => Bool(range.contains(address)),
        ("containsIP", [Value::Cidr(range), Text(text)]) => Bool(range.contains(&ip(text)?)),
        ("containsCIDR", [Value::Cidr(range), Value::Cidr(inner)]) => Bool(range.contains(inner)),
        ("containsCIDR", [Value::Cidr(range), Text(text)]) => Bool(range.contains(&cidr(text)?)),
        ("ip", [Value::Cidr(range)]) => Ip(range.addr()),
        ("masked", [Value::Cidr(range)]) => Value::Cidr(range.trunc()),
        ("prefixLength", [Value::Cidr(range)]) => Int(range.prefix_len().into()),
        (_, [Ip(address)]) => return Ok(property(name, *address)),
        (_, [Value::Url(url)]) => {
            context.meter.charge(url.query.len())?;
            return Ok(url.part(name));
        }
        _ => return Ok(None),
    }))
}

/// IPv4 addresses mapped into IPv6 are refused.
fn ip(text: &str) -> Result<IpAddr, Fault> {
    let address = text.parse::<IpAddr>().ok().filter(|address| address.to_canonical() == *address);
    address.ok_or_else(|| Fault::error("the string is no IP address"))
}

fn cidr(text: &str) -> Result<Cidr, Fault> {
    let (address, length) = text.split_once('/').ok_or_else(|| Fault::error("the string is no CIDR range"))?;
    Cidr::new(ip(address)?, length.parse().map_err(Fault::error)?).map_err(Fault::error)
}

fn property(name: &str, address: IpAddr) -> Option<Value> {
    let (link_unicast, link_multicast, broadcast) = match address {
        IpAddr::V4(v4) => (v4.is_link_local(), matches!(v4.octets(), [224, 0, 0, _]), v4.is_broadcast()),
        IpAddr::V6(v6) => (v6.is_unicast_link_local(), v6.segments()[0] & 0xff0f == 0xff02, false),
    };
    let special = address.is_unspecified() || address.is_loopback() || address.is_multicast();
    Some(match name {
        "family" => Int(if address.is_ipv4() { 4 } else { 6 }),
        "isUnspecified" => Bool(address.is_unspecified()),
        "isLoopback" => Bool(address.is_loopback()),
        "isLinkLocalUnicast" => Bool(link_unicast),
        "isLinkLocalMulticast" => Bool(link_multicast),
        "isGlobalUnicast" => Bool(!(special || link_unicast || broadcast)),
        _ => return None,
    })
}

impl Url {
    pub(super) fn parse(text: &str) -> Option<Self> {
        if text.contains(char::is_control) {
            return None;
        }
        let text = text.split_once('#').map_or(text, |(before, _)| before);
        let (rest, query) = text.split_once('?').unwrap_or((text, ""));
        if rest.starts_with('/') {
            return Some(Self { path: rest.to_owned(), query: query.to_owned(), ..Self::default() });
        }
        let (scheme, rest) = rest.split_once(':')?;
        let (authority, path) = match rest.strip_prefix("//") {
            Some(rest) => rest.split_at(rest.find('/').unwrap_or(rest.len())),
            None => ("", if rest.starts_with('/') { rest } else { "" }),
        };
        let host = authority.rsplit_once('@').map_or(authority, |(_, host)| host).to_owned();
        let url = Self { scheme: scheme.to_ascii_lowercase(), host, path: path.to_owned(), query: query.to_owned() };
        let valid = scheme.starts_with(|c: char| c.is_ascii_alphabetic())
            && scheme.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c))
            && !url.host.contains(' ')
            && url.host_and_port().1.chars().all(|c| c.is_ascii_digit());
        valid.then_some(url)
    }

    pub(in crate::cel) fn len(&self) -> usize {
        self.scheme.len() + self.host.len() + self.path.len() + self.query.len()
    }

    fn host_and_port(&self) -> (&str, &str) {
        let (host, port) =
            self.host.rsplit_once(':').filter(|(_, port)| !port.contains(']')).unwrap_or((&self.host, ""));
        (host.trim_matches(['[', ']']), port)
    }

    fn part(&self, name: &str) -> Option<Value> {
        const ESCAPED: &percent_encoding::AsciiSet = &percent_encoding::CONTROLS
            .add(b' ')
            .add(b'"')
            .add(b'<')
            .add(b'>')
            .add(b'^')
            .add(b'`')
            .add(b'{')
            .add(b'|')
            .add(b'}');
        Some(match name {
            "getScheme" => Value::text(&self.scheme),
            "getHost" => Value::text(&self.host),
            "getHostname" => Value::text(self.host_and_port().0),
            "getPort" => Value::text(self.host_and_port().1),
            "getEscapedPath" => Value::text(percent_encoding::utf8_percent_encode(&self.path, ESCAPED).to_string()),
            "getQuery" => self.parameters(),
            _ => return None,
        })
    }

    fn parameters(&self) -> Value {
        let decode =
            |text: &str| percent_encoding::percent_decode_str(&text.replace('+', " ")).decode_utf8_lossy().into_owned();
        let mut parameters = BTreeMap::<_, Vec<_>>::new();
        for pair in self.query.split('&').filter(|pair| !pair.is_empty()) {
            let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
            parameters.entry(decode(key)).or_default().push(Value::text(decode(value)));
        }
        Map(parameters.into_iter().map(|(key, values)| (Value::text(key), List(values.into()))).collect())
    }
}

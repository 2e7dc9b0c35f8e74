//! CEL's values, and what it means for two of them to be equal or in order.

use std::cmp::Ordering;
use std::rc::Rc;

use jiff::{SignedDuration, Timestamp};
use tenon_model::Quantity;
use tenon_model::device::{Unknown, UnknownKind};

use super::library::{Cidr, Url};
use super::meter::Meter;

pub(super) type Outcome = Result<Value, Fault>;

#[derive(Clone, Debug)]
pub(super) enum Value {
    Null,
    Bool(bool),
    Int(i64),
    Uint(u64),
    Double(f64),
    Text(Rc<str>),
    Bytes(Rc<[u8]>),
    List(Rc<[Value]>),
    /// Searched entry by entry, and charged for accordingly.
    Map(Rc<[(Value, Value)]>),
    Optional(Option<Rc<Value>>),
    Type(&'static str),
    Duration(SignedDuration),
    Timestamp(Timestamp),
    Quantity(Quantity),
    Semver(Rc<semver::Version>),
    Ip(std::net::IpAddr),
    Cidr(Cidr),
    Url(Rc<Url>),
    Format(&'static str),
    /// The variable `device` and the maps under it, which are read only as far as the expression reaches.
    Device,
    Domains(Table),
    Domain(Table, Rc<str>),
    Unknown(Rc<UnknownValue>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Table {
    Attributes,
    Capacity,
}

#[derive(Debug)]
pub(super) struct UnknownValue {
    pub(super) name: Rc<str>,
    pub(super) attribute: Unknown,
}

/// Why an expression has no value.
#[derive(Clone, Debug)]
pub(super) enum Fault {
    /// Operands of the wrong types, which no value of an unknown attribute would cure.
    Overload(String),
    Error(String),
    /// The result turns on this attribute.
    Unknown(Rc<str>),
    /// Unlike the others, `&&` and `||` never absorb this one.
    TooCostly,
}

impl Fault {
    pub(super) fn error(cause: impl std::fmt::Display) -> Self {
        // The cause may quote a string that the expression built.
        let mut cause = cause.to_string();
        cause.truncate(cause.floor_char_boundary(200));
        Self::Error(cause)
    }

    pub(super) fn overload(function: &str, operands: &[Value]) -> Self {
        let types: Vec<_> = operands.iter().map(Value::type_name).collect();
        Self::Overload(format!("no such overload: {}({})", function.trim_matches(['_', '@']), types.join(", ")))
    }

    pub(super) fn overflow() -> Self {
        Self::error("integer overflow")
    }
}

impl UnknownValue {
    /// Some value of the right type, to find type errors with. Its content must never reach a verdict.
    pub(super) fn stand_in(&self) -> Value {
        match self.attribute.kind {
            UnknownKind::Int => Value::Int(0),
            UnknownKind::Version => Value::Semver(Rc::new(semver::Version::new(0, 0, 0))),
            UnknownKind::String | UnknownKind::UniqueAfter(_) | UnknownKind::Unlisted => Value::text(""),
        }
    }

    pub(super) fn has_known_type(&self) -> bool {
        self.attribute.kind != UnknownKind::Unlisted
    }

    pub(super) fn unique_prefix(&self) -> Option<&str> {
        match &self.attribute.kind {
            UnknownKind::UniqueAfter(prefix) => Some(prefix),
            _ => None,
        }
    }

    pub(super) fn fault(&self) -> Fault {
        Fault::Unknown(self.name.clone())
    }
}

impl Value {
    pub(super) fn text(text: impl AsRef<str>) -> Self {
        Self::Text(text.as_ref().into())
    }

    pub(super) fn count(count: usize) -> Self {
        Self::Int(i64::try_from(count).unwrap_or(i64::MAX))
    }

    pub(super) fn optional(value: Option<Self>) -> Self {
        Self::Optional(value.map(Rc::new))
    }

    pub(super) fn type_name(&self) -> &'static str {
        match self {
            Self::Null => "null_type",
            Self::Bool(_) => "bool",
            Self::Int(_) => "int",
            Self::Uint(_) => "uint",
            Self::Double(_) => "double",
            Self::Text(_) => "string",
            Self::Bytes(_) => "bytes",
            Self::List(_) => "list",
            Self::Map(_) | Self::Domains(_) | Self::Domain(..) => "map",
            Self::Optional(_) => "optional_type",
            Self::Type(_) => "type",
            Self::Duration(_) => "duration",
            Self::Timestamp(_) => "timestamp",
            Self::Quantity(_) => "quantity",
            Self::Semver(_) => "semver",
            Self::Ip(_) => "ip",
            Self::Cidr(_) => "cidr",
            Self::Url(_) => "url",
            Self::Format(_) => "format",
            Self::Device => "device",
            Self::Unknown(unknown) => unknown.stand_in().type_name(),
        }
    }

    /// What it costs to read the value once, not counting what its elements hold.
    pub(super) fn weight(&self) -> usize {
        match self {
            Self::Text(text) => text.len() / 10,
            Self::Bytes(bytes) => bytes.len() / 10,
            Self::List(items) => items.len(),
            Self::Map(entries) => entries.len(),
            Self::Semver(version) => (version.pre.len() + version.build.len()) / 10,
            Self::Url(url) => url.len() / 10,
            _ => 0,
        }
    }

    pub(super) fn equals(&self, other: &Self, meter: &mut Meter) -> Result<bool, Fault> {
        meter.charge(1 + self.weight().min(other.weight()))?;
        Ok(match (self, other) {
            (Self::Unknown(left), Self::Unknown(right)) if left.attribute == right.attribute => true,
            (Self::Unknown(unknown), known) => return unknown_equals(unknown, &unknown.stand_in(), known, meter),
            (known, Self::Unknown(unknown)) => return unknown_equals(unknown, known, &unknown.stand_in(), meter),
            (Self::Null, Self::Null) | (Self::Device, Self::Device) => true,
            (Self::Type(left), Self::Type(right)) | (Self::Format(left), Self::Format(right)) => left == right,
            (Self::Quantity(left), Self::Quantity(right)) => left == right,
            (Self::Semver(left), Self::Semver(right)) => left.cmp_precedence(right).is_eq(),
            (Self::Ip(left), Self::Ip(right)) => left == right,
            (Self::Cidr(left), Self::Cidr(right)) => left == right,
            (Self::Url(left), Self::Url(right)) => left == right,
            (Self::Quantity(_) | Self::Semver(_), _) => {
                return Err(Fault::overload("==", &[self.clone(), other.clone()]));
            }
            (Self::Optional(Some(left)), Self::Optional(Some(right))) => left.equals(right, meter)?,
            (Self::Optional(None), Self::Optional(None)) => true,
            (Self::List(left), Self::List(right)) if left.len() == right.len() => {
                for (left, right) in left.iter().zip(right.iter()) {
                    if !left.is(right, meter)? {
                        return Ok(false);
                    }
                }
                true
            }
            (Self::Map(left), Self::Map(right)) if left.len() == right.len() => {
                for (key, value) in left.iter() {
                    let Some(other) = find(right, key, meter)? else { return Ok(false) };
                    if !value.is(other, meter)? {
                        return Ok(false);
                    }
                }
                true
            }
            _ => self.order(other) == Some(Ordering::Equal),
        })
    }

    /// Equality as collections use it: values of different types are just not equal.
    pub(super) fn is(&self, other: &Self, meter: &mut Meter) -> Result<bool, Fault> {
        match self.equals(other, meter) {
            Err(Fault::Overload(_)) => Ok(false),
            outcome => outcome,
        }
    }

    /// Unset where `<` is not defined, as for quantities and versions.
    pub(super) fn order(&self, other: &Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Bool(left), Self::Bool(right)) => Some(left.cmp(right)),
            (Self::Text(left), Self::Text(right)) => Some(left.cmp(right)),
            (Self::Bytes(left), Self::Bytes(right)) => Some(left.cmp(right)),
            (Self::Duration(left), Self::Duration(right)) => Some(left.cmp(right)),
            (Self::Timestamp(left), Self::Timestamp(right)) => Some(left.cmp(right)),
            (Self::Double(_), _) | (_, Self::Double(_)) => self.as_double()?.partial_cmp(&other.as_double()?),
            _ => Some(self.as_integer()?.cmp(&other.as_integer()?)),
        }
    }

    pub(super) fn as_integer(&self) -> Option<i128> {
        match *self {
            Self::Int(value) => Some(value.into()),
            Self::Uint(value) => Some(value.into()),
            _ => None,
        }
    }

    pub(super) fn as_double(&self) -> Option<f64> {
        match *self {
            Self::Double(value) => Some(value),
            _ => self.as_integer().map(|value| value as f64),
        }
    }
}

fn unknown_equals(unknown: &UnknownValue, left: &Value, right: &Value, meter: &mut Meter) -> Result<bool, Fault> {
    if unknown.has_known_type() && left.type_name() != right.type_name() && left.order(right).is_none() {
        return left.equals(right, meter);
    }
    if unknown.unique_prefix().is_some() { Ok(false) } else { Err(unknown.fault()) }
}

pub(super) fn find<'m>(map: &'m [(Value, Value)], key: &Value, meter: &mut Meter) -> Result<Option<&'m Value>, Fault> {
    for (own, value) in map {
        if own.is(key, meter)? {
            return Ok(Some(value));
        }
    }
    Ok(None)
}

pub(super) fn position(list: &[Value], item: &Value, meter: &mut Meter) -> Result<Option<usize>, Fault> {
    for (index, own) in list.iter().enumerate() {
        if item.is(own, meter)? {
            return Ok(Some(index));
        }
    }
    Ok(None)
}

//! The device under judgement, as the variable `device` shows it, and a record of what was read of it.

use std::collections::BTreeMap;
use std::rc::Rc;

use tenon_model::Quantity;
use tenon_model::device::{Attribute, Device};

use super::value::{Table, UnknownValue, Value};

pub(super) struct Subject<'a> {
    driver: &'a str,
    device: &'a Device,
    /// Unset once the expression has walked a whole map, or read more than is worth comparing.
    reads: Option<Vec<Read>>,
}

pub(super) struct Reads {
    driver: String,
    shared: bool,
    values: Vec<Read>,
}

enum Read {
    Attribute(Rc<str>, Rc<str>, Option<Attribute>),
    Capacity(Rc<str>, Rc<str>, Option<Quantity>),
}

const MAX_READS: usize = 64;

impl Reads {
    pub(super) fn hold_for(&self, driver: &str, device: &Device) -> bool {
        let holds = |read: &Read| match read {
            Read::Attribute(domain, id, value) => device.attribute(driver, domain, id) == value.as_ref(),
            Read::Capacity(domain, id, value) => device.capacity_of(driver, domain, id).map(|c| c.value) == *value,
        };
        self.driver == driver && self.shared == device.allow_multiple_allocations && self.values.iter().all(holds)
    }
}

impl<'a> Subject<'a> {
    pub(super) fn new(driver: &'a str, device: &'a Device) -> Self {
        Self { driver, device, reads: Some(Vec::new()) }
    }

    pub(super) fn into_reads(self) -> Option<Reads> {
        let (driver, shared) = (self.driver.to_owned(), self.device.allow_multiple_allocations);
        Some(Reads { driver, shared, values: self.reads? })
    }

    pub(super) fn field(&self, name: &str) -> Option<Value> {
        match name {
            "driver" => Some(Value::text(self.driver)),
            "attributes" => Some(Value::Domains(Table::Attributes)),
            "capacity" => Some(Value::Domains(Table::Capacity)),
            "allowMultipleAllocations" => Some(Value::Bool(self.device.allow_multiple_allocations)),
            _ => None,
        }
    }

    pub(super) fn read(&mut self, table: Table, domain: &Rc<str>, id: &Rc<str>) -> Option<Value> {
        let (value, read) = match table {
            Table::Attributes => {
                let found = self.device.attribute(self.driver, domain, id);
                (found.map(|found| attribute(id, found)), Read::Attribute(domain.clone(), id.clone(), found.cloned()))
            }
            Table::Capacity => {
                let found = self.device.capacity_of(self.driver, domain, id).map(|capacity| capacity.value);
                (found.map(Value::Quantity), Read::Capacity(domain.clone(), id.clone(), found))
            }
        };
        self.reads.take_if(|reads| reads.len() == MAX_READS);
        if let Some(reads) = &mut self.reads {
            reads.push(read);
        }
        value
    }

    /// Turns the maps under `device` into plain ones, which hold only the domains that the device really has.
    pub(super) fn plain(&mut self, value: Value) -> Value {
        let map = |entries: Vec<_>| Value::Map(entries.into());
        match value {
            Value::Domains(table) => {
                map(self.domains(table).into_iter().map(|(name, entries)| (Value::text(name), map(entries))).collect())
            }
            Value::Domain(table, domain) => map(self.domains(table).remove(&*domain).unwrap_or_default()),
            other => other,
        }
    }

    fn domains(&mut self, table: Table) -> BTreeMap<&'a str, Vec<(Value, Value)>> {
        self.reads = None;
        let (driver, device) = (self.driver, self.device);
        let split = |name: &'a String| name.split_once('/').unwrap_or((driver, name));
        let mut domains = BTreeMap::<_, Vec<_>>::new();
        let mut add = |(domain, id), value| domains.entry(domain).or_default().push((Value::text(id), value));
        match table {
            Table::Attributes => device.attributes.iter().for_each(|(name, v)| add(split(name), attribute(name, v))),
            Table::Capacity => device.capacity.iter().for_each(|(name, v)| add(split(name), Value::Quantity(v.value))),
        }
        domains
    }
}

fn attribute(name: &str, value: &Attribute) -> Value {
    match value {
        Attribute::Bool(value) => Value::Bool(*value),
        Attribute::Int(value) => Value::Int(*value),
        Attribute::String(text) => Value::text(text),
        Attribute::Version(text) => text.parse().map_or_else(|_| Value::text(text), |v| Value::Semver(Rc::new(v))),
        Attribute::List(items) => Value::List(items.iter().map(|item| attribute(name, item)).collect()),
        Attribute::Unknown(unknown) => {
            Value::Unknown(Rc::new(UnknownValue { name: name.into(), attribute: unknown.clone() }))
        }
    }
}

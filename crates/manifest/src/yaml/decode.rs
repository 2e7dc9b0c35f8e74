//! From a tree to a typed object, as strictly as the API server does it.
//!
//! Decoding sees every field's type, so this is the one place that checks quantities and finds unknown fields, for
//! every kind at once.

use std::cell::RefCell;

use serde::de::value::StrDeserializer;
use serde::de::{DeserializeOwned, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use tenon_model::Quantity;

use super::{Entry, Node, Path, Scalar, TEXT, Value};
use crate::error::{Fault, nearest};

/// A field that its object's type does not have.
#[derive(Debug)]
pub(crate) struct UnknownField {
    pub line: u32,
    pub path: String,
    pub nearest: Option<String>,
}

impl UnknownField {
    pub(crate) fn new<'k>(
        node: &Node<'_>,
        parent: &Path<'_>,
        name: &str,
        known: impl Iterator<Item = &'k str>,
    ) -> Self {
        let path = Path::Field(parent, name).to_string();
        Self { line: node.line, path, nearest: nearest(name, known).map(str::to_owned) }
    }
}

impl std::fmt::Display for UnknownField {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} is not a field and is ignored", self.path)?;
        self.nearest.as_ref().map_or(Ok(()), |name| write!(f, "; did you mean {name}?"))
    }
}

pub(crate) fn decode<T: DeserializeOwned>(node: &Node<'_>, unknown: &mut Vec<UnknownField>) -> Result<T, Fault> {
    let found = RefCell::new(Vec::new());
    let decoded = Decoder { node, path: Path::Root, unknown: &found }.run(std::marker::PhantomData);
    unknown.append(&mut found.into_inner());
    decoded
}

#[derive(Clone, Copy)]
struct Decoder<'d> {
    node: &'d Node<'d>,
    path: Path<'d>,
    unknown: &'d RefCell<Vec<UnknownField>>,
}

impl Decoder<'_> {
    fn run<'de, S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, Fault> {
        seed.deserialize(self).map_err(|fault| fault.or_in_field(self.node.line, self.path))
    }

    fn refuse<T>(self, wanted: &str) -> Result<T, Fault> {
        Err(Fault::in_field(self.node.line, self.path, self.node.is_not(wanted)))
    }

    fn mapping<'de, V: Visitor<'de>>(self, fields: Option<Fields>, visitor: V) -> Result<V::Value, Fault> {
        if !matches!(self.node.value, Value::Map(_)) && !self.node.is_null() {
            return self.refuse("a mapping");
        }
        visitor.visit_map(Entries { parent: self, fields, rest: self.node.entries().iter(), current: None })
    }

    fn quantity<'de, V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        let Some(text) = self.node.quantity_text() else { return self.refuse("a quantity") };
        text.parse::<Quantity>().map_err(|cause| Fault::in_field(self.node.line, self.path, cause))?;
        visitor.visit_string(text)
    }
}

macro_rules! forward {
    ($($method:ident)* => $target:ident) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
            self.$target(visitor)
        }
    )*};
}

impl<'de> Deserializer<'de> for Decoder<'_> {
    type Error = Fault;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        match self.node.scalar() {
            Some(Scalar::Null) => visitor.visit_unit(),
            Some(Scalar::Bool(value)) => visitor.visit_bool(value),
            Some(Scalar::Int(value)) => visitor.visit_i64(value),
            Some(Scalar::Float(value)) => visitor.visit_f64(value),
            Some(Scalar::Text(text)) => visitor.visit_str(text),
            None if matches!(self.node.value, Value::List(_)) => self.deserialize_seq(visitor),
            None => self.mapping(None, visitor),
        }
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        self.node.as_bool().map_or_else(|| self.refuse("true or false"), |value| visitor.visit_bool(value))
    }

    fn deserialize_i64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        let number = self.node.scalar().and_then(Scalar::as_int);
        number.map_or_else(|| self.refuse("a whole number"), |value| visitor.visit_i64(value))
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        match self.node.scalar() {
            Some(Scalar::Text(text)) => visitor.visit_str(text),
            Some(Scalar::Null) => visitor.visit_str(""),
            _ => self.refuse(TEXT),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        if self.node.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, name: &'static str, visitor: V) -> Result<V::Value, Fault> {
        if name == "Quantity" { self.quantity(visitor) } else { visitor.visit_newtype_struct(self) }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        if !matches!(self.node.value, Value::List(_)) && !self.node.is_null() {
            return self.refuse("a list");
        }
        visitor.visit_seq(Items { parent: self, rest: self.node.items().iter().enumerate() })
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        self.mapping(None, visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(self, _: &str, fields: Fields, visitor: V) -> Result<V::Value, Fault> {
        self.mapping(Some(fields), visitor)
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        visitor.visit_unit()
    }

    forward!(deserialize_i8 deserialize_i16 deserialize_i32 => deserialize_i64);
    forward!(deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 => deserialize_i64);
    forward!(deserialize_string deserialize_char deserialize_identifier => deserialize_str);
    serde::forward_to_deserialize_any!(f32 f64 bytes byte_buf unit unit_struct tuple tuple_struct enum);
}

type Fields = &'static [&'static str];

struct Entries<'d> {
    parent: Decoder<'d>,
    /// The names that a struct has; a map takes any.
    fields: Option<Fields>,
    rest: std::slice::Iter<'d, Entry<'d>>,
    current: Option<&'d Entry<'d>>,
}

impl<'de> MapAccess<'de> for Entries<'_> {
    type Error = Fault;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, Fault> {
        for entry @ (key, node) in self.rest.by_ref() {
            match self.fields {
                Some(fields) if !fields.contains(&key.as_ref()) => {
                    let field = UnknownField::new(node, &self.parent.path, key, fields.iter().copied());
                    self.parent.unknown.borrow_mut().push(field);
                }
                Some(_) if node.is_null() => {}
                _ => {
                    self.current = Some(entry);
                    return seed.deserialize(StrDeserializer::new(key)).map(Some);
                }
            }
        }
        Ok(None)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Fault> {
        let (key, node) = self.current.take().ok_or_else(|| Fault::at(self.parent.node.line, "a value has no key"))?;
        Decoder { node, path: Path::Field(&self.parent.path, key), unknown: self.parent.unknown }.run(seed)
    }
}

struct Items<'d> {
    parent: Decoder<'d>,
    rest: std::iter::Enumerate<std::slice::Iter<'d, Node<'d>>>,
}

impl<'de> SeqAccess<'de> for Items<'_> {
    type Error = Fault;

    fn next_element_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<Option<T::Value>, Fault> {
        let Some((index, node)) = self.rest.next() else { return Ok(None) };
        Decoder { node, path: Path::Item(&self.parent.path, index), unknown: self.parent.unknown }.run(seed).map(Some)
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.rest.len())
    }
}

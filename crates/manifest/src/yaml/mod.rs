//! YAML and JSON as trees that remember their lines.
//!
//! [`parse`] builds a [`Node`] for each object, [`Scalar`] says what an unquoted word means to `kubectl`, and [`decode`]
//! turns a tree into a typed object.

mod decode;
mod parse;
mod scalar;

use std::borrow::Cow;
use std::fmt;
use std::rc::Rc;

pub(crate) use decode::{UnknownField, decode};
pub(crate) use parse::objects;
pub(crate) use scalar::Scalar;

use crate::error::quoted;

/// Cheap to clone, so an alias costs nothing until it is walked.
#[derive(Debug, Clone)]
pub(crate) struct Node<'a> {
    /// For the value of a field, the line of the field's name.
    pub line: u32,
    pub value: Value<'a>,
}

#[derive(Debug, Clone)]
pub(crate) enum Value<'a> {
    /// Unquoted: text, a number, a boolean or null.
    Plain(Cow<'a, str>),
    Text(Cow<'a, str>),
    List(Rc<Vec<Node<'a>>>),
    Map(Rc<Vec<Entry<'a>>>),
}

pub(crate) type Entry<'a> = (Cow<'a, str>, Node<'a>);

impl<'a> Node<'a> {
    pub(crate) fn map(line: u32, entries: Vec<Entry<'a>>) -> Self {
        Self { line, value: Value::Map(Rc::new(entries)) }
    }

    pub(crate) fn scalar(&self) -> Option<Scalar<'_>> {
        match &self.value {
            Value::Plain(text) => Some(Scalar::of_plain(text)),
            Value::Text(text) => Some(Scalar::Text(text)),
            Value::List(_) | Value::Map(_) => None,
        }
    }

    pub(crate) fn is_null(&self) -> bool {
        matches!(&self.value, Value::Plain(text) if scalar::is_null(text))
    }

    /// Null, the empty string or the empty list: what the API server takes for an absent field.
    pub(crate) fn is_empty(&self) -> bool {
        self.is_null() || self.spelling() == Some("") || matches!(&self.value, Value::List(items) if items.is_empty())
    }

    /// A scalar as it was spelled.
    pub(crate) fn spelling(&self) -> Option<&str> {
        match &self.value {
            Value::Plain(text) | Value::Text(text) => Some(text),
            Value::List(_) | Value::Map(_) => None,
        }
    }

    pub(crate) fn entries(&self) -> &[Entry<'a>] {
        if let Value::Map(entries) = &self.value { entries } else { &[] }
    }

    pub(crate) fn items(&self) -> &[Self] {
        if let Value::List(items) = &self.value { items } else { &[] }
    }

    /// A field that is present and not null.
    pub(crate) fn get(&self, key: &str) -> Option<&Self> {
        self.entries().iter().find(|(name, value)| name == key && !value.is_null()).map(|(_, value)| value)
    }

    pub(crate) fn text_of(&self, key: &str) -> Option<&str> {
        self.get(key)?.spelling().filter(|text| !text.is_empty())
    }

    pub(crate) fn entries_mut(&mut self) -> Option<&mut Vec<Entry<'a>>> {
        if let Value::Map(entries) = &mut self.value { Some(Rc::make_mut(entries)) } else { None }
    }

    pub(crate) fn items_mut(&mut self) -> &mut [Self] {
        if let Value::List(items) = &mut self.value { Rc::make_mut(items).as_mut_slice() } else { &mut [] }
    }

    pub(crate) fn get_mut(&mut self, key: &str) -> Option<&mut Self> {
        self.entries_mut()?.iter_mut().find(|(name, _)| name == key).map(|(_, value)| value)
    }

    pub(crate) fn remove(&mut self, key: &str) -> Option<Self> {
        let entries = self.entries_mut()?;
        let position = entries.iter().position(|(name, _)| name == key)?;
        Some(entries.remove(position).1)
    }

    /// Sets a field to text, in place of any value it has.
    pub(crate) fn set(&mut self, key: &'static str, text: impl Into<Cow<'a, str>>) {
        let line = self.remove(key).map_or(self.line, |old| old.line);
        if let Some(entries) = self.entries_mut() {
            entries.push((key.into(), Self { line, value: Value::Text(text.into()) }));
        }
    }

    /// The line of a field such as `spec.containers[0].resources.limits[nvidia.com/gpu]`, or else of the nearest
    /// field around it that is present.
    pub(crate) fn line_of(&self, field: &str) -> u32 {
        let rest = field.trim_start_matches(['.', '[', ']']);
        let ends_a_name = |after: &&str| after.is_empty() || after.starts_with(['.', '[', ']']);
        let step = match &self.value {
            // Keys may hold dots themselves, so the longest that fits is the one meant.
            Value::Map(entries) => entries
                .iter()
                .filter(|(key, _)| !key.is_empty())
                .filter_map(|(key, child)| Some((child, rest.strip_prefix(key.as_ref()).filter(ends_a_name)?)))
                .min_by_key(|(_, after)| after.len()),
            Value::List(items) => {
                rest.split_once(']').and_then(|(index, after)| Some((items.get(index.parse::<usize>().ok()?)?, after)))
            }
            Value::Plain(_) | Value::Text(_) => None,
        };
        step.map_or(self.line, |(child, after)| child.line_of(after))
    }

    /// Says that this value stands where another type must.
    pub(crate) fn is_not(&self, wanted: &str) -> String {
        let spelling = self.spelling().unwrap_or_default();
        match (&self.value, self.scalar()) {
            (Value::List(_), _) => format!("must be {wanted}, not a list"),
            (_, None) => format!("must be {wanted}, not a mapping"),
            (_, Some(Scalar::Null)) => format!("must be {wanted}, not empty"),
            (_, Some(Scalar::Text(text))) => format!("must be {wanted}, not the text {}", quoted(text)),
            (_, Some(_)) if wanted == TEXT => format!("must be {wanted}; put {spelling} in quotes"),
            (_, Some(_)) => format!("must be {wanted}, not {spelling}"),
        }
    }
}

pub(crate) const TEXT: &str = "a string";

/// The way from an object's root to a value, kept on the stack and spelled out only for a message.
#[derive(Clone, Copy)]
pub(crate) enum Path<'p> {
    Root,
    Field(&'p Path<'p>, &'p str),
    Item(&'p Path<'p>, usize),
}

impl fmt::Display for Path<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Root => Ok(()),
            Self::Field(Self::Root, name) => write!(f, "{}", name.escape_debug()),
            Self::Field(parent, name) if name.contains(['.', '/']) => write!(f, "{parent}[{}]", name.escape_debug()),
            Self::Field(parent, name) => write!(f, "{parent}.{}", name.escape_debug()),
            Self::Item(parent, index) => write!(f, "{parent}[{index}]"),
        }
    }
}

//! From text to one tree for each object: documents, lists, anchors, merge keys and the limits on them.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::rc::Rc;

use serde::de::IgnoredAny;
use serde_saphyr::granit_parser::{self as events, Event, Parser, ScalarStyle, ScanError};

use super::{Entry, Node, Value};
use crate::error::{Fault, quoted};
use crate::limits;
use crate::source::line_after;

/// Hands each object in `text` to `take`, until the text is at fault or `take` fails.
///
/// The items of a `List` are handed over as they end, so that a cluster dump is never in memory as one tree.
pub(crate) fn objects<E>(
    text: &str,
    located: impl Fn(Fault) -> E,
    mut take: impl FnMut(Node<'_>) -> Result<(), E>,
) -> Result<(), E> {
    let text = without_byte_order_marks(text);
    let (mut lines_before, mut counted) = (0, 0);
    for part in json_stream(&text).unwrap_or_else(|| std::iter::once(0..text.len()).collect()) {
        lines_before += line_after(&text.as_bytes()[counted..part.start]) - 1;
        counted = part.start;
        let line_of = |line: usize| lines_before.saturating_add(u32::try_from(line).unwrap_or(u32::MAX));
        let mut builder = Builder::default();
        for event in Parser::new_from_str_with_options(&text[part], events::options! { emit_comments: false }) {
            let (event, span) =
                event.map_err(|error| located(broken(&text, line_of(error.marker().line()), &error)))?;
            if let Some(node) = builder.feed(event, line_of(span.start.line())).map_err(&located)? {
                unlist(node, &located, &mut take)?;
            }
        }
    }
    Ok(())
}

/// Files that were joined by `cat` carry a mark each.
fn without_byte_order_marks(text: &str) -> Cow<'_, str> {
    let text = text.trim_start_matches('\u{feff}');
    if text.contains("\n\u{feff}") { text.replace("\n\u{feff}", "\n").into() } else { text.into() }
}

/// Where each value lies, if `text` is JSON values one after another, as `jq` writes them.
fn json_stream(text: &str) -> Option<Vec<Range<usize>>> {
    if !text.trim_start().starts_with(['{', '[']) {
        return None;
    }
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    let (mut parts, mut start) = (Vec::new(), 0);
    while let Some(value) = values.next() {
        value.ok()?;
        let end = values.byte_offset();
        parts.push(end - text[start..end].trim_start().len()..end);
        start = end;
    }
    Some(parts)
}

fn broken(text: &str, line: u32, error: &ScanError) -> Fault {
    let cause = error.info();
    let mut onwards = text.lines().skip((line as usize).saturating_sub(1));
    // The parser blames a tab on the value before it.
    let is_tabbed = |source: &str| source.trim_start_matches(' ').starts_with('\t');
    if let Some(later) = onwards.clone().take(3).position(is_tabbed).filter(|_| cause.contains("tab")) {
        return Fault::at(line.saturating_add(later as u32), "not valid YAML: indent with spaces, not tabs");
    }
    let hint = if onwards.next().is_some_and(|source| source.contains("{{")) { TEMPLATE_HINT } else { "" };
    Fault::at(line, format_args!("not valid YAML: {cause}{hint}"))
}

const TEMPLATE_HINT: &str = "; if this is a Helm template, pass it through `helm template` first";

/// Takes apart what is left of lists once their items were streamed: nested lists, and bare arrays of objects.
fn unlist<E>(
    mut node: Node<'_>,
    located: &impl Fn(Fault) -> E,
    take: &mut impl FnMut(Node<'_>) -> Result<(), E>,
) -> Result<(), E> {
    let is_list = node.text_of("kind").is_some_and(|kind| kind == "List" || kind.ends_with("List") && has_items(&node));
    match &node.value {
        _ if node.is_null() => Ok(()),
        Value::List(items) => items.iter().try_for_each(|item| unlist(item.clone(), located, take)),
        Value::Map(_) if is_list => match node.remove("items").filter(|items| !items.is_null()) {
            None => Ok(()),
            Some(Node { value: Value::List(items), .. }) => items.iter().try_for_each(|item| {
                let mut item = item.clone();
                inherit_type(&mut item, node.entries());
                unlist(item, located, take)
            }),
            Some(other) => Err(located(Fault::in_field(other.line, "items", other.is_not("a list")))),
        },
        Value::Map(entries) if entries.is_empty() => Ok(()),
        _ => take(node),
    }
}

fn has_items(node: &Node<'_>) -> bool {
    node.entries().iter().any(|(key, _)| key == "items")
}

/// The items of a `PodList` leave out their kind.
fn inherit_type<'a>(item: &mut Node<'a>, list: &[Entry<'a>]) {
    let field = |name: &str| list.iter().find(|(key, _)| key == name).and_then(|(_, value)| value.spelling());
    let kind = field("kind").and_then(|kind| kind.strip_suffix("List")).filter(|kind| !kind.is_empty());
    if let (None, Some(kind), Some(version)) = (item.get("kind"), kind, field("apiVersion")) {
        item.set("kind", kind.to_owned());
        item.set("apiVersion", version.to_owned());
    }
}

/// A finished value, with its size and height as they would be with aliases expanded.
#[derive(Clone)]
struct Built<'a> {
    node: Node<'a>,
    bytes: u64,
    height: u32,
}

/// A list or mapping whose end has not come yet.
struct Open<'a> {
    line: u32,
    anchor: usize,
    bytes: u64,
    height: u32,
    children: Children<'a>,
}

enum Children<'a> {
    List(Vec<Node<'a>>),
    Map { entries: Vec<Entry<'a>>, key: Option<Node<'a>>, merged: Vec<Entry<'a>> },
}

#[derive(Default)]
struct Builder<'a> {
    open: Vec<Open<'a>>,
    anchors: HashMap<usize, Built<'a>>,
    alias_bytes: u64,
}

impl<'a> Builder<'a> {
    /// Returns the document or list item that this event ends, if it ends one.
    fn feed(&mut self, event: Event<'a>, line: u32) -> Result<Option<Node<'a>>, Fault> {
        let (built, anchor) = match event {
            Event::Scalar { value, style, anchor_id, tag, .. } => {
                let is_text = !matches!(style, ScalarStyle::Plain { .. })
                    || tag.is_some_and(|tag| tag.is_yaml_core_schema_tag("str"));
                if !is_text
                    && (value.starts_with('\u{a0}') || value.contains(":\u{a0}") || value.starts_with("-\u{a0}"))
                {
                    return Err(Fault::at(
                        line,
                        "there are no-break spaces here, as from a web page; use ordinary ones",
                    ));
                }
                let bytes = value.len() as u64 + 2;
                let value = if is_text { Value::Text(value) } else { Value::Plain(value) };
                (Built { node: Node { line, value }, bytes, height: 0 }, anchor_id)
            }
            Event::Alias { anchor_id, .. } => (self.expand(anchor_id, line)?, 0),
            Event::SequenceStart { anchor_id, .. } => return self.begin(line, anchor_id, Children::List(Vec::new())),
            Event::MappingStart { anchor_id, .. } => {
                let children = Children::Map { entries: Vec::new(), key: None, merged: Vec::new() };
                return self.begin(line, anchor_id, children);
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => match self.open.pop() {
                Some(Open { line, anchor, bytes, height, children }) => {
                    (Built { node: Node { line, value: children.close()? }, bytes, height }, anchor)
                }
                None => return Ok(None),
            },
            Event::DocumentStart { .. } => {
                self.anchors.clear();
                return Ok(None);
            }
            _ => return Ok(None),
        };
        if anchor != 0 {
            self.anchors.insert(anchor, built.clone());
        }
        self.attach(built)
    }

    fn begin(&mut self, line: u32, anchor: usize, children: Children<'a>) -> Result<Option<Node<'a>>, Fault> {
        self.check_depth(1, line)?;
        self.open.push(Open { line, anchor, bytes: 2, height: 1, children });
        Ok(None)
    }

    fn check_depth(&self, height: u32, line: u32) -> Result<(), Fault> {
        if self.open.len() + height as usize > limits::DEPTH as usize {
            return Err(Fault::at(line, format_args!("nesting is over the limit of {} levels", limits::DEPTH)));
        }
        Ok(())
    }

    fn expand(&mut self, anchor: usize, line: u32) -> Result<Built<'a>, Fault> {
        let target = self.anchors.get(&anchor);
        let mut built = target.ok_or_else(|| Fault::at(line, "an alias refers to a value that contains it"))?.clone();
        built.node.line = line;
        self.check_depth(built.height, line)?;
        self.alias_bytes += built.bytes;
        if self.alias_bytes > limits::ALIAS_BYTES {
            let limit = limits::ALIAS_BYTES >> 30;
            return Err(Fault::at(line, format_args!("the file's aliases expand to over the limit of {limit} GiB")));
        }
        Ok(built)
    }

    fn attach(&mut self, mut built: Built<'a>) -> Result<Option<Node<'a>>, Fault> {
        if self.is_list_item(&mut built.node) {
            return Ok(Some(built.node));
        }
        let Some(parent) = self.open.last_mut() else { return Ok(Some(built.node)) };
        parent.bytes += built.bytes;
        parent.height = parent.height.max(built.height + 1);
        if parent.bytes > limits::OBJECT_BYTES {
            let limit = limits::OBJECT_BYTES >> 20;
            let cause = format!("the object is over the limit of {limit} MiB, with its aliases expanded");
            return Err(Fault::at(built.node.line, cause));
        }
        parent.children.push(built.node).map(|()| None)
    }

    /// Whether `node` is a whole object directly under a document's `items`. `kubectl` writes `kind: List` after them.
    fn is_list_item(&self, node: &mut Node<'a>) -> bool {
        match self.open.as_slice() {
            [Open { children: Children::List(_), .. }] => true,
            [Open { children: Children::Map { entries, key: Some(key), .. }, .. }, items]
                if key.spelling() == Some("items") && matches!(items.children, Children::List(_)) =>
            {
                inherit_type(node, entries);
                node.get("kind").is_some()
            }
            _ => false,
        }
    }
}

impl<'a> Children<'a> {
    fn push(&mut self, mut node: Node<'a>) -> Result<(), Fault> {
        match self {
            Self::List(items) => items.push(node),
            Self::Map { entries, key, merged } => match key.take() {
                None => *key = Some(node),
                Some(Node { value: Value::Plain(name), line }) if name == "<<" => merge(merged, &node, line)?,
                Some(Node { value: Value::Plain(name) | Value::Text(name), line }) => {
                    node.line = line;
                    entries.push((name, node));
                }
                Some(key) => return Err(Fault::at(key.line, format_args!("a key must be a string{TEMPLATE_HINT}"))),
            },
        }
        Ok(())
    }

    fn close(self) -> Result<Value<'a>, Fault> {
        match self {
            Self::List(items) => Ok(Value::List(Rc::new(items))),
            Self::Map { mut entries, merged, .. } => {
                refuse_repeated_keys(&entries)?;
                if !merged.is_empty() {
                    let mut taken: HashSet<_> = entries.iter().map(|(key, _)| key.clone()).collect();
                    entries.extend(merged.into_iter().filter(|(key, _)| taken.insert(key.clone())));
                }
                Ok(Value::Map(Rc::new(entries)))
            }
        }
    }
}

fn merge<'a>(merged: &mut Vec<Entry<'a>>, source: &Node<'a>, line: u32) -> Result<(), Fault> {
    match &source.value {
        Value::Map(entries) => merged.extend(entries.iter().cloned()),
        Value::List(sources) => sources.iter().try_for_each(|source| merge(merged, source, line))?,
        Value::Plain(_) | Value::Text(_) => return Err(Fault::in_field(line, "<<", source.is_not("a mapping"))),
    }
    Ok(())
}

/// A repeat of the same scalar is let through: Helm charts do that with labels, and nothing is lost by it.
fn refuse_repeated_keys(entries: &[Entry<'_>]) -> Result<(), Fault> {
    if entries.is_sorted_by(|a, b| a.0 < b.0) {
        return Ok(());
    }
    let mut sorted: Vec<_> = entries.iter().collect();
    sorted.sort_by_key(|(key, _)| key);
    let differ = |a: &Node<'_>, b: &Node<'_>| a.spelling().is_none() || a.spelling() != b.spelling();
    let repeats = sorted.array_windows().filter(|[a, b]| a.0 == b.0 && differ(&a.1, &b.1));
    let Some([(key, first), (_, second)]) = repeats.min_by_key(|[_, (_, second)]| second.line) else { return Ok(()) };
    let is_top_level = matches!(key.as_ref(), "apiVersion" | "kind" | "metadata");
    let hint = if is_top_level { "; is a `---` missing between two objects?" } else { "" };
    Err(Fault::at(second.line, format_args!("the key {} is already set on line {}{hint}", quoted(key), first.line)))
}

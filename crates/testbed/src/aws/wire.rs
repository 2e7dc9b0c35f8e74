//! AWS's query protocol, to and from JSON, and what all listing calls share: filters and pages.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use serde_json::{Value, json};

use crate::Object;

pub type Tags = BTreeMap<String, String>;
pub(super) type Reply = Result<Value, Refusal>;

/// No page is longer, whatever was asked for, so that a caller who does not page misses things.
const LONGEST_PAGE: usize = 100;

#[derive(Debug, Clone)]
pub(super) struct Refusal {
    pub(super) code: String,
    pub(super) message: String,
}

impl Refusal {
    pub(super) fn new(code: &str, message: impl Into<String>) -> Self {
        Self { code: code.to_owned(), message: message.into() }
    }

    pub(super) fn status(&self) -> u16 {
        match self.code.as_str() {
            "UnauthorizedOperation" | "AccessDenied" | "AccessDeniedException" => 403,
            "NoSuchEntity" | "ResourceNotFoundException" => 404,
            "EntityAlreadyExists" | "DeleteConflict" | "LimitExceeded" => 409,
            "DryRunOperation" => 412,
            "InternalError" => 500,
            "RequestLimitExceeded" | "Unavailable" => 503,
            _ => 400,
        }
    }
}

pub(super) fn require(holds: bool, code: &str, message: impl Into<String>) -> Result<(), Refusal> {
    if holds { Ok(()) } else { Err(Refusal::new(code, message)) }
}

/// Turns `Filter.1.Name=a` into `{"Filter": [{"Name": "a"}]}`. All leaves are strings.
pub(super) fn parse_query(body: &[u8]) -> Value {
    let mut root = json!({});
    for (key, value) in form_urlencoded::parse(body) {
        let steps = key.split('.').filter(|step| *step != "member");
        *steps.fold(&mut root, child) = value.into();
    }
    root
}

fn child<'a>(parent: &'a mut Value, step: &str) -> &'a mut Value {
    let Ok(position @ 1..) = step.parse::<usize>() else { return &mut parent[step] };
    if !parent.is_array() {
        *parent = json!([]);
    }
    let list = parent.as_array_mut().expect("just made an array");
    list.resize(list.len().max(position), Value::Null);
    &mut list[position - 1]
}

/// Writes `value` as the element `name`. List entries are called `entry`, and nulls are left out.
pub(super) fn xml(name: &str, value: &Value, entry: &str) -> String {
    let content = match value {
        Value::Null => return String::new(),
        Value::Object(fields) => fields.iter().map(|(name, field)| xml(name, field, entry)).collect(),
        Value::Array(items) => items.iter().map(|item| xml(entry, item, entry)).collect(),
        Value::String(text) => text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"),
        scalar => scalar.to_string(),
    };
    format!("<{name}>{content}</{name}>")
}

pub(super) fn strings<'a>(request: &'a Value, pointer: &str) -> Vec<&'a str> {
    request.items(pointer).iter().filter_map(Value::as_str).collect()
}

pub(super) fn read_tags(list: &[Value]) -> Tags {
    list.iter().map(|tag| (tag.text("/Key").to_owned(), tag.text("/Value").to_owned())).collect()
}

/// The tags that a request's `TagSpecification` gives to one type of resource.
pub(super) fn tags_for(request: &Value, resource: &str) -> Tags {
    let specifications = request.items("/TagSpecification").iter().filter(|spec| spec["ResourceType"] == resource);
    specifications.flat_map(|spec| read_tags(spec.items("/Tag"))).collect()
}

/// EC2's rules for the tags that a caller gives one resource.
pub(super) fn check_tags<'a>(tags: impl IntoIterator<Item = (&'a String, &'a String)>) -> Result<(), Refusal> {
    tags.into_iter().enumerate().try_for_each(|(index, (key, value))| {
        require(index < 50, "TagLimitExceeded", "a resource takes 50 tags")?;
        let is_valid = key.chars().count() <= 128 && value.chars().count() <= 256 && !key.starts_with("aws:");
        require(is_valid, "InvalidParameterValue", format!("the tag {key} is too long, or reserved"))
    })
}

pub(super) fn tag_set(tags: &Tags) -> Value {
    tags.iter().map(|(key, value)| json!({"key": key, "value": value})).collect()
}

/// Matches EC2's wildcards, `*` and `?`, which a backslash makes literal.
pub(super) fn glob(pattern: &str, text: &str) -> bool {
    let (mut wanted, mut given) = (pattern.chars(), text.chars());
    let first_matches = match wanted.next() {
        None => return text.is_empty(),
        Some('*') => return glob(wanted.as_str(), text) || (given.next().is_some() && glob(pattern, given.as_str())),
        Some('?') => given.next().is_some(),
        Some('\\') => wanted.next() == given.next(),
        literal => literal == given.next(),
    };
    first_matches && glob(wanted.as_str(), given.as_str())
}

/// One of EC2's `Describe` calls.
pub(super) struct Listing {
    /// The reply's list element.
    pub(super) element: &'static str,
    /// Each filter's name, and a pointer to the field that it tests.
    pub(super) filters: &'static [(&'static str, &'static str)],
    /// Each parameter that names items, a pointer to that name, and the error for an unknown one.
    pub(super) lookups: &'static [(&'static str, &'static str, &'static str)],
    pub(super) page_sizes: RangeInclusive<usize>,
}

impl Listing {
    pub(super) fn answer(&self, request: &Value, items: impl IntoIterator<Item = Value>) -> Reply {
        let mut items: Vec<_> = items.into_iter().collect();
        for (parameter, field, code) in self.lookups {
            let names = strings(request, parameter);
            if let Some(unknown) = names.iter().find(|name| !items.iter().any(|item| item.text(field) == **name)) {
                return Err(Refusal::new(code, format!("'{unknown}' does not exist")));
            }
            items.retain(|item| names.is_empty() || names.contains(&item.text(field)));
        }
        let size = self.page_size(request)?;
        // Tokens are positions in the unfiltered list, so items that stop matching shift nothing.
        let start = request.text("/NextToken").parse().unwrap_or(0);
        let filters = self.filters(request)?;
        let passes = |item: &Value| filters.iter().all(|filter| filter.passes(item));
        let mut matching = items.into_iter().enumerate().skip(start).filter(|(_, item)| passes(item));
        let page: Vec<_> = matching.by_ref().take(size).map(|(_, item)| item).collect();
        Ok(json!({self.element: page, "nextToken": matching.next().map(|(position, _)| position.to_string())}))
    }

    fn page_size(&self, request: &Value) -> Result<usize, Refusal> {
        let Ok(size) = request.text("/MaxResults").parse::<usize>() else { return Ok(LONGEST_PAGE) };
        let by_id = request.get("InstanceId").is_some();
        require(!by_id, "InvalidParameterCombination", "instance ids cannot be used with MaxResults")?;
        require(self.page_sizes.contains(&size), "InvalidMaxResults", format!("must be in {:?}", self.page_sizes))?;
        Ok(size.min(LONGEST_PAGE))
    }

    fn filters<'a>(&self, request: &'a Value) -> Result<Vec<Filter<'a>>, Refusal> {
        let given = request.items("/Filter");
        let values: usize = given.iter().map(|filter| filter.items("/Value").len()).sum();
        require(given.len() <= 50 && values <= 200, "FilterLimitExceeded", "at most 50 filters and 200 values")?;
        let parse = |filter: &'a Value| {
            let name = filter.text("/Name");
            let field = self.filters.iter().find(|(known, _)| *known == name);
            let subject = match (name.strip_prefix("tag:"), field) {
                (Some(key), _) => Subject::Tag(key),
                (_, Some((_, pointer))) => Subject::Field(pointer),
                _ if name == "tag-key" => Subject::TagKey,
                _ => return Err(Refusal::new("InvalidParameterValue", format!("The filter '{name}' is invalid"))),
            };
            Ok(Filter { subject, patterns: strings(filter, "/Value") })
        };
        given.iter().map(parse).collect()
    }
}

struct Filter<'a> {
    subject: Subject<'a>,
    patterns: Vec<&'a str>,
}

enum Subject<'a> {
    Field(&'static str),
    Tag(&'a str),
    TagKey,
}

impl Filter<'_> {
    fn passes(&self, item: &Value) -> bool {
        let matches = |text: &str| self.patterns.iter().any(|pattern| glob(pattern, text));
        let mut tags = item.items("/tagSet").iter();
        match self.subject {
            Subject::Field(pointer) => item.pointer(pointer).and_then(Value::as_str).is_some_and(matches),
            Subject::Tag(key) => tags.any(|tag| tag["key"] == key && matches(tag.text("/value"))),
            Subject::TagKey => tags.any(|tag| matches(tag.text("/key"))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const THINGS: Listing = Listing { element: "things", filters: &[("id", "/id")], lookups: &[], page_sizes: 1..=5 };

    #[test]
    fn pages_hold_each_matching_item_once() {
        let things = || ["a1", "b1", "a2", "a3"].map(|id| json!({"id": id}));
        let mut request = parse_query(b"MaxResults=2&Filter.1.Name=id&Filter.1.Value.1=a%2A");
        let first = THINGS.answer(&request, things()).unwrap();
        assert_eq!(first["things"], json!([{"id": "a1"}, {"id": "a2"}]));

        request["NextToken"] = first["nextToken"].clone();
        assert_eq!(THINGS.answer(&request, things()).unwrap(), json!({"things": [{"id": "a3"}], "nextToken": null}));
    }

    #[test]
    fn an_unknown_filter_is_refused() {
        let refusal = THINGS.answer(&parse_query(b"Filter.1.Name=colour&Filter.1.Value.1=red"), []).unwrap_err();
        assert_eq!(refusal.code, "InvalidParameterValue");
    }
}

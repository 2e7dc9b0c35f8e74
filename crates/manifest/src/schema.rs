//! Admits a custom resource as the API server would: by its CRD's schema, defaults and CEL rules.
//!
//! Patterns and rules are compiled when a value first meets them, since most files use few and start-up time counts.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::fmt::Display;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::CustomResourceExt;
use kube::core::cel::{CompiledSchema, ErrorKind, Validator, compile_schema};
use regex::Regex;
use serde_json::{Map, Value as Json};

use crate::error::{Fault, quoted};
use crate::yaml::{self, Node, Path, Scalar, TEXT, UnknownField, Value};

const RULES: &str = "x-kubernetes-validations";

/// One kind's schema.
struct Schema {
    root: Json,
    compiled: Compiled,
}

#[derive(Default)]
struct Compiled {
    patterns: HashMap<String, Option<Regex>>,
    /// By the text of the rules, which several kinds of field share.
    rules: HashMap<String, CompiledSchema>,
    validator: Option<Validator>,
}

thread_local! {
    /// By the name of their CRD.
    static SCHEMAS: RefCell<HashMap<&'static str, Schema>> = RefCell::default();
}

impl Schema {
    fn of(crd: &CustomResourceDefinition) -> Self {
        let schema = crd.spec.versions.iter().find_map(|version| version.schema.as_ref()?.open_api_v3_schema.as_ref());
        Self { root: serde_json::to_value(schema).unwrap_or_default(), compiled: Compiled::default() }
    }
}

/// The object as the API server would store it: defaults set, unknown fields pruned.
pub(crate) fn admit<K: CustomResourceExt>(object: &Node<'_>, unknown: &mut Vec<UnknownField>) -> Result<Json, Fault> {
    SCHEMAS.with_borrow_mut(|schemas| {
        let Schema { root, compiled } = schemas.entry(K::crd_name()).or_insert_with(|| Schema::of(&K::crd()));
        Admission { compiled, unknown }.value(root, object, &Path::Root)
    })
}

struct Admission<'a> {
    compiled: &'a mut Compiled,
    unknown: &'a mut Vec<UnknownField>,
}

impl Admission<'_> {
    fn value(&mut self, schema: &Json, node: &Node<'_>, path: &Path<'_>) -> Result<Json, Fault> {
        let fault = |cause: String| Fault::in_field(node.line, path, cause);
        let int = || node.scalar().and_then(Scalar::as_int).map(Json::from);
        let value = match (schema["type"].as_str(), &node.value, node.scalar()) {
            (Some("object"), Value::Map(_), _) => self.object(schema, node, path)?,
            (Some("object"), ..) => return Err(fault(node.is_not("a mapping"))),
            (Some("array"), Value::List(items), _) => {
                let admit = |(index, item)| self.value(&schema["items"], item, &Path::Item(path, index));
                items.iter().enumerate().map(admit).collect::<Result<_, _>>()?
            }
            (Some("array"), ..) => return Err(fault(node.is_not("a list"))),
            (Some("string") | None, _, Some(Scalar::Text(text))) => text.into(),
            (Some("string"), ..) => return Err(fault(node.is_not(TEXT))),
            (Some("boolean"), ..) => node.as_bool().ok_or_else(|| fault(node.is_not("true or false")))?.into(),
            (Some("integer"), ..) => int().ok_or_else(|| fault(node.is_not("a whole number")))?,
            (Some("number"), _, Some(Scalar::Float(number))) => number.into(),
            (Some("number"), ..) => int().ok_or_else(|| fault(node.is_not("a number")))?,
            _ if schema["x-kubernetes-int-or-string"] == true => {
                int().ok_or_else(|| fault(node.is_not("a whole number, or a string in quotes")))?
            }
            _ => yaml::decode(node, self.unknown)?,
        };
        self.check(schema, &value).map_err(fault)?;
        self.check_rules(schema, &value).map_err(fault)?;
        Ok(value)
    }

    fn object(&mut self, schema: &Json, node: &Node<'_>, path: &Path<'_>) -> Result<Json, Fault> {
        let properties = schema["properties"].as_object();
        let known = || properties.into_iter().flat_map(Map::keys).map(String::as_str);
        let mut fields = Map::new();
        for (key, child) in node.entries().iter().filter(|(_, child)| !child.is_null()) {
            let declared = properties.and_then(|properties| properties.get(key.as_ref()));
            let value = match declared.or(schema.get("additionalProperties")) {
                _ if matches!(path, Path::Root) && key == "metadata" => self.metadata(node)?,
                Some(schema) => self.value(schema, child, &Path::Field(path, key))?,
                None if schema["x-kubernetes-preserve-unknown-fields"] == true => yaml::decode(child, self.unknown)?,
                None => {
                    self.unknown.push(UnknownField::new(child, path, key, known()));
                    continue;
                }
            };
            fields.insert(key.to_string(), value);
        }
        set_defaults(schema, &mut fields);
        let mut required = schema["required"].as_array().into_iter().flatten().filter_map(Json::as_str);
        match required.find(|name| !fields.contains_key(*name)) {
            Some(missing) => Err(Fault::in_field(node.line, Path::Field(path, missing), "is required")),
            None => Ok(fields.into()),
        }
    }

    /// A schema says nothing of the metadata, which is the same for every kind.
    fn metadata(&mut self, object: &Node<'_>) -> Result<Json, Fault> {
        #[derive(serde::Deserialize)]
        struct Envelope {
            metadata: ObjectMeta,
        }
        let only = object.entries().iter().filter(|(key, _)| key == "metadata").cloned().collect();
        let Envelope { metadata } = yaml::decode(&Node::map(object.line, only), self.unknown)?;
        serde_json::to_value(metadata).map_err(|error| Fault::at(object.line, error))
    }

    fn check(&mut self, schema: &Json, value: &Json) -> Result<(), String> {
        if let Some(allowed) = schema["enum"].as_array().filter(|allowed| !allowed.contains(value)) {
            let allowed: Vec<_> = allowed.iter().filter(|one| !one.is_null()).map(Json::to_string).collect();
            return Err(format!("{value} is not one of {}", allowed.join(", ")));
        }
        match value {
            Json::String(text) => {
                within(schema, "minLength", "maxLength", text.chars().count() as f64, " characters long")?;
                self.check_pattern(schema, text)
            }
            Json::Number(number) => within(schema, "minimum", "maximum", number.as_f64().unwrap_or_default(), ""),
            Json::Array(items) => {
                within(schema, "minItems", "maxItems", items.len() as f64, " items long")?;
                let mut seen = HashSet::new();
                let repeated =
                    items.iter().find(|item| schema["x-kubernetes-list-type"] == "set" && !seen.insert(*item));
                repeated.map_or(Ok(()), |item| Err(format!("{item} is listed twice")))
            }
            Json::Object(fields) => within(schema, "minProperties", "maxProperties", fields.len() as f64, " entries"),
            Json::Null | Json::Bool(_) => Ok(()),
        }
    }

    fn check_pattern(&mut self, schema: &Json, text: &str) -> Result<(), String> {
        let Some(pattern) = schema["pattern"].as_str() else { return Ok(()) };
        let regex = self.compiled.patterns.entry(pattern.to_owned()).or_insert_with(|| Regex::new(pattern).ok());
        if regex.as_ref().is_none_or(|regex| regex.is_match(text)) {
            return Ok(());
        }
        // The pattern of a quantity tells a reader nothing.
        match text.parse::<tenon_model::Quantity>() {
            Err(cause) if pattern.contains("[KMGTPE]i") => Err(cause.to_string()),
            _ => Err(format!("{} does not match {pattern}", quoted(text))),
        }
    }

    /// Only a rule that comes out false refuses. One that this CEL engine cannot evaluate is left to the API server.
    fn check_rules(&mut self, schema: &Json, value: &Json) -> Result<(), String> {
        let Some(rules) = schema.get(RULES) else { return Ok(()) };
        let Compiled { rules: compiled, validator, .. } = &mut *self.compiled;
        let compiled = compiled.entry(rules.to_string()).or_insert_with(|| compile_schema(&own_rules(schema)));
        let errors = validator.get_or_insert_with(Validator::new).validate_compiled(compiled, value, None).err();
        let mut errors = errors.into_iter().flat_map(|errors| errors.into_vec());
        errors.find(|error| error.kind == ErrorKind::ValidationFailure).map_or(Ok(()), |error| Err(error.message))
    }
}

/// The schema with its own rules alone: those of its fields are checked as the walk reaches them, and those that
/// compare with `oldSelf` apply to updates.
fn own_rules(schema: &Json) -> Json {
    fn strip(schema: &mut Json) {
        if let Json::Object(fields) = schema {
            fields.remove(RULES);
            fields.values_mut().for_each(strip);
        }
    }
    let applies = |rule: &&Json| rule["rule"].as_str().is_some_and(|text| !text.contains("oldSelf"));
    let rules: Json = schema[RULES].as_array().into_iter().flatten().filter(applies).cloned().collect();
    let mut schema = schema.clone();
    strip(&mut schema);
    schema[RULES] = rules;
    schema
}

fn set_defaults(schema: &Json, fields: &mut Map<String, Json>) {
    for (name, property) in schema["properties"].as_object().into_iter().flatten() {
        if let Some(default) = property.get("default").filter(|default| !default.is_null()) {
            fields.entry(name).or_insert_with(|| kube::core::cel::apply_defaults(property, default));
        }
    }
}

fn within(schema: &Json, least: &str, most: &str, found: f64, unit: impl Display) -> Result<(), String> {
    match (schema[least].as_f64(), schema[most].as_f64()) {
        (Some(least), _) if found < least => Err(format!("must be at least {least}{unit}, and is {found}")),
        (_, Some(most)) if found > most => Err(format!("must be at most {most}{unit}, and is {found}")),
        _ => Ok(()),
    }
}

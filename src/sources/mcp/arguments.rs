//! A tool's `arguments`: a tree whose strings are templates.

use std::{collections::BTreeMap, fmt};

use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, SeqAccess, Visitor, value::MapAccessDeserializer, value::SeqAccessDeserializer},
};
use serde_json::{Map, Value};

use crate::{
    expr::{InText, Scope, Template},
    model::setting::{ValidationErrors, WANTS_ANY_WITH_MARKS},
    sources::error::McpError,
};

/// A schema may refer to itself, so no more than this many of its alternatives are looked at.
const MAX_ALTERNATIVES: usize = 64;

#[derive(Clone)]
pub(super) enum Argument {
    Text(Template<InText>),
    /// A number or a flag.
    Fixed(Value),
    List(Vec<Argument>),
    Table(BTreeMap<String, Argument>),
}

impl Argument {
    /// Validates the templates. `key` is the argument's dotted key.
    pub fn check(&self, key: &str, variables: &[&str], errors: &mut ValidationErrors) {
        match self {
            Argument::Text(template) => template.check(key, variables, errors),
            Argument::Fixed(value) => errors.add_if(value.is_null(), key, "JSON has no `inf` or `nan`"),
            Argument::List(items) => {
                for item in items {
                    item.check(key, variables, errors);
                }
            }
            Argument::Table(entries) => {
                for (name, entry) in entries {
                    entry.check(&format!("{key}.{name}"), variables, errors);
                }
            }
        }
    }

    fn render(&self, key: &str, scope: &Scope) -> Result<Value, McpError> {
        match self {
            Argument::Text(template) => match template.render(scope) {
                Ok(text) => Ok(text.into()),
                Err(cause) => Err(McpError::Argument { key: key.to_owned(), cause }),
            },
            Argument::Fixed(value) => Ok(value.clone()),
            Argument::List(items) => items.iter().map(|item| item.render(key, scope)).collect(),
            Argument::Table(entries) => render_table(entries, key, scope),
        }
    }
}

/// Fills in the templates of a table whose dotted key is `key`.
pub(super) fn render_table(entries: &BTreeMap<String, Argument>, key: &str, scope: &Scope) -> Result<Value, McpError> {
    let mut table = Map::new();
    for (name, entry) in entries {
        table.insert(name.clone(), entry.render(&format!("{key}.{name}"), scope)?);
    }
    Ok(table.into())
}

/// Reads text as JSON wherever the tool's schema takes no text, because text is all that a template can give.
pub(super) fn fit_to_schema(arguments: &mut Value, schema: &Value) {
    fit(arguments, vec![schema], schema);
}

fn fit(value: &mut Value, schemas: Vec<&Value>, root: &Value) {
    let choices = alternatives(schemas, root);
    match value {
        Value::String(text) => {
            let refuses_text = !choices.is_empty() && !choices.iter().any(|choice| takes_text(choice));
            if refuses_text && let Ok(parsed) = serde_json::from_str(text) {
                *value = parsed;
            }
        }
        Value::Array(items) => {
            for item in items {
                fit(item, choices.iter().filter_map(|choice| choice.get("items")).collect(), root);
            }
        }
        Value::Object(entries) => {
            for (name, entry) in entries {
                fit(entry, choices.iter().filter_map(|choice| choice["properties"].get(name)).collect(), root);
            }
        }
        Value::Null | Value::Bool(_) | Value::Number(_) => {}
    }
}

/// Returns the plain schemas that references and lists of alternatives stand for.
fn alternatives<'a>(mut waiting: Vec<&'a Value>, root: &'a Value) -> Vec<&'a Value> {
    let mut plain = Vec::new();
    for _ in 0..MAX_ALTERNATIVES {
        let Some(schema) = waiting.pop() else { return plain };
        let pointer = schema["$ref"].as_str().and_then(|reference| reference.strip_prefix('#'));
        if let Some(target) = pointer.and_then(|pointer| root.pointer(pointer)) {
            waiting.push(target);
        } else if let Some(choices) = schema["anyOf"].as_array().or(schema["oneOf"].as_array()) {
            waiting.extend(choices);
        } else {
            plain.push(schema);
        }
    }
    // The schemas that were not reached might take text, so nothing is known.
    Vec::new()
}

fn takes_text(schema: &Value) -> bool {
    match &schema["type"] {
        Value::String(name) => name == "string",
        Value::Array(names) => names.iter().any(|name| name == "string"),
        _ => true,
    }
}

impl<'de> Deserialize<'de> for Argument {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_newtype_struct(WANTS_ANY_WITH_MARKS, ArgumentVisitor)
    }
}

struct ArgumentVisitor;

impl<'de> Visitor<'de> for ArgumentVisitor {
    type Value = Argument;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an argument")
    }

    fn visit_str<E>(self, marked: &str) -> Result<Argument, E> {
        Ok(Argument::Text(Template::compile(marked)))
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Argument, E> {
        Ok(Argument::Fixed(flag.into()))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Argument, E> {
        Ok(Argument::Fixed(number.into()))
    }

    fn visit_f64<E>(self, number: f64) -> Result<Argument, E> {
        Ok(Argument::Fixed(number.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Argument, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(items)).map(Argument::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, entries: A) -> Result<Argument, A::Error> {
        BTreeMap::deserialize(MapAccessDeserializer::new(entries)).map(Argument::Table)
    }
}

//! Lookups such as `item.rows[0]`, which fail with a helpful message where Jinja would give undefined.
//!
//! A lookup gets its `path` as the user wrote it, the value at the `root` of the path, and the `keys` to follow.

use minijinja::{
    Error, Value,
    value::{Rest, ValueKind},
};

use crate::{
    expr::{
        error::failure,
        reads,
        value::{quote, why_unreadable},
    },
    model::text,
};

/// The outcome of following keys.
enum Followed<'a> {
    Found(Value),
    /// `parent` has no `key`.
    Missing {
        parent: Value,
        key: &'a Value,
    },
}

/// Looks up a value that must be there.
pub fn required(path: &str, root: Value, keys: Rest<Value>) -> Result<Value, Error> {
    // An item that is only text is its own id and URL.
    if matches!(root.kind(), ValueKind::String | ValueKind::Number) && matches!(path, "item.id" | "item.url") {
        return Ok(reads::record(path, root));
    }
    match follow(root, &keys)? {
        Followed::Found(value) => Ok(reads::record(path, value)),
        Followed::Missing { parent, key } => Err(failure(format!("`{path}` is missing{}", missing_hint(&parent, key)))),
    }
}

/// Looks up the input of `| default(…)`, which is undefined if it is missing.
pub fn optional(path: &str, root: Value, keys: Rest<Value>) -> Result<Value, Error> {
    let value = match follow(root, &keys)? {
        Followed::Found(value) => value,
        Followed::Missing { .. } => Value::UNDEFINED,
    };
    Ok(reads::record(path, value))
}

/// Looks up the input of `is defined`, which may also ask whether a value can be read: `result.json is defined`.
pub fn probe(root: Value, keys: Rest<Value>) -> Result<Value, Error> {
    let Some((last_key, parent_keys)) = keys.split_last() else { return Ok(root) };
    let Followed::Found(parent) = follow(root, parent_keys)? else { return Ok(Value::UNDEFINED) };
    match child(&parent, last_key) {
        Some(value) if value.kind() != ValueKind::Invalid => Ok(value),
        _ => Ok(Value::UNDEFINED),
    }
}

/// Returns the list if every entry has the attribute. This guards filters such as `selectattr`, which would
/// pass over a missing attribute in silence.
pub fn require_attribute(list: Value, attribute: &str) -> Result<Value, Error> {
    if list.is_none() {
        return Err(failure(format!("`{attribute}` was looked for in null, not in a list")));
    }

    let keys: Vec<Value> = attribute.split('.').map(index_or_name).collect();
    for entry in list.try_iter()? {
        required(attribute, entry, Rest(keys.clone()))?;
    }
    // The first entry's value was recorded, but it says nothing about the whole list.
    reads::forget(attribute);
    Ok(list)
}

fn index_or_name(key: &str) -> Value {
    match key.parse::<i64>() {
        Ok(index) => index.into(),
        Err(_) => key.into(),
    }
}

/// Returns the field or element of `parent` at `key`.
pub fn child(parent: &Value, key: &Value) -> Option<Value> {
    match (parent.as_object(), key.as_str()) {
        (Some(object), Some(name)) => object.get_value_by_str(name),
        _ => parent.get_item(key).ok().filter(|value| !value.is_undefined()),
    }
}

/// Follows keys. An unreadable value on the way is an error even where a missing one is allowed:
/// a captcha in place of JSON must not read as "no `deleted` flag".
fn follow(mut value: Value, keys: &[Value]) -> Result<Followed<'_>, Error> {
    for key in keys {
        match child(&value, key) {
            Some(inner) => value = inner,
            None => return Ok(Followed::Missing { parent: value, key }),
        }
        if let Some(cause) = why_unreadable(&value) {
            return Err(failure(cause));
        }
    }
    Ok(Followed::Found(value))
}

/// Says what stood where `key` was looked for.
fn missing_hint(parent: &Value, key: &Value) -> String {
    match parent.kind() {
        ValueKind::Map => missing_field_hint(parent, key),
        ValueKind::Seq => format!(": `{key}` was looked for in a list of {}", parent.len().unwrap_or(0)),
        _ => format!(": `{key}` was looked for in {}", quote(parent)),
    }
}

fn missing_field_hint(object: &Value, key: &Value) -> String {
    const MAX_NAMES: usize = 30;

    let fields = object.try_iter().into_iter().flatten();
    let names: Vec<String> = fields.take(MAX_NAMES).map(|name| name.to_string()).collect();
    if names.is_empty() {
        return format!(": `{key}` was looked for in an empty object");
    }

    let suggestion = text::did_you_mean(&key.to_string(), names.iter().map(String::as_str));
    if suggestion.is_empty() {
        return format!(": there is no `{key}` among {}", text::clip(&names.join(", "), 200));
    }
    suggestion
}

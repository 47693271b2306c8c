//! The structured evidence that a finding or an alert carries.

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Map, Value, value::RawValue};

use super::{
    MASK, Secrets, Time,
    credentials::{is_credential_field, may_hold_credential},
    stamp, text,
};

/// This limit is small enough that one alert always fits a 20 kB request.
const MAX_BYTES: usize = 8_000;
/// Most details fit in this many bytes, so that building them allocates once.
const USUAL_BYTES: usize = 96;

/// The evidence behind a finding: a JSON object, kept as text because a run holds many findings.
/// The empty object is the empty string, which needs no allocation.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Details(String);

impl Details {
    pub fn new() -> Self {
        Details::default()
    }

    /// Appends a key. A value that cannot be serialized becomes null.
    pub fn with(self, key: &str, value: impl Serialize) -> Self {
        let mut json = self.0.into_bytes();
        let closing_brace = json.pop();
        json.reserve(USUAL_BYTES.saturating_sub(json.len()));
        json.push(if closing_brace.is_some() { b',' } else { b'{' });

        // Writing a string to a vector cannot fail.
        let _ = serde_json::to_writer(&mut json, key);
        json.push(b':');

        let value_start = json.len();
        let written = serde_json::to_writer(&mut json, &value);
        if written.is_err() {
            json.truncate(value_start);
            json.extend_from_slice(b"null");
        }
        json.push(b'}');
        Details(String::from_utf8(json).expect("serde_json writes UTF-8"))
    }

    /// Adds the key only when there is a value.
    pub fn with_some(self, key: &str, value: Option<impl Serialize>) -> Self {
        match value {
            Some(value) => self.with(key, value),
            None => self,
        }
    }

    /// Adds a time, or null.
    pub fn with_time(self, key: &str, time: impl Into<Option<Time>>) -> Self {
        self.with(key, time.into().map(stamp))
    }

    pub fn as_json(&self) -> &str {
        if self.0.is_empty() { "{}" } else { &self.0 }
    }

    pub fn from_json(json: &str) -> Self {
        Details(if json == "{}" { String::new() } else { json.to_owned() })
    }

    pub fn to_map(&self) -> Map<String, Value> {
        serde_json::from_str(self.as_json()).unwrap_or_default()
    }

    /// Removes secrets, and shortens what is too large.
    pub fn sanitize(&mut self, secrets: &Secrets) {
        if self.0.len() <= MAX_BYTES && !secrets.may_be_in_json(&self.0) && !may_hold_credential(&self.0) {
            return;
        }

        let mut value = Value::Object(self.to_map());
        edit_texts(&mut value, &|text| *text = secrets.redact(text).into_owned());
        hide_credential_fields(&mut value);

        *self = match shrink_to_limit(value) {
            Some(json) => Details::from_json(&json),
            None => Details::new().with("omitted", "too large"),
        };
    }
}

/// Cuts texts and collections shorter and shorter until the JSON fits `MAX_BYTES`. Returns `None` if it never does.
fn shrink_to_limit(mut value: Value) -> Option<String> {
    let mut json = value.to_string();
    let mut max_chars = 512;
    while json.len() > MAX_BYTES && max_chars > 0 {
        edit_texts(&mut value, &|long| *long = text::clip(long, max_chars.max(16)).into_owned());
        shorten_collections(&mut value, (max_chars / 4).max(1));
        json = value.to_string();
        max_chars /= 2;
    }
    (json.len() <= MAX_BYTES).then_some(json)
}

/// Applies `edit` to every string and every key, at any depth.
fn edit_texts(value: &mut Value, edit: &dyn Fn(&mut String)) {
    match value {
        Value::String(text) => edit(text),
        Value::Array(items) => {
            for item in items {
                edit_texts(item, edit);
            }
        }
        Value::Object(map) => {
            for (mut key, mut item) in std::mem::take(map) {
                edit(&mut key);
                edit_texts(&mut item, edit);
                map.insert(key, item);
            }
        }
        Value::Null | Value::Bool(_) | Value::Number(_) => {}
    }
}

/// Masks the text of each field whose name says that it holds a credential.
fn hide_credential_fields(root: &mut Value) {
    let mut waiting = vec![root];
    while let Some(value) = waiting.pop() {
        match value {
            Value::Array(items) => waiting.extend(items),
            Value::Object(fields) => {
                for (name, field) in fields {
                    if field.as_str().is_some_and(|text| !text.is_empty()) && is_credential_field(name) {
                        *field = MASK.into();
                    }
                    waiting.push(field);
                }
            }
            _ => {}
        }
    }
}

/// Keeps the first `max_items` of every list and object. An object always keeps its first 16 keys.
fn shorten_collections(value: &mut Value, max_items: usize) {
    match value {
        Value::Array(items) => {
            items.truncate(max_items);
            for item in items {
                shorten_collections(item, max_items);
            }
        }
        Value::Object(map) => {
            *map = std::mem::take(map).into_iter().take(max_items.max(16)).collect();
            for item in map.values_mut() {
                shorten_collections(item, max_items);
            }
        }
        _ => {}
    }
}

impl Serialize for Details {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match serde_json::from_str::<&RawValue>(self.as_json()) {
            // A template needs real values, and JSON can take the text as it is.
            Ok(raw) if !minijinja::value::serializing_for_value() => raw.serialize(serializer),
            _ => self.to_map().serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for Details {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let raw = <Box<RawValue>>::deserialize(deserializer)?;
        Ok(Details::from_json(raw.get()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn builds_an_object() {
        assert_eq!(Details::new().as_json(), "{}");
        let details = Details::new().with("a\"", 1).with_some("b", None::<u8>).with("c", "\n");
        assert_eq!(details.as_json(), r#"{"a\"":1,"c":"\n"}"#);
    }

    #[test]
    fn sanitizing_bounds_the_size_and_removes_secrets() {
        let mut secrets = Secrets::default();
        secrets.add("PW", "pass\"word-123", crate::model::Certainty::Certain);
        let mut details = Details::new().with("echo", "got pass\"word-123").with("rows", vec!["汉".repeat(900); 500]);
        details.sanitize(&secrets);
        assert!(details.as_json().len() <= MAX_BYTES);
        assert_eq!(details.to_map()["echo"], "got ***");
        assert!(details.to_map()["rows"][0].as_str().unwrap().starts_with('汉'));
    }
}

//! Adds an entry to an array in a JSON document, leaving every other byte as it was.

use std::collections::HashMap;

use serde_json::value::RawValue;

/// Why a document has no place for an entry.
#[derive(Debug, thiserror::Error)]
pub enum SpliceError {
    #[error("not a JSON object: {0}")]
    NotAnObject(serde_json::Error),
    #[error("`{0}` is not an array")]
    NotAnArray(String),
}

/// Returns the document with `entry` added to the array at `key`, or `None` if that array already mentions `id`.
pub fn add(document: &str, key: &str, entry: &str, id: &str) -> Result<Option<String>, SpliceError> {
    let quoted_key = serde_json::Value::from(key);
    let object = document.trim_start_matches('\u{feff}').trim();
    if object.is_empty() {
        return Ok(Some(format!("{{\n  {quoted_key}: [\n    {entry}\n  ]\n}}\n")));
    }

    // Raw values are slices of the document, which tells where each one stands.
    let members: HashMap<String, &RawValue> = serde_json::from_str(object).map_err(SpliceError::NotAnObject)?;
    let changed = match members.get(key).map(|raw| raw.get()) {
        None => append(document, object, &format!("{quoted_key}: [{entry}]")),
        Some(null @ "null") => replace(document, null, &format!("[{entry}]")),
        Some(other) if !other.starts_with('[') => return Err(SpliceError::NotAnArray(key.to_owned())),
        Some(array) if array.contains(id) => return Ok(None),
        Some(array) => append(document, array, entry),
    };
    Ok(Some(changed))
}

/// Adds a last member to an object or array, indented as its first one is. `container` is a slice of the document.
fn append(document: &str, container: &str, member: &str) -> String {
    let inside = &container[1..container.len() - 1];
    let indent = &inside[..inside.len() - inside.trim_start().len()];
    let separator = if inside.trim().is_empty() { String::new() } else { format!(",{indent}") };

    let (before, after) = document.split_at(offset_of(inside, document) + inside.trim_end().len());
    format!("{before}{separator}{member}{after}")
}

/// Replaces `part`, which is a slice of the document.
fn replace(document: &str, part: &str, replacement: &str) -> String {
    let start = offset_of(part, document);
    let end = start + part.len();
    format!("{}{replacement}{}", &document[..start], &document[end..])
}

fn offset_of(part: &str, document: &str) -> usize {
    part.as_ptr().addr() - document.as_ptr().addr()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::check;

    #[test]
    fn keeps_the_layout_and_adds_once() {
        let plan = "\u{feff}{\r\n  \"n\": 1.50,\r\n  \"todo\": [\r\n    \"a\"\r\n  ]\r\n}\r\n";
        let added = add(plan, "todo", r#"{"id":"x1"}"#, "x1").unwrap().unwrap();
        assert_eq!(added, plan.replace("\"a\"", "\"a\",\r\n    {\"id\":\"x1\"}"));
        assert_eq!(add(&added, "todo", r#"{"id":"x1"}"#, "x1").unwrap(), None);
        assert!(add("{\"todo\": 1}", "todo", "1", "x1").is_err());
        assert!(add("{\"todo\": [", "todo", "1", "x1").is_err());
    }

    #[test]
    fn changes_nothing_but_the_array() {
        let members = prop::collection::btree_map(
            "[ab]",
            prop::option::of(prop::collection::vec(r#"[\]}",汉 ]{0,4}"#, 0..3)),
            0..3,
        );
        check((members, any::<bool>()), |(members, pretty)| {
            let mut expected = json!(members);
            let document = if pretty { format!("{expected:#}") } else { expected.to_string() };
            let mut list = expected["a"].as_array().cloned().unwrap_or_default();
            list.push("new".into());
            expected["a"] = list.into();

            let added = add(&document, "a", "\"new\"", "new").unwrap().unwrap();
            assert_eq!(serde_json::from_str::<Value>(&added).unwrap(), expected);
        });
    }
}

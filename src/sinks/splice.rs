//! Adds an entry to an array in a JSON document, leaving every other byte as it was.

use std::collections::HashMap;

use serde_json::value::RawValue;

/// The new document, or `None` if the array already mentions `id`.
pub fn add(document: &str, key: &str, entry: &str, id: &str) -> Result<Option<String>, String> {
    let quoted_key = serde_json::Value::from(key);
    let json = document.trim_start_matches('\u{feff}').trim();
    if json.is_empty() {
        return Ok(Some(format!("{{\n  {quoted_key}: [\n    {entry}\n  ]\n}}\n")));
    }
    let members: HashMap<String, &RawValue> =
        serde_json::from_str(json).map_err(|error| format!("not a JSON object: {error}"))?;
    let start_of = |part: &str| part.as_ptr().addr() - document.as_ptr().addr();
    let (container, addition) = match members.get(key).map(|raw| raw.get()) {
        None => (json, format!("{quoted_key}: [{entry}]")),
        Some(null @ "null") => {
            return Ok(Some(format!(
                "{}[{entry}]{}",
                &document[..start_of(null)],
                &document[start_of(null) + null.len()..]
            )));
        }
        Some(array) if array.starts_with('[') && array.contains(id) => return Ok(None),
        Some(array) if array.starts_with('[') => (array, entry.to_owned()),
        Some(_) => return Err(format!("`{key}` is not an array")),
    };
    let inside = &container[1..container.len() - 1];
    let indent = &inside[..inside.len() - inside.trim_start().len()];
    let end = start_of(inside) + inside.trim_end().len();
    let separator = if inside.trim().is_empty() { String::new() } else { format!(",{indent}") };
    Ok(Some(format!("{}{separator}{addition}{}", &document[..end], &document[end..])))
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
        assert_eq!(add(&added, "todo", r#"{"id":"x1"}"#, "x1"), Ok(None));
        assert!(add("{\"todo\": 1}", "todo", "1", "x1").is_err() && add("{\"todo\": [", "todo", "1", "x1").is_err());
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
            assert_eq!(
                serde_json::from_str::<Value>(&add(&document, "a", "\"new\"", "new").unwrap().unwrap()).unwrap(),
                expected
            );
        });
    }
}

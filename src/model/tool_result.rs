//! What an MCP tool returned, as conditions see it.

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The `result` of an `mcp` reader, and the `run.claim` of a guarded call.
///
/// A field that has no value is left out, so that a condition which reads it is an error and not simply false.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ToolResult {
    pub is_error: bool,
    /// The text blocks and the text of embedded resources, with a line break between them.
    pub text: String,
    /// The structured content or, if there is none, the text read as JSON.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub json: Option<Value>,
    /// The names of the server's tools, if they were listed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tools: Option<Vec<String>>,
}

impl ToolResult {
    /// Reads the `result` member of the response to a `tools/call`.
    pub fn from_call(result: &Value) -> ToolResult {
        let blocks = result["content"].as_array().into_iter().flatten();
        let texts: Vec<&str> = blocks.filter_map(text_of_block).collect();
        let text = texts.join("\n");

        let json = match &result["structuredContent"] {
            Value::Null => serde_json::from_str(&text).ok().or_else(|| list_of_blocks(&texts)),
            structured => Some(structured.clone()),
        };
        // A malformed flag, such as "true" in quotes, must not read as success.
        let is_error = !matches!(result["isError"], Value::Null | Value::Bool(false));
        ToolResult { is_error, text, json, tools: None }
    }
}

fn text_of_block(block: &Value) -> Option<&str> {
    match block["type"].as_str()? {
        "text" => block["text"].as_str(),
        "resource" => block["resource"]["text"].as_str(),
        _ => None,
    }
}

/// Reads several blocks that are each JSON as a list, which is how the Python SDK sends one.
fn list_of_blocks(texts: &[&str]) -> Option<Value> {
    if texts.len() < 2 {
        return None;
    }
    texts.iter().map(|text| serde_json::from_str::<Value>(text).ok()).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn with_texts(texts: &[&str]) -> Value {
        let blocks: Vec<Value> = texts.iter().map(|text| json!({"type": "text", "text": text})).collect();
        json!({"content": blocks})
    }

    #[test]
    fn json_is_the_structured_content_or_else_the_text() {
        let json_of = |result: Value| ToolResult::from_call(&result).json;
        assert_eq!(json_of(with_texts(&["{\"id\": 1}"])), Some(json!({"id": 1})));
        assert_eq!(json_of(with_texts(&["{\"id\": 1}", "{\"id\": 2}"])), Some(json!([{"id": 1}, {"id": 2}])));
        assert_eq!(json_of(with_texts(&["{\"id\": 1}", "and more"])), None);
        assert_eq!(json_of(with_texts(&[])), None);

        let mut both = with_texts(&["1"]);
        both["structuredContent"] = json!({"id": 2});
        assert_eq!(json_of(both), Some(json!({"id": 2})));
    }

    #[test]
    fn text_has_every_block_that_holds_some() {
        let result = json!({"content": [
            {"type": "text", "text": "已登录"},
            {"type": "image", "data": "AAAA", "mimeType": "image/png"},
            {"type": "resource", "resource": {"uri": "note:1", "text": "brand"}},
        ]});
        let shown = serde_json::to_value(ToolResult::from_call(&result)).unwrap();
        assert_eq!(shown, json!({"is_error": false, "text": "已登录\nbrand"}));
    }

    #[test]
    fn only_an_absent_or_false_flag_is_no_error() {
        let is_error = |flag: Value| ToolResult::from_call(&json!({"isError": flag})).is_error;
        assert!(!is_error(json!(false)) && !is_error(Value::Null));
        assert!(is_error(json!(true)) && is_error(json!("true")) && is_error(json!(1)));
    }
}

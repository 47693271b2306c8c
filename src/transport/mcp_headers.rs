//! The HTTP headers that repeat parts of an MCP request, so that a gateway can route it without reading its body.
//!
//! Since the revision 2026-07-28 a server refuses a request that lacks them.

use base64::{Engine, prelude::BASE64_STANDARD};
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use serde_json::Value;

const REVISION_IN_META: &str = "io.modelcontextprotocol/protocolVersion";
const BASE64_START: &str = "=?base64?";
const BASE64_END: &str = "?=";

/// Returns the headers for one of the reader's requests. There are none unless it names its own revision.
///
/// `input_schema` is that of the tool that is called. It says which arguments are repeated as headers.
pub fn routing_headers(message: &Value, input_schema: Option<&Value>) -> HeaderMap {
    let mut headers = HeaderMap::new();
    let params = &message["params"];
    let revision = &params["_meta"][REVISION_IN_META];
    if !revision.is_string() {
        return headers;
    }

    insert(&mut headers, "mcp-protocol-version", revision);
    insert(&mut headers, "mcp-method", &message["method"]);
    if message["method"] == "tools/call" {
        insert(&mut headers, "mcp-name", &params["name"]);
        if let Some(schema) = input_schema {
            insert_arguments(&mut headers, &params["arguments"], schema);
        }
    }
    headers
}

fn insert_arguments(headers: &mut HeaderMap, arguments: &Value, schema: &Value) {
    for (key, argument) in arguments.as_object().into_iter().flatten() {
        let property = &schema["properties"][key];
        match property["x-mcp-header"].as_str() {
            Some(name) => insert(headers, &format!("mcp-param-{name}"), argument),
            None => insert_arguments(headers, argument, property),
        }
    }
}

/// Adds a header, unless the value or the name is one that no header can have.
fn insert(headers: &mut HeaderMap, name: &str, value: &Value) {
    let value = match value {
        Value::String(text) => encode(text),
        Value::Bool(_) | Value::Number(_) => encode(&value.to_string()),
        Value::Null | Value::Array(_) | Value::Object(_) => return,
    };
    if let Ok(name) = HeaderName::try_from(name) {
        headers.insert(name, value);
    }
}

/// Makes a header's value. Text that HTTP would change or refuse is wrapped in Base64.
pub fn encode(text: &str) -> HeaderValue {
    let is_printable = text.bytes().all(|byte| matches!(byte, b' '..=b'~'));
    let looks_encoded = text.starts_with(BASE64_START) && text.ends_with(BASE64_END);
    let value = if is_printable && text.trim() == text && !looks_encoded {
        text.to_owned()
    } else {
        format!("{BASE64_START}{}{BASE64_END}", BASE64_STANDARD.encode(text))
    };
    HeaderValue::try_from(value).expect("printable ASCII is a valid value")
}

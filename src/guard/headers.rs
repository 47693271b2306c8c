//! The HTTP headers that repeat parts of a request since 2026-07-28. An agent on stdio sends none, so the guard does.

use std::collections::HashMap;

use reqwest::header::{HeaderMap, HeaderName};
use serde_json::Value;

use super::message::{Message, TOOL_CALL};
use crate::transport::mcp_headers::encode;

/// The parameter that `Mcp-Name` repeats, by method.
const NAME_PARAMETERS: [(&str, &str); 6] = [
    (TOOL_CALL, "name"),
    ("prompts/get", "name"),
    ("resources/read", "uri"),
    ("tasks/get", "taskId"),
    ("tasks/update", "taskId"),
    ("tasks/cancel", "taskId"),
];

/// The arguments that each tool wants repeated in headers, as its schema says with `x-mcp-header`.
#[derive(Default)]
pub struct ToolHeaders(HashMap<String, Vec<Mirrored>>);

struct Mirrored {
    /// The keys that lead to the argument.
    path: Vec<String>,
    header: HeaderName,
}

impl ToolHeaders {
    /// Learns from a response to `tools/list`.
    pub fn learn(&mut self, response: &Message) {
        let Some(Value::Array(tools)) = response.get(&["result", "tools"]) else { return };
        for tool in &tools {
            if let Some(name) = tool["name"].as_str() {
                self.0.insert(name.to_owned(), mirrored_in(&tool["inputSchema"], &[]));
            }
        }
    }

    /// Tells whether a request calls a tool whose schema has not been seen.
    pub fn lacks_tool_of(&self, request: &Message) -> bool {
        called_tool(request).is_some_and(|name| !self.0.contains_key(&name))
    }

    /// Notes that a tool is not listed, so that it is not looked for at every call.
    pub fn note_unlisted(&mut self, request: &Message) {
        if let Some(name) = called_tool(request) {
            self.0.entry(name).or_default();
        }
    }

    /// Returns the headers that repeat a message's method, name and arguments.
    pub fn of(&self, message: &Message) -> HeaderMap {
        let mut headers = HeaderMap::new();
        let Some(method) = message.method() else { return headers };
        headers.insert("mcp-method", encode(method));

        let name_parameter = NAME_PARAMETERS.iter().find(|(named, _)| *named == method);
        if let Some(name) = name_parameter.and_then(|(_, parameter)| message.string(&["params", parameter])) {
            headers.insert("mcp-name", encode(&name));
        }

        for mirrored in called_tool(message).and_then(|name| self.0.get(&name)).into_iter().flatten() {
            let mut path = vec!["params", "arguments"];
            path.extend(mirrored.path.iter().map(String::as_str));
            let text = match message.get(&path) {
                Some(Value::String(text)) => text,
                Some(scalar @ (Value::Bool(_) | Value::Number(_))) => scalar.to_string(),
                _ => continue,
            };
            headers.insert(mirrored.header.clone(), encode(&text));
        }
        headers
    }
}

fn called_tool(request: &Message) -> Option<String> {
    if request.has_method(TOOL_CALL) { request.string(&["params", "name"]) } else { None }
}

/// Finds the annotated properties below a schema, which is itself at `path`.
fn mirrored_in(schema: &Value, path: &[String]) -> Vec<Mirrored> {
    let mut found = Vec::new();
    for (key, property) in schema["properties"].as_object().into_iter().flatten() {
        let path = [path, std::slice::from_ref(key)].concat();
        found.extend(mirrored_in(property, &path));
        if let Some(name) = property["x-mcp-header"].as_str()
            && let Ok(header) = HeaderName::try_from(format!("mcp-param-{name}"))
        {
            found.push(Mirrored { path, header });
        }
    }
    found
}

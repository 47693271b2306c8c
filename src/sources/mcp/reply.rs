//! Turns what a server said into the `result` of conditions, and into a source's items.

use serde_json::{Value as Json, json};

use super::{conversation::Said, link::QUOTED_CHARS};
use crate::{
    expr::{Expr, Record, Scope, Value, parse_json, unreadable, value::why_unreadable},
    formats::{Rows, json},
    model::{ToolResult, text::excerpt},
    sources::error::{McpError, ReadError},
};

/// A tool's result or, if no tool was called, the list of tools.
#[derive(Debug)]
pub struct ToolReply {
    pub is_error: bool,
    pub text: String,
    json: Value,
    tools: Value,
}

impl ToolReply {
    pub(in crate::sources) fn of(said: Said) -> ToolReply {
        match said {
            Said::Tools(tools) => {
                let names = names_of(&tools);
                let json = to_value(&json!({"tools": tools}));
                ToolReply { is_error: false, text: names.join("\n"), json, tools: names.into() }
            }
            Said::Result { result, tools } => {
                let tools = match tools {
                    Ok(tools) => names_of(&tools).into(),
                    Err(cause) => unreadable(format!("the tools could not be listed: {cause}")),
                };
                let is_structured = !result["structuredContent"].is_null();
                let result = ToolResult::from_call(&result);
                let json = json_of(&result, is_structured);
                ToolReply { is_error: result.is_error, text: result.text, json, tools }
            }
        }
    }

    /// Returns the value that conditions know as `result`.
    pub fn to_result(&self) -> Value {
        Record::of([
            ("is_error", self.is_error.into()),
            ("text", self.text.as_str().into()),
            ("json", self.json.clone()),
            ("tools", self.tools.clone()),
        ])
    }

    /// Returns `result.json`, if the reply has any.
    pub fn json(&self) -> Option<&Value> {
        why_unreadable(&self.json).is_none().then_some(&self.json)
    }

    /// Whether the reply is an error that `condition` does not ask about, and so cannot be judged by it.
    pub fn is_error_unread_by(&self, condition: &Expr) -> bool {
        self.is_error && !condition.paths().any(|path| path == "result.is_error")
    }

    /// Words a reply that is an error.
    pub fn describe_error(&self) -> String {
        self.error().to_string()
    }

    fn error(&self) -> McpError {
        McpError::ToolFailed { text: Some(excerpt(&self.text, QUOTED_CHARS)).filter(|text| !text.is_empty()) }
    }

    /// Lists the items that `picker` picks from `result`, or else those in the reply's JSON.
    pub(super) fn rows(&self, picker: Option<&Expr>, scope: &Scope) -> Result<Rows, ReadError> {
        if self.is_error {
            return Err(self.error().into());
        }
        match (picker, self.json()) {
            (Some(picker), _) => Ok(Rows::picked(picker, scope, self.to_result())?),
            (None, Some(json)) => Ok(Rows::in_document(json.clone())?),
            (None, None) => Ok(json::rows(&self.text).map_err(|_| not_json(&self.text))?),
        }
    }
}

fn names_of(tools: &[Json]) -> Vec<String> {
    tools.iter().filter_map(|tool| tool["name"].as_str()).map(str::to_owned).collect()
}

fn json_of(result: &ToolResult, is_structured: bool) -> Value {
    // The text is read as any other source's is, which keeps the digits of long numbers and allows a code fence.
    if !is_structured && let Ok(document) = json::document_or_lines(&result.text) {
        return document;
    }
    match &result.json {
        Some(json) => to_value(json),
        None => unreadable(not_json(&result.text).to_string()),
    }
}

fn to_value(json: &Json) -> Value {
    parse_json(&json.to_string()).unwrap_or_else(unreadable)
}

fn not_json(text: &str) -> McpError {
    McpError::NotJson { start: excerpt(text, QUOTED_CHARS) }
}

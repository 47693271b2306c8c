//! Reads a tool's response, and makes the results that the agent gets.

use std::time::Duration;

use serde_json::{Map, Value, json, value::RawValue};

use crate::{
    guard::{message::Message, server::Server},
    model::text::{clip, excerpt},
    tasks::{CallEnding, MAX_CALL_BYTES},
};

const LIST_TOOLS_WITHIN: Duration = Duration::from_secs(5);
const MAX_ERROR_CHARS: usize = 2000;

/// Says how a round ended, given the server's response. Even an error of the protocol may come after the work, as
/// when a server finds its tool's output invalid.
pub fn ending_of(response: &Message) -> CallEnding {
    let Some(result) = response.raw(&["result"]).filter(|json| json.starts_with('{')) else {
        let message = response.string(&["error", "message"]);
        let error = clip(message.as_deref().unwrap_or("the response has no result"), MAX_ERROR_CHARS).into_owned();
        return CallEnding::Failed { error };
    };

    match response.string(&["result", "resultType"]).as_deref() {
        None | Some("complete") => {
            let is_error = response.raw(&["result", "isError"]).is_some_and(|json| !matches!(json, "false" | "null"));
            CallEnding::Returned { is_error, result_json: result_to_keep(result) }
        }
        Some("input_required") if result.len() <= MAX_CALL_BYTES => CallEnding::InputRequired {
            result_json: result.to_owned(),
            request_state: response.string(&["result", "requestState"]),
        },
        Some(other) => CallEnding::Failed {
            error: format!("the guard cannot follow this result of type `{}`", excerpt(other, 80)),
        },
    }
}

/// Returns a result whole if the daemon can keep that much, and otherwise without its images and other attachments.
fn result_to_keep(json: &str) -> Option<String> {
    if json.len() <= MAX_CALL_BYTES {
        return Some(json.to_owned());
    }
    let mut result: Value = serde_json::from_str(json).ok()?;
    for block in result.get_mut("content")?.as_array_mut()? {
        if block["type"] != "text" {
            *block = text_block("[roundsman: an attachment was too large to keep]");
        }
    }
    Some(result.to_string()).filter(|json| json.len() <= MAX_CALL_BYTES)
}

fn text_block(text: &str) -> Value {
    json!({ "type": "text", "text": text })
}

/// Adds a text block to a tool's result, and leaves the rest as it is.
pub fn with_note(response: &Message, note: &str) -> Message {
    response.with_appended(&["result", "content"], &text_block(note))
}

/// Answers with a result that the daemon has kept, if that is JSON.
pub fn stored(request: &Message, result_json: &str) -> Option<Message> {
    let result: &RawValue = serde_json::from_str(result_json).ok()?;
    Some(in_revision_of(request, request.reply(&result)))
}

/// Answers with a tool's error. Unlike an error of the protocol, its text is shown to the model.
pub fn error(request: &Message, text: &str) -> Message {
    in_revision_of(request, request.reply(&json!({ "content": [text_block(text)], "isError": true })))
}

/// Answers with a success that has only a text. There is none if the tool's `outputSchema` asks for data, because
/// clients reject a success without it, and the guard does not invent any.
pub fn success(request: &Message, text: &str, output_schema: Option<&Value>) -> Option<Message> {
    let mut result = json!({ "content": [text_block(text)], "isError": false });
    if let Some(schema) = output_schema {
        result["structuredContent"] = text_as_structure(text, schema)?;
    }
    Some(in_revision_of(request, request.reply(&result)))
}

/// Fits a text to the schema that SDKs declare for a tool that returns a plain string.
fn text_as_structure(text: &str, schema: &Value) -> Option<Value> {
    let field = schema["properties"]["result"].as_object()?;
    let is_any_string = field.get("type")? == "string" && field.keys().all(|key| key == "type" || key == "title");
    (is_any_string && schema["required"] == json!(["result"])).then(|| json!({ "result": text }))
}

/// Since 2026-07-28 every result must state its type.
fn in_revision_of(request: &Message, response: Message) -> Message {
    let path = ["result", "resultType"];
    if request.revision().is_some() && response.raw(&path).is_none() {
        return response.with(&path, &"complete");
    }
    response
}

/// Asks the server for a tool's `outputSchema`. A server that does not say is taken to have none.
pub async fn output_schema(call: &Message, tool: &str, server: &Server) -> Option<Value> {
    // The request needs the call's `_meta`, which names the revision and the client.
    let mut params = Map::new();
    if let Some(Value::Object(mut meta)) = call.get(&["params", "_meta"]) {
        meta.remove("progressToken");
        params.insert("_meta".into(), meta.into());
    }

    let searching = async {
        loop {
            let request = Message::notification("tools/list", json!(params)).with_new_id();
            let page = server.request(&request).await.ok()?.get(&["result"])?;

            if let Some(listed) = page["tools"].as_array()?.iter().find(|listed| listed["name"] == tool) {
                return Some(listed["outputSchema"].clone()).filter(Value::is_object);
            }
            params.insert("cursor".into(), page["nextCursor"].as_str()?.into());
        }
    };
    tokio::time::timeout(LIST_TOOLS_WITHIN, searching).await.ok()?
}

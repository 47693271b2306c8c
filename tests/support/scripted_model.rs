//! An OpenAI-compatible model that does what a test says, so that real agent runtimes can run offline. It speaks Chat
//! Completions and the Responses API.
//!
//! A marker in a user's message chooses a script. The model takes the script's next step in each of its answers.

use serde_json::{Value, json};

use super::{Reply, Server, list};

#[derive(Clone)]
pub enum Step {
    /// Answers in words, which ends the turn.
    Say(String),
    /// Calls a tool with these arguments.
    Call(String, Value),
    /// Begins an answer and never ends it.
    Hang,
}

impl Step {
    pub fn say(words: &str) -> Step {
        Step::Say(words.to_owned())
    }

    pub fn call(tool: &str, arguments: Value) -> Step {
        Step::Call(tool.to_owned(), arguments)
    }

    /// Returns a streamed answer of the Responses API. Arguments that are a text go to a custom tool, which takes any.
    fn response(&self) -> Reply {
        let id = fastrand::u64(..).to_string();
        let item = match self {
            Step::Say(words) => {
                let content = json!([{ "type": "output_text", "text": words }]);
                json!({ "type": "message", "id": format!("msg_{id}"), "role": "assistant", "content": content })
            }
            Step::Call(tool, Value::String(input)) => {
                json!({ "type": "custom_tool_call", "call_id": id, "name": tool, "input": input })
            }
            Step::Call(tool, arguments) => {
                json!({ "type": "function_call", "call_id": id, "name": tool, "arguments": arguments.to_string() })
            }
            Step::Hang => return Reply::hang(),
        };
        let done = json!({ "type": "response.output_item.done", "item": item });
        let completed = json!({ "type": "response.completed", "response": { "id": format!("resp_{id}") } });
        Reply::new(200, format!("data: {done}\n\ndata: {completed}\n\n")).with("content-type", "text/event-stream")
    }

    fn chat_completion(&self) -> Reply {
        let reply = match self {
            Step::Say(words) => stream(json!({ "role": "assistant", "content": words }), "stop"),
            Step::Call(tool, arguments) => {
                let function = json!({ "name": tool, "arguments": arguments.to_string() });
                let id = format!("call_{}", fastrand::u64(..));
                let call = json!({ "index": 0, "id": id, "type": "function", "function": function });
                stream(json!({ "role": "assistant", "tool_calls": [call] }), "tool_calls")
            }
            Step::Hang => Reply::hang(),
        };
        reply.with("content-type", "text/event-stream")
    }
}

/// Returns a streamed chat completion that has the whole message in its first chunk.
fn stream(message: Value, finish_reason: &str) -> Reply {
    let id = format!("chatcmpl-{}", fastrand::u64(..));
    let event = |choice: Value| {
        let chunk = json!({ "id": id, "object": "chat.completion.chunk", "model": "scripted", "choices": [choice] });
        format!("data: {chunk}\n\n")
    };
    let content = event(json!({ "index": 0, "delta": message, "finish_reason": null }));
    let end = event(json!({ "index": 0, "delta": {}, "finish_reason": finish_reason }));
    Reply::new(200, format!("{content}{end}data: [DONE]\n\n"))
}

/// A marker, such as `#digest`, and the steps that answer it. The last step is repeated if more are asked for.
pub type Script = (&'static str, Vec<Step>);

pub struct ScriptedModel {
    /// Its `requests` show what the runtime told the model.
    pub server: Server,
}

impl ScriptedModel {
    /// A conversation with no marker is answered with `NO_REPLY`.
    pub fn new(scripts: Vec<Script>) -> ScriptedModel {
        let server = Server::new(move |request| {
            let silence = Step::say("NO_REPLY");
            let step = |field: &str| next_step(&scripts, list(&request.json()[field])).unwrap_or(&silence);
            match request.path.as_str() {
                "/v1/chat/completions" => step("messages").chat_completion(),
                "/v1/responses" => step("input").response(),
                _ => Reply::new(404, ""),
            }
        });
        ScriptedModel { server }
    }

    pub fn base_url(&self) -> String {
        self.server.url("/v1")
    }
}

/// Finds the latest message with a marker, and skips one step for each answer since.
fn next_step<'a>(scripts: &'a [Script], messages: &[Value]) -> Option<&'a Step> {
    let mut answers = 0;
    for message in messages.iter().rev() {
        // In the Responses API a call is an item of its own, with no role.
        if message["role"] == "assistant" || message["type"].as_str().is_some_and(|kind| kind.ends_with("_call")) {
            answers += 1;
        } else if message["role"] == "user" {
            // The content is a text or a list of parts, and its JSON shows a marker in either.
            let content = message["content"].to_string();
            if let Some((_, steps)) = scripts.iter().find(|(marker, _)| content.contains(marker)) {
                return steps.get(answers).or(steps.last());
            }
        }
    }
    None
}

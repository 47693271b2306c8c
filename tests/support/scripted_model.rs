//! An OpenAI-compatible model that does what a test says, so that real agent runtimes can run offline.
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

    fn reply(&self) -> Reply {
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
            if request.path != "/v1/chat/completions" {
                return Reply::new(404, "");
            }
            let step = next_step(&scripts, list(&request.json()["messages"]));
            step.unwrap_or(&Step::say("NO_REPLY")).reply()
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
        if message["role"] == "assistant" {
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

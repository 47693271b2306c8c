//! Writes conversations as each runtime does.

use chrono::{DateTime, SecondsFormat, TimeDelta, Utc};
use serde_json::{Value, json};

use super::{Site, now};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Format {
    Claude,
    Codex,
    OldCodex,
    OpenClaw,
    Plain,
}

impl Format {
    pub const ALL: [Format; 5] = [Format::Claude, Format::Codex, Format::OldCodex, Format::OpenClaw, Format::Plain];
}

/// A call that one of OpenClaw's wrappers makes.
pub struct InnerCall {
    pub name: &'static str,
    pub arguments: Value,
    pub output: String,
    pub details: Value,
}

pub struct Transcript {
    format: Format,
    session: String,
    at: DateTime<Utc>,
    calls: usize,
    lines: Vec<Value>,
}

impl Transcript {
    /// Its lines are a second apart.
    pub fn new(format: Format, session: &str, minutes_ago: i64) -> Transcript {
        let at = now() - TimeDelta::minutes(minutes_ago);
        let mut transcript = Transcript { format, session: session.into(), at, calls: 0, lines: Vec::new() };
        match format {
            Format::Codex | Format::OldCodex => transcript.codex("session_meta", json!({ "id": session })),
            Format::OpenClaw => transcript.add(json!({ "type": "session", "version": 3, "id": session })),
            Format::Claude => transcript.add(json!({ "type": "file-history-snapshot", "snapshot": {} })),
            Format::Plain => {}
        }
        transcript
    }

    fn add(&mut self, mut line: Value) {
        self.at += TimeDelta::seconds(1);
        line["timestamp"] = self.at.to_rfc3339_opts(SecondsFormat::Millis, true).into();
        self.lines.push(line);
    }

    fn codex(&mut self, kind: &str, payload: Value) {
        self.add(json!({ "type": kind, "payload": payload }));
    }

    fn claude(&mut self, role: &str, content: Value) {
        let message = json!({ "role": role, "content": content, "stop_reason": null });
        self.add(json!({ "type": role, "sessionId": self.session, "isSidechain": false, "message": message }));
    }

    fn openclaw(&mut self, message: Value) {
        self.add(json!({ "type": "message", "message": message }));
    }

    pub fn user(&mut self, text: &str) -> &mut Self {
        let said =
            |text| json!({ "type": "message", "role": "user", "content": [{ "type": "input_text", "text": text }] });
        match self.format {
            Format::Claude => self.claude("user", text.into()),
            Format::Codex | Format::OldCodex => {
                self.codex("response_item", said("<environment_context/>"));
                self.codex("response_item", said(text));
                let item = json!({ "type": "UserMessage", "content": [{ "type": "text", "text": text }] });
                let (new, old) = (
                    json!({ "type": "item_completed", "item": item }),
                    json!({ "type": "user_message", "message": text }),
                );
                self.codex("event_msg", if self.format == Format::Codex { new } else { old });
            }
            Format::OpenClaw => self.openclaw(json!({ "role": "user", "content": [{ "type": "text", "text": text }] })),
            Format::Plain => self.add(json!({ "role": "user", "content": text })),
        }
        self
    }

    fn speak(&mut self, text: &str, stop: &str) {
        match self.format {
            Format::Claude => self.claude("assistant", json!([{ "type": "text", "text": text }])),
            Format::Codex | Format::OldCodex => {
                let item = json!({ "type": "AgentMessage", "content": [{ "type": "Text", "text": text }] });
                let (new, old) = (
                    json!({ "type": "item_completed", "item": item }),
                    json!({ "type": "agent_message", "message": text }),
                );
                self.codex("event_msg", if self.format == Format::Codex { new } else { old });
                let content = json!([{ "type": "output_text", "text": text }]);
                self.codex("response_item", json!({ "type": "message", "role": "assistant", "content": content }));
            }
            Format::OpenClaw => {
                self.openclaw(
                    json!({ "role": "assistant", "content": [{ "type": "text", "text": text }], "stopReason": stop }),
                );
            }
            Format::Plain => self.add(json!({ "role": "assistant", "content": text })),
        }
    }

    /// Words that do not end the turn.
    pub fn says(&mut self, text: &str) -> &mut Self {
        self.speak(text, "toolUse");
        self
    }

    pub fn answers(&mut self, text: &str) -> &mut Self {
        self.speak(text, "stop");
        match self.format {
            Format::Claude => self.add(json!({ "type": "system", "subtype": "turn_duration" })),
            Format::Codex => self.codex("event_msg", json!({ "type": "task_complete", "last_agent_message": text })),
            Format::OpenClaw => {
                let content = json!([{ "type": "text", "text": text }]);
                self.openclaw(json!({ "role": "assistant", "provider": "openclaw", "model": "delivery-mirror", "content": content, "stopReason": "stop" }));
            }
            Format::OldCodex | Format::Plain => {}
        }
        self
    }

    pub fn calls(&mut self, name: &str, arguments: Value, exit: i32, output: &str) -> &mut Self {
        let id = self.next_call_id();
        match self.format {
            Format::Claude => {
                self.claude("assistant", json!([{ "type": "tool_use", "id": id, "name": name, "input": arguments }]));
                let output = if exit == 0 { output.to_owned() } else { format!("Exit code {exit}\n{output}") };
                self.claude(
                    "user",
                    json!([{ "type": "tool_result", "tool_use_id": id, "is_error": exit != 0, "content": output }]),
                );
            }
            Format::Codex | Format::OldCodex => {
                self.codex(
                    "response_item",
                    json!({ "type": "function_call", "name": name, "call_id": id, "arguments": arguments.to_string() }),
                );
                let output = match self.format {
                    Format::Codex => format!("Exit code: {exit}\nWall time: 1 seconds\nOutput:\n{output}"),
                    _ => json!({ "output": output, "metadata": { "exit_code": exit } }).to_string(),
                };
                self.codex("response_item", json!({ "type": "function_call_output", "call_id": id, "output": output }));
            }
            Format::OpenClaw => {
                self.openclaw_call(&id, name, &arguments);
                self.openclaw_result(&id, false, output, json!({ "status": "completed", "exitCode": exit }));
            }
            Format::Plain => {
                let call = json!({ "id": id, "function": { "name": name, "arguments": arguments.to_string() } });
                self.add(json!({ "role": "assistant", "content": null, "tool_calls": [call] }));
                self.add(json!({ "role": "tool", "tool_call_id": id, "content": output, "exit_code": exit }));
            }
        }
        self
    }

    pub fn runs(&mut self, command: &str, exit: i32, output: &str) -> &mut Self {
        let (name, command) = match self.format {
            Format::Claude => ("Bash", json!(command)),
            Format::Codex => ("shell_command", json!(command)),
            Format::OldCodex => ("shell", json!(["bash", "-lc", command])),
            Format::OpenClaw | Format::Plain => ("exec", json!(command)),
        };
        self.calls(name, json!({ "command": command }), exit, output)
    }

    fn next_call_id(&mut self) -> String {
        self.calls += 1;
        format!("c{}", self.calls)
    }

    /// Calls a tool that has no exit code. `is_error` is whether the runtime marks the result as a failure.
    pub fn uses(&mut self, name: &str, arguments: Value, is_error: bool, output: &str) -> &mut Self {
        let id = self.next_call_id();
        match self.format {
            Format::Claude => {
                self.claude("assistant", json!([{ "type": "tool_use", "id": id, "name": name, "input": arguments }]));
                let result =
                    json!({ "type": "tool_result", "tool_use_id": id, "is_error": is_error, "content": output });
                self.claude("user", json!([result]));
            }
            Format::Codex | Format::OldCodex => {
                let call =
                    json!({ "type": "function_call", "name": name, "call_id": id, "arguments": arguments.to_string() });
                self.codex("response_item", call);
                // These results have no flag, so a failure is stated in the text.
                let output = if is_error { format!("tool call error: {output}") } else { output.to_owned() };
                self.codex("response_item", json!({ "type": "function_call_output", "call_id": id, "output": output }));
            }
            Format::OpenClaw => {
                self.openclaw_call(&id, name, &arguments);
                self.openclaw_result(&id, is_error, output, json!({}));
            }
            Format::Plain => {
                let call = json!({ "id": id, "function": { "name": name, "arguments": arguments.to_string() } });
                self.add(json!({ "role": "assistant", "content": null, "tool_calls": [call] }));
                let mut result = json!({ "role": "tool", "tool_call_id": id, "content": output });
                if is_error {
                    result["is_error"] = true.into();
                }
                self.add(result);
            }
        }
        self
    }

    fn openclaw_call(&mut self, id: &str, name: &str, arguments: &Value) {
        let content = json!([{ "type": "toolCall", "id": id, "name": name, "arguments": arguments }]);
        self.openclaw(json!({ "role": "assistant", "content": content, "stopReason": "toolUse" }));
    }

    fn openclaw_result(&mut self, id: &str, is_error: bool, output: &str, details: Value) {
        let content = json!([{ "type": "text", "text": output }]);
        self.openclaw(
            json!({ "role": "toolResult", "toolCallId": id, "content": content, "details": details, "isError": is_error }),
        );
    }

    /// Calls a tool of OpenClaw's whose result says how it went in its `details` alone.
    pub fn uses_with_details(&mut self, name: &str, arguments: Value, output: &str, details: Value) -> &mut Self {
        let id = self.next_call_id();
        self.openclaw_call(&id, name, &arguments);
        self.openclaw_result(&id, false, output, details);
        self
    }

    /// Calls one of OpenClaw's wrappers, `tool_call` or `exec` with `code`, which makes the inner calls and then ends
    /// with this error, if any.
    pub fn wraps(&mut self, wrapper: &str, arguments: Value, inner: &[InnerCall], error: Option<&str>) -> &mut Self {
        let id = self.next_call_id();
        self.openclaw_call(&id, wrapper, &arguments);
        for (number, call) in inner.iter().enumerate() {
            let details = json!({
                "parentToolCallId": id,
                "toolCallId": format!("{id}:{number}"),
                "toolName": call.name,
                "input": call.arguments,
                "result": { "content": [{ "type": "text", "text": call.output }], "details": call.details },
                "isError": call.details["status"] == "error",
            });
            let kind = "openclaw.nested-tool.v1";
            self.openclaw(json!({ "role": "custom", "customType": kind, "content": "", "details": details }));
        }
        let details = match error {
            Some(error) => json!({ "status": "error", "error": error }),
            None => json!({ "status": "completed" }),
        };
        self.openclaw_result(&id, error.is_some(), &details.to_string(), details);
        self
    }

    /// Runs a script of Codex's, during which these items complete.
    pub fn scripts(&mut self, code: &str, items: &[Value], output: &str) -> &mut Self {
        let id = self.next_call_id();
        self.codex(
            "response_item",
            json!({ "type": "custom_tool_call", "name": "exec", "call_id": id, "input": code }),
        );
        for item in items {
            self.codex("event_msg", json!({ "type": "item_completed", "item": item }));
        }
        self.codex("response_item", json!({ "type": "custom_tool_call_output", "call_id": id, "output": output }));
        self
    }

    /// The lines that have been added since this was last called.
    pub fn take(&mut self) -> String {
        self.lines.drain(..).map(|line| format!("{line}\n")).collect()
    }

    /// The same, into an OpenClaw agent's database, with long events compressed.
    pub fn store(&mut self, site: &Site, path: &str) {
        std::fs::create_dir_all(site.path(path).parent().unwrap()).unwrap();
        let mut database = site.sqlite(path);
        database.execute(
            "PRAGMA journal_mode = WAL; CREATE TABLE IF NOT EXISTS transcript_events (session_id TEXT, seq INTEGER, \
             event_json TEXT, created_at INTEGER, event_zstd BLOB, PRIMARY KEY (session_id, seq))",
        );
        for line in self.take().lines() {
            let (json, frame) = match line.len() {
                ..1024 => (format!("'{}'", line.replace('\'', "''")), "NULL".into()),
                _ => ("NULL".into(), format!("x'{}'", hex::encode(compressed(line)))),
            };
            let (session, at) = (&self.session, self.at.timestamp_millis());
            database.execute(&format!(
                "INSERT INTO transcript_events SELECT '{session}', COUNT(*), {json}, {at}, {frame} FROM transcript_events WHERE session_id = '{session}'"
            ));
        }
    }
}

pub fn compressed(text: &str) -> Vec<u8> {
    ruzstd::encoding::compress_to_vec(text.as_bytes(), ruzstd::encoding::CompressionLevel::Fastest)
}

//! A JSON-RPC message that is kept as its text, so that no field, digit or escape changes on its way.

use std::{collections::HashSet, fmt};

use serde::{
    Deserializer, Serialize, Serializer,
    de::{MapAccess, Visitor},
    ser,
};
use serde_json::{Value, json, value::RawValue};

use super::error::{MessageError, ServerError};
use crate::model::text::excerpt;

pub const TOOL_CALL: &str = "tools/call";
pub const INITIALIZE: &str = "initialize";
pub const INITIALIZED: &str = "notifications/initialized";
pub const CANCELLED: &str = "notifications/cancelled";
pub const PROGRESS: &str = "notifications/progress";

/// The keys that decide what a server does, in a message and in the `params` of a tool call.
const MESSAGE_KEYS: [&str; 3] = ["id", "method", "params"];
const CALL_KEYS: [&str; 2] = ["name", "arguments"];

/// An error quotes this many characters of what a server sent.
const QUOTED_CHARS: usize = 200;

/// A request's id or a progress token, as JSON text.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Id(String);

impl Id {
    /// Reads a string or a number. A string loses its needless escapes, because the peer may echo it without them.
    pub fn read(json: &str) -> Option<Id> {
        if let Ok(text) = serde_json::from_str::<String>(json) {
            return Some(Id(to_json(&text)));
        }
        let is_number = json.starts_with(|first: char| first == '-' || first.is_ascii_digit());
        is_number.then(|| Id(json.to_owned()))
    }
}

impl Serialize for Id {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serde_json::from_str::<&RawValue>(&self.0).map_err(ser::Error::custom)?.serialize(serializer)
    }
}

#[derive(Debug, Clone)]
pub struct Message {
    /// One line of valid JSON.
    text: String,
    id: Option<Id>,
    method: Option<String>,
}

/// What one line, event or body holds.
pub enum Frame {
    Single(Message),
    Batch(Vec<Result<Message, MessageError>>),
}

impl Frame {
    pub fn parse(bytes: Vec<u8>) -> Result<Frame, MessageError> {
        if !bytes.trim_ascii_start().starts_with(b"[") {
            return Message::parse(bytes).map(Frame::Single);
        }
        let members: Vec<&RawValue> = serde_json::from_slice(&bytes).map_err(MessageError::NotJson)?;
        if members.is_empty() {
            return Err(MessageError::NotJsonRpc);
        }
        Ok(Frame::Batch(members.iter().map(|member| Message::parse(member.get().into())).collect()))
    }

    /// Returns the messages, if all of them are valid.
    pub fn into_messages(self) -> Result<Vec<Message>, MessageError> {
        match self {
            Frame::Single(message) => Ok(vec![message]),
            Frame::Batch(messages) => messages.into_iter().collect(),
        }
    }
}

/// Reads a line, an event or a body from the server.
pub fn read_messages(bytes: Vec<u8>) -> Result<Vec<Message>, ServerError> {
    let start = start_of(&bytes).to_vec();
    Frame::parse(bytes).and_then(Frame::into_messages).map_err(|_| ServerError::Junk(quote(&start)))
}

/// Returns the start of what a server sent, for an error.
pub fn quote(bytes: &[u8]) -> String {
    excerpt(&String::from_utf8_lossy(start_of(bytes)), QUOTED_CHARS)
}

fn start_of(bytes: &[u8]) -> &[u8] {
    // A character has at most four bytes.
    &bytes[..bytes.len().min(4 * QUOTED_CHARS)]
}

impl Message {
    pub fn parse(bytes: Vec<u8>) -> Result<Message, MessageError> {
        let mut text = String::from_utf8(bytes).map_err(|_| MessageError::NotUtf8)?;
        let members = members(&text)
            .map_err(|cause| if cause.is_data() { MessageError::NotJsonRpc } else { MessageError::NotJson(cause) })?;
        let member = |name: &str| members.iter().rfind(|(key, _)| key == name).map(|&(_, value)| value);

        let id = member("id").and_then(Id::read);
        let method = member("method").and_then(|json| serde_json::from_str::<String>(json).ok());
        let has_outcome = member("result").is_some() || member("error").is_some();
        let is_response = has_outcome && member("method").is_none_or(|json| json == "null");
        if member("jsonrpc").is_none() || (method.is_none() && !is_response) {
            return Err(MessageError::NotJsonRpc);
        }

        // In valid JSON a line break is only white space. A reader of lines would take its parts for other messages.
        if memchr::memchr2(b'\r', b'\n', text.as_bytes()).is_some() {
            text = text.replace(['\r', '\n'], " ");
        }
        Ok(Message { text, id, method })
    }

    pub fn notification(method: &str, params: Value) -> Message {
        let text = to_json(&json!({ "jsonrpc": "2.0", "method": method, "params": params }));
        Message { text, id: None, method: Some(method.to_owned()) }
    }

    /// Makes an error response. It has no id if the request's could not be read.
    pub fn error(id: Option<&Id>, code: i64, text: &str) -> Message {
        Message::response(id, "error", &json!({ "code": code, "message": text }))
    }

    /// Makes an error response to this request.
    pub fn reply_error(&self, code: i64, text: &str) -> Message {
        Message::error(self.id(), code, text)
    }

    /// Makes a response to this request that has a result.
    pub fn reply(&self, result: &impl Serialize) -> Message {
        Message::response(self.id(), "result", result)
    }

    fn response(id: Option<&Id>, key: &str, outcome: &impl Serialize) -> Message {
        let id_json = id.map_or("null", |id| &id.0);
        let text = format!(r#"{{"jsonrpc":"2.0","id":{id_json},"{key}":{}}}"#, to_json(outcome));
        Message { text, id: id.cloned(), method: None }
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn into_text(self) -> String {
        self.text
    }

    pub fn id(&self) -> Option<&Id> {
        self.id.as_ref()
    }

    pub fn method(&self) -> Option<&str> {
        self.method.as_deref()
    }

    pub fn has_method(&self, method: &str) -> bool {
        self.method() == Some(method)
    }

    pub fn is_response(&self) -> bool {
        self.method.is_none()
    }

    /// Tells whether this request stays open for as long as the agent wants notifications.
    pub fn is_subscription(&self) -> bool {
        self.has_method("subscriptions/listen")
    }

    /// Returns the protocol's revision if the request names one, as all do since 2026-07-28.
    pub fn revision(&self) -> Option<String> {
        self.string(&["params", "_meta", "io.modelcontextprotocol/protocolVersion"])
    }

    /// Returns the JSON text at a path of keys.
    pub fn raw(&self, path: &[&str]) -> Option<&str> {
        path.iter().try_fold(self.text(), |object, key| member(object, key))
    }

    /// Returns the value at a path of keys. It is also `None` for JSON that a `Value` cannot hold, such as `1e999`.
    pub fn get(&self, path: &[&str]) -> Option<Value> {
        serde_json::from_str(self.raw(path)?).ok()
    }

    pub fn string(&self, path: &[&str]) -> Option<String> {
        serde_json::from_str(self.raw(path)?).ok()
    }

    /// Returns the id or the progress token at a path of keys.
    pub fn id_at(&self, path: &[&str]) -> Option<Id> {
        Id::read(self.raw(path)?)
    }

    /// Returns a copy with one value set, which must not be the id or the method. The other values keep their text.
    pub fn with(&self, path: &[&str], value: &impl Serialize) -> Message {
        self.with_json(path, &to_json(value))
    }

    /// Returns a copy with a value added to the end of an array. Anything else at the path is replaced by an array.
    pub fn with_appended(&self, path: &[&str], value: &impl Serialize) -> Message {
        let value = to_json(value);
        let items = self.raw(path).and_then(|array| array.strip_prefix('[')?.strip_suffix(']'));
        match items.filter(|items| !items.trim().is_empty()) {
            Some(items) => self.with_json(path, &format!("[{items},{value}]")),
            None => self.with_json(path, &format!("[{value}]")),
        }
    }

    pub fn with_id(&self, id: &Id) -> Message {
        Message { id: Some(id.clone()), ..self.with_json(&["id"], &id.0) }
    }

    /// Returns this message as a request of the guard's own, with an id that the agent cannot be using.
    pub fn with_new_id(&self) -> Message {
        self.with_id(&Id(format!("\"roundsman-{}\"", uuid::Uuid::new_v4())))
    }

    fn with_json(&self, path: &[&str], json: &str) -> Message {
        Message { text: set(&self.text, path, json), id: self.id.clone(), method: self.method.clone() }
    }

    /// Fails if a server could find another tool call in this message than the guard does.
    ///
    /// Parsers differ in which of two equal keys they take, and Go's ignores the case of a key.
    pub fn check_unambiguous(&self) -> Result<(), MessageError> {
        check_keys(&self.text, &MESSAGE_KEYS)?;
        if !self.has_method(TOOL_CALL) {
            return Ok(());
        }

        let params = self.raw(&["params"]).ok_or(MessageError::IncompleteCall)?;
        if self.id.is_none() || self.string(&["params", "name"]).is_none() {
            return Err(MessageError::IncompleteCall);
        }
        check_keys(params, &CALL_KEYS)?;
        match member(params, "arguments") {
            Some(arguments) if arguments.starts_with('{') => check_keys(arguments, &[]),
            _ => Ok(()),
        }
    }
}

/// Fails if an object repeats a key, or has one of `exact_keys` in another case.
fn check_keys(object: &str, exact_keys: &[&str]) -> Result<(), MessageError> {
    let mut seen = HashSet::new();
    for (key, _) in members(object).map_err(MessageError::NotJson)? {
        // Upper case comes first, because that turns the long s into an ordinary one.
        let folded = key.to_uppercase().to_lowercase();
        let is_misspelled = folded != key && exact_keys.contains(&folded.as_str());
        if is_misspelled || !seen.insert(key.clone()) {
            return Err(MessageError::AmbiguousKey(key));
        }
    }
    Ok(())
}

fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("every map in a message has text keys")
}

/// Returns `object` with `json` at a path of keys. Objects on the way are made if they are missing.
fn set(object: &str, path: &[&str], json: &str) -> String {
    let Some((first, rest)) = path.split_first() else { return json.to_owned() };
    let value = set(member(object, first).unwrap_or("{}"), rest, json);

    // What is not an object has no members to keep.
    let mut members = members(object).unwrap_or_default();
    match members.iter_mut().rfind(|(key, _)| key == first) {
        Some((_, old_value)) => *old_value = &value,
        None => members.push((first.to_string(), &value)),
    }
    let members: Vec<String> = members.iter().map(|(key, value)| format!("{}:{value}", to_json(key))).collect();
    format!("{{{}}}", members.join(","))
}

fn member<'a>(object: &'a str, name: &str) -> Option<&'a str> {
    members(object).ok()?.into_iter().rfind(|(key, _)| key == name).map(|(_, value)| value)
}

/// Returns an object's keys, repeated ones too, each with the text of its value.
fn members(object: &str) -> serde_json::Result<Vec<(String, &str)>> {
    struct Members;

    impl<'de> Visitor<'de> for Members {
        type Value = Vec<(String, &'de str)>;

        fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
            formatter.write_str("an object")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
            let mut members = Vec::new();
            while let Some((key, value)) = map.next_entry::<String, &RawValue>()? {
                members.push((key, value.get()));
            }
            Ok(members)
        }
    }

    let mut deserializer = serde_json::Deserializer::from_str(object);
    let members = deserializer.deserialize_map(Members)?;
    deserializer.end()?;
    Ok(members)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Message {
        Message::parse(text.into()).unwrap()
    }

    #[test]
    fn an_edit_leaves_the_other_values_as_they_were_written() {
        let odd = r#""n":1e999,"big":123456789012345678901234567890,"half":"\ud83d""#;
        let response = parse(&format!(r#"{{"jsonrpc":"2.0","id":1,"result":{{"content":[{{{odd}}}],{odd}}}}}"#));
        let edited = response.with_appended(&["result", "content"], &7).with(&["result", "_meta", "a"], &true);
        let expected = format!(r#"{{"content":[{{{odd}}},7],{odd},"_meta":{{"a":true}}}}"#);
        assert_eq!(edited.raw(&["result"]), Some(expected.as_str()));
        assert_eq!(response.reply(&json!({})).with_appended(&["result", "a"], &1).raw(&["result", "a"]), Some("[1]"));
    }

    #[test]
    fn escapes_hide_neither_a_call_nor_its_id() {
        let call = parse(r#"{"jsonrpc":"2.0","id":"\u0061","\u006dethod":"tools\/call","params":{"name":"x"}}"#);
        assert!(call.has_method(TOOL_CALL));
        assert_eq!(call.id(), Id::read(r#""a""#).as_ref());
        assert_ne!(Id::read("1"), Id::read(r#""1""#));
    }

    #[test]
    fn a_message_is_always_one_line() {
        assert_eq!(parse("{\"jsonrpc\":\"2.0\",\r\"method\":\n\"a\"}").text(), r#"{"jsonrpc":"2.0", "method": "a"}"#);
    }

    #[test]
    fn a_call_that_parsers_could_read_differently_is_refused() {
        for members in [
            r#""id":1,"method":"tools/call","method":"ping""#,
            r#""id":1,"method":"ping","Method":"tools/call""#,
            r#""id":1,"result":{},"METHOD":"tools/call""#,
            r#""id":1,"method":"tools/call","params":{"name":"a"},"paramſ":{"name":"b"}"#,
            r#""id":1,"method":"tools/call","params":{"name":"a","n\u0061me":"b"}"#,
            r#""id":1,"method":"tools/call","params":{"name":"a","Name":"b"}"#,
            r#""id":1,"method":"tools/call","params":{"name":"a","arguments":{"title":"a","title":"b"}}"#,
            r#""id":1,"method":"tools/call","params":["a",{}]"#,
            r#""id":null,"method":"tools/call","params":{"name":"a"}"#,
            r#""method":"tools/call","params":{"name":"a"}"#,
        ] {
            assert!(parse(&format!(r#"{{"jsonrpc":"2.0",{members}}}"#)).check_unambiguous().is_err(), "{members}");
        }
    }

    #[test]
    fn a_log_line_in_json_is_no_message() {
        for line in [r#"{"method":"GET","status":200}"#, r#"{"jsonrpc":"2.0","id":1}"#, "[]", "[1]", "7", "{} {}"] {
            assert!(Frame::parse(line.into()).and_then(Frame::into_messages).is_err(), "{line}");
        }
    }
}

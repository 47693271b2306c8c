//! What each runtime's tools do.

use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    sync::LazyLock,
};

use regex::Regex;
use serde_json::Value;

use super::{
    call::{Call, Tool},
    json::{field, list},
    turn::{Entry, Speech, Todo},
};

/// This many bytes are kept of each end of a long input.
const INPUT_END: usize = 1500;

/// Leaves out the middle of a long text, and keeps `each` bytes at each end.
pub fn ends(text: &str, each: usize) -> String {
    if text.len() <= 2 * each {
        return text.to_owned();
    }
    // A word that is cut is dropped, because half of a secret is no longer recognised as one.
    let is_in_word = |c: char| c.is_ascii_alphanumeric() || "-_+/=.".contains(c);
    let head = text[..text.floor_char_boundary(each)].trim_end_matches(is_in_word);
    let tail = text[text.floor_char_boundary(text.len() - each)..].trim_start_matches(is_in_word);
    format!("{head}\n{tail}")
}

fn gather_texts(value: &Value, into: &mut String) {
    match value {
        _ if into.len() > 2 * INPUT_END => {}
        Value::String(text) => into.extend([&ends(text, INPUT_END), "\n"]),
        Value::Array(items) => {
            for item in items {
                gather_texts(item, into);
            }
        }
        Value::Object(fields) => {
            for item in fields.values() {
                gather_texts(item, into);
            }
        }
        Value::Null | Value::Bool(_) | Value::Number(_) => {}
    }
}

/// A command line, or a list of words of which `bash -lc SCRIPT` stands for its script.
fn command_of(command: &Value) -> String {
    let words: Vec<&str> = list(command).iter().filter_map(Value::as_str).chain(command.as_str()).collect();
    match words[..] {
        [_, "-c" | "-lc", script] => ends(script, INPUT_END),
        _ => ends(&words.join(" "), INPUT_END),
    }
}

pub fn todos(items: &Value) -> Vec<Todo> {
    let todo = |item: &Value| {
        let content = field(item, &["content", "step", "subject", "text", "title"]).or(item.as_str())?.to_owned();
        let status = item["status"].as_str().unwrap_or(if item["done"] == true { "completed" } else { "pending" });
        Some(Todo { id: String::new(), content, status: status.to_owned() })
    };
    list(items).iter().filter_map(todo).collect()
}

fn word(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

fn schedules_by_command(command: &str) -> bool {
    static LATER: LazyLock<Regex> = LazyLock::new(|| {
        let pattern =
            r"(?-u)\|\s*(crontab|at)\s|\bsystemd-run\b|\bnohup\s|\bopenclaw (cron|automations) (add|create)\b";
        Regex::new(pattern).expect("a test compiles it")
    });
    LATER.is_match(command)
}

/// Lists the files that an editing tool names, in its arguments or in its patch.
fn edited_paths(arguments: &Value) -> Vec<String> {
    let named = field(arguments, &["file_path", "path", "notebook_path"]);
    let patch = arguments.as_str().or(field(arguments, &["input", "patch"])).unwrap_or_default();
    let patched =
        patch.lines().filter_map(|line| line.strip_prefix("*** ")?.split_once(" File: ")).map(|(_, path)| path);
    let listed = list(&arguments["paths"]).iter().filter_map(Value::as_str);
    named.into_iter().chain(listed).chain(patched).take(100).map(str::to_owned).collect()
}

/// Reads a tool call. A tool that keeps todos, polls or speaks gives an entry of that kind.
pub fn call(id: &str, name: &str, arguments: &Value) -> Vec<Entry> {
    let poll = |handle: &Value| Entry::Poll { call: record(id, name, arguments), handle: word(handle) };
    let entry = match name.to_ascii_lowercase().as_str() {
        "todowrite" => Entry::Todos(todos(&arguments["todos"])),
        "update_plan" | "progress_card" => Entry::Todos(todos(&arguments["plan"])),
        "taskcreate" => {
            Entry::NewTodo(Todo { id: id.to_owned(), content: word(&arguments["subject"]), status: "pending".into() })
        }
        "taskupdate" => {
            let Some(status) = arguments["status"].as_str() else { return Vec::new() };
            Entry::TodoStatus { id: word(&arguments["taskId"]), status: status.to_owned() }
        }
        "write_stdin" => poll(&arguments["session_id"]),
        "taskoutput" => poll(&arguments["task_id"]),
        "bashoutput" => poll(&arguments["bash_id"]),
        "process" if matches!(arguments["action"].as_str(), Some("poll" | "log")) => poll(&arguments["sessionId"]),
        // An OpenClaw agent can speak through this tool, and then end its turn in silence.
        "message" => {
            let said = message_words(arguments).map(|words| Entry::Said(words.into(), Speech::Sent));
            return [Entry::Call(record(id, name, arguments))].into_iter().chain(said).collect();
        }
        _ => Entry::Call(record(id, name, arguments)),
    };
    vec![entry]
}

fn message_words(arguments: &Value) -> Option<&str> {
    field(arguments, &["message", "text", "content"]).filter(|words| !words.trim().is_empty())
}

/// Tells what a tool does from its name in lower case, and from its arguments.
fn tool_of(name: &str, arguments: &Value, has_command: bool) -> Tool {
    let action = arguments["action"].as_str().unwrap_or_default();
    match name {
        "exec" | "tool_search_code" if arguments.is_string() || arguments["code"].is_string() => Tool::Script,
        "bash" | "exec" | "shell" | "shell_command" | "exec_command" | "local_shell" if has_command => Tool::Shell,
        "write" | "edit" | "multiedit" | "notebookedit" | "apply_patch" => Tool::Edit,
        "read" | "grep" | "glob" | "ls" | "find" | "websearch" | "web_search" | "webfetch" | "web_fetch"
        | "view_image" | "tasklist" | "taskget" | "toolsearch" | "tool_search" | "tool_describe" | "memory_search"
        | "memory_get" | "wait" => Tool::Look,
        "message" if message_words(arguments).is_some() => Tool::Message,
        "message" | "process" if matches!(action, "read" | "search" | "list") => Tool::Look,
        _ => Tool::Other,
    }
}

/// Finds the argument that names what a call acts on.
fn named_target(arguments: &Value) -> String {
    const NAMES: [&str; 13] = [
        "file_path",
        "path",
        "url",
        "targetUrl",
        "to",
        "target",
        "recipient",
        "channel",
        "title",
        "name",
        "query",
        "pattern",
        "description",
    ];
    let an_id = || {
        let is_id = |name: &str| name == "id" || name.ends_with("_id") || name.ends_with("Id");
        arguments.as_object()?.iter().find(|(name, _)| is_id(name)).map(|(_, id)| word(id))
    };
    let target = field(arguments, &NAMES).map(str::to_owned).or_else(an_id);
    ends(&target.unwrap_or_default(), INPUT_END)
}

/// Hashes the arguments in any order, and without the time limit, which an agent often raises when it tries again.
fn hash_of(arguments: &Value) -> u64 {
    let hasher = BuildHasherDefault::<DefaultHasher>::default();
    let Some(fields) = arguments.as_object() else { return hasher.hash_one(arguments) };
    let kept = fields.iter().filter(|(name, _)| !name.starts_with("timeout"));
    kept.map(|field| hasher.hash_one(field)).fold(0, u64::wrapping_add)
}

/// Makes the record of a call that has no result yet.
pub fn record(id: &str, name: &str, arguments: &Value) -> Call {
    let lower_name = name.to_ascii_lowercase();
    let command = ["command", "cmd"].iter().map(|key| command_of(&arguments[key])).find(|command| !command.is_empty());
    let tool = tool_of(&lower_name, arguments, command.is_some());
    let action = arguments["action"].as_str().unwrap_or_default();
    let (input, arguments_hash) = match command {
        Some(command) if tool == Tool::Shell => {
            let hash = hash_of(&command.as_str().into());
            (command, hash)
        }
        _ => {
            let mut texts = String::new();
            gather_texts(arguments, &mut texts);
            (texts, hash_of(arguments))
        }
    };

    let schedules = match lower_name.as_str() {
        "croncreate" | "schedulewakeup" | "sessions_spawn" => true,
        "cron" | "automations" => matches!(action, "add" | "create" | "update"),
        _ if arguments["run_in_background"] == true || arguments["background"] == true => true,
        _ => tool == Tool::Shell && schedules_by_command(&input),
    };
    Call {
        id: id.to_owned(),
        name: name.to_owned(),
        tool,
        action: action.to_owned(),
        input,
        named_target: named_target(arguments),
        arguments_hash,
        paths: if tool == Tool::Edit { edited_paths(arguments) } else { Vec::new() },
        schedules,
        unrecorded_calls: usize::from(tool == Tool::Script),
        ..Call::default()
    }
}

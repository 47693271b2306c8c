//! What each runtime's tools do, and how their results say how it went.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use super::{
    call::{Call, CallResult, Status, Tool},
    json::{field, list, text_of},
    turn::{Entry, Speech, Todo},
};

/// This many bytes are kept of each end of a long input or output.
const INPUT_END: usize = 1500;
const OUTPUT_END: usize = 1000;

fn ends(text: &str, each: usize) -> String {
    if text.len() <= 2 * each {
        return text.to_owned();
    }
    format!("{}\n{}", &text[..text.floor_char_boundary(each)], &text[text.floor_char_boundary(text.len() - each)..])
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
pub fn command_of(command: &Value) -> String {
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
    named.into_iter().chain(patched).take(100).map(str::to_owned).collect()
}

/// Reads a tool call. A tool that only keeps todos, polls or speaks gives an entry of that kind instead.
pub fn call(id: &str, name: &str, arguments: &Value) -> Option<Entry> {
    let id = id.to_owned();
    let own_name = name.to_owned();
    let name = name.to_ascii_lowercase();
    let tool = match name.as_str() {
        "todowrite" => return Some(Entry::Todos(todos(&arguments["todos"]))),
        "update_plan" | "progress_card" => return Some(Entry::Todos(todos(&arguments["plan"]))),
        "taskcreate" => {
            return Some(Entry::NewTodo(Todo { id, content: word(&arguments["subject"]), status: "pending".into() }));
        }
        "taskupdate" => {
            let status = arguments["status"].as_str()?.to_owned();
            return Some(Entry::TodoStatus { id: word(&arguments["taskId"]), status });
        }
        "write_stdin" => {
            return Some(Entry::Poll { id, handle: format!("session ID {}", word(&arguments["session_id"])) });
        }
        // An OpenClaw agent can speak through this tool, and then end its turn in silence.
        "message" => {
            return Some(Entry::Said(field(arguments, &["message", "text", "content"])?.into(), Speech::Sent));
        }
        "bash" | "exec" | "shell" | "shell_command" | "exec_command" | "local_shell" => Tool::Shell,
        "write" | "edit" | "multiedit" | "notebookedit" | "apply_patch" => Tool::Edit,
        "read" | "grep" | "glob" | "ls" | "find" | "websearch" | "web_search" | "view_image" | "tasklist"
        | "taskget" | "toolsearch" | "memory_search" | "memory_get" => Tool::Look,
        _ => Tool::Other,
    };
    let command = ["command", "cmd"].iter().map(|key| command_of(&arguments[key])).find(|command| !command.is_empty());
    // A shell tool with no command is a script that calls other tools.
    let tool = if tool == Tool::Shell && command.is_none() { Tool::Other } else { tool };
    let input = match command {
        Some(command) if tool == Tool::Shell => command,
        _ => {
            let mut texts = String::new();
            gather_texts(arguments, &mut texts);
            texts
        }
    };

    let schedules = match name.as_str() {
        "croncreate" | "schedulewakeup" | "sessions_spawn" => true,
        "cron" | "automations" => matches!(arguments["action"].as_str(), Some("add" | "create" | "update")),
        _ if arguments["run_in_background"] == true || arguments["background"] == true => true,
        _ => tool == Tool::Shell && schedules_by_command(&input),
    };
    let paths = if tool == Tool::Edit { edited_paths(arguments) } else { Vec::new() };
    let action = field(arguments, &["action"]).unwrap_or_default().to_owned();
    Some(Entry::Call(Call { id, name: own_name, action, tool, input, paths, schedules, ..Call::default() }))
}

/// An exit status that a runtime has put before or after a command's output.
fn stated_exit(output: &str) -> Option<i64> {
    let number = |text: &str| text.trim_end_matches(')').trim().parse().ok();
    let prefixes = ["Exit code: ", "Exit code ", "Error: Exit code ", "Process exited with code "];
    let mut header = output.lines().take(4).take_while(|line| *line != "Output:");
    let before = header.find_map(|line| prefixes.iter().find_map(|prefix| number(line.strip_prefix(prefix)?)));
    before.or_else(|| number(output.trim_end().rsplit_once("Command exited with code ")?.1))
}

/// Reads a tool's result. An exit code, given or stated in the output, counts for more than `is_error`.
pub fn result(id: &str, content: &Value, exit: Option<i64>, is_error: Option<bool>) -> Entry {
    let text = text_of(content);
    let wrapped = if text.starts_with("{\"output\"") { serde_json::from_str::<Value>(&text).ok() } else { None };
    let exit = exit.or_else(|| wrapped.as_ref()?["metadata"]["exit_code"].as_i64());
    let output = output_ends(wrapped.as_ref().and_then(|wrapped| wrapped["output"].as_str()).unwrap_or(&text));
    let is_running = ["Process running with session ID", "Command running in background", "Command still running"]
        .iter()
        .any(|words| output.contains(words));
    let status = match (exit.or_else(|| stated_exit(&output)), is_error) {
        (Some(code), _) => Status::of_exit(code),
        (None, Some(true)) => Status::Failed(None),
        (None, _) if is_running => Status::Running,
        (None, Some(false)) => Status::Succeeded,
        (None, None) => Status::Unknown,
    };
    let timed_out = status.has_failed() && output.contains("timed out");
    Entry::Result { id: id.to_owned(), result: CallResult { status, timed_out, output } }
}

pub fn output_ends(output: &str) -> String {
    ends(output, OUTPUT_END)
}

//! How a tool's result says that the call went.

use serde_json::Value;

use super::{
    call::{CallResult, Status},
    failures,
    tools::ends,
    turn::Entry,
};

/// This many bytes are kept of each end of a long output.
const OUTPUT_END: usize = 1000;
/// The exit code of the `timeout` program.
const TIMED_OUT: i64 = 124;

pub fn output_ends(output: &str) -> String {
    ends(output, OUTPUT_END)
}

/// Makes the result of a call whose status is known.
pub fn with_status(output: &str, status: Status) -> CallResult {
    let output = output_ends(output);
    let timed_out = status == Status::Failed(Some(TIMED_OUT)) || (status.has_failed() && failures::is_timeout(&output));
    CallResult { status, timed_out, output, ..CallResult::default() }
}

/// Reads a tool's result. An exit code, given or stated in the output, counts for more than `is_error`.
pub fn read(text: &str, exit: Option<i64>, is_error: Option<bool>) -> CallResult {
    let text = without_warning(text);
    let wrapped = if text.starts_with("{\"output\"") { serde_json::from_str::<Value>(text).ok() } else { None };
    if let Some(wrapped) = &wrapped
        && let Some(code) = wrapped["metadata"]["exit_code"].as_i64()
    {
        return with_status(wrapped["output"].as_str().unwrap_or(text), Status::of_exit(code));
    }
    if let Some(code) = exit.or_else(|| stated_exit(text)) {
        return with_status(text, Status::of_exit(code));
    }
    if let Some(error) = text.strip_prefix("Script failed\n") {
        let error = error.rsplit_once("Script error:\n").map_or(error, |(_, error)| error);
        return with_status(error, Status::Failed(None));
    }

    let stated_error = failures::in_text(text);
    if is_error == Some(true) {
        return with_status(without_warning(stated_error.as_deref().unwrap_or(text)), Status::Failed(None));
    }
    if let Some(running) = still_running(text) {
        return running;
    }
    let status = if is_error == Some(false) { Status::Succeeded } else { Status::Unknown };
    let stated_failure = stated_error.map(|error| with_status(&error, Status::Failed(None)).into());
    CallResult { stated_failure, ..with_status(text, status) }
}

/// Reads Claude Code's notice that background work has ended.
pub fn of_notification(text: &str) -> Option<Entry> {
    let handle = tagged(text, "task-id").filter(|handle| !handle.is_empty())?.to_owned();
    let summary = tagged(text, "summary").unwrap_or_default();
    let exit = summary.rsplit_once("exit code ").and_then(|(_, rest)| rest.trim_end_matches(')').parse().ok());
    let status = match (exit, tagged(text, "status")?) {
        (Some(code), _) => Status::of_exit(code),
        (None, "completed") => Status::Succeeded,
        (None, _) => Status::Failed(None),
    };
    Some(Entry::Finished { handle, result: with_status(tagged(text, "result").unwrap_or(summary), status) })
}

/// Returns the text between `<tag>` and `</tag>`.
fn tagged<'a>(text: &'a str, tag: &str) -> Option<&'a str> {
    let (_, rest) = text.split_once(&format!("<{tag}>"))?;
    Some(rest.split_once(&format!("</{tag}>"))?.0)
}

/// OpenClaw wraps what comes from outside, such as an MCP server's error, in a long warning to the model.
fn without_warning(text: &str) -> &str {
    let is_wrapped = ["SECURITY NOTICE", "<<<EXTERNAL_"].iter().any(|opening| text.trim_start().starts_with(opening));
    let content = || {
        let (_, rest) = text.split_once("<<<EXTERNAL_UNTRUSTED_CONTENT")?;
        let (_, rest) = rest.split_once("\n---\n")?;
        Some(rest.rsplit_once("\n<<<END_EXTERNAL_UNTRUSTED_CONTENT")?.0)
    };
    if is_wrapped { content().unwrap_or(text) } else { text }
}

/// Returns the lines that a runtime may have put before a command's output.
fn header(output: &str) -> impl Iterator<Item = &str> {
    output.lines().take(4).take_while(|line| *line != "Output:")
}

/// Returns an exit status that a runtime has put before or after a command's output.
fn stated_exit(output: &str) -> Option<i64> {
    if output.starts_with("<retrieval_status>") || output.starts_with("<status>") {
        return tagged(output, "exit_code")?.parse().ok();
    }
    let number = |text: &str| text.trim_end_matches(')').trim().parse().ok();
    let prefixes = ["Exit code: ", "Exit code ", "Error: Exit code ", "Process exited with code "];
    let before = header(output).find_map(|line| prefixes.iter().find_map(|prefix| number(line.strip_prefix(prefix)?)));
    before.or_else(|| number(output.trim_end().lines().next_back()?.rsplit_once("Command exited with code ")?.1))
}

/// Reads a result that says that the work goes on.
fn still_running(text: &str) -> Option<CallResult> {
    // How such a line opens, the words before the handle, and whether the runtime wakes the agent at the end.
    const NOTICES: [(&str, &str, bool); 7] = [
        ("Process running with session ID", "session ID ", false),
        ("Script running with cell ID", "cell ID ", false),
        ("Command still running", "(session ", false),
        ("Command running in background", "ID: ", true),
        ("Command was manually backgrounded", "ID: ", true),
        ("Command did not complete within", "ID: ", true),
        ("Async agent launched", "agentId: ", true),
    ];
    let is_polled = text.starts_with('<') && tagged(text, "status") == Some("running");
    if is_polled {
        return Some(with_status(text, Status::Running));
    }

    let (_, before_handle, reports_back) =
        NOTICES.into_iter().find(|(opening, ..)| header(text).any(|line| line.starts_with(opening)))?;
    let rest = text.split_once(before_handle).map_or("", |(_, rest)| rest);
    let handle = rest.chars().take_while(|&c| c.is_ascii_alphanumeric() || c == '-' || c == '_').collect();
    Some(CallResult { handle, reports_back, ..with_status(text, Status::Running) })
}

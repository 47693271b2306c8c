//! Failures that a tool states only in what it returns, while its runtime marks the call as a success.

use serde_json::Value;

use super::json::{field, list};

/// A longer result is data, and is not parsed in search of an error.
const LONGEST_ERROR: usize = 16 << 10;
/// The longest label before the colon in a line such as `Upload failed: no space`.
const LONGEST_LABEL: usize = 48;

/// Returns the error if a tool's output is one, as JSON or as a line such as `Error: no such order`.
pub fn in_text(text: &str) -> Option<String> {
    let text = text.trim();
    if !text.starts_with('{') {
        return opens_with_failure(text).then(|| text.to_owned());
    }
    if text.len() > LONGEST_ERROR {
        return None;
    }
    let error = in_json(&serde_json::from_str(text).ok()?)?;
    Some(if error.is_empty() { text.to_owned() } else { error })
}

fn opens_with_failure(text: &str) -> bool {
    const OPENINGS: &[&str] = &[
        "an error occurred",
        "could not ",
        "couldn't ",
        "cannot ",
        "can't ",
        "request failed",
        "request timed out",
        "permission denied",
        "access denied",
        "connection refused",
        "unauthorized",
        "forbidden",
        "bad request",
        "bad gateway",
        "not logged in",
        "rate limit exceeded",
        "too many requests",
        "service unavailable",
        "internal server error",
        "http 4",
        "http 5",
        "无法",
        "未能",
        "未登录",
        "权限不足",
        "请求超时",
        "error executing ",
        "error calling ",
        "error while ",
        "mcp error",
        "failed to ",
        "unable to ",
        "traceback (most recent",
        "<tool_use_error>",
        "unsupported call",
        "aborted by user",
    ];
    const LABEL_ENDS: [&str; 7] = ["error", "exception", "failed", "失败", "错误", "出错", "异常"];
    const DENIALS: [&str; 7] = [" 0 ", "no ", "none ", "without ", "无错", "无异常", "没有"];

    let start = text[..text.floor_char_boundary(2 * LONGEST_LABEL)].to_lowercase();
    let start = start.trim_start_matches(['❌', '[', ' ']);
    let label =
        start.split([':', '：', '，', '。', '！', '!', ']', '\n']).next().unwrap_or_default().trim_end_matches('.');
    // "0 failed" and "no error" report a success, and "Created issue Login failed" names a thing.
    let is_denied = label.starts_with(|c: char| c.is_ascii_digit()) || DENIALS.iter().any(|word| label.contains(word));
    let is_short = label.len() <= LONGEST_LABEL && label.split(' ').count() <= 3;
    let is_labelled = is_short && !is_denied && LABEL_ENDS.iter().any(|end| label.ends_with(end));
    let has_http_status = start.starts_with(['4', '5']) && start.find(' ') == Some(3);
    let words = if has_http_status { &start[4..] } else { start };
    is_labelled || OPENINGS.iter().any(|opening| words.starts_with(opening))
}

/// Returns the error's words, which may be none, if an object says in one of the usual ways that a call failed.
pub fn in_json(result: &Value) -> Option<String> {
    let verdict = result["ok"].as_bool().or(result["success"].as_bool());
    if verdict == Some(true) {
        return None;
    }
    let error = &result["error"];
    let first_of_errors = list(&result["errors"]).first().filter(|_| result["data"].is_null());
    let has_error = match error {
        Value::String(words) => !matches!(words.to_ascii_lowercase().as_str(), "" | "ok" | "none" | "null" | "success"),
        Value::Object(fields) => !fields.is_empty() && error["code"] != 0 && error["code"] != "ok",
        Value::Bool(is_error) => *is_error,
        Value::Null | Value::Number(_) | Value::Array(_) => first_of_errors.is_some(),
    };
    let is_flagged = verdict == Some(false) || result["isError"] == true || result["is_error"] == true;
    if !(has_error || is_flagged || has_failed_status(result) || has_error_code(result)) {
        return None;
    }
    let words = [error, first_of_errors.unwrap_or(&Value::Null), result].into_iter().find_map(words_of);
    Some(words.unwrap_or_default().to_owned())
}

fn words_of(error: &Value) -> Option<&str> {
    error.as_str().or(field(error, &["message", "msg", "errmsg", "description", "detail", "reason"]))
}

fn has_failed_status(result: &Value) -> bool {
    let word = result["status"].as_str().unwrap_or_default().to_ascii_lowercase();
    let http_status = ["status", "statusCode", "status_code"].iter().find_map(|name| result[name].as_i64());
    matches!(word.as_str(), "error" | "fail" | "failed" | "failure" | "forbidden" | "unauthorized")
        || http_status.is_some_and(|status| (400..600).contains(&status))
}

/// Many Chinese services answer with a code and a message. Success is 0 or 200, or another code with a word for it.
fn has_error_code(result: &Value) -> bool {
    let Some(code) = result["errcode"].as_i64().or(result["code"].as_i64()) else { return false };
    let Some(message) = words_of(result).map(str::to_lowercase) else { return false };
    let says_success =
        matches!(message.as_str(), "" | "ok") || message.starts_with("success") || message.ends_with("成功");
    code != 0 && !(200..300).contains(&code) && !says_success
}

/// Whether the output of a call that failed says that the caller gave up waiting.
pub fn is_timeout(output: &str) -> bool {
    const WORDS: [&str; 11] = [
        "timed out",
        "timeout after",
        "timeout of ",
        "timeout exceeded",
        "timeouterror",
        "request timeout",
        "readtimeout",
        "gateway time",
        "etimedout",
        "deadline exceeded",
        "超时",
    ];
    let output = output.trim_end().to_lowercase();
    output.ends_with("timeout") || WORDS.iter().any(|words| output.contains(words))
}

//! What OpenClaw's agents answer when they have nothing to say.

use std::sync::LazyLock;

use regex::Regex;

const NO_REPLY: &str = "NO_REPLY";
const HEARTBEAT_OK: &str = "HEARTBEAT_OK";

/// An OpenClaw agent's ways of saying nothing.
pub const SILENCES: [&str; 2] = [NO_REPLY, HEARTBEAT_OK];

/// Whether an answer says nothing. Like OpenClaw, it takes `NO_REPLY` in any case, repeated, as the `action` of a
/// JSON object, or after the model's reasoning, and ignores the punctuation around it.
pub fn is_silence(text: &str) -> bool {
    static REASONING: LazyLock<Regex> = LazyLock::new(|| {
        let tag = "(?:think|thinking|thought)";
        Regex::new(&format!(r"(?is)^(?:\s*<{tag}>.*?</{tag}>)+")).expect("the pattern is valid")
    });
    static NO_REPLIES: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(&format!(r#"(?i)^(?:action"\s*:\s*"\s*)?{NO_REPLY}(?:\s+{NO_REPLY})*$"#))
            .expect("the pattern is valid")
    });

    let answer = REASONING.replace(text, "");
    let words = answer.trim_matches(|c: char| !c.is_alphanumeric());
    words.is_empty() || NO_REPLIES.is_match(words) || words.starts_with(HEARTBEAT_OK) || words.ends_with(HEARTBEAT_OK)
}

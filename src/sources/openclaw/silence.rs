//! What OpenClaw's agents answer when they have nothing to say.

const NO_REPLY: &str = "NO_REPLY";
const HEARTBEAT_OK: &str = "HEARTBEAT_OK";

/// An OpenClaw agent's ways of saying nothing.
pub const SILENCES: [&str; 2] = [NO_REPLY, HEARTBEAT_OK];

/// Whether an answer says nothing, apart from any punctuation around it.
pub fn is_silence(text: &str) -> bool {
    let text = text.trim_matches(|c: char| !c.is_alphanumeric());
    text.is_empty() || text == NO_REPLY || text.starts_with(HEARTBEAT_OK) || text.ends_with(HEARTBEAT_OK)
}

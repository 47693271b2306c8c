//! What OpenClaw's agents answer when they have nothing to say.

/// An OpenClaw agent's ways of saying nothing.
pub const SILENCES: [&str; 2] = ["NO_REPLY", "HEARTBEAT_OK"];

pub fn is_silence(text: &str) -> bool {
    let text = text.trim_matches(|c: char| !c.is_alphanumeric());
    text.is_empty() || text == SILENCES[0] || text.starts_with(SILENCES[1]) || text.ends_with(SILENCES[1])
}

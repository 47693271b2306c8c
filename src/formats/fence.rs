//! Takes off the Markdown code fence in which language models wrap the data that they write.

const FENCE: &str = "```";

/// Returns what is inside a fence that encloses the whole text, or else the text. The lines keep their numbers.
pub fn without_fence(text: &str) -> &str {
    let inside = text.trim().strip_prefix(FENCE).and_then(|rest| rest.strip_suffix(FENCE));
    let Some(inside) = inside else { return text };
    // The first line may name a language.
    inside.trim_matches('`').trim_start_matches(|c: char| c.is_ascii_alphanumeric())
}

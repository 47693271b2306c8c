//! Small operations on text that came from outside.

use std::borrow::Cow;

/// Whether this is a control character, a line separator or a mark that changes the direction of text.
pub fn is_unprintable(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Replaces unprintable characters by spaces, so that the text stays on one line and cannot control a terminal.
pub fn one_line(text: &str) -> Cow<'_, str> {
    if text.contains(is_unprintable) { text.replace(is_unprintable, " ").into() } else { text.into() }
}

/// Cuts text to `max_chars` characters. If something was cut, the last of them is an ellipsis.
pub fn clip(text: &str, max_chars: usize) -> Cow<'_, str> {
    let mut rest = text.char_indices().skip(max_chars.saturating_sub(1));
    let last_that_fits = rest.next();
    let has_more = rest.next().is_some();
    match last_that_fits {
        Some((end, _)) if has_more => format!("{}…", &text[..end]).into(),
        _ => text.into(),
    }
}

/// Cuts text to `max_bytes` bytes. If something was cut, it ends with an ellipsis.
pub fn clip_bytes(text: &str, max_bytes: usize) -> Cow<'_, str> {
    if text.len() <= max_bytes {
        return text.into();
    }
    let end = text.floor_char_boundary(max_bytes.saturating_sub('…'.len_utf8()));
    format!("{}…", &text[..end]).into()
}

/// Returns the start of a text on one line, with runs of white space folded. It is cut between words where
/// it can be, because the first half of a secret is no longer recognised as a secret.
pub fn excerpt(text: &str, max_chars: usize) -> String {
    let mut excerpt = String::new();
    let mut length = 0;
    let words = text.split(|c: char| !c.is_ascii_graphic() && (c.is_whitespace() || is_unprintable(c)));
    for word in words.filter(|word| !word.is_empty()) {
        let is_first_word = length == 0;
        if !is_first_word {
            excerpt.push(' ');
            length += 1;
        }

        let room = max_chars.saturating_sub(length);
        let word_length = if word.is_ascii() { word.len() } else { word.chars().take(room + 1).count() };
        if word_length > room {
            let fitting: String = word.chars().take(room.saturating_sub(1)).collect();
            let without_cut_token = fitting.trim_end_matches(is_token_char);
            let nothing_is_left = is_first_word && without_cut_token.is_empty();
            excerpt.push_str(if nothing_is_left { &fitting } else { without_cut_token });
            return format!("{}…", excerpt.trim_end());
        }

        excerpt.push_str(word);
        length += word_length;
    }
    excerpt
}

fn is_token_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || "-_.+/=~%".contains(c)
}

/// Whether a text reads as words and small numbers, as `eu-west-1` and `db01` do, and a generated token does not.
pub fn is_name(text: &str) -> bool {
    const MAX_LETTERS: usize = 15;
    const MAX_DIGITS: usize = 5;

    let is_between_words = |c: char| !c.is_ascii() || c.is_whitespace() || "-_./:,@'".contains(c);
    text.split(is_between_words).all(|word| {
        let letters = word.trim_matches(|c: char| c.is_ascii_digit());
        let humps =
            letters.as_bytes().windows(2).filter(|pair| pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase());
        letters.len() <= MAX_LETTERS
            && word.len() - letters.len() <= MAX_DIGITS
            && letters.bytes().all(|byte| byte.is_ascii_alphabetic())
            && humps.count() <= 1
    })
}

/// Returns "; did you mean `x`?" when one of the names is close to `wrong`, and an empty string otherwise.
pub fn did_you_mean<'a>(wrong: &str, names: impl IntoIterator<Item = &'a str>) -> String {
    let wrong = wrong.to_lowercase().replace(['-', ' '], "_");
    let max_distance = (wrong.chars().count() / 3).max(1);
    let closest = names.into_iter().map(|name| (edit_distance(&wrong, name), name)).min();
    match closest {
        Some((distance, name)) if distance <= max_distance => format!("; did you mean `{name}`?"),
        _ => String::new(),
    }
}

/// Measures against the whole name and against its last part, so that `backup` is close to `tasks.backup`.
fn edit_distance(wrong: &str, name: &str) -> usize {
    let name = name.to_lowercase();
    let last_part = name.rsplit('.').next().unwrap_or(&name);
    let to_whole = strsim::damerau_levenshtein(wrong, &name);
    let to_last_part = strsim::damerau_levenshtein(wrong, last_part);
    to_whole.min(to_last_part)
}

/// Returns a hint that names the closest name, or else lists all the names if there are few.
pub fn suggest<'a>(wrong: &str, names: impl IntoIterator<Item = &'a str>) -> String {
    const MAX_NAMES_LISTED: usize = 40;

    let names: Vec<&str> = names.into_iter().collect();
    let hint = did_you_mean(wrong, names.iter().copied());
    if !hint.is_empty() || names.is_empty() || names.len() > MAX_NAMES_LISTED {
        return hint;
    }
    format!("; expected one of: {}", names.join(", "))
}

/// Formats an error and its causes on one line, without repeats.
pub fn error_chain(error: &dyn std::error::Error) -> String {
    let mut line = error.to_string();
    let mut cause = error.source();
    while let Some(inner) = cause {
        let text = inner.to_string();
        if !line.contains(&text) {
            line = format!("{line}: {text}");
        }
        cause = inner.source();
    }
    line
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clips_on_character_boundaries() {
        assert_eq!(clip("巡检失败", 4), "巡检失败");
        assert_eq!(clip("巡检失败了", 4), "巡检失…");
        assert_eq!(clip_bytes("巡检失败了", 10), "巡检…");
    }

    #[test]
    fn excerpts_never_end_in_half_a_token() {
        assert_eq!(excerpt("  a\n\x1b[2Jb  ", 20), "a [2Jb");
        assert_eq!(excerpt("denied for sk-0123456789abcdef", 20), "denied for…");
        assert_eq!(excerpt(r#"{"key":"sk-0123456789abcdef"}"#, 20), r#"{"key":"…"#);
        assert_eq!(excerpt("该内容已被发布者删除", 5), "该内容已…");
    }

    #[test]
    fn suggests_only_close_names() {
        assert_eq!(did_you_mean("oncal", ["mail", "oncall"]), "; did you mean `oncall`?");
        assert_eq!(did_you_mean("pager", ["mail", "oncall"]), "");
    }
}

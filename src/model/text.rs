//! Small operations on text that came from outside.

use std::borrow::Cow;

/// Control characters, line separators and the marks that reorder a line.
pub fn is_unprintable(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Text that stays on its line and cannot steer a terminal.
pub fn one_line(text: &str) -> Cow<'_, str> {
    if text.contains(is_unprintable) { text.replace(is_unprintable, " ").into() } else { text.into() }
}

/// At most `most` characters, the last an ellipsis where something was cut.
pub fn clip(text: &str, most: usize) -> Cow<'_, str> {
    let mut starts = text.char_indices().skip(most.saturating_sub(1));
    match (starts.next(), starts.next()) {
        (Some((end, _)), Some(_)) => format!("{}…", &text[..end]).into(),
        _ => text.into(),
    }
}

/// At most `most` bytes, with an ellipsis where something was cut.
pub fn clip_bytes(text: &str, most: usize) -> Cow<'_, str> {
    if text.len() <= most {
        return text.into();
    }
    let end = text.floor_char_boundary(most.saturating_sub('…'.len_utf8()));
    format!("{}…", &text[..end]).into()
}

/// The start of a text on one line, with runs of white space folded. It is cut between words where
/// it can be, because the first half of a secret is no longer recognised as one.
pub fn excerpt(text: &str, most: usize) -> String {
    let mut short = String::new();
    let mut length = 0;
    let words = text.split(|c: char| c.is_whitespace() || is_unprintable(c));
    for word in words.filter(|word| !word.is_empty()) {
        if length > 0 {
            short.push(' ');
            length += 1;
        }
        let room = most.saturating_sub(length);
        let size = word.chars().take(room + 1).count();
        if size > room {
            let fitting: String = word.chars().take(room.saturating_sub(1)).collect();
            let whole = fitting.trim_end_matches(is_token_char);
            short.push_str(if whole.is_empty() && length == 0 { &fitting } else { whole });
            return format!("{}…", short.trim_end());
        }
        short.push_str(word);
        length += size;
    }
    short
}

fn is_token_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || "-_.+/=~%".contains(c)
}

/// "; did you mean `x`?" when one of the names is close, else nothing.
pub fn did_you_mean<'a>(wrong: &str, names: impl IntoIterator<Item = &'a str>) -> String {
    let wrong = wrong.to_lowercase().replace(['-', ' '], "_");
    let allowed = (wrong.chars().count() / 3).max(1);
    // `backup` is close to `tasks.backup`.
    let distance = |name: &str| {
        let spellings = [name, name.rsplit('.').next().unwrap_or(name)];
        spellings.map(|spelling| strsim::damerau_levenshtein(&wrong, spelling)).into_iter().min().unwrap_or_default()
    };
    names
        .into_iter()
        .map(|name| (distance(&name.to_lowercase()), name))
        .filter(|&(distance, _)| distance <= allowed)
        .min()
        .map(|(_, name)| format!("; did you mean `{name}`?"))
        .unwrap_or_default()
}

/// The closest name, or else all of them when they are few.
pub fn suggest<'a>(wrong: &str, names: impl IntoIterator<Item = &'a str>) -> String {
    let names: Vec<&str> = names.into_iter().collect();
    let close = did_you_mean(wrong, names.iter().copied());
    if !close.is_empty() || names.is_empty() || names.len() > 40 {
        return close;
    }
    format!("; expected one of: {}", names.join(", "))
}

/// An error and its causes on one line, without repeats.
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

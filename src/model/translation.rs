//! Translates roundsman's own messages and codes into Chinese, from the tables in `config/`.
//!
//! An error is worded once, in English, where no language is known, and may be stored that way. It is translated where
//! it is shown, by finding the pattern from which it was formatted.

use std::{borrow::Cow, cmp::Reverse, collections::HashMap, sync::LazyLock};

use regex::Regex;
use serde::Deserialize;

use super::Language;

/// A longer text is another program's output, and no message of ours.
const LONGEST_MESSAGE: usize = 4000;
/// The names of the values that are another program's text or the user's.
const QUOTED_VALUES: [&str; 6] = ["body", "message", "output", "quoted", "stderr", "key"];

/// Matches an escaped brace or a placeholder, as `format!` writes them.
static BRACES: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\{\{|\}\}|\{(\w*)\}").expect("a valid pattern"));

static MESSAGES: LazyLock<Vec<Translation>> = LazyLock::new(|| {
    let table: toml::Table =
        toml::from_str(include_str!("../../config/messages.zh.toml")).expect("the built-in table is valid");
    let entries = table.iter().map(|(english, chinese)| Translation {
        english: Pattern::parse(english),
        chinese: Pattern::parse(chinese.as_str().unwrap_or_default()),
    });
    let mut entries: Vec<Translation> = entries.collect();
    // A message's own start says more than its end, which may belong to the text that it quotes.
    entries.sort_by_key(|Translation { english, .. }| {
        (english.fixed[0].is_empty(), Reverse(english.fixed.concat().len()))
    });
    entries
});

#[derive(Deserialize)]
struct Words {
    english: HashMap<String, String>,
    codes: HashMap<String, String>,
    labels: HashMap<String, String>,
}

static WORDS: LazyLock<Words> =
    LazyLock::new(|| toml::from_str(include_str!("../../config/words.toml")).expect("the built-in table is valid"));

struct Translation {
    english: Pattern,
    chinese: Pattern,
}

/// A format string. Each placeholder stands between two of its fixed parts, which may be empty.
struct Pattern {
    fixed: Vec<String>,
    placeholders: Vec<String>,
}

impl Pattern {
    fn parse(text: &str) -> Pattern {
        let mut pattern = Pattern { fixed: Vec::new(), placeholders: Vec::new() };
        let mut part = String::new();
        let mut end = 0;
        for found in BRACES.captures_iter(text) {
            let braces = found.get_match();
            part.push_str(&text[end..braces.start()]);
            end = braces.end();
            match found.get(1) {
                Some(name) => {
                    pattern.fixed.push(std::mem::take(&mut part));
                    pattern.placeholders.push(name.as_str().to_owned());
                }
                None => part.push_str(&braces.as_str()[..1]),
            }
        }
        pattern.fixed.push(part + &text[end..]);
        pattern
    }

    /// Returns the values with which this pattern gives exactly `text`, if there are such.
    fn values_in<'t>(&self, text: &'t str) -> Option<Vec<&'t str>> {
        let (first, others) = self.fixed.split_first()?;
        let rest = text.strip_prefix(first.as_str())?;
        let Some((last, middle)) = others.split_last() else { return rest.is_empty().then(Vec::new) };

        let mut rest = rest.strip_suffix(last.as_str())?;
        let mut values = Vec::new();
        for part in middle {
            let (value, after) = rest.split_once(part.as_str())?;
            values.push(value);
            rest = after;
        }
        values.push(rest);
        Some(values)
    }

    fn is_quoted(&self, index: usize) -> bool {
        let before = self.fixed[index].chars().next_back().filter(|c| "`'\"".contains(*c));
        before.is_some_and(|quote| self.fixed[index + 1].starts_with(quote))
            || QUOTED_VALUES.contains(&self.placeholders[index].as_str())
    }

    /// Lists, for each placeholder of a translation, the index of its value.
    fn value_indices(&self) -> impl Iterator<Item = usize> {
        let placeholders = self.placeholders.iter().enumerate();
        placeholders.map(|(place, name)| name.parse().map_or(place, |number: usize| number - 1))
    }
}

impl Translation {
    fn apply(&self, text: &str) -> Option<String> {
        let mut values = self.english.values_in(text)?;
        if self.english.fixed[0].is_empty() {
            // This is the space that `to_chinese` has put before the text.
            values[0] = values[0].trim_start();
        }
        let mut translated = self.chinese.fixed[0].clone();
        for (index, after) in self.chinese.value_indices().zip(&self.chinese.fixed[1..]) {
            let value = values.get(index)?;
            let inner = if self.english.is_quoted(index) { None } else { to_chinese(value) };
            translated.push_str(inner.as_deref().unwrap_or(value));
            translated.push_str(after);
        }
        Some(translated)
    }
}

fn to_chinese(text: &str) -> Option<String> {
    if text.trim().is_empty() || text.len() > LONGEST_MESSAGE {
        return None;
    }
    if let Some(duration) = duration_in_chinese(text) {
        return Some(duration);
    }
    // With a space before it, the end of a sentence, such as "is empty", also fits the pattern of the whole.
    let spaced = format!(" {text}");
    MESSAGES.iter().find_map(|translation| {
        let starts_with_value = translation.english.fixed[0].is_empty();
        translation.apply(if starts_with_value { &spaced } else { text }).map(|text| text.trim_start().to_owned())
    })
}

/// Translates a text that is only a duration, such as "1h 30m".
fn duration_in_chinese(text: &str) -> Option<String> {
    const UNITS: [(&str, &str); 5] = [("ms", "毫秒"), ("s", "秒"), ("m", "分钟"), ("h", "小时"), ("d", "天")];
    let translate_part = |part: &str| {
        let (number, unit) = UNITS.iter().find_map(|(short, unit)| Some((part.strip_suffix(short)?, unit)))?;
        number.parse::<u64>().ok().map(|number| format!("{number} {unit}"))
    };
    Some(text.split(' ').map(translate_part).collect::<Option<Vec<_>>>()?.join(" "))
}

impl Language {
    /// Returns one of roundsman's English messages in this language. What it quotes, and any other text, stays as it is.
    pub fn translate(self, message: &str) -> Cow<'_, str> {
        match self {
            Language::En => message.into(),
            Language::Zh => to_chinese(message).map_or(message.into(), Cow::Owned),
        }
    }

    /// Returns the words for a code, such as a reason or a state. One that is not known is shown as it is.
    pub fn code(self, code: &str) -> &str {
        self.pick(&WORDS.english, &WORDS.codes).get(code).map_or(code, String::as_str)
    }

    /// Returns the words for a key of a finding's details.
    pub fn label(self, key: &str) -> &str {
        self.pick(None, WORDS.labels.get(key)).map_or(key, String::as_str)
    }
}

#[cfg(test)]
#[path = "translation_tests.rs"]
mod tests;

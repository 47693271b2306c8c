//! A transcript's line as JSON: leniently, and without the bulk that nothing reads.

use std::{borrow::Cow, fmt, sync::LazyLock};

use regex::{Captures, Regex};
use serde::{
    Deserialize, Deserializer,
    de::{IgnoredAny, MapAccess, Visitor},
};
use serde_json::{Map, Value};

/// These top-level keys are skipped. Together they are most of a transcript's bytes.
const BULK: [&str; 5] = ["toolUseResult", "snapshot", "data", "attachment", "normalizedMessages"];
/// How the formats begin their lines.
const OPENINGS: [&str; 4] = ["{\"type\"", "{\"timestamp\"", "{\"parentUuid\"", "{\"role\""];
const MOST_OPENINGS: usize = 40;

/// What could be read of a line. The value is null if nothing could.
pub struct Record {
    pub value: Value,
    /// Some or all of the line is lost.
    pub is_damaged: bool,
}

impl Record {
    pub const LOST: Record = Record { value: Value::Null, is_damaged: true };
}

/// Whether this is the type of Claude Code's copies of what it sent to the model. They repeat earlier messages.
pub fn is_api_request(kind: &str) -> bool {
    kind.starts_with("api-request")
}

impl<'de> Deserialize<'de> for Record {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        struct WithoutBulk;

        impl<'de> Visitor<'de> for WithoutBulk {
            type Value = Record;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("an object")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Record, A::Error> {
                let mut kept = Map::with_capacity(16);
                let mut is_copy = false;
                while let Some(key) = fields.next_key::<String>()? {
                    if is_copy || BULK.contains(&key.as_str()) {
                        fields.next_value::<IgnoredAny>()?;
                    } else {
                        let value: Value = fields.next_value()?;
                        is_copy = key == "type" && value.as_str().is_some_and(is_api_request);
                        kept.insert(key, value);
                    }
                }
                Ok(Record { value: kept.into(), is_damaged: false })
            }
        }

        from.deserialize_map(WithoutBulk)
    }
}

/// JavaScript writes half of a surrogate pair where it has cut a text, and serde_json refuses that.
fn without_lone_surrogates(text: &str) -> Cow<'_, str> {
    static ESCAPES: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?i-u)\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(\\ud[89a-f][0-9a-f]{2})")
            .expect("a test compiles it")
    });
    ESCAPES.replace_all(text, |found: &Captures<'_>| if found.get(1).is_some() { "?" } else { &found[0] }.to_owned())
}

/// Whether more bytes could still make a record of it.
pub fn is_unfinished(line: &[u8]) -> bool {
    serde_json::from_slice::<Record>(line).is_err_and(|error| error.is_eof())
}

pub fn read_if_whole(line: &[u8]) -> Option<Record> {
    serde_json::from_slice(line).ok()
}

/// Parses a line, and saves what it can of a broken one.
///
/// After a crash in the middle of a line, the next one is written straight after its remains.
pub fn read(line: &[u8]) -> Record {
    if let Some(record) = read_if_whole(line) {
        return record;
    }

    let text = String::from_utf8_lossy(line);
    let text = without_lone_surrogates(text.trim_matches(['\u{feff}', '\0']));
    let mut starts: Vec<usize> =
        OPENINGS.iter().flat_map(|opening| text.match_indices(opening)).map(|(start, _)| start).collect();
    starts.sort_unstable();
    let later = &starts[starts.len().saturating_sub(MOST_OPENINGS)..];
    let saved = [0].iter().chain(later).find_map(|&start| {
        let record = read_if_whole(text[start..].as_bytes())?;
        Some(Record { is_damaged: start > 0, ..record })
    });
    saved.unwrap_or(Record::LOST)
}

/// The text of a string, or of the text blocks in a list.
pub fn text_of(content: &Value) -> Cow<'_, str> {
    let is_text =
        |block: &&Value| block["type"].as_str().is_none_or(|kind| kind.to_ascii_lowercase().ends_with("text"));
    match content {
        Value::String(text) => text.into(),
        Value::Array(blocks) => {
            let texts = blocks.iter().filter(is_text).filter_map(|block| block["text"].as_str().or(block.as_str()));
            texts.collect::<Vec<_>>().join("\n\n").into()
        }
        _ => "".into(),
    }
}

/// The first of these fields that is text.
pub fn field<'a>(object: &'a Value, names: &[&str]) -> Option<&'a str> {
    names.iter().find_map(|name| object[name].as_str())
}

pub fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_can_be_saved_of_a_broken_line_is() {
        let content = |line: &[u8]| read(line).value["content"].as_str().map(str::to_owned);
        assert_eq!(content(br#"{"content":"a\ud83d \ud83d\ude00 \\ud83d"}"#).unwrap(), "a? 😀 \\ud83d");
        assert_eq!(content(b"{\"content\":\"a\xff\"}\r").unwrap(), "a\u{fffd}");
        assert_eq!(
            content(br#"{"role":"user","content":"cut{"role":"assistant","content":"whole"}"#).unwrap(),
            "whole"
        );
        assert_eq!(content("\u{feff}{\"content\":\"b\"}".as_bytes()).unwrap(), "b");
        assert_eq!(content(br#"{"role":"user","content":"cut"#), None);
        assert_eq!(content("[".repeat(100_000).as_bytes()), None);
    }

    #[test]
    fn a_line_is_read_whole_after_the_remains_of_any_other() {
        let words = r#"[a汉😀"\\{}:,\n ]{0,12}"#;
        crate::testing::check((words, words, 0..60_usize), |(lost, kept, cut)| {
            let [lost, kept] = [lost, kept].map(|text| serde_json::json!({ "role": "assistant", "content": text }));
            let remains = lost.to_string().into_bytes();
            let line = [&remains[..cut.min(remains.len() - 1)], kept.to_string().as_bytes()].concat();
            let record = read(&line);
            assert_eq!(record.value, kept);
            assert_eq!(record.is_damaged, cut > 0);
        });
    }
}

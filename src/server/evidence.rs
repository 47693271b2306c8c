//! Words the evidence of a finding for a page: with labels and codes in its language, and times in its zone.

use serde_json::Value;

use crate::model::{Language, Time, Zone};

/// The keys under which another program's or the user's own data stands, which is shown as it is.
const QUOTED: [&str; 12] = [
    "params",
    "claim",
    "values",
    "last_result",
    "row",
    "output",
    "outputs",
    "log_tail",
    "excerpt",
    "note",
    "text",
    "decision",
];
/// The keys whose values are our own codes.
const CODES: [&str; 9] = ["verdict", "state", "stage", "reason", "proof", "rule", "priority", "followed_up_by", "doer"];
/// The keys whose values are our own messages.
const MESSAGES: [&str; 4] = ["problem", "problems", "error", "flaws"];

#[derive(Clone, Copy)]
pub struct EvidenceWriter {
    pub language: Language,
    pub zone: Zone,
}

impl EvidenceWriter {
    /// Words the value at a key, on as many lines as it takes.
    pub fn show(self, key: &str, value: &Value) -> String {
        let language = self.language;
        match value {
            Value::String(text) if CODES.contains(&key) => language.code(text).to_owned(),
            Value::String(text) if MESSAGES.contains(&key) => language.translate(text).into_owned(),
            Value::String(text) => self.local_time(text).unwrap_or_else(|| text.clone()),
            Value::Null => "–".into(),
            Value::Bool(true) => language.pick("yes", "是").into(),
            Value::Bool(false) => language.pick("no", "否").into(),
            Value::Number(number) => number.to_string(),
            Value::Array(items) => {
                let separator = if items.iter().any(Value::is_object) { "\n\n" } else { "\n" };
                items.iter().map(|item| self.show(key, item)).collect::<Vec<_>>().join(separator)
            }
            Value::Object(counts) if key == "reasons" => {
                let lines = counts.iter().map(|(reason, count)| format!("{}: {count}", language.code(reason)));
                lines.collect::<Vec<_>>().join("\n")
            }
            Value::Object(fields) => {
                let lines = fields.iter().map(|(inner_key, value)| self.field(inner_key, value, QUOTED.contains(&key)));
                lines.collect::<Vec<_>>().join("\n")
            }
        }
    }

    fn field(self, key: &str, value: &Value, is_quoted: bool) -> String {
        let (label, text) = match value {
            Value::String(_) if is_quoted => (key, self.show(QUOTED[0], value)),
            _ if is_quoted => (key, value.to_string()),
            _ => (self.language.label(key), self.show(key, value)),
        };
        let separator = if text.contains('\n') || value.is_object() { "\n  " } else { " " };
        format!("{label}:{separator}{}", text.replace('\n', "\n  "))
    }

    fn local_time(self, text: &str) -> Option<String> {
        let time: Time = text.parse().ok()?;
        Some(format!("{} {}", self.zone.local(time).format("%F %T"), self.zone.abbreviation(time)))
    }
}

//! Reads a value as a flag, a number, text or a time, and shortens values for messages.

use minijinja::{Value, value::ValueKind};

use crate::{
    model::text::{clip, excerpt},
    time::{ReadTime, ReadTimeError, Span, SpanError, TimeReader},
};

/// From this size on, a float has lost digits.
const FIRST_INEXACT_FLOAT: f64 = (1u64 << 53) as f64;

const MAX_QUOTED_CHARS: usize = 120;
/// A sample holds at most this many values in all, at any depth.
const MAX_SAMPLED_VALUES: usize = 200;
const MAX_SAMPLED_FIELDS: usize = 50;
const MAX_SAMPLED_ENTRIES: usize = 20;

/// Why a value cannot be read as a type. The message has no subject: the caller puts the value before it.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ValueError {
    #[error("is not true/false, yes/no or 1/0")]
    NotFlag,
    #[error("is not a number")]
    NotNumber,
    #[error("is too long a number to keep its digits; store it as text")]
    InexactNumber,
    #[error("is empty")]
    Empty,
    #[error("is not a single value")]
    NotSingle,
    #[error("is not a time")]
    NotTime,
    #[error(transparent)]
    BadTime(ReadTimeError),
    #[error("cannot be read as a duration: is not a number")]
    NotDuration,
    #[error("cannot be read as a duration: {0}")]
    BadDuration(SpanError),
    #[error("is not progress such as 45, \"45%\" or \"9/20\"")]
    NotProgress,
}

impl From<ValueError> for String {
    fn from(error: ValueError) -> String {
        error.to_string()
    }
}

/// Whether there is a value. Null, blank text and an absent value all mean "not given".
pub fn is_given(value: &Value) -> bool {
    let is_blank = value.as_str().is_some_and(|text| text.trim().is_empty());
    !(value.is_undefined() || value.is_none() || is_blank)
}

/// Returns the message of a value that `unreadable` made, and `None` for any other value.
pub fn why_unreadable(value: &Value) -> Option<String> {
    if value.kind() != ValueKind::Invalid {
        return None;
    }
    // The message is cut out of the way in which minijinja shows such a value.
    let shown = value.to_string();
    let message = shown.trim_start_matches("<invalid value: ").trim_start_matches("invalid operation: ");
    Some(message.strip_suffix('>').unwrap_or(message).to_owned())
}

/// Reads a word that means yes or no, in any letter case.
pub fn flag_word(text: &str) -> Option<bool> {
    const YES: [&str; 10] = ["true", "yes", "y", "t", "on", "1", "1.0", "enabled", "是", "启用"];
    const NO: [&str; 11] = ["false", "no", "n", "f", "off", "0", "0.0", "disabled", "否", "禁用", "停用"];

    let is_among = |words: &[&str]| words.iter().any(|word| word.eq_ignore_ascii_case(text.trim()));
    if is_among(&YES) {
        Some(true)
    } else if is_among(&NO) {
        Some(false)
    } else {
        None
    }
}

/// Reads a flag. Text must be blank, which is false, or a `flag_word`. Other values are true as they are in Jinja.
pub fn as_flag(value: &Value) -> Result<bool, String> {
    match value.as_str() {
        Some(text) if is_given(value) => flag_word(text).ok_or_else(|| ValueError::NotFlag.into()),
        Some(_) => Ok(false),
        None => Ok(value.is_true()),
    }
}

/// Reads a number, or text that is one. An integer keeps all its digits.
pub fn to_number(value: &Value) -> Option<Value> {
    if value.is_number() {
        return Some(value.clone());
    }
    let text = value.as_str()?.trim();
    if let Ok(integer) = text.parse::<i64>() {
        return Some(integer.into());
    }
    if let Ok(integer) = text.parse::<i128>() {
        return Some(integer.into());
    }
    let float: f64 = text.parse().ok()?;
    float.is_finite().then(|| float.into())
}

/// Reads a number, or text that is one, as a finite float.
pub fn as_number(value: &Value) -> Result<f64, String> {
    match to_number(value).map(f64::try_from) {
        Some(Ok(number)) if number.is_finite() => Ok(number),
        _ => Err(ValueError::NotNumber.into()),
    }
}

/// Reads a single value as text. A whole number has no decimal point, however it was stored.
pub fn as_text(value: &Value) -> Result<String, String> {
    match value.kind() {
        ValueKind::String => Ok(value.as_str().unwrap_or("").to_owned()),
        ValueKind::Bool => Ok(value.is_true().to_string()),
        ValueKind::Number if value.is_integer() => Ok(value.to_string()),
        ValueKind::Number => {
            let number = as_number(value)?;
            if number.abs() >= FIRST_INEXACT_FLOAT {
                return Err(ValueError::InexactNumber.into());
            }
            Ok(number.to_string())
        }
        ValueKind::None | ValueKind::Undefined => Err(ValueError::Empty.into()),
        _ => Err(ValueError::NotSingle.into()),
    }
}

/// Reads text or a number as a time. A value that means "never", such as zero, gives `None`.
pub fn as_time(value: &Value, reader: &TimeReader) -> Result<Option<ReadTime>, String> {
    let read = match value.as_str() {
        Some(text) => reader.read_text(text),
        None => {
            let number = as_number(value).map_err(|_| ValueError::NotTime)?;
            reader.read_number(number)
        }
    };
    read.map_err(|error| ValueError::BadTime(error).into())
}

/// Reads text, or a number of seconds, as a duration.
pub fn as_span(value: &Value) -> Result<Span, String> {
    let span = match value.as_str() {
        Some(text) => Span::from_data(text),
        None => {
            let seconds = as_number(value).map_err(|_| ValueError::NotDuration)?;
            Span::from_seconds(seconds)
        }
    };
    span.map_err(|error| ValueError::BadDuration(error).into())
}

/// Reads `45`, `"45%"`, `"9/20"` or `"9 of 20"` as a percentage.
pub fn as_progress(value: &Value) -> Result<f64, String> {
    let percent = match value.as_str() {
        Some(text) => parse_progress(text.trim()),
        None => as_number(value).ok(),
    };
    match percent {
        Some(percent) if percent.is_finite() && percent >= 0.0 => Ok(percent),
        _ => Err(ValueError::NotProgress.into()),
    }
}

fn parse_progress(text: &str) -> Option<f64> {
    let parse = |number: String| as_number(&number.into()).ok();
    let Some((done, total)) = text.split_once('/').or_else(|| text.split_once(" of ")) else {
        // In a percentage, a comma is a decimal mark.
        return parse(text.trim_end_matches(['%', '％']).replace(',', "."));
    };

    // In a count, a comma groups thousands: nobody counts half a step out of twenty.
    let done = parse(done.replace(',', ""))?;
    let total = parse(total.replace(',', ""))?;
    Some(if done == 0.0 { 0.0 } else { 100.0 * done / total })
}

/// Whether progress is a bare number between 0 and 1, which could be a percentage or a fraction.
pub fn may_be_fraction(progress: &Value) -> bool {
    let text = progress.to_string().trim().replace(',', ".");
    // A whole 1 is a count of percent; only a program that writes fractions writes 1.0.
    text.contains('.') && text.parse().is_ok_and(|number: f64| number > 0.0 && number <= 1.0)
}

/// Formats a value for a message, shortened.
pub fn quote(value: &Value) -> String {
    match value.as_str() {
        Some(text) => format!("'{}'", excerpt(text, MAX_QUOTED_CHARS)),
        None => clip(&sample(value).to_string(), MAX_QUOTED_CHARS).into_owned(),
    }
}

/// Returns the start of a value as JSON: enough to show, whatever its size.
pub fn sample(value: &Value) -> serde_json::Value {
    Sampler { values_left: MAX_SAMPLED_VALUES }.sample(value)
}

struct Sampler {
    values_left: usize,
}

impl Sampler {
    fn sample(&mut self, value: &Value) -> serde_json::Value {
        self.values_left = self.values_left.saturating_sub(1);
        if let Some(cause) = why_unreadable(value) {
            return format!("({cause})").into();
        }
        match value.kind() {
            ValueKind::String => {
                let text = value.as_str().unwrap_or("");
                if text.len() > 400 { excerpt(text, 300).into() } else { text.into() }
            }
            ValueKind::Seq | ValueKind::Iterable => self.sample_list(value),
            ValueKind::Map => self.sample_map(value),
            _ => serde_json::to_value(value).unwrap_or(serde_json::Value::Null),
        }
    }

    fn sample_list(&mut self, list: &Value) -> serde_json::Value {
        let mut entries = Vec::new();
        for entry in list.try_iter().into_iter().flatten().take(MAX_SAMPLED_ENTRIES) {
            if self.values_left == 0 {
                break;
            }
            entries.push(self.sample(&entry));
        }
        entries.into()
    }

    fn sample_map(&mut self, map: &Value) -> serde_json::Value {
        let mut fields = serde_json::Map::new();
        for key in map.try_iter().into_iter().flatten().take(MAX_SAMPLED_FIELDS) {
            if self.values_left == 0 {
                break;
            }
            match map.as_object().and_then(|object| object.get_value(&key)) {
                Some(field) => fields.insert(key.to_string(), self.sample(&field)),
                // A key that the object lists but has no value for is itself shown, under an empty name.
                None => fields.insert(String::new(), self.sample(&key)),
            };
        }
        fields.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{check, value};

    #[test]
    fn reads_progress() {
        for json in ["45", "45.0", r#""45%""#, r#"" 45 % ""#, r#""45,0%""#, r#""9/20""#, r#""900 / 2,000""#] {
            assert_eq!(as_progress(&value(json)), Ok(45.0), "{json}");
        }
        for json in [r#""half""#, r#""3/0""#, "-1", "true"] {
            assert!(as_progress(&value(json)).is_err(), "{json}");
        }
    }

    #[test]
    fn reads_flags() {
        for (json, flag) in [(r#""FALSE""#, false), (r#""0""#, false), ("null", false), (r#""Yes""#, true), ("1", true)]
        {
            assert_eq!(as_flag(&value(json)), Ok(flag), "{json}");
        }
        assert!(as_flag(&value(r#""maybe""#)).is_err());
    }

    #[test]
    fn an_id_keeps_its_digits_or_is_refused() {
        assert_eq!(as_text(&value("1234567890123456789")).unwrap(), "1234567890123456789");
        assert_eq!(as_text(&value("7.0")).unwrap(), "7");
        assert_eq!(as_text(&value("123456789012345678901234")).unwrap(), "123456789012345678901234");
        assert!(as_text(&value("1.2e23")).is_err());
    }

    #[test]
    fn progress_is_a_share_or_an_error() {
        check((0..1000u32, 1..1000u32), |(done, all)| {
            let percent = as_progress(&format!("{done}/{all}").into()).unwrap();
            assert!((percent * f64::from(all) - 100.0 * f64::from(done)).abs() < 1e-6);
        });
        check("[0-9/%,.e -]{0,8}", |text| {
            assert!(as_progress(&text.into()).map_or(true, |percent| percent.is_finite() && percent >= 0.0));
        });
    }
}

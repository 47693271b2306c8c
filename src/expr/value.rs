//! Reading a value as a flag, a number, text or a time.
//!
//! An error says what is wrong with the value, to follow a mention of it.

use minijinja::{Value, value::ValueKind};

use crate::{
    model::text::clip,
    time::{ReadTime, Span, TimeReader},
};

/// Above this a float has lost digits.
const EXACT_FLOATS: f64 = (1u64 << 53) as f64;

/// Null, empty text and an absent value all mean "not given".
pub fn is_given(value: &Value) -> bool {
    !(value.is_undefined() || value.is_none() || value.as_str().is_some_and(|text| text.trim().is_empty()))
}

/// The reason why an `unreadable` value cannot be read.
pub fn why_unreadable(value: &Value) -> Option<String> {
    (value.kind() == ValueKind::Invalid).then(|| {
        let shown = value.to_string();
        let inner = shown.trim_start_matches("<invalid value: ").trim_start_matches("invalid operation: ");
        inner.strip_suffix('>').unwrap_or(inner).to_owned()
    })
}

pub fn flag_word(text: &str) -> Option<bool> {
    const YES: [&str; 10] = ["true", "yes", "y", "t", "on", "1", "1.0", "enabled", "是", "启用"];
    const NO: [&str; 11] = ["false", "no", "n", "f", "off", "0", "0.0", "disabled", "否", "禁用", "停用"];
    let among = |words: &[&str]| words.iter().any(|word| word.eq_ignore_ascii_case(text.trim()));
    if among(&YES) { Some(true) } else { among(&NO).then_some(false) }
}

pub fn as_flag(value: &Value) -> Result<bool, String> {
    match value.as_str() {
        Some(text) if is_given(value) => flag_word(text).ok_or_else(|| "is not true/false, yes/no or 1/0".into()),
        Some(_) => Ok(false),
        None => Ok(value.is_true()),
    }
}

/// A number, or text that is one.
pub fn to_number(value: &Value) -> Option<Value> {
    if value.is_number() {
        return Some(value.clone());
    }
    let text = value.as_str()?.trim();
    let whole = text.parse::<i128>().ok().map(|whole| i64::try_from(whole).map_or_else(|_| whole.into(), Value::from));
    whole.or_else(|| text.parse::<f64>().ok().filter(|number| number.is_finite()).map(Value::from))
}

pub fn as_number(value: &Value) -> Result<f64, String> {
    let number = to_number(value).and_then(|number| f64::try_from(number).ok());
    number.filter(|number| number.is_finite()).ok_or_else(|| "is not a number".into())
}

/// A single value as text. A whole number has no decimal point, however it was stored.
pub fn as_text(value: &Value) -> Result<String, String> {
    match value.kind() {
        ValueKind::String => Ok(value.as_str().unwrap_or_default().to_owned()),
        ValueKind::Bool => Ok(value.is_true().to_string()),
        ValueKind::Number if value.is_integer() => Ok(value.to_string()),
        ValueKind::Number => match as_number(value)? {
            number if number.abs() >= EXACT_FLOATS => {
                Err("is too long a number to keep its digits; store it as text".into())
            }
            number => Ok(number.to_string()),
        },
        ValueKind::None | ValueKind::Undefined => Err("is empty".into()),
        _ => Err("is not a single value".into()),
    }
}

pub fn as_time(value: &Value, reader: &TimeReader) -> Result<Option<ReadTime>, String> {
    match value.as_str() {
        Some(text) => reader.read_text(text),
        None => reader.read_number(as_number(value).map_err(|_| "is not a time")?),
    }
}

pub fn as_span(value: &Value) -> Result<Span, String> {
    let span = match value.as_str() {
        Some(text) => Span::from_data(text),
        None => as_number(value).and_then(Span::from_seconds),
    };
    span.map_err(|cause| format!("cannot be read as a duration: {cause}"))
}

/// Percent: `45`, `"45%"` or `"9/20"`.
pub fn as_progress(value: &Value) -> Result<f64, String> {
    let number = |text: &str| as_number(&text.replace(',', ".").into()).ok();
    let percent = match value.as_str().map(str::trim) {
        None => as_number(value).ok(),
        Some(text) => match text.split_once('/').or_else(|| text.split_once(" of ")) {
            // A comma here groups thousands: nobody counts half a step out of twenty.
            Some((done, all)) => number(&done.replace(',', ""))
                .zip(number(&all.replace(',', "")))
                .map(|(done, all)| if done == 0.0 { 0.0 } else { 100.0 * done / all }),
            None => number(text.trim_end_matches(['%', '％'])),
        },
    };
    let valid = percent.filter(|percent| percent.is_finite() && *percent >= 0.0);
    valid.ok_or_else(|| "is not progress such as 45, \"45%\" or \"9/20\"".into())
}

/// Whether progress is a bare number between 0 and 1, which could be a percentage or a fraction.
pub fn may_be_fraction(progress: &Value) -> bool {
    let text = progress.to_string().trim().replace(',', ".");
    // A whole 1 is a count of percent; only a program that writes fractions writes 1.0.
    text.contains('.') && text.parse().is_ok_and(|number: f64| number > 0.0 && number <= 1.0)
}

/// A value as a message quotes it, shortened.
pub fn quote(value: &Value) -> String {
    match value.as_str() {
        Some(text) => format!("'{}'", crate::model::text::excerpt(text, 120)),
        None => clip(&sample(value).to_string(), 120).into_owned(),
    }
}

/// The start of a value as JSON: enough to show, whatever its size.
pub fn sample(value: &Value) -> serde_json::Value {
    sample_within(value, &mut 200)
}

fn sample_within(value: &Value, room: &mut usize) -> serde_json::Value {
    *room = room.saturating_sub(1);
    let mut shown = Vec::new();
    match value.kind() {
        ValueKind::String => match value.as_str().unwrap_or_default() {
            long if long.len() > 400 => crate::model::text::excerpt(long, 300).into(),
            short => short.into(),
        },
        ValueKind::Invalid => format!("({})", why_unreadable(value).unwrap_or_default()).into(),
        kind @ (ValueKind::Seq | ValueKind::Iterable | ValueKind::Map) => {
            for entry in value.try_iter().into_iter().flatten().take(if kind == ValueKind::Map { 50 } else { 20 }) {
                if *room == 0 {
                    break;
                }
                let inner = value.as_object().filter(|_| kind == ValueKind::Map).and_then(|map| map.get_value(&entry));
                let sampled = sample_within(inner.as_ref().unwrap_or(&entry), room);
                shown.push((inner.map(|_| entry.to_string()).unwrap_or_default(), sampled));
            }
            match kind {
                ValueKind::Map => shown.into_iter().collect(),
                _ => shown.into_iter().map(|(_, item)| item).collect(),
            }
        }
        _ => serde_json::to_value(value).unwrap_or_default(),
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
        assert!(as_text(&value("123456789012345678901234")).is_err());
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

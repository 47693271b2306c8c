//! The filters, tests and functions that roundsman adds to Jinja.

use std::{
    collections::HashMap,
    fmt::Write,
    sync::{Arc, LazyLock},
};

use minijinja::{Environment, Error, State, Value, filters, value::Kwargs};
use parking_lot::Mutex;
use regex::Regex;

use super::{
    failure,
    scope::Clock,
    value::{as_flag, as_span, as_text, as_time, is_given, quote},
};
use crate::model::{Time, text};

const PATTERNS_KEPT: usize = 256;

pub fn register(environment: &mut Environment<'static>) {
    environment.add_filter("age", age);
    environment
        .add_filter("timestamp", |state: &State, value: Value| Ok(seconds(time(state, &value)? - Time::UNIX_EPOCH)));
    environment.add_filter("date", date);
    environment.add_filter("extract", extract);
    environment
        .add_filter("fromjson", |text: &str| super::parse_json(text).map_err(|e| failure(format!("not JSON: {e}"))));
    environment.add_filter("truncate", |text: &str, most: usize| text::clip(text, most).into_owned());
    environment.add_filter("truncate_bytes", |text: &str, most: usize| text::clip_bytes(text, most).into_owned());
    environment.add_filter("bool", |value: Value| about(&value, as_flag(&value)));
    // Jinja makes 0 of null, and so "no errors" of a count that is not known.
    environment.add_filter("int", |state: &State, value: &Value, other: Option<Value>, base, named: Kwargs| {
        if stays_null(value, &other, &named) {
            Ok(value.clone())
        } else {
            filters::int(state, value, other, base, named)
        }
    });
    environment.add_filter("float", |state: &State, value: &Value, other: Option<Value>, named: Kwargs| {
        if stays_null(value, &other, &named) { Ok(value.clone()) } else { filters::float(state, value, other, named) }
    });
    environment.add_filter("default", default);
    environment.add_filter("d", default);
    environment.add_test("matching", matching);
    environment.add_function("duration", |value: Value| Ok(seconds(about(&value, as_span(&value))?.0)));
}

fn stays_null(value: &Value, other: &Option<Value>, named: &Kwargs) -> bool {
    value.is_none() && other.is_none() && !named.has("default")
}

fn about<T>(value: &Value, reading: Result<T, String>) -> Result<T, Error> {
    reading.map_err(|wrong| failure(format!("{} {wrong}", quote(value))))
}

fn seconds(span: chrono::TimeDelta) -> Value {
    if span.subsec_nanos() == 0 { span.num_seconds().into() } else { span.as_seconds_f64().into() }
}

fn time(state: &State, value: &Value) -> Result<Time, Error> {
    let read = about(value, as_time(value, &Clock::of(state)?.times))?;
    read.map(|read| read.time).ok_or_else(|| failure(format!("{} is not a time", quote(value))))
}

fn age(state: &State, value: Value) -> Result<Value, Error> {
    Ok(seconds(Clock::of(state)?.now - time(state, &value)?))
}

fn date(state: &State, value: Value, format: Option<&str>) -> Result<String, Error> {
    let local = time(state, &value)?.with_timezone(&Clock::of(state)?.times.zone);
    let format = format.unwrap_or("%Y-%m-%d");
    let mut shown = String::new();
    write!(shown, "{}", local.format(format)).map_err(|_| failure(format!("`{format}` is not a time format")))?;
    Ok(shown)
}

/// Unlike Jinja's, this also replaces null: in a table, that is what a missing value looks like.
fn default(value: &Value, other: Option<Value>, also_if_false: Option<bool>) -> Value {
    let missing = value.is_undefined() || value.is_none() || (also_if_false == Some(true) && !value.is_true());
    if missing { other.unwrap_or_else(|| Value::from(())) } else { value.clone() }
}

fn matching(value: &Value, pattern: &str) -> Result<bool, Error> {
    let pattern = compiled(pattern).map_err(failure)?;
    match value.as_str() {
        Some(text) => Ok(pattern.is_match(text)),
        None => Ok(is_given(value) && pattern.is_match(&about(value, as_text(value))?)),
    }
}

/// The pattern's first group, or the whole match.
fn extract(value: &Value, pattern: &str) -> Result<String, Error> {
    let text = about(value, as_text(value))?;
    let found = compiled(pattern).map_err(failure)?.captures(&text).and_then(|groups| groups.get(1).or(groups.get(0)));
    found
        .map(|found| found.as_str().to_owned())
        .ok_or_else(|| failure(format!("{} does not match `{pattern}`", quote(value))))
}

pub fn compiled(pattern: &str) -> Result<Arc<Regex>, String> {
    static PATTERNS: LazyLock<Mutex<HashMap<String, Arc<Regex>>>> = LazyLock::new(Mutex::default);
    let mut patterns = PATTERNS.lock();
    if let Some(known) = patterns.get(pattern) {
        return Ok(known.clone());
    }
    let regex = Arc::new(Regex::new(pattern).map_err(|error| {
        let cause = error.to_string();
        format!("`{pattern}` is not a regular expression: {}", cause.rsplit("error: ").next().unwrap_or_default())
    })?);
    if patterns.len() >= PATTERNS_KEPT {
        patterns.clear();
    }
    patterns.insert(pattern.to_owned(), regex.clone());
    Ok(regex)
}

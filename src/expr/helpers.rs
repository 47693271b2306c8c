//! The filters, tests and functions that roundsman adds to Jinja.

use std::{fmt::Write, sync::Arc};

use chrono::{
    TimeDelta,
    format::{Fixed, Item, StrftimeItems},
};
use minijinja::{Environment, Error, State, Value, filters, value::Kwargs};
use regex::Regex;

use super::{
    error::failure,
    json::parse_json,
    pattern,
    scope::Clock,
    strict::charge,
    value::{as_flag, as_span, as_text, as_time, is_given, quote, to_number},
};
use crate::model::{Time, text};

pub fn register(environment: &mut Environment<'static>) {
    environment.add_filter("age", age);
    environment.add_filter("timestamp", timestamp);
    environment.add_filter("date", date);
    environment.add_filter("extract", extract);
    environment.add_filter("fromjson", from_json);
    environment.add_filter("truncate", |text: &str, max_chars: usize| text::clip(text, max_chars).into_owned());
    environment
        .add_filter("truncate_bytes", |text: &str, max_bytes: usize| text::clip_bytes(text, max_bytes).into_owned());
    environment.add_filter("bool", |value: Value| convert(&value, as_flag));
    environment.add_filter("int", |state: &State, value: &Value, fallback: Option<Value>, base, kwargs: Kwargs| {
        if stays_null(value, fallback.as_ref(), &kwargs) {
            return Ok(value.clone());
        }
        filters::int(state, value, fallback, base, kwargs)
    });
    environment.add_filter("float", |state: &State, value: &Value, fallback: Option<Value>, kwargs: Kwargs| {
        if stays_null(value, fallback.as_ref(), &kwargs) {
            return Ok(value.clone());
        }
        filters::float(state, value, fallback, kwargs)
    });
    // A decimal with more digits than a float keeps, such as a database's average, is text.
    environment.add_filter("round", |value: Value, precision: Option<i32>, method: Option<&str>, kwargs: Kwargs| {
        filters::round(to_number(&value).unwrap_or(value), precision, method, kwargs)
    });
    environment.add_filter("abs", |value: Value| filters::abs(to_number(&value).unwrap_or(value)));
    environment.add_filter("default", default);
    environment.add_filter("d", default);
    environment.add_test("matching", matching);
    environment.add_function("duration", duration);
}

/// Whether `int` or `float` was given null and no default. Jinja would make 0 of it, and a count that is not known
/// would then read as "no errors".
fn stays_null(value: &Value, fallback: Option<&Value>, kwargs: &Kwargs) -> bool {
    value.is_none() && fallback.is_none() && !kwargs.has("default")
}

/// Applies a conversion such as `as_text`, and quotes the value in its error.
fn convert<T>(value: &Value, conversion: impl FnOnce(&Value) -> Result<T, String>) -> Result<T, Error> {
    conversion(value).map_err(|error| failure(format!("{} {error}", quote(value))))
}

/// Expressions count durations in seconds, as an integer where that is exact.
fn to_seconds(span: TimeDelta) -> Value {
    if span.subsec_nanos() == 0 { span.num_seconds().into() } else { span.as_seconds_f64().into() }
}

/// Reads a value as a time. A value that means "never" is an error.
fn read_time(state: &State, value: &Value) -> Result<Time, Error> {
    let clock = Clock::of(state)?;
    match convert(value, |value| as_time(value, &clock.times))? {
        Some(read) => Ok(read.time),
        None => Err(failure(format!("{} is not a time", quote(value)))),
    }
}

fn age(state: &State, value: Value) -> Result<Value, Error> {
    let now = Clock::of(state)?.now;
    let time = read_time(state, &value)?;
    Ok(to_seconds(now - time))
}

fn timestamp(state: &State, value: Value) -> Result<Value, Error> {
    let time = read_time(state, &value)?;
    Ok(to_seconds(time - Time::UNIX_EPOCH))
}

fn duration(value: Value) -> Result<Value, Error> {
    let span = convert(&value, as_span)?;
    Ok(to_seconds(span.0))
}

fn date(state: &State, value: Value, format: Option<&str>) -> Result<String, Error> {
    let time = read_time(state, &value)?;
    let zone = Clock::of(state)?.times.zone;
    let format = format.unwrap_or("%Y-%m-%d");
    // chrono is given only the offset, so it cannot name the zone.
    let items = StrftimeItems::new(format).map(|item| match item {
        Item::Fixed(Fixed::TimezoneName) => Item::OwnedLiteral(zone.abbreviation(time).into()),
        other => other,
    });

    // `to_string` would panic on a bad format.
    let mut shown = String::new();
    write!(shown, "{}", zone.local(time).format_with_items(items))
        .map_err(|_| failure(format!("`{format}` is not a time format")))?;
    Ok(shown)
}

fn from_json(text: &str) -> Result<Value, Error> {
    parse_json(text).map_err(|error| failure(format!("not JSON: {error}")))
}

/// Unlike Jinja's `default`, this also replaces null: in a table, that is what a missing value looks like.
fn default(value: &Value, fallback: Option<Value>, also_if_false: Option<bool>) -> Value {
    let is_missing = value.is_undefined() || value.is_none() || (also_if_false == Some(true) && !value.is_true());
    if is_missing { fallback.unwrap_or_else(|| Value::from(())) } else { value.clone() }
}

fn compile_regex(state: &State, pattern: &str) -> Result<Arc<Regex>, Error> {
    /// Compiling a pattern takes as long as thousands of other steps.
    const STEPS_TO_COMPILE: u64 = 5_000;

    if let Some(regex) = pattern::cached(pattern) {
        return Ok(regex);
    }
    state.consume_fuel(STEPS_TO_COMPILE)?;
    pattern::compile(pattern).map_err(|error| failure(error.to_string()))
}

/// Whether the pattern matches anywhere in the value. Null matches nothing.
fn matching(state: &State, value: &Value, pattern: &str) -> Result<bool, Error> {
    charge(state, value)?;
    let regex = compile_regex(state, pattern)?;
    if let Some(text) = value.as_str() {
        return Ok(regex.is_match(text));
    }
    if !is_given(value) {
        return Ok(false);
    }
    Ok(regex.is_match(&convert(value, as_text)?))
}

/// Returns the pattern's first group, or else the whole match.
fn extract(state: &State, value: &Value, pattern: &str) -> Result<String, Error> {
    let text = convert(value, as_text)?;
    let Some(groups) = compile_regex(state, pattern)?.captures(&text) else {
        return Err(failure(format!("{} does not match `{pattern}`", quote(value))));
    };
    let extracted = groups.get(1).map_or(&groups[0], |group| group.as_str());
    Ok(extracted.to_owned())
}

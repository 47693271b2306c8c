//! Reads the operands of operators. Data often holds numbers, flags and times as text.

use minijinja::{Error, State, Value, value::ValueKind};

use crate::{
    expr::{
        error::failure,
        scope::Clock,
        value::{flag_word, to_number},
    },
    model::Time,
};

/// Text of this many bytes or more is not tried as a time.
const TOO_LONG_FOR_A_TIME: usize = 64;

/// Makes text that spells false, such as "no" or "0", false. Jinja takes any text that is not empty as true.
pub fn as_condition(value: Value) -> Value {
    let spells_false = value.as_str().and_then(flag_word) == Some(false);
    if spells_false { false.into() } else { value }
}

/// Reads text as a time. Numbers and numeric text are not taken as times here.
pub fn as_instant(state: &State, value: &Value) -> Option<Time> {
    let text = value.as_str()?;
    let may_be_time = text.len() < TOO_LONG_FOR_A_TIME && text.contains(|c: char| c.is_ascii_digit());
    if !may_be_time || to_number(value).is_some() {
        return None;
    }
    let clock = Clock::of(state).ok()?;
    let read = clock.times.read_text(text).ok().flatten()?;
    Some(read.time)
}

/// Reads a number, numeric text, a flag as 1 or 0, or a time as Unix seconds.
pub fn as_quantity(state: &State, value: &Value) -> Option<Value> {
    if value.kind() == ValueKind::Bool {
        return Some(i64::from(value.is_true()).into());
    }
    if let Some(number) = to_number(value) {
        return Some(number);
    }
    let millis = as_instant(state, value)?.timestamp_millis();
    Some(if millis % 1000 == 0 { (millis / 1000).into() } else { (millis as f64 / 1e3).into() })
}

pub fn require_defined(a: &Value, b: &Value) -> Result<(), Error> {
    if a.is_undefined() || b.is_undefined() {
        return Err(failure("a value is missing, such as the first of an empty list"));
    }
    Ok(())
}

//! The comparison operators and `in`.

use std::cmp::Ordering;

use chrono::TimeDelta;
use minijinja::{Error, State, Value, value::ValueKind};
use strum::EnumString;

use super::limits::charge;
use super::{
    lookup::child,
    operand::{as_instant, as_quantity, require_defined},
};
use crate::{
    expr::{
        error::failure,
        value::{as_number, as_text, flag_word, quote, to_number},
    },
    time::{CLOCK_SKEW, Span},
};

#[derive(Clone, Copy, EnumString)]
pub enum Comparison {
    #[strum(serialize = "==")]
    Equal,
    #[strum(serialize = "!=")]
    NotEqual,
    #[strum(serialize = "<")]
    Less,
    #[strum(serialize = "<=")]
    LessOrEqual,
    #[strum(serialize = ">")]
    Greater,
    #[strum(serialize = ">=")]
    GreaterOrEqual,
}

impl Comparison {
    pub fn holds(self, state: &State, a: &Value, b: &Value) -> Result<bool, Error> {
        require_defined(a, b)?;
        charge_for_comparing(state, a, b)?;
        let is_equal = || loosely_equal(a, b) || same_instant(state, a, b);
        Ok(match self {
            Comparison::Equal => is_equal(),
            Comparison::NotEqual => !is_equal(),
            Comparison::Less => order(state, a, b)?.is_lt(),
            Comparison::LessOrEqual => order(state, a, b)?.is_le(),
            Comparison::Greater => order(state, a, b)?.is_gt(),
            Comparison::GreaterOrEqual => order(state, a, b)?.is_ge(),
        })
    }
}

/// Applies the comparison that `symbol` names.
pub fn compare(state: &State, a: &Value, symbol: &str, b: &Value) -> Result<bool, Error> {
    let comparison: Comparison = symbol.parse().map_err(|_| failure(format!("`{symbol}` is not a comparison")))?;
    comparison.holds(state, a, b)
}

/// Two lists or objects are compared entry by entry, and a text may be read as a number or a time.
fn charge_for_comparing(state: &State, a: &Value, b: &Value) -> Result<(), Error> {
    if a.as_object().is_some() && b.as_object().is_some() {
        return charge(state, b);
    }
    for text in [a, b].into_iter().filter(|value| value.kind() == ValueKind::String) {
        charge(state, text)?;
    }
    Ok(())
}

/// Compares across types, because data does not keep them: an id is `42` in a table and `"42"` in an API.
fn loosely_equal(a: &Value, b: &Value) -> bool {
    a == b || spells(a, b) || spells(b, a)
}

/// Whether `text` is text that spells the number or flag `other`.
fn spells(text: &Value, other: &Value) -> bool {
    let Some(word) = text.as_str() else { return false };
    match other.kind() {
        ValueKind::Number => to_number(text).is_some_and(|number| number == *other),
        ValueKind::Bool => flag_word(word) == Some(other.is_true()),
        _ => false,
    }
}

fn same_instant(state: &State, a: &Value, b: &Value) -> bool {
    as_instant(state, a).is_some_and(|time| as_instant(state, b) == Some(time))
}

/// Orders two quantities, or two other values of one kind. Null has no order.
fn order(state: &State, a: &Value, b: &Value) -> Result<Ordering, Error> {
    match (as_quantity(state, a), as_quantity(state, b)) {
        (Some(first), Some(second)) => Ok(order_by_digits(a, b).unwrap_or_else(|| first.cmp(&second))),
        (None, None) if a.kind() == b.kind() && !a.is_none() => Ok(a.cmp(b)),
        _ => Err(failure(format!("cannot compare {} with {}", quote(a), quote(b)))),
    }
}

/// Orders two decimals exactly, where one is text: it may have more digits than a float keeps.
fn order_by_digits(a: &Value, b: &Value) -> Option<Ordering> {
    if a.as_str().is_none() && b.as_str().is_none() {
        return None;
    }
    let texts = [as_text(a).ok()?, as_text(b).ok()?];
    let [first, second] = texts.each_ref().map(|text| text.split_once('.').unwrap_or((text, "")));
    let places = first.1.len().max(second.1.len());
    let scaled = |(whole, fraction): (&str, &str)| format!("{whole}{fraction:0<places$}").parse::<i128>().ok();
    Some(scaled(first)?.cmp(&scaled(second)?))
}

/// Guards `x | age < limit` against a time in the future: one that is read in the wrong zone would be fresh for
/// hours. A limit of zero or less asks about the future on purpose. Returns the age.
pub fn require_past(age: Value, limit: &Value) -> Result<Value, Error> {
    let age_seconds = as_number(&age).map_err(failure)?;
    let ahead = TimeDelta::seconds(-age_seconds as i64);
    if ahead > CLOCK_SKEW && as_number(limit).is_ok_and(|limit| limit > 0.0) {
        let ahead = Span(ahead);
        return Err(failure(format!("a time is {ahead} in the future, so it has no age; check its time zone")));
    }
    Ok(age)
}

/// Whether `needle` is a part of a text, a key of an object or an entry of a list.
pub fn is_in(state: &State, needle: &Value, haystack: &Value) -> Result<bool, Error> {
    require_defined(needle, haystack)?;
    let cannot_look = || failure(format!("cannot look for {} in {}", quote(needle), quote(haystack)));
    match haystack.kind() {
        ValueKind::String => {
            charge(state, haystack)?;
            let needle = as_text(needle).map_err(|_| cannot_look())?;
            let text = haystack.as_str().unwrap_or("");
            Ok(memchr::memmem::find(text.as_bytes(), needle.as_bytes()).is_some())
        }
        ValueKind::Map => {
            let is_key_as_text = as_text(needle).is_ok_and(|key| child(haystack, &key.into()).is_some());
            Ok(is_key_as_text || child(haystack, needle).is_some())
        }
        ValueKind::Seq | ValueKind::Iterable => {
            for entry in haystack.try_iter()? {
                state.consume_fuel(1)?;
                if entry.as_object().is_some() {
                    charge(state, needle)?;
                }
                if loosely_equal(&entry, needle) {
                    return Ok(true);
                }
            }
            Ok(false)
        }
        _ => Err(cannot_look()),
    }
}

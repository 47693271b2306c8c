//! What rewritten expressions call in place of Jinja's forgiving lookups and operators.

use std::{cell::RefCell, cmp::Ordering};

use chrono::{SecondsFormat, TimeDelta};
use minijinja::{
    Environment, Error, State, Value,
    value::{Rest, ValueKind},
};

use super::{
    failure,
    scope::Clock,
    value::{as_number, as_text, flag_word, quote, to_number, why_unreadable},
};
use crate::{
    model::{Time, text},
    time::{CLOCK_SKEW, Span},
};

thread_local! {
    static READS: RefCell<Option<Vec<(String, Value)>>> = const { RefCell::new(None) };
}

pub fn register(environment: &mut Environment<'static>) {
    environment.add_function("_get", get);
    environment.add_function("_try", |label: &str, root: Value, keys: Rest<Value>| {
        let found = dig(root, &keys)?.unwrap_or(Value::UNDEFINED);
        Ok::<_, Error>(seen(label, found))
    });
    environment.add_function("_probe", probe);
    environment.add_function("_seen", seen);
    environment.add_function("_soft", soft);
    environment.add_function("_compare", compare);
    environment.add_function("_past", past);
    environment.add_function("_in", contains);
    environment.add_function("_math", math);
    environment.add_function("_join", join);
    environment.add_filter("_having", having);
    // As `selectattr` and `select` call them.
    let tests = [("==", "eq"), ("==", "equalto"), ("!=", "ne"), ("<", "lt"), ("<=", "le"), (">", "gt"), (">=", "ge")];
    for (operator, name) in tests.into_iter().flat_map(|(operator, name)| [(operator, name), (operator, operator)]) {
        environment.add_test(name, move |state: &State, a: &Value, b: &Value| compare(state, a, operator, b));
    }
    environment.add_test("in", contains);
}

/// Runs an evaluation, and also returns each value that it read, with its path.
pub fn recording<T>(evaluate: impl FnOnce() -> T) -> (T, Vec<(String, Value)>) {
    READS.set(Some(Vec::new()));
    let outcome = evaluate();
    (outcome, READS.take().unwrap_or_default())
}

fn seen(label: &str, value: Value) -> Value {
    READS.with_borrow_mut(|reads| {
        if let Some(reads) = reads.as_mut().filter(|reads| reads.iter().all(|(known, _)| known != label)) {
            reads.push((label.to_owned(), value.clone()));
        }
    });
    value
}

struct Missing<'a> {
    parent: Value,
    key: &'a Value,
}

fn step(parent: &Value, key: &Value) -> Option<Value> {
    match (parent.as_object(), key.as_str()) {
        (Some(object), Some(name)) => object.get_value_by_str(name),
        _ => parent.get_item(key).ok().filter(|value| !value.is_undefined()),
    }
}

/// Follows keys. An unreadable value on the way is an error even where a missing one is allowed:
/// a captcha in place of JSON must not read as "no `deleted` flag".
fn dig(mut value: Value, keys: &[Value]) -> Result<Result<Value, Missing<'_>>, Error> {
    for key in keys {
        match step(&value, key) {
            Some(inner) => value = inner,
            None => return Ok(Err(Missing { parent: value, key })),
        }
        if let Some(why) = why_unreadable(&value) {
            return Err(failure(why));
        }
    }
    Ok(Ok(value))
}

fn get(label: &str, root: Value, keys: Rest<Value>) -> Result<Value, Error> {
    // An item that is only text is its own id and URL.
    if matches!(root.kind(), ValueKind::String | ValueKind::Number) && matches!(label, "item.id" | "item.url") {
        return Ok(seen(label, root));
    }
    let Missing { parent, key } = match dig(root, &keys)? {
        Ok(value) => return Ok(seen(label, value)),
        Err(missing) => missing,
    };
    let hint = match parent.kind() {
        ValueKind::Map => {
            let names: Vec<String> =
                parent.try_iter().into_iter().flatten().take(30).map(|key| key.to_string()).collect();
            match text::did_you_mean(&key.to_string(), names.iter().map(String::as_str)) {
                _ if names.is_empty() => format!(": `{key}` was looked for in an empty object"),
                close if close.is_empty() => {
                    format!(": there is no `{key}` among {}", text::clip(&names.join(", "), 200))
                }
                close => close,
            }
        }
        ValueKind::Seq => format!(": `{key}` was looked for in a list of {}", parent.len().unwrap_or_default()),
        _ => format!(": `{key}` was looked for in {}", quote(&parent)),
    };
    Err(failure(format!("`{label}` is missing{hint}")))
}

/// For `is defined`, which may also ask whether a value can be read: `result.json is defined`.
fn probe(root: Value, keys: Rest<Value>) -> Result<Value, Error> {
    let Some((last, path)) = keys.split_last() else { return Ok(root) };
    let found = dig(root, path)?.ok().and_then(|parent| step(&parent, last));
    Ok(found.filter(|value| value.kind() != ValueKind::Invalid).unwrap_or(Value::UNDEFINED))
}

/// Guards filters such as `selectattr`, which pass over a missing attribute in silence.
fn having(list: Value, attribute: &str) -> Result<Value, Error> {
    let keys: Vec<Value> =
        attribute.split('.').map(|key| key.parse::<i64>().map_or_else(|_| key.into(), Value::from)).collect();
    if list.is_none() {
        return Err(failure(format!("`{attribute}` was looked for in null, not in a list")));
    }
    for entry in list.try_iter()? {
        get(attribute, entry, Rest(keys.clone()))?;
    }
    READS.with_borrow_mut(|reads| reads.iter_mut().for_each(|reads| reads.retain(|(label, _)| label != attribute)));
    Ok(list)
}

/// Text that spells false is false.
fn soft(value: Value) -> Value {
    if value.as_str().and_then(flag_word) == Some(false) { false.into() } else { value }
}

fn instant(state: &State, value: &Value) -> Option<Time> {
    let text = value
        .as_str()
        .filter(|text| text.len() < 64 && text.contains(|c: char| c.is_ascii_digit()) && to_number(value).is_none())?;
    Some(Clock::of(state).ok()?.times.read_text(text).ok()??.time)
}

/// A number, numeric text, a flag as 1 or 0, or a time as Unix seconds.
fn quantity(state: &State, value: &Value) -> Option<Value> {
    if value.kind() == ValueKind::Bool {
        return Some(i64::from(value.is_true()).into());
    }
    to_number(value).or_else(|| {
        let millis = instant(state, value)?.timestamp_millis();
        Some(if millis % 1000 == 0 { (millis / 1000).into() } else { (millis as f64 / 1e3).into() })
    })
}

/// Data does not keep its types: an id is `42` in a table and `"42"` in an API.
fn equal(a: &Value, b: &Value) -> bool {
    let across = |text: &Value, other: &Value| match (text.as_str(), other.kind()) {
        (Some(_), ValueKind::Number) => to_number(text).is_some_and(|number| number == *other),
        (Some(word), ValueKind::Bool) => flag_word(word) == Some(other.is_true()),
        _ => false,
    };
    a == b || across(a, b) || across(b, a)
}

fn order(state: &State, a: &Value, b: &Value) -> Result<Ordering, Error> {
    match (quantity(state, a), quantity(state, b)) {
        (Some(a), Some(b)) => Ok(a.cmp(&b)),
        (None, None) if a.kind() == b.kind() && !a.is_none() => Ok(a.cmp(b)),
        _ => Err(failure(format!("cannot compare {} with {}", quote(a), quote(b)))),
    }
}

fn defined(a: &Value, b: &Value) -> Result<(), Error> {
    if a.is_undefined() || b.is_undefined() {
        Err(failure("a value is missing, such as the first of an empty list"))
    } else {
        Ok(())
    }
}

fn compare(state: &State, a: &Value, operator: &str, b: &Value) -> Result<bool, Error> {
    defined(a, b)?;
    Ok(match operator {
        "==" | "!=" => {
            (equal(a, b) || instant(state, a).is_some_and(|time| Some(time) == instant(state, b))) == (operator == "==")
        }
        "<" => order(state, a, b)?.is_lt(),
        "<=" => order(state, a, b)?.is_le(),
        ">" => order(state, a, b)?.is_gt(),
        _ => order(state, a, b)?.is_ge(),
    })
}

/// Guards `x | age < limit`: a time that is read in the wrong zone would be fresh for hours.
fn past(age: Value, limit: &Value) -> Result<Value, Error> {
    let ahead = TimeDelta::seconds(-as_number(&age).map_err(failure)? as i64);
    if ahead > CLOCK_SKEW && as_number(limit).is_ok_and(|limit| limit > 0.0) {
        let ahead = Span(ahead);
        return Err(failure(format!("a time is {ahead} in the future, so it has no age; check its time zone")));
    }
    Ok(age)
}

fn contains(needle: &Value, haystack: &Value) -> Result<bool, Error> {
    defined(needle, haystack)?;
    let cannot = || failure(format!("cannot look for {} in {}", quote(needle), quote(haystack)));
    match haystack.kind() {
        ValueKind::String => {
            let needle = as_text(needle).map_err(|_| cannot())?;
            Ok(memchr::memmem::find(haystack.as_str().unwrap_or_default().as_bytes(), needle.as_bytes()).is_some())
        }
        ValueKind::Map => {
            Ok(as_text(needle).is_ok_and(|key| step(haystack, &key.into()).is_some())
                || step(haystack, needle).is_some())
        }
        ValueKind::Seq | ValueKind::Iterable => Ok(haystack.try_iter()?.any(|entry| equal(&entry, needle))),
        _ => Err(cannot()),
    }
}

/// Null spreads, as in SQL, so that `item.minutes ~ 'm'` is "not given" where the column is.
fn join(a: &Value, b: &Value) -> Result<Value, Error> {
    defined(a, b)?;
    let text = |value: &Value| as_text(value).unwrap_or_else(|_| value.to_string());
    Ok(if a.is_none() || b.is_none() { Value::from(()) } else { (text(a) + &text(b)).into() })
}

fn math(state: &State, a: &Value, operator: &str, b: &Value) -> Result<Value, Error> {
    defined(a, b)?;
    if a.is_none() || b.is_none() {
        return Ok(Value::from(()));
    }
    let cannot = || failure(format!("cannot compute {} {operator} {}", quote(a), quote(b)));
    let (Some(x), Some(y)) = (quantity(state, a), quantity(state, b)) else {
        return match (operator, a.kind(), b.kind()) {
            ("+", ValueKind::String, ValueKind::String) => join(a, b),
            ("+", ValueKind::Seq | ValueKind::Iterable, ValueKind::Seq | ValueKind::Iterable) => {
                Ok(a.try_iter()?.chain(b.try_iter()?).collect())
            }
            _ => Err(cannot()),
        };
    };
    // A time that is moved stays a time, so that it can be bound to a query or put in a URL.
    let moved = match (instant(state, a), operator, instant(state, b)) {
        (Some(time), "+", None) => Some((time, &y, 1e3)),
        (Some(time), "-", None) => Some((time, &y, -1e3)),
        (None, "+", Some(time)) => Some((time, &x, 1e3)),
        _ => None,
    };
    if let Some((time, seconds, to_millis)) = moved {
        let by = as_number(seconds).ok().and_then(|seconds| TimeDelta::try_milliseconds((seconds * to_millis) as i64));
        let moved = by.and_then(|by| time.checked_add_signed(by)).ok_or_else(cannot)?;
        return Ok(moved.to_rfc3339_opts(SecondsFormat::AutoSi, true).into());
    }
    let whole = |number: &Value| number.as_i64().filter(|_| number.is_integer());
    let exact = whole(&x).zip(whole(&y)).and_then(|(x, y)| match operator {
        "+" => x.checked_add(y),
        "-" => x.checked_sub(y),
        "*" => x.checked_mul(y),
        "//" => x.checked_div_euclid(y),
        "%" => x.checked_rem_euclid(y),
        "**" => x.checked_pow(y.try_into().ok()?),
        _ => None,
    });
    if let Some(exact) = exact {
        return Ok(exact.into());
    }
    let (x, y) = (as_number(&x).map_err(|_| cannot())?, as_number(&y).map_err(|_| cannot())?);
    let result = match operator {
        "+" => x + y,
        "-" => x - y,
        "*" => x * y,
        "/" => x / y,
        "//" => (x / y).floor(),
        "%" => x.rem_euclid(y),
        _ => x.powf(y),
    };
    if result.is_finite() { Ok(result.into()) } else { Err(cannot()) }
}

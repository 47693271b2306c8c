//! Bounds the time, the memory and the stack of one evaluation.
//!
//! minijinja's fuel pays for each step, and for each 64 bytes that a step makes. It does not see the work of our own
//! functions, nor that a list which holds one value many times is as large as all of them once it is printed or
//! compared. The functions here charge for both.

use minijinja::{
    Environment, Error, State, Value, filters,
    value::{Kwargs, ValueKind},
};

use crate::expr::error::failure;

const BYTES_PER_STEP: usize = 64;
/// The JSON reader stops at 128 levels, so this leaves room to wrap any data.
const MAX_DEPTH: usize = 160;
const MAX_JSON_INDENT: usize = 32;

pub fn register(environment: &mut Environment<'static>) {
    environment.add_function("_built", built);
    environment.add_function("_stored", stored);
    environment.add_filter("tojson", to_json);
}

/// Charges for reading all of a value.
pub fn charge(state: &State, value: &Value) -> Result<(), Error> {
    charge_within(state, value, MAX_DEPTH)
}

fn charge_within(state: &State, value: &Value, levels_left: usize) -> Result<(), Error> {
    let bytes = value.as_str().map_or(0, str::len);
    state.consume_fuel(1 + (bytes / BYTES_PER_STEP) as u64)?;
    let Some(object) = value.as_object() else { return Ok(()) };

    let too_deep = || failure(format!("a value is nested deeper than the limit of {MAX_DEPTH} levels"));
    let levels_left = levels_left.checked_sub(1).ok_or_else(too_deep)?;
    // These two change after they have been paid for, and so could come to hold themselves.
    if object.type_name().ends_with("::Namespace") || object.type_name().ends_with("::Loop") {
        return Err(failure("a namespace or `loop` cannot be put inside another value"));
    }

    if value.kind() == ValueKind::Map {
        for (key, entry) in object.try_iter_pairs().into_iter().flatten() {
            charge_within(state, &key, levels_left)?;
            charge_within(state, &entry, levels_left)?;
        }
    } else {
        for entry in object.try_iter().into_iter().flatten() {
            charge_within(state, &entry, levels_left)?;
        }
    }
    Ok(())
}

/// Charges for a list or an object that an expression has made, and returns it.
fn built(state: &State, value: Value) -> Result<Value, Error> {
    charge(state, &value)?;
    Ok(value)
}

/// Charges for a value that a loop may carry from round to round, and returns a plain copy. Filters such as `reverse`
/// return a view of their input, and a view of a view, for each round, would overflow the stack.
fn stored(state: &State, value: Value) -> Result<Value, Error> {
    charge(state, &value)?;
    Ok(without_views(value))
}

fn without_views(value: Value) -> Value {
    match (value.kind(), value.as_object()) {
        (ValueKind::Seq | ValueKind::Iterable, Some(list)) => {
            list.try_iter().into_iter().flatten().map(without_views).collect()
        }
        // Rows and results are our own types, which are no views and have ways of their own.
        (ValueKind::Map, Some(map)) if !map.type_name().starts_with(env!("CARGO_CRATE_NAME")) => {
            let pairs = map.try_iter_pairs().into_iter().flatten();
            Value::from_pairs(pairs.map(|(key, entry)| (without_views(key), without_views(entry))))
        }
        _ => value,
    }
}

/// Jinja's `tojson`, which charges for its output only after it has made it.
fn to_json(state: &State, value: &Value, indent: Option<Value>, kwargs: Kwargs) -> Result<Value, Error> {
    let width = indent.clone().or_else(|| kwargs.peek("indent").ok());
    if width.and_then(|width| usize::try_from(width).ok()).is_some_and(|width| width > MAX_JSON_INDENT) {
        return Err(failure(format!("the indent of `tojson` is over the limit of {MAX_JSON_INDENT}")));
    }
    charge(state, value)?;
    filters::tojson(value, indent, kwargs)
}

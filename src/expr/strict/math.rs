//! The arithmetic operators and `~`.
//!
//! Null spreads, as in SQL, so that `item.minutes ~ 'm'` is "not given" where the column is.

use chrono::{SecondsFormat, TimeDelta};
use minijinja::{Error, State, Value, value::ValueKind};
use strum::EnumString;

use super::{
    limits::charge,
    operand::{as_instant, as_quantity, require_defined},
};
use crate::{
    expr::{
        error::failure,
        value::{as_number, as_text, quote},
    },
    model::Time,
};

#[derive(Clone, Copy, PartialEq, Eq, EnumString)]
enum Operator {
    #[strum(serialize = "+")]
    Add,
    #[strum(serialize = "-")]
    Subtract,
    #[strum(serialize = "*")]
    Multiply,
    #[strum(serialize = "/")]
    Divide,
    #[strum(serialize = "//")]
    FloorDivide,
    #[strum(serialize = "%")]
    Remainder,
    #[strum(serialize = "**")]
    Power,
}

impl Operator {
    /// Computes exactly where that is possible, and with floats otherwise. Returns `None` if there is no finite result.
    fn on_numbers(self, x: &Value, y: &Value) -> Option<Value> {
        if let Some(x) = as_integer(x)
            && let Some(y) = as_integer(y)
            && let Some(exact) = self.on_integers(x, y)
        {
            return Some(exact.into());
        }
        let result = self.on_floats(as_number(x).ok()?, as_number(y).ok()?);
        result.is_finite().then(|| result.into())
    }

    fn on_integers(self, x: i64, y: i64) -> Option<i64> {
        match self {
            Operator::Add => x.checked_add(y),
            Operator::Subtract => x.checked_sub(y),
            Operator::Multiply => x.checked_mul(y),
            Operator::Divide => None,
            Operator::FloorDivide => x.checked_div_euclid(y),
            Operator::Remainder => x.checked_rem_euclid(y),
            Operator::Power => x.checked_pow(y.try_into().ok()?),
        }
    }

    fn on_floats(self, x: f64, y: f64) -> f64 {
        match self {
            Operator::Add => x + y,
            Operator::Subtract => x - y,
            Operator::Multiply => x * y,
            Operator::Divide => x / y,
            Operator::FloorDivide => (x / y).floor(),
            Operator::Remainder => x.rem_euclid(y),
            Operator::Power => x.powf(y),
        }
    }
}

/// Joins two values as text, for `~`.
pub fn concatenate(a: &Value, b: &Value) -> Result<Value, Error> {
    require_defined(a, b)?;
    if a.is_none() || b.is_none() {
        return Ok(Value::from(()));
    }
    let text = |value: &Value| as_text(value).unwrap_or_else(|_| value.to_string());
    Ok(Value::from(text(a) + &text(b)))
}

/// Applies the arithmetic operator that `symbol` names.
pub fn compute(state: &State, a: &Value, symbol: &str, b: &Value) -> Result<Value, Error> {
    require_defined(a, b)?;
    if a.is_none() || b.is_none() {
        return Ok(Value::from(()));
    }
    let cannot_compute = || failure(format!("cannot compute {} {symbol} {}", quote(a), quote(b)));
    let operator: Operator = symbol.parse().map_err(|_| cannot_compute())?;

    let (Some(x), Some(y)) = (as_quantity(state, a), as_quantity(state, b)) else {
        // `+` also joins two texts or two lists.
        return match (operator, a.kind(), b.kind()) {
            (Operator::Add, ValueKind::String, ValueKind::String) => concatenate(a, b),
            (Operator::Add, ValueKind::Seq | ValueKind::Iterable, ValueKind::Seq | ValueKind::Iterable) => {
                charge(state, a)?;
                charge(state, b)?;
                Ok(a.try_iter()?.chain(b.try_iter()?).collect())
            }
            _ => Err(cannot_compute()),
        };
    };

    let seconds = |number: &Value| as_number(number).map_err(|_| cannot_compute());
    let result = match (as_instant(state, a), operator, as_instant(state, b)) {
        (Some(time), Operator::Add, None) => shift(time, seconds(&y)?),
        (Some(time), Operator::Subtract, None) => shift(time, -seconds(&y)?),
        (None, Operator::Add, Some(time)) => shift(time, seconds(&x)?),
        _ => operator.on_numbers(&x, &y),
    };
    result.ok_or_else(cannot_compute)
}

/// Moves a time. The result is a time again and not a number, so that it can be bound to a query or put in a URL.
fn shift(time: Time, seconds: f64) -> Option<Value> {
    let offset = TimeDelta::try_milliseconds((seconds * 1e3) as i64)?;
    let shifted = time.checked_add_signed(offset)?;
    Some(shifted.to_rfc3339_opts(SecondsFormat::AutoSi, true).into())
}

fn as_integer(number: &Value) -> Option<i64> {
    if number.is_integer() { number.as_i64() } else { None }
}

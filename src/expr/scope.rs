//! The variables that a condition or a template can read.

use std::{collections::BTreeSet, sync::Arc};

use minijinja::{
    Error, State, Value,
    value::{Enumerator, Object},
};

use super::error::failure;
use crate::{
    model::{Time, setting::ValidationErrors, stamp, text::did_you_mean},
    time::TimeReader,
};

/// The hidden variable through which filters reach the `Clock`.
const CLOCK: &str = "_clock";

/// The run's time, and how its data writes times.
#[derive(Debug)]
pub(super) struct Clock {
    pub now: Time,
    pub times: TimeReader,
}

impl Object for Clock {}

impl Clock {
    /// Returns the clock of the scope that is being evaluated.
    pub fn of(state: &State) -> Result<Arc<Clock>, Error> {
        let clock = state.lookup(CLOCK).and_then(|value| value.downcast_object());
        clock.ok_or_else(|| failure("no clock"))
    }
}

/// The variables that a condition or template can read. They form a linked list, so a scope is cheap to extend
/// and to clone.
#[derive(Clone)]
pub struct Scope(Arc<Variable>);

#[derive(Debug)]
struct Variable {
    name: &'static str,
    value: Value,
    outer: Option<Arc<Variable>>,
}

impl Scope {
    /// Makes a scope whose only variable is `now`.
    pub fn new(now: Time, times: TimeReader) -> Scope {
        let clock = Variable { name: CLOCK, value: Value::from_object(Clock { now, times }), outer: None };
        Scope(clock.into()).with("now", stamp(now).into())
    }

    /// Returns a scope with one more variable, which hides an earlier one of the same name.
    pub fn with(&self, name: &'static str, value: Value) -> Scope {
        Scope(Variable { name, value, outer: Some(self.0.clone()) }.into())
    }

    /// Returns how the scope's data writes times.
    pub fn times(&self) -> TimeReader {
        let clock = self.0.get_value_by_str(CLOCK).and_then(|value| value.downcast_object::<Clock>());
        clock.expect("every scope starts with a clock").times.clone()
    }

    pub(super) fn to_value(&self) -> Value {
        Value::from_dyn_object(self.0.clone())
    }
}

impl Object for Variable {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.get_value_by_str(key.as_str()?)
    }

    fn get_value_by_str(self: &Arc<Self>, name: &str) -> Option<Value> {
        let mut variable: &Variable = self;
        while variable.name != name {
            variable = variable.outer.as_deref()?;
        }
        Some(variable.value.clone())
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::NonEnumerable
    }
}

/// Reports, at the setting `key`, each `used` variable other than `now` and the `allowed` ones.
pub(super) fn check_variables(used: &BTreeSet<String>, key: &str, allowed: &[&str], errors: &mut ValidationErrors) {
    for name in used {
        if name != "now" && !allowed.contains(&name.as_str()) {
            errors.add(key, format!("`{name}` is not a variable here{}", variable_hint(name, allowed)));
        }
    }
}

fn variable_hint(unknown: &str, allowed: &[&str]) -> String {
    let suggestion = did_you_mean(unknown, allowed.iter().copied());
    if !suggestion.is_empty() {
        return suggestion;
    }
    match allowed.first() {
        Some(first) => format!("; there are `{}` and `now`, as in `{first}.{unknown}`", allowed.join("`, `")),
        None => "; only `now` is".into(),
    }
}

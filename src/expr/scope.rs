use std::sync::Arc;

use minijinja::{
    Error, State, Value,
    value::{Enumerator, Object},
};

use crate::{
    model::{Time, stamp},
    time::TimeReader,
};

const CLOCK: &str = "_clock";

/// The run's time, and how its data writes times.
#[derive(Debug)]
pub(super) struct Clock {
    pub now: Time,
    pub times: TimeReader,
}

impl Object for Clock {}

impl Clock {
    pub fn of(state: &State) -> Result<Arc<Clock>, Error> {
        state.lookup(CLOCK).and_then(|clock| clock.downcast_object()).ok_or_else(|| super::failure("no clock"))
    }
}

/// The variables that a condition or template can read. Cheap to extend and to clone.
#[derive(Clone)]
pub struct Scope(Arc<Variable>);

#[derive(Debug)]
struct Variable {
    name: &'static str,
    value: Value,
    outer: Option<Arc<Variable>>,
}

impl Scope {
    pub fn new(now: Time, times: TimeReader) -> Scope {
        let clock = Variable { name: CLOCK, value: Value::from_object(Clock { now, times }), outer: None };
        Scope(clock.into()).with("now", stamp(now).into())
    }

    pub fn with(&self, name: &'static str, value: Value) -> Scope {
        Scope(Variable { name, value, outer: Some(self.0.clone()) }.into())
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
        let mut all = std::iter::successors(Some(&**self), |variable| variable.outer.as_deref());
        all.find(|variable| variable.name == name).map(|variable| variable.value.clone())
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::NonEnumerable
    }
}

//! Adds `elapsed_ms` to the `result` of any probe.

use std::sync::Arc;

use minijinja::{
    Error, State,
    value::{Enumerator, Object},
};

use crate::expr::Value;

pub(super) const ELAPSED_FIELD: &str = "elapsed_ms";

/// A probe's own `result`, with the time that the probe took.
#[derive(Debug)]
pub(super) struct Timed {
    pub result: Value,
    pub elapsed_ms: u64,
}

impl Object for Timed {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        if key.as_str() == Some(ELAPSED_FIELD) {
            return Some(self.elapsed_ms.into());
        }
        self.result.as_object()?.get_value(key)
    }

    /// The time is not listed, so that two equal answers look equal when they are printed or compared as a whole.
    fn enumerate(self: &Arc<Self>) -> Enumerator {
        self.result.as_object().map_or(Enumerator::Empty, |result| result.enumerate())
    }

    fn call_method(self: &Arc<Self>, state: &mut State<'_, '_>, method: &str, args: &[Value]) -> Result<Value, Error> {
        self.result.call_method(state, method, args)
    }
}

//! The settings of a `promises` job.

use chrono::TimeDelta;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    agents::promises::Scanner,
    model::setting::{Both, ValidationErrors},
    time::Span,
};

pub const FIELDS: &[&str] = &["owner"];

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(from = "Both<Times, Scanner>")]
pub struct Promises {
    times: Times,
    pub(super) scanner: Scanner,
}

#[derive(Clone, Deserialize, JsonSchema)]
struct Times {
    /// When a promise to act at once is due. Default: "30m".
    due_soon: Option<Span>,
    /// When one that names no time is. Default: "24h".
    due_later: Option<Span>,
    /// How far back the first run looks. Default: "24h".
    lookback: Option<Span>,
}

impl From<Both<Times, Scanner>> for Promises {
    fn from(Both { first: times, second: scanner }: Both<Times, Scanner>) -> Self {
        Promises { times, scanner }
    }
}

impl Promises {
    pub(in crate::audits) fn check(&self, errors: &mut ValidationErrors) {
        let Times { due_soon, due_later, lookback } = self.times;
        for (key, span) in [("due_soon", due_soon), ("due_later", due_later), ("lookback", lookback)] {
            errors.add_if(span.is_some_and(Span::is_zero), key, &format!("`{key}` must be above zero"));
        }
    }

    pub(super) fn due_soon(&self) -> TimeDelta {
        self.times.due_soon.unwrap_or(Span::minutes(30)).0
    }

    pub(super) fn due_later(&self) -> TimeDelta {
        self.times.due_later.unwrap_or(Span::hours(24)).0
    }

    pub(super) fn lookback(&self) -> TimeDelta {
        self.times.lookback.unwrap_or(Span::hours(24)).0
    }
}

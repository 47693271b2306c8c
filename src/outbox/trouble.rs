//! Works out what is wrong with a sink after an attempt.

use chrono::TimeDelta;

use super::{plan::Batch, retries::Retries};
use crate::{
    model::Time,
    sinks::{SendError, Setback},
    store::{SinkFault, SinkTrouble},
};

/// Greylisting puts a recipient off for some minutes. One who is put off for longer counts as not reached.
const LONGEST_DEFERRAL: TimeDelta = TimeDelta::minutes(15);

/// `retries` no longer has the batch that was delivered.
pub fn trouble_after_success(earlier: Option<SinkTrouble>, batch: &Batch, retries: &Retries) -> Option<SinkTrouble> {
    earlier.filter(|earlier| match earlier.fault {
        // The refused alerts stay parked until someone acts.
        SinkFault::Refusing => true,
        // A message that went only to those whom it was owed says nothing about the other recipients.
        SinkFault::Partial if batch.owed.is_some() => true,
        SinkFault::Down | SinkFault::Partial | SinkFault::Deferring => !retries.is_empty(),
    })
}

/// `retries` has taken note of the failure.
pub fn trouble_after_failure(
    earlier: Option<SinkTrouble>,
    error: &SendError,
    retries: &Retries,
    now: Time,
) -> Option<SinkTrouble> {
    let fault = match error {
        SendError::Transient { setback, .. } => match setback {
            Setback::Unanswered | Setback::NotNow | Setback::Unfamiliar => SinkFault::Down,
            Setback::Deferred { has_refusal: true, .. } => SinkFault::Partial,
            Setback::Deferred { has_refusal: false, .. } => SinkFault::Deferring,
        },
        SendError::Permanent(_) => SinkFault::Refusing,
        SendError::Partial(_) => SinkFault::Partial,
    };
    let new = SinkTrouble { since: now, fault, error: error.cause().to_owned(), is_current: true };
    let Some(earlier) = earlier else { return Some(new) };

    let since = earlier.since;
    Some(match (earlier.fault, fault) {
        (SinkFault::Refusing, SinkFault::Refusing) => SinkTrouble { since, ..new },
        // A refusal outlasts lesser outcomes, because it takes a person to mend it.
        (SinkFault::Refusing, _) | (SinkFault::Partial, SinkFault::Deferring) => earlier,
        // Every retry of a deferred mail ends as deferred, even with the server down, so it does not end an outage.
        (SinkFault::Down, SinkFault::Deferring | SinkFault::Partial) if retries.has_any_failed() => earlier,
        (SinkFault::Deferring, SinkFault::Deferring) if now - since >= LONGEST_DEFERRAL => {
            SinkTrouble { since, fault: SinkFault::Partial, ..new }
        }
        // A sink that misses only some recipients is delivering, so an outage starts or ends now.
        (SinkFault::Partial | SinkFault::Deferring, SinkFault::Down | SinkFault::Refusing)
        | (SinkFault::Down, SinkFault::Deferring) => new,
        _ => SinkTrouble { since, ..new },
    })
}

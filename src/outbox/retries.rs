//! Keeps the messages of one sink that have been tried and are not done, and says when to try each again.
//!
//! A failed message has reached nobody, and has a backoff of its own. A deferred one has reached some recipients. The
//! deferred messages share a backoff, because they are retried together, in order.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use tokio::time::Instant;

use super::{backoff::backoff, plan::Batch};
use crate::{
    sinks::{SendError, Setback},
    store::MessageKey,
};

/// After this many failures, the fault may be in the message, and the receiver may take the next one.
const SUSPECT_AFTER: u32 = 5;
/// Once this many messages are being retried, the fault is taken to be the receiver's after all.
const MOST_SUSPECTS: usize = 3;
/// After this many unfamiliar refusals, a message may fall back on a plainer form.
const PLAINER_AFTER: u32 = 3;
/// This many unfamiliar refusals of a message are taken as one for good.
const PARK_AFTER: u32 = 5;

#[derive(Clone, Copy, PartialEq)]
pub enum Round {
    Regular,
    /// The outbox is closing, and the worker ends after this round.
    Last,
}

struct Failed {
    batch: Batch,
    failures: u32,
    unfamiliar_refusals: u32,
    retry_at: Instant,
    /// The receiver answered the last attempt, so it is not down.
    receiver_answered: bool,
    /// The receiver asked for this wait, so it holds for other messages too.
    wait_was_requested: bool,
}

impl Failed {
    fn due_now(batch: Batch) -> Failed {
        Failed {
            batch,
            failures: 0,
            unfamiliar_refusals: 0,
            retry_at: Instant::now(),
            receiver_answered: false,
            wait_was_requested: false,
        }
    }

    /// Tells whether the message itself may be what the receiver rejects.
    fn is_suspect(&self) -> bool {
        self.receiver_answered && !self.wait_was_requested && self.failures >= SUSPECT_AFTER
    }
}

#[derive(Default)]
pub struct Retries {
    failed: BTreeMap<MessageKey, Failed>,
    deferred: BTreeMap<MessageKey, Batch>,
    /// How many passes have been made over the deferred messages since there last was none.
    deferred_passes: u32,
    /// When the next pass is due. After a refusal for good there is none, until a `resend`.
    next_pass: Option<Instant>,
}

impl Retries {
    /// Takes the tried messages from the store. Those that are known already keep their backoff.
    pub fn replace_with(&mut self, tried: impl Iterator<Item = Batch>) {
        let mut known = std::mem::take(self).failed;
        for batch in tried {
            let key = batch.key.clone();
            if batch.owed.is_some() {
                self.deferred.insert(key, batch);
                self.next_pass = Some(Instant::now());
            } else {
                let failed = match known.remove(&key) {
                    Some(failed) => Failed { batch, ..failed },
                    None => Failed::due_now(batch),
                };
                self.failed.insert(key, failed);
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.failed.is_empty() && self.deferred.is_empty()
    }

    pub fn has_any_failed(&self) -> bool {
        !self.failed.is_empty()
    }

    pub fn has_failed(&self, key: &MessageKey) -> bool {
        self.failed.contains_key(key)
    }

    /// Tells whether the failures so far point to the receiver, and not to the messages.
    pub fn blames_receiver(&self) -> bool {
        self.failed.len() >= MOST_SUSPECTS || !self.failed.values().all(Failed::is_suspect)
    }

    /// Tells whether a message will be tried again as it is after an unfamiliar refusal.
    pub fn is_patient_with(&self, key: &MessageKey) -> bool {
        self.unfamiliar_refusals(key) < PLAINER_AFTER
    }

    fn unfamiliar_refusals(&self, key: &MessageKey) -> u32 {
        self.failed.get(key).map_or(0, |failed| failed.unfamiliar_refusals)
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.failed.values().map(|failed| failed.retry_at).chain(self.next_pass).min()
    }

    /// Lists the failed messages to try now, oldest first. The last round cuts a backoff short, unless the receiver
    /// asked for it.
    pub fn failed_and_due(&self, round: Round) -> Vec<Batch> {
        let now = Instant::now();
        let is_due = |failed: &&Failed| failed.retry_at <= now || (round == Round::Last && !failed.wait_was_requested);
        self.failed.values().filter(is_due).map(|failed| failed.batch.clone()).collect()
    }

    /// Lists the deferred messages, oldest first, if a pass over them is due, and schedules the next pass.
    pub fn start_deferred_pass(&mut self, round: Round) -> Vec<Batch> {
        if !self.next_pass.is_some_and(|due_at| due_at <= Instant::now() || round == Round::Last) {
            return Vec::new();
        }
        self.schedule_pass();
        self.deferred.values().cloned().collect()
    }

    fn schedule_pass(&mut self) {
        self.deferred_passes += 1;
        self.next_pass = Some(Instant::now() + backoff(self.deferred_passes, None));
    }

    /// Lists the recipients whom a deferred message is still owed.
    pub fn owed(&self, key: &MessageKey) -> impl Iterator<Item = &String> {
        self.deferred.get(key).into_iter().flat_map(|batch| batch.owed.iter().flatten())
    }

    /// Returns the recipients who are owed any message.
    pub fn lagging_recipients(&self) -> BTreeSet<String> {
        let owed: BTreeSet<&String> = self.deferred.values().flat_map(|batch| batch.owed.iter().flatten()).collect();
        owed.into_iter().cloned().collect()
    }

    /// Returns what an attempt's error amounts to, given what became of the message before.
    pub fn interpret(&self, batch: &Batch, error: SendError) -> SendError {
        let is_last_chance = self.unfamiliar_refusals(&batch.key) + 1 >= PARK_AFTER;
        match (error, &batch.owed) {
            (SendError::Transient { cause, setback, .. }, Some(owed))
                if !matches!(setback, Setback::Deferred { .. }) =>
            {
                Setback::Deferred { owed: owed.clone(), has_refusal: false }.because(cause)
            }
            (SendError::Transient { cause, setback: Setback::Unfamiliar, .. }, None) if is_last_chance => {
                SendError::Permanent(cause)
            }
            (error, _) => error,
        }
    }

    /// Notes a failure that may pass, and returns the wait before the next attempt.
    pub fn fail(&mut self, batch: &Batch, setback: &Setback, requested_wait: Option<Duration>) -> Duration {
        let failed = self.failed.entry(batch.key.clone()).or_insert_with(|| Failed::due_now(batch.clone()));
        failed.failures += 1;
        failed.unfamiliar_refusals += u32::from(*setback == Setback::Unfamiliar);
        failed.receiver_answered = *setback != Setback::Unanswered;

        let wait = backoff(failed.failures, requested_wait);
        failed.retry_at = Instant::now() + wait;
        failed.wait_was_requested = requested_wait.is_some();
        wait
    }

    /// Notes that a message has reached some recipients, and is owed to these.
    pub fn defer(&mut self, batch: &Batch, owed: &BTreeSet<String>) {
        self.failed.remove(&batch.key);
        if self.deferred.is_empty() {
            self.schedule_pass();
        }
        self.deferred.insert(batch.key.clone(), Batch { owed: Some(owed.clone()), ..batch.clone() });
    }

    pub fn suspend_deferred(&mut self) {
        self.next_pass = None;
    }

    pub fn forget(&mut self, key: &MessageKey) {
        self.failed.remove(key);
        self.deferred.remove(key);
        if self.deferred.is_empty() {
            self.deferred_passes = 0;
            self.next_pass = None;
        }
    }
}

//! The task that sends one sink's alerts. In each round it plans the backlog, retries the messages that failed,
//! and then sends new ones.

use std::{
    collections::HashMap,
    panic::AssertUnwindSafe,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use futures_util::FutureExt;
use tokio::time::{Instant, sleep_until, timeout};

use super::{
    health::Activity,
    plan::{Batch, Plan, plan},
    retry::backoff,
    shared::{SinkHandle, WorkerContext},
};
use crate::{
    model::Time,
    sinks::{Message, SendError, Sink},
    store::{DeliveryState, Fenced, Lease, LeaseKey, MessageKey, SinkFault, SinkTrouble, Waiting, Write},
    time,
};

/// A sink for people gathers alerts until there has been none for this long, or for `GATHER_AT_MOST` in all.
const GATHER_UNTIL_QUIET_FOR: Duration = Duration::from_millis(700);
const GATHER_AT_MOST: Duration = Duration::from_secs(5);
/// A long backlog is planned afresh this often, in case something more urgent has come.
const REPLAN_AFTER: Duration = Duration::from_secs(2);
const RETRY_ROUND_AFTER: Duration = Duration::from_secs(5);
/// Outside a sink's hours, its worker polls. One sleep until the opening would not follow a step of the wall clock.
const POLL_WHILE_CLOSED: Duration = Duration::from_secs(1);
/// After this many failures, the fault may be in the message, and the receiver may take the next one.
const SUSPECT_AFTER: u32 = 5;
/// Once this many messages are being retried, the fault is taken to be the receiver's after all.
const MOST_SUSPECTS: usize = 3;

/// The state of a message that has failed, and may yet succeed.
struct RetryState {
    failures: u32,
    retry_at: Instant,
    /// The receiver answered the last attempt, so it is not down.
    receiver_answered: bool,
    /// The receiver asked for this wait, so it holds for other messages too.
    wait_was_requested: bool,
}

impl RetryState {
    /// Tells whether the message itself may be what the receiver rejects.
    fn is_suspect(&self) -> bool {
        self.receiver_answered && !self.wait_was_requested && self.failures >= SUSPECT_AFTER
    }

    /// Tells whether to try again now. The last round cuts a backoff short, unless the receiver asked for it.
    fn is_due(&self, now: Instant, round: Round) -> bool {
        self.retry_at <= now || (round == Round::Last && !self.wait_was_requested)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Round {
    Regular,
    /// The outbox is closing, and the worker ends after this round.
    Last,
}

/// Why a worker stopped sending new messages.
#[derive(PartialEq)]
enum SendStop {
    /// Nothing is left that may be sent now.
    Finished,
    /// The plan is older than `REPLAN_AFTER`.
    PlanOutdated,
}

pub struct Worker {
    /// The name of the sink.
    name: String,
    context: WorkerContext,
    handle: Arc<SinkHandle>,
    /// The lease for the round in progress. Between rounds it is let go, so that it can pass to another instance.
    lease: Lease,
    /// The messages that are being retried, by id.
    retries: HashMap<String, RetryState>,
    /// The earliest time of the next attempt, which keeps to the sink's pace.
    next_send: Instant,
    started_at: Time,
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.begin(Activity::Ended);
    }
}

impl Worker {
    pub fn new(name: &str, handle: Arc<SinkHandle>, context: WorkerContext) -> Worker {
        Worker {
            name: name.to_owned(),
            context,
            handle,
            lease: Lease::default(),
            retries: HashMap::new(),
            next_send: Instant::now(),
            started_at: time::now(),
        }
    }

    /// Makes rounds until the outbox closes.
    pub async fn run(mut self) {
        loop {
            let round = if self.context.closing.is_cancelled() { Round::Last } else { Round::Regular };
            // The worker stays when its sink leaves the configuration, because the sink may come back.
            let sink = self.context.config.borrow().sinks.get(&self.name).cloned();
            let wake_at = match &sink {
                Some(sink) => self.round_under_lease(sink, round).await,
                None => None,
            };
            if round == Round::Last {
                return;
            }

            tokio::select! {
                () = self.handle.wake.notified() => self.gather(sink.as_deref()).await,
                () = sleep_until(wake_at.unwrap_or_else(Instant::now)), if wake_at.is_some() => {}
                () = self.context.closing.cancelled() => {}
            }
        }
    }

    /// Waits for more alerts, if the sink prefers several in one message.
    async fn gather(&self, sink: Option<&Sink>) {
        if sink.is_some_and(|sink| sink.batch_policy().is_digest) {
            let until_quiet =
                async { while timeout(GATHER_UNTIL_QUIET_FOR, self.handle.wake.notified()).await.is_ok() {} };
            let _ = self.context.closing.run_until_cancelled(timeout(GATHER_AT_MOST, until_quiet)).await;
        }
    }

    /// Makes a round, unless the sink is another instance's. Returns when the next is due if no alert comes.
    async fn round_under_lease(&mut self, sink: &Sink, round: Round) -> Option<Instant> {
        let Some(lease) = self.context.store.lease(LeaseKey::Sink(&self.name)) else {
            self.handle.health.lock().round_completed();
            return None;
        };

        self.lease = lease;
        self.begin(Activity::UsingStore);
        let outcome = AssertUnwindSafe(self.send_due(sink, round)).catch_unwind().await;
        self.lease = Lease::default();

        let mut health = self.handle.health.lock();
        let mut wake_at = Some(Instant::now() + RETRY_ROUND_AFTER);
        match outcome {
            Ok(Ok(next_round)) => {
                health.round_completed();
                wake_at = next_round;
            }
            Ok(Err(error)) => {
                tracing::error!("sink {}: {error:#}", self.name);
                health.round_failed(error.to_string());
            }
            Err(_panic) => health.round_panicked(),
        }
        health.begin(Activity::Resting);
        wake_at
    }

    fn begin(&self, activity: Activity) {
        self.handle.health.lock().begin(activity);
    }

    /// Sends what can be sent. Returns when to look again if no alert comes.
    async fn send_due(&mut self, sink: &Sink, round: Round) -> anyhow::Result<Option<Instant>> {
        let should_resend = self.handle.resend_requested.swap(false, Ordering::SeqCst);
        if should_resend {
            self.retries.clear();
            let mut write = Write::default();
            write.unpark(&self.name);
            self.record(write).await?;
        }

        let config = self.context.config();
        let now = time::now();
        let began = Instant::now();
        let outside_hours = |time: Time| !config.is_open(sink, time);
        if outside_hours(now) {
            // Nothing is tried while the sink is closed, so its last failure says nothing about the present.
            if let Some(trouble) = self.handle.trouble.lock().as_mut() {
                trouble.is_current = false;
            }
            return Ok(Some(began + POLL_WHILE_CLOSED));
        }

        let is_backing_off = !self.may_start_message(sink) && self.next_retry().is_some_and(|retry| retry > began);
        if is_backing_off && round == Round::Regular {
            return Ok(self.next_retry());
        }

        let mut plan = self.plan_backlog(outside_hours).await?;
        let any_settled = self.retry_due(sink, &plan.tried, began, round).await?;
        if any_settled {
            // The alerts that waited behind those messages are free now.
            plan = self.plan_backlog(outside_hours).await?;
        }
        if self.send_ready(sink, &mut plan, round).await? == SendStop::PlanOutdated {
            return Ok(Some(Instant::now()));
        }

        // A dead mailbox leaves nothing waiting, and is known to be mended only when a mail reaches it.
        let is_partial = self.handle.trouble.lock().as_ref().is_some_and(|trouble| trouble.fault == SinkFault::Partial);
        if !plan.has_parked && self.retries.is_empty() && !is_partial {
            self.set_trouble(None).await?;
        }

        let recheck_at = plan.recheck_at.map(|time| Instant::now() + time::until(time));
        Ok([self.next_retry(), recheck_at].into_iter().flatten().min())
    }

    fn next_retry(&self) -> Option<Instant> {
        self.retries.values().map(|retry| retry.retry_at).min()
    }

    /// Tells whether a new message may be tried beside those that are being retried. While a receiver is down, new
    /// alerts stay out of messages, so that they leave merged once it is back.
    fn may_start_message(&self, sink: &Sink) -> bool {
        if sink.acts() {
            return true;
        }
        self.retries.len() < MOST_SUSPECTS && self.retries.values().all(RetryState::is_suspect)
    }

    /// Reads and plans the backlog, and records which alerts need not be sent.
    async fn plan_backlog(&mut self, outside_hours: impl Fn(Time) -> bool) -> anyhow::Result<Plan> {
        let now = time::now();
        let mut waiting = self.context.store.waiting(&self.name).await?;
        for delivery in &mut waiting {
            // An alert from before the start does not wait: the rest of a run that a crash cut short is not coming.
            if delivery.created_at < self.started_at {
                delivery.not_before = now;
            }
        }

        let plan = plan(waiting, now, outside_hours);
        self.retries.retain(|id, _| plan.tried.iter().any(|batch| batch.id == *id));

        let mut write = Write::default();
        write.set_delivery_state(&self.name, &plan.to_skip, DeliveryState::Skipped, None, now);
        write.set_delivery_state(&self.name, &plan.to_set_aside, DeliveryState::Aside, None, now);
        self.record(write).await?;
        Ok(plan)
    }

    /// Repeats the messages whose backoff is over. Returns whether any was sent or parked.
    async fn retry_due(&mut self, sink: &Sink, tried: &[Batch], now: Instant, round: Round) -> anyhow::Result<bool> {
        let mut any_settled = false;
        for batch in tried {
            let is_due = self.retries.get(&batch.id).is_none_or(|retry| retry.is_due(now, round));
            if is_due {
                let message = self.load_message(batch).await?;
                let state = self.attempt(sink, batch, &message).await?;
                any_settled |= state != DeliveryState::Pending;
            }
        }
        Ok(any_settled)
    }

    /// Sends new messages while the sink takes them.
    async fn send_ready(&mut self, sink: &Sink, plan: &mut Plan, round: Round) -> anyhow::Result<SendStop> {
        let began = Instant::now();
        let mut unsent = &plan.ready[..];
        while !unsent.is_empty() && self.may_start_message(sink) {
            if round == Round::Regular && began.elapsed() > REPLAN_AFTER {
                return Ok(SendStop::PlanOutdated);
            }

            // The lines for alerts that were set aside go into the first message only.
            let aside = std::mem::take(&mut plan.aside);
            let (batch, message) = self.start_message(sink, unsent, aside).await?;
            let state = self.attempt(sink, &batch, &message).await?;
            plan.has_parked |= state == DeliveryState::Parked;

            let last_incident = unsent[batch.alerts.len() - 1].incident;
            unsent = &unsent[batch.alerts.len()..];
            if state != DeliveryState::Sent {
                // An incident's later alerts stay behind the one that failed.
                let held_back = unsent.iter().take_while(|delivery| delivery.incident == last_incident).count();
                unsent = &unsent[held_back..];
            }
        }
        Ok(SendStop::Finished)
    }

    /// Makes a message of as many leading alerts as fit. Its id and alerts are recorded before it is sent, so that a
    /// retry after a crash is the same message, which the receiver can recognise.
    async fn start_message(
        &self,
        sink: &Sink,
        ready: &[Waiting],
        mut aside: Vec<i64>,
    ) -> anyhow::Result<(Batch, Message)> {
        aside.sort_unstable();
        let key = MessageKey { id: format!("msg_{}", uuid::Uuid::new_v4().simple()), created_at: time::now() };

        // A draft with the most alerts that the sink allows shows how many of them fit one request.
        let candidates = ready.iter().take(sink.batch_policy().max_alerts);
        let draft_batch = Batch {
            id: key.id.clone(),
            created_at: key.created_at,
            alerts: candidates.map(|delivery| delivery.alert).collect(),
            meanwhile: aside.clone(),
            known_incidents: Vec::new(),
        };
        let mut draft = self.load_message(&draft_batch).await?;
        sink.trim(&mut draft);

        // The batch is built as a retry would build it, which may order the alerts differently from the draft.
        let fitting = ready[..draft.alerts.len()].to_vec();
        let batch = Batch { meanwhile: aside, ..Batch::new(key, fitting) };
        let is_same_as_draft = batch.known_incidents.is_empty() && draft_batch.alerts.starts_with(&batch.alerts);
        let message = if is_same_as_draft { draft } else { self.load_message(&batch).await? };

        let mut write = Write::default();
        let all_alerts = batch.alerts.iter().chain(&batch.meanwhile).copied();
        write.bind_message(&self.name, all_alerts, &batch.id, batch.created_at);
        self.record(write).await?;
        Ok((batch, message))
    }

    /// Reads a batch's alerts from the store.
    async fn load_message(&self, batch: &Batch) -> anyhow::Result<Message> {
        let store = &self.context.store;
        let follows = if batch.known_incidents.is_empty() {
            Vec::new()
        } else {
            store.first_messages(&self.name, batch.known_incidents.clone()).await?
        };
        let alerts = store.alerts(&batch.alerts).await?;
        let meanwhile = store.alerts(&batch.meanwhile).await?;
        Ok(Message { id: batch.id.clone(), created_at: batch.created_at, alerts, meanwhile, follows })
    }

    /// Sends, and only then records: a crash in between repeats the message, under the same id.
    /// Returns the new state of the batch's alerts.
    async fn attempt(&mut self, sink: &Sink, batch: &Batch, message: &Message) -> anyhow::Result<DeliveryState> {
        self.begin(Activity::Resting);
        sleep_until(self.next_send).await;
        // The store can refuse a late write, but not a late send. If the lease has lapsed, the sink's next owner may
        // be sending this message already.
        anyhow::ensure!(self.lease.is_current(), Fenced);
        self.begin(Activity::Sending { timeout: sink.timeout().to_std() });
        let sent = sink.send_from(&self.context.node, message).await;
        self.begin(Activity::UsingStore);
        self.next_send = Instant::now() + sink.batch_policy().gap;

        let now = time::now();
        let error = sent.as_ref().err();
        let mut write = Write::default();
        let state = self.note_outcome(batch, error, now, &mut write);
        let trouble = self.trouble_after(error, now);

        self.record(write).await?;
        self.set_trouble(trouble).await?;
        Ok(state)
    }

    /// Logs how an attempt ended, and either schedules a retry or adds the deliveries' new state to `write`.
    fn note_outcome(
        &mut self,
        batch: &Batch,
        error: Option<&SendError>,
        now: Time,
        write: &mut Write,
    ) -> DeliveryState {
        let name = self.name.as_str();
        let count = batch.alerts.len();
        let earlier_failures = self.retries.remove(&batch.id).map_or(0, |retry| retry.failures);

        match error {
            None => {
                tracing::debug!("sink {name}: delivered {count} alerts");
                write.set_delivery_state(name, &batch.alerts, DeliveryState::Sent, None, now);
                write.set_delivery_state(name, &batch.meanwhile, DeliveryState::Noted, None, now);
                DeliveryState::Sent
            }
            Some(SendError::Partial(cause)) => {
                tracing::error!("sink {name}: delivered, but not to everyone: {cause}");
                write.set_delivery_state(name, &batch.alerts, DeliveryState::Sent, Some(cause), now);
                write.set_delivery_state(name, &batch.meanwhile, DeliveryState::Noted, None, now);
                DeliveryState::Sent
            }
            Some(SendError::Permanent(cause)) => {
                tracing::error!(
                    "sink {name}: refused, so {count} alerts are parked until a reload or `roundsman resend`: {cause}"
                );
                write.set_delivery_state(name, &batch.alerts, DeliveryState::Parked, Some(cause), now);
                write.set_delivery_state(name, &batch.meanwhile, DeliveryState::Aside, None, now);
                DeliveryState::Parked
            }
            Some(SendError::Transient { cause, retry_after, answered }) => {
                let failures = earlier_failures + 1;
                let wait = backoff(failures, *retry_after);
                tracing::warn!("sink {name}: not delivered, trying again in {}s: {cause}", wait.as_secs());
                let retry = RetryState {
                    failures,
                    retry_at: Instant::now() + wait,
                    receiver_answered: *answered,
                    wait_was_requested: retry_after.is_some(),
                };
                self.retries.insert(batch.id.clone(), retry);
                DeliveryState::Pending
            }
        }
    }

    /// Returns what the sink's trouble is after an attempt, once `note_outcome` has updated the retries.
    fn trouble_after(&self, error: Option<&SendError>, now: Time) -> Option<SinkTrouble> {
        let earlier = self.handle.trouble.lock().clone();
        // A refusal outlasts other outcomes, because its alerts stay parked until someone acts.
        let was_refusing = earlier.as_ref().is_some_and(|earlier| earlier.fault == SinkFault::Refusing);

        let Some(error) = error else {
            let is_still_failing = was_refusing || !self.retries.is_empty();
            return if is_still_failing { earlier } else { None };
        };
        let fault = match error {
            SendError::Transient { .. } => SinkFault::Down,
            SendError::Permanent(_) => SinkFault::Refusing,
            SendError::Partial(_) => SinkFault::Partial,
        };
        if was_refusing && fault != SinkFault::Refusing {
            return earlier;
        }

        let since = match earlier {
            // A sink that missed only some recipients was still delivering, so its outage starts now.
            Some(earlier) if earlier.fault == SinkFault::Partial && fault != SinkFault::Partial => now,
            Some(earlier) => earlier.since,
            None => now,
        };
        Some(SinkTrouble { since, fault, error: error.cause().to_owned(), is_current: true })
    }

    /// Sets the sink's trouble in memory, and in the store if it has changed.
    async fn set_trouble(&self, trouble: Option<SinkTrouble>) -> anyhow::Result<()> {
        let earlier = std::mem::replace(&mut *self.handle.trouble.lock(), trouble.clone());
        if earlier == trouble {
            return Ok(());
        }

        let mut write = Write::default();
        write.sink_trouble(&self.name, trouble.as_ref());
        self.record(write).await
    }

    /// Stores a write under the sink's lease, so that it cannot undo what the sink's next owner has recorded.
    async fn record(&self, mut write: Write) -> anyhow::Result<()> {
        write.require_lease(&self.lease);
        self.context.store.write(write).await
    }
}

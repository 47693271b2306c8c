//! The task that sends one sink's alerts. In each round it retries the messages that failed, and then makes new ones
//! from the head of the backlog.

use std::{
    collections::BTreeSet,
    panic::AssertUnwindSafe,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use futures_util::FutureExt;
use tokio::time::{Instant, sleep_until, timeout};

use super::{
    ack_links::LinkSigner,
    health::Activity,
    plan::{Batch, plan},
    retries::{Retries, Round},
    shared::{SinkHandle, WorkerContext},
    trouble::{trouble_after_failure, trouble_after_success},
};
use crate::{
    model::{Event, Time},
    sinks::{Message, SendError, Setback, Sink},
    store::{DeliveryState, Fenced, Lease, LeaseKey, MessageKey, SinkFault, SinkTrouble, Waiting, Write},
    time,
};

/// A sink for people gathers alerts until there has been none for this long, or for `GATHER_AT_MOST` in all.
const GATHER_UNTIL_QUIET_FOR: Duration = Duration::from_millis(700);
const GATHER_AT_MOST: Duration = Duration::from_secs(5);
/// The backlog is read this many deliveries at a time, unless one message takes more.
const PAGE_SIZE: usize = 500;
/// A page that is slow to send is read afresh this often, in case something more urgent has come.
const REPLAN_AFTER: Duration = Duration::from_secs(2);
const RETRY_ROUND_AFTER: Duration = Duration::from_secs(5);
/// Outside a sink's hours, its worker polls. One sleep until the opening would not follow a step of the wall clock.
const POLL_WHILE_CLOSED: Duration = Duration::from_secs(1);

/// The deliveries at the head of a backlog, in the order of sending.
struct Page {
    ready: Vec<Waiting>,
    /// Nothing else may be sent now.
    is_last: bool,
    read_at: Time,
}

pub struct Worker {
    /// The name of the sink.
    name: String,
    context: WorkerContext,
    handle: Arc<SinkHandle>,
    /// The lease for the round in progress. Between rounds it is let go, so that it can pass to another instance.
    lease: Lease,
    retries: Retries,
    /// `retries` has every tried message that the store has. That is not known at first, nor after a failed round.
    knows_retries: bool,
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
            retries: Retries::default(),
            knows_retries: false,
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
            self.knows_retries = false;
            self.handle.health.lock().round_completed();
            return None;
        };

        self.lease = lease;
        self.begin(Activity::UsingStore);
        let outcome = AssertUnwindSafe(self.send_due(sink, round)).catch_unwind().await;
        self.lease = Lease::default();

        self.knows_retries &= matches!(outcome, Ok(Ok(_)));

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
            self.retries = Retries::default();
            self.knows_retries = false;
            let mut write = Write::default();
            write.unpark(&self.name);
            self.record(write).await?;
        }

        if !self.context.config().is_open(sink, time::now()) {
            // Nothing is tried while the sink is closed, so its last failure says nothing about the present.
            if let Some(trouble) = self.handle.trouble.lock().as_mut() {
                trouble.is_current = false;
            }
            return Ok(Some(Instant::now() + POLL_WHILE_CLOSED));
        }

        if !self.knows_retries {
            let tried = self.context.store.waiting_in_messages(&self.name).await?;
            self.retries.replace_with(Batch::regroup(tried));
            self.knows_retries = true;
        }
        self.retry_failed(sink, round).await?;
        let backlog_due_at = self.send_backlog(sink, round).await?;
        self.retry_deferred(sink, round).await?;

        self.clear_trouble_if_over().await?;
        Ok([self.retries.next_due(), backlog_due_at].into_iter().flatten().min())
    }

    async fn clear_trouble_if_over(&self) -> anyhow::Result<()> {
        // A dead mailbox leaves nothing waiting, and is known to be mended only when a mail reaches it.
        let may_be_over =
            self.handle.trouble.lock().as_ref().is_some_and(|trouble| trouble.fault != SinkFault::Partial);
        if may_be_over && self.retries.is_empty() && !self.context.store.has_parked(&self.name).await? {
            self.set_trouble(None).await?;
        }
        Ok(())
    }

    /// Tells whether a new message may be tried beside those that are being retried. While a receiver is down, new
    /// alerts stay out of messages, so that they leave merged once it is back.
    fn may_start_message(&self, sink: &Sink) -> bool {
        sink.acts() || !self.retries.blames_receiver()
    }

    /// Repeats the failed messages whose backoff is over.
    async fn retry_failed(&mut self, sink: &Sink, round: Round) -> anyhow::Result<()> {
        for batch in self.retries.failed_and_due(round) {
            self.repeat(sink, &batch, self.retries.lagging_recipients()).await?;
        }
        Ok(())
    }

    /// Offers the deferred messages, oldest first, to the recipients whom they are owed. A recipient who puts one off
    /// again is not offered the later ones.
    async fn retry_deferred(&mut self, sink: &Sink, round: Round) -> anyhow::Result<()> {
        let mut lagging = BTreeSet::new();
        for batch in self.retries.start_deferred_pass(round) {
            if batch.owed.as_ref().is_some_and(|owed| !owed.is_subset(&lagging)) {
                self.repeat(sink, &batch, lagging.clone()).await?;
                lagging.extend(self.retries.owed(&batch.key).cloned());
            }
        }
        Ok(())
    }

    /// Tries a message again, unless another instance has discarded it meanwhile.
    async fn repeat(&mut self, sink: &Sink, batch: &Batch, lagging: BTreeSet<String>) -> anyhow::Result<()> {
        let is_wanted = match batch.alerts.first() {
            Some(alert) => self.context.store.is_waiting(&self.name, *alert).await?,
            None => false,
        };
        if is_wanted {
            let message = Message { lagging, ..self.load_message(sink, batch).await? };
            self.attempt(sink, batch, &message).await?;
        } else {
            self.retries.forget(&batch.key);
        }
        Ok(())
    }

    /// Sends new messages while the sink takes them. Returns when there will be more to send if no alert comes.
    async fn send_backlog(&mut self, sink: &Sink, round: Round) -> anyhow::Result<Option<Instant>> {
        while self.may_start_message(sink) {
            let page = self.read_page(sink).await?;
            let is_all_tried = self.send_page(sink, &page, round).await?;
            if page.is_last && is_all_tried {
                let release = self.context.store.next_release(&self.name, page.read_at).await?;
                return Ok(release.map(|time| Instant::now() + time::until(time)));
            }
            // Between pages, a regular round gives way to reloads and retries.
            if round == Round::Regular {
                return Ok(Some(Instant::now()));
            }
        }
        Ok(None)
    }

    /// Reads the head of the backlog. New deliveries come first in the store's order, so each is read once to find its
    /// place, or to record that it need not be sent. The head is known when a page has nothing out of place.
    async fn read_page(&self, sink: &Sink) -> anyhow::Result<Page> {
        let store = &self.context.store;
        let config = self.context.config();
        let size = sink.batch_policy().max_alerts.max(PAGE_SIZE);
        loop {
            self.begin(Activity::UsingStore);
            let now = time::now();
            let incidents = store.next_incidents(&self.name, size, now, self.started_at).await?;
            let is_last = incidents.len() < size;
            let mut waiting = store.waiting_of(&self.name, &incidents).await?;
            for delivery in &mut waiting {
                // An alert from before the start does not wait: the rest of a run that a crash cut short is not coming.
                if delivery.created_at < self.started_at {
                    delivery.not_before = now;
                }
            }

            let plan = plan(waiting, now, |time| !config.is_open(sink, time));
            let mut write = Write::default();
            write.set_delivery_state(&self.name, &plan.to_skip, DeliveryState::Skipped, None, now);
            write.set_delivery_state(&self.name, &plan.to_set_aside, DeliveryState::Aside, None, now);
            for (urgency, alerts) in plan.new_urgencies(is_last) {
                write.set_urgency(&self.name, &alerts, urgency);
            }
            let is_in_place = write.is_empty();
            self.record(write).await?;

            if is_last || is_in_place {
                return Ok(Page { ready: plan.ready, is_last, read_at: now });
            }
        }
    }

    /// Sends a page in new messages. Returns whether it got to the end of the page.
    async fn send_page(&mut self, sink: &Sink, page: &Page, round: Round) -> anyhow::Result<bool> {
        if page.ready.is_empty() {
            return Ok(true);
        }

        let began = Instant::now();
        let mut aside = self.context.store.set_aside(&self.name).await?;
        let mut unsent = &page.ready[..];
        loop {
            // The lines for alerts that were set aside go into the first message only.
            let (batch, message) = self.start_message(sink, unsent, std::mem::take(&mut aside)).await?;
            let message = Message { lagging: self.retries.lagging_recipients(), ..message };
            let is_through = self.attempt(sink, &batch, &message).await?;

            let last_incident = unsent[batch.alerts.len() - 1].incident;
            unsent = &unsent[batch.alerts.len()..];
            if !is_through {
                // An incident's later alerts stay behind the one that failed.
                let held_back = unsent.iter().take_while(|delivery| delivery.incident == last_incident).count();
                unsent = &unsent[held_back..];
            }

            let is_outdated = round == Round::Regular && began.elapsed() > REPLAN_AFTER;
            let next_page_fills_message = !page.is_last && unsent.len() < sink.batch_policy().max_alerts;
            if unsent.is_empty() || is_outdated || next_page_fills_message || !self.may_start_message(sink) {
                return Ok(unsent.is_empty());
            }
        }
    }

    /// Makes a message of as many leading alerts as fit. Its id and alerts are recorded before it is sent, so that a
    /// retry after a crash is the same message, which the receiver can recognise.
    async fn start_message(&self, sink: &Sink, ready: &[Waiting], aside: Vec<i64>) -> anyhow::Result<(Batch, Message)> {
        let key = MessageKey { id: format!("msg_{}", uuid::Uuid::new_v4().simple()), created_at: time::now() };

        // A draft with the most alerts that the sink allows shows how many of them fit one request.
        // A summary is a message of its own.
        let before_summary = ready.iter().take_while(|delivery| delivery.event != Event::Summary).count();
        let candidates = ready.iter().take(before_summary.clamp(1, sink.batch_policy().max_alerts));
        let draft_batch = Batch {
            key: key.clone(),
            alerts: candidates.map(|delivery| delivery.alert).collect(),
            meanwhile: aside.clone(),
            known_incidents: Vec::new(),
            owed: None,
        };
        let mut draft = self.load_message(sink, &draft_batch).await?;
        let drafted = draft.alerts.len();
        sink.trim(&mut draft);

        // The batch is built as a retry would build it, which may order the alerts differently from the draft.
        let fitting = ready[..draft.alerts.len()].to_vec();
        let batch = Batch { meanwhile: aside, ..Batch::new(key, fitting) };
        let has_outdated_link = draft.signed_link.is_some() && draft.alerts.len() < drafted;
        let is_same_as_draft =
            batch.known_incidents.is_empty() && draft_batch.alerts.starts_with(&batch.alerts) && !has_outdated_link;
        let message = if is_same_as_draft { draft } else { self.load_message(sink, &batch).await? };

        let mut write = Write::default();
        let all_alerts = batch.alerts.iter().chain(&batch.meanwhile).copied();
        write.bind_message(&self.name, all_alerts, &batch.key.id, batch.key.created_at);
        self.record(write).await?;
        Ok((batch, message))
    }

    /// Reads a batch's alerts from the store, and signs their links if that is wanted.
    async fn load_message(&self, sink: &Sink, batch: &Batch) -> anyhow::Result<Message> {
        let store = &self.context.store;
        let follows = if batch.known_incidents.is_empty() {
            Vec::new()
        } else {
            store.first_messages(&self.name, batch.known_incidents.clone()).await?
        };
        let alerts = store.alerts(&batch.alerts).await?;
        let meanwhile = store.alerts(&batch.meanwhile).await?;
        let mut message = Message {
            id: batch.key.id.clone(),
            created_at: batch.key.created_at,
            alerts,
            meanwhile,
            follows,
            is_retried_soon: !self.context.closing.is_cancelled() && self.retries.is_patient_with(&batch.key),
            owed: batch.owed.clone(),
            lagging: BTreeSet::new(),
            signed_link: None,
        };

        // A log, a file or an agent gets no such link, because whoever has one can acknowledge.
        let config = self.context.config();
        if config.server.ack_links && sink.notifies() {
            LinkSigner::new(&store.link_salt_or_new().await?, &config).sign_message(&mut message);
        }
        Ok(message)
    }

    /// Sends, and only then records: a crash in between repeats the message, under the same id.
    /// Returns whether the later alerts of the batch's incidents may follow.
    async fn attempt(&mut self, sink: &Sink, batch: &Batch, message: &Message) -> anyhow::Result<bool> {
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
        let error = sent.err().map(|error| self.retries.interpret(batch, error));
        let is_through =
            error.as_ref().is_none_or(|error| matches!(error, SendError::Partial(_)) || error.owed().is_some());
        let mut write = Write::default();
        if is_through && self.retries.has_failed(&batch.key) {
            write.unblock(&self.name, &batch.alerts);
        }
        self.note_outcome(batch, error.as_ref(), now, &mut write);

        let earlier = self.handle.trouble.lock().clone();
        let trouble = match &error {
            Some(error) => trouble_after_failure(earlier, error, &self.retries, now),
            None => trouble_after_success(earlier, batch, &self.retries),
        };
        self.record(write).await?;
        self.set_trouble(trouble).await?;
        Ok(is_through)
    }

    /// Logs how an attempt ended, schedules any retry, and adds the deliveries' new state to `write`.
    fn note_outcome(&mut self, batch: &Batch, error: Option<&SendError>, now: Time, write: &mut Write) {
        let name = self.name.as_str();
        let count = batch.alerts.len();
        match error {
            None | Some(SendError::Partial(_)) => {
                let cause = error.map(SendError::cause);
                match cause {
                    None => tracing::debug!("sink {name}: delivered {count} alerts"),
                    Some(cause) => tracing::error!("sink {name}: delivered, but not to everyone: {cause}"),
                }
                self.retries.forget(&batch.key);
                write.set_delivery_state(name, &batch.alerts, DeliveryState::Sent, cause, now);
                write.set_delivery_state(name, &batch.meanwhile, DeliveryState::Noted, None, now);
            }
            Some(SendError::Transient { cause, setback: Setback::Deferred { owed, .. }, .. }) => {
                tracing::warn!("sink {name}: not yet delivered to everyone, trying again: {cause}");
                self.retries.defer(batch, owed);
                write.set_owed(name, &batch.alerts, owed, cause);
            }
            Some(SendError::Permanent(cause)) => {
                tracing::error!(
                    "sink {name}: refused, so {count} alerts are parked until a reload or `roundsman resend`: {cause}"
                );
                if batch.owed.is_some() {
                    // Parking would make a new message of these alerts, for those who have them already too.
                    self.retries.suspend_deferred();
                } else {
                    self.retries.forget(&batch.key);
                    write.set_delivery_state(name, &batch.alerts, DeliveryState::Parked, Some(cause), now);
                    write.set_delivery_state(name, &batch.meanwhile, DeliveryState::Aside, None, now);
                }
            }
            Some(SendError::Transient { cause, setback, retry_after }) => {
                let wait = self.retries.fail(batch, setback, *retry_after);
                tracing::warn!("sink {name}: not delivered, trying again in {}s: {cause}", wait.as_secs());
            }
        }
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

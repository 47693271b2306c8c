use std::{
    collections::HashMap,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::{
    LiveConfig, Outbox, SinkHandle,
    plan::{Batch, Plan, plan},
    retry::backoff,
};
use crate::{
    model::Time,
    sinks::{Message, SendError, Sink},
    store::{DeliveryState, Fenced, Lease, LeaseKey, SinkFault, SinkTrouble, Store, Waiting, Write},
    time,
};

/// For people, alerts are gathered until there has been none for this long, or for the longer time in all.
const QUIET: Duration = Duration::from_millis(700);
const GATHER_AT_MOST: Duration = Duration::from_secs(5);
/// A long backlog is looked at afresh this often, in case something more urgent has come.
const REPLAN_AFTER: Duration = Duration::from_secs(2);
/// A receiver that keeps rejecting one message may take the next; this many may be on trial at once.
const SUSPECT_AFTER: u32 = 5;
const MOST_SUSPECTS: usize = 3;

/// A message that has failed, and may yet succeed.
struct RetryState {
    failures: u32,
    retry_at: Instant,
    answered: bool,
    /// The receiver asked for this wait, so it holds for other messages too.
    requested: bool,
}

pub struct Worker {
    name: String,
    store: Arc<Store>,
    config: LiveConfig,
    node: Arc<str>,
    /// For the round in progress.
    lease: Lease,
    line: Arc<SinkHandle>,
    closing: CancellationToken,
    setbacks: HashMap<String, RetryState>,
    next_send: Instant,
    started_at: Time,
}

impl Worker {
    pub(super) fn new(name: &str, outbox: &Outbox) -> Worker {
        Worker {
            name: name.to_owned(),
            store: outbox.store.clone(),
            config: outbox.config.clone(),
            node: outbox.node.clone(),
            line: outbox.line(name),
            closing: outbox.closing.clone(),
            lease: Lease::default(),
            setbacks: HashMap::new(),
            next_send: Instant::now(),
            started_at: time::now(),
        }
    }

    pub async fn run(mut self) {
        loop {
            let is_last = self.closing.is_cancelled();
            let sink = self.config.borrow().sinks.get(&self.name).cloned();
            // It may have left the configuration, or be another instance's. It may come back.
            let mut wake = None;
            if let Some((sink, lease)) = sink.as_ref().zip(self.store.lease(LeaseKey::Sink(&self.name))) {
                self.lease = lease;
                wake = self.round(sink, is_last).await.unwrap_or_else(|error| {
                    tracing::error!("sink {}: {error:#}", self.name);
                    Some(Instant::now() + Duration::from_secs(5))
                });
                self.lease = Lease::default();
            }
            if is_last {
                return;
            }
            tokio::select! {
                () = self.line.news.notified() => self.gather(sink.as_deref()).await,
                () = sleep_until(wake.unwrap_or_else(Instant::now)), if wake.is_some() => {}
                () = self.closing.cancelled() => {}
            }
        }
    }

    async fn record(&self, mut write: Write) -> anyhow::Result<()> {
        write.under(&self.lease);
        self.store.write(write).await
    }

    async fn gather(&self, sink: Option<&Sink>) {
        if sink.is_some_and(|sink| sink.batch_policy().gathers) {
            let until_quiet = async { while timeout(QUIET, self.line.news.notified()).await.is_ok() {} };
            let _ = self.closing.run_until_cancelled(timeout(GATHER_AT_MOST, until_quiet)).await;
        }
    }

    fn next_retry(&self) -> Option<Instant> {
        self.setbacks.values().map(|setback| setback.retry_at).min()
    }

    /// While a receiver is down, new alerts wait unbound, so that they leave merged.
    fn may_start_message(&self, sink: &Sink) -> bool {
        let suspect =
            |setback: &RetryState| setback.answered && !setback.requested && setback.failures >= SUSPECT_AFTER;
        sink.acts() || (self.setbacks.len() < MOST_SUSPECTS && self.setbacks.values().all(suspect))
    }

    /// Sends what can be sent, and says when to look again if nothing new comes.
    async fn round(&mut self, sink: &Sink, is_last: bool) -> anyhow::Result<Option<Instant>> {
        if self.line.fresh_start.swap(false, Ordering::SeqCst) {
            self.setbacks.clear();
            let mut write = Write::default();
            write.unpark(&self.name);
            self.record(write).await?;
        }
        let (config, now, began) = (self.config.borrow().clone(), time::now(), Instant::now());
        let closed_at = |time: Time| !config.is_open(sink, time);
        if closed_at(now) {
            self.line.trouble().iter_mut().for_each(|trouble| trouble.is_current = false);
            // Soon, and not at the opening: sleeps do not follow the wall clock.
            return Ok(Some(began + Duration::from_secs(1)));
        }
        if !is_last && !self.may_start_message(sink) && self.next_retry().is_some_and(|retry| retry > began) {
            return Ok(self.next_retry());
        }

        let mut plan = self.look(closed_at).await?;
        let mut moved = false;
        for parcel in &plan.tried {
            let is_due = |setback: &RetryState| setback.retry_at <= began || (is_last && !setback.requested);
            if self.setbacks.get(&parcel.id).is_none_or(is_due) {
                let message = self.unpack(parcel).await?;
                moved |= self.attempt(sink, parcel, &message).await? != DeliveryState::Pending;
            }
        }
        if moved {
            // What waited behind those messages is free now.
            plan = self.look(closed_at).await?;
        }
        if !self.send_ready(sink, &mut plan, is_last).await? {
            return Ok(Some(Instant::now()));
        }
        // A dead mailbox leaves nothing waiting, and is known to be mended only when a mail reaches it.
        let is_partial = self.line.trouble().as_ref().is_some_and(|trouble| trouble.ailment == SinkFault::Partial);
        if !plan.has_parked && self.setbacks.is_empty() && !is_partial {
            self.set_trouble(None).await?;
        }
        Ok(self.next_retry().into_iter().chain(plan.recheck_at.map(|time| Instant::now() + time::until(time))).min())
    }

    /// Sends new messages while the sink takes them. Returns false if it stopped to plan afresh.
    async fn send_ready(&mut self, sink: &Sink, plan: &mut Plan, is_last: bool) -> anyhow::Result<bool> {
        let (mut rest, began) = (&plan.ready[..], Instant::now());
        while !rest.is_empty() && self.may_start_message(sink) {
            if !is_last && began.elapsed() > REPLAN_AFTER {
                return Ok(false);
            }
            let (parcel, message) = self.pack(sink, rest, std::mem::take(&mut plan.aside)).await?;
            let state = self.attempt(sink, &parcel, &message).await?;
            plan.has_parked |= state == DeliveryState::Parked;
            let last_incident = rest[parcel.alerts.len() - 1].incident;
            rest = &rest[parcel.alerts.len()..];
            if state != DeliveryState::Sent {
                // An incident's later alerts stay behind the one that failed.
                rest = &rest[rest.iter().take_while(|delivery| delivery.incident == last_incident).count()..];
            }
        }
        Ok(true)
    }

    /// Plans the backlog, and records what need not be sent.
    async fn look(&mut self, closed_at: impl Fn(Time) -> bool) -> anyhow::Result<Plan> {
        let now = time::now();
        let mut waiting = self.store.waiting(&self.name).await?;
        // The rest of a run that a crash cut short is not coming.
        waiting
            .iter_mut()
            .filter(|delivery| delivery.created_at < self.started_at)
            .for_each(|delivery| delivery.not_before = now);
        let plan = plan(waiting, now, closed_at);
        self.setbacks.retain(|id, _| plan.tried.iter().any(|parcel| parcel.id == *id));
        let mut write = Write::default();
        write.mark(&self.name, &plan.to_skip, DeliveryState::Skipped, None, now);
        write.mark(&self.name, &plan.to_set_aside, DeliveryState::Aside, None, now);
        self.record(write).await.map(|()| plan)
    }

    /// Makes a message of as many leading alerts as fit, and stores that it did so.
    async fn pack(&self, sink: &Sink, ready: &[Waiting], mut aside: Vec<i64>) -> anyhow::Result<(Batch, Message)> {
        aside.sort_unstable();
        let (id, created_at) = (format!("msg_{}", uuid::Uuid::new_v4().simple()), time::now());
        let parcel_of = |count: usize| Batch {
            id: id.clone(),
            created_at,
            meanwhile: aside.clone(),
            ..Batch::of(ready[..count].to_vec())
        };
        let candidates = &ready[..ready.len().min(sink.batch_policy().most_alerts)];
        let in_order = Batch { alerts: candidates.iter().map(|delivery| delivery.alert).collect(), ..parcel_of(0) };
        let mut trial = self.unpack(&in_order).await?;
        sink.trim(&mut trial);
        let parcel = parcel_of(trial.alerts.len());
        let message = if parcel.continues.is_empty() && in_order.alerts.starts_with(&parcel.alerts) {
            trial
        } else {
            self.unpack(&parcel).await?
        };

        let mut write = Write::default();
        write.bind_message(&self.name, parcel.alerts.iter().chain(&parcel.meanwhile).copied(), &parcel.id, created_at);
        self.record(write).await?;
        Ok((parcel, message))
    }

    async fn unpack(&self, parcel: &Batch) -> anyhow::Result<Message> {
        let follows = if parcel.continues.is_empty() {
            Vec::new()
        } else {
            self.store.first_messages(&self.name, parcel.continues.clone()).await?
        };
        let (alerts, meanwhile) =
            (self.store.alerts(&parcel.alerts).await?, self.store.alerts(&parcel.meanwhile).await?);
        Ok(Message { id: parcel.id.clone(), created_at: parcel.created_at, alerts, meanwhile, follows })
    }

    /// Sends, and only then records: a crash in between repeats the message, under the same id.
    async fn attempt(&mut self, sink: &Sink, parcel: &Batch, message: &Message) -> anyhow::Result<DeliveryState> {
        sleep_until(self.next_send).await;
        anyhow::ensure!(self.lease.is_current(), Fenced);
        let sent = sink.send_from(&self.node, message).await;
        self.next_send = Instant::now() + sink.batch_policy().gap;

        let (name, now, count) = (self.name.as_str(), time::now(), parcel.alerts.len());
        let failures = self.setbacks.remove(&parcel.id).map_or(0, |setback| setback.failures) + 1;
        let earlier = self.line.trouble().clone();
        let trouble = |ailment: SinkFault, error: &str| match &earlier {
            Some(earlier) if earlier.ailment == SinkFault::Refusing && ailment != SinkFault::Refusing => {
                earlier.clone()
            }
            _ => {
                let since = earlier
                    .as_ref()
                    .filter(|earlier| earlier.ailment != SinkFault::Partial || ailment == SinkFault::Partial);
                SinkTrouble {
                    since: since.map_or(now, |earlier| earlier.since),
                    ailment,
                    error: error.to_owned(),
                    is_current: true,
                }
            }
        };
        let mut write = Write::default();
        let (state, trouble) = match &sent {
            Ok(_) => {
                tracing::debug!("sink {name}: delivered {count} alerts");
                write.mark(name, &parcel.alerts, DeliveryState::Sent, None, now);
                write.mark(name, &parcel.meanwhile, DeliveryState::Noted, None, now);
                (
                    DeliveryState::Sent,
                    earlier
                        .clone()
                        .filter(|earlier| earlier.ailment == SinkFault::Refusing || !self.setbacks.is_empty()),
                )
            }
            Err(SendError::Partial(cause)) => {
                tracing::error!("sink {name}: delivered, but not to everyone: {cause}");
                write.mark(name, &parcel.alerts, DeliveryState::Sent, Some(cause), now);
                write.mark(name, &parcel.meanwhile, DeliveryState::Noted, None, now);
                (DeliveryState::Sent, Some(trouble(SinkFault::Partial, cause)))
            }
            Err(SendError::Permanent(cause)) => {
                tracing::error!(
                    "sink {name}: refused, so {count} alerts are parked until a reload or `roundsman resend`: {cause}"
                );
                write.mark(name, &parcel.alerts, DeliveryState::Parked, Some(cause), now);
                write.mark(name, &parcel.meanwhile, DeliveryState::Aside, None, now);
                (DeliveryState::Parked, Some(trouble(SinkFault::Refusing, cause)))
            }
            Err(SendError::Transient { cause, retry_after, answered }) => {
                let wait = backoff(failures, *retry_after);
                tracing::warn!("sink {name}: not delivered, trying again in {}s: {cause}", wait.as_secs());
                let setback = RetryState {
                    failures,
                    retry_at: Instant::now() + wait,
                    answered: *answered,
                    requested: retry_after.is_some(),
                };
                self.setbacks.insert(parcel.id.clone(), setback);
                (DeliveryState::Pending, Some(trouble(SinkFault::Down, cause)))
            }
        };
        self.record(write).await?;
        self.set_trouble(trouble).await?;
        Ok(state)
    }

    async fn set_trouble(&self, trouble: Option<SinkTrouble>) -> anyhow::Result<()> {
        let mut write = Write::default();
        if std::mem::replace(&mut *self.line.trouble(), trouble.clone()) != trouble {
            write.sink_trouble(&self.name, trouble.as_ref());
        }
        self.record(write).await
    }
}

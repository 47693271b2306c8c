//! Holds alerts until their sinks' `hours`, by the same plan as the daemon's outbox. Every send succeeds at once.

use std::{collections::BTreeMap, rc::Rc};

use crate::{
    config::Config,
    engine::{MemoryEngine, RoutedAlert},
    model::{Alert, Time},
    outbox::plan,
    store::{DeliveryState, Waiting},
};

/// An alert that has reached a sink.
pub(super) struct Sent {
    pub sink: String,
    pub at: Time,
    pub alert: Rc<Alert>,
}

#[derive(Default)]
pub(super) struct Outbox {
    /// Every alert so far. Its index is its id in a delivery.
    alerts: Vec<Rc<Alert>>,
    /// The deliveries that wait, by sink. A sink with none has no entry.
    waiting: BTreeMap<String, Vec<Waiting>>,
    sent: Vec<Sent>,
}

impl Outbox {
    /// Queues the engine's new alerts, and sends what waits for a sink that is open.
    pub fn deliver(&mut self, engine: &MemoryEngine, config: &Config, now: Time) {
        let (alerts, ended_incidents) = engine.take_alerts();
        for routed in alerts {
            self.queue(routed);
        }
        if !ended_incidents.is_empty() {
            for delivery in self.waiting.values_mut().flatten() {
                delivery.is_over |= ended_incidents.contains(&delivery.incident);
            }
        }

        for (name, deliveries) in self.waiting.extract_if(.., |name, _| config.is_open(&config.sinks[name], now)) {
            let sink = &config.sinks[&name];
            for delivery in plan(deliveries, now, |time| !config.is_open(sink, time)).ready {
                let alert = self.alerts[delivery.alert as usize].clone();
                self.sent.push(Sent { sink: name.clone(), at: now, alert });
            }
        }
    }

    fn queue(&mut self, RoutedAlert { alert, incident, sinks }: RoutedAlert) {
        for (sink, is_first) in sinks {
            self.waiting.entry(sink).or_default().push(Waiting {
                alert: self.alerts.len() as i64,
                incident,
                event: alert.event,
                level: alert.level,
                created_at: alert.at,
                is_first,
                is_over: false,
                not_before: alert.at,
                state: DeliveryState::Pending,
                message: None,
                urgency: 0,
                owed: None,
            });
        }
        self.alerts.push(alert.into());
    }

    pub fn has_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// Returns what has been sent since the last call.
    pub fn take_sent(&mut self) -> Vec<Sent> {
        std::mem::take(&mut self.sent)
    }
}

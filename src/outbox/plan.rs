//! Decides what to do with a sink's backlog, without any I/O.

use std::collections::{BTreeMap, HashMap};

use crate::{
    model::{Event, Level, Time},
    store::{DeliveryState, MessageKey, Waiting},
};

/// A message, as the ids of its alerts.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Batch {
    pub id: String,
    pub created_at: Time,
    pub alerts: Vec<i64>,
    /// The alerts that were set aside, each of which gets only a line.
    pub meanwhile: Vec<i64>,
    /// Those of the alerts' incidents that the sink has heard of before.
    pub known_incidents: Vec<i64>,
}

impl Batch {
    /// Puts deliveries into a batch. The same deliveries always give the same order, and so the same message.
    pub fn new(key: MessageKey, mut deliveries: Vec<Waiting>) -> Batch {
        let set_aside = deliveries.extract_if(.., |delivery| delivery.state == DeliveryState::Aside);
        let mut meanwhile: Vec<i64> = set_aside.map(|delivery| delivery.alert).collect();
        meanwhile.sort_unstable();

        sort_by_urgency(&mut deliveries);
        let follow_ups = deliveries.iter().filter(|delivery| !delivery.is_first);
        Batch {
            id: key.id,
            created_at: key.created_at,
            alerts: deliveries.iter().map(|delivery| delivery.alert).collect(),
            meanwhile,
            known_incidents: follow_ups.map(|delivery| delivery.incident).collect(),
        }
    }
}

#[derive(Debug, Default)]
pub struct Plan {
    /// The messages that have been tried, oldest first. They are repeated as they are.
    pub tried: Vec<Batch>,
    /// The deliveries that may go into new messages: the most urgent first, and in order within an incident.
    pub ready: Vec<Waiting>,
    /// The alerts that get a line in the next message, including those in `to_set_aside`.
    pub aside: Vec<i64>,
    /// The alerts that are to be recorded as set aside.
    pub to_set_aside: Vec<i64>,
    /// The alerts that are to be recorded as skipped.
    pub to_skip: Vec<i64>,
    pub has_parked: bool,
    /// The earliest time at which an alert stops waiting for the rest of its run.
    pub recheck_at: Option<Time>,
}

/// An incident's pending deliveries that are not yet in a message, oldest first.
#[derive(Default)]
struct IncidentQueue {
    deliveries: Vec<Waiting>,
    /// Another alert of the incident is being retried, parked or held back, and these must not overtake it.
    is_blocked: bool,
}

/// Plans a backlog. `outside_hours` says whether an alert raised at a time had to wait for the sink's `hours`.
pub fn plan(waiting: Vec<Waiting>, now: Time, outside_hours: impl Fn(Time) -> bool) -> Plan {
    let mut plan = Plan::default();
    let mut tried: BTreeMap<MessageKey, Vec<Waiting>> = BTreeMap::new();
    let mut queues: BTreeMap<i64, IncidentQueue> = BTreeMap::new();

    for delivery in waiting {
        let queue = queues.entry(delivery.incident).or_default();
        if let Some(message) = delivery.message.clone() {
            if delivery.state != DeliveryState::Aside {
                queue.is_blocked = true;
            }
            tried.entry(message).or_default().push(delivery);
        } else if delivery.state == DeliveryState::Aside {
            plan.aside.push(delivery.alert);
        } else if delivery.state == DeliveryState::Parked {
            queue.is_blocked = true;
            plan.has_parked = true;
        } else if delivery.not_before > now {
            queue.is_blocked = true;
            if plan.recheck_at.is_none_or(|so_far| delivery.not_before < so_far) {
                plan.recheck_at = Some(delivery.not_before);
            }
        } else {
            queue.deliveries.push(delivery);
        }
    }

    for queue in queues.into_values() {
        plan.add_incident(queue, &outside_hours);
    }
    plan.aside.extend(&plan.to_set_aside);
    sort_by_urgency(&mut plan.ready);
    plan.tried = tried.into_iter().map(|(key, deliveries)| Batch::new(key, deliveries)).collect();
    plan
}

impl Plan {
    fn add_incident(&mut self, queue: IncidentQueue, outside_hours: impl Fn(Time) -> bool) {
        let IncidentQueue { mut deliveries, is_blocked } = queue;
        let Some((first, later)) = deliveries.split_first() else { return };

        // An incident that came and went while the sink was closed gets one line, and no alerts.
        if !is_blocked && first.is_first && first.is_over && outside_hours(first.created_at) {
            self.to_set_aside.push(first.alert);
            self.to_skip.extend(later.iter().map(|delivery| delivery.alert));
            return;
        }

        self.skip_needless_reminders(&mut deliveries);
        if !is_blocked {
            self.ready.append(&mut deliveries);
        }
    }

    /// Skips an incident's reminders, which add nothing to another alert that is waiting with them.
    /// If only reminders are waiting, the newest is kept.
    fn skip_needless_reminders(&mut self, deliveries: &mut Vec<Waiting>) {
        let is_reminder = |delivery: &Waiting| delivery.event == Event::Reminder && !delivery.is_first;
        let only_reminders = deliveries.iter().all(is_reminder);
        let kept = if only_reminders { deliveries.last().map(|newest| newest.alert) } else { None };

        let needless = deliveries.extract_if(.., |delivery| is_reminder(delivery) && Some(delivery.alert) != kept);
        self.to_skip.extend(needless.map(|delivery| delivery.alert));
    }
}

/// An incident's place in the order of sending. The fields are compared from the top, and the least goes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Urgency {
    has_ended: bool,
    most_urgent_level: Level,
    first_alert: i64,
}

/// Sorts whole incidents by their `Urgency`, and keeps the alerts of each incident in order.
fn sort_by_urgency(deliveries: &mut [Waiting]) {
    let mut urgencies: HashMap<i64, Urgency> = HashMap::new();
    for delivery in deliveries.iter() {
        let initial = Urgency { has_ended: false, most_urgent_level: delivery.level, first_alert: delivery.alert };
        let urgency = urgencies.entry(delivery.incident).or_insert(initial);
        urgency.has_ended |= delivery.event.is_end();
        urgency.most_urgent_level = urgency.most_urgent_level.min(delivery.level);
        urgency.first_alert = urgency.first_alert.min(delivery.alert);
    }
    deliveries.sort_by_key(|delivery| (urgencies[&delivery.incident], delivery.alert));
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::{
        model::{Event::*, Level::*},
        testing::check,
    };

    /// Makes a backlog from (incident, event, level). Alerts are numbered from 0, and raised at that second.
    fn backlog(alerts: &[(i64, Event, Level)]) -> Vec<Waiting> {
        let has_ended = |wanted: i64| alerts.iter().any(|&(incident, event, _)| incident == wanted && event.is_end());

        let mut waiting = Vec::new();
        for (alert, &(incident, event, level)) in (0..).zip(alerts) {
            waiting.push(Waiting {
                alert,
                incident,
                event,
                level,
                created_at: Time::from_timestamp(alert, 0).unwrap(),
                is_first: event == Opened,
                is_over: has_ended(incident),
                not_before: Time::UNIX_EPOCH,
                state: DeliveryState::Pending,
                message: None,
            });
        }
        waiting
    }

    fn ready(plan: &Plan) -> Vec<i64> {
        plan.ready.iter().map(|delivery| delivery.alert).collect()
    }

    #[test]
    fn the_most_urgent_goes_first_and_takes_its_past_along() {
        let waiting =
            backlog(&[(1, Opened, P3), (2, Opened, P2), (3, Opened, P1), (3, Resolved, P1), (1, Escalated, P1)]);
        let plan = plan(waiting, Time::UNIX_EPOCH, |_| false);
        assert_eq!(ready(&plan), [0, 4, 1, 2, 3]);
    }

    #[test]
    fn reminders_do_not_pile_up() {
        let waiting = backlog(&[
            (1, Opened, P2),
            (1, Reminder, P2),
            (2, Reminder, P2),
            (2, Reminder, P2),
            (3, Reminder, P2),
            (3, Resolved, P2),
        ]);
        let plan = plan(waiting, Time::UNIX_EPOCH, |_| false);
        assert_eq!(ready(&plan), [0, 3, 5]);
        assert_eq!(plan.to_skip, [1, 2, 4]);
    }

    #[test]
    fn what_came_and_went_outside_hours_becomes_a_line() {
        // Incident 1 opened within hours, while the sink was down; 2 outside them; 3 was known before.
        let waiting =
            backlog(&[(1, Opened, P2), (2, Opened, P2), (1, Resolved, P2), (2, Resolved, P2), (3, Resolved, P2)]);
        let plan = plan(waiting, Time::UNIX_EPOCH, |time| time.timestamp() > 0);
        assert_eq!(ready(&plan), [0, 2, 4]);
        assert_eq!(plan.to_set_aside, [1]);
        assert_eq!(plan.to_skip, [3]);
    }

    #[test]
    fn nothing_overtakes_and_nothing_vanishes() {
        const PARKED: u8 = 0;
        const TRIED: u8 = 1;

        let any_alert = (0..4i64, 0..Event::ALL.len(), 0..4usize, 0..6u8);
        check(prop::collection::vec(any_alert, 0..20), |cases| {
            let alerts: Vec<_> = cases
                .iter()
                .map(|&(incident, event, level, _)| (incident, Event::ALL[event], Level::ALL[level]))
                .collect();
            let mut waiting = backlog(&alerts);
            for (delivery, &(.., fate)) in waiting.iter_mut().zip(&cases) {
                match fate {
                    PARKED => delivery.state = DeliveryState::Parked,
                    TRIED => delivery.message = Some(MessageKey { created_at: Time::UNIX_EPOCH, id: "m".into() }),
                    _ => {}
                }
            }
            let blocks = |delivery: &Waiting| delivery.state == DeliveryState::Parked || delivery.message.is_some();
            let is_blocked = |incident| waiting.iter().any(|other| other.incident == incident && blocks(other));

            let plan = plan(waiting.clone(), Time::UNIX_EPOCH, |_| false);

            for delivery in &waiting {
                let position = ready(&plan).iter().position(|&alert| alert == delivery.alert);
                let is_skipped = plan.to_skip.contains(&delivery.alert);
                assert!(!is_skipped || delivery.event == Reminder);
                assert_eq!(position.is_some(), !is_blocked(delivery.incident) && !is_skipped);

                let ahead = &plan.ready[..position.unwrap_or(0)];
                let overtakes = |other: &Waiting| other.incident == delivery.incident && other.alert > delivery.alert;
                assert!(!ahead.iter().any(overtakes));
            }
        });
    }
}

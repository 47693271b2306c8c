//! Decides what to do with the waiting deliveries of some incidents, without any I/O.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::{
    model::{Event, Level, Time},
    store::{DeliveryState, MessageKey, Waiting},
};

/// A message, as the ids of its alerts.
#[derive(Debug, Clone)]
pub struct Batch {
    pub key: MessageKey,
    pub alerts: Vec<i64>,
    /// The alerts that were set aside, each of which gets only a line.
    pub meanwhile: Vec<i64>,
    /// Those of the alerts' incidents that the sink has heard of before.
    pub known_incidents: Vec<i64>,
    /// Once some recipients have the message, those who have yet to get it.
    pub owed: Option<BTreeSet<String>>,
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
            key,
            owed: deliveries.first().and_then(|delivery| delivery.owed.clone()),
            alerts: deliveries.iter().map(|delivery| delivery.alert).collect(),
            meanwhile,
            known_incidents: follow_ups.map(|delivery| delivery.incident).collect(),
        }
    }

    /// Puts deliveries back into the messages in which they were tried.
    pub fn regroup(deliveries: Vec<Waiting>) -> impl Iterator<Item = Batch> {
        let mut messages: BTreeMap<MessageKey, Vec<Waiting>> = BTreeMap::new();
        for mut delivery in deliveries {
            if let Some(key) = delivery.message.take() {
                messages.entry(key).or_default().push(delivery);
            }
        }
        messages.into_iter().map(|(key, deliveries)| Batch::new(key, deliveries))
    }
}

#[derive(Debug, Default)]
pub struct Plan {
    /// The deliveries that may go into new messages: the most urgent first, and in order within an incident.
    pub ready: Vec<Waiting>,
    /// The deliveries that wait behind another of their incident.
    blocked: Vec<Waiting>,
    /// The alerts that are to be recorded as set aside.
    pub to_set_aside: Vec<i64>,
    /// The alerts that are to be recorded as skipped.
    pub to_skip: Vec<i64>,
}

/// An incident's pending deliveries that are not yet in a message, oldest first.
#[derive(Default)]
struct IncidentQueue {
    deliveries: Vec<Waiting>,
    /// Another alert of the incident is being retried, parked or held back, and these must not overtake it.
    is_blocked: bool,
}

/// Plans all that waits of some incidents. `outside_hours` says whether an alert raised at a time had to wait for the
/// sink's `hours`.
pub fn plan(waiting: Vec<Waiting>, now: Time, outside_hours: impl Fn(Time) -> bool) -> Plan {
    let mut queues: BTreeMap<i64, IncidentQueue> = BTreeMap::new();
    for delivery in waiting {
        // A message that some recipients have holds back only the recipients whom it is owed.
        if delivery.state == DeliveryState::Aside || delivery.owed.is_some() {
            continue;
        }

        let queue = queues.entry(delivery.incident).or_default();
        if delivery.message.is_some() || delivery.state == DeliveryState::Parked || delivery.not_before > now {
            queue.is_blocked = true;
        } else {
            queue.deliveries.push(delivery);
        }
    }

    let mut plan = Plan::default();
    for queue in queues.into_values() {
        plan.add_incident(queue, &outside_hours);
    }
    sort_by_urgency(&mut plan.ready);
    plan
}

impl Plan {
    /// Returns the alerts whose stored urgency must change, by their new one. If the plan covers the whole backlog,
    /// the stored order does not matter, and only whether a delivery is blocked is kept true.
    pub fn new_urgencies(&self, is_whole_backlog: bool) -> BTreeMap<i64, Vec<i64>> {
        let mut changes: BTreeMap<i64, Vec<i64>> = BTreeMap::new();
        for delivery in self.blocked.iter().filter(|delivery| delivery.urgency != Waiting::BLOCKED) {
            changes.entry(Waiting::BLOCKED).or_default().push(delivery.alert);
        }

        let urgencies = urgencies_by_incident(&self.ready);
        for delivery in &self.ready {
            let urgency = urgencies[&delivery.incident].to_stored();
            let matters = !is_whole_backlog || delivery.urgency == Waiting::BLOCKED;
            if matters && urgency != delivery.urgency {
                changes.entry(urgency).or_default().push(delivery.alert);
            }
        }
        changes
    }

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
        if is_blocked {
            self.blocked.append(&mut deliveries);
        } else {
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

impl Urgency {
    /// Returns a number from 1 to 8 that sorts as the first two fields do. The store breaks ties by the alert.
    fn to_stored(self) -> i64 {
        let more_urgent_levels = Level::ALL.iter().filter(|level| **level < self.most_urgent_level).count();
        let after_open_incidents = if self.has_ended { Level::ALL.len() } else { 0 };
        (1 + after_open_incidents + more_urgent_levels) as i64
    }
}

fn urgencies_by_incident(deliveries: &[Waiting]) -> HashMap<i64, Urgency> {
    let mut urgencies: HashMap<i64, Urgency> = HashMap::new();
    for delivery in deliveries {
        let initial = Urgency { has_ended: false, most_urgent_level: delivery.level, first_alert: delivery.alert };
        let urgency = urgencies.entry(delivery.incident).or_insert(initial);
        urgency.has_ended |= delivery.event.is_end();
        urgency.most_urgent_level = urgency.most_urgent_level.min(delivery.level);
        urgency.first_alert = urgency.first_alert.min(delivery.alert);
    }
    urgencies
}

/// Sorts whole incidents by their `Urgency`, and keeps the alerts of each incident in order.
fn sort_by_urgency(deliveries: &mut [Waiting]) {
    let urgencies = urgencies_by_incident(deliveries);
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
                urgency: 0,
                owed: None,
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
        assert_eq!(plan.new_urgencies(false), [(1, vec![0, 4]), (2, vec![1]), (5, vec![2, 3])].into());
        assert!(plan.new_urgencies(true).is_empty());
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

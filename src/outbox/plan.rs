//! Decides what to do with a sink's backlog. Pure.

use std::collections::{BTreeMap, HashMap};

use crate::{
    model::{Event, Level, Time},
    store::{DeliveryState, Waiting},
};

/// A message, as the ids of its alerts.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Batch {
    pub id: String,
    pub created_at: Time,
    pub alerts: Vec<i64>,
    pub meanwhile: Vec<i64>,
    /// Those of its incidents that the sink has heard of before.
    pub continues: Vec<i64>,
}

#[derive(Debug, Default)]
pub struct Plan {
    /// Messages that have been tried, oldest first. They are repeated as they are.
    pub tried: Vec<Batch>,
    /// What may go into new messages: most urgent first, and in order within an incident.
    pub ready: Vec<Waiting>,
    /// To be mentioned in the next message.
    pub aside: Vec<i64>,
    pub to_set_aside: Vec<i64>,
    pub to_skip: Vec<i64>,
    pub has_parked: bool,
    /// When an alert stops waiting for the rest of its run.
    pub recheck_at: Option<Time>,
}

/// `outside_hours` says whether an alert raised at a time had to wait for the sink's `hours`.
pub fn plan(waiting: Vec<Waiting>, now: Time, outside_hours: impl Fn(Time) -> bool) -> Plan {
    let mut plan = Plan::default();
    let mut tried: BTreeMap<(Time, String), Vec<Waiting>> = BTreeMap::new();
    let mut incidents: BTreeMap<i64, (bool, Vec<Waiting>)> = BTreeMap::new();
    for delivery in waiting {
        let (blocked, queue) = incidents.entry(delivery.incident).or_default();
        match (delivery.state, delivery.message.clone()) {
            (state, Some((id, at))) => {
                *blocked |= state != DeliveryState::Aside;
                tried.entry((at, id)).or_default().push(delivery);
            }
            (DeliveryState::Aside, None) => plan.aside.push(delivery.alert),
            (DeliveryState::Parked, None) => (*blocked, plan.has_parked) = (true, true),
            _ if delivery.not_before > now => {
                *blocked = true;
                plan.recheck_at = plan.recheck_at.into_iter().chain([delivery.not_before]).min();
            }
            _ => queue.push(delivery),
        }
    }
    for (blocked, mut queue) in incidents.into_values() {
        if let Some(first) = queue.first()
            && !blocked
            && first.is_first
            && first.is_over
            && outside_hours(first.created_at)
        {
            plan.to_set_aside.push(first.alert);
            plan.to_skip.extend(queue[1..].iter().map(|delivery| delivery.alert));
            continue;
        }
        // A reminder adds nothing to another alert that is waiting with it.
        let is_reminder = |delivery: &Waiting| delivery.event == Event::Reminder && !delivery.is_first;
        let newest = queue.last().map(|last| last.alert).filter(|_| queue.iter().all(is_reminder));
        plan.to_skip.extend(
            queue
                .extract_if(.., |delivery| is_reminder(delivery) && Some(delivery.alert) != newest)
                .map(|delivery| delivery.alert),
        );
        if !blocked {
            plan.ready.append(&mut queue);
        }
    }
    plan.aside.extend(&plan.to_set_aside);
    by_urgency(&mut plan.ready);
    plan.tried = tried
        .into_iter()
        .map(|((created_at, id), deliveries)| Batch { id, created_at, ..Batch::of(deliveries) })
        .collect();
    plan
}

/// Sorts whole incidents, which keeps each one's order: those still open first, then by level.
fn by_urgency(deliveries: &mut [Waiting]) {
    let mut urgency: HashMap<i64, (bool, Level, i64)> = HashMap::new();
    for delivery in deliveries.iter() {
        let (ended, level, first) = urgency.entry(delivery.incident).or_insert((false, delivery.level, delivery.alert));
        (*ended, *level, *first) =
            (*ended || delivery.event.is_end(), delivery.level.min(*level), delivery.alert.min(*first));
    }
    deliveries.sort_by_key(|delivery| (urgency[&delivery.incident], delivery.alert));
}

impl Batch {
    /// The same deliveries always give the same order, and so the same message.
    pub fn of(mut deliveries: Vec<Waiting>) -> Batch {
        let mut meanwhile: Vec<i64> = deliveries
            .extract_if(.., |delivery| delivery.state == DeliveryState::Aside)
            .map(|delivery| delivery.alert)
            .collect();
        meanwhile.sort_unstable();
        by_urgency(&mut deliveries);
        let continues =
            deliveries.iter().filter(|delivery| !delivery.is_first).map(|delivery| delivery.incident).collect();
        Batch {
            alerts: deliveries.iter().map(|delivery| delivery.alert).collect(),
            meanwhile,
            continues,
            ..Batch::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::check;

    /// Each is (incident, event, level); alerts are numbered from 0, and raised at that second.
    fn backlog(alerts: &[(i64, Event, Level)]) -> Vec<Waiting> {
        let each = alerts.iter().zip(0..).map(|(&(incident, event, level), alert)| Waiting {
            alert,
            incident,
            event,
            level,
            created_at: Time::from_timestamp(alert, 0).unwrap(),
            is_first: event == Event::Opened,
            is_over: alerts.iter().any(|other| other.0 == incident && other.1.is_end()),
            not_before: Time::UNIX_EPOCH,
            state: DeliveryState::Pending,
            message: None,
        });
        each.collect()
    }

    fn ready(plan: &Plan) -> Vec<i64> {
        plan.ready.iter().map(|delivery| delivery.alert).collect()
    }

    use {Event::*, Level::*};

    #[test]
    fn the_most_urgent_goes_first_and_takes_its_past_along() {
        let waiting =
            backlog(&[(1, Opened, P3), (2, Opened, P2), (3, Opened, P1), (3, Resolved, P1), (1, Escalated, P1)]);
        assert_eq!(ready(&plan(waiting, Time::UNIX_EPOCH, |_| false)), [0, 4, 1, 2, 3]);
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
        assert_eq!((ready(&plan), plan.to_skip), (vec![0, 3, 5], vec![1, 2, 4]));
    }

    #[test]
    fn what_came_and_went_outside_hours_becomes_a_line() {
        // Incident 1 opened within hours, while the sink was down; 2 outside them; 3 was known before.
        let waiting =
            backlog(&[(1, Opened, P2), (2, Opened, P2), (1, Resolved, P2), (2, Resolved, P2), (3, Resolved, P2)]);
        let plan = plan(waiting, Time::UNIX_EPOCH, |time| time.timestamp() > 0);
        assert_eq!((ready(&plan), plan.to_set_aside, plan.to_skip), (vec![0, 2, 4], vec![1], vec![3]));
    }

    #[test]
    fn nothing_overtakes_and_nothing_vanishes() {
        let alert = (0..4i64, 0..Event::ALL.len(), 0..4usize, 0..6u8);
        check(prop::collection::vec(alert, 0..20), |alerts| {
            let mut waiting = backlog(
                &alerts
                    .iter()
                    .map(|&(incident, event, level, _)| (incident, Event::ALL[event], Level::ALL[level]))
                    .collect::<Vec<_>>(),
            );
            for (delivery, &(.., fate)) in waiting.iter_mut().zip(&alerts) {
                match fate {
                    0 => delivery.state = DeliveryState::Parked,
                    1 => delivery.message = Some(("m".into(), Time::UNIX_EPOCH)),
                    _ => {}
                }
            }
            let plan = plan(waiting.clone(), Time::UNIX_EPOCH, |_| false);
            let stuck = |incident| {
                waiting.iter().any(|other| {
                    other.incident == incident && (other.state == DeliveryState::Parked || other.message.is_some())
                })
            };
            for delivery in &waiting {
                let place = ready(&plan).iter().position(|&alert| alert == delivery.alert);
                let skipped = plan.to_skip.contains(&delivery.alert);
                assert!(!skipped || delivery.event == Reminder);
                assert_eq!(place.is_some(), !stuck(delivery.incident) && !skipped);
                let later = plan.ready[..place.unwrap_or(0)]
                    .iter()
                    .find(|other| other.incident == delivery.incident && other.alert > delivery.alert);
                assert!(later.is_none());
            }
        });
    }
}

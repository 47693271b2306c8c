//! Compares the alerts that arrived with those that were owed.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    ops::AddAssign,
};

use super::{keys::Race, subjects::HANGING_JOB};
use crate::support::receiver::Arrival;

#[derive(Debug, Default, PartialEq)]
pub struct Harm {
    pub lost: usize,
    pub out_of_order: usize,
    /// Alerts that came again under a new id, as from a second incident, or under the same id with other content.
    pub repeated_as_new: Vec<String>,
    pub keys_run_twice: usize,
    /// The summaries of the alerts about subjects and jobs with which nothing was wrong.
    pub false_alerts: Vec<String>,
}

#[derive(Debug, Default)]
pub struct Outcome {
    pub harm: Harm,
    pub owed: usize,
    pub repeated_under_one_id: usize,
    pub keys_run: usize,
    /// How many incidents roundsman opened about itself, for each reason.
    pub about_itself: BTreeMap<String, usize>,
}

impl AddAssign for Outcome {
    fn add_assign(&mut self, other: Outcome) {
        self.harm.lost += other.harm.lost;
        self.harm.out_of_order += other.harm.out_of_order;
        self.harm.repeated_as_new.extend(other.harm.repeated_as_new);
        self.harm.keys_run_twice += other.harm.keys_run_twice;
        self.harm.false_alerts.extend(other.harm.false_alerts);
        self.owed += other.owed;
        self.repeated_under_one_id += other.repeated_under_one_id;
        self.keys_run += other.keys_run;
        for (reason, count) in other.about_itself {
            *self.about_itself.entry(reason).or_default() += count;
        }
    }
}

/// Counts the harm. `failed_subjects` have each failed and recovered once.
pub fn count(arrivals: &[Arrival], failed_subjects: &[String], races: &[Race]) -> Outcome {
    let mut outcome = Outcome::default();
    // A client that got no answer to its `begin` may have left a run behind, so an alert about any key can be true.
    let keys = races.iter().map(|race| race.key.as_str());
    let troubled: HashSet<&str> = failed_subjects.iter().map(String::as_str).chain(keys).collect();

    let mut first_copies = HashMap::new();
    let mut acknowledged = HashSet::new();
    for Arrival { alert, is_acknowledged } in arrivals {
        let [job, subject, event, reason, summary] =
            ["job", "subject", "event", "reason", "summary"].map(|key| alert[key].as_str().unwrap_or_default());

        if job == "roundsman" {
            if *is_acknowledged && event == "opened" {
                *outcome.about_itself.entry(reason.to_owned()).or_default() += 1;
            }
            continue;
        }
        if job == HANGING_JOB && subject.is_empty() {
            continue;
        }
        if !troubled.contains(subject) {
            outcome.harm.false_alerts.push(summary.to_owned());
            continue;
        }

        // A run whose go-ahead was lost never ends, and the clock's steps make it slow and not slow again and again.
        let follows_the_clock = matches!(reason, "slow" | "moving");
        let own_incident = alert["incident"].as_str().filter(|_| follows_the_clock);
        let first_copy = *first_copies.entry((subject, event, own_incident)).or_insert(alert);
        if first_copy != alert {
            outcome.harm.repeated_as_new.push(format!("{first_copy} came again as {alert}"));
        }
        if *is_acknowledged {
            if event == "resolved" && !acknowledged.contains(&(subject, "opened")) {
                outcome.harm.out_of_order += 1;
            }
            if !acknowledged.insert((subject, event)) {
                outcome.repeated_under_one_id += 1;
            }
        }
    }

    let owed = owed_alerts(failed_subjects, races);
    outcome.owed = owed.len();
    outcome.harm.lost = owed.iter().filter(|alert| !acknowledged.contains(alert)).count();
    outcome.harm.keys_run_twice = races.iter().filter(|race| race.go_aheads > 1).count();
    outcome.keys_run = races.iter().filter(|race| race.go_aheads > 0).count();
    outcome
}

/// Lists the subject and the event of each alert that must have arrived.
fn owed_alerts<'a>(failed_subjects: &'a [String], races: &'a [Race]) -> Vec<(&'a str, &'a str)> {
    let mut owed = Vec::new();
    for subject in failed_subjects {
        owed.push((subject.as_str(), "opened"));
        owed.push((subject.as_str(), "resolved"));
    }
    for race in races.iter().filter(|race| race.is_failure_recorded) {
        owed.push((race.key.as_str(), "opened"));
    }
    owed
}

//! Compares what a step expects with what happened, and words the differences.

use std::fmt::Write;

use serde::Serialize;

use super::outbox::Sent;
use crate::{
    config::test_file::{ExpectedAlert, ExpectedFinding},
    model::{Verdict, Zone},
};

/// One thing that a step got wrong.
#[derive(Serialize)]
pub struct Difference {
    pub about: String,
    pub expected: Vec<String>,
    pub got: Vec<String>,
}

/// Compares a subject's latest finding. `summary` is that of the finding, if it is known.
pub(super) fn compare_finding(
    subject: &str,
    expected: &ExpectedFinding,
    found: Option<(Verdict, &str)>,
    summary: Option<String>,
) -> Option<Difference> {
    let (is_met, expected) = match expected {
        ExpectedFinding::Absent => (found.is_none(), "none".to_owned()),
        ExpectedFinding::Found { verdict, reason: None } => {
            (found.is_some_and(|(found, _)| found == *verdict), verdict.to_string())
        }
        ExpectedFinding::Found { verdict, reason: Some(reason) } => {
            (found == Some((*verdict, reason)), format!("{verdict} {reason}"))
        }
    };
    if is_met {
        return None;
    }

    let mut got = found.map_or("none".to_owned(), |(verdict, reason)| format!("{verdict} {reason}"));
    if let Some(summary) = summary {
        got = format!("{got}: {summary}");
    }
    Some(Difference { about: format!("the finding for {subject}"), expected: vec![expected], got: vec![got] })
}

/// Compares the alerts that were sent, in any order. Times are shown in `zone`.
pub(super) fn compare_alerts(expected: &[ExpectedAlert], sent: &[Sent], zone: Zone) -> Option<Difference> {
    let mut pairing = Pairing { expected, sent, taken_by: vec![Vec::new(); expected.len()] };
    let is_count_right = expected.iter().map(times).try_fold(0, usize::checked_add) == Some(sent.len());
    if is_count_right && (0..sent.len()).all(|alert| pairing.place(alert, &mut vec![false; expected.len()])) {
        return None;
    }
    Some(Difference {
        about: "the alerts".to_owned(),
        expected: expected.iter().map(|alert| show_expected(alert, zone)).collect(),
        got: sent.iter().map(|sent| show_sent(sent, zone)).collect(),
    })
}

fn times(expected: &ExpectedAlert) -> usize {
    expected.times.unwrap_or(1)
}

/// Gives each alert an expectation of its own. One alert may fit several expectations, so a first choice may have to be
/// undone: this is bipartite matching by augmenting paths.
struct Pairing<'a> {
    expected: &'a [ExpectedAlert],
    sent: &'a [Sent],
    /// For each expectation, the indices of the alerts that it has taken.
    taken_by: Vec<Vec<usize>>,
}

impl Pairing<'_> {
    /// Finds room for an alert, if need be by moving others. `is_tried` marks the expectations that were looked at.
    fn place(&mut self, alert: usize, is_tried: &mut [bool]) -> bool {
        for (index, expected) in self.expected.iter().enumerate() {
            if is_tried[index] || !fits(expected, &self.sent[alert]) {
                continue;
            }
            is_tried[index] = true;
            if self.taken_by[index].len() < times(expected) {
                self.taken_by[index].push(alert);
                return true;
            }
            for seat in 0..self.taken_by[index].len() {
                if self.place(self.taken_by[index][seat], is_tried) {
                    self.taken_by[index][seat] = alert;
                    return true;
                }
            }
        }
        false
    }
}

fn fits(expected: &ExpectedAlert, Sent { sink, at, alert }: &Sent) -> bool {
    let is_same_text = |expected: &Option<String>, got: &str| expected.as_ref().is_none_or(|expected| expected == got);
    let is_same_people = |names: &Vec<String>| {
        names.iter().all(|name| alert.notify.contains(name)) && alert.notify.iter().all(|name| names.contains(name))
    };
    is_same_text(&expected.sink, sink)
        && is_same_text(&expected.job, &alert.job)
        && is_same_text(&expected.subject, alert.subject.as_ref().unwrap_or(&alert.job))
        && is_same_text(&expected.reason, &alert.reason)
        && expected.event.is_none_or(|event| event == alert.event)
        && expected.level.is_none_or(|level| level == alert.level)
        && expected.summary.as_ref().is_none_or(|words| alert.summary.contains(words))
        && expected.notify.as_ref().is_none_or(is_same_people)
        && expected.sent_at.is_none_or(|time| time.timestamp() == at.timestamp())
}

fn show_expected(expected: &ExpectedAlert, zone: Zone) -> String {
    let keys = [
        ("at", expected.sent_at.map(|time| zone.show(time))),
        ("sink", expected.sink.clone()),
        ("event", expected.event.map(|event| event.to_string())),
        ("level", expected.level.map(|level| level.to_string())),
        ("job", expected.job.clone()),
        ("subject", expected.subject.clone()),
        ("reason", expected.reason.clone()),
        ("notify", expected.notify.as_ref().map(|names| names.join(","))),
        ("times", expected.times.map(|times| times.to_string())),
        ("summary", expected.summary.clone()),
    ];
    let given: Vec<String> = keys.into_iter().filter_map(|(key, value)| Some(format!("{key}={}", value?))).collect();
    if given.is_empty() { "any alert".to_owned() } else { given.join(" ") }
}

fn show_sent(Sent { sink, at, alert }: &Sent, zone: Zone) -> String {
    let mut line = format!(
        "at={} sink={sink} event={} level={} job={} subject={} reason={}",
        zone.show(*at),
        alert.event,
        alert.level,
        alert.job,
        alert.subject.as_ref().unwrap_or(&alert.job),
        alert.reason,
    );
    if !alert.notify.is_empty() {
        let _ = write!(line, " notify={}", alert.notify.join(","));
    }
    format!("{line} summary={}", alert.summary)
}

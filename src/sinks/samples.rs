//! Alerts and messages for tests.

use super::message::Message;
use crate::{
    model::{Alert, Details, Event, Labels, Level, Verdict},
    testing::at,
};

pub fn alert(incident: u32, event: Event, level: Level, subject: &str) -> Alert {
    Alert {
        id: format!("a{incident}"),
        incident: incident.to_string(),
        event,
        level,
        job: "cron".into(),
        kind: "staleness".into(),
        subject: Some(subject.into()),
        verdict: if event == Event::Resolved { Verdict::Pass } else { Verdict::Fail },
        reason: "stale".into(),
        summary: format!("{subject} is late"),
        details: Details::new(),
        labels: Labels::new(),
        since: at("2027-01-05 08:00"),
        at: at("2027-01-05 09:30"),
        url: None,
        description: None,
        runbook: None,
        timezone: crate::testing::zone("Asia/Shanghai"),
        notify: Vec::new(),
        by: None,
    }
}

pub fn message(alerts: impl IntoIterator<Item = Alert>) -> Message {
    Message { id: "m1".into(), alerts: alerts.into_iter().collect(), ..Message::default() }
}

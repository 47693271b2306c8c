//! Messages for someone reading a phone at night: what, how bad, since when, and what to do.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde_json::json;

use super::Message;
use crate::{
    model::{
        Alert, Event, Language, Level, say, stamp,
        text::{clip, clip_bytes, one_line},
    },
    time::{show_span, show_time},
};

/// The `kind` of the sample that `test-sink` sends.
pub const TEST_KIND: &str = "test";
const LOG_LINES: usize = 5;
const MEANWHILE_NAMED: usize = 5;

/// The overall state of a message's incidents, which gives it its colour.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tone {
    Open(Level),
    Dropped,
    Resolved,
}

pub struct Link<'a> {
    pub label: &'static str,
    pub url: &'a str,
}

pub struct Wording<'a> {
    message: &'a Message,
    language: Language,
    /// Each incident's last alert, and how many incidents are in each state.
    latest: Vec<&'a Alert>,
    counts: BTreeMap<Tone, usize>,
}

/// Chat services read `<…>` as mentions and links.
pub fn defuse(text: &str) -> String {
    text.replace('<', "＜")
}

fn tone_of(alert: &Alert) -> Tone {
    match alert.event {
        Event::Resolved | Event::Completed | Event::Promised => Tone::Resolved,
        Event::Dropped => Tone::Dropped,
        _ => Tone::Open(alert.level),
    }
}

pub fn event_name(event: Event, language: Language) -> &'static str {
    match event {
        Event::Opened => language.pick("opened", "告警"),
        Event::Changed => language.pick("changed", "有变化"),
        Event::Reminder => language.pick("still open", "仍未解决"),
        Event::Escalated => language.pick("escalated", "已升级"),
        Event::Flapping => language.pick("flapping", "反复波动"),
        Event::Resolved => language.pick("resolved", "已恢复"),
        Event::Dropped => language.pick("no longer audited", "不再巡检"),
        Event::Completed => language.pick("completed", "已完成"),
        Event::Promised => language.pick("promised", "新承诺"),
    }
}

/// `[P2]`, `[P2 still open]`, `[resolved]`.
fn tag(alert: &Alert, language: Language) -> String {
    match alert.event {
        _ if alert.kind == TEST_KIND => language.pick("[TEST]", "[测试]").into(),
        Event::Opened => format!("[{}]", alert.level),
        end if end.is_end() => format!("[{}]", event_name(end, language)),
        event => format!("[{} {}]", alert.level, event_name(event, language)),
    }
}

fn name(alert: &Alert, language: Language) -> String {
    match alert.subject.as_deref() {
        Some(subject) if subject == alert.job => subject.to_owned(),
        Some(subject) => format!("{}: {}", alert.job, one_line(&clip(subject, 80))),
        None => format!("{}: {}", alert.job, language.pick("the audit is blind", "巡检失效")),
    }
}

/// One alert on one line.
pub fn line(alert: &Alert, language: Language) -> String {
    let names_subject = alert.subject.as_ref().is_none_or(|subject| alert.summary.contains(subject));
    let about = if names_subject { alert.job.clone() } else { name(alert, language) };
    format!("{} {about}: {}", tag(alert, language), one_line(&alert.summary))
}

pub(super) fn meanwhile_json(alerts: &[Alert]) -> serde_json::Value {
    let each = alerts.iter().take(MEANWHILE_NAMED).map(|alert| {
        let subject = alert.subject.as_deref().map(|subject| clip(subject, 100));
        json!({ "incident": alert.incident, "job": alert.job, "subject": subject, "reason": alert.reason, "since": stamp(alert.since) })
    });
    json!({ "count": alerts.len(), "incidents": each.collect::<Vec<_>>() })
}

impl<'a> Wording<'a> {
    pub fn new(message: &'a Message, language: Language) -> Self {
        let by_incident: HashMap<&str, &Alert> =
            message.alerts.iter().map(|alert| (alert.incident.as_str(), alert)).collect();
        let latest: Vec<&Alert> = by_incident.into_values().collect();
        let mut counts = BTreeMap::new();
        latest.iter().for_each(|alert| *counts.entry(tone_of(alert)).or_default() += 1);
        Wording { message, language, latest, counts }
    }

    /// An incident that ends in the same message does not make it urgent.
    pub fn tone(&self) -> Tone {
        self.counts.keys().next().copied().unwrap_or(Tone::Resolved)
    }

    /// The levels of the incidents that are still open.
    pub fn open_levels(&self) -> impl Iterator<Item = Level> {
        self.counts.keys().filter_map(|tone| if let Tone::Open(level) = tone { Some(*level) } else { None })
    }

    /// For one incident it stays the same after the tag, which keeps mail clients threading.
    pub fn title(&self) -> String {
        let language = self.language;
        if let [only] = self.latest[..] {
            return format!("{} {}", tag(only, language), name(only, language));
        }
        let jobs: BTreeSet<&str> = self.latest.iter().map(|alert| alert.job.as_str()).collect();
        let count = jobs.len();
        let jobs = match count {
            ..=3 => jobs.into_iter().collect::<Vec<_>>().join(language.pick(", ", "、")),
            _ => say!(language, "{count} jobs", "{count} 个任务"),
        };
        let tag = match self.tone() {
            Tone::Open(level) => level.as_str(),
            Tone::Dropped => event_name(Event::Dropped, language),
            Tone::Resolved => event_name(Event::Resolved, language),
        };
        format!("[{tag}] {jobs}: {}", self.counts())
    }

    fn counts(&self) -> String {
        let language = self.language;
        let each = self.counts.iter().map(|(tone, count)| match tone {
            Tone::Open(level) => say!(language, "{count} open at {level}", "{count} 项 {level} 告警"),
            Tone::Dropped => say!(language, "{count} no longer audited", "{count} 项不再巡检"),
            Tone::Resolved => say!(language, "{count} resolved", "{count} 项已恢复"),
        });
        each.collect::<Vec<_>>().join(language.pick(", ", "，"))
    }

    /// The message below its title: as many lines as fit `room` bytes, each through `escape`.
    pub fn lines(&self, room: usize, escape: impl Fn(&str) -> String) -> Vec<String> {
        // What follows the list must fit too, and each line's break may be written as two bytes.
        const TAIL: usize = 80;
        let meanwhile = self.meanwhile().map(|line| escape(&clip_bytes(&line, room / 5)));
        let mut room = room.saturating_sub(TAIL + meanwhile.as_ref().map_or(0, String::len));
        let all: Box<dyn Iterator<Item = String>> = match &self.message.alerts[..] {
            [only] => Box::new(self.in_full(only).into_iter()),
            alerts => Box::new(alerts.iter().map(|alert| line(alert, self.language))),
        };
        let mut lines = Vec::new();
        for line in all {
            let line = escape(&line);
            match room.checked_sub(line.len() + 2) {
                Some(left) => room = left,
                None if lines.is_empty() => {
                    lines.push(clip_bytes(&line, room).into_owned());
                    break;
                }
                None => break,
            }
            lines.push(line);
        }
        let left_out = self.message.alerts.len().saturating_sub(lines.len());
        lines.extend((left_out > 0).then(|| {
            say!(
                self.language,
                "… and {left_out} more; see roundsman status",
                "……另有 {left_out} 条，详见 roundsman status"
            )
        }));
        lines.extend(meanwhile);
        lines
    }

    /// The lines and then the links, within `room` bytes.
    pub fn body(&self, room: usize, escape: impl Fn(&str) -> String) -> String {
        let links: Vec<String> =
            self.links().iter().map(|link| escape(&format!("{}: {}", link.label, link.url))).collect();
        let links_size: usize = links.iter().map(|link| link.len() + 1).sum();
        let mut lines = self.lines(room.saturating_sub(links_size), escape);
        lines.extend(links);
        lines.join("\n")
    }

    fn in_full(&self, alert: &Alert) -> Vec<String> {
        let (language, details) = (self.language, alert.details.to_map());
        let (since, lasted, incident) =
            (show_time(alert.since, alert.timezone), show_span(alert.at - alert.since, language), &alert.incident);
        let mut lines = vec![alert.summary.clone()];
        lines.extend(
            details
                .get("url")
                .and_then(|url| url.as_str())
                .filter(|url| !alert.summary.contains(url))
                .map(str::to_owned),
        );
        if let Some(snapshot) = details.get("snapshot") {
            lines.extend(snapshot["note"].as_str().map(|note| say!(language, "Note: {note}", "备注：{note}")));
            let tail =
                snapshot["log_tail"].as_array().map_or(&[][..], |tail| &tail[tail.len().saturating_sub(LOG_LINES)..]);
            lines.extend(
                tail.iter().filter_map(|line| line.as_str()).map(|line| say!(language, "Log: {line}", "日志：{line}")),
            );
        }
        if let Some(output) =
            details.get("output").and_then(|output| output.as_array()).filter(|_| !alert.event.is_end())
        {
            let end = output[output.len().saturating_sub(LOG_LINES)..].iter().filter_map(|line| line.as_str());
            lines.extend(end.filter(|_| output.len() > 1).map(|line| say!(language, "Output: {line}", "输出：{line}")));
        }
        lines.extend(alert.description.clone().filter(|_| !alert.event.is_end()));
        lines.extend(
            alert
                .runbook
                .as_ref()
                .filter(|runbook| !is_link(runbook) && !alert.event.is_end())
                .map(|runbook| say!(language, "What to do: {runbook}", "处理方法：{runbook}")),
        );
        lines.push(match alert.event {
            _ if alert.kind == TEST_KIND => since,
            _ if alert.at == alert.since => say!(language, "Incident {incident}, {since}", "事件 {incident}，{since}"),
            end if end.is_end() => say!(
                language,
                "Incident {incident}, opened {since}, lasted {lasted}",
                "事件 {incident}，始于 {since}，持续 {lasted}"
            ),
            _ => say!(
                language,
                "Incident {incident}, open since {since} ({lasted})",
                "事件 {incident}，始于 {since}，已持续 {lasted}"
            ),
        });
        lines.iter().map(|line| one_line(line).into_owned()).collect()
    }

    pub fn meanwhile(&self) -> Option<String> {
        let (ended, language) = (&self.message.meanwhile, self.language);
        let names: Vec<String> = ended.iter().take(MEANWHILE_NAMED).map(|alert| name(alert, language)).collect();
        let (count, names) = (
            ended.len(),
            names.join(language.pick("; ", "；")) + if ended.len() > MEANWHILE_NAMED { " …" } else { "" },
        );
        (count > 0).then(|| {
            say!(
                language,
                "Opened and ended outside this sink's hours ({count}): {names}",
                "在通知时段之外发生并已结束（{count} 项）：{names}"
            )
        })
    }

    /// The incident's page, or the front page for several; and the runbook if they share one.
    pub fn links(&self) -> Vec<Link<'a>> {
        let Some(first) = self.message.alerts.first() else { return Vec::new() };
        let page = first.url.as_deref().map(|url| {
            if self.latest.len() == 1 { url } else { url.rsplit_once("incidents/").map_or(url, |(front, _)| front) }
        });
        let shared = |runbook: &&str| self.latest.iter().all(|alert| alert.runbook.as_deref() == Some(runbook));
        let runbook = first
            .runbook
            .as_deref()
            .filter(|runbook| is_link(runbook) && matches!(self.tone(), Tone::Open(_)))
            .filter(shared);
        let labelled =
            [(self.language.pick("Details", "查看详情"), page), (self.language.pick("Runbook", "处理手册"), runbook)];
        labelled.into_iter().filter_map(|(label, url)| Some(Link { label, url: url? })).collect()
    }
}

pub fn is_link(text: &str) -> bool {
    text.len() < 1000 && !text.contains(char::is_whitespace) && crate::transport::address::parse_web_url(text).is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sinks::samples::{alert, message};

    #[test]
    fn one_alert_is_told_in_full() {
        let mut reminder = alert(17, Event::Reminder, Level::P2, "backup");
        reminder.runbook = Some("https://wiki.test/backup".into());
        let message = message([reminder]);
        let words = Wording::new(&message, Language::En);
        assert_eq!(words.title(), "[P2 still open] cron: backup");
        assert_eq!(
            words.body(2000, defuse),
            "backup is late\nIncident 17, open since 2027-01-05 16:00 CST (1h 30m)\nRunbook: https://wiki.test/backup"
        );
        assert_eq!(Wording::new(&message, Language::Zh).title(), "[P2 仍未解决] cron: backup");
    }

    #[test]
    fn many_are_counted_and_listed_as_far_as_they_fit() {
        let message = message(
            (0..500).map(|n| alert(n, Event::Opened, if n < 2 { Level::P1 } else { Level::P3 }, &format!("<at>{n}"))),
        );
        let words = Wording::new(&message, Language::En);
        assert_eq!(words.title(), "[P1] cron: 2 open at P1, 498 open at P3");
        let body = words.body(1000, defuse);
        assert!(body.len() <= 1000 && body.starts_with("[P1] cron: ＜at>0 is late\n"), "{body}");
        assert!(body.ends_with(&format!("… and {} more; see roundsman status", 501 - body.lines().count())), "{body}");
    }

    #[test]
    fn an_incident_that_ends_in_the_same_message_is_not_urgent() {
        let message = message([alert(1, Event::Opened, Level::P1, "a"), alert(1, Event::Resolved, Level::P1, "a")]);
        let words = Wording::new(&message, Language::En);
        assert_eq!(
            (words.tone(), words.open_levels().count(), words.lines(1000, defuse).len()),
            (Tone::Resolved, 0, 2)
        );
    }
}

//! Messages for someone reading a phone at night: what, how bad, since when, and what to do.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde::Serialize;
use serde_json::Value;

use super::message::Message;
use crate::{
    incidents::DISMISSED,
    model::{
        Alert, Event, Language, Level, Time, say,
        text::{clip, clip_bytes, one_line},
    },
    time::show_span,
    transport::address::parse_web_url,
};

/// The `kind` of the sample that `test-sink` sends.
pub const TEST_KIND: &str = "test";
/// How many of the last lines of a log or of a program's output are shown.
const LOG_LINES: usize = 5;
/// How many of the incidents that began and ended outside a sink's hours are named.
pub(super) const MEANWHILE_NAMED: usize = 5;
/// A title names at most this many jobs, and counts them if there are more.
const JOBS_NAMED: usize = 3;
/// The bytes that are kept free for the line that counts the alerts left out.
const LEFT_OUT_ROOM: usize = 80;
/// A line break takes two bytes in JSON and in mail.
const LINE_BREAK_BYTES: usize = 2;

/// The overall state of a message's incidents, which gives it its colour.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tone {
    Open(Level),
    Acked,
    Dropped,
    Resolved,
    Summary,
}

#[derive(Serialize)]
pub struct Link<'a> {
    pub label: &'static str,
    pub url: &'a str,
}

/// The title, lines and links of one message, in one language.
pub struct Wording<'a> {
    message: &'a Message,
    language: Language,
    /// Each incident's last alert.
    latest: Vec<&'a Alert>,
    /// How many incidents are in each state, the most urgent state first.
    counts: BTreeMap<Tone, usize>,
}

/// Makes text safe for chat services, which read `<…>` as mentions and links.
pub fn defuse(text: &str) -> String {
    text.replace('<', "＜")
}

/// Also makes text safe for services that read `@name` as a mention. An `@` inside an address or a URL stays.
pub fn defuse_mentions(text: &str) -> String {
    let mut defused = String::with_capacity(text.len());
    for c in defuse(text).chars() {
        let is_inside_word = defused.ends_with(|before: char| before.is_ascii_alphanumeric() || before == '/');
        defused.push(if c == '@' && !is_inside_word { '＠' } else { c });
    }
    defused
}

fn tone_of(alert: &Alert) -> Tone {
    match alert.event {
        Event::Resolved | Event::Completed | Event::Promised => Tone::Resolved,
        Event::Dropped => Tone::Dropped,
        Event::Acked => Tone::Acked,
        Event::Summary => Tone::Summary,
        Event::Opened | Event::Changed | Event::Reminder | Event::Escalated | Event::Flapping => {
            Tone::Open(alert.level)
        }
    }
}

fn event_name(event: Event, language: Language) -> &'static str {
    language.code(event.as_str())
}

/// Returns the tag that starts a line or a title, such as `[P2]`, `[P2 still open]` or `[resolved]`.
fn tag(alert: &Alert, language: Language) -> String {
    if alert.kind == TEST_KIND {
        language.pick("[TEST]", "[测试]").into()
    } else if alert.event == Event::Opened {
        format!("[{}]", alert.level)
    } else if alert.event == Event::Dropped && alert.reason == DISMISSED {
        language.pick("[dismissed]", "[已忽略]").into()
    } else if alert.event.is_end() {
        format!("[{}]", event_name(alert.event, language))
    } else {
        format!("[{} {}]", alert.level, event_name(alert.event, language))
    }
}

/// Names an alert's incident by its job and its subject.
fn incident_name(alert: &Alert, language: Language) -> String {
    match alert.subject.as_deref() {
        Some(subject) if subject == alert.job => subject.to_owned(),
        Some(subject) => format!("{}: {}", alert.job, one_line(&clip(subject, 80))),
        None => format!("{}: {}", alert.job, language.pick("the audit is blind", "巡检失效")),
    }
}

/// Words one alert on one line.
pub fn line(alert: &Alert, language: Language) -> String {
    if alert.event == Event::Summary {
        return format!("{} {}", tag(alert, language), alert.summary);
    }
    let summary_names_subject = alert.subject.as_ref().is_none_or(|subject| alert.summary.contains(subject));
    let about = if summary_names_subject { alert.job.clone() } else { incident_name(alert, language) };
    format!("{} {about}: {}", tag(alert, language), one_line(&alert.summary))
}

fn wants_attention(alert: &Alert) -> bool {
    matches!(tone_of(alert), Tone::Open(_))
}

/// Words one alert with its evidence and advice, for a message that has no other.
/// Its description and its runbook may each take `advice_room` bytes.
fn full_lines(alert: &Alert, advice_room: usize, language: Language) -> Vec<String> {
    let mut lines = vec![alert.summary.clone()];
    if alert.event != Event::Acked {
        lines.extend(evidence_lines(alert, language));
    }

    if wants_attention(alert) {
        lines.extend(alert.description.as_ref().map(|text| clip_bytes(text, advice_room).into_owned()));
        // A runbook that is a link is shown with the other links.
        if let Some(runbook) = &alert.runbook
            && !is_link(runbook)
        {
            let runbook = clip_bytes(runbook, advice_room);
            lines.push(say!(language, "What to do: {runbook}", "处理方法：{runbook}"));
        }
    }

    lines.push(timing_line(alert, language));
    lines.iter().map(|line| one_line(line).into_owned()).collect()
}

/// Words the details that a person needs: a content audit's `url`, a stuck item's `snapshot` and a task's `output`.
fn evidence_lines(alert: &Alert, language: Language) -> Vec<String> {
    let details = alert.details.to_map();
    let mut lines = Vec::new();

    if let Some(url) = details.get("url").and_then(Value::as_str)
        && !alert.summary.contains(url)
    {
        lines.push(url.to_owned());
    }

    if let Some(snapshot) = details.get("snapshot") {
        if let Some(note) = snapshot["note"].as_str() {
            lines.push(say!(language, "Note: {note}", "备注：{note}"));
        }
        if let Some(log) = snapshot["log_tail"].as_array() {
            lines.extend(last_lines(log).map(|line| say!(language, "Log: {line}", "日志：{line}")));
        }
    }

    // The summary of a failed run quotes the last line, so one line alone adds nothing.
    if let Some(output) = details.get("output").and_then(Value::as_array)
        && output.len() > 1
        && !alert.event.is_end()
    {
        lines.extend(last_lines(output).map(|line| say!(language, "Output: {line}", "输出：{line}")));
    }

    if details.get("state").is_some_and(|state| state == "needs_human")
        && let Some(run) = details.get("run").and_then(Value::as_str)
        && wants_attention(alert)
    {
        lines.push(match alert.url {
            Some(_) => {
                say!(language, "A person must decide, on the incident's page.", "需要人工裁定，请打开事件页面。")
            }
            None => {
                say!(language, "A person must decide: roundsman decide {run}", "需要人工裁定：roundsman decide {run}")
            }
        });
    }
    lines
}

fn last_lines(lines: &[Value]) -> impl Iterator<Item = &str> {
    let first_shown = lines.len().saturating_sub(LOG_LINES);
    lines[first_shown..].iter().filter_map(Value::as_str)
}

/// Words an incident's number, when it opened and how long it has lasted.
fn timing_line(alert: &Alert, language: Language) -> String {
    let incident = &alert.incident;
    let since = alert.timezone.show(alert.since);
    let lasted = show_span(alert.at - alert.since, language);

    if alert.kind == TEST_KIND {
        since
    } else if alert.at == alert.since {
        say!(language, "Incident {incident}, {since}", "事件 {incident}，{since}")
    } else if alert.event.is_end() {
        say!(
            language,
            "Incident {incident}, opened {since}, lasted {lasted}",
            "事件 {incident}，始于 {since}，持续 {lasted}"
        )
    } else {
        say!(
            language,
            "Incident {incident}, open since {since} ({lasted})",
            "事件 {incident}，始于 {since}，已持续 {lasted}"
        )
    }
}

/// Takes lines for as long as they fit `room` bytes. If not even the first one fits, it is cut short.
fn take_fitting(lines: impl Iterator<Item = String>, mut room: usize) -> Vec<String> {
    let mut taken = Vec::new();
    for line in lines {
        let size = line.len() + LINE_BREAK_BYTES;
        if size > room {
            if taken.is_empty() {
                taken.push(clip_bytes(&line, room).into_owned());
            }
            break;
        }
        room -= size;
        taken.push(line);
    }
    taken
}

/// Takes as many of a summary's lines as fit `room` bytes, and then says that there are more.
fn summary_lines(alert: &Alert, room: usize, language: Language, escape: impl Fn(&str) -> String) -> Vec<String> {
    let all = alert.description.as_deref().filter(|text| !text.is_empty()).unwrap_or(&alert.summary).lines();
    let mut lines = take_fitting(all.clone().map(escape), room);
    if lines.len() < all.count() {
        lines.push(say!(language, "… see roundsman summary for the rest", "……其余详见 roundsman summary"));
    }
    lines
}

impl<'a> Wording<'a> {
    pub fn new(message: &'a Message, language: Language) -> Self {
        // A later alert of an incident replaces an earlier one.
        let by_incident: HashMap<&str, &Alert> =
            message.alerts.iter().map(|alert| (alert.incident.as_str(), alert)).collect();
        let latest: Vec<&Alert> = by_incident.into_values().collect();

        let mut counts = BTreeMap::new();
        for alert in &latest {
            *counts.entry(tone_of(alert)).or_default() += 1;
        }
        Wording { message, language, latest, counts }
    }

    /// Returns the most urgent state. An incident that ends in the same message does not make the message urgent.
    pub fn tone(&self) -> Tone {
        self.counts.keys().next().copied().unwrap_or(Tone::Resolved)
    }

    /// Lists the levels of the incidents that are still open.
    pub fn open_levels(&self) -> impl Iterator<Item = Level> {
        self.counts.keys().filter_map(|tone| if let Tone::Open(level) = tone { Some(*level) } else { None })
    }

    /// Lists the people and rotations whom the escalations of the incidents that are still open have added.
    pub fn notified(&self) -> BTreeSet<&'a str> {
        let open = self.latest.iter().filter(|alert| wants_attention(alert));
        open.flat_map(|alert| &alert.notify).map(String::as_str).collect()
    }

    pub fn created_at(&self) -> Time {
        self.message.created_at
    }

    /// Words the title. For one incident only the tag ever changes, which keeps mail clients threading.
    pub fn title(&self) -> String {
        let language = self.language;
        if let [only] = self.latest[..] {
            if only.event == Event::Summary {
                return line(only, language);
            }
            return format!("{} {}", tag(only, language), incident_name(only, language));
        }

        let tag = match self.tone() {
            Tone::Open(level) => level.as_str(),
            Tone::Acked => event_name(Event::Acked, language),
            Tone::Dropped => event_name(Event::Dropped, language),
            Tone::Resolved | Tone::Summary => event_name(Event::Resolved, language),
        };
        format!("[{tag}] {}: {}", self.job_names(), self.state_counts())
    }

    fn job_names(&self) -> String {
        let jobs: BTreeSet<&str> = self.latest.iter().map(|alert| alert.job.as_str()).collect();
        let count = jobs.len();
        if count > JOBS_NAMED {
            return say!(self.language, "{count} jobs", "{count} 个任务");
        }
        Vec::from_iter(jobs).join(self.language.pick(", ", "、"))
    }

    fn state_counts(&self) -> String {
        let language = self.language;
        let phrases = self.counts.iter().map(|(tone, count)| match tone {
            Tone::Open(level) => say!(language, "{count} open at {level}", "{count} 项 {level} 告警"),
            Tone::Acked => say!(language, "{count} acknowledged", "{count} 项已确认"),
            Tone::Dropped => say!(language, "{count} dismissed or no longer audited", "{count} 项已忽略或不再巡检"),
            Tone::Resolved | Tone::Summary => say!(language, "{count} resolved", "{count} 项已恢复"),
        });
        phrases.collect::<Vec<_>>().join(language.pick(", ", "，"))
    }

    /// Words the message below its title: as many lines as fit `room` bytes, each passed through `escape`.
    pub fn lines(&self, room: usize, escape: impl Fn(&str) -> String) -> Vec<String> {
        let language = self.language;
        let meanwhile = self.meanwhile().map(|line| escape(&clip_bytes(&line, room / 5)));
        let reserved = LEFT_OUT_ROOM + meanwhile.as_ref().map_or(0, String::len);
        let room = room.saturating_sub(reserved);

        let mut lines = match &self.message.alerts[..] {
            [only] if only.event == Event::Summary => summary_lines(only, room, language, &escape),
            [only] => take_fitting(full_lines(only, room / 3, language).iter().map(|line| escape(line)), room),
            alerts => take_fitting(self.digest_lines(alerts, room / 8).map(|line| escape(&line)), room),
        };

        let left_out = self.message.alerts.len().saturating_sub(lines.len());
        if left_out > 0 {
            lines.push(say!(
                language,
                "… and {left_out} more; see roundsman status",
                "……另有 {left_out} 条，详见 roundsman status"
            ));
        }
        lines.extend(meanwhile);
        lines
    }

    /// Words each alert on one line, with its incident's number. A job's runbook follows its first open incident,
    /// unless that runbook is among the message's links. Advice is cut to `advice_room` bytes, so that it pushes out no alert.
    fn digest_lines(&self, alerts: &'a [Alert], advice_room: usize) -> impl Iterator<Item = String> {
        let language = self.language;
        let mut shown_runbooks = BTreeSet::from_iter(self.runbook_url());
        alerts.iter().map(move |alert| {
            let line = format!("#{} {}", alert.incident, line(alert, language));
            match alert.runbook.as_deref() {
                Some(runbook) if wants_attention(alert) && shown_runbooks.insert(runbook) => {
                    let kept = if is_link(runbook) { runbook.into() } else { clip_bytes(runbook, advice_room) };
                    let runbook = one_line(&kept);
                    say!(language, "{line} — What to do: {runbook}", "{line} — 处理方法：{runbook}")
                }
                _ => line,
            }
        })
    }

    /// Words the lines and then the links, within `room` bytes.
    pub fn body(&self, room: usize, escape: impl Fn(&str) -> String) -> String {
        let links: Vec<String> =
            self.links().iter().map(|link| escape(&format!("{}: {}", link.label, link.url))).collect();
        let links_size: usize = links.iter().map(|link| link.len() + 1).sum();

        let mut lines = self.lines(room.saturating_sub(links_size), escape);
        lines.extend(links);
        lines.join("\n")
    }

    /// Words the line about the incidents that began and ended outside the sink's hours, if there were any.
    pub fn meanwhile(&self) -> Option<String> {
        let language = self.language;
        let ended = &self.message.meanwhile;
        if ended.is_empty() {
            return None;
        }

        let count = ended.len();
        let named: Vec<String> =
            ended.iter().take(MEANWHILE_NAMED).map(|alert| incident_name(alert, language)).collect();
        let mut names = named.join(language.pick("; ", "；"));
        if count > MEANWHILE_NAMED {
            names.push_str(" …");
        }
        Some(say!(
            language,
            "Opened and ended outside this sink's hours ({count}): {names}",
            "在通知时段之外发生并已结束（{count} 项）：{names}"
        ))
    }

    /// Returns the links to the status page and to the runbook, where there are such.
    pub fn links(&self) -> Vec<Link<'a>> {
        let mut links = Vec::new();
        if let Some(url) = self.page_url() {
            let can_acknowledge = self.message.signed_link.is_some() && matches!(self.tone(), Tone::Open(_));
            let label = if can_acknowledge {
                self.language.pick("Acknowledge", "查看并确认")
            } else {
                self.language.pick("Details", "查看详情")
            };
            links.push(Link { label, url });
        }
        if let Some(url) = self.runbook_url() {
            links.push(Link { label: self.language.pick("Runbook", "处理手册"), url });
        }
        links
    }

    /// Returns the signed link, or else the incident's page, or the front page for several incidents.
    fn page_url(&self) -> Option<&'a str> {
        if let Some(link) = &self.message.signed_link {
            return Some(link);
        }
        let incident_url = self.message.alerts.first()?.url.as_deref()?;
        if self.latest.len() == 1 {
            return Some(incident_url);
        }
        // The front page comes from the stored alert and not from `public_url`, which a reload may change between
        // two attempts at the same message.
        Some(incident_url.rsplit_once("incidents/").map_or(incident_url, |(front_page, _)| front_page))
    }

    /// Returns the runbook if it is a link, all the incidents share it, and one of them is still open.
    fn runbook_url(&self) -> Option<&'a str> {
        let runbook = self.message.alerts.first()?.runbook.as_deref()?;
        let is_shared = self.latest.iter().all(|alert| alert.runbook.as_deref() == Some(runbook));
        let is_open = matches!(self.tone(), Tone::Open(_));
        (is_open && is_shared && is_link(runbook)).then_some(runbook)
    }
}

/// Tells a runbook that is a link from one that is advice.
pub fn is_link(text: &str) -> bool {
    text.len() < 1000 && !text.contains(char::is_whitespace) && parse_web_url(text).is_ok()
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
        let wording = Wording::new(&message, Language::En);
        assert_eq!(wording.title(), "[P2 still open] cron: backup");
        assert_eq!(
            wording.body(2000, defuse),
            "backup is late\nIncident 17, open since 2027-01-05 16:00 CST (1h 30m)\nRunbook: https://wiki.test/backup"
        );
        assert_eq!(Wording::new(&message, Language::Zh).title(), "[P2 仍未解决] cron: backup");
    }

    #[test]
    fn many_are_counted_and_listed_as_far_as_they_fit() {
        let message = message(
            (0..500).map(|n| alert(n, Event::Opened, if n < 2 { Level::P1 } else { Level::P3 }, &format!("<at>{n}"))),
        );
        let wording = Wording::new(&message, Language::En);
        assert_eq!(wording.title(), "[P1] cron: 2 open at P1, 498 open at P3");
        let body = wording.body(1000, defuse);
        assert!(body.len() <= 1000 && body.starts_with("#0 [P1] cron: ＜at>0 is late\n"), "{body}");
        assert!(body.ends_with(&format!("… and {} more; see roundsman status", 501 - body.lines().count())), "{body}");
    }

    #[test]
    fn a_long_runbook_is_cut_and_pushes_nothing_out() {
        let mut first = alert(1, Event::Opened, Level::P2, "a");
        first.runbook = Some("重启".repeat(600));
        let alone = message([first.clone()]);
        let body = Wording::new(&alone, Language::En).body(1800, defuse);
        assert!(body.contains("What to do: 重启") && body.contains("Incident 1"), "{body}");

        let together = message([first, alert(2, Event::Opened, Level::P2, "b")]);
        let body = Wording::new(&together, Language::En).body(1800, defuse);
        assert!(body.contains("What to do: 重启") && body.ends_with("#2 [P2] cron: b is late"), "{body}");
    }

    #[test]
    fn an_incident_that_ends_in_the_same_message_is_not_urgent() {
        let message = message([alert(1, Event::Opened, Level::P1, "a"), alert(1, Event::Resolved, Level::P1, "a")]);
        let wording = Wording::new(&message, Language::En);
        assert_eq!(wording.tone(), Tone::Resolved);
        assert_eq!(wording.open_levels().count(), 0);
        assert_eq!(wording.lines(1000, defuse).len(), 2);
    }
}

//! Words a summary, for a message and for `roundsman summary`.

use chrono::TimeDelta;

use super::{JobSummary, OpenEntry, Summary, summary::Slots};
use crate::{
    model::{Language, say, text::one_line},
    time::show_span,
};

/// Less unknown time than this is what another instance has yet to store, or a restart.
const UNKNOWN_SECONDS_SHOWN_FROM: i64 = 120;

/// Shows a job's share in percent. One with any fault never rounds up to 100%.
pub fn percent(job: &JobSummary) -> Option<String> {
    let tenths = (job.share? * 1000.0).round().min(if job.has_faults() { 999.0 } else { 1000.0 });
    Some(format!("{}%", tenths / 10.0))
}

fn span(seconds: i64, language: Language) -> String {
    show_span(TimeDelta::seconds(seconds), language)
}

impl Summary {
    pub fn title(&self, language: Language) -> String {
        let Summary { first_day, last_day, open_count, .. } = self;
        let days = if first_day == last_day {
            first_day.clone()
        } else {
            say!(language, "{first_day} to {last_day}", "{first_day} 至 {last_day}")
        };
        let all = self.jobs.len();
        let faulty = self.jobs.iter().filter(|job| job.had_trouble()).count();
        let doubts = match self.jobs.iter().filter(|job| job.is_in_doubt()).count() {
            0 => String::new(),
            count => say!(language, ", {count} not known to be well", "，{count} 项情况不明"),
        };
        say!(
            language,
            "{days}: {faulty} of {all} had trouble{doubts}, {open_count} still open",
            "{days}：{all} 项中 {faulty} 项出现过问题{doubts}，{open_count} 个事件未解决"
        )
    }

    /// Words each job on a line, and then each incident that is still open.
    pub fn lines(&self, language: Language) -> Vec<String> {
        let mut lines: Vec<String> = self.jobs.iter().map(|job| job_line(job, language)).collect();
        if self.open_count > 0 {
            lines.push(say!(language, "Still open:", "仍未解决："));
        }
        lines.extend(self.open.iter().map(|entry| open_line(entry, language)));

        let more = self.open_count - self.open.len() as i64;
        if more > 0 {
            lines.push(say!(
                language,
                "… and {more} more; see roundsman status",
                "……另有 {more} 条，详见 roundsman status"
            ));
        }
        lines
    }
}

fn job_line(job: &JobSummary, language: Language) -> String {
    let mut parts = Vec::new();
    match (percent(job), &job.slots) {
        (Some(share), Some(slots)) => parts.push(slots_part(&share, slots, language)),
        (Some(share), None) if job.share_from.is_some() => {
            parts.push(say!(
                language,
                "passed {share} of the time since its first verdict",
                "自首次巡检起通过时间占 {share}"
            ));
        }
        (Some(share), None) => parts.push(say!(language, "passed {share} of the time", "通过时间占 {share}")),
        (None, _) => parts.push(say!(language, "no data", "没有数据")),
    }
    if job.slots.is_none() && job.failed_seconds > 0 {
        let failed = span(job.failed_seconds, language);
        parts.push(say!(language, "failed for {failed}", "失败 {failed}"));
    }
    if job.unknown_seconds >= UNKNOWN_SECONDS_SHOWN_FROM {
        let unknown = span(job.unknown_seconds, language);
        parts.push(say!(language, "unknown for {unknown}", "未知 {unknown}"));
    }

    if job.incidents > 0 || job.incident_seconds > 0 {
        let count = job.incidents;
        let plural = if count == 1 { "" } else { "s" };
        let length = span(job.incident_seconds, language);
        parts.push(say!(
            language,
            "{count} new incident{plural}, {length} open in all",
            "新增 {count} 个事件，累计持续 {length}"
        ));
    }
    if let Some(seconds) = job.mean_ack_seconds {
        let wait = span(seconds, language);
        parts.push(say!(language, "acknowledged in {wait} on average", "平均 {wait}后确认"));
    }

    let name = &job.name;
    let parts = parts.join(language.pick("; ", "；"));
    say!(language, "{name}: {parts}", "{name}：{parts}")
}

fn slots_part(share: &str, slots: &Slots, language: Language) -> String {
    let Slots { all, on_time, .. } = slots;
    let mut counts = vec![say!(language, "{on_time} of {all}", "{all} 次中 {on_time} 次")];
    let others = [
        (slots.late, language.pick(" late", " 次迟到")),
        (slots.missed, language.pick(" missed", " 次未运行")),
        (slots.failed, language.pick(" failed", " 次失败")),
        (slots.unknown, language.pick(" unknown", " 次未知")),
    ];
    counts.extend(others.iter().filter(|(count, _)| *count > 0).map(|(count, words)| format!("{count}{words}")));

    let counts = counts.join(language.pick(", ", "，"));
    say!(language, "{share} on time ({counts})", "准时率 {share}（{counts}）")
}

fn open_line(entry: &OpenEntry, language: Language) -> String {
    let OpenEntry { id, level, job, .. } = entry;
    let state = match &entry.acked_by {
        Some(name) => say!(language, " ({name} has it)", "（{name} 已接手）"),
        None if entry.acked => say!(language, " (acknowledged)", "（已确认）"),
        None => String::new(),
    };
    format!("#{id} [{level}] {job}: {}{state}", one_line(&entry.summary))
}

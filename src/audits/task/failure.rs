//! A failed run, as its alert describes it.

use std::sync::LazyLock;

use chrono::TimeDelta;
use regex::Regex;
use serde::{Deserialize, Serialize};

use crate::{
    model::{Details, Finding, Language, RunReason, Verdict, say},
    time::{Span, show_span},
};

static FAILURE_REASONS: [RunReason; 8] = [
    RunReason::RunFailed,
    RunReason::TooQuick,
    RunReason::Precheck,
    RunReason::NoEvidence,
    RunReason::Unverified,
    RunReason::OutcomeUnknown,
    RunReason::Retryable,
    RunReason::AttemptsExhausted,
];

/// Matches a line that a reporting client or a traced shell adds after the work's own output.
static CLIENTS_OWN_LINE: LazyLock<Regex> = LazyLock::new(|| {
    let patterns = [
        r"^\[(runitor|hc|healthchecks?|cronitor|task-mon|roundsman)\]",
        r"\b(ping(ing)?|notifying|reporting to|sending .*to) health-? ?checks?",
        r"\bhc-ping\.com/",
        r"^\++ ",
        r"^(command )?(exit(ed)?( with)? (status|code)|exit_code)[:= ]+\d+\.?$",
    ];
    Regex::new(&format!("(?i){}", patterns.join("|"))).expect("a valid pattern")
});

/// Whether a finding's reason comes from the end of a run. A task's other findings come from the passing of time.
pub fn is_run_failure(reason: &str) -> bool {
    FAILURE_REASONS.iter().any(|failure| failure.as_str() == reason)
}

/// A run that ended badly.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RunFailure {
    pub reason: RunReason,
    pub summary: String,
    pub details: Details,
    /// The id of the run that a person may decide on. A plain report has none.
    pub run: Option<String>,
}

impl RunFailure {
    pub fn failed(subject: &str, exit_code: Option<i32>, output: &[String], language: Language) -> RunFailure {
        let how = RunFailure::describe_exit(exit_code, output, language);
        RunFailure {
            reason: RunReason::RunFailed,
            summary: format!("{subject} {how}"),
            details: Details::new().with("exit_code", exit_code).with("output", output),
            run: None,
        }
    }

    /// Words a failure without its subject, as in "failed with exit status 2: disk full".
    pub fn describe_exit(exit_code: Option<i32>, output: &[String], language: Language) -> String {
        let status = match exit_code {
            None | Some(0) => String::new(),
            Some(code) => say!(language, " with exit status {code}", "，退出码 {code}"),
        };
        let last_line = match output.iter().rfind(|line| !CLIENTS_OWN_LINE.is_match(line)) {
            Some(line) => say!(language, ": {line}", "：{line}"),
            None => String::new(),
        };
        say!(language, "failed{status}{last_line}", "运行失败{status}{last_line}")
    }

    pub fn too_quick(subject: &str, runtime: TimeDelta, min_runtime: Span, language: Language) -> RunFailure {
        let took = show_span(runtime, language);
        let least = show_span(min_runtime.0, language);
        let summary = say!(
            language,
            "{subject} reported success after only {took} (expected at least {least})",
            "{subject} 仅运行 {took}就报告成功（应至少 {least}）"
        );
        let details = Details::new().with("runtime_ms", runtime.num_milliseconds());
        RunFailure { reason: RunReason::TooQuick, summary, details, run: None }
    }

    /// Whether the failure needs a person's attention. The others are made good by the next success.
    pub fn needs_person(&self) -> bool {
        !matches!(self.reason, RunReason::RunFailed | RunReason::TooQuick | RunReason::Retryable)
    }

    pub fn is_of_run(&self, id: &str) -> bool {
        self.run.as_deref() == Some(id)
    }

    pub fn finding(&self, subject: &str) -> Finding {
        let mut finding = Finding::new(subject, Verdict::Fail, "", self.summary.clone());
        finding.reason = self.reason.as_str().to_owned().into();
        finding.with_details(self.details.clone())
    }
}

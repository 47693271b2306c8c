//! Findings: what one run of an audit concluded about each subject.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr};

use super::{Details, Secrets, text};

/// A stable code such as `stale` or `source_error`.
pub type Reason = Cow<'static, str>;

const MAX_SUMMARY_CHARS: usize = 700;

/// The result of checking one subject. The verdict that deserves most attention sorts first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, Display, IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Verdict {
    Fail,
    Unknown,
    Pass,
}

impl Verdict {
    pub const ALL: [Verdict; 3] = [Verdict::Fail, Verdict::Unknown, Verdict::Pass];

    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

/// A verdict on one subject in one run. Without a subject it is about the whole job.
#[derive(Debug, Clone, PartialEq)]
pub struct Finding {
    pub subject: Option<String>,
    pub verdict: Verdict,
    pub reason: Reason,
    pub summary: String,
    pub details: Details,
}

impl Finding {
    /// The reason of a `pass` that proves nothing yet.
    pub const NOT_DUE: &'static str = "not_due";
    /// The reason of a subject that the run ran out of time for.
    pub const NOT_REACHED: &'static str = "not_reached";

    pub fn new(subject: &str, verdict: Verdict, reason: &'static str, summary: String) -> Self {
        Finding {
            subject: Some(subject.to_owned()),
            verdict,
            reason: reason.into(),
            summary,
            details: Details::default(),
        }
    }

    /// Makes a finding which says that the job as a whole could not be verified.
    pub fn blind(reason: &'static str, summary: String) -> Self {
        Finding { subject: None, ..Finding::new("", Verdict::Unknown, reason, summary) }
    }

    pub fn with_details(self, details: Details) -> Self {
        Finding { details, ..self }
    }

    /// Makes the finding fit to print, store and send: no secrets, one line, bounded.
    pub fn sanitize(&mut self, secrets: &Secrets) {
        // Redact before shortening: a secret that was cut in two would no longer be found.
        if let Cow::Owned(clean) = secrets.redact(&self.summary) {
            self.summary = clean;
        }
        if self.summary.len() > MAX_SUMMARY_CHARS || self.summary.contains(text::is_unprintable) {
            self.summary = text::excerpt(&self.summary, MAX_SUMMARY_CHARS);
        }
        self.details.sanitize(secrets);
    }
}

/// Findings counted by verdict.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    pub pass: u64,
    pub fail: u64,
    pub unknown: u64,
}

impl Tally {
    pub fn add(&mut self, other: Tally) {
        self.pass += other.pass;
        self.fail += other.fail;
        self.unknown += other.unknown;
    }

    /// Returns the number of findings with this verdict.
    pub fn of(self, verdict: Verdict) -> u64 {
        match verdict {
            Verdict::Pass => self.pass,
            Verdict::Fail => self.fail,
            Verdict::Unknown => self.unknown,
        }
    }

    /// Returns the verdict that deserves most attention, or `Pass` when there are no findings.
    pub fn worst(self) -> Verdict {
        Verdict::ALL.into_iter().find(|&verdict| self.of(verdict) > 0).unwrap_or(Verdict::Pass)
    }
}

impl FromIterator<Verdict> for Tally {
    fn from_iter<I: IntoIterator<Item = Verdict>>(verdicts: I) -> Self {
        let mut tally = Tally::default();
        for verdict in verdicts {
            match verdict {
                Verdict::Pass => tally.pass += 1,
                Verdict::Fail => tally.fail += 1,
                Verdict::Unknown => tally.unknown += 1,
            }
        }
        tally
    }
}

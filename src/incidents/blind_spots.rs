//! Sums up what a job cannot verify, as the evidence of its blindness incident.

use std::collections::BTreeMap;

use super::Evidence;
use crate::model::{Details, Finding, Language, Reason, Secrets, Tally, say, text::clip};

const NAMED_IN_DETAILS: usize = 50;
const NAMED_IN_SUMMARY: usize = 3;

/// The findings of one run that have been `unknown` for `unknown_runs` runs.
#[derive(Default)]
pub struct BlindSpots {
    /// The finding that the alert quotes: the one about the job as a whole if there is one, else the first subject's.
    example: Option<Finding>,
    /// The first few subjects.
    named_subjects: Vec<String>,
    subject_count: usize,
    subjects_by_reason: BTreeMap<String, usize>,
    /// Whether any of the findings is new to the incident.
    pub has_grown: bool,
}

impl BlindSpots {
    pub fn add(&mut self, finding: &Finding, is_new: bool) {
        self.has_grown |= is_new;
        if self.example.is_none() || finding.subject.is_none() {
            self.example = Some(finding.clone());
        }

        let Some(subject) = &finding.subject else { return };
        self.subject_count += 1;
        *self.subjects_by_reason.entry(finding.reason.to_string()).or_default() += 1;
        if self.subject_count <= NAMED_IN_DETAILS {
            self.named_subjects.push(clip(subject, 100).into_owned());
        }
    }

    /// Returns `None` if there are no blind spots.
    pub fn evidence(&self, job: &str, tally: Tally, language: Language) -> Option<Evidence> {
        let example = self.example.as_ref()?;
        let details = Details::new()
            .with("subjects", &self.named_subjects)
            .with("count", self.subject_count)
            .with("reasons", &self.subjects_by_reason)
            .with("first", &example.details);
        let summary = self.summary(example, job, tally, language);
        let mut finding = Finding { reason: self.reason(example), details, ..Finding::blind("", summary) };
        // The parts hold no secrets any more, but together they may be too long.
        finding.sanitize(&Secrets::default());
        Some(Evidence::from(&finding))
    }

    /// The reason of the trouble with the whole job, or else the commonest among the subjects.
    fn reason(&self, example: &Finding) -> Reason {
        match self.subjects_by_reason.iter().max_by_key(|&(_, count)| count) {
            Some((commonest, _)) if example.subject.is_some() => commonest.clone().into(),
            _ => example.reason.clone(),
        }
    }

    fn summary(&self, example: &Finding, job: &str, tally: Tally, language: Language) -> String {
        let count = self.subject_count;
        let cause = &example.summary;
        let whole_job_findings = usize::from(example.subject.is_none());
        if count + whole_job_findings == 1 {
            return cause.clone();
        }

        // The tally also counts a finding about the whole job, which is no subject.
        let all = tally.pass + tally.fail + tally.unknown - whole_job_findings as u64;
        let more = if count > NAMED_IN_SUMMARY { ", …" } else { "" };
        let names = self.named_subjects[..count.min(NAMED_IN_SUMMARY)].join(", ") + more;
        say!(
            language,
            "{job} cannot verify {count} of its {all} subjects ({names}); for one, {cause}",
            "{job} 的 {all} 个对象中有 {count} 个无法核实（{names}），例如：{cause}"
        )
    }
}

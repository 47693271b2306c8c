//! The one incident for all that a job cannot verify.

use std::collections::BTreeMap;

use super::Evidence;
use crate::model::{Details, Finding, Language, Tally, Verdict, say, text::clip};

const NAMED_IN_DETAILS: usize = 50;
const NAMED_IN_SUMMARY: usize = 3;

/// The findings that have been `unknown` for long enough to count.
#[derive(Default)]
pub struct BlindSpots {
    /// The job's own finding if it has one, else the first subject's.
    first: Option<Finding>,
    subjects: Vec<String>,
    count: usize,
    reasons: BTreeMap<String, usize>,
    /// Some were not in the incident before.
    pub grew: bool,
}

impl BlindSpots {
    pub fn add(&mut self, finding: &Finding, is_new: bool) {
        self.grew |= is_new;
        if self.first.is_none() || finding.subject.is_none() {
            self.first = Some(finding.clone());
        }
        if let Some(subject) = &finding.subject {
            self.count += 1;
            *self.reasons.entry(finding.reason.to_string()).or_default() += 1;
            self.subjects.extend((self.count <= NAMED_IN_DETAILS).then(|| clip(subject, 100).into_owned()));
        }
    }

    pub fn evidence(&self, job: &str, tally: Tally, language: Language) -> Option<Evidence> {
        let first = self.first.as_ref()?;
        let (count, cause) = (self.count, &first.summary);
        let all = tally.pass + tally.fail + tally.unknown - u64::from(first.subject.is_none());
        let more = if count > NAMED_IN_SUMMARY { ", …" } else { "" };
        let names = self.subjects[..count.min(NAMED_IN_SUMMARY)].join(", ") + more;
        let summary = match (&first.subject, count) {
            (None, 0) | (Some(_), 1) => cause.clone(),
            _ => say!(
                language,
                "{job} cannot verify {count} of its {all} subjects ({names}); for one, {cause}",
                "{job} 的 {all} 个对象中有 {count} 个无法核实（{names}），例如：{cause}"
            ),
        };
        let details = Details::new()
            .with("subjects", &self.subjects)
            .with("count", count)
            .with("reasons", &self.reasons)
            .with("first", &first.details);
        let commonest = self.reasons.iter().max_by_key(|&(_, count)| count).filter(|_| first.subject.is_some());
        let reason = commonest.map_or(first.reason.clone(), |(reason, _)| reason.clone().into());
        let mut finding = Finding { reason, summary, details, ..Finding::blind("", String::new()) };
        finding.sanitize(&Default::default());
        Some(Evidence::from(&finding))
    }
}

pub fn sight_restored(job: &str, language: Language) -> Evidence {
    let summary = say!(language, "{job} can verify its subjects again", "{job} 已恢复正常巡检");
    Evidence { verdict: Verdict::Pass, reason: "verified".into(), summary, details: Details::new() }
}

//! What an alert says about its subject.

use serde::{Deserialize, Serialize};

use crate::model::{Details, Finding, Reason, Verdict};

/// A finding without its subject. An open incident stores the latest one.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Evidence {
    pub verdict: Verdict,
    pub reason: Reason,
    pub summary: String,
    pub details: Details,
}

impl Evidence {
    /// The evidence for an incident that ends without a recovery.
    /// Its verdict is `unknown`, because nothing has shown that the subject is well.
    pub(super) fn dropped(reason: &'static str, summary: String) -> Evidence {
        Evidence { verdict: Verdict::Unknown, reason: reason.into(), summary, details: Details::new() }
    }
}

impl From<&Finding> for Evidence {
    fn from(finding: &Finding) -> Self {
        let Finding { verdict, reason, summary, details, .. } = finding.clone();
        Evidence { verdict, reason, summary, details }
    }
}
